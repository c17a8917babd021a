//! The admin listener.

use http::Request;
use steadfast_testkit::*;

use crate::process::proxy;

#[tokio::test]
async fn status_and_metrics_count_what_happened() {
    let server = Server::statuses(&[200, 200, 503, 200, 404]);
    let proxy = proxy(&[&server.url]).await;
    for _ in 0..4 {
        get(&proxy.url).await;
    }
    let route = &proxy.status().await["outbound"][0];
    assert_eq!(
        ["calls", "attempts", "successes", "saved", "in_flight"].map(|name| route[name].clone()),
        [4, 5, 3, 1, 0]
    );
    let metrics = get(&proxy.admin("/metrics")).await;
    for line in [
        r#"steadfast_retries_total{route="proxy"} 1"#.into(),
        r#"steadfast_stops_total{route="proxy",reason="permanent"} 1"#.into(),
        format!(r#"steadfast_endpoint_faults_total{{route="proxy",endpoint="{}"}} 1"#, server.url),
    ] {
        assert!(metrics.text().lines().any(|it| it == line), "{line} is not in {}", metrics.text());
    }
}

#[tokio::test]
async fn the_token_guards_all_but_health_and_metrics_and_other_origins_get_nothing() {
    let closed = Port::default();
    let (open, guarded) = (proxy(&[&closed.url()]).await, proxy(&[&closed.url(), "--admin-token", "t"]).await);
    for (steadfast, path, header, status) in [
        (&guarded, "/healthz", ("x", ""), 200),
        (&guarded, "/readyz", ("x", ""), 200),
        (&guarded, "/livez", ("x", ""), 200),
        (&guarded, "/metrics", ("x", ""), 200),
        (&guarded, "/v1/status", ("x", ""), 401),
        (&guarded, "/v1/status", ("authorization", "Bearer u"), 401),
        (&guarded, "/v1/status", ("authorization", "bearer t"), 200),
        (&open, "/v1/status", ("origin", "http://other.test"), 403),
        (&open, "/v1/status", ("origin", "null"), 403),
        (&open, "/v1/status", ("sec-fetch-site", "same-site"), 403),
        (&open, "/metrics", ("host", "rebound.test"), 403),
    ] {
        let answer = Client::http1().send(Request::get(steadfast.admin(path)).header(header.0, header.1), "").await;
        assert_eq!(answer.status, status, "{path} {header:?}");
    }
}
