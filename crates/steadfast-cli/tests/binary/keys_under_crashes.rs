//! Both modes under duplicates, lost answers and `kill -9`, with each server a process of its own.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;

use futures_util::StreamExt;
use futures_util::future::join_all;
use http::Request;
use steadfast_testkit::*;

use crate::keys::{KEYED, config, problem};
use crate::process::{Folder, Steadfast, route};

on_both!(
    two_hundred_duplicates_across_two_processes_run_once,
    in_the_transaction_no_order_is_doubled_or_lost,
    in_front_of_a_service_no_order_is_forwarded_twice
);

/// The `orders` example, which `cargo test --workspace` builds.
async fn orders(db: &Db) -> Steadfast {
    let mut command =
        tokio::process::Command::new(Path::new(env!("CARGO_BIN_EXE_steadfast")).with_file_name("examples/orders"));
    command.args([&db.url, "127.0.0.1:0"]).kill_on_drop(true);
    Folder::new().start(command).await
}

async fn two_hundred_duplicates_across_two_processes_run_once(db: Db) {
    let service = Server::start(|_| Reply::status(201).text("placed").after(ms(300)));
    let front = async || Folder::new().serve(&config(&db, &service.url, "", "wait = '30s'")).await;
    for (pair, key) in [([orders(&db).await, orders(&db).await], "a"), ([front().await, front().await], "b")] {
        let (urls, headers) =
            (pair.each_ref().map(|it| format!("{}/orders", it.url)), [("idempotency-key", key), KEYED[1]]);
        let mut answers = join_all((0..200).map(|n| post(&urls[n % 2], &headers, "hat"))).await;
        assert_eq!(answers.iter_mut().filter_map(|answer| answer.headers.remove("idempotent-replayed")).count(), 199);
        assert!(answers.iter().all(|answer| answer.status == 201 && *answer == answers[0]));
    }
    assert_eq!((db.number("SELECT count(*) FROM orders").await, service.count()), (1, 1));
}

/// Sends orders through a keyed route and a network that loses a fifth of the answers, while the server is killed again
/// and again. Each order is sent until its answer is final.
async fn place_orders(start: impl AsyncFn() -> Steadfast) -> Vec<Answered> {
    let (count, kills) = scaled((600, 4), (10_000, 20));
    let (relay, mut server, ended, client) = (Relay::start(0.2), start().await, Cell::new(0), Client::http1());
    relay.point_at(&server.url);
    let proxy = route(&relay.url, "retry_writes = 'keyed'").await;
    let place = async |order: usize| {
        let head = || {
            Request::post(format!("{}/orders", proxy.url)).header("idempotency-key", order).header("x-account-id", 7)
        };
        let mut last = None;
        until("the order is settled", async || {
            let answer = last.insert(client.send(head(), order.to_string()).await);
            answer.status < 500 && !answer.text().contains("key_in_flight")
        })
        .await;
        ended.set(ended.get() + 1);
        last.unwrap()
    };
    let mut placing =
        std::pin::pin!(futures_util::stream::iter(0..count).map(place).buffer_unordered(32).collect::<Vec<_>>());
    let killing = async {
        for kill in 1..=kills {
            until("more orders are placed", async || ended.get() >= kill * count / (kills + 1)).await;
            server.kill().await;
            server = start().await;
            relay.point_at(&server.url);
        }
    };
    tokio::join!(placing.as_mut(), killing).0
}

async fn in_the_transaction_no_order_is_doubled_or_lost(db: Db) {
    let answers = place_orders(async || orders(&db).await).await;
    let ids: HashSet<&str> =
        answers.iter().map(|answer| answer.text().strip_prefix("order ").unwrap().trim()).collect();
    let acknowledged =
        format!("SELECT count(DISTINCT item) FROM orders WHERE id IN ({})", Vec::from_iter(ids).join(","));
    assert_eq!(
        [db.number(&acknowledged).await, db.number("SELECT count(*) FROM orders").await],
        [answers.len() as i64; 2]
    );
    assert!(
        answers.iter().filter(|answer| answer.header("idempotent-replayed") == "true").count() > answers.len() / 10
    );
}

async fn in_front_of_a_service_no_order_is_forwarded_twice(db: Db) {
    let service = Server::start(|seen| Reply::status(201).text(seen.body.clone()).after(ms(5)));
    let answers =
        place_orders(async || Folder::new().serve(&config(&db, &service.url, "timeout = '2s'", "wait = '1s'")).await)
            .await;
    let forwarded: HashSet<_> = service.seen().into_iter().map(|seen| seen.body).collect();
    let (placed, unknown): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.status == 201);
    println!("in front of a service: {} placed, {} unknown", placed.len(), unknown.len());
    assert!(forwarded.len() == service.count() && placed.iter().all(|answer| forwarded.contains(&answer.body)));
    assert!(unknown.len() < placed.len() && unknown.iter().all(|answer| problem(answer) == "409 outcome_unknown"));
}
