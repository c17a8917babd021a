//! Connections on both sides: reuse, stalls and draining.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use http::{Request, Response};
use http_body_util::BodyExt;
use steadfast_testkit::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::process::{proxy, route};

#[tokio::test]
async fn a_connection_is_reused_even_after_an_answer_that_was_retried() {
    for protocol in ["http1", "http2"] {
        let server = Server::start(|seen| Reply::status([200, 503, 200][seen.number % 3]).text("some text"));
        let route = route(&server.url, &format!("protocol = '{protocol}'")).await;
        for _ in 0..6 {
            assert_eq!(get(&route.url).await.status, 200);
        }
        assert!(server.seen().iter().all(|seen| seen.connection == 0), "{protocol}");
    }
}

#[tokio::test]
async fn a_connection_is_not_reused_past_its_keep_alive_timeout() {
    let server = Server::start(|_| Reply::status(200).header("keep-alive", "timeout=0, max=9"));
    let route = route(&server.url, "").await;
    assert_eq!((get(&route.url).await.status, get(&route.url).await.status), (200, 200));
    assert_eq!(server.seen()[1].connection, 1);
}

#[tokio::test]
async fn a_connection_that_the_upstream_closed_while_idle_costs_no_attempt() {
    let port = Port::default();
    let (route, listener) = (route(&port.url(), "attempts = 1").await, port.listen());
    for _ in 0..20 {
        let upstream = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
            socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
            socket
        };
        let call = async { assert_eq!(post(&route.url, &[], "").await.status, 200) };
        let ((), mut socket) = tokio::join!(call, upstream);
        // Dropping it closes nothing while a process that another test is starting has a copy.
        socket.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_post_on_a_refused_http_2_stream_is_retried_and_one_on_a_reset_stream_is_not() {
    for (reason, status, streams) in [(h2::Reason::REFUSED_STREAM, 200, 2), (h2::Reason::INTERNAL_ERROR, 502, 1)] {
        let (port, seen) = (Port::default(), Arc::new(AtomicUsize::new(0)));
        let (route, listener, count) = (route(&port.url(), "protocol = 'http2'").await, port.listen(), seen.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (mut connection, count) = (h2::server::handshake(socket).await.unwrap(), count.clone());
                tokio::spawn(async move {
                    while let Some(Ok((_, mut respond))) = connection.accept().await {
                        match count.fetch_add(1, SeqCst) {
                            0 => respond.send_reset(reason),
                            _ => drop(respond.send_response(Response::new(()), true)),
                        }
                    }
                });
            }
        });
        assert_eq!((post(&route.url, &[], "order").await.status, seen.load(SeqCst)), (status, streams));
    }
}

#[tokio::test]
async fn a_stalled_head_is_closed_and_harms_no_other_caller() {
    let server = Server::statuses(&[200]);
    let proxy = proxy(&[&server.url]).await;
    let stall = |bytes: &'static [u8]| raw(&proxy.url, bytes);
    let (silent, partial, other) = tokio::join!(stall(b""), stall(b"GET / HTTP/1.1\r\nHo"), get(&proxy.url));
    assert_eq!((&*silent, &*partial, other.status), ("", "", 200));
}

#[tokio::test]
async fn a_stalled_or_aborted_upload_does_not_count_against_the_upstream() {
    let server = Server::statuses(&[200]);
    let route = route(&server.url, "timeout = '500ms'").await;
    let request = b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nabc";
    assert!(raw(&route.url, request).await.starts_with("HTTP/1.1 408"));
    let mut socket = tokio::net::TcpStream::connect(route.url.replace("http://", "")).await.unwrap();
    socket.write_all(request).await.unwrap();
    socket.shutdown().await.unwrap();
    until("both calls end", async || route.status().await["outbound"][0]["calls"] == 2).await;
    assert_eq!(route.status().await["outbound"][0]["endpoints"][0]["faults"], 0);
}

#[tokio::test]
async fn sigterm_finishes_the_calls_under_way_and_exits_0() {
    let (mut sender, body) = streamed();
    let server = crate::streams::answering_once(body);
    let mut proxy = proxy(&[&server.url]).await;
    let answer = Client::http1().open(Request::get(&proxy.url), whole("")).await;
    proxy.signal("TERM").await;
    until("the listener closes", async || tokio::net::TcpStream::connect(&proxy.url[7..]).await.is_err()).await;
    for (probe, status) in [("/healthz", 503), ("/readyz", 503), ("/livez", 200)] {
        assert_eq!(get(&proxy.admin(probe)).await.status, status);
    }
    sender.send_data("whole".into()).await.unwrap();
    drop(sender);
    assert_eq!(answer.collect().await.unwrap().to_bytes(), "whole");
    assert_eq!(proxy.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_drain_has_a_limit() {
    let (_sender, body) = streamed();
    let server = crate::streams::answering_once(body);
    let mut proxy = proxy(&[&server.url, "--drain", "100ms"]).await;
    let answer = Client::http1().open(Request::get(&proxy.url), whole("")).await;
    proxy.signal("TERM").await;
    assert_eq!(proxy.exit_code().await, Some(0));
    assert!(answer.collect().await.is_err());
}

#[tokio::test]
async fn callers_that_stop_reading_block_no_other_stream_of_an_http_2_connection() {
    let server =
        Server::start(|seen| Reply::status(200).text(vec![0; if seen.uri.path() == "/big" { 20 << 20 } else { 5 }]));
    let (route, client) = (route(&server.url, "protocol = 'http2'\nidle_timeout = '10s'").await, Client::http1());
    let mut unread = Vec::new();
    for _ in 0..6 {
        unread.push(client.open(Request::get(format!("{}/big", route.url)), whole("")).await);
    }
    let whole_body = get(&format!("{}/big", route.url)).await;
    assert_eq!((whole_body.body.len(), server.seen()[6].connection), (20 << 20, 0));
}

#[tokio::test]
async fn an_http_2_servers_stream_limit_opens_another_connection() {
    let port = Port::default();
    let (route, listener) = (route(&port.url(), "protocol = 'http2'").await, port.listen());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut connection =
                h2::server::Builder::new().max_concurrent_streams(2).handshake::<_, &[u8]>(socket).await.unwrap();
            tokio::spawn(async move {
                let mut open = Vec::new();
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    open.push(respond.send_response(Response::new(()), false));
                }
            });
        }
    });
    let mut streams = Vec::new();
    for _ in 0..5 {
        streams.push(Client::http1().open(Request::post(&route.url), whole("")).await);
    }
    assert!(streams.iter().all(|stream| stream.status() == 200));
}

#[tokio::test]
async fn an_upstream_that_hangs_up_on_an_upload_is_heard_and_not_blamed() {
    let port = Port::default();
    let (route, listener) = (route(&port.url(), "").await, port.listen());
    let hang_up = async |answer: &[u8]| {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
        socket.write_all(answer).await.unwrap();
    };
    let head = b"POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 9000000\r\n\r\n";
    assert!(tokio::join!(raw(&route.url, head), hang_up(b"")).0.starts_with("HTTP/1.1 502"));
    let large = [&head[..], &vec![0; 9_000_000]].concat();
    for _ in 0..8 {
        let (answer, ()) =
            tokio::join!(raw(&route.url, &large), hang_up(b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n"));
        assert!(answer.starts_with("HTTP/1.1 413"), "{answer}");
    }
    assert_eq!(route.status().await["outbound"][0]["endpoints"][0]["faults"], 0);
}
