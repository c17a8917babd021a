//! Running short of open files or of memory is no outage.

use std::sync::Arc;

use futures_util::future::join_all;
use http::Request;
use steadfast_testkit::*;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::chains::inbound;
use crate::keys::KEYED;
use crate::process::{Folder, Steadfast, binary, outbound, output_of, python};
use crate::queues::until_there_are;

/// The budget for the bodies that are read whole.
const BUDGET: u64 = 64 << 20;

async fn with_256_files(config: &str) -> Steadfast {
    let folder = Folder::with_config(&format!("admin = '127.0.0.1:0'\nthreads = 2\n{config}"));
    let mut command = tokio::process::Command::new("bash");
    // Some of them are taken before it starts, as they are under a careless supervisor.
    let start = "ulimit -n 256 && for _ in {1..30}; do exec {file}</dev/null; done && exec \"$0\" run";
    command.args(["-c", start, &binary()]).current_dir(folder.path("")).kill_on_drop(true);
    folder.start(command).await
}

async fn begin(url: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(&url[7..]).await.unwrap();
    socket.write_all(bytes).await.unwrap();
    socket
}

async fn with_keys_and_a_queue(service: &Server) -> Steadfast {
    let front = inbound(&service.url, "idempotency.scope = 'X-Account-Id'\ntimeout = '1h'");
    Folder::new().serve(&format!("{front}[queue.hooks]\nurl = '{}'\nconcurrency = 1", service.url)).await
}

#[tokio::test]
async fn a_thousand_clients_wait_their_turn_for_256_files_and_nothing_else_suffers() {
    let service = Server::start(|_| Reply::status(200).after(ms(200)));
    let routes = ["api", "other"].map(|name| outbound(name, &service.url, "attempts = 1")).concat();
    let steadfast = with_256_files(&format!("{routes}[queue.hooks]\nurl = '{}'\nattempts = 1", service.url)).await;
    // The idle connections that one route leaves must make way for the other's. Each client keeps its own open.
    for url in [steadfast.listener("api"), steadfast.listener("other")] {
        let clients: Vec<_> = (0..1000).map(|_| Client::http1()).collect();
        let crowd = join_all(clients.iter().map(|client| client.send(Request::post(&url), "")));
        let meanwhile = async {
            steadfast.logs("so new ones wait").await;
            for _ in 0..20 {
                assert_eq!(get(&steadfast.admin("/healthz")).await.status, 200);
                assert_eq!(post(&steadfast.admin("/v1/queues/hooks/jobs"), &[], "job").await.status, 202);
            }
        };
        assert_eq!(tokio::join!(crowd, meanwhile).0.iter().find(|answer| answer.status != 200), None);
    }
    until_there_are(&steadfast, "done", 40).await;
    assert!(!steadfast.log().contains("Too many open files"), "{}", steadfast.log());
}

#[tokio::test]
async fn clients_that_idle_or_say_nothing_shut_out_neither_health_checks_nor_other_clients() {
    let service = Server::statuses(&[200]);
    let steadfast = with_256_files(&outbound("api", &service.url, "")).await;
    let limit = steadfast.status().await["connections_limit"].as_u64().unwrap();
    let _idle = join_all((0..limit).map(|_| begin(&steadfast.url, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"))).await;
    assert_eq!(get(&steadfast.url).await.status, 200);
    let _silent = join_all((0..1000).map(|_| begin(&steadfast.url, b""))).await;
    assert_eq!(get(&steadfast.admin("/healthz")).await.status, 200);
    assert!(!steadfast.log().contains("Too many open files"), "{}", steadfast.log());
}

#[tokio::test]
async fn the_streams_of_http_2_callers_wait_for_files_as_connections_do() {
    let service = Server::start(|_| Reply::status(200).after(ms(500)));
    let (steadfast, clients) =
        (with_256_files(&outbound("api", &service.url, "attempts = 1")).await, [(); 4].map(|()| Client::http2()));
    let answers = join_all((0..600).map(|n| clients[n % 4].send(Request::post(&steadfast.url), ""))).await;
    assert_eq!(answers.iter().find(|answer| answer.status != 200), None);
}

#[tokio::test]
async fn a_queue_stays_within_its_share_of_the_files() {
    let service = Server::start(|_| Reply::status(200).after(ms(1000)));
    let db = Db::sqlite();
    let worker = with_256_files(&crate::queues::config(
        &db,
        &format!("{}/hook", service.url),
        "attempts = 1\nconcurrency = 600\nallow_private = true",
    ))
    .await;
    db.execute(&crate::queues::backlog(600, "NULL")).await;
    until("all are done", async || {
        db.number("SELECT count(*) FROM steadfast_outbox WHERE state = 'done'").await == 600
    })
    .await;
    assert!(worker.log().contains("a limit of 256 open files leaves it a concurrency of"));

    // Each receiver leaves an idle connection, and there are more receivers than files.
    let receivers: Vec<_> = (0..400).map(|_| Server::statuses(&[200])).collect();
    let rows: Vec<_> = receivers.iter().map(|receiver| format!("('hooks', 'job', '{}')", receiver.url)).collect();
    db.execute(&format!("INSERT INTO steadfast_outbox (queue, payload, url) VALUES {}", rows.join(", "))).await;
    until_there_are(&worker, "done", 1000).await;
    assert!(!worker.log().contains("a receiver takes no jobs"));
    assert_eq!(db.number("SELECT max(attempts) FROM steadfast_outbox").await, 1);
    let callers = [(); 4].map(|()| Client::http1());
    for caller in &callers {
        assert_eq!(caller.send(Request::get(worker.admin("/healthz")), "").await.status, 200);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_job_that_finds_no_file_spends_no_attempt_and_blames_nobody() {
    // The store must go on with no files to spare. An open connection to SQLite may still have its log to open.
    let (service, db) = (Server::statuses(&[200]), Db::postgres().await);
    let worker = with_256_files(&crate::queues::config(&db, &format!("{}/hook", service.url), "attempts = 1")).await;
    let allow_files = |files| rlimit::prlimit(worker.pid() as _, rlimit::Resource::NOFILE, Some((files, 256)), None);
    allow_files(3).unwrap();
    db.execute(&crate::queues::backlog(20, "NULL")).await;
    worker.logs("a job waits, because").await;
    allow_files(256).unwrap();
    until_there_are(&worker, "done", 20).await;
    assert!(!worker.log().contains("a receiver takes no jobs"));
    assert_eq!(db.number("SELECT max(attempts) FROM steadfast_outbox").await, 1);
}

#[tokio::test]
async fn enqueues_that_stall_at_their_first_byte_take_no_room() {
    let service = Server::statuses(&[200]);
    let steadfast = with_keys_and_a_queue(&service).await;
    let head = "POST /v1/queues/hooks/jobs HTTP/1.1\r\nHost: localhost\r\n";
    let starts = [
        format!("{head}Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"),
        format!("{head}Content-Length: 10000000\r\n\r\nx"),
    ];
    let admin = steadfast.admin("");
    let _stalled = join_all((0..60).map(|n| begin(&admin, starts[n % 2].as_bytes()))).await;
    until("each has one byte", async || steadfast.status().await["kept_body_bytes"] == 60).await;
    assert_eq!(post(&steadfast.admin("/v1/queues/hooks/jobs"), &[], vec![b'x'; 10 << 20]).await.status, 202);
    assert_eq!(steadfast.status().await["kept_body_bytes"], 60);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn stalled_keyed_bodies_stay_within_the_budget_and_give_way_to_others() {
    let service = Server::statuses(&[201]);
    let steadfast = with_keys_and_a_queue(&service).await;
    let head = "POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\nX-Account-Id: 8\r\nContent-Length: 1048576\r\n\r\n";
    let almost_whole = Arc::new([head.as_bytes(), &[0; (1 << 20) - 1]].concat());
    let mut stalled = tokio::task::JoinSet::new();
    for _ in 0..scaled(500, 1000) {
        let (url, bytes) = (steadfast.url.clone(), almost_whole.clone());
        stalled.spawn(async move { raw(&url, &bytes).await });
    }
    let kept = async || steadfast.status().await["kept_body_bytes"].as_u64().unwrap();
    until("the budget is spent", async || kept().await > BUDGET / 10 * 9).await;
    assert_eq!(post(&steadfast.url, KEYED, "a small one never waits").await.status, 201);
    until("a large one gets in", async || {
        assert!(kept().await < BUDGET + (17 << 20));
        post(&steadfast.url, &[("idempotency-key", "large"), KEYED[1]], vec![0; 1 << 20]).await.status == 201
    })
    .await;
    println!("peak {} MiB", steadfast.peak_mib());
    assert!(steadfast.peak_mib() < 350);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn large_enqueues_that_come_together_all_succeed_within_the_budget() {
    let service = Server::statuses(&[200]);
    let (steadfast, payload) = (with_keys_and_a_queue(&service).await, bytes::Bytes::from(vec![b'x'; 10 << 20]));
    let url = steadfast.admin("/v1/queues/hooks/jobs?delay=1h");
    let answers = join_all((0..40).map(|_| post(&url, &[], payload.clone()))).await;
    assert_eq!(answers.iter().find(|answer| answer.status != 202), None);
    println!("peak {} MiB", steadfast.peak_mib());
    // Most of this is SQLite's copies of one payload, which the allocator keeps for each of its four connections.
    assert!(steadfast.peak_mib() < 550);
}

#[tokio::test]
async fn a_client_that_writes_before_it_reads_gets_its_413() {
    let service = Port::default().serve_with(async |_| Reply::status(413));
    let steadfast = with_keys_and_a_queue(&service).await;
    for url in [steadfast.url.clone(), steadfast.admin("/v1/queues/hooks/jobs")] {
        assert_eq!(
            output_of(python("crates/steadfast-cli/tests/clients.py").args(["write_then_read", &url])).await,
            "413"
        );
    }
    let huge_head = format!("GET / HTTP/1.1\r\nHost: a\r\nX: {}\r\n\r\n", "a".repeat(20 << 20));
    let mut socket = begin(&steadfast.url, huge_head.as_bytes()).await;
    let mut answer = String::new();
    tokio::io::AsyncReadExt::read_to_string(&mut socket, &mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
}
