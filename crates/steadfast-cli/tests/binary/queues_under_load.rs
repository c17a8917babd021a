//! Several workers under crashes, backlogs and a shared rate.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use steadfast_testkit::*;

use crate::process::{Folder, Steadfast};
use crate::queues::{add, backlog, config, until_there_are};

on_both!(
    a_hanging_destination_with_a_backlog_holds_up_no_other,
    three_workers_share_one_rate,
    each_of_many_receivers_gets_its_turn
);

async fn workers(config: &str) -> Vec<Steadfast> {
    futures_util::future::join_all((0..3).map(async |_| Folder::new().serve(config).await)).await
}

/// Jobs go through a gate that answers 503 to a fifth of them, then an inbound route with keys, then the service.
async fn crashes_lose_no_job_and_double_no_effect(db: &Db, restart: impl AsyncFn()) {
    let (jobs, kills) = scaled((1000, 4), (20_000, 20));
    let (service, receivers_db) = (Server::statuses(&[200]), Db::sqlite());
    let front = Folder::new().serve(&crate::keys::config(&receivers_db, &service.url, "", "")).await;
    let (keys, rng, client) = (
        std::sync::Arc::new(Mutex::new(HashMap::<_, HashSet<_>>::new())),
        Mutex::new(fastrand::Rng::with_seed(1)),
        Client::http1(),
    );
    let (seen, url) = (keys.clone(), front.url.clone());
    let gate = Port::default().serve_with(move |request| {
        let (key, refused) = (request.headers()["idempotency-key"].clone(), rng.lock().unwrap().f64() < 0.2);
        let (seen, client, head) = (
            seen.clone(),
            client.clone(),
            http::Request::post(&url).header("idempotency-key", &key).header("x-account-id", 7),
        );
        async move {
            let Ok(payload) = http_body_util::BodyExt::collect(request).await.map(|all| all.to_bytes()) else {
                return Reply::reset();
            };
            seen.lock().unwrap().entry(payload.clone()).or_default().insert(key);
            let status = if refused { 503 } else { client.send(head, payload).await.status };
            Reply::status(status).header("x-should-retry", if status == 409 { "true" } else { "" })
        }
    });
    let config = config(db, &gate.url, "lease = '2s'");
    let mut workers = workers(&config).await;
    db.execute(&backlog(jobs, "NULL")).await;
    for kill in 1..=kills {
        until("more are delivered", async || service.count() as u32 >= kill * jobs / (kills + 1)).await;
        workers[kill as usize % 3].kill().await;
        workers[kill as usize % 3] = Folder::new().serve(&config).await;
        if kill == kills / 2 {
            restart().await;
        }
    }
    until_there_are(&workers[0], "done", jobs).await;
    let effects: HashSet<_> = service.seen().into_iter().map(|seen| seen.body).collect();
    assert_eq!([effects.len(), service.count()], [jobs as usize; 2]);
    assert!(keys.lock().unwrap().values().all(|keys| keys.len() == 1));
}

#[tokio::test]
async fn crashes_on_sqlite() {
    let db = Db::sqlite();
    let lock_out = async || {
        let outage = db.outage().await;
        tokio::time::sleep(Duration::from_secs(5)).await;
        outage.end().await;
    };
    crashes_lose_no_job_and_double_no_effect(&db, lock_out).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn crashes_on_postgres() {
    let cluster = Cluster::start().await;
    crashes_lose_no_job_and_double_no_effect(&cluster.db(), async || cluster.restart().await).await;
}

async fn a_hanging_destination_with_a_backlog_holds_up_no_other(db: Db) {
    let (hanging, healthy) = (Server::start(|_| Reply::hang()), Server::statuses(&[200]));
    db.store().await;
    db.execute(&backlog(scaled(20_000, 1_000_000), &format!("'{}'", hanging.url))).await;
    let worker = Folder::new().serve(&config(&db, &healthy.url, "allow_private = true\ntimeout = '1h'")).await;
    until("it holds every slot", async || hanging.count() == 32).await;
    for n in 0..200 {
        add(&worker, "", &[], n.to_string()).await;
    }
    until("the others are delivered", async || healthy.count() == 200).await;
    assert_eq!(hanging.count(), 32);
}

/// The queue's simulation checks the rate over time. This shows that processes share it through the store.
async fn three_workers_share_one_rate(db: Db) {
    let server = Server::statuses(&[200]);
    let mut workers = workers(&config(&db, &server.url, "rate = '1/h'")).await;
    db.execute(&backlog(300, "NULL")).await;
    for hours in 1..=5 {
        until_there_are(&workers[0], "done", hours).await;
        db.execute("UPDATE steadfast_queues SET rate_spent_to = rate_spent_to - 3600000000").await;
    }
    until_there_are(&workers[0], "done", 6).await;
    for worker in &mut workers {
        worker.signal("TERM").await;
        worker.exit_code().await;
    }
    assert_eq!(server.count(), 6);
}

async fn each_of_many_receivers_gets_its_turn(db: Db) {
    let server = Server::statuses(&[200]);
    let worker = Folder::new().serve(&config(&db, &server.url, "allow_private = true")).await;
    db.execute(&format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 700)
         INSERT INTO steadfast_destinations (name, url, paused) SELECT 'd' || (1000 + i), '{}', i <= 300 FROM n;
         INSERT INTO steadfast_outbox (queue, destination) SELECT 'hooks', name FROM steadfast_destinations",
        server.url
    ))
    .await;
    until_there_are(&worker, "done", 400).await;
    assert_eq!(server.count(), 400);
}
