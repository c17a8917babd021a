//! A handler of a user's own.
#![cfg(feature = "sqlite")]
#![allow(clippy::unwrap_used)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use steadfast_kafka::{Consumer, Settings};
use steadfast_testkit::{Db, Kafka, until};
use tokio_util::sync::CancellationToken;

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn a_failed_batch_rolls_back_and_is_tried_again_and_a_rejected_message_is_kept() {
    let (db, kafka, stop, failed) =
        (Db::sqlite(), Kafka::start(1).await, CancellationToken::new(), AtomicBool::new(false));
    db.store().await;
    db.execute("CREATE TABLE numbers (n INT)").await;
    kafka.send(["1", "two", "3"].map(|value| ("k", value))).await;
    let pool = sqlx::SqlitePool::connect(&db.url).await.unwrap();
    let consumer = Consumer::new(Settings::new(&kafka.brokers, &kafka.topic, &kafka.topic), pool);
    let monitor = consumer.monitor();
    let consumer = consumer.handle(async move |tx, batch| {
        for message in batch.messages() {
            match message.json::<i64>() {
                Ok(n) => _ = sqlx::query("INSERT INTO numbers VALUES ($1)").bind(n).execute(&mut *tx).await?,
                Err(error) => batch.reject(message, error),
            }
        }
        if failed.swap(true, Relaxed) { Ok(()) } else { Err("not yet".into()) }
    });
    let running = tokio::spawn(consumer.run(stop.clone().cancelled_owned()));
    until("all are written", async || db.number("SELECT count(*) FROM numbers WHERE n = 3").await > 0).await;
    let lines = ["written_total{sink=\"n\"} 2", "dead_total{sink=\"n\"} 1", "lag{sink=\"n\"} 0"];
    until("the metrics say so", async || {
        let page = steadfast::Metrics::default().add("n", &monitor).to_string();
        lines.iter().all(|line| page.contains(line))
    })
    .await;
    stop.cancel();
    running.await.unwrap().unwrap();
    assert_eq!(db.number("SELECT sum(n) FROM numbers").await, 4);
    assert_eq!(db.number("SELECT count(*) FROM steadfast_dead_messages WHERE kafka_offset = 1").await, 1);
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn a_batch_that_is_too_slow_comes_again_in_smaller_ones() {
    let (db, kafka, stop) = (Db::sqlite(), Kafka::start(1).await, CancellationToken::new());
    db.store().await;
    kafka.send((0..16).map(|n| ("k", n.to_string()))).await;
    let (pool, (tell, mut told)) = (sqlx::SqlitePool::connect(&db.url).await.unwrap(), tokio::sync::mpsc::channel(16));
    let consumer =
        Consumer::new(Settings::new(&kafka.brokers, &kafka.topic, &kafka.topic), pool).handle(async move |_, batch| {
            if batch.messages().len() > 2 {
                tokio::time::pause();
                tokio::time::advance(std::time::Duration::from_secs(61)).await;
                tokio::time::resume();
                std::future::pending::<()>().await;
            }
            Ok(batch.messages().iter().try_for_each(|message| tell.try_send(message.offset()))?)
        });
    let running = tokio::spawn(consumer.run(stop.clone().cancelled_owned()));
    for offset in 0..16 {
        assert_eq!(told.recv().await, Some(offset));
    }
    stop.cancel();
    running.await.unwrap().unwrap();
}
