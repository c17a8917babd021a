//! A sink under crashes, rebalances and an outage of its database.

use std::time::Duration;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use steadfast_testkit::*;

use crate::process::Folder;
use crate::sinks::{NINE, VITALS, caught_up, config, create_vitals, vital};

on_both!(
    with Kafka:
    crashes_and_rebalances_leave_the_table_of_one_clean_pass,
    a_tail_that_was_written_but_not_committed_changes_nothing,
    an_outage_longer_than_the_poll_interval_loses_nothing
);

async fn rows(db: &Db) -> i64 {
    db.number("SELECT count(*) FROM vitals").await
}

async fn crashes_and_rebalances_leave_the_table_of_one_clean_pass(db: Db) {
    let ((readings, kills), kafka, folder) = (scaled((6000, 2), (100_000, 20)), Kafka::start(8).await, Folder::new());
    create_vitals(&db).await;
    let (config, slice) = (config(&db, &kafka, VITALS), readings / kills);
    let (mut sink, mut second) = (folder.serve(&config).await, None);
    for kill in 0..kills {
        let before = rows(&db).await;
        let part = kill * slice..(kill + 1) * slice;
        kafka.send(part.clone().chain(part.step_by(10)).map(reading)).await;
        until("it is writing", async || rows(&db).await > before).await;
        sink.kill().await;
        sink = folder.serve(&config).await;
        match second.take() {
            None => second = Some(Folder::new().serve(&config).await),
            Some(second) => second.signal("TERM").await,
        }
    }
    let status = caught_up(&folder, &sink).await;
    assert_eq!([&status["stored_collisions"], &status["dead_messages"]], [0, 0]);
    let table = db.texts("SELECT patient_id || ' ' || heart_rate FROM vitals ORDER BY event_time, patient_id").await;
    assert!(table.into_iter().eq((0..readings).map(|n| format!("{} {}", reading(n).0, 50 + n % 70))));
}

async fn a_tail_that_was_written_but_not_committed_changes_nothing(db: Db) {
    let (kafka, folder) = (Kafka::mock(1), Folder::new());
    create_vitals(&db).await;
    kafka.send([vital("first", NINE, 1)]).await;
    let mut sink = folder.serve(&config(&db, &kafka, VITALS)).await;
    caught_up(&folder, &sink).await;
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 10_000];
    kafka.with_mock(move |cluster| cluster.request_errors(RDKafkaApiKey::OffsetCommit, &refusals));
    kafka
        .send([
            vital("a", NINE, 1),
            vital("a", NINE, 2),
            vital("a", NINE, 3),
            vital("b", "never", 1),
            vital("last", NINE, 1),
        ])
        .await;
    until("the tail is written", async || rows(&db).await == 3).await;
    sink.kill().await;
    kafka.with_mock(|cluster| cluster.clear_request_errors(RDKafkaApiKey::OffsetCommit));

    let everything =
        "SELECT patient_id || heart_rate FROM vitals UNION ALL SELECT id || displaced FROM steadfast_collisions
                      UNION ALL SELECT id || reason FROM steadfast_dead_messages ORDER BY 1";
    let before = db.texts(everything).await;
    let status = caught_up(&folder, &folder.serve(&config(&db, &kafka, VITALS)).await).await;
    assert_eq!([&status["written"], &status["duplicates"]], [0, 5]);
    assert_eq!((before.len(), &before), (6, &db.texts(everything).await));
}

async fn an_outage_longer_than_the_poll_interval_loses_nothing(db: Db) {
    let (kafka, folder) = (Kafka::start(2).await, Folder::new());
    create_vitals(&db).await;
    kafka.send([reading(0)]).await;
    let sink = folder.serve(&config(&db, &kafka, VITALS)).await;
    caught_up(&folder, &sink).await;
    let outage = db.outage().await;
    kafka.send((1..20_000).map(reading)).await;
    sink.logs("could not be written").await;
    tokio::time::sleep(Duration::from_secs(7)).await;
    outage.end().await;
    let status = caught_up(&folder, &sink).await;
    assert_eq!([&status["written"], &status["duplicates"], &status["dead"]], [20_000, 0, 0]);
    assert_eq!((rows(&db).await, sink.log().matches("was given partitions").count()), (20_000, 1));
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn a_group_whose_offsets_are_reset_is_written_again() {
    use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
    let (db, kafka, folder) = (Db::sqlite(), Kafka::start(1).await, Folder::new());
    create_vitals(&db).await;
    kafka.send((0..10).map(reading)).await;
    let config = config(&db, &kafka, VITALS);
    let mut sink = folder.serve(&config).await;
    caught_up(&folder, &sink).await;
    sink.signal("TERM").await;
    sink.exit_code().await;

    db.execute("DELETE FROM vitals").await;
    let (mut tool, mut start) = (rdkafka::ClientConfig::new(), rdkafka::TopicPartitionList::new());
    let tool: BaseConsumer =
        tool.set("bootstrap.servers", &kafka.brokers).set("group.id", &kafka.topic).create().unwrap();
    start.add_partition_offset(&kafka.topic, 0, rdkafka::Offset::Offset(4)).unwrap();
    tool.subscribe(&[&kafka.topic]).unwrap();
    until("the reset is taken", async || tool.poll(ms(10)).is_none() && tool.assignment().unwrap().count() > 0).await;
    tool.commit(&start, CommitMode::Sync).unwrap();
    drop(tool);
    caught_up(&folder, &folder.serve(&config).await).await;
    assert_eq!(rows(&db).await, 6);
}
