//! Whose fault a failure is: no good job dies or starves of its destination's, and no job is sent twice for ours.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use steadfast_testkit::*;

use crate::keys::KEYED;
use crate::process::Folder;
use crate::queues::{add, backlog, config, dead, job, until_a_receiver_has_a_problem, until_there_are};

on_both!(
    a_good_job_does_not_wait_behind_jobs_that_always_fail,
    each_of_a_hundred_backlogs_has_a_turn_early_in_the_drain,
    a_live_destination_is_found_among_ten_thousand_paused_ones,
    an_answer_that_arrived_while_the_process_was_stopped_is_read
);

const STRICT: &str = "attempts = 1\non_unknown = 'dead'\n";

/// Destinations named `d10001` and on, each with this many jobs whose payload is its name.
pub(crate) fn destinations(count: u32, url: &str, paused: bool, jobs: u32) -> String {
    let numbers = |end| format!("WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {end})");
    format!(
        "{} INSERT INTO steadfast_destinations (name, url, paused) SELECT 'd' || (10000 + i), '{url}', {paused} FROM n;
         {} INSERT INTO steadfast_outbox (queue, destination, payload) SELECT 'hooks', name, name FROM steadfast_destinations, n",
        numbers(count),
        numbers(jobs)
    )
}

#[tokio::test]
async fn no_job_dies_of_a_receiver_that_is_away_or_has_a_wrong_certificate() {
    let (authority, folder, db, address) = (Authority::default(), Folder::new(), Db::sqlite(), Address::default());
    folder.write_certificates(&authority);
    let url = address.url().replace("http", "https");
    let worker = folder.serve(&config(&db, &url, &format!("{STRICT}tls = {{ ca = 'ca.pem' }}"))).await;
    db.execute(&backlog(30, "NULL")).await;
    until_a_receiver_has_a_problem(&worker, "refused").await;
    let mut impostor = address.port().tls(authority.server_named("elsewhere.test")).serve(|_| Reply::status(200));
    until_a_receiver_has_a_problem(&worker, "not valid for name").await;
    impostor.stop().await;
    let server = address.port().tls(authority.server("http/1.1", None)).serve(|_| Reply::status(200));
    until_there_are(&worker, "done", 30).await;
    assert_eq!((impostor.count(), server.count()), (0, 30));
    worker.logs("a receiver takes no jobs").await;
}

#[tokio::test]
async fn a_refusal_that_every_job_gets_is_the_destinations_fault() {
    for status in [301, 401, 403, 404] {
        let (db, is_broken) = (Db::sqlite(), Arc::new(AtomicBool::new(true)));
        let broken = is_broken.clone();
        let server = Server::start(move |seen| {
            Reply::status(if broken.load(Relaxed) || seen.body == "stray" { status } else { 200 })
        });
        let worker = Folder::new().serve(&config(&db, &server.url, STRICT)).await;
        db.execute(&backlog(30, "NULL")).await;
        until_a_receiver_has_a_problem(&worker, &format!("{status} to every job")).await;
        is_broken.store(false, Relaxed);
        until_there_are(&worker, "done", 30).await;
        add(&worker, "", &[], "stray").await;
        until_there_are(&worker, "dead", 1).await;
    }
}

async fn a_good_job_does_not_wait_behind_jobs_that_always_fail(db: Db) {
    let server = Server::start(|seen| Reply::status(if seen.body == "good" { 200 } else { 500 }));
    let worker = Folder::new().serve(&config(&db, &server.url, "attempts = 100000")).await;
    db.execute(&backlog(50, "NULL")).await;
    until("the breaker opens", async || worker.status().await["queues"][0]["open_breakers"][0].is_string()).await;
    add(&worker, "", &[], "good").await;
    until_there_are(&worker, "done", 1).await;
}

async fn each_of_a_hundred_backlogs_has_a_turn_early_in_the_drain(db: Db) {
    let server = Server::statuses(&[200]);
    db.store().await;
    db.execute(&destinations(100, &server.url, false, 50)).await;
    let _worker = Folder::new().serve(&config(&db, &server.url, "allow_private = true")).await;
    until("a fifth are sent", async || server.count() >= 1000).await;
    assert_eq!(HashSet::<_>::from_iter(server.seen().into_iter().take(1000).map(|seen| seen.body)).len(), 100);
}

async fn a_live_destination_is_found_among_ten_thousand_paused_ones(db: Db) {
    let (server, folder) = (Server::statuses(&[200]), Folder::new());
    let worker = folder.serve(&config(&db, &server.url, "allow_private = true")).await;
    db.execute(&destinations(10_000, &server.url, true, 1)).await;
    db.execute(&backlog(500, "NULL")).await;
    until_there_are(&worker, "done", 500).await;
    assert_eq!(folder.run(&["destinations", "resume", "d19999"]).await.code, 0);
    until_there_are(&worker, "done", 501).await;
    db.execute("UPDATE steadfast_destinations SET paused = false WHERE name = 'd10300'").await;
    until_there_are(&worker, "done", 502).await;
    assert_eq!(server.count(), 502);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn plans_made_for_a_small_table_do_not_scan_a_large_one() {
    const JOBS: u32 = 5000;
    for statistics in ["SELECT 1", "ANALYZE"] {
        let (db, server) = (Db::postgres().await, Server::statuses(&[200]));
        db.store().await;
        db.execute("ALTER TABLE steadfast_outbox SET (autovacuum_enabled = false)").await;
        db.execute(&format!("{}; {statistics}", destinations(200, &server.url, true, 1))).await;
        let mut worker = Folder::new().serve(&config(&db, &server.url, "")).await;
        // PostgreSQL keeps a statement's plan from its sixth use in a session.
        for sent in 1..=30 {
            add(&worker, "", &[], "").await;
            until("it is sent", async || server.count() == sent).await;
        }
        db.execute(&backlog(JOBS, "NULL")).await;
        until("all are sent", async || server.count() == JOBS as usize + 30).await;
        worker.kill().await;
        let others =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
        until("its sessions have reported", async || db.number(others).await == 0).await;
        let rows_read =
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'steadfast_outbox'";
        let rows_read = db.number(rows_read).await;
        assert!((i64::from(JOBS)..100 * i64::from(JOBS)).contains(&rows_read), "{rows_read} after {statistics}");
    }
}

#[tokio::test]
async fn a_gateways_error_is_an_unknown_outcome() {
    let server = Server::start(|seen| match (&seen.body[..], seen.header("retry-count")) {
        (status, "0") => Reply::status(str::from_utf8(status).unwrap().parse().unwrap()),
        _ => Reply::status(200),
    });
    let db = Db::sqlite();
    let worker = Folder::new().serve(&config(&db, &server.url, "on_unknown = 'dead'")).await;
    for status in ["502", "504", "503"] {
        add(&worker, "", &[], status).await;
    }
    until_there_are(&worker, "done", 1).await;
    until_there_are(&worker, "dead", 2).await;
    assert!(
        server.count() == 4
            && dead(&worker).await.iter().all(|job| job["reason"].as_str().unwrap().contains("unknown"))
    );
}

#[tokio::test]
async fn a_plain_409_to_a_repeat_is_tried_again_and_an_empty_payload_has_a_length() {
    let server = Server::start(|seen| match (&seen.body[..], seen.header("retry-count")) {
        (b"", "0") => Reply::reset(),
        (b"", "3") => Reply::status(200),
        _ => Reply::status(409),
    });
    let db = Db::sqlite();
    let worker = Folder::new().serve(&config(&db, &server.url, "")).await;
    add(&worker, "", &[], "").await;
    until_there_are(&worker, "done", 1).await;
    assert_eq!(server.headers("content-length"), ["0"; 4]);
    add(&worker, "", &[], "a real conflict").await;
    until_there_are(&worker, "dead", 1).await;
    assert_eq!(job(&worker, 2).await["attempt_count"], 1);
}

async fn an_answer_that_arrived_while_the_process_was_stopped_is_read(db: Db) {
    let (answer, may_answer) = tokio::sync::watch::channel(false);
    let (arrive, arrivals) = tokio::sync::mpsc::unbounded_channel();
    let server = Port::default().serve_with(move |_| {
        let mut may_answer = may_answer.clone();
        arrive.send(()).unwrap();
        async move { may_answer.wait_for(|may| *may).await.map(|_| Reply::status(201).text("made")).unwrap() }
    });
    let queue = format!("[queue.hooks]\nurl = '{}'\ntimeout = '5s'\nlease = '2s'\n{STRICT}", server.url);
    let worker = Folder::new().serve(&(crate::keys::config(&db, &server.url, "timeout = '5s'", "") + &queue)).await;
    db.execute(&backlog(20, "NULL")).await;
    let url = worker.url.clone();
    let keyed = tokio::spawn(async move { post(&url, KEYED, "").await });
    until("the jobs and the keyed write arrive", async || arrivals.len() == 21).await;
    worker.signal("STOP").await;
    answer.send(true).unwrap();
    // The stop must outlast the timeouts, the lease and the store's patience.
    tokio::time::sleep(ms(7000)).await;
    worker.signal("CONT").await;
    until_there_are(&worker, "done", 20).await;
    assert_eq!((keyed.await.unwrap().status, post(&worker.url, KEYED, "").await.text()), (201, "made"));
    assert_eq!(arrivals.len(), 21);
}

#[tokio::test]
async fn a_record_whose_batch_is_refused_dies_only_if_it_is_refused_alone() {
    let (kafka, db) = (Kafka::mock(1), Db::sqlite());
    // The first refusal is of the batch, and the second is of one record that is sent again alone.
    kafka.with_mock(|cluster| {
        cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 2])
    });
    let url = format!("kafka://{}/{}", kafka.brokers, kafka.topic);
    let settings = format!("{STRICT}timeout = '60s'\nkafka = {{ linger.ms = 1000 }}");
    let worker = Folder::new().serve(&config(&db, &url, &settings)).await;
    db.execute(&backlog(6, "NULL")).await;
    until_there_are(&worker, "done", 5).await;
    until_there_are(&worker, "dead", 1).await;
    assert_eq!(kafka.read(5).await.len(), 5);
}

#[tokio::test]
async fn no_job_dies_of_a_broker_that_is_down_or_a_topic_that_is_missing() {
    // The mock frees its port and takes it again, and aborts the whole program if another test has it by then.
    run_alone();
    let (kafka, db) = (Kafka::mock(1), Db::sqlite());
    let set_topic = |error| {
        let topic = kafka.topic.clone();
        kafka.with_mock(move |cluster| cluster.topic_error(&topic, error).unwrap());
    };
    set_topic(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    kafka.with_mock(|cluster| cluster.broker_down(1).unwrap());
    let url = format!("kafka://{}/{}", kafka.brokers, kafka.topic);
    let worker = Folder::new().serve(&config(&db, &url, STRICT)).await;
    db.execute(&backlog(6, "NULL")).await;
    until_a_receiver_has_a_problem(&worker, "refused").await;
    kafka.with_mock(|cluster| cluster.broker_up(1).unwrap());
    until_a_receiver_has_a_problem(&worker, "Unknown topic").await;
    set_topic(RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR);
    until_there_are(&worker, "done", 6).await;
}
