//! An operator's everyday tasks with jobs, by command, by HTTP and by SQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::Value;
use steadfast_testkit::*;

use crate::process::{Folder, Steadfast};
use crate::queues::{add, config, job, until_there_are};

on_both!(
    an_action_that_names_a_job_does_it_or_says_why_not,
    deleting_any_job_of_a_line_lets_the_rest_go,
    changing_run_at_moves_a_waiting_job_either_way,
    a_backoff_is_cut_short_and_a_schedule_only_by_name,
    a_done_job_is_sent_again_under_its_key_and_in_its_line,
    jobs_are_found_by_all_that_a_customer_can_quote
);

pub(crate) async fn call(method: &str, url: &str, body: impl ToString) -> Answered {
    Client::http1().send(http::Request::builder().method(method).uri(url), body.to_string()).await
}

/// One field of each job that a query lists.
pub(crate) async fn listed(worker: &Steadfast, query: &str, field: &str) -> Vec<String> {
    let page = get(&worker.admin(&format!("/v1/queues/hooks/jobs?{query}"))).await.json();
    let jobs = page["jobs"].as_array().unwrap_or_else(|| panic!("{query}: {page}"));
    jobs.iter().map(|job| job[field].as_str().unwrap_or("-").into()).collect()
}

pub(crate) fn bodies(server: &Server) -> Vec<String> {
    server.seen().iter().map(|seen| String::from_utf8_lossy(&seen.body).into()).collect()
}

/// Runs a command whose arguments have no spaces in them.
pub(crate) async fn run(folder: &Folder, command: &str) -> (i32, String) {
    let ran = folder.run(&Vec::from_iter(command.split(' '))).await;
    (ran.code, ran.out + &ran.err)
}

#[track_caller]
pub(crate) fn says((code, text): (i32, String), expected_code: i32, expected: &str) {
    assert!(code == expected_code && text.contains(expected), "{code}: {text}");
}

pub(crate) fn said(answer: Answered) -> (i32, String) {
    (answer.status.into(), answer.text().into())
}

async fn an_action_that_names_a_job_does_it_or_says_why_not(db: Db) {
    let server = Server::start(|seen| match &seen.body[..] {
        b"running" => Reply::hang(),
        b"dead" => Reply::status(422),
        _ => Reply::status(200),
    });
    let folder = Folder::new();
    let worker = folder.serve(&config(&db, &server.url, "timeout = '1h'")).await;
    for (key, query) in
        [("running", ""), ("dead", ""), ("done", ""), ("a", "?delay=1h"), ("b", "?delay=1h"), ("c", "?delay=1h")]
    {
        add(&worker, query, &[("idempotency-key", key)], key).await;
    }
    for state in ["dead", "done", "running"] {
        until_there_are(&worker, state, 1).await;
    }
    for (command, code, text) in [
        ("purge hooks --id 1", 1, "job 1 is being sent"),
        ("cancel hooks --key running", 1, "job 1 is being sent"),
        ("redrive hooks --id 1", 1, "job 1 is being sent"),
        ("cancel hooks --id 2", 1, "job 2 is dead"),
        ("cancel hooks --id 3", 1, "too late"),
        ("redrive hooks --id 3 --dry-run", 1, "with the state done"),
        ("purge hooks --id 4 --state dead", 1, "job 4 is waiting"),
        ("purge hooks --id 4 --status 500", 1, "the rest of the filter"),
        ("redrive hooks --id 4 --new-key", 1, "new key"),
        ("purge hooks --id 99", 1, "no job with the id 99"),
        ("purge hooks --key=", 1, "no job with that key"),
        ("cancel hooks", 2, "name the jobs"),
        ("purge hooks --state running", 2, "let it end"),
        ("purge hooks --status 500", 0, "0 purged"),
        ("cancel hooks --since 1h --dry-run", 0, "1 could not be stopped"),
        ("purge hooks --id 4 --dry-run", 0, "1 would be purged"),
        ("purge hooks --id 4", 0, "1 purged"),
    ] {
        says(run(&folder, &format!("jobs {command}")).await, code, text);
    }
    for (method, path, status, text) in [
        ("DELETE", "jobs/1", 409, "being sent"),
        ("DELETE", "jobs/4", 404, "no such job"),
        ("DELETE", "queues/hooks/jobs", 400, "name the jobs"),
        ("POST", "queues/hooks/purge?ids=5", 400, "ids"),
        ("POST", "queues/hooks/cancel?key=nobody", 404, "no job"),
        ("DELETE", "jobs/5", 200, "Job 5 of hooks was cancelled."),
        ("DELETE", "queues/hooks/jobs?key=c", 200, "\"cancelled\":1"),
    ] {
        says(said(call(method, &worker.admin(&format!("/v1/{path}")), "").await), status, text);
    }
    assert_eq!(listed(&worker, "", "key").await, ["running", "dead", "done"]);
}

async fn deleting_any_job_of_a_line_lets_the_rest_go(db: Db) {
    let server = Server::start(|seen| Reply::status(if seen.body == "dead" { 422 } else { 200 }));
    let worker = Folder::new().serve(&config(&db, &server.url, "")).await;
    for (line, head) in [("a&delay=1h", "scheduled"), ("b", "dead"), ("c&delay=1h", "scheduled")] {
        add(&worker, &format!("?ordering_key={line}"), &[], head).await;
    }
    for (line, payload) in [("a", "second"), ("a", "a"), ("b", "b")] {
        add(&worker, &format!("?ordering_key={line}"), &[], payload).await;
    }
    until_there_are(&worker, "dead", 1).await;
    until_there_are(&worker, "held_back", 3).await;
    assert_eq!(listed(&worker, "ordering_key=a", "waits_for").await, ["schedule", "earlier_job", "earlier_job"]);
    db.execute("BEGIN; DELETE FROM steadfast_outbox WHERE id = 1; ROLLBACK").await;
    db.execute("DELETE FROM steadfast_outbox WHERE id IN (1, 2, 4)").await;
    until_there_are(&worker, "done", 2).await;

    // On PostgreSQL a job can join the line while the transaction that deletes its head is still open.
    let mut application = db.session("BEGIN; DELETE FROM steadfast_outbox WHERE id = 3").await;
    let joins = "INSERT INTO steadfast_outbox (queue, payload, ordering_key) VALUES ('hooks', 'c', 'c')";
    if db.file().is_some() {
        application.execute(joins).await;
    } else {
        db.execute(joins).await;
        until_there_are(&worker, "held_back", 1).await;
    }
    application.execute("COMMIT").await;
    until_there_are(&worker, "done", 3).await;
    let mut sent = bodies(&server);
    sent.sort();
    assert_eq!((sent.join(" "), db.number("SELECT count(*) FROM steadfast_vacancies").await), ("a b c dead".into(), 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn an_application_needs_rights_on_the_outbox_alone_to_cancel_and_move() {
    let (db, server) = (Db::postgres().await, Server::statuses(&[200]));
    let worker = Folder::new().serve(&config(&db, &server.url, "")).await;
    add(&worker, "?ordering_key=a&delay=1h", &[], "first").await;
    add(&worker, "?ordering_key=a&delay=1h", &[], "second").await;
    until_there_are(&worker, "held_back", 1).await;
    let role = format!("shop_{}", fastrand::u32(..));
    db.execute(&format!(
        "BEGIN; CREATE ROLE {role}; GRANT SELECT, UPDATE (run_at), DELETE ON steadfast_outbox TO {role};
         SET LOCAL ROLE {role}; SET LOCAL search_path = '';
         DELETE FROM public.steadfast_outbox WHERE id = 1; UPDATE public.steadfast_outbox SET run_at = now();
         RESET ROLE; DROP OWNED BY {role}; DROP ROLE {role}; COMMIT"
    ))
    .await;
    until_there_are(&worker, "done", 1).await;
    assert_eq!(bodies(&server), ["second"]);
}

async fn changing_run_at_moves_a_waiting_job_either_way(db: Db) {
    let (server, folder) = (Server::statuses(&[200]), Folder::new());
    let worker = folder.serve(&config(&db, &server.url, "max_age = '1h'")).await;
    run(&folder, "jobs pause hooks").await;
    for (query, payload) in
        [("", "later"), ("?delay=7d", "sooner"), ("?ordering_key=a", "head"), ("?ordering_key=a&delay=7d", "behind")]
    {
        add(&worker, query, &[], payload).await;
    }
    assert_eq!(job(&worker, 1).await["waits_for"], "queue_paused");
    db.execute("UPDATE steadfast_outbox SET run_at = '2999-01-01T00:00:00Z' WHERE id = 1").await;
    db.execute("UPDATE steadfast_outbox SET run_at = '2001-01-01 00:00:00' WHERE id IN (2, 4)").await;
    run(&folder, "jobs resume hooks").await;
    until_there_are(&worker, "done", 3).await;
    says(run(&folder, "jobs list hooks --state waiting").await, 0, "2999-01-01T00:00:00Z  it is scheduled");
    db.execute("UPDATE steadfast_outbox SET run_at = NULL").await;
    until_there_are(&worker, "done", 4).await;
    assert_eq!((server.count(), bodies(&server).pop().unwrap()), (4, "later".into()));
}

async fn a_backoff_is_cut_short_and_a_schedule_only_by_name(db: Db) {
    let (mended, folder) = (Arc::new(AtomicBool::new(false)), Folder::new());
    let is_mended = mended.clone();
    let server = Server::start(move |_| match is_mended.load(Relaxed) {
        true => Reply::status(200),
        false => Reply::status(429).header("retry-after", "3600").text("full"),
    });
    let worker = folder.serve(&config(&db, &server.url, "allow_private = true")).await;
    for name in ["acme", "other"] {
        run(&folder, &format!("destinations set {name} --url {}", server.url)).await;
    }
    for query in ["acme", "acme", "acme", "acme&delay=7d", "other"] {
        add(&worker, &format!("?destination={query}"), &[], "").await;
    }
    let waits = ["backoff", "backoff", "backoff", "schedule", "backoff"];
    until("all have failed", async || listed(&worker, "", "waits_for").await == waits).await;
    says(run(&folder, "jobs list hooks --id 1").await, 0, "it is in its backoff; last error: status 429: full");
    mended.store(true, Relaxed);
    says(run(&folder, "jobs redrive hooks").await, 0, "0 redriven");
    says(run(&folder, "jobs redrive hooks --id 1").await, 0, "1 redriven");
    until_there_are(&worker, "done", 1).await;
    says(run(&folder, "jobs redrive hooks --destination acme").await, 0, "2 redriven");
    until_there_are(&worker, "done", 3).await;
    run(&folder, "destinations pause acme").await;
    says(run(&folder, "jobs redrive hooks --id 4").await, 0, "job 4 still waits: its destination is paused");
    run(&folder, "destinations resume acme").await;
    until_there_are(&worker, "done", 4).await;
    assert_eq!(listed(&worker, "state=waiting", "destination").await, ["other"]);
}

async fn a_done_job_is_sent_again_under_its_key_and_in_its_line(db: Db) {
    let (server, folder) = (Server::statuses(&[200]), Folder::new());
    let worker = folder.serve(&config(&db, &server.url, "secret = 'whsec_AAAA'")).await;
    for payload in ["1", "2", "3"] {
        add(&worker, "?ordering_key=line", &[], payload).await;
    }
    until_there_are(&worker, "done", 3).await;
    says(run(&folder, "jobs redrive hooks --state done --since 1h").await, 0, "3 redriven");
    until("they have come again", async || server.count() == 6).await;
    until_there_are(&worker, "done", 3).await;
    let ids = server.headers("webhook-id");
    assert_eq!((bodies(&server).concat(), &ids[..3]), ("123123".into(), &ids[3..]));
    let history = job(&worker, 1).await["attempts"].take();
    assert_eq!(
        Value::from_iter(history.as_array().unwrap().iter().map(|it| it["status"].clone())),
        serde_json::json!([200, 200])
    );
}

async fn jobs_are_found_by_all_that_a_customer_can_quote(db: Db) {
    let (server, folder) = (Server::statuses(&[200]), Folder::new());
    let worker = folder.serve(&config(&db, &server.url, "secret = 'whsec_AAAA'\nallow_private = true")).await;
    run(&folder, &format!("destinations set acme --url {}", server.url)).await;
    add(&worker, "", &[], "").await;
    add(&worker, "?destination=acme&event_type=order.paid&delay=1h", &[("idempotency-key", "Order-7")], "").await;
    add(&worker, "?destination=acme&event_type=order_sent&ordering_key=50%25&delay=1h", &[], "").await;
    until_there_are(&worker, "done", 1).await;
    db.execute("UPDATE steadfast_outbox SET created_at = 1772355600000 WHERE id = 2").await;
    for (query, expected) in [
        (&*format!("key=%20{}", server.headers("webhook-id")[0]), "1"),
        ("key=Order-7", "2"),
        ("key=Order-7&id=1", ""),
        ("ordering_key=50%25", "3"),
        ("event_type=order.paid", "2"),
        ("event_type=order.*", "2"),
        ("event_type=order*", "2 3"),
        ("since=2026-03-01&until=2026-03-02", "2"),
        ("until=2026-03-01T09:00:00Z", ""),
        ("since=1h&state=WAITING", "3"),
        ("search=oRDER-", "2"),
        ("search=%25", "3"),
        ("newest_first=true", "3 2 1"),
        ("newest_first=true&after=3&limit=1", "2"),
    ] {
        assert_eq!(listed(&worker, query, "id").await.join(" "), expected, "{query}");
    }
    says(said(get(&worker.admin("/v1/queues/hooks/jobs?since=03/01/2026")).await), 400, "is not a time");
    assert_eq!(folder.run(&["jobs", "list", "hooks", "--newest-first", "--json"]).await.json()["jobs"][0]["id"], "3");
    says(run(&folder, "jobs cancel hooks --event-type order.paid").await, 0, "1 cancelled");
}
