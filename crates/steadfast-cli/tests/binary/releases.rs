//! What each release wrote, in `tests/releases`, must work in this one. Those files are never changed.
//! Their keys and jobs last for ten years, which is the most that a setting allows.

use std::path::{Path, PathBuf};

use serde_json::json;
use steadfast_testkit::*;
use tokio::process::Command;

use crate::process::Folder;
use crate::sinks::{NINE, VITALS, caught_up, create_vitals, vital};

on_both!(with Kafka: every_releases_store_opens_whole, a_store_of_this_release_opens_whole);

const BINARY: &[u8] = b"\x00\xff\xfe bytes";

fn releases() -> Vec<PathBuf> {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases").read_dir().unwrap();
    let releases: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    releases
}

#[tokio::test]
async fn every_releases_files_are_valid() {
    for release in releases() {
        let folder = Folder::with_config(&std::fs::read_to_string(release.join("steadfast.toml")).unwrap());
        folder.write_certificates(&Authority::default());
        for args in [&["check"][..], &["simulate", release.join("case.toml").to_str().unwrap()]] {
            let ran = folder.run(args).await;
            assert_eq!(ran.code, 0, "{release:?}: {}", ran.err);
        }
    }
}

fn config(db: &Db, kafka: &Kafka, url: &str, timeout: &str) -> String {
    format!(
        "{}[inbound.front]\nlisten = 0\nupstream = '{url}'\ntimeout = '{timeout}'
         idempotency = {{ scope = 'X-Account-Id', ttl = '3650d', wait = '10ms' }}
         [queue.hooks]\nurl = '{url}/hook'\nlease = '1s'\ntimeout = '1h'\nmax_age = '3650d'\nkeep_done = '3650d'",
        crate::sinks::config(db, kafka, VITALS)
    )
}

async fn order(url: &str, key: &str) -> Answered {
    post(&format!("{url}/{key}?q=1"), &[("idempotency-key", key), ("x-account-id", "7")], "hat").await
}

/// Has the binary write keys, jobs and a sink's records in every state, and kills it.
pub(crate) async fn fill(db: &Db) {
    let service = Server::start(|seen| match (seen.uri.path(), &seen.body[..]) {
        ("/done", _) => Reply::status(201).header("x-order", "42").text(BINARY),
        ("/failed", _) => Reply::status(500),
        ("/large", _) => Reply::status(200).text(vec![0; 2 << 20]),
        ("/unknown", _) => Reply::reset(),
        ("/running", _) | (_, b"running") => Reply::hang(),
        (_, b"dead") => Reply::status(410).text("gone"),
        (_, b"retried") => Reply::status(503).header("retry-after", "300000000"),
        _ => Reply::status(200),
    });
    let (kafka, folder) = (Kafka::start(1).await, Folder::new());
    create_vitals(db).await;
    kafka.send([vital("a", NINE, 1), vital("a", NINE, 2), vital("b", NINE, -1)]).await;
    let mut steadfast = folder.serve(&config(db, &kafka, &service.url, "3650d")).await;
    for key in ["done", "failed", "large", "unknown"] {
        order(&steadfast.url, key).await;
    }
    let url = steadfast.url.clone();
    let running = tokio::spawn(async move { order(&url, "running").await });
    let add = async |query: &str, payload: &'static [u8]| {
        let key = format!("job-{}", payload.escape_ascii());
        let url = steadfast.admin(&format!("/v1/queues/hooks/jobs?{query}"));
        assert_eq!(post(&url, &[("idempotency-key", &key)], payload).await.status, 202);
    };
    folder.run(&["destinations", "set", "acme", "--url", "https://acme.example/", "--secret", "whsec_AAAA"]).await;
    folder.run(&["destinations", "pause", "acme"]).await;
    add("", b"done").await;
    add("", b"running").await;
    add("", b"retried").await;
    add("ordering_key=line", b"dead").await;
    add("ordering_key=line", b"held back").await;
    add("delay=3650d", b"later").await;
    add("destination=acme", b"for acme").await;
    let settled =
        "SELECT count(*) FROM steadfast_outbox WHERE state IN ('done', 'running', 'scheduled', 'dead', 'blocked')";
    let attempts = "SELECT count(*) FROM steadfast_attempts";
    until("all have settled", async || {
        service.count() == 9 && db.number(settled).await == 6 && db.number(attempts).await == 2
    })
    .await;
    crate::queues::until_there_are(&steadfast, "done", 1).await;
    caught_up(&folder, &steadfast).await;
    folder.run(&["jobs", "pause", "hooks"]).await;
    add("", BINARY).await;
    running.abort();
    steadfast.kill().await;
    db.execute("INSERT INTO steadfast_outbox (queue, payload, ordering_key) VALUES ('hooks', 'new', 'other')").await;
}

/// Uses all that [`fill`] left, as a user would.
pub(crate) async fn is_whole(db: &Db) {
    let (service, kafka, folder) = (Server::statuses(&[200]), Kafka::start(1).await, Folder::new());
    let steadfast = folder.serve(&config(db, &kafka, &service.url, "5s")).await;
    let replay = order(&steadfast.url, "done").await;
    assert_eq!((replay.status, &*replay.header("x-order"), &replay.body[..]), (201, "42", BINARY));
    assert_eq!(order(&steadfast.url, "failed").await.status, 500);
    for (key, name) in [("large", "answer_not_kept"), ("unknown", "outcome_unknown"), ("running", "key_in_flight")] {
        assert!(order(&steadfast.url, key).await.text().contains(name), "{key}");
    }

    let read = async |path: &str| get(&steadfast.admin(path)).await.json();
    let queue = read("/v1/queues/hooks").await;
    assert_eq!([&queue["paused"], &queue["done"], &queue["dead"]], [&json!(true), &json!(1), &json!(1)]);
    assert_eq!(read("/v1/jobs/4").await["attempts"][0]["answer"], "gone");
    assert_eq!(read("/v1/jobs/3").await["attempts"][0]["status"], 503);
    let destination = &folder.run(&["destinations", "list", "--json"]).await.json()["destinations"][0];
    assert_eq!([&destination["secrets"], &destination["paused"]], [&json!(1), &json!(true)]);
    assert_eq!(service.count(), 0);
    for action in ["resume", "redrive"] {
        post(&steadfast.admin(&format!("/v1/queues/hooks/{action}")), &[], "").await;
    }
    crate::queues::until_there_are(&steadfast, "done", 6).await;
    let mut sent: Vec<_> = service.seen().into_iter().map(|seen| seen.body).collect();
    assert!(sent.iter().position(|it| it == "dead") < sent.iter().position(|it| it == "held back"));
    sent.sort();
    assert_eq!(sent, [BINARY, b"dead", b"held back", b"new", b"running"]);
    assert!(service.headers("idempotency-key").contains(&"job-running".into()));
    assert_eq!(read("/v1/queues/hooks").await["waiting"], 3);

    assert_eq!(read("/v1/sinks/vitals/dead").await["dead"][0]["value"], vital("b", NINE, -1).1);
    assert_eq!(read("/v1/sinks/vitals/collisions").await["collisions"][0]["offset"], 1);
    assert_eq!(db.number("SELECT next_offset FROM steadfast_offsets").await, 3);
}

async fn every_releases_store_opens_whole(kind: Db) {
    for release in releases() {
        let db = if kind.file().is_some() { Db::sqlite() } else { Db::postgres().await };
        match db.file() {
            Some(file) => drop(std::fs::copy(release.join("store.sqlite"), file).unwrap()),
            None => db.execute(&std::fs::read_to_string(release.join("store.sql")).unwrap()).await,
        }
        is_whole(&db).await;
    }
}

/// With `STEADFAST_TEST_KEEP` set to a folder, this leaves a new release's stores there.
async fn a_store_of_this_release_opens_whole(db: Db) {
    fill(&db).await;
    if let Some(folder) = std::env::var_os("STEADFAST_TEST_KEEP").map(PathBuf::from) {
        if db.file().is_some() {
            db.execute(&format!("VACUUM INTO '{}'", folder.join("store.sqlite").display())).await;
        } else {
            let dump = Command::new("pg_dump").args(["--inserts", "--no-owner", &db.url]).output().await.unwrap();
            // Lines that begin with a backslash are for psql alone.
            let text = String::from_utf8(dump.stdout).unwrap();
            let sql: String = text.split_inclusive('\n').filter(|line| !line.starts_with('\\')).collect();
            std::fs::write(folder.join("store.sql"), sql).unwrap();
        }
    }
    is_whole(&db).await;
}
