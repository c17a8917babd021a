//! What works straight against a service works through a route.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::{Request, Response};
use hyper_util::rt::TokioIo;
use steadfast_testkit::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::chains::inbound;
use crate::process::{Folder, outbound, output_of, proxy, python, route};
use crate::streams::echoing_tunnels;

/// Sends these bytes through a route to a service that answers with those. Gives what each side read.
async fn exchange(request: &str, response: &str) -> (String, String) {
    let port = Port::default();
    let (route, listener) = (route(&port.url(), "").await, port.listen());
    let service = async {
        let (mut socket, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(socket.read_line(&mut head).await.unwrap() > 0);
        }
        socket.write_all(response.as_bytes()).await.unwrap();
        socket.shutdown().await.unwrap();
        head
    };
    let request = format!("{request}\r\nHost: a\r\nConnection: close\r\n\r\n");
    tokio::join!(service, raw(&route.url, request.as_bytes()))
}

#[tokio::test]
async fn headers_keep_their_case_and_a_sloppy_response_is_mended() {
    let response = "HTTP/1.1 200 Fine\r\nX-Legacy-ID: 8\r\nX-A : a\r\nX-Folded: b\r\n c\r\nTransfer-Encoding: identity\r\n\r\nbody";
    let (request, response) =
        exchange("OPTIONS / HTTP/1.1\r\nX-Legacy-ID: 7\r\nTE: trailers\r\nMax-Forwards: 5", response).await;
    for line in ["X-Legacy-ID: 7", "TE: trailers", "Connection: te", "Max-Forwards: 4"] {
        assert!(request.contains(&format!("\r\n{line}\r\n")), "{request}");
    }
    for line in ["HTTP/1.1 200 Fine", "X-Legacy-ID: 8", "X-A: a", "X-Folded: b c", "body"] {
        assert!(response.lines().any(|it| it == line), "{response}");
    }
}

#[tokio::test]
async fn a_response_that_cannot_be_mended_is_named_and_not_retried() {
    let (_, response) = exchange("GET / HTTP/1.1", "HTTP/1.1 200 OK\r\nContent-Length: many\r\n\r\n").await;
    assert!(
        response.contains("error=http_protocol_error; attempts=1") && response.contains("content-length"),
        "{response}"
    );
}

#[tokio::test]
async fn a_target_with_bytes_that_browsers_leave_bare_is_forwarded_and_a_body_is_not_touched() {
    let service = Server::statuses(&[200]);
    let (proxy, body) = (proxy(&[&service.url]).await, "GET /<a> HTTP/1.1\r\n\r\n");
    let post = format!("POST /a?age=>30 HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let get = b"GET /<b>`?q=\"\xe9\" HTTP/1.1\r\nHost:\r\nConnection: close\r\n\r\n";
    raw(&proxy.url, &[post.as_bytes(), get].concat()).await;
    let seen: Vec<_> = service.seen().into_iter().map(|seen| (seen.uri.to_string(), seen.body)).collect();
    assert_eq!(seen, [("/a?age=%3E30".into(), body.into()), ("/%3Cb%3E%60?q=%22%E9%22".into(), "".into())]);
}

#[tokio::test]
async fn a_client_that_follows_redirects_stays_behind_the_route() {
    let service = Server::start(|seen| match seen.uri.path() {
        "/v1/items" => Reply::status(303).header("location", "/v1/items/7"),
        "/v1/items/7" => Reply::status(302).header("location", &format!("http://{}/v1/hats/7", seen.header("host"))),
        path => Reply::status(200).text(path.to_owned()),
    });
    let upstream = format!("{}/v1", service.url);
    for config in [outbound("api", &upstream, ""), inbound(&upstream, "")] {
        let url = &(Folder::new().serve(&config).await);
        let said =
            output_of(python("crates/steadfast-cli/tests/clients.py").args(["follow", &format!("{}/items", url.url)]))
                .await;
        assert_eq!(said, format!("200 {}/hats/7 /v1/hats/7", url.url));
    }
}

#[tokio::test]
async fn any_upgrade_is_tunnelled_but_one_to_another_version_of_http() {
    let service = echoing_tunnels();
    let route = route(&service.url, "").await;
    let upgrade = async |protocols: &str| {
        let head = Request::post(&route.url).header("connection", "Upgrade").header("upgrade", protocols);
        Client::http1().open(head, whole("")).await
    };
    for (asked, agreed) in [("SPDY/3.1", "SPDY/3.1"), ("h2c, tcp", "tcp"), ("WebSocket", "websocket")] {
        let response = upgrade(asked).await;
        assert_eq!(response.headers()["upgrade"], agreed);
        let (mut tunnel, mut echoed) = (TokioIo::new(hyper::upgrade::on(response).await.unwrap()), String::new());
        tunnel.write_all(b"GET /<a> unfinished").await.unwrap();
        tunnel.shutdown().await.unwrap();
        tunnel.read_to_string(&mut echoed).await.unwrap();
        assert_eq!(echoed, "GET /<a> unfinished");
    }
    for protocol in ["h2c", "TLS/1.2"] {
        let refusal = upgrade(protocol).await;
        assert_eq!((refusal.status().as_u16(), &refusal.headers()["upgrade"]), (426, &"websocket".parse().unwrap()));
    }
}

#[tokio::test]
async fn a_time_that_starts_at_the_end_of_the_request_cuts_no_upload_in_a_chain_and_then_runs() {
    let service = Server::start(|seen| if seen.uri.path() == "/hang" { Reply::hang() } else { Reply::status(200) });
    let lower = Folder::new().serve(&inbound(&service.url, "")).await;
    let (patient, hasty) =
        (route(&lower.url, "timeout = '1h'\ndeadline = '1h'").await, route(&lower.url, "timeout = '3s'").await);
    let upload = async |url: String, headers: &[(&str, &str)], pause: u64| {
        let (mut sender, body) = streamed();
        let trickle = async move {
            for _ in 0..4000 / pause {
                tokio::time::sleep(ms(pause)).await;
                sender.send_data("x".into()).await.unwrap();
            }
        };
        let head = headers.iter().fold(Request::post(url), |head, (name, value)| head.header(*name, *value));
        let client = Client::http1();
        tokio::join!(client.try_send(head, body), trickle).0.unwrap().status
    };
    let envoy = ("x-envoy-expected-rq-timeout-ms", "1800");
    let (chunked, sized) = ([envoy], [envoy, ("content-length", "2")]);
    let statuses = tokio::join!(
        upload(patient.url.clone(), &chunked, 2000),
        upload(patient.url.clone(), &sized, 2000),
        upload(hasty.url.clone(), &[("content-length", "40")], 100),
        upload(format!("{}/hang", patient.url), &chunked, 2000),
    );
    assert_eq!(statuses, (200, 200, 200, 504));
}

#[tokio::test]
async fn stripes_sdk_does_not_retry_what_a_route_has_given_up_on() {
    let service = Server::statuses(&[503]);
    let route = route(&service.url, "hold = false").await;
    let said = output_of(python("crates/steadfast-cli/tests/clients.py").args(["stripe_sdk", &route.url])).await;
    assert_eq!((&*said, service.count()), ("503", 3));
}

#[tokio::test]
async fn a_request_that_a_goaway_left_unprocessed_is_sent_again_with_its_body_and_runs_once() {
    let (port, processed) = (Port::default(), Arc::new(AtomicUsize::new(0)));
    let config =
        inbound(&port.url(), "protocol = 'http2'") + &outbound("api", &port.url(), "protocol = 'http2'\nattempts = 1");
    let (steadfast, listener, count) = (Folder::new().serve(&config).await, port.listen(), processed.clone());
    // It takes 10 requests on each connection, as a server with a limit does, and names the last of them in a GOAWAY.
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(answer_until_goaway(socket, 10, count.clone()));
        }
    });
    for url in [steadfast.listener("front"), steadfast.listener("api")] {
        let (client, before) = (Client::http1(), processed.load(SeqCst));
        let calls = (0..200).map(|_| client.send(Request::post(&url), "an order"));
        let answers = futures_util::future::join_all(calls).await;
        assert_eq!(answers.iter().find(|answer| answer.status != 200), None);
        assert_eq!(processed.load(SeqCst) - before, 200);
    }
}

/// Libraries first send a GOAWAY that leaves nothing out, so this writes the frames itself.
async fn answer_until_goaway(
    mut socket: tokio::net::TcpStream,
    most: u32,
    processed: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const GOAWAY: u8 = 7;
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
    };
    socket.read_exact(&mut [0; 24]).await?;
    socket.write_all(&[frame(SETTINGS, 0, 0, &[]), frame(SETTINGS, 1, 0, &[])].concat()).await?;
    let last_stream = 2 * most - 1;
    loop {
        let (length_and_kind, _flags, stream) =
            (socket.read_u32().await?, socket.read_u8().await?, socket.read_u32().await?);
        let mut payload = vec![0; length_and_kind as usize >> 8];
        socket.read_exact(&mut payload).await?;
        match length_and_kind as u8 {
            HEADERS if stream == last_stream + 2 => {
                socket.write_all(&frame(GOAWAY, 0, 0, &[last_stream.to_be_bytes(), [0; 4]].concat())).await?
            }
            DATA if stream <= last_stream && payload == b"an order" => {
                processed.fetch_add(1, SeqCst);
                // The end of the headers and of the stream, and HPACK's entry for status 200.
                socket.write_all(&frame(HEADERS, 5, stream, &[0x88])).await?;
            }
            _ => {}
        }
    }
}

#[tokio::test]
async fn our_own_answer_to_head_has_no_body_on_http_2() {
    let closed = Port::default();
    let route = route(&closed.url(), "attempts = 1").await;
    for (url, status) in [(route.url.clone(), 502), (route.admin("/nothing"), 404)] {
        let answer = Client::http2().send(Request::head(url), "").await;
        assert_eq!((answer.status, answer.text()), (status, ""));
    }
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_ca_and_a_refusal_names_its_cause() {
    let (service, folder) = (Server::statuses(&[200]), Folder::new());
    for (name, names) in [("me", "IP:127.0.0.1"), ("misnamed", "DNS:other.test")] {
        let request = format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=svc -keyout {name}.key -out {name}.pem -addext subjectAltName={names}"
        );
        output_of(Command::new("openssl").args(request.split(' ')).current_dir(folder.path(""))).await;
    }
    for (shown, trusted, cause) in [
        ("me", "me", ""),
        ("misnamed", "misnamed", "not valid for name"),
        ("me", "misnamed", "must itself be in tls.ca"),
    ] {
        let server = folder
            .serve(&inbound(&service.url, &format!("tls = {{ cert = '{shown}.pem', key = '{shown}.key' }}")))
            .await;
        let client = folder
            .serve(&outbound("api", &server.url.replace("http:", "https:"), &format!("tls.ca = '{trusted}.pem'")))
            .await;
        let answer = get(&client.url).await;
        assert!(answer.text().contains(cause) && (answer.status == 200) == cause.is_empty(), "{answer:?}");
        client.logs(cause).await;
    }
}

#[tokio::test]
async fn an_http_2_stream_that_is_not_read_loses_its_slot_while_its_connection_goes_on() {
    let service =
        Server::start(|seen| Reply::status(200).text(vec![0; if seen.uri.path() == "/big" { 20 << 20 } else { 0 }]));
    let steadfast =
        Folder::new().serve(&inbound(&service.url, "timeout = '3s'\nidle_timeout = '1s'\nmax_in_flight = 1")).await;
    let socket = tokio::net::TcpStream::connect(&steadfast.url[7..]).await.unwrap();
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut call = async |path: &str| -> Response<h2::RecvStream> {
        let request = Request::get(format!("{}{path}", steadfast.url)).body(()).unwrap();
        client.send_request(request, true).unwrap().0.await.unwrap()
    };
    let unread = call("/big").await;
    assert_eq!((unread.status().as_u16(), call("/").await.status().as_u16()), (200, 503));
    until("the slot is free", async || call("/").await.status() == 200).await;
}

#[tokio::test]
async fn first_calls_that_come_together_share_their_connects_to_an_http_2_upstream() {
    let (authority, folder) = (Authority::default(), Folder::new());
    folder.write_certificates(&authority);
    for (port, settings) in
        [(Port::default(), "protocol = 'http2'"), (Port::with_tls(authority.server("h2", None)), "tls.ca = 'ca.pem'")]
    {
        let service = port.serve(|_| Reply::status(200).after(ms(500)));
        let route = folder.serve(&format!("threads = 1\n{}", outbound("api", &service.url, settings))).await;
        let answers = futures_util::future::join_all((0..500).map(|_| get(&route.url))).await;
        assert!(answers.iter().all(|answer| answer.status == 200));
        // The server takes 200 streams on each.
        assert!(service.seen().iter().all(|seen| seen.connection < 3), "{settings}");
    }
}
