//! Bodies that flow for long, and WebSockets.

use std::sync::Mutex;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use steadfast_testkit::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::process::{proxy, route};

pub(crate) fn answering_once(body: AnyBody) -> Server {
    let body = Mutex::new(Some(body));
    Server::start(move |_| Reply::status(200).body(body.lock().unwrap().take().unwrap()))
}

#[tokio::test]
async fn events_pass_unbuffered_and_outlive_the_deadline() {
    let (mut sender, body) = streamed();
    let server = answering_once(body);
    let route = route(&server.url, "timeout = '1s'\ndeadline = '1s'").await;
    let mut answer = Client::http1().open(Request::get(&route.url), whole("")).await;
    for _ in 0..4 {
        sender.send_data("data: 1\n\n".into()).await.unwrap();
        assert_eq!(answer.frame().await.unwrap().unwrap().into_data().unwrap(), "data: 1\n\n");
        tokio::time::sleep(ms(500)).await;
    }
}

#[tokio::test]
async fn an_upload_that_flows_outlives_the_deadline() {
    let server = Server::statuses(&[200]);
    let route = route(&server.url, "timeout = '2s'\ndeadline = '2s'").await;
    let (mut sender, body) = streamed();
    tokio::spawn(async move {
        for _ in 0..30 {
            sender.send_data("x".into()).await.unwrap();
            tokio::time::sleep(ms(100)).await;
        }
    });
    assert_eq!(Client::http1().try_send(Request::post(&route.url), body).await.unwrap().status, 200);
    assert_eq!(server.seen()[0].body.len(), 30);
}

#[tokio::test]
async fn a_body_that_breaks_off_or_falls_silent_never_looks_complete() {
    for (client, breaks) in [(Client::http1(), true), (Client::http1(), false), (Client::http2(), true)] {
        let (mut sender, body) = streamed();
        let server = answering_once(body);
        let route = route(&server.url, "idle_timeout = '1s'").await;
        sender.send_data("half".into()).await.unwrap();
        let answer = client.open(Request::get(&route.url), whole("")).await;
        if breaks {
            sender.abort("broken".into());
        }
        assert!(answer.collect().await.is_err());
    }
}

#[tokio::test]
async fn trailers_arrive() {
    let (mut sender, body) = streamed();
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    sender.send_data("message".into()).await.unwrap();
    sender.send_trailers(trailers.clone()).await.unwrap();
    let server = answering_once(body);
    let proxy = proxy(&[&server.url]).await;
    let head = Request::post(&proxy.url).header("content-type", "application/grpc").header("te", "trailers");
    assert_eq!(Client::http2().open(head, whole("")).await.collect().await.unwrap().trailers(), Some(&trailers));
    assert_eq!(server.headers("te"), ["trailers"]);
}

/// Agrees to any upgrade and sends back what it is sent. It refuses a request that asks for none.
pub(crate) fn echoing_tunnels() -> Server {
    Port::default().serve_with(async |request| {
        let Some(protocol) = request.headers().get("upgrade").cloned() else {
            return Reply::status(426).header("connection", "upgrade").header("upgrade", "websocket");
        };
        tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await
        });
        Reply::status(101).header("connection", "upgrade").header("upgrade", protocol.to_str().unwrap())
    })
}

#[tokio::test]
async fn a_websocket_carries_bytes_both_ways_until_it_falls_silent() {
    let server = echoing_tunnels();
    let route = route(&server.url, "idle_timeout = '2s'").await;
    let head = Request::get(&route.url).header("connection", "keep-alive, Upgrade").header("upgrade", "WebSocket");
    let mut socket = TokioIo::new(hyper::upgrade::on(Client::http1().open(head, whole("")).await).await.unwrap());
    socket.write_all(b"ping").await.unwrap();
    let mut echoed = Vec::new();
    socket.read_to_end(&mut echoed).await.unwrap();
    assert_eq!(echoed, b"ping");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_gibibyte_streams_each_way_in_little_memory() {
    fn gibibyte() -> AnyBody {
        let ((mut sender, body), mebibyte) = (streamed(), Bytes::from(vec![7; 1 << 20]));
        tokio::spawn(async move {
            for _ in 0..1024 {
                sender.send_data(mebibyte.clone()).await.unwrap();
            }
        });
        body
    }
    async fn length(mut body: hyper::body::Incoming) -> usize {
        let mut length = 0;
        while let Some(frame) = body.frame().await {
            length += frame.unwrap().into_data().unwrap().len();
        }
        length
    }
    let server = Port::default().serve_with(async |request| {
        Reply::status(200).header("x-received", &length(request.into_body()).await.to_string()).body(gibibyte())
    });
    let proxy = proxy(&[&server.url]).await;
    let answer = Client::http1().open(Request::put(&proxy.url), gibibyte()).await;
    assert_eq!(answer.headers()["x-received"], "1073741824");
    assert_eq!(length(answer.into_body()).await, 1 << 30);
    println!("1 GiB each way: peak {} MiB", proxy.peak_mib());
    assert!(proxy.peak_mib() < 64);
}

#[tokio::test]
async fn an_http_1_0_caller_is_reset_when_a_body_breaks_off() {
    let (_silent, body) = streamed();
    let server = answering_once(body);
    let route = route(&server.url, "idle_timeout = '100ms'").await;
    let mut socket = tokio::net::TcpStream::connect(&route.url[7..]).await.unwrap();
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    assert!(socket.read_to_end(&mut Vec::new()).await.is_err());
}

#[tokio::test]
async fn a_chain_gives_no_deadline_to_a_grpc_stream_that_had_none() {
    let server = Server::statuses(&[200]);
    let lower = proxy(&[&server.url]).await;
    let upper = proxy(&[&lower.url]).await;
    Client::http2().send(Request::post(&upper.url).header("content-type", "application/grpc"), "").await;
    assert_eq!(server.headers("grpc-timeout"), [""]);
}
