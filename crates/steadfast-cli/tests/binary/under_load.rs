//! The default settings under steady load. Each case prints its figures.

use std::sync::Mutex;
use std::time::Instant;

use http::Request;
use steadfast_testkit::*;

use crate::process::proxy;

pub(crate) fn share_ok(answers: &[Answered]) -> f64 {
    answers.iter().filter(|answer| answer.status == 200).count() as f64 / answers.len() as f64
}

async fn flaky(share: f64) -> (f64, f64) {
    run_alone();
    let rng = Mutex::new(fastrand::Rng::with_seed(1));
    let server = Server::start(move |_| Reply::status(if rng.lock().unwrap().f64() < share { 503 } else { 200 }));
    let proxy = proxy(&[&server.url]).await;
    let answers = load(500, scaled(10, 30), |_| Request::get(&proxy.url)).await;
    let (success, load) = (share_ok(&answers), server.count() as f64 / answers.len() as f64);
    println!("{share} faults: success {success:.4}, load {load:.3}");
    (success, load)
}

#[tokio::test]
async fn five_percent_faults_are_hidden() {
    assert!(flaky(0.05).await.0 >= 0.999);
}

#[tokio::test]
async fn forty_percent_faults_neither_open_the_breaker_nor_multiply_load() {
    let (success, load) = flaky(0.4).await;
    assert!(success >= 0.64 && load <= 1.15);
}

#[tokio::test]
async fn a_dead_service_is_spared_and_is_used_again_when_it_is_back() {
    run_alone();
    let case = async |hops, rate, most: f64| {
        let server = Server::start(|seen| Reply::status(if seen.uri == "/back" { 200 } else { 503 }));
        let mut chain = vec![proxy(&[&server.url]).await];
        for hop in 1..hops {
            chain.push(proxy(&[&chain[hop - 1].url]).await);
        }
        let top = &chain[hops - 1].url;
        let calls = load(rate, 10, |_| Request::get(top)).await.len();
        let (load, back) = (server.count() as f64 / calls as f64, Instant::now());
        until("calls succeed", async || get(&format!("{top}/back")).await.status == 200).await;
        println!("dead, {hops} hops at {rate}/s: load {load:.4}, back after {:?}", back.elapsed());
        assert!(load <= most);
    };
    tokio::join!(case(1, 500, 0.05), case(3, 200, 0.08), case(3, 10, 0.6));
}

#[tokio::test]
async fn one_endpoint_of_three_that_refuses_or_hangs_costs_no_calls() {
    run_alone();
    let (closed, hanging) = (Port::default(), Server::start(|_| Reply::hang()));
    let case = async |fault, bad: String| {
        let (a, b) = (Server::statuses(&[200]), Server::statuses(&[200]));
        let proxy = proxy(&[&bad, &a.url, &b.url]).await;
        // A cold route has only its reserve, so on a busy machine a first bunch of calls could spend it.
        for _ in 0..if fault == "refuses" { 60 } else { 0 } {
            assert_eq!(get(&proxy.url).await.status, 200);
        }
        let success = share_ok(&load(scaled(200, 500), scaled(5, 60), |_| Request::get(&proxy.url)).await);
        println!("one of three {fault}: success {success:.5}");
        assert!(success >= 0.999);
    };
    tokio::join!(case("refuses", closed.url()), case("hangs", hanging.url.clone()));
}
