//! The sink and the Kafka delivery, against what Apache Kafka does: logins, transactions, compaction, retention, topics
//! that change, damaged logs, and brokers that die.

use std::time::Duration;

use rdkafka::Message;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use steadfast_testkit::*;

use crate::process::Folder;
use crate::queues::{backlog, until_a_receiver_has_a_problem, until_there_are};
use crate::sinks::{Pipeline, VITALS, config, create_vitals, tally};

on_both!(with Kafka: records_that_retention_removed_are_reported_as_a_gap, a_restored_database_gets_its_messages_again);

async fn rows(db: &Db) -> i64 {
    db.number("SELECT count(*) FROM vitals").await
}

async fn with_vitals(kafka: Kafka) -> (Db, Pipeline) {
    let db = Db::sqlite();
    create_vitals(&db).await;
    let pipeline = Pipeline::on(kafka, &db, VITALS).await;
    (db, pipeline)
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn jobs_reach_a_table_through_tls_and_each_login_and_a_wrong_one_is_named() {
    let authority = Authority::default();
    let brokers = Brokers::secured(&authority).await;
    let login = |mechanism: &str, password: &str| {
        format!(
            "security.protocol = 'sasl_ssl', sasl.mechanism = '{mechanism}', sasl.username = 'me', sasl.password = '{password}'"
        )
    };
    let (tls, identity) =
        ("security.protocol = 'ssl'", "ssl.certificate.location = 'me.pem', ssl.key.location = 'me.key'");
    let cases = [
        ("TLS", tls.into(), None),
        ("MUTUAL", format!("{tls}, {identity}"), None),
        ("LOGIN", login("PLAIN", "${TOKEN}"), None),
        ("LOGIN", login("SCRAM-SHA-256", "${TOKEN}"), None),
        ("LOGIN", login("SCRAM-SHA-512", "${TOKEN}"), None),
        ("LOGIN", login("PLAIN", "s3cret-not"), Some("the login was refused")),
        ("LOGIN", login("SCRAM-SHA-512", "s3cret-not"), Some("the login was refused")),
        ("MUTUAL", tls.into(), Some("certificate")),
    ];
    let tried = cases.map(async |(listener, properties, cause): (_, String, _)| {
        let (db, kafka, folder) = (Db::sqlite(), Kafka::on(&brokers.addresses(), 1, &[]).await, Folder::new());
        create_vitals(&db).await;
        folder.write_certificates(&authority);
        let properties = format!("kafka = {{ ssl.ca.location = 'ca.pem', {properties},");
        let queue = format!("[queue.hooks]\nurl = 'kafka://{}/{}'\n{properties} }}", kafka.brokers, kafka.topic);
        let file = config(&db, &kafka, VITALS).replace("kafka = {", &properties) + &queue;
        let sink = folder.serve(&file.replace(&kafka.brokers, &brokers.listener(listener))).await;
        post(&sink.admin("/v1/queues/hooks/jobs"), &[], reading(0).1).await;
        let pipeline = Pipeline { kafka, folder, sink };
        let Some(cause) = cause else { return until("the job is a row", async || rows(&db).await == 1).await };
        pipeline.until_it_is_stalled_by(cause).await;
        until_a_receiver_has_a_problem(&pipeline.sink, cause).await;
        let (status, sampled) =
            (pipeline.folder.run(&["sinks", "status"]).await, pipeline.folder.run(&["check", "--sample"]).await);
        assert!(
            status.out.contains(cause) && sampled.code == 1 && sampled.err.contains(cause),
            "{}{}",
            status.out,
            sampled.err
        );
        assert!(!(pipeline.sink.log() + &status.out + &sampled.err).contains("s3cret"));
    });
    futures_util::future::join_all(tried).await;
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn jobs_wait_for_their_topic_and_only_one_that_it_refuses_dies() {
    let (db, mut kafka) = (Db::sqlite(), Kafka::start(1).await);
    kafka.delete().await;
    let url = format!("kafka://{}/{}", kafka.brokers, kafka.topic);
    let settings = "attempts = 1\non_unknown = 'dead'\ntimeout = '60s'\nkafka = { linger.ms = 500 }";
    let worker = Folder::new().serve(&crate::queues::config(&db, &url, settings)).await;
    db.execute(&backlog(5, "NULL")).await;
    db.execute("INSERT INTO steadfast_outbox (queue, payload) VALUES ('hooks', hex(randomblob(5000)))").await;
    until_a_receiver_has_a_problem(&worker, "Unknown topic").await;
    kafka.create(&[("max.message.bytes", "5000")]).await;
    until_there_are(&worker, "done", 5).await;
    until_there_are(&worker, "dead", 1).await;
    assert_eq!(kafka.read(5).await.len(), 5);
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn an_aborted_transaction_leaves_no_row_and_no_marker_is_left_as_lag() {
    let (db, pipeline) = with_vitals(Kafka::start(2).await).await;
    let (topic, patience) = (&pipeline.kafka.topic, Duration::from_secs(60));
    let producer: BaseProducer = pipeline.kafka.client().set("transactional.id", topic).create().unwrap();
    producer.init_transactions(patience).unwrap();
    for (readings, commits, expected) in
        [(0..10, true, 10), (10..20, false, 10), (20..30, true, 20), (30..40, false, 20)]
    {
        producer.begin_transaction().unwrap();
        readings
            .map(reading)
            .for_each(|(key, value)| producer.send(BaseRecord::to(topic).key(&key).payload(&value)).unwrap());
        producer.flush(patience).unwrap();
        if commits { producer.commit_transaction(patience) } else { producer.abort_transaction(patience) }.unwrap();
        until("the committed rows are there", async || rows(&db).await == expected).await;
    }
    // The 40 records, and each transaction's marker in each partition.
    until("every offset is passed", async || db.number("SELECT sum(next_offset) FROM steadfast_offsets").await == 48)
        .await;
    let status = pipeline.caught_up().await;
    assert_eq!((tally(&status), &status["gaps"], rows(&db).await), ([20, 0, 0, 0], &json!(0), 20));
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn what_compaction_removes_is_no_gap() {
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let (db, kafka) = (Db::sqlite(), Kafka::with(1, &eager).await);
    db.execute("CREATE TABLE t (id TEXT PRIMARY KEY, n INT)").await;
    let settings =
        "table = 't'\nkey_columns = 'id'\ncolumns.id = 'key'\non_tombstone = 'delete'\non_collision = 'replace'";
    let mut pipeline = Pipeline::on(kafka, &db, settings).await;
    pipeline.send([("gone", r#"{"n": 0}"#)]).await;
    pipeline.sink.kill().await;
    let updates = (0..300).map(|n| ((n % 3).to_string(), json!({ "n": n }).to_string()));
    pipeline.kafka.send(updates.chain([("gone".into(), String::new())])).await;
    until("the log is compacted", async || {
        tokio::time::sleep(ms(300)).await;
        pipeline.kafka.send([("last", r#"{"n": 0}"#)]).await;
        pipeline.kafka.read(1).await[0].offset() > 290
    })
    .await;
    pipeline.restart().await;
    let status = pipeline.caught_up().await;
    assert_eq!(db.texts("SELECT id || ' ' || n FROM t ORDER BY id").await, ["0 297", "1 298", "2 299", "last 0"]);
    assert_eq!([&status["gaps"], &status["stored_collisions"]], [0, 0]);
}

async fn records_that_retention_removed_are_reported_as_a_gap(db: Db) {
    create_vitals(&db).await;
    let mut pipeline = Pipeline::start(&db, VITALS).await;
    pipeline.send([reading(0)]).await;
    // The second time, nothing is left to read.
    for (sent, removed_before, first_lost) in [(1..101, 49, 1), (101..120, 120, 101)] {
        pipeline.sink.kill().await;
        pipeline.kafka.send(sent.map(reading)).await;
        pipeline.kafka.remove_before(removed_before).await;
        pipeline.restart().await;
        let told = format!("offsets {first_lost} to {} of partition 0", removed_before - 1);
        pipeline.sink.logs(&told).await;
        assert!(pipeline.folder.run(&["sinks", "status"]).await.out.contains(&told));
        assert_eq!(pipeline.caught_up().await["latest_gaps"][0]["first_offset"], first_lost);
    }
    assert_eq!(rows(&db).await, 53);
    assert!(get(&pipeline.sink.admin("/metrics")).await.text().contains("steadfast_sink_gaps{sink=\"vitals\"} 2"));
    assert!(get(&pipeline.sink.admin("/dashboard")).await.text().contains("Kafka removed them"));
}

async fn a_restored_database_gets_its_messages_again(db: Db) {
    create_vitals(&db).await;
    let mut pipeline = Pipeline::on(Kafka::start(2).await, &db, VITALS).await;
    pipeline.send((0..20).map(reading)).await;
    db.execute(
        "CREATE TABLE old_vitals AS SELECT * FROM vitals; CREATE TABLE old_offsets AS SELECT * FROM steadfast_offsets",
    )
    .await;
    let empty = "DELETE FROM steadfast_offsets; DELETE FROM vitals";
    let restore = format!(
        "{empty}; INSERT INTO vitals SELECT * FROM old_vitals; INSERT INTO steadfast_offsets SELECT * FROM old_offsets"
    );
    pipeline.send((20..50).map(reading)).await;

    // While it is stopped, and with no new message to show that something is wrong.
    pipeline.sink.kill().await;
    db.execute(&restore).await;
    pipeline.restart().await;
    until("the rows are back", async || rows(&db).await == 50).await;
    pipeline.sink.logs("the database is behind Kafka's commit").await;

    // While it runs, as in a failover to a standby that lags. Then from a backup that is older than the sink.
    for (restore, readings) in [(&*restore, 50..60), (empty, 60..70)] {
        db.execute(&format!("BEGIN; {restore}; COMMIT")).await;
        pipeline.kafka.send(readings.clone().map(reading)).await;
        until("the rows are back", async || rows(&db).await == i64::from(readings.end)).await;
    }
    assert_eq!(pipeline.caught_up().await["duplicates"], 0);
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn a_topic_that_is_made_anew_is_read_from_its_start() {
    let kafka = Kafka::start(1).await;
    let (db, folder) = (Db::sqlite(), Folder::new());
    create_vitals(&db).await;
    // The sink keeps its place in the group while it is frozen.
    let sink =
        folder.serve(&config(&db, &kafka, VITALS).replace("= 6000", "= 60000").replace("= 3000", "= 60000")).await;
    let mut pipeline = Pipeline { kafka, folder, sink };
    pipeline.send((0..10).map(reading)).await;
    // The sink does not see it go, and the new one is first longer than the old, and then shorter.
    for readings in [10..40, 40..45] {
        pipeline.sink.signal("STOP").await;
        pipeline.kafka.delete().await;
        pipeline.kafka.create(&[]).await;
        pipeline.kafka.send(readings.clone().map(reading)).await;
        pipeline.sink.signal("CONT").await;
        until("all are rows", async || rows(&db).await == i64::from(readings.end)).await;
        pipeline.caught_up().await;
    }
    pipeline.kafka.delete().await;
    pipeline.until_it_is_stalled_by("Unknown topic").await;
    pipeline.kafka.create(&[]).await;
    pipeline.kafka.send((45..60).map(reading)).await;
    until("all are rows", async || rows(&db).await == 60 && pipeline.caught_up().await["problem"].is_null()).await;
    let status = pipeline.caught_up().await;
    assert_eq!((tally(&status), &status["gaps"]), ([60, 0, 0, 0], &json!(0)));
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn partitions_that_are_added_are_read() {
    let (db, mut pipeline) = with_vitals(Kafka::start(1).await).await;
    pipeline.send((0..10).map(reading)).await;
    pipeline.kafka.grow_to(3).await;
    assert_eq!(tally(&pipeline.send((10..100).map(reading)).await), [100, 0, 0, 0]);
    assert_eq!(db.number("SELECT count(*) FROM steadfast_offsets WHERE next_offset > 0").await, 3);
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn a_damaged_batch_stalls_its_partition_until_it_is_mended_or_skipped() {
    let brokers = Brokers::start(1).await;
    let kafka = Kafka::on(&brokers.addresses(), 2, &[]).await;
    let producer: BaseProducer = kafka.client().set("linger.ms", "10000").create().unwrap();
    for (partition, readings) in
        [(0, 0..5), (0, 5..10), (0, 10..15), (0, 15..20), (0, 20..25), (0, 25..30), (1, 30..35)]
    {
        for (key, value) in readings.map(reading) {
            producer.send(BaseRecord::to(&kafka.topic).key(&key).payload(&value).partition(partition)).unwrap();
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }
    // The last digit of the batch's last heart rate.
    let flip_a_bit = |batch: &mut [u8]| batch[batch.len() - 3] ^= 1;
    brokers.rewrite_batch(&kafka.topic, 0, 5, flip_a_bit);
    brokers.rewrite_batch(&kafka.topic, 0, 15, Brokers::mislabel_as_gzip);
    brokers.rewrite_batch(&kafka.topic, 0, 20, flip_a_bit);
    let (db, pipeline) = with_vitals(kafka).await;

    pipeline.until_it_is_stalled_by("partition 0 cannot be read at offset 5: MessageSet").await;
    pipeline.until_it_is_stalled_by("CRC").await;
    until("all before it, and the other partition, are written", async || rows(&db).await == 10).await;
    assert!(pipeline.folder.run(&["sinks", "skip", "--partition", "1"]).await.err.contains("nothing to skip"));
    brokers.rewrite_batch(&pipeline.kafka.topic, 0, 5, flip_a_bit);

    for (cause, skipped) in
        [("offset 15: Decompression", "offsets 15 to 19"), ("offset 20: MessageSet", "offsets 20 to 24")]
    {
        pipeline.until_it_is_stalled_by(cause).await;
        pipeline.until_it_is_stalled_by("`steadfast sinks skip vitals --partition 0`").await;
        let skip = async || pipeline.folder.run(&["sinks", "skip", "vitals", "--partition", "0"]).await.out;
        until("it is skipped", async || skip().await.contains(skipped)).await;
    }
    let status = pipeline.caught_up().await;
    assert_eq!((tally(&status), &status["gaps"], &status["problem"]), ([25, 0, 0, 0], &json!(2), &Value::Null));
    assert_eq!(
        db.number("SELECT count(*) FROM vitals WHERE heart_rate = 50 + CAST(substr(patient_id, 2) AS INT)").await,
        25
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Kafka; run scripts/test"]
async fn every_row_and_job_arrives_once_while_leaders_and_sinks_are_killed() {
    run_alone();
    let (kills, slice) = scaled((2, 5000), (20, 10_000));
    let (db, mut brokers) = (Db::postgres().await, Brokers::start(3).await);
    let (kafka, published) =
        (Kafka::on(&brokers.addresses(), 6, &[]).await, Kafka::on(&brokers.addresses(), 3, &[]).await);
    create_vitals(&db).await;
    // Each write leaves a trace, and takes long enough to be killed in. Each key gets two values in turn, so a replay
    // would write.
    db.execute(
        "CREATE TABLE writes (patient_id TEXT, event_time TIMESTAMPTZ); CREATE SEQUENCE attempts;
         CREATE FUNCTION trace() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO writes VALUES (NEW.patient_id, NEW.event_time);
             IF nextval('attempts') % 100 = 0 THEN PERFORM pg_sleep(0.01); END IF; RETURN NEW; END $$;
         CREATE TRIGGER trace BEFORE INSERT OR UPDATE ON vitals FOR EACH ROW EXECUTE FUNCTION trace()",
    )
    .await;
    let settings = format!("{VITALS}on_collision = 'replace'");
    let queue =
        format!("store = '{}'\n[queue.hooks]\nurl = 'kafka://{}/{}'", db.url, published.brokers, published.topic);
    let (mut pipeline, worker) = (Pipeline::on(kafka, &db, &settings).await, Folder::new().serve(&queue).await);
    let folder = Folder::new();
    let mut second = folder.serve(&config(&db, &pipeline.kafka, &settings)).await;
    let twice = |(key, value): (String, String)| [(key.clone(), value.replace("rate\":", "rate\":1")), (key, value)];
    let attempts = async || db.number("SELECT last_value FROM attempts").await;
    for kill in 0..kills {
        let (leader, before) = (pipeline.kafka.until_it_is_in_sync().await, attempts().await);
        let (sending, killing) =
            (pipeline.kafka.send((kill * slice..(kill + 1) * slice).map(reading).flat_map(twice)), async {
                until("a batch is under way", async || attempts().await > before + 100).await;
                db.execute(&backlog(200, "NULL")).await;
                brokers.kill(leader).await;
                tokio::join!(pipeline.sink.kill(), second.kill());
            });
        tokio::join!(sending, killing);
        pipeline.restart().await;
        second = folder.start(folder.command(&["run"])).await;
        until("two brokers are enough", async || rows(&db).await == i64::from((kill + 1) * slice)).await;
        brokers.revive(leader).await;
    }
    let status = pipeline.caught_up().await;
    assert_eq!([&status["stored_collisions"], &status["dead_messages"], &status["gaps"]], [0, 0, 0]);
    assert_eq!(db.number("SELECT count(*) FROM writes").await, i64::from(2 * kills * slice));
    until_there_are(&worker, "done", 200 * kills).await;
    // A job whose record met an unknown fate is sent again under the same key.
    let key = |record: &rdkafka::message::OwnedMessage| {
        let headers = rdkafka::message::Headers::iter(record.headers().unwrap());
        headers.filter(|header| header.key == "idempotency-key").find_map(|header| header.value).unwrap().to_vec()
    };
    until("each job has its record", async || {
        let records = published.read(200 * kills as usize).await;
        std::collections::HashSet::<_>::from_iter(records.iter().map(key)).len() == 200 * kills as usize
    })
    .await;
}
