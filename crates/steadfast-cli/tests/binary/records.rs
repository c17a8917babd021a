//! The record of each call: the access log, `/v1/calls` and `steadfast tail`.

use std::process::Stdio;

use http::Request;
use serde_json::{Value, json};
use steadfast_testkit::*;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::chains::inbound;
use crate::keys::KEYED;
use crate::process::{Folder, Steadfast, outbound, route};
use crate::traces::{PARENT, TRACE};

/// A process whose standard output goes to a file.
struct Logging {
    steadfast: Steadfast,
    folder: Folder,
}

impl Logging {
    async fn start(config: &str) -> Self {
        let folder = Folder::new();
        folder.write_config(config);
        let mut command = folder.command(&["run"]);
        command.stdout(std::fs::File::create(folder.path("access.log")).unwrap());
        Self { steadfast: folder.start(command).await, folder }
    }

    /// All the lines, once there are `count`.
    async fn lines(&self, count: usize) -> Vec<Value> {
        let text = || std::fs::read_to_string(self.folder.path("access.log")).unwrap();
        until("the lines are written", async || text().matches('\n').count() >= count).await;
        text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn fields(record: &Value, names: &[&str]) -> Value {
    names.iter().map(|&name| record[name].clone()).collect()
}

fn of_each(records: &Value, names: &[&str]) -> Value {
    records.as_array().unwrap().iter().map(|record| fields(record, names)).collect()
}

fn by_path() -> Server {
    Server::start(|seen| Reply::status(seen.uri.path().rsplit('/').next().unwrap().parse().unwrap_or(200)))
}

#[tokio::test]
async fn a_line_has_each_attempt_and_wait_and_no_query_credential_or_body() {
    let server = Server::start(|seen| match seen.number {
        0 => Reply::status(500).header("retry-after", "1").text("s3cret"),
        1 => Reply::reset(),
        _ => Reply::hang(),
    });
    let api = outbound("api", &format!("{}/bot${{TOKEN}}", server.url), "timeout = '1s'");
    let logging = Logging::start(&format!("access_log = 'troubled'\n{api}")).await;
    let request = Request::put(format!("{}/hats;s3cret?key=s3cret", logging.steadfast.url));
    let headers =
        [("authorization", "s3cret"), ("cookie", "s3cret"), ("traceparent", PARENT), ("x-request-id", "r\"1")];
    Client::http1().send(headers.into_iter().fold(request, |it, (name, value)| it.header(name, value)), "s3cret").await;

    let line = &logging.lines(1).await[0];
    assert_eq!(
        fields(line, &["route", "direction", "method", "path", "status", "stop", "error", "trace_id", "request_id"]),
        json!(["api", "outbound", "PUT", "/hats", 504, "attempts", "http_response_timeout", TRACE, "r\"1"])
    );
    assert_eq!(
        of_each(&line["attempts"], &["endpoint", "status"]),
        json!([[server.url, 500], [server.url, null], [server.url, null]])
    );
    let faults = [0, 1, 2].map(|attempt| line["attempts"][attempt]["fault"].as_str().unwrap());
    assert!(matches!(faults, ["status 500", lost, "timeout"] if lost.contains("onnection")), "{faults:?}");
    assert_eq!(of_each(&line["waits"], &["kind"]), json!([["backoff"], ["backoff"]]));
    let millis = |record: &Value, name: &str| record[name].as_f64().unwrap();
    let (wait, last) = (&line["waits"][0], &line["attempts"][2]);
    assert!(millis(wait, "duration_ms") >= 1000.0 && millis(last, "duration_ms") >= 990.0, "{line}");
    assert!(millis(last, "start_ms") + millis(last, "duration_ms") <= millis(line, "duration_ms") + 0.01, "{line}");
    line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(!line.to_string().contains("s3cret"), "{line}");
    assert_eq!(get(&logging.steadfast.admin("/v1/calls")).await.json()["calls"], json!([line]));
}

#[tokio::test]
async fn the_log_has_no_calls_the_troubled_ones_or_all_and_a_reload_changes_that() {
    let server = by_path();
    let api = outbound("api", &server.url, "path = '/a'\nattempts = 1");
    let logging = Logging::start(&api).await;
    for settings in ["", "access_log = 'Troubled'", "access_log = 'all'\nrecord_paths = false"] {
        logging.steadfast.reload(&format!("{settings}\n{api}")).await;
        for path in ["/a/200", "/a/404", "/a/429", "/a/500", "/b"] {
            get(&format!("{}{path}", logging.steadfast.url)).await;
        }
    }
    assert_eq!(
        of_each(&logging.lines(8).await.into(), &["route", "path", "status", "error"]),
        json!([
            ["api", "/a/429", 429, null],
            ["api", "/a/500", 500, null],
            [null, "/b", 404, "destination_not_found"],
            ["api", null, 200, null],
            ["api", null, 404, null],
            ["api", null, 429, null],
            ["api", null, 500, null],
            [null, null, 404, "destination_not_found"],
        ])
    );
}

#[tokio::test]
async fn an_inbound_line_shows_a_replay_a_refusal_a_rejection_and_a_caller_that_left() {
    let service = Server::start(|seen| if seen.uri.path() == "/hang" { Reply::hang() } else { Reply::status(201) });
    let db = Db::sqlite();
    let config = crate::keys::config(&db, &service.url, "max_in_flight = 1", "");
    let logging = Logging::start(&format!("access_log = 'all'\n{config}")).await;
    let url = logging.steadfast.url.clone();
    for (body, lines) in [("hat", 1), ("hat", 2), ("cap", 3)] {
        post(&url, KEYED, body).await;
        logging.lines(lines).await;
        until("its slot is free", async || logging.steadfast.status().await["inbound"][0]["in_flight"] == 0).await;
    }
    let hanging = format!("{url}/hang");
    let caller = tokio::spawn(async move { get(&hanging).await });
    until("it hangs", async || service.count() == 2).await;
    get(&url).await;
    caller.abort();

    let lines = logging.lines(5).await;
    assert_eq!(
        of_each(&lines.clone().into(), &["status", "replayed", "error", "stop"]),
        json!([
            [201, false, null, null],
            [201, true, null, null],
            [422, false, "key_reused", null],
            [503, false, "connection_limit_reached", "overloaded"],
            [null, false, null, "cancelled"],
        ])
    );
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line["attempts"].as_array().unwrap().len())), [1, 0, 0, 0, 1]);
    assert_eq!([&lines[0]["request_id"], &lines[0]["direction"]], [&service.headers("x-request-id")[0], "inbound"]);
}

#[tokio::test]
async fn a_call_that_a_breaker_or_a_hold_stops_says_so() {
    let closed = Port::default();
    let steadfast = route(&closed.url(), "hold.for = '500ms'\nbreaker = { open = '1h', open_max = '1h' }").await;
    get(&steadfast.url).await;
    until("the breaker is open", async || get(&steadfast.url).await.header("proxy-status").contains("breaker_open"))
        .await;
    get(&steadfast.url).await;
    let calls = get(&steadfast.admin("/v1/calls?limit=1000")).await.json()["calls"].clone();
    let (first, last) = (&calls[0], calls.as_array().unwrap().last().unwrap());
    assert!(
        first["waits"][0]["kind"] == "hold" && first["attempts"][0]["fault"].to_string().contains("refused"),
        "{first}"
    );
    assert_eq!(fields(last, &["status", "stop", "attempts"]), json!([503, "breaker_open", []]));
}

#[tokio::test]
async fn a_call_that_fails_after_the_head_of_its_response_is_troubled() {
    let server = Port::default().serve_with(async |request| {
        let (mut sender, body) = streamed();
        sender.send_data("hat".into()).await.unwrap();
        if request.uri().path() == "/grpc" {
            sender
                .send_trailers(http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 13.into())]))
                .await
                .unwrap();
            return Reply::status(200).header("content-type", "application/grpc").body(body);
        }
        tokio::spawn(async move {
            std::future::pending::<()>().await;
            drop(sender)
        });
        Reply::status(200).body(body)
    });
    let api = outbound("api", &server.url, "protocol = 'http2'\nidle_timeout = '500ms'");
    let logging = Logging::start(&format!("access_log = 'troubled'\n{api}")).await;
    for (path, lines) in [("/grpc", 1), ("/silent", 2)] {
        let _ = Client::http2().try_send(Request::get(format!("{}{path}", logging.steadfast.url)), whole("")).await;
        logging.lines(lines).await;
    }
    assert_eq!(
        of_each(&logging.lines(2).await.into(), &["status", "grpc_status", "body_fault"]),
        json!([[200, 13, null], [200, null, "the upstream was silent for idle_timeout"]])
    );
}

#[tokio::test]
async fn a_keyed_attempt_that_outlives_its_response_and_a_call_that_a_drain_cuts_off_are_recorded() {
    let (db, service) = (Db::sqlite(), Server::start(|_| Reply::hang()));
    let config = crate::keys::config(&db, &service.url, "timeout = '1min'", "");
    let mut logging = Logging::start(&format!("access_log = 'troubled'\ndrain = '1s'\n{config}")).await;
    let url = logging.steadfast.url.clone();
    assert_eq!(post(&url, &[KEYED, &[("request-timeout-ms", "1000")]].concat(), "").await.status, 504);
    tokio::spawn(async move { Client::http1().try_send(Request::get(url), whole("")).await });
    until("both hang", async || service.count() == 2).await;
    logging.steadfast.signal("TERM").await;
    assert_eq!(logging.steadfast.exit_code().await, Some(0));

    let mut lines = logging.lines(2).await;
    lines.sort_by_key(|line| line["method"].to_string());
    assert_eq!(of_each(&lines.clone().into(), &["method", "status"]), json!([["GET", null], ["POST", 504]]));
    let attempt = &lines[1]["attempts"][0];
    let attempt_ended = attempt["start_ms"].as_f64().unwrap() + attempt["duration_ms"].as_f64().unwrap();
    assert!(lines[1]["duration_ms"].as_f64().unwrap() + 900.0 < attempt_ended, "{}", lines[1]);
}

#[tokio::test]
async fn a_log_that_nobody_reads_loses_lines_and_holds_up_neither_a_call_nor_the_exit() {
    let (server, folder) = (Server::statuses(&[200]), Folder::new());
    let mut command = folder.command(&["proxy", &server.url, "--listen", "0", "--admin", "0", "--access-log", "all"]);
    command.stdout(Stdio::piped());
    let (mut steadfast, client) = (folder.start(command).await, Client::http1());
    until("lines are dropped", async || {
        for _ in 0..1000 {
            assert_eq!(client.send(Request::get(&steadfast.url), "").await.status, 200);
        }
        !get(&steadfast.admin("/metrics")).await.text().contains("steadfast_access_log_dropped_total 0\n")
    })
    .await;
    steadfast.signal("TERM").await;
    assert_eq!(steadfast.exit_code().await, Some(0));
}

#[tokio::test]
async fn tail_draws_the_recent_calls_and_follows_them_across_a_restart() {
    let (server, admin, folder) = (by_path(), Address::default(), Folder::new());
    let routes = outbound("api", &server.url, "") + &inbound(&server.url, "");
    folder
        .write("steadfast.toml", format!("admin = '{}'\nadmin_token = '${{TOKEN}}'\n{routes}", admin.socket_address()));
    assert!(folder.run(&["tail"]).await.err.contains("nothing answers"));
    let mut steadfast = folder.start(folder.command(&["run"])).await;
    let none = folder.run(&["tail"]).await;
    assert!(none.code == 0 && none.out.is_empty() && none.err.contains("No recent call"), "{}", none.err);

    let request =
        Request::get(format!("{}/\u{9b}2J/500", steadfast.listener("outbound.api"))).header("traceparent", PARENT);
    Client::http1().send(request, "").await;
    get(&format!("{}/502", steadfast.listener("inbound.front"))).await;
    let drawn = folder.run(&["tail", "--id", &TRACE.to_uppercase()]).await.out;
    let lines = Vec::from_iter(drawn.lines().map(str::trim));
    assert!(
        lines[0].contains("api GET /%C2%9B2J/500")
            && lines[0].ends_with("stopped: attempts")
            && lines[1].contains(TRACE),
        "{drawn}"
    );
    assert_eq!(
        Vec::from_iter(lines[2..].iter().map(|line| line.get(..9).unwrap_or(""))),
        ["attempt 1", "backoff  ", "attempt 2", "backoff  ", "attempt 3", ""]
    );
    assert!(lines[2].ends_with(&format!("{}: status 500", server.url)) && !drawn.contains('\u{9b}'), "{drawn}");
    for (flags, route) in [(["--route", "api"], "api"), (["-n", "1"], "front")] {
        assert_eq!(folder.run(&["tail", "--json", flags[0], flags[1]]).await.json()["route"], route);
    }
    assert!(folder.run(&["tail", "--admin-token", "wrong"]).await.err.contains("needs its admin_token"));

    let mut following =
        folder.command(&["tail", "--follow", "--json", "-n", "1"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(following.stdout.take().unwrap()).lines();
    let mut next_status =
        async || serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()).unwrap()["status"].clone();
    assert_eq!(next_status().await, 502);
    steadfast.kill().await;
    let steadfast = folder.start(folder.command(&["run"])).await;
    get(&format!("{}/501", steadfast.listener("inbound.front"))).await;
    assert_eq!(next_status().await, 501);
}

#[tokio::test]
async fn histograms_have_calls_attempts_waits_and_a_jobs_time_since_it_was_enqueued() {
    let (db, server) = (Db::sqlite(), Server::statuses(&[500, 200, 200, 200]));
    let config =
        crate::queues::config(&db, &server.url, "") + &outbound("api", &server.url, "") + &inbound(&server.url, "");
    let steadfast = Folder::new().serve(&config).await;
    get(&steadfast.listener("outbound.api")).await;
    get(&steadfast.listener("inbound.front")).await;
    post(&steadfast.admin("/v1/queues/hooks/jobs?delay=600ms"), &[], "{}").await;
    crate::queues::until_there_are(&steadfast, "done", 1).await;
    steadfast.reload(&config.replace("upstream =", "timeout = '9s'\nupstream =").replace("200ms", "300ms")).await;

    let metrics = get(&steadfast.admin("/metrics")).await;
    for line in [
        r#"steadfast_call_duration_seconds_count{route="api"} 1"#,
        r#"steadfast_attempt_duration_seconds_count{route="api"} 2"#,
        r#"steadfast_wait_duration_seconds_count{route="api",kind="backoff"} 1"#,
        r#"steadfast_inbound_call_duration_seconds_count{route="front"} 1"#,
        r#"steadfast_inbound_attempt_duration_seconds_count{route="front"} 1"#,
        r#"steadfast_queue_attempt_duration_seconds_count{queue="hooks"} 1"#,
        r#"steadfast_job_duration_seconds_bucket{queue="hooks",le="0.5"} 0"#,
        r#"steadfast_job_duration_seconds_bucket{queue="hooks",le="300"} 1"#,
    ] {
        assert!(metrics.text().lines().any(|it| it == line), "{line} is not in {}", metrics.text());
    }
}
