//! Destinations: their admin routes, secrets, rates and figures, and how they come to be disabled.

use serde_json::{Value, json};
use steadfast_testkit::*;

use crate::job_actions::{call, listed, run, said, says};
use crate::process::{Folder, Steadfast, output_of, python};
use crate::queues::{add, config, until_a_receiver_has_a_problem, until_there_are};

on_both!(
    the_admin_routes_manage_a_destination_and_show_no_secret,
    a_rate_holds_across_processes_and_slows_no_other_destination,
    a_410_disables_a_destination_with_one_notice_until_it_is_resumed,
    nothing_but_failure_disables_a_destination,
    #[ignore = "needs the Standard Webhooks library; run scripts/test"]
    an_old_secret_verifies_until_it_expires_and_signing_is_never_lost_in_silence
);

async fn serve(db: &Db, settings: &str) -> (Folder, Steadfast) {
    let (folder, settings) = (Folder::new(), format!("allow_private = true\n{settings}"));
    let worker = folder.serve(&config(db, "http://127.0.0.1:9/unused", &settings)).await;
    (folder, worker)
}

async fn show(worker: &Steadfast, name: &str) -> Value {
    get(&worker.admin(&format!("/v1/destinations/{name}"))).await.json()
}

async fn the_admin_routes_manage_a_destination_and_show_no_secret(db: Db) {
    let server = Server::statuses(&[500, 200, 422, 200]);
    let (folder, worker) = serve(&db, "").await;
    let url = format!("{}/s3cret", server.url);
    let acme = json!({ "url": url, "events": ["order.*"], "rate": "600/min", "headers": { "X-Key": "s3cret" } });
    let created = call("PUT", &worker.admin("/v1/destinations/acme"), acme).await.json();
    for (method, path, body, status, text) in [
        ("PUT", "/b", json!({ "url": url, "secret": "whsec_s3cretAA" }), 200, "b was added"),
        ("PATCH", "/acme", json!({ "events": "order.paid, order.sent" }), 200, "acme was changed"),
        ("PATCH", "/c", json!({ "url": url }), 404, "no destination"),
        ("PUT", "/c", json!({}), 400, "needs a url"),
        ("PUT", "/c%20d", json!({ "url": url }), 400, "name must be"),
        ("PUT", "/acme", json!({ "secret": "" }), 400, "secret is empty"),
        ("PUT", "/acme", json!({ "secret": [] }), 400, "secret is empty"),
        ("PUT", "/acme", json!({ "secret": null }), 400, "secret must be"),
        ("PUT", "/acme", json!({ "secret": "s3cret!" }), 400, "base64"),
        ("PUT", "/acme", json!({ "event": "a" }), 400, "event is not a field"),
        ("PUT", "/acme", json!({ "events": "*.paid" }), 400, "a prefix ends in *"),
        ("PUT", "/acme", json!({ "rate": "0/s" }), 400, "out of range"),
        ("PUT", "/acme?secret=s3cret", json!({}), 400, "JSON body"),
        ("POST", "/c/rotate", json!({}), 404, "no destination"),
        ("POST", "/acme/pause", json!({}), 200, "acme is paused"),
        ("POST", "/acme/test", json!({}), 200, "failed: status 500"),
        ("POST", "/acme/test", json!({}), 200, "acme took the test event"),
        ("GET", "?state=paused", json!({}), 200, r#""events":["order.paid","order.sent"]"#),
        ("GET", "?limit=1", json!({}), 200, r#""next":"acme""#),
        ("POST", "/acme/resume", json!({}), 200, "acme is resumed"),
        ("DELETE", "/b?dry_run=true", json!({}), 400, "dry_run"),
        ("DELETE", "/b", json!({}), 200, "b was removed"),
        ("GET", "/b", json!({}), 404, "no destination"),
    ] {
        let answer = said(call(method, &worker.admin(&format!("/v1/destinations{path}")), body).await);
        assert!(!answer.1.contains("s3cret") && !answer.1.contains(created["secret"].as_str().unwrap()), "{answer:?}");
        says(answer, status, text);
    }
    assert_eq!([server.headers("event-type"), server.headers("x-key")], [["steadfast.test"; 2], ["s3cret"; 2]]);

    add(&worker, "?event_type=order.paid", &[], "").await;
    until("it is failing", async || show(&worker, "acme").await["state"] == "failing").await;
    says(run(&folder, "destinations list").await, 0, "status 422");
    add(&worker, "?event_type=order.sent", &[], "").await;
    add(&worker, "?destination=acme&delay=1h", &[], "").await;
    until("it is well", async || show(&worker, "acme").await["state"] == "active").await;
    let acme = show(&worker, "acme").await;
    assert_eq!(
        json!(["delivered", "failed", "dead", "waiting", "rate_per_second"].map(|name| &acme[name])),
        json!([1, 1, 1, 1, 10.0])
    );
    says(run(&folder, "destinations test acme").await, 0, "took the test event");
    run(&folder, &format!("destinations set acme --url {}", Port::default().url())).await;
    says(run(&folder, "destinations test acme").await, 1, "refused");
}

async fn a_rate_holds_across_processes_and_slows_no_other_destination(db: Db) {
    let server = Server::statuses(&[200]);
    let ((folder, worker), _other) = (serve(&db, "").await, serve(&db, "rate = '10000/s'").await);
    run(&folder, &format!("destinations set slow --url {} --events * --rate 1/h", server.url)).await;
    run(&folder, &format!("destinations set fast --url {} --events *", server.url)).await;
    db.execute(&format!(
        "INSERT INTO steadfast_outbox (queue, event_type) VALUES {}",
        ["('hooks', 'e')"; 30].join(", ")
    ))
    .await;
    until_there_are(&worker, "done", 31).await;
    assert_eq!(listed(&worker, "state=waiting", "waits_for").await, ["destination_rate"; 29]);

    let began = std::time::Instant::now();
    run(&folder, "destinations set slow --rate 20/s").await;
    until_there_are(&worker, "done", 60).await;
    assert!(began.elapsed() >= ms(28 * 50));
}

async fn a_410_disables_a_destination_with_one_notice_until_it_is_resumed(db: Db) {
    let (gone, others) = (Server::statuses(&[410, 200]), Server::statuses(&[200]));
    let (folder, worker) = serve(&db, "concurrency = 1\nretry_on = ['4xx']").await;
    for (name, url, events) in
        [("gone", &gone.url, "*"), ("customer", &others.url, "*"), ("ops", &others.url, "steadfast.*")]
    {
        run(&folder, &format!("destinations set {name} --url {url} --events {events}")).await;
    }
    db.execute("INSERT INTO steadfast_outbox (queue, destination) VALUES ('hooks', 'gone'), ('hooks', 'gone'), ('hooks', 'gone')").await;
    worker.logs("a destination is disabled").await;
    until("the notice has come", async || others.count() == 1).await;
    let notice: Value = serde_json::from_slice(&others.seen()[0].body).unwrap();
    assert_eq!(
        notice,
        json!({ "type": "steadfast.destination.disabled", "destination": "gone", "reason": "it answered 410 Gone" })
    );
    add(&worker, "?event_type=e", &[], "").await;
    until_there_are(&worker, "done", 2).await;
    assert_eq!(
        listed(&worker, "destination=gone", "waits_for").await,
        ["-", "destination_disabled", "destination_disabled"]
    );
    assert!(get(&worker.admin("/metrics")).await.text().contains("steadfast_destinations{state=\"disabled\"} 1"));

    db.execute("UPDATE steadfast_destinations SET paused = false").await;
    until_there_are(&worker, "done", 4).await;
    run(&folder, "destinations pause gone").await;
    assert_eq!((&show(&worker, "gone").await["state"], gone.count(), others.count()), (&"paused".into(), 3, 2));
}

async fn nothing_but_failure_disables_a_destination(db: Db) {
    let (away, (folder, worker)) = (Port::default(), serve(&db, "disable_after = '5d'").await);
    run(&folder, &format!("destinations set acme --url {}", away.url())).await;
    add(&worker, "?destination=acme", &[], "").await;
    until("it is failing", async || show(&worker, "acme").await["state"] == "failing").await;
    db.execute("UPDATE steadfast_destination_activity SET failing_since = failing_since - 432000000").await;
    until("it is disabled", async || show(&worker, "acme").await["state"] == "disabled").await;
    says(run(&folder, "destinations show acme").await, 0, "every attempt failed");
    run(&folder, "destinations pause acme").await;
    assert_eq!(show(&worker, "acme").await["state"], "paused");
    let server = away.serve(|_| Reply::status(200));
    says(run(&folder, "destinations resume acme").await, 0, "resumed");
    until("its job has come", async || server.count() == 1).await;
}

async fn an_old_secret_verifies_until_it_expires_and_signing_is_never_lost_in_silence(db: Db) {
    let (server, (folder, worker)) = (Server::statuses(&[200]), serve(&db, "").await);
    let secret_from = async |command: &str| run(&folder, command).await.1.lines().last().unwrap().to_owned();
    let send = async |name: &str| {
        let earlier = server.count();
        add(&worker, &format!("?destination={name}"), &[], "{}").await;
        until("it has come", async || server.count() > earlier).await;
    };
    let first = secret_from(&format!("destinations set acme --url {}", server.url)).await;
    says(run(&folder, "destinations set acme --secret=").await, 2, "secret is empty");
    let mut moved = folder.command(&["destinations", "set", "acme", "--url", &format!("{}/new", server.url)]);
    output_of(moved.env("STEADFAST_DESTINATION_SECRET", "whsec_AAAA")).await;
    send("acme").await;
    let second = secret_from("destinations rotate acme").await;
    send("acme").await;
    db.execute(&format!("UPDATE steadfast_destination_options SET secret_expiries = '{}'", json!({ &first: 1 }))).await;
    send("acme").await;
    says(run(&folder, "destinations rotate acme --secret whsec_BBBB --keep-old 0").await, 0, "signs no more");
    send("acme").await;

    let signed = |seen: &Seen| {
        Value::from_iter(["webhook-id", "webhook-timestamp", "webhook-signature"].map(|it| (it, seen.header(it))))
    };
    folder
        .write("sent.json", Value::from_iter(server.seen().iter().map(|seen| json!([signed(seen), "{}"]))).to_string());
    let mut verify = python("crates/steadfast-cli/tests/verify_webhooks.py");
    assert_eq!(
        output_of(verify.arg(folder.path("sent.json")).args([&first, &second, "whsec_BBBB", "whsec_AAAA"])).await,
        "2 2 1 0"
    );

    db.execute(&format!("INSERT INTO steadfast_destinations (name, url) VALUES ('bare', '{}')", server.url)).await;
    send("bare").await;
    worker.logs("a destination has no secret").await;
    assert_eq!(worker.status().await["destinations"]["missing_secret"], 1);
    worker.reload(&config(&db, &server.url, "allow_private = true\nrequire_secret = true")).await;
    add(&worker, "?destination=bare", &[], "{}").await;
    until_a_receiver_has_a_problem(&worker, "has no secret").await;
    says(run(&folder, "destinations set bare --unsigned").await, 0, "not signed");
    until_there_are(&worker, "done", 6).await;
    assert!(!worker.log().contains(&first) && !worker.log().contains(&second));
}
