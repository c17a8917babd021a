//! What crosses a route, and what does not.

use http::{Request, Version};
use steadfast_testkit::*;

use crate::process::{Folder, proxy, route};

#[tokio::test]
async fn hop_by_hop_headers_stay_behind_and_the_upstream_sees_its_own_host_under_its_prefix() {
    let server = Server::start(|_| {
        Reply::status(200).header("connection", "x-inner").header("x-inner", "1").header("x-outer", "1")
    });
    let proxy = proxy(&[&format!("{}/v1/", server.url)]).await;
    let sent = [
        ("connection", "X-Mine"),
        ("x-mine", "1"),
        ("keep-alive", "5"),
        ("proxy-authorization", "x"),
        ("via", "1.0 a"),
    ];
    let answer = post(&format!("{}/a%20b?c=d", proxy.url), &sent, "").await;
    let seen = &server.seen()[0];
    assert_eq!((&*seen.uri.to_string(), seen.header("host")), ("/v1/a%20b?c=d", &*server.address.to_string()));
    assert!(sent[..4].iter().all(|(name, _)| !seen.headers.contains_key(*name)), "{seen:?}");
    assert!(seen.headers.get_all("via").iter().nth(1).unwrap().as_bytes().starts_with(b"1.1 steadfast"));
    assert_eq!(["x-inner", "x-outer", "proxy-status"].map(|name| answer.header(name)), ["", "1", ""]);
}

#[tokio::test]
async fn a_loop_is_refused() {
    let port = Port::default();
    let (proxy, listener) = (proxy(&[&port.url()]).await, port.listen());
    let back = proxy.url.replace("http://", "");
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        tokio::io::copy_bidirectional(&mut socket, &mut tokio::net::TcpStream::connect(back).await.unwrap()).await
    });
    assert_eq!(get(&proxy.url).await.status, 508);
}

#[tokio::test]
async fn malformed_requests_get_a_4xx_and_reach_nothing() {
    let server = Server::statuses(&[200]);
    let proxy = proxy(&[&server.url]).await;
    let many: String = (0..300).map(|n| format!("x-{n}: 1\r\n")).collect();
    for (request, status) in [
        ("nonsense\r\n\r\n".to_string(), 400),
        ("GET / HTTP/1.1\r\n\r\n".into(), 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n".into(), 400),
        ("GET / HTTP/1.1\r\nHost: a b\r\n\r\n".into(), 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab".into(), 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n".into(), 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n".into(), 400),
        ("CONNECT localhost:1 HTTP/1.1\r\nHost: localhost:1\r\n\r\n".into(), 405),
        (format!("GET / HTTP/1.1\r\nHost: a\r\nx: {}\r\n\r\n", "a".repeat(70_000)), 431),
        (format!("GET / HTTP/1.1\r\nHost: a\r\n{many}\r\n"), 431),
    ] {
        let answer = raw(&proxy.url, request.as_bytes()).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{:.60}: {answer}", request);
    }
    assert_eq!((server.count(), get(&proxy.url).await.status), (0, 200));
}

#[tokio::test]
async fn a_length_that_conflicts_with_chunking_never_reaches_the_upstream() {
    let server = Server::statuses(&[200]);
    let request = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\nGET /next HTTP/1.1\r\nHost: a\r\n\r\n";
    raw(&proxy(&[&server.url]).await.url, request).await;
    let seen = server.seen();
    assert_eq!((seen.len(), seen[0].header("content-length"), &seen[0].body[..]), (1, "", &b"ab"[..]));
}

#[tokio::test]
async fn an_absolute_target_or_http_1_0_goes_to_the_routes_upstream() {
    let server = Server::statuses(&[200]);
    let proxy = proxy(&[&server.url]).await;
    raw(&proxy.url, b"GET http://localhost?b HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await;
    raw(&proxy.url, b"GET /old HTTP/1.0\r\n\r\n").await;
    assert_eq!(server.seen().iter().map(|seen| seen.uri.to_string()).collect::<Vec<_>>(), ["/?b", "/old"]);
}

#[tokio::test]
async fn either_version_of_http_can_be_on_either_side() {
    for (protocol, version) in [("http1", Version::HTTP_11), ("http2", Version::HTTP_2)] {
        for client in [Client::http1(), Client::http2()] {
            let server = Server::start(|seen| Reply::status([503, 200][seen.number]).text(seen.body.clone()));
            let route = route(&server.url.replace("127.0.0.1", "localhost"), &format!("protocol = '{protocol}'")).await;
            assert_eq!(client.send(Request::put(&route.url), "echo").await.text(), "echo");
            assert!(server.seen().iter().all(|seen| seen.version == version));
        }
    }
}

#[tokio::test]
async fn cookies_that_http_2_split_are_joined_for_http_1() {
    let server = Server::statuses(&[200]);
    let proxy = proxy(&[&server.url]).await;
    Client::http2().send(Request::get(&proxy.url).header("cookie", "a=1").header("cookie", "b=2"), "").await;
    assert_eq!(server.headers("cookie"), ["a=1; b=2"]);
}

#[tokio::test]
async fn secrets_stay_out_of_logs_metrics_and_errors_and_a_flood_is_logged_in_a_few_lines() {
    let (closed, folder) = (Port::default(), Folder::new());
    let steadfast = folder.serve(&crate::process::outbound("api", &closed.url(), "attempts = 1")).await;
    let mut said = String::new();
    for _ in 0..200 {
        let headers = [("authorization", "s3cret"), ("cookie", "s3cret")];
        said += &format!("{:?}", post(&format!("{}/s3cret?s3cret", steadfast.url), &headers, "s3cret").await);
    }
    said += &format!("{:?}{}", get(&steadfast.admin("/metrics")).await, steadfast.status().await);
    steadfast.signal("TERM").await;
    steadfast.logs("drained").await;
    assert!(!(said + &steadfast.log()).contains("s3cret"));
    assert!((10..50).contains(&steadfast.log().matches("stopped").count()));
}
