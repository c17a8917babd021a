//! Services that know nothing of steadfast, each with a sidecar.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::Request;
use steadfast_http::Guard;
use steadfast_testkit::*;
use tokio::time::Instant;

use crate::process::{Folder, Steadfast, outbound, proxy};
use crate::under_load::share_ok;

const TRACE: (&str, &str) = ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");

pub(crate) fn inbound(upstream: &str, settings: &str) -> String {
    format!("[inbound.front]\nlisten = '127.0.0.1:0'\nupstream = '{upstream}'\n{settings}\n")
}

struct Hop {
    url: String,
    sidecar: Steadfast,
    _service: Server,
}

/// A service that thinks, calls `below` with only the header `forwards`, and turns any error into a bare 500.
async fn hop(below: &str, forwards: &'static str, thinks: Duration) -> Hop {
    let out = Arc::new(OnceLock::<String>::new());
    let known = out.clone();
    let service = Port::default().serve_with(move |request| {
        let head = Request::get(known.get().unwrap()).header(forwards, &request.headers()[forwards]);
        let local = request.uri() == "/local";
        // Spawned, as a service's own threads go on when their caller has left.
        let work = tokio::spawn(async move {
            tokio::time::sleep(thinks).await;
            local || Client::http1().send(head, "").await.status == 200
        });
        async { Reply::status(if work.await.unwrap() { 200 } else { 500 }) }
    });
    let sidecar = Folder::new().serve(&(inbound(&service.url, "timeout = '8s'") + &outbound("below", below, ""))).await;
    out.set(sidecar.listener("below")).unwrap();
    Hop { url: sidecar.listener("front"), sidecar, _service: service }
}

async fn traced(url: &str) -> Answered {
    Client::http1().send(Request::get(url).header(TRACE.0, TRACE.1), "").await
}

#[tokio::test]
async fn one_call_through_three_sidecars_makes_three_attempts_at_the_bottom() {
    for forwards in ["traceparent", "x-request-id"] {
        let dead = Server::statuses(&[503]);
        let c = hop(&dead.url, forwards, ms(0)).await;
        let b = hop(&c.url, forwards, ms(0)).await;
        let a = hop(&b.url, forwards, ms(0)).await;
        let top = proxy(&[&a.url]).await;
        let answer = if forwards == "traceparent" { traced(&top.url).await } else { get(&top.url).await };
        assert_eq!((answer.status, &*answer.header("x-should-retry")), (500, "false"));
        assert_eq!(dead.headers("retry-count"), ["0", "1", "2"]);
    }
}

#[tokio::test]
async fn when_the_bottom_hangs_each_sidecar_answers_before_its_caller_gives_up() {
    let hanging = Server::start(|_| Reply::hang());
    let b = hop(&hanging.url, "traceparent", ms(0)).await;
    let a = hop(&b.url, "traceparent", ms(0)).await;
    let answer = traced(&proxy(&[&a.url, "--deadline", "5s"]).await.url).await;
    assert!(answer.header("proxy-status").ends_with("attempts=1; stop=told_not_to_retry"), "{answer:?}");
    let told: Vec<u32> = hanging.headers("request-timeout-ms").iter().map(|ms| ms.parse().unwrap()).collect();
    assert!(matches!(told[..], [1..=3282]), "{told:?}");
}

#[tokio::test]
async fn a_service_that_outlasts_its_deadline_can_start_no_call() {
    let bottom = Server::statuses(&[200]);
    let slow = hop(&bottom.url, "traceparent", ms(2000)).await;
    assert_eq!(post(&slow.url, &[TRACE, ("request-timeout-ms", "1000")], "").await.status, 504);
    until("the late call is stopped", async || slow.sidecar.status().await["outbound"][0]["stops"]["deadline"] == 1)
        .await;
    assert_eq!(bottom.count(), 0);
}

#[tokio::test]
async fn a_dead_dependency_leaves_a_services_other_paths_whole() {
    run_alone();
    let dead = Port::default();
    let service = hop(&dead.url(), "x-request-id", ms(0)).await;
    let top = proxy(&[&service.url]).await;
    let answers =
        load(100, 3, |n| Request::get(format!("{}/{}", top.url, if n % 30 == 29 { "local" } else { "" }))).await;
    assert!(answers.iter().enumerate().all(|(n, answer)| (answer.status == 200) == (n % 30 == 29)));
}

#[tokio::test]
async fn posts_succeed_elsewhere_when_one_replica_is_over_its_limit_or_down() {
    // The breaker's probes go by the clock, and are paid for from a budget that grows with the calls.
    run_alone();
    let (stuck, down, good) = (Server::start(|_| Reply::hang()), Port::default(), Server::statuses(&[200]));
    for service in [stuck.url.clone(), down.url()] {
        let sidecar = Folder::new().serve(&inbound(&service, "max_in_flight = 1\ntimeout = '1h'")).await;
        let url = sidecar.url.clone();
        let _holder = tokio::spawn(async move { Client::http1().try_send(Request::get(url), whole("")).await.is_ok() });
        until("the slot is taken", async || sidecar.status().await["inbound"][0]["admitted"] == 1).await;
        let (top, before) = (proxy(&[&sidecar.url, &good.url, &format!("{}/b", good.url)]).await, good.count());
        for _ in 0..200 {
            let answer = post(&top.url, &[], "order").await;
            assert_eq!(answer.status, 200, "{answer:?}");
        }
        assert_eq!((good.count() - before, stuck.count()), (200, 1));
    }
}

#[tokio::test]
async fn at_three_times_capacity_the_guards_say_dont_retry_and_goodput_holds() {
    const CAPACITY: u32 = 50;
    run_alone();
    let mut replicas = Vec::new();
    for _ in 0..3 {
        // One worker with a queue, which does the work whether or not its caller still waits.
        let free_at = std::sync::Mutex::new(Instant::now());
        let service = Server::start(move |_| {
            let mut free_at = free_at.lock().unwrap();
            *free_at = Instant::now().max(*free_at) + Duration::from_secs(1) / CAPACITY;
            Reply::status(200).after(*free_at - Instant::now())
        });
        let limit = format!("max_in_flight = {}", CAPACITY * 2 / 5);
        replicas.push((Folder::new().serve(&inbound(&service.url, &limit)).await, service));
    }
    let top = proxy(&[&replicas[0].0.url, &replicas[1].0.url, &replicas[2].0.url, "--timeout", "2s"]).await;
    let answers = load(9 * CAPACITY, scaled(6, 30), |_| Request::get(&top.url)).await;
    let told = answers.iter().filter(|answer| answer.header("proxy-status").ends_with("told_not_to_retry")).count();
    let goodput = 3.0 * share_ok(&answers);
    println!("3x capacity: goodput {goodput:.3} of capacity, {told} of {} calls told not to retry", answers.len());
    assert!(goodput >= 0.9 && told > answers.len() / 3);
}

#[tokio::test]
async fn an_inbound_route_keeps_the_host_never_retries_and_can_distrust_its_caller() {
    for (trust, count, least_time) in [(true, "2", 0), (false, "", 30_000)] {
        let service = Server::statuses(&[503]);
        let sidecar = Folder::new().serve(&inbound(&service.url, &format!("trust_caller = {trust}"))).await;
        let head = Request::get(&sidecar.url)
            .header("host", "shop.test")
            .header("retry-count", "2")
            .header("request-timeout-ms", "9000");
        assert_eq!(Client::http1().send(head, "").await.header("x-should-retry"), "");
        let [seen] = &service.seen()[..] else { panic!("retried") };
        assert_eq!((seen.header("host"), seen.header("retry-count")), ("shop.test", count));
        assert!((least_time..=least_time + 8100).contains(&seen.header("request-timeout-ms").parse().unwrap()));
    }
}

#[tokio::test]
async fn grpc_goes_through_both_routes_with_mutual_tls_between_them() {
    let (authority, folder) = (Authority::default(), Folder::new());
    folder.write_certificates(&authority);
    let tls = "tls = { ca = 'ca.pem', cert = 'me.pem', key = 'me.key' }";
    let service = grpc::Server::start(Guard::default(), |n| (n % 2 == 0).then_some((grpc::Code::Unavailable, "")));
    let sidecar = folder.serve(&inbound(&service.url, tls)).await;
    for (settings, code, requests) in [
        (format!("{tls}\ngrpc_idempotent = '/grpc.health.v1.Health/*'"), grpc::Code::Ok, 2),
        (tls.into(), grpc::Code::Unavailable, 3),
        ("tls = { ca = 'ca.pem' }".into(), grpc::Code::Unavailable, 3),
    ] {
        let top = folder.serve(&outbound("api", &sidecar.url.replace("http", "https"), &settings)).await;
        assert_eq!(
            (grpc::check(grpc::channel(&top.url), ms(60_000)).await, service.timeouts().len()),
            (code, requests)
        );
    }
    assert!(
        service.timeouts().iter().all(|time| (30_000..=54_150).contains(&time.trim_end_matches('m').parse().unwrap()))
    );
}

#[tokio::test]
async fn outbound_listeners_close_last() {
    let bottom = Server::statuses(&[200]);
    let mut slow = hop(&bottom.url, "traceparent", ms(1500)).await;
    let terminate = async {
        until("the request is in", async || slow.sidecar.status().await["inbound"][0]["admitted"] == 1).await;
        slow.sidecar.signal("TERM").await;
    };
    assert_eq!(tokio::join!(traced(&slow.url), terminate).0.status, 200);
    assert_eq!(slow.sidecar.exit_code().await, Some(0));
}

#[tokio::test]
async fn the_calls_made_for_a_chunked_request_keep_the_routes_timeout() {
    let hanging = Server::start(|_| Reply::hang());
    let service = hop(&hanging.url, "x-request-id", ms(0)).await;
    let (mut sender, body) = streamed();
    sender.send_data("x".into()).await.unwrap();
    drop(sender);
    let call = async { Client::http1().try_send(Request::put(&service.url), body).await.unwrap() };
    tokio::select! {
        _ = call => panic!("the bottom answered"),
        () = until("the call is made", async || hanging.count() == 1) => {}
    }
    assert!(hanging.headers("request-timeout-ms")[0].parse::<u32>().unwrap() <= 7201);
}
