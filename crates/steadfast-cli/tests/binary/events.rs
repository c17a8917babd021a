//! Events, and the jobs that they become.

use std::collections::BTreeSet;

use steadfast_testkit::*;

use crate::job_actions::{bodies, listed, run, says};
use crate::process::{Folder, Steadfast};
use crate::queues::{add, config, job, until_there_are};

on_both!(
    one_insert_reaches_each_subscriber_under_one_id_and_is_stored_once,
    each_destination_has_its_own_line_and_its_own_fate,
    an_event_is_moved_and_cancelled_by_sql_before_and_after_it_has_become_jobs,
    an_event_outlives_keep_done_for_as_long_as_a_job_needs_its_payload,
    the_first_releases_claim_takes_neither_an_event_nor_its_jobs,
    killing_workers_neither_loses_nor_repeats_a_fan_out,
    a_cancellation_leaves_no_job_of_the_events_that_fan_out_meanwhile,
    a_subscription_follows_its_destination_through_sql
);

/// Destinations named `c1`, `c2` and so on, each with its number as its path.
async fn subscribe(db: &Db, server: &Server, count: u32, events: &str) {
    db.execute(&format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
         INSERT INTO steadfast_destinations (name, url, secrets) SELECT 'c' || i, '{}/' || i, 'whsec_AAAA' FROM n;
         INSERT INTO steadfast_destination_options (name, events) SELECT name, '{events}' FROM steadfast_destinations",
        server.url
    ))
    .await;
}

async fn serve(db: &Db, server: &Server, settings: &str) -> (Folder, Steadfast) {
    let (folder, url) = (Folder::new(), format!("{}/queue", server.url));
    let worker = folder.serve(&config(db, &url, &format!("allow_private = true\n{settings}"))).await;
    (folder, worker)
}

async fn one_insert_reaches_each_subscriber_under_one_id_and_is_stored_once(db: Db) {
    let server = Server::statuses(&[200]);
    let (folder, worker) = serve(&db, &server, "").await;
    subscribe(&db, &server, 20, "order.*").await;
    run(&folder, &format!("destinations set direct --url {}/direct", server.url)).await;
    run(&folder, "destinations set c20 --events order.sent,refund.made").await;
    let insert = crate::docs::block("webhooks.md", "sql", "INSERT INTO steadfast_outbox");
    db.execute(&insert).await;
    until_there_are(&worker, "done", 19).await;
    db.execute(&insert).await;
    let sent = |seen: &Seen| format!("{} {} {:?}", seen.header("webhook-id"), seen.header("event-type"), seen.body);
    assert_eq!(
        BTreeSet::from_iter(server.seen().iter().map(sent)),
        [r#"order-7-paid order.paid b"{\"order\": 7}""#.into()].into()
    );
    assert_eq!(BTreeSet::from_iter(server.seen().iter().map(|seen| seen.uri.to_string())).len(), 19);
    assert_eq!(db.number("SELECT count(payload) + count(payload_bytes) FROM steadfast_outbox").await, 1);
    assert_eq!(
        (&job(&worker, 1).await["reason"], &job(&worker, 2).await["payload"]),
        (&"it became 19 jobs".into(), &r#"{"order": 7}"#.into())
    );

    says(run(&folder, "jobs add hooks hat --event-type stock.low --key low").await, 0, "");
    until_there_are(&worker, "done", 20).await;
    says(run(&folder, "jobs list hooks --key low").await, 0, "no destination subscribes");
    run(&folder, "destinations set direct --events stock.low").await;
    says(run(&folder, "jobs redrive hooks --key low --state done").await, 0, "1 redriven");
    until("the late subscriber has it", async || server.count() == 20).await;
    says(run(&folder, "jobs redrive hooks --key order-7-paid --destination c3 --state done").await, 0, "1 redriven");
    until("it is sent again", async || server.count() == 21).await;
    assert_eq!(Vec::from_iter(server.seen()[19..].iter().map(|seen| seen.uri.to_string())), ["/direct", "/3"]);
}

async fn each_destination_has_its_own_line_and_its_own_fate(db: Db) {
    let server = Server::start(|seen| Reply::status(if seen.uri == "/2" && seen.body == "3" { 422 } else { 200 }));
    let (folder, worker) = serve(&db, &server, "").await;
    subscribe(&db, &server, 3, "*").await;
    db.execute(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9)
         INSERT INTO steadfast_outbox (queue, event_type, ordering_key, payload) SELECT 'hooks', 'step', 'order-7', CAST(i AS TEXT) FROM n",
    )
    .await;
    until_there_are(&worker, "done", 20).await;
    until_there_are(&worker, "dead", 1).await;
    assert_eq!(listed(&worker, "ordering_key=order-7&state=waiting", "ordering_key").await, ["order-7"; 6]);
    says(run(&folder, "jobs purge hooks").await, 0, "1 purged");
    until_there_are(&worker, "done", 26).await;
    for path in ["/1", "/2", "/3"] {
        assert_eq!(
            Vec::from_iter(server.seen().into_iter().filter(|seen| seen.uri == path).flat_map(|seen| seen.body)),
            b"123456789"
        );
    }
}

async fn an_event_is_moved_and_cancelled_by_sql_before_and_after_it_has_become_jobs(db: Db) {
    let server = Server::statuses(&[200]);
    let (folder, worker) = serve(&db, &server, "").await;
    subscribe(&db, &server, 2, "*").await;
    for (key, line) in
        [("moved", ""), ("deleted", ""), ("moved in line", "a"), ("deleted in line", "b"), ("cancelled", "c")]
    {
        add(&worker, &format!("?event_type=e&delay=7d&ordering_key={line}"), &[("idempotency-key", key)], key).await;
    }
    add(&worker, "?event_type=e&ordering_key=b", &[], "behind").await;
    until_there_are(&worker, "held_back", 2).await;
    assert_eq!(server.count(), 0);
    db.execute("DELETE FROM steadfast_outbox WHERE idempotency_key LIKE 'deleted%'").await;
    db.execute("UPDATE steadfast_outbox SET run_at = '2001-01-01' WHERE idempotency_key LIKE 'moved%'").await;
    says(run(&folder, "jobs cancel hooks --key cancelled").await, 0, "2 cancelled");
    until_there_are(&worker, "done", 6).await;
    assert_eq!(BTreeSet::from_iter(bodies(&server)), ["behind", "moved", "moved in line"].map(String::from).into());
    assert_eq!(db.number("SELECT count(*) FROM steadfast_outbox").await, 9);
}

async fn an_event_outlives_keep_done_for_as_long_as_a_job_needs_its_payload(db: Db) {
    let server = Server::statuses(&[200]);
    let (folder, worker) = serve(&db, &server, "keep_done = '1ms'").await;
    subscribe(&db, &server, 2, "*").await;
    run(&folder, "destinations pause c2").await;
    add(&worker, "?event_type=e", &[], "hat").await;
    until("the first job is gone", async || listed(&worker, "", "waits_for").await == ["-", "destination_paused"])
        .await;
    says(run(&folder, "jobs purge hooks --state done").await, 0, "0 purged");
    db.execute("UPDATE steadfast_outbox SET due_at = 1").await;
    assert_eq!(get(&worker.admin("/v1/queues/hooks")).await.json()["oldest_due_seconds"], 0.0);
    run(&folder, "destinations resume c2").await;
    until("all is gone", async || db.number("SELECT count(*) FROM steadfast_outbox").await == 0).await;
    assert_eq!(bodies(&server), ["hat", "hat"]);
}

async fn the_first_releases_claim_takes_neither_an_event_nor_its_jobs(db: Db) {
    let server = Server::statuses(&[200]);
    let (folder, worker) = serve(&db, &server, "").await;
    subscribe(&db, &server, 2, "*").await;
    run(&folder, "jobs pause hooks").await;
    add(&worker, "?event_type=e", &[], "hat").await;
    until_there_are(&worker, "waiting", 2).await;
    // It makes scheduled jobs ready, and claims ready ones.
    db.execute(
        "INSERT INTO steadfast_outbox (queue, event_type, run_at, ordering_key)
         VALUES ('old', 'e', NULL, NULL), ('old', 'e', '2999-01-01', NULL), ('old', 'e', NULL, 'a'), ('old', NULL, NULL, NULL);
         UPDATE steadfast_outbox SET state = 'ready' WHERE state IN ('scheduled', 'new');
         UPDATE steadfast_outbox SET state = 'running', attempts = attempts + 1, fence = fence + 1 WHERE state = 'ready'",
    )
    .await;
    let states = db.texts("SELECT state FROM steadfast_outbox ORDER BY id").await;
    assert_eq!(states.join(" "), "fanned_out ready ready event event event running");
    run(&folder, "jobs resume hooks").await;
    until_there_are(&worker, "done", 2).await;
    assert_eq!(bodies(&server), ["hat", "hat"]);
}

async fn killing_workers_neither_loses_nor_repeats_a_fan_out(db: Db) {
    const EVENTS: usize = 60;
    let server = Server::statuses(&[200]);
    let (_, steady) = serve(&db, &server, "lease = '1s'").await;
    subscribe(&db, &server, 50, "*").await;
    for round in 1..=3 {
        let (_, mut doomed) = serve(&db, &server, "lease = '1s'").await;
        let rows = vec!["('hooks', 'e')"; EVENTS / 3].join(", ");
        db.execute(&format!("INSERT INTO steadfast_outbox (queue, event_type) VALUES {rows}")).await;
        tokio::time::sleep(ms(40 * round)).await;
        doomed.kill().await;
    }
    until_there_are(&steady, "done", EVENTS as u32 * 50).await;
    let pairs =
        BTreeSet::from_iter(server.seen().iter().map(|seen| format!("{} {}", seen.uri, seen.header("webhook-id"))));
    assert_eq!(
        (pairs.len(), db.number("SELECT count(*) FROM steadfast_outbox").await as usize),
        (EVENTS * 50, EVENTS * 51)
    );
}

async fn a_cancellation_leaves_no_job_of_the_events_that_fan_out_meanwhile(db: Db) {
    let server = Server::statuses(&[200]);
    let (folder, worker) = serve(&db, &server, "").await;
    subscribe(&db, &server, 2, "*").await;
    run(&folder, "jobs pause hooks").await;
    let rows = vec!["('hooks', 'e')"; 4000].join(", ");
    db.execute(&format!("INSERT INTO steadfast_outbox (queue, event_type) VALUES {rows}")).await;
    until("some have become jobs", async || db.number("SELECT count(event_id) FROM steadfast_outbox").await > 0).await;
    assert_eq!(post(&worker.admin("/v1/queues/hooks/cancel?event_type=e"), &[], "").await.status, 200);
    assert_eq!(db.number("SELECT count(*) FROM steadfast_outbox").await, 0);
}

async fn a_subscription_follows_its_destination_through_sql(db: Db) {
    let server = Server::statuses(&[200]);
    let (_, worker) = serve(&db, &server, "").await;
    subscribe(&db, &server, 2, "*").await;
    // The first release has `SELECT *` prepared, and programs may name no columns, so the table must keep its five.
    db.execute(&format!(
        "UPDATE steadfast_destinations SET name = 'renamed' WHERE name = 'c1'; DELETE FROM steadfast_destinations WHERE name = 'c2';
         INSERT INTO steadfast_destinations SELECT * FROM steadfast_destinations WHERE false
         UNION SELECT 'c2', '{}/stranger', 'whsec_AAAA', NULL, false;
         INSERT INTO steadfast_outbox (queue, event_type, headers) VALUES ('hooks', 'e', '{{\"X-Note\": \"hi\"}}')",
        server.url
    ))
    .await;
    until_there_are(&worker, "done", 1).await;
    assert_eq!(listed(&worker, "", "destination").await, ["-", "renamed"]);
    assert_eq!(server.headers("x-note"), ["hi"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn plans_made_for_small_tables_do_not_scan_large_ones_in_a_fan_out() {
    let (db, server) = (Db::postgres().await, Server::statuses(&[200]));
    let (_, mut worker) = serve(&db, &server, "").await;
    subscribe(&db, &server, 1, "*").await;
    for sent in 1..=30 {
        add(&worker, "?event_type=e", &[], "").await;
        until("it is sent", async || server.count() == sent).await;
        if sent == 1 {
            db.execute("ALTER TABLE steadfast_outbox SET (autovacuum_enabled = false); ANALYZE").await;
        }
    }
    db.execute(
        "INSERT INTO steadfast_destinations (name, url, paused) SELECT 'd' || i, '', true FROM generate_series(1, 1000) AS i;
         INSERT INTO steadfast_destination_options (name, events) SELECT 'd' || i, '*' FROM generate_series(1, 1000) AS i;
         INSERT INTO steadfast_outbox (queue, event_type) SELECT 'hooks', 'e' FROM generate_series(1, 10)",
    )
    .await;
    until("all are sent", async || server.count() == 40).await;
    worker.kill().await;
    let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    until("its sessions have reported", async || db.number(others).await == 0).await;
    let rows_read = db.number("SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_user_tables").await;
    assert!((10_000..1_000_000).contains(&rows_read), "{rows_read}");
}

#[tokio::test]
async fn sqlites_insert_or_replace_cancels_what_it_replaces() {
    let (db, server) = (Db::sqlite(), Server::statuses(&[200]));
    let (_, worker) = serve(&db, &server, "").await;
    subscribe(&db, &server, 2, "*").await;
    let insert = async |conflict: &str, rows: &str| {
        let columns = "queue, event_type, idempotency_key, ordering_key, run_at, payload";
        db.execute(&format!("INSERT {conflict} INTO steadfast_outbox ({columns}) VALUES {rows}")).await;
    };
    let first = "('hooks', 'e', 'event', 'a', '2999-01-01', 'old'), ('hooks', NULL, 'head', 'b', '2999-01-01', 'old')";
    insert("", &format!("{first}, ('hooks', NULL, NULL, 'b', NULL, 'behind')")).await;
    until("all are in line", async || {
        db.number("SELECT count(*) FROM steadfast_outbox WHERE state = 'scheduled'").await == 3
    })
    .await;
    insert(
        "OR IGNORE",
        &format!("{first}, ('hooks', 'e', 'event', NULL, NULL, ''), ('other', NULL, 'x', NULL, NULL, '')"),
    )
    .await;
    assert_eq!(listed(&worker, "state=waiting", "id").await.len(), 4);
    insert("OR REPLACE", "('hooks', 'e', 'event', 'a', NULL, 'new'), ('hooks', NULL, 'head', NULL, NULL, 'new')").await;
    until_there_are(&worker, "done", 4).await;
    until_there_are(&worker, "waiting", 0).await;
    assert_eq!(BTreeSet::from_iter(bodies(&server)), ["behind", "new"].map(String::from).into());
}
