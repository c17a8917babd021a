//! Routes that share a listener, clients that only know `HTTP_PROXY`, and names that move.

use steadfast_testkit::*;
use tokio::process::Command;

use crate::chains::inbound;
use crate::commands::assert_refused;
use crate::process::{Folder, Steadfast, output_of, python, script};

/// Routes on one port. Each has its own name as its upstream's prefix, and the service answers with what it was asked.
async fn sharing(routes: &[(&str, &str)]) -> (Server, Steadfast, Address) {
    let (service, address) = (Server::start(|seen| Reply::status(200).text(seen.uri.to_string())), Address::default());
    let route = |(name, selector): &(&str, &str)| {
        format!(
            "[outbound.{name}]\nlisten = '{}'\nupstream = '{}/{name}'\n{selector}\n",
            address.socket_address(),
            service.url
        )
    };
    let steadfast = Folder::new().serve(&routes.iter().map(route).collect::<String>()).await;
    (service, steadfast, address)
}

#[tokio::test]
async fn the_host_decides_first_and_then_the_longest_path_of_whole_segments() {
    let (_service, steadfast, _address) = sharing(&[
        ("stock", "host = ['Stock', 'stock.internal.']"),
        ("reports", "host = 'stock'\npath = '/reports/'"),
        ("port", "host = 'stock:81'"),
        ("deep", "path = '/reports/2026/march'"),
        ("billing", "host = 'billing'\npath = '/v2'"),
    ])
    .await;
    let through = steadfast.url.replace("http://", "::");
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        for (host, path, wanted) in [
            ("STOCK:7070", "/", "/stock/"),
            ("stock.internal", "/reports", "/stock/reports"),
            ("stock", "/reports?a=1", "/reports/reports?a=1"),
            ("stock", "/reports/2026/march", "/reports/reports/2026/march"),
            ("stock", "/reportsx", "/stock/reportsx"),
            ("stock", "/reports/%2e%2e/x", "/stock/reports/%2e%2e/x"),
            ("stock:81", "/reports", "/port/reports"),
            ("billing", "/reports/2026/march/1", "/deep/reports/2026/march/1"),
            ("billing", "/v1", "destination_not_found"),
        ] {
            let url = format!("http://{host}{path}");
            let options = ["-s", "--path-as-is", "--noproxy", "*", version, "--connect-to", &through, &url];
            let said = output_of(Command::new("curl").args(options)).await;
            assert!(said == wanted || (!wanted.starts_with('/') && said.contains(wanted)), "{url}: {said}");
        }
    }
}

#[tokio::test]
async fn a_client_with_only_http_proxy_reaches_the_routed_hosts_and_no_other() {
    let (service, steadfast, _address) = sharing(&[("stock", "host = 'stock.test'"), ("any", "")]).await;
    let unrouted = Server::statuses(&[200]);
    let fetch = "fetch(process.argv[1]).then((it) => it.text()).then(console.log, () => console.log('refused'))";
    for url in ["http://stock.test/hats", &unrouted.url] {
        let (mut curl, mut requests, mut node) =
            (Command::new("curl"), python("crates/steadfast-cli/tests/clients.py"), script("node"));
        // Node asks for a tunnel, where the others send an absolute URL.
        for client in [curl.args(["-s", url]), requests.args(["follow", url]), node.args(["-e", fetch, url])] {
            client.env_remove("NO_PROXY").env_remove("no_proxy").env("NODE_USE_ENV_PROXY", "1");
            let said = output_of(client.env("HTTP_PROXY", &steadfast.url).env("http_proxy", &steadfast.url)).await;
            let is_refused = said.contains("not an open proxy") || said == "refused";
            assert!(if url == unrouted.url { is_refused } else { said.ends_with("/stock/hats") }, "{client:?}: {said}");
        }
    }
    let lone = crate::process::route(&service.url, "").await;
    for (url, status) in [("http://other.test", 403), (&unrouted.url, 403), (&lone.url, 200), (&service.url, 200)] {
        let answer =
            raw(&lone.url, format!("GET {url}/ HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").as_bytes()).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{url}: {answer}");
    }
    let tunnel = "CONNECT stock.test:80 HTTP/1.1\r\nHost: stock.test:80\r\n\r\n";
    let elsewhere = format!("{tunnel}GET / HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", unrouted.address);
    assert!(raw(&steadfast.url, elsewhere.as_bytes()).await.contains("HTTP/1.1 403"));
    assert!(raw(&steadfast.url, tunnel.replace(":80", ":443").as_bytes()).await.starts_with("HTTP/1.1 405"));
    assert_eq!((service.count(), unrouted.count(), get(&steadfast.url).await.text()), (5, 0, "/any/"));
}

#[tokio::test]
async fn routes_that_cannot_share_their_port_are_told_what_to_change() {
    let route = |table: &str, rest: &str| format!("[{table}]\nlisten = 7070\nupstream = 'http://localhost'\n{rest}\n");
    let first = route("outbound.a", "host = ['a', 'b']\npath = '/x'");
    for (second, message) in [
        (
            route("outbound.b", "host = 'B.'\npath = '/x/'"),
            ":7: listen is 127.0.0.1:7070, which is taken by steadfast.toml:2: listen; give each its own port, or tell them apart",
        ),
        (route("inbound.b", ""), "an inbound and an outbound route cannot share one"),
        (route("outbound.b", "").replace("7070", "'0.0.0.0:7070'"), "or both the same address"),
        (route("outbound.b", "host = 'http://b'"), ":9: host is not a host"),
        (route("outbound.b", "host = '*.b'"), ":9: host is not a host"),
        (route("outbound.b", "host = 'b:http'"), ":9: host is not a host"),
        (route("outbound.b", "host = []"), ":9: host is an empty list"),
        (route("outbound.b", "path = '/x/*'"), ":9: path is not the start of a path"),
    ] {
        assert_refused(&format!("{first}{second}"), message).await;
    }
}

#[tokio::test]
async fn an_inbound_route_names_the_caller_only_if_asked_and_believes_only_a_trusted_one() {
    let service = Server::statuses(&[200]);
    let claims = [
        ("host", "shop.test:8080"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-proto", "https"),
        ("forwarded", "for=192.0.2.1"),
    ];
    let ours = "for=127.0.0.1;host=\"shop.test:8080\";proto=http";
    for (settings, wanted) in [
        ("", ["for=192.0.2.1", "192.0.2.1", "https", "", ""]),
        (
            "forwarded = true",
            [&format!("for=192.0.2.1, {ours}"), "192.0.2.1, 127.0.0.1", "https", "shop.test:8080", ""],
        ),
        ("forwarded = true\ntrust_caller = false", [ours, "127.0.0.1", "http", "shop.test:8080", "8080"]),
    ] {
        post(&Folder::new().serve(&inbound(&service.url, settings)).await.url, &claims, "").await;
        let seen = service.seen().pop().unwrap();
        let names = ["forwarded", "x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port"];
        assert_eq!(names.map(|name| seen.header(name)), wanted);
    }
}

/// With no TTL a name is looked up every 5 s, so a longer one shows that the route goes by it.
#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs dnsmasq and namespaces; scripts/test runs it"]
async fn a_name_is_resolved_again_when_its_ttl_ends() {
    let (folder, inner) = (Folder::new(), python("crates/steadfast-cli/tests/moving_name.py"));
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--net", "--mount"])
        .arg(inner.as_std().get_program())
        .args(inner.as_std().get_args());
    command.args([&crate::process::binary(), "12"]).current_dir(folder.path(""));
    let said = output_of(command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin:/sbin")).await;
    let seconds: f64 = said.strip_prefix("127.0.0.2 127.0.0.3 ").unwrap_or_else(|| panic!("{said}")).parse().unwrap();
    assert!(seconds > 9.0, "{said}");
}
