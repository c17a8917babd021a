//! The ways into a queue, and delivery by HTTP, on both databases.

use serde_json::Value;
use steadfast_testkit::*;

use crate::keys::problem;
use crate::process::{Folder, Steadfast, outbound, python};

on_both!(
    a_payload_is_sent_byte_for_byte_under_one_key_with_the_queues_login,
    each_answer_has_its_meaning_and_dead_jobs_can_be_redriven,
    a_destination_has_its_own_url_secret_and_pause,
    bad_input_is_refused_by_name_or_becomes_a_dead_job,
    a_failed_call_is_deferred_only_if_its_caller_asked,
    no_202_is_given_while_the_store_cannot_write,
    the_python_example_fills_the_outbox
);

pub(crate) fn config(db: &Db, url: &str, settings: &str) -> String {
    format!(
        "store = '{}'\n[queue.hooks]\nurl = '{url}'\nbackoff = {{ base = '5ms', cap = '200ms' }}\n{settings}\n",
        db.url
    )
}

pub(crate) async fn until_there_are(worker: &Steadfast, state: &str, count: u32) {
    let mut last = Value::Null;
    until(&format!("{count} are {state}"), async || {
        let counts = get(&worker.admin("/v1/queues/hooks")).await.json();
        // A test's output is shown only if it fails, and then this says where the jobs went.
        if ["done", "dead"].iter().any(|state| counts[state] != last[state]) {
            println!("{counts}");
        }
        last = counts;
        last[state] == count
    })
    .await;
}

/// Waits until some receiver holds up its jobs, for a cause that has this text in it, and until the attempts that were
/// under way then have been judged. A receiver that was mended sooner would seem to refuse only some of a batch.
pub(crate) async fn until_a_receiver_has_a_problem(worker: &Steadfast, cause: &str) {
    until(&format!("a receiver's problem is {cause:?}"), async || {
        let problems = get(&worker.admin("/v1/queues/hooks")).await.json()["problems"].clone();
        problems.as_object().into_iter().flatten().any(|(_, problem)| problem.as_str().unwrap().contains(cause))
    })
    .await;
    until_there_are(worker, "running", 0).await;
}

/// A statement that adds jobs whose payloads count from 1.
pub(crate) fn backlog(count: u32, url: &str) -> String {
    format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
         INSERT INTO steadfast_outbox (queue, payload, url) SELECT 'hooks', CAST(i AS TEXT), {url} FROM n"
    )
}

pub(crate) async fn job(worker: &Steadfast, id: u32) -> Value {
    get(&worker.admin(&format!("/v1/jobs/{id}"))).await.json()
}

pub(crate) async fn add(
    worker: &Steadfast,
    query: &str,
    headers: &[(&str, &str)],
    payload: impl Into<bytes::Bytes>,
) -> Answered {
    post(&worker.admin(&format!("/v1/queues/hooks/jobs{query}")), headers, payload).await
}

pub(crate) async fn dead(worker: &Steadfast) -> Vec<Value> {
    get(&worker.admin("/v1/queues/hooks/jobs?state=dead")).await.json()["jobs"].as_array().unwrap().clone()
}

async fn a_payload_is_sent_byte_for_byte_under_one_key_with_the_queues_login(db: Db) {
    let (server, other) = (Server::statuses(&[503, 429, 200]), Server::statuses(&[200]));
    let settings = "headers = { X-Token = '${TOKEN}' }\nsecret = 'whsec_AAAA'\nallow_private = true";
    let worker = Folder::new().serve(&config(&db, &server.url.replace("//", "//me:s3cret@"), settings)).await;
    let (headers, payload) =
        ([("content-type", "application/x-www-form-urlencoded"), ("idempotency-key", "k")], &b"To=1\0\xff"[..]);
    let first = add(&worker, "", &headers, payload).await;
    assert_eq!((first.status, &first.body), (202, &add(&worker, "", &headers, payload).await.body));
    add(&worker, &format!("?url={}/x", other.url), &[], "{}").await;
    until_there_are(&worker, "done", 2).await;
    assert_eq!(server.headers("retry-count"), ["0", "1", "2"]);
    for seen in server.seen() {
        let sent =
            ["content-type", "idempotency-key", "webhook-id", "authorization", "x-token"].map(|name| seen.header(name));
        assert_eq!((sent, &seen.body[..]), ([headers[0].1, "k", "k", "Basic bWU6czNjcmV0", "s3cret"], payload));
    }
    assert_eq!([other.headers("x-token"), other.headers("authorization")], [[""], [""]]);
    let shown = get(&worker.admin(&format!("/v1/jobs/{}", first.json()["id"].as_str().unwrap()))).await.json();
    assert_eq!(
        shown["attempts"].as_array().unwrap().iter().map(|it| it["status"].clone()).collect::<Vec<_>>(),
        [503, 429, 200]
    );
    assert!(!format!("{}{}{shown}", worker.log(), worker.status().await).contains("s3cret"));
}

async fn each_answer_has_its_meaning_and_dead_jobs_can_be_redriven(db: Db) {
    let server = Server::start(|seen| {
        match (&seen.body[..], seen.header("idempotency-key").len(), seen.header("retry-count")) {
            (_, 32.., _) => Reply::status(200),
            (b"gone", ..) => Reply::status(404).text("x".repeat(1 << 20)),
            (b"moved", ..) => Reply::status(307).header("location", "/"),
            (b"stored", ..) => Reply::status(500).header("idempotent-replayed", "true"),
            (b"unknown", ..) => Reply::status(409).header("x-should-retry", "false"),
            (b"in flight", ..) if seen.number < 20 => Reply::status(409).header("x-should-retry", "true"),
            (b"not now", _, "0") => Reply::status(503).header("x-should-retry", "false").header("retry-after", "3600"),
            _ => {
                let (sender, endless) = streamed();
                std::mem::forget(sender);
                Reply::status(200).body(endless)
            }
        }
    });
    let folder = Folder::new();
    let worker = folder.serve(&config(&db, &server.url, "attempts = 2")).await;
    for payload in ["gone", "moved", "stored", "unknown", "in flight", "not now"] {
        assert_eq!(folder.run(&["jobs", "add", "hooks", payload, "--key", payload]).await.code, 0);
    }
    let waits_an_hour =
        "SELECT count(*) FROM steadfast_outbox, steadfast_attempts WHERE job = id AND due_at > ended_at + 3500000";
    until("one waits as it was told to", async || db.number(waits_an_hour).await == 1).await;
    db.execute("UPDATE steadfast_outbox SET due_at = 0 WHERE state = 'scheduled'").await;
    until_there_are(&worker, "done", 2).await;
    until_there_are(&worker, "dead", 4).await;
    assert_eq!(dead(&worker).await.iter().map(|job| job["status"].clone()).collect::<Vec<_>>(), [404, 307, 500, 409]);
    assert_eq!(folder.run(&["jobs", "show", "1", "--json"]).await.json()["attempts"][0]["answer"], "x".repeat(1024));
    let page = get(&worker.admin("/v1/queues/hooks/jobs?state=dead&limit=2&after=1")).await.json();
    assert_eq!((&page["jobs"][0]["id"], &page["next"]), (&"2".into(), &"3".into()));
    assert_eq!(
        post(&worker.admin("/v1/queues/hooks/redrive?dry_run=true&status=404"), &[], "").await.json()["redriven"],
        1
    );
    assert_eq!(folder.run(&["jobs", "purge", "hooks", "--id", "2"]).await.out, "1 purged\n");
    assert_eq!(folder.run(&["jobs", "redrive", "hooks", "--new-key"]).await.out, "3 redriven\n");
    until_there_are(&worker, "done", 5).await;
}

async fn a_destination_has_its_own_url_secret_and_pause(db: Db) {
    let (server, folder) = (Server::statuses(&[200]), Folder::new());
    let worker = folder
        .serve(&config(
            &db,
            &server.url,
            "secret = 'whsec_AAAA'\nallow_private = true\nheaders = { X-Tenant = 'ours' }",
        ))
        .await;
    let run =
        async |args: &[&str]| assert_eq!(folder.run(&[&["destinations"], args].concat()).await.code, 0, "{args:?}");
    run(&["set", "a", "--url", &format!("{}/old", server.url), "--secret", "whsec_BBBB", "--header", "X-Tenant: a"])
        .await;
    run(&["set", "b", "--url", &format!("{}/b?s3cret", server.url), "--unsigned"]).await;
    run(&["pause", "a"]).await;
    add(&worker, "?destination=a", &[], "{}").await;
    // A job goes to the destination that it has when it is sent.
    db.execute(
        "BEGIN; INSERT INTO steadfast_outbox (queue, destination) VALUES ('hooks', 'wrong');
         UPDATE steadfast_outbox SET destination = 'b' WHERE destination = 'wrong'; COMMIT",
    )
    .await;
    until_there_are(&worker, "done", 1).await;
    run(&["set", "a", "--url", &format!("{}/new", server.url), "--secret", "whsec_BBBB", "--secret", "whsec_CCCC"])
        .await;
    run(&["resume", "a"]).await;
    until_there_are(&worker, "done", 2).await;
    let sent = |seen: &Seen| {
        format!(
            "{} {} {}",
            seen.uri.path(),
            seen.header("x-tenant"),
            seen.header("webhook-signature").matches("v1,").count()
        )
    };
    assert_eq!(server.seen().iter().map(sent).collect::<Vec<_>>(), ["/b  0", "/new a 2"]);
    let listed = folder.run(&["destinations", "list"]).await.out;
    assert!(listed.contains("/…") && !listed.contains("BBBB") && !listed.contains("s3cret"));
}

async fn bad_input_is_refused_by_name_or_becomes_a_dead_job(db: Db) {
    let (server, private) = (Server::statuses(&[200]), Server::statuses(&[200]));
    let worker = Folder::new().serve(&config(&db, &server.url, "")).await;
    add(&worker, "", &[("idempotency-key", "k")], "{}").await;
    for (query, expected, cause) in [
        (format!("?url={}", private.url), "400 job_invalid", "private"),
        ("?url=nonsense".into(), "400 job_invalid", "not a URL"),
        ("?destination=nobody".into(), "400 job_invalid", "no destination nobody"),
        ("?delay=5".into(), "400 query_invalid", "delay"),
        ("?dealy=5s".into(), "400 query_invalid", "dealy"),
        (String::new(), "422 key_reused", "different job"),
    ] {
        let answer = add(&worker, &query, &[("idempotency-key", "k")], "[]").await;
        assert!(problem(&answer) == expected && answer.text().contains(cause), "{answer:?}");
    }
    assert_eq!(problem(&post(&worker.admin("/v1/queues/typo/jobs"), &[], "").await), "404 queue_unknown");
    let too_large = "POST /v1/queues/hooks/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10485761\r\n\r\n";
    assert!(raw(&worker.admin(""), too_large.as_bytes()).await.starts_with("HTTP/1.1 413"));

    let huge = if db.file().is_some() { "zeroblob(10485761)" } else { "repeat('x', 10485761)::bytea" };
    let rows = [
        ("url", format!("'{}'", private.url), "private"),
        ("url", "'file:///x'".into(), "must begin with http"),
        ("headers", "'{broken'".into(), "not a JSON object"),
        ("headers", r#"'{"Host": "x"}'"#.into(), "only the connection"),
        ("destination", "'nobody'".into(), "does not exist"),
        ("idempotency_key", "''".into(), "key is empty"),
        ("payload_bytes", huge.into(), "over 10 MiB"),
    ];
    for (column, value, _) in &rows {
        db.execute(&format!("INSERT INTO steadfast_outbox (queue, {column}) VALUES ('hooks', {value})")).await;
    }
    db.execute("INSERT INTO steadfast_outbox (queue, payload) VALUES ('ty\"po', '{}'), ('hooks', '{}')").await;
    until_there_are(&worker, "dead", 7).await;
    until_there_are(&worker, "done", 2).await;
    assert!(
        dead(&worker).await.iter().zip(&rows).all(|(job, row)| job["reason"].as_str().unwrap().contains(row.2)),
        "{:?}",
        dead(&worker).await
    );
    assert!(get(&worker.admin("/metrics")).await.text().contains(r#"steadfast_undeclared_jobs{queue="ty\"po"} 1"#));
    assert_eq!((private.count(), server.count()), (0, 2));
}

async fn a_failed_call_is_deferred_only_if_its_caller_asked(db: Db) {
    let server = Server::start(|seen| Reply::status(if seen.header("authorization") == "queue" { 200 } else { 503 }));
    let queue = config(&db, &server.url, "headers = { Authorization = 'queue' }");
    let worker = Folder::new().serve(&(queue + &outbound("api", &server.url, "defer_to = 'hooks'"))).await;
    let (url, key, prefer) =
        (format!("{}/orders?a=1", worker.url), ("idempotency-key", "k"), ("prefer", "respond-async, wait=5"));
    assert_eq!([post(&url, &[key], "hat").await.status, post(&url, &[prefer], "hat").await.status], [503, 503]);
    assert_eq!(
        post(&url, &[key, prefer, ("authorization", "s3cret"), ("cookie", "s3cret")], "hat").await.json()["id"],
        "1"
    );
    until_there_are(&worker, "done", 1).await;
    let last = server.seen().pop().unwrap();
    assert_eq!(
        (&*last.uri.to_string(), last.header("idempotency-key"), last.header("cookie"), &last.body[..]),
        ("/orders?a=1", "k", "", &b"hat"[..])
    );
    let dotted = format!("{}/x/%2E./orders", worker.url);
    assert_eq!(post(&dotted, &[("idempotency-key", "dotted"), prefer], "hat").await.status, 503);
    db.execute("UPDATE steadfast_outbox SET state = 'dead'").await;
    assert_eq!(post(&url, &[key, prefer], "hat").await.status, 503);
}

async fn no_202_is_given_while_the_store_cannot_write(db: Db) {
    let server = Server::statuses(&[200]);
    let worker = Folder::new().serve(&config(&db, &server.url, "")).await;
    let outage = db.outage().await;
    assert_eq!(problem(&add(&worker, "", &[], "refused").await), "503 store_unavailable");
    outage.end().await;
    until("it recovers", async || add(&worker, "", &[], "taken").await.status == 202).await;
    until("it is delivered", async || server.seen().iter().any(|seen| seen.body == "taken")).await;
}

#[tokio::test]
async fn a_full_disk_never_yields_a_202_and_is_reported() {
    let (db, closed, folder) = (Db::sqlite(), Port::default(), Folder::new());
    folder.write("steadfast.toml", format!("admin = 0\n{}", config(&db, &closed.url(), "")));
    let mut limited = tokio::process::Command::new("sh");
    let script = format!("ulimit -f 2048; exec '{}' run", crate::process::binary());
    limited.args(["-c", &script]).current_dir(folder.path("")).kill_on_drop(true);
    let (mut worker, mut statuses) = (folder.start(limited).await, Vec::new());
    for _ in 0..30 {
        statuses.push(add(&worker, "?delay=1h", &[], vec![7; 200_000]).await.status);
    }
    let status = worker.status().await;
    assert!(
        status["store_up"] == false && status["store_problem"].as_str().unwrap().contains("size limit"),
        "{status}"
    );
    worker.logs("disk I/O error").await;
    worker.kill().await;
    let accepted = statuses.iter().filter(|&&status| status == 202).count();
    assert!((1..30).contains(&accepted) && statuses.contains(&503), "{statuses:?}");
    assert_eq!(
        db.number("SELECT count(*) FROM steadfast_outbox WHERE length(payload_bytes) = 200000").await,
        accepted as i64
    );
}

async fn the_python_example_fills_the_outbox(db: Db) {
    let server = Server::statuses(&[200]);
    let worker = Folder::new().serve(&config(&db, &server.url, "")).await;
    let database = db.file().map_or(db.url.clone(), |file| file.display().to_string());
    assert!(python("examples/outbox.py").arg(database).status().await.unwrap().success());
    until_there_are(&worker, "done", 1).await;
    assert_eq!(server.seen()[0].body, r#"{"ordered": "hat"}"#);
}
