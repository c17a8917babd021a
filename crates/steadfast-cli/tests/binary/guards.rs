//! An inbound route's guard, with callers that hang up.

use std::sync::Arc;

use http::Request;
use steadfast_testkit::*;
use tokio::sync::Semaphore;

use crate::chains::inbound;
use crate::process::Folder;

#[tokio::test]
async fn with_no_settings_goodput_holds_under_overload_whether_callers_hang_up_or_send_deadlines() {
    run_alone();
    let case = async |capacity: u32, times: u32, deadline: &str| {
        let (service, seconds) = (Server::with_capacity(capacity), scaled(12, 30));
        let front = Folder::new().serve(&inbound(&service.url, "")).await;
        let head = |_| Request::get(&front.url).header("request-timeout-ms", deadline);
        // The limit is lifted once the overload has ended.
        let limit_in_overload = async {
            tokio::time::sleep(ms(1000) * seconds * 3 / 4).await;
            front.status().await["inbound"][0]["limit"].as_u64().unwrap()
        };
        let (calls, limit) = tokio::join!(timed_load(capacity * times, seconds, ms(1000), head), limit_in_overload);
        // A quick run shares its machine with other tests, so it is judged once the guard has found its limit.
        let skipped = scaled(4, 0);
        let served = calls.iter().skip((skipped * capacity * times) as usize).filter(|call| call.succeeded()).count();
        let goodput = served as f64 / f64::from(capacity * (seconds - skipped));
        println!("{capacity}/s at {times}x, deadline {deadline:?}: goodput {goodput:.2} of capacity, limit {limit}");
        assert!(goodput >= 0.8 && limit < u64::from(capacity));
    };
    tokio::join!(case(50, 3, ""), case(50, 3, "1000"));
    // Ten times 500 a second is more than an unoptimised client can send, so only the benchmark has that case.
    for (capacity, times) in scaled(Vec::new(), vec![(50, 10), (500, 3)]) {
        case(capacity, times, "").await;
        case(capacity, times, "1000").await;
    }
}

#[tokio::test]
async fn a_slow_service_a_burst_and_hanging_requests_get_nobody_turned_away() {
    run_alone();
    let case = async |service: Server, rate: u32, seconds: u32, patience: u64, hanging: usize| {
        let front = Folder::new().serve(&inbound(&service.url, "")).await;
        let calls = timed_load(rate, seconds, ms(patience), |_| Request::get(&front.url)).await;
        assert!(calls.iter().all(|call| call.succeeded() || call.answer.is_none()));
        assert_eq!(service.count(), calls.len());
        assert_eq!(calls.iter().filter(|call| !call.succeeded()).count(), hanging);
    };
    let slow = Server::start(|seen| Reply::status(200).after(ms(if seen.number < 100 { 20 } else { 1200 })));
    let hanging = Server::start(|seen| if seen.number % 10 == 0 { Reply::hang() } else { Reply::status(200) });
    tokio::join!(
        case(slow, 50, 6, 5000, 0),
        case(hanging, scaled(50, 500), scaled(6, 40), scaled(3000, 1000), scaled(30, 2000)),
        case(Server::with_capacity(50), 200, 1, 30_000, 0),
    );
}

#[tokio::test]
async fn a_request_keeps_its_slot_after_its_caller_has_left_until_the_service_answers() {
    for deadline in ["", "500"] {
        let (may_answer, arrived) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let (gate, arrivals) = (may_answer.clone(), arrived.clone());
        let service = Port::default().serve_with(move |_| {
            arrivals.add_permits(1);
            let gate = gate.clone();
            async move { gate.acquire().await.map(|_| Reply::status(200)).unwrap() }
        });
        let mut front = Folder::new().serve(&inbound(&service.url, "max_in_flight = 1\ntimeout = '1h'")).await;
        let leave_early = async || {
            let client = Client::http1();
            let call = client.send(Request::get(&front.url).header("request-timeout-ms", deadline), "");
            tokio::select! {
                answer = call => assert_eq!(answer.status, 504),
                _ = arrived.acquire(), if deadline.is_empty() => {}
            }
        };
        leave_early().await;
        for _ in 0..20 {
            assert_eq!(get(&front.url).await.status, 503);
        }
        may_answer.add_permits(1);
        until("the slot is free", async || get(&front.url).await.status == 200).await;

        may_answer.forget_permits(1);
        arrived.forget_permits(usize::MAX);
        leave_early().await;
        front.signal("TERM").await;
        assert_eq!(front.exit_code().await, Some(0));
        assert!(!front.log().contains("the drain time is over"));
    }
}

#[tokio::test]
async fn a_slot_is_freed_by_the_routes_timeout_and_a_stream_ends_with_its_caller() {
    let hanging = Server::start(|_| Reply::hang());
    let front = Folder::new().serve(&inbound(&hanging.url, "max_in_flight = 1\ntimeout = '4s'")).await;
    assert_eq!(post(&front.url, &[("request-timeout-ms", "500")], "").await.status, 504);
    assert_eq!(get(&front.url).await.status, 503);
    until("the slot is free", async || front.status().await["inbound"][0]["in_flight"] == 0).await;

    let (mut sender, body) = streamed();
    let body = std::sync::Mutex::new(Some(body));
    let streaming = Server::start(move |_| Reply::status(200).body(body.lock().unwrap().take().unwrap()));
    let front = Folder::new().serve(&inbound(&streaming.url, "timeout = '1h'")).await;
    drop(Client::http1().open(Request::get(&front.url), whole("")).await);
    until("the stream is cancelled", async || sender.send_data("more".into()).await.is_err()).await;
}
