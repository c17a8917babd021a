//! Calls that wait while their upstream is away.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::{Method, Request};
use serde_json::Value;
use steadfast_testkit::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::chains::inbound;
use crate::keys::{KEYED, problem};
use crate::process::{Folder, Steadfast, outbound, proxy, python, route};

/// For the tests that end a hold themselves, so that a busy machine cannot.
const PATIENT: &str = "hold = { for = '10min' }\ndeadline = '20min'";

async fn hold_of(steadfast: &Steadfast) -> Value {
    let mut status = steadfast.status().await;
    let way = if status["outbound"][0].is_null() { "inbound" } else { "outbound" };
    status[way][0]["hold"].take()
}

async fn until_waiting(steadfast: &Steadfast, calls: u32) {
    until(&format!("{calls} calls wait"), async || hold_of(steadfast).await["waiting"] == calls).await;
}

fn start_post(url: &str, headers: &'static [(&str, &str)], body: Vec<u8>) -> JoinHandle<Answered> {
    let url = url.to_owned();
    tokio::spawn(async move { post(&url, headers, body).await })
}

#[tokio::test]
#[ignore = "needs Python; run scripts/test"]
async fn a_python_service_is_killed_and_started_again_and_no_post_runs_twice() {
    run_alone();
    for (rate, hops) in [(2, 1), (scaled(100, 200), 1), (scaled(50, 200), 3)] {
        let (address, folder) = (Address::default(), Folder::new());
        let start = async || {
            let mut command = python("crates/steadfast-cli/tests/order_service.py");
            command.arg(address.socket_address().port().to_string()).arg(folder.path("orders"));
            let mut service = command.stdout(Stdio::piped()).spawn().unwrap();
            service.stdout.as_mut().unwrap().read_u8().await.unwrap();
            service
        };
        let (mut service, mut chain) = (start().await, vec![proxy(&[&address.url(), "--hold", "8s"]).await]);
        for hop in 1..hops {
            chain.push(proxy(&[&chain[hop - 1].url]).await);
        }
        let restart = async {
            sleep(ms(1250)).await;
            service.kill().await.unwrap();
            sleep(ms(2000)).await;
            start().await
        };
        let method = |number: u32| if number.is_multiple_of(2) { Method::GET } else { Method::POST };
        let head = |number| Request::builder().method(method(number)).uri(format!("{}/{number}", chain[hops - 1].url));
        let (answers, _service) = tokio::join!(load(rate, 5, head), restart);

        let orders = std::fs::read_to_string(folder.path("orders")).unwrap();
        let placed: BTreeSet<_> = orders.lines().collect();
        assert_eq!(placed.len(), orders.lines().count(), "an order was placed twice");
        for (answer, number) in answers.iter().zip(0..).filter(|&(_, number)| method(number) == Method::POST) {
            let was_in_flight = answer.text().contains("may have taken effect");
            assert!(was_in_flight || (answer.status == 200 && placed.contains(&*format!("/{number}"))), "{answer:?}");
        }
        assert!(answers.iter().step_by(2).all(|answer| answer.status == 200));
        assert!(
            answers.iter().any(|answer| answer.header("proxy-status").starts_with("steadfast; attempts=1; held_ms="))
        );
        for (hop, steadfast) in chain.iter().enumerate() {
            let status = &steadfast.status().await["outbound"][0];
            assert!(
                status["endpoints"][0]["openings"] == 0 && status["hold"]["holds"] == u32::from(hop == 0),
                "{status}"
            );
        }
    }
}

#[tokio::test]
async fn a_load_balancer_with_nothing_behind_it_costs_no_get() {
    run_alone();
    let case = async |rate: u32, hops: usize| {
        let first_request = std::sync::OnceLock::new();
        let server = Server::start(move |seen| {
            let is_empty = (ms(1750)..ms(3750)).contains(&(seen.at - *first_request.get_or_init(|| seen.at)));
            Reply::status(if is_empty { 503 } else { 200 })
        });
        let mut chain = vec![proxy(&[&server.url]).await];
        for hop in 1..hops {
            chain.push(proxy(&[&chain[hop - 1].url]).await);
        }
        let answers = load(rate, 5, |_| Request::get(&chain[hops - 1].url)).await;
        let failed = answers.iter().filter(|answer| answer.status != 200).count();
        println!("503s for 2 s, {hops} hops at {rate}/s: {failed} failed");
        assert!(failed * 100 < rate as usize * 2);
        assert!(server.headers("retry-count").iter().all(|count| count.parse::<u32>().unwrap() < 3));
    };
    tokio::join!(case(2, 1), case(2, 3), case(scaled(200, 2000), 1));
}

#[tokio::test]
async fn a_hop_above_a_hold_keeps_the_calls_past_its_limit_and_impatient_callers_do_not_open_its_breaker() {
    run_alone();
    let port = Port::default();
    let bottom = route(&port.url(), PATIENT).await;
    let top = route(&bottom.url, &format!("{PATIENT}\ntimeout = '20min'")).await;
    timed_load(20, 3, ms(1200), |_| Request::get(&top.url)).await;
    let calls: Vec<_> = (0..1200).map(|_| start_post(&top.url, &[], "order".into())).collect();
    until_waiting(&bottom, 1024).await;
    until_waiting(&top, 176).await;
    let _service = port.serve(|_| Reply::status(200));
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    assert_eq!(top.status().await["outbound"][0]["endpoints"][0]["openings"], 0);
}

#[tokio::test]
async fn a_thousand_waiting_calls_do_not_flood_a_service() {
    let port = Port::default();
    let route = route(&port.url(), PATIENT).await;
    let calls: Vec<_> = (0..1000).map(|_| start_post(&route.url, &[], "order".into())).collect();
    until_waiting(&route, 1000).await;

    let (under_way, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let seen_most = most.clone();
    let _service = port.serve_with(move |_| {
        let under_way = under_way.clone();
        seen_most.fetch_max(under_way.fetch_add(1, Relaxed) + 1, Relaxed);
        async move {
            sleep(ms(50)).await;
            under_way.fetch_sub(1, Relaxed);
            Reply::status(200)
        }
    });
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    println!("most at once on its return: {most:?}");
    assert!(most.load(Relaxed) <= 64);
}

#[tokio::test]
async fn when_the_hold_runs_out_calls_get_their_error_and_later_ones_do_not_wait() {
    let port = Port::default();
    let route = route(&port.url(), "hold = { for = '1s' }\nbreaker = { open = '1h', open_max = '1h' }").await;
    let answer = post(&route.url, &[], "order").await;
    let (status, explained) =
        (answer.header("proxy-status"), "steadfast; error=connection_refused; attempts=1; held_ms=");
    assert!(status.starts_with(explained) && status.ends_with("; stop=unavailable"), "{status}");
    assert_eq!((&*problem(&answer), &*answer.header("x-should-retry")), ("502 connection_refused", "false"));
    let later = get(&route.url).await.header("proxy-status");
    assert_eq!(later, "steadfast; error=destination_unavailable; attempts=0; stop=breaker_open");
    route.logs("the hold ran out").await;
    let metrics = get(&route.admin("/metrics")).await;
    for (name, value) in [("holds_total", "1"), ("held_total", "1"), ("hold_left_seconds", "0.0")] {
        assert!(metrics.text().contains(&format!("\nsteadfast_{name}{{route=\"api\"}} {value}\n")), "{name}");
    }
}

#[tokio::test]
async fn a_hold_is_off_with_one_attempt_or_when_turned_off() {
    let closed = Port::default();
    for (steadfast, stop) in [
        (route(&closed.url(), "attempts = 1").await, "attempts=1; stop=attempts"),
        (route(&closed.url(), "hold = false").await, "attempts=3; stop=attempts"),
        (proxy(&[&closed.url(), "--hold", "0"]).await, "attempts=3; stop=attempts"),
    ] {
        assert!(
            get(&steadfast.url).await.header("proxy-status").ends_with(stop) && hold_of(&steadfast).await.is_null()
        );
    }
}

#[tokio::test]
async fn a_caller_that_hangs_up_leaves_at_once_and_its_post_is_never_sent() {
    let port = Port::default();
    let route = route(&port.url(), PATIENT).await;
    for length in [0, 10, 300_000] {
        let mut socket = tokio::net::TcpStream::connect(route.url.trim_start_matches("http://")).await.unwrap();
        let request = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n{}", "x".repeat(length));
        socket.write_all(request.as_bytes()).await.unwrap();
        until_waiting(&route, 1).await;
        drop(socket);
        until("it has left", async || {
            route.status().await["outbound"][0]["in_flight"] == 0 && hold_of(&route).await["waiting"] == 0
        })
        .await;
    }
    until("all have left", async || route.status().await["outbound"][0]["cancelled"] == 3).await;
    let server = port.serve(|_| Reply::status(200));
    assert_eq!((get(&route.url).await.status, server.count()), (200, 1));
}

#[tokio::test]
async fn bodies_of_every_size_arrive_whole_after_a_hold() {
    let port = Port::default();
    let route = route(&port.url(), &format!("{PATIENT}\nreplay_limit = '1KiB'")).await;
    let bodies = [5, 500_000, 3 << 20].map(|length| Vec::from_iter((0..length).map(|n| (n % 251) as u8)));
    let mut calls = Vec::new();
    for (body, client) in bodies.iter().flat_map(|body| [Client::http1(), Client::http2()].map(|it| (body.clone(), it)))
    {
        calls.push(start_post(&route.url, &[], body.clone()));
        let ((mut sender, chunks), head) = (streamed(), Request::post(&route.url));
        tokio::spawn(async move { sender.send_data(body.into()).await });
        calls.push(tokio::spawn(async move { client.try_send(head, chunks).await.unwrap() }));
    }
    until_waiting(&route, 12).await;
    let server = port.serve(|_| Reply::status(200));
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    assert!(bodies.iter().all(|body| server.seen().iter().filter(|seen| seen.body == *body).count() == 4));
}

#[tokio::test]
async fn past_the_holds_calls_or_its_memory_a_call_fails_at_once_with_the_reason() {
    let closed = Port::default();
    for (settings, length, room) in
        [("hold = { for = '10min', calls = 3 }\ndeadline = '20min'", 1, 3), (PATIENT, 2 << 20, 64)]
    {
        let route = route(&closed.url(), settings).await;
        let (mut sockets, head) =
            (Vec::new(), format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\nx"));
        for _ in 0..room + 10 {
            let mut socket = tokio::net::TcpStream::connect(route.url.trim_start_matches("http://")).await.unwrap();
            socket.write_all(head.as_bytes()).await.unwrap();
            sockets.push(socket);
        }
        until("the rest are refused", async || route.status().await["outbound"][0]["stops"]["hold_full"] == 10).await;
        until_waiting(&route, room).await;
    }
}

/// A hundred thousand calls at full size, of which all but the hold's ten thousand are refused.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_flood_of_calls_during_a_hold_takes_bounded_memory() {
    let (closed, (room, calls)) = (Port::default(), scaled((500, 3000), (10_000, 100_000)));
    let route = route(&closed.url(), &format!("hold = {{ for = '10min', calls = {room} }}\ndeadline = '20min'")).await;
    let (before, mut sockets) = (route.peak_mib(), Vec::new());
    for _ in 0..room {
        let mut socket = tokio::net::TcpStream::connect(route.url.trim_start_matches("http://")).await.unwrap();
        socket.write_all(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\norder").await.unwrap();
        sockets.push(socket);
    }
    until_waiting(&route, room).await;
    let client = Client::http1();
    for _ in room..calls {
        let answer = client.send(Request::post(&route.url), "order").await;
        assert!(answer.header("proxy-status").ends_with("stop=hold_full") && answer.header("retry-after") == "1");
        assert_eq!(problem(&answer), "503 destination_unavailable");
    }
    let grown = route.peak_mib() - before;
    println!("{calls} calls during a hold with room for {room}: {grown} MiB more");
    assert!(grown <= 8 + u64::from(room) * 32 / 1024);
}

#[tokio::test]
async fn a_shutdown_answers_the_waiting_calls_and_does_not_wait_for_the_hold() {
    let closed = Port::default();
    let mut route = Folder::new().serve(&format!("drain = '1h'\n{}", outbound("api", &closed.url(), PATIENT))).await;
    let calls = [(); 3].map(|()| start_post(&route.url, &[], "order".into()));
    until_waiting(&route, 3).await;
    route.signal("TERM").await;
    for call in calls {
        assert!((502..=503).contains(&call.await.unwrap().status));
    }
    assert_eq!(route.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_call_that_can_be_deferred_does_not_wait() {
    let (db, closed) = (Db::sqlite(), Port::default());
    let settings = outbound("api", &closed.url(), &format!("{PATIENT}\ndefer_to = 'hooks'"));
    let worker = Folder::new().serve(&(crate::queues::config(&db, &closed.url(), "") + &settings)).await;
    for key in ["first", "second"] {
        assert_eq!(post(&worker.url, &[("idempotency-key", key), ("prefer", "respond-async")], "").await.status, 202);
    }
}

#[tokio::test]
async fn replicas_that_restart_together_and_a_sidecar_whose_service_is_away_are_waited_for() {
    let ports = [(); 5].map(|()| Address::default());
    let sidecar = Folder::new().serve(&inbound(&ports[0].url(), "")).await;
    for (upstream, returning) in [(ports.iter().map(Address::url).collect(), 3), (vec![sidecar.url.clone()], 0)] {
        let config = format!("[outbound.api]\nlisten = 0\nupstream = {upstream:?}\n{PATIENT}");
        let route = Folder::new().serve(&config).await;
        let call = start_post(&route.url, &[], "order".into());
        until_waiting(&route, 1).await;
        let server = ports[returning].port().serve(|_| Reply::status(200));
        assert_eq!((call.await.unwrap().status, server.count()), (200, 1));
    }
}

#[tokio::test]
async fn an_inbound_route_can_hold_beyond_its_limit_and_leaves_the_key_of_an_unsent_request_free() {
    let (db, address) = (Db::sqlite(), Address::default());
    let config = |hold: &str| crate::keys::config(&db, &address.url(), &format!("max_in_flight = 2\n{hold}"), "");
    let front = Folder::new().serve(&config("hold = { for = '3s' }")).await;
    let unkeyed = start_post(&front.url, &[], Vec::new());
    until("a hold has begun", async || hold_of(&front).await["holds"] == 1).await;
    for answer in [post(&front.url, KEYED, "order").await, unkeyed.await.unwrap()] {
        assert!(answer.status >= 502 && !answer.header("steadfast-refused").is_empty(), "{answer:?}");
        assert!(answer.header("proxy-status").contains("held_ms="), "{answer:?}");
    }

    let front = Folder::new().serve(&config("hold = { for = '10min' }\ntimeout = '20min'")).await;
    let mut calls = vec![start_post(&front.url, KEYED, "order".into())];
    until_waiting(&front, 1).await;
    calls.extend((0..9).map(|_| start_post(&front.url, &[], "order".into())));
    until_waiting(&front, 10).await;
    assert!(get(&front.admin("/metrics")).await.text().contains("\nsteadfast_inbound_holds_total{"));
    let service = address.port().serve(|_| Reply::status(201).after(ms(20)));
    for call in calls {
        let answer = call.await.unwrap();
        assert!(answer.status == 201 && answer.header("proxy-status").starts_with("steadfast; held_ms="), "{answer:?}");
    }
    assert_eq!(service.count(), 10);
}
