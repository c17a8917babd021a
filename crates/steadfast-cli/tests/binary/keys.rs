//! Keys in front of a service, on both databases.

use steadfast_testkit::*;

use crate::chains::inbound;
use crate::commands::assert_refused;
use crate::process::{Folder, Steadfast};

on_both!(
    every_answer_is_replayed_but_those_that_did_no_work,
    a_lost_answer_holds_the_key_until_an_operator_releases_it,
    a_claimed_request_outlives_its_callers_deadline,
    bad_input_gets_its_own_problem_and_reaches_no_handler,
    an_outage_fails_keyed_writes_only_and_loses_no_answer,
    a_newer_store_is_named_at_start,
    two_services_in_one_store_do_not_share_keys
);

async fn two_services_in_one_store_do_not_share_keys(db: Db) {
    let service = Server::statuses(&[201]);
    for (settings, forwarded) in [("", 1), ("namespace = 'other'", 2), ("namespace = 'front'", 2)] {
        post(&front(&db, &service.url, "", settings).await.url, KEYED, "").await;
        assert_eq!(service.count(), forwarded);
    }
}

pub(crate) const KEYED: &[(&str, &str)] = &[("idempotency-key", "k"), ("x-account-id", "7")];

pub(crate) fn config(db: &Db, service: &str, route: &str, keys: &str) -> String {
    format!(
        "store = '{}'\n{}[inbound.front.idempotency]\nscope = 'X-Account-Id'\n{keys}\n",
        db.url,
        inbound(service, route)
    )
}

pub(crate) async fn front(db: &Db, service: &str, route: &str, keys: &str) -> Steadfast {
    Folder::new().serve(&config(db, service, route, keys)).await
}

pub(crate) fn problem(answer: &Answered) -> String {
    assert_eq!(answer.header("content-type"), "application/problem+json", "{answer:?}");
    format!("{} {}", answer.status, answer.json()["type"].as_str().unwrap().trim_start_matches("urn:steadfast:"))
}

async fn every_answer_is_replayed_but_those_that_did_no_work(db: Db) {
    let port = Port::default();
    let front = front(&db, &port.url(), "", "max_body = '1KiB'").await;
    assert_eq!(problem(&post(&front.url, KEYED, "").await), "502 connection_refused");
    let service = port.serve(|seen| {
        let status = seen.header("idempotency-key").parse().unwrap_or(200);
        Reply::status(status)
            .header("content-encoding", "gzip")
            .text(vec![0xff; if status == 202 { 1 << 20 } else { 9 }])
    });
    assert_eq!(post(&front.url, KEYED, "").await.status, 200);
    for (status, forwarded, mark) in
        [("201", 1, ""), ("404", 1, ""), ("500", 1, "false"), ("503", 1, "false"), ("429", 2, "")]
    {
        let (before, headers) = (service.count(), [("idempotency-key", status), KEYED[1]]);
        let (first, second) = (post(&front.url, &headers, "").await, post(&front.url, &headers, "").await);
        assert_eq!(
            (second.status, &second.body, second.header("content-encoding")),
            (first.status, &first.body, "gzip".into())
        );
        assert_eq!((service.count() - before, &*second.header("x-should-retry")), (forwarded, mark), "{status}");
    }
    let large = [("idempotency-key", "202"), KEYED[1]];
    assert_eq!(post(&front.url, &large, "").await.body.len(), 1 << 20);
    assert_eq!(problem(&post(&front.url, &large, "").await), "409 answer_not_kept");
    assert!(
        get(&front.admin("/metrics"))
            .await
            .text()
            .contains(r#"keyed_requests_total{route="front",outcome="replayed"} 4"#)
    );
}

async fn a_lost_answer_holds_the_key_until_an_operator_releases_it(db: Db) {
    let service = Server::start(|seen| [Reply::reset, Reply::hang, || Reply::status(201)][seen.number]());
    let (front, folder) = (front(&db, &service.url, "timeout = '1s'", "ttl = '1ms'").await, Folder::new());
    let keys = async |args: &[&str]| folder.run(&[&["keys", "--json", "--store", &db.url], args].concat()).await;
    for status in [502, 504] {
        assert_eq!(post(&front.url, KEYED, "").await.status, status);
        assert_eq!(problem(&post(&front.url, KEYED, "").await), "409 outcome_unknown");
        assert_eq!(front.status().await["held_keys"]["unknown"], 1);
        assert_eq!(keys(&["list", "--state", "unknown"]).await.json()["keys"][0]["scope"], "7");
        assert_eq!(keys(&["list", "--state", "running"]).await.json()["keys"], serde_json::json!([]));
        assert_eq!(keys(&["show", "k"]).await.json()["state"], "unknown");
        assert_eq!((keys(&["release", "k", "--scope", "8"]).await.code, keys(&["release", "k"]).await.code), (1, 0));
    }
    assert_eq!((post(&front.url, KEYED, "").await.status, service.count()), (201, 3));
}

async fn a_claimed_request_outlives_its_callers_deadline(db: Db) {
    let service = Server::start(|_| Reply::status(201).after(ms(1500)));
    let front = front(&db, &service.url, "", "wait = '20s'").await;
    assert_eq!(post(&front.url, &[KEYED, &[("request-timeout-ms", "300")]].concat(), "").await.status, 504);
    assert_eq!(post(&front.url, KEYED, "").await.header("idempotent-replayed"), "true");
    assert_eq!(service.headers("request-timeout-ms"), ["30000"]);
    let keys = async |args: &[&str]| Folder::new().run(&[&["keys", "--store", &db.url], args].concat()).await;
    assert!(
        keys(&["list", "--state", "done"]).await.out.contains("201")
            && keys(&["release", "k"]).await.err.contains("--force")
    );
}

async fn bad_input_gets_its_own_problem_and_reaches_no_handler(db: Db) {
    let service = Server::statuses(&[201]);
    let (front, long) = (front(&db, &service.url, "", "required = true\nmax_body = 10").await, "k".repeat(256));
    let (key, scope) = (KEYED[0], KEYED[1]);
    post(&front.url, KEYED, "hat").await;
    for (headers, body, expected) in [
        (vec![scope], "", "400 key_missing"),
        (vec![(key.0, "\"\""), scope], "", "400 key_empty"),
        (vec![key, key, scope], "", "400 key_doubled"),
        (vec![(key.0, &long), scope], "", "400 key_too_long"),
        (vec![(key.0, "a\tb"), scope], "", "400 key_malformed"),
        (vec![key], "", "400 scope_missing"),
        (vec![key, scope, (scope.0, "8")], "", "400 scope_missing"),
        (vec![key, (scope.0, &long)], "", "400 scope_invalid"),
        (vec![key, scope], "cap", "422 key_reused"),
        (vec![key, scope], "eleven bytes", "413 body_too_large"),
    ] {
        assert_eq!(problem(&post(&front.url, &headers, body).await), expected);
    }
    assert_eq!((service.count(), get(&front.url).await.status), (1, 201));
}

async fn an_outage_fails_keyed_writes_only_and_loses_no_answer(db: Db) {
    let (mut sender, body) = streamed();
    let body = std::sync::Mutex::new(Some(body));
    let service = Server::start(move |_| Reply::status(201).body(body.lock().unwrap().take().unwrap_or_default()));
    let (front, fresh) = (front(&db, &service.url, "", "").await, [("idempotency-key", "fresh"), KEYED[1]]);
    let meanwhile = async {
        until("the first is forwarded", async || service.count() == 1).await;
        let outage = db.outage().await;
        sender.send_data("placed".into()).await.unwrap();
        drop(sender);
        assert_eq!(problem(&post(&front.url, &fresh, "").await), "503 store_unavailable");
        assert_eq!((post(&front.url, &[], "").await.status, service.count()), (201, 2));
        outage
    };
    let (first, outage) = tokio::join!(post(&front.url, KEYED, ""), meanwhile);
    outage.end().await;
    until("the answer is replayed", async || post(&front.url, KEYED, "").await.body == first.body).await;
    until("it recovers", async || post(&front.url, &fresh, "").await.status == 201).await;
    assert_eq!((first.text(), service.count()), ("placed", 3));
}

async fn a_newer_store_is_named_at_start(db: Db) {
    let folder = Folder::with_config(&config(&db, "http://localhost", "", ""));
    assert!(folder.run(&["migrate", "--print"]).await.out.contains("CREATE TABLE steadfast_keys"));
    assert!(folder.run(&["migrate"]).await.out.starts_with("Created"));
    db.execute("INSERT INTO steadfast_migrations VALUES (999)").await;
    let ran = folder.run(&["run"]).await;
    assert!(
        ran.code == 1 && ran.err.contains("steadfast.toml:1: store ") && ran.err.contains("format 999"),
        "{}",
        ran.err
    );
}

#[tokio::test]
async fn a_store_that_cannot_be_used_is_named_and_left_untouched() {
    let (folder, closed, notes) = (Folder::new(), Port::default(), "not a database, but somebody's notes".repeat(99));
    folder.write("notes.db", &notes);
    let missing = folder.run(&["keys", "list"]).await.err;
    assert!(missing.contains("steadfast.db cannot be used: it does not exist; `steadfast migrate`"), "{missing}");
    folder.run(&["migrate", "--store", "sqlite://good.db"]).await;
    for (url, cause) in [
        (
            "sqlite://notes.db".into(),
            "notes.db cannot be used: error returned from database: (code: 26) file is not a database",
        ),
        ("sqlite://good.db?mode=ro".into(), "readonly"),
        ("sqlite://no/folder.db".into(), "its folder does not exist"),
        (closed.url().replace("http://", "postgres://me:s3cret@"), "refused"),
    ] {
        folder.write("steadfast.toml", config(&Db::at(url), "http://localhost", "", ""));
        let ran = folder.run(&["run"]).await;
        assert!(ran.code == 1 && ran.err.contains(cause) && !ran.err.contains("s3cret"), "{}", ran.err);
    }
    assert_eq!(std::fs::read_to_string(folder.path("notes.db")).unwrap(), notes);
    assert_refused("store = 'mysql://me:s3cret@localhost'", ":1: store is neither SQLite nor PostgreSQL").await;
    assert_refused("store = 'postgres://localhost/app?sslmod=require'", ":1: store has an option that is not known")
        .await;
    assert_refused("store = 'postgres://me:12/s3cret@localhost/app'", "not percent-encoded").await;
    let keyed = |line| format!("{}[inbound.front.idempotency]\n{line}", inbound("http://localhost", ""));
    assert_refused(&keyed(""), ":5: idempotency.scope is missing").await;
    assert_refused(&keyed("scope = 'Authorization'"), ":6: idempotency.scope is a credential").await;
}

on_both!(keys_are_listed_filtered_and_released_over_http);

async fn keys_are_listed_filtered_and_released_over_http(db: Db) {
    let service = Server::start(|seen| match seen.uri.path() {
        "/lost" => Reply::reset(),
        path => Reply::status(path[1..].parse().unwrap()),
    });
    let front = Folder::new().serve(&config(&db, &service.url, "", "")).await;
    for (key, scope, path) in [("a", "7", "201"), ("b", "7", "500"), ("c", "7", "lost"), ("c", "8", "lost")] {
        post(&format!("{}/{path}", front.url), &[("idempotency-key", key), ("x-account-id", scope)], "").await;
    }
    let list = async |query: &[(&str, &str)]| {
        let page = get(reqwest::Url::parse_with_params(&front.admin("/v1/keys"), query).unwrap().as_str()).await.json();
        let names = page["keys"].as_array().unwrap().iter().flat_map(|it| [it["key"].as_str(), it["scope"].as_str()]);
        (String::from_iter(names.flatten()), page["next"].as_str().map(String::from))
    };
    for (name, value, expected) in
        [("state", "unknown", "c7c8"), ("status", "500", "b7"), ("search", "/LOST", "c7c8"), ("scope", "8", "c8")]
    {
        assert_eq!(list(&[(name, value)]).await, (expected.into(), None), "{name}");
    }
    let (first, next) = list(&[("limit", "3")]).await;
    assert_eq!([first, list(&[("after", &next.unwrap())]).await.0], ["a7b7c7", "c8"]);
    for (query, status) in
        [("key=c", 400), ("key=a", 404), ("key=z", 404), ("key=c&scope=8", 200), ("key=a&force=true", 200)]
    {
        assert_eq!(post(&front.admin(&format!("/v1/keys/release?{query}")), &[], "").await.status, status, "{query}");
    }
    assert_eq!(list(&[]).await.0, "b7c7");
    db.execute(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 51000)
         INSERT INTO steadfast_keys (key, scope, namespace, fingerprint, owner, created_at, expires_at, status)
         SELECT 'a' || i, scope, namespace, fingerprint, owner, created_at, expires_at, 200 FROM n, steadfast_keys WHERE key = 'b'",
    )
    .await;
    assert_eq!(list(&[("status", "500")]).await.0, "b7");
}
