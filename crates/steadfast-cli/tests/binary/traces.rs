//! Traces, as the OpenTelemetry Collector gets them.

use http::Request;
use serde_json::Value;
use steadfast_testkit::*;

use crate::chains::inbound;
use crate::process::{Folder, Steadfast, outbound};
use crate::queues::until_there_are;

pub(crate) const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
pub(crate) const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const CALLER: &str = "00f067aa0ba902b7";
const ERROR: u8 = 2;

/// Runs `config` with tracing on, and with these further `OTEL_` variables.
async fn traced_in(folder: &Folder, endpoint: &str, variables: &[(&str, &str)], config: &str) -> Steadfast {
    folder.write_config(config);
    let mut command = folder.command(&["run"]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("OTEL_BSP_SCHEDULE_DELAY", "20");
    command.envs(variables.iter().map(|(name, value)| (format!("OTEL_{name}"), value)));
    folder.start(command).await
}

async fn traced(collector: &Collector, config: &str) -> Steadfast {
    traced_in(&Folder::new(), &collector.http.url(), &[], config).await
}

async fn call(url: &str, parent: &str) -> Answered {
    Client::http1().send(Request::get(url).header("traceparent", parent).header("tracestate", "a=1"), "").await
}

fn names(spans: &[Value]) -> Vec<&str> {
    spans.iter().map(|span| span["name"].as_str().unwrap()).collect()
}

fn attributes<'s, const N: usize>(span: &'s Value, names: [&str; N]) -> [&'s str; N] {
    names.map(|name| span["attributes"][name].as_str().unwrap_or("-"))
}

fn as_parent(span: &Value) -> String {
    format!("00-{}-{}-01", span["traceId"].as_str().unwrap(), span["spanId"].as_str().unwrap())
}

#[tokio::test]
#[ignore = "needs the Collector; run scripts/test"]
async fn a_call_is_a_span_under_its_caller_with_a_child_for_each_attempt_and_wait() {
    let server = Server::start(|seen| match seen.number {
        0 => Reply::status(500).text("s3cret"),
        1 => Reply::hang(),
        _ => Reply::status(500),
    });
    let collector = Collector::start().await;
    let config = outbound("api", &format!("{}/bot${{TOKEN}}", server.url), "timeout = '1s'");
    let steadfast = traced(&collector, &config).await;
    let request = Request::put(format!("{}/hats;id=s3cret?key=s3cret", steadfast.url)).header("traceparent", PARENT);
    Client::http1().send(request.header("authorization", "s3cret").header("tracestate", "a=1"), "s3cret").await;

    let spans = collector.trace(TRACE, (1, "PUT api")).await;
    assert_eq!(names(&spans), ["PUT api", "PUT", "backoff", "PUT", "backoff", "PUT"]);
    let (call, attempts) = (&spans[0], [&spans[1], &spans[3], &spans[5]]);
    assert!(call["parentSpanId"] == CALLER && call["kind"] == 2 && call["status"]["code"] == ERROR, "{call}");
    assert_eq!(
        attributes(
            call,
            ["service.name", "url.path", "http.response.status_code", "steadfast.stop", "steadfast.attempts"]
        ),
        ["steadfast", "/hats", "500", "attempts", "3"]
    );
    assert!(spans[1..].iter().all(|span| span["parentSpanId"] == call["spanId"]));
    assert!(
        spans[1..].windows(2).all(|pair| pair[0]["endTimeUnixNano"].as_str() <= pair[1]["startTimeUnixNano"].as_str())
    );
    assert_eq!(server.headers("traceparent"), attempts.map(as_parent));
    assert_eq!(server.headers("tracestate"), ["a=1"; 3]);
    assert_eq!(
        attempts.map(|span| attributes(span, ["http.request.resend_count", "http.response.status_code", "error.type"])),
        [["-", "500", "500"], ["1", "-", "timeout"], ["2", "500", "500"]]
    );
    for attempt in attempts {
        assert!(attempt["kind"] == 3 && attempt["status"]["code"] == ERROR, "{attempt}");
        assert_eq!(
            attributes(attempt, ["http.request.method", "url.full", "server.address", "server.port"]),
            ["PUT", &format!("{}/REDACTED/hats", server.url), "127.0.0.1", server.url.rsplit(':').next().unwrap()]
        );
    }
    assert_eq!(server.seen()[0].uri.path(), "/bots3cret/hats;id=s3cret");
    let mut shown = format!("{spans:?}{}", steadfast.log());
    for page in ["/metrics", "/v1/status", "/dashboard"] {
        shown += get(&steadfast.admin(page)).await.text();
    }
    assert!(!shown.contains("s3cret"), "{shown}");
}

#[tokio::test]
#[ignore = "needs the Collector; run scripts/test"]
async fn a_hold_and_a_caller_that_leaves_are_visible() {
    let (port, collector) = (Port::default(), Collector::start().await);
    let steadfast = traced(&collector, &outbound("api", &port.url(), "hold.for = '1min'")).await;
    let url = steadfast.url.clone();
    let caller = tokio::spawn(async move { call(&url, PARENT).await });
    collector.trace(TRACE, (1, "hold")).await;
    let server = port.serve(|_| Reply::hang());
    until("the call has arrived", async || server.count() == 1).await;
    caller.abort();

    let spans = collector.trace(TRACE, (1, "GET api")).await;
    assert_eq!(names(&spans)[..3], ["GET api", "GET", "hold"]);
    assert_eq!(attributes(&spans[1], ["error.type"]), ["connection_refused"]);
    let last = spans.last().unwrap();
    assert_eq!([&spans[0], last].map(|span| attributes(span, ["steadfast.stop"])), [["cancelled"]; 2]);
    assert_eq!(server.headers("traceparent"), [as_parent(last)]);
}

#[tokio::test]
#[ignore = "needs the Collector; run scripts/test"]
async fn a_request_with_no_trace_begins_one_that_links_a_chain_and_keeps_its_request_id() {
    let (failing, collector, service) = (Server::statuses(&[500]), Collector::start().await, Port::default());
    let config = inbound(&service.url(), "") + &outbound("api", &failing.url, "");
    let steadfast = traced(&collector, &config).await;
    let onward = steadfast.listener("outbound.api");
    let _service = service.serve_with(move |request| {
        assert!(request.headers().contains_key("x-request-id") && !request.headers().contains_key("tracestate"));
        let (onward, parent) = (onward.clone(), request.headers()["traceparent"].to_str().unwrap().to_owned());
        async move { Reply::status(call(&onward, &parent).await.status) }
    });
    let answer = call(&steadfast.listener("inbound.front"), "00-4b-7-1").await;
    assert_eq!((answer.status, &*answer.header("x-should-retry")), (500, "false"));

    let spans = collector.trace(&failing.headers("traceparent")[0][3..35], (1, "GET front")).await;
    assert_eq!(names(&spans)[..4], ["GET front", "GET", "GET api", "GET"]);
    assert!(spans[0]["parentSpanId"].as_str().is_none_or(str::is_empty));
    assert!(spans[..4].windows(2).all(|pair| pair[1]["parentSpanId"] == pair[0]["spanId"]));
}

#[tokio::test]
#[ignore = "needs the Collector; run scripts/test"]
async fn a_job_links_to_the_trace_that_enqueued_it_by_sql_by_http_or_by_a_deferral() {
    let (db, collector, closed) = (Db::sqlite(), Collector::start().await, Server::statuses(&[500]));
    let receiver = Server::start(|seen| Reply::status(if seen.number == 0 { 500 } else { 200 }).text("s3cret"));
    let route = outbound("api", &closed.url, "defer_to = 'hooks'");
    let steadfast = traced(&collector, &(crate::queues::config(&db, &receiver.url, "") + &route)).await;
    db.execute(&format!(
        "INSERT INTO steadfast_outbox (queue, payload, traceparent) VALUES ('hooks', 's3cret', '{PARENT}')"
    ))
    .await;
    until_there_are(&steadfast, "done", 1).await;
    post(&steadfast.admin("/v1/queues/hooks/jobs"), &[("traceparent", PARENT)], "{}").await;

    let spans = collector.trace(TRACE, (3, "deliver hooks")).await;
    assert!(spans.iter().all(|span| span["links"][0]["traceId"] == TRACE && span["links"][0]["spanId"] == CALLER));
    assert_eq!(receiver.headers("traceparent"), Vec::from_iter(spans.iter().map(as_parent)));
    assert_eq!(
        Vec::from_iter(
            spans
                .iter()
                .map(|it| attributes(it, ["messaging.message.id", "steadfast.retry_count", "steadfast.outcome"]))
        ),
        [["1", "0", "failed"], ["1", "1", "delivered"], ["2", "0", "delivered"]]
    );
    assert!(!format!("{spans:?}").contains("s3cret"));

    let deferrable = [("idempotency-key", "k"), ("prefer", "respond-async"), ("traceparent", PARENT)];
    assert_eq!(post(&steadfast.listener("outbound.api"), &deferrable, "{}").await.status, 202);
    collector.trace(TRACE, (4, "deliver hooks")).await;
    let spans = collector.trace(TRACE, (1, "POST api")).await;
    let call = spans.iter().find(|span| span["attributes"]["steadfast.deferred"] == "true").unwrap();
    assert!(spans.iter().any(|span| span["links"][0]["spanId"] == call["spanId"]), "{spans:?}");
}

#[tokio::test]
#[ignore = "needs the Collector; run scripts/test"]
async fn each_protocol_reaches_a_collector_with_and_without_mutual_tls_and_a_drain_sends_what_is_left() {
    let (server, folder) = (Server::statuses(&[200]), Folder::new());
    folder.write_certificates(&Authority::default());
    let (plain, secure) = (Collector::start().await, Collector::with_certificates_in(&folder.path("")).await);
    for (collector, scheme) in [(&plain, "http"), (&secure, "https")] {
        for (protocol, count) in [("grpc", 1), ("http/protobuf", 2), ("http/json", 3)] {
            let address = if protocol == "grpc" { &collector.grpc } else { &collector.http }.socket_address();
            let mut variables = vec![
                ("EXPORTER_OTLP_PROTOCOL", protocol),
                ("EXPORTER_OTLP_COMPRESSION", "gzip"),
                ("SERVICE_NAME", protocol),
                ("RESOURCE_ATTRIBUTES", "zone=b"),
                ("BSP_SCHEDULE_DELAY", "3600000"),
            ];
            if scheme == "https" {
                variables.push(("EXPORTER_OTLP_CERTIFICATE", "ca.pem"));
                variables
                    .extend([("EXPORTER_OTLP_CLIENT_CERTIFICATE", "me.pem"), ("EXPORTER_OTLP_CLIENT_KEY", "me.key")]);
            }
            let endpoint = format!("{scheme}://localhost:{}", address.port());
            let mut steadfast = traced_in(&folder, &endpoint, &variables, &outbound("api", &server.url, "")).await;
            call(&steadfast.url, PARENT).await;
            steadfast.signal("TERM").await;
            assert_eq!(steadfast.exit_code().await, Some(0));
            let spans = collector.trace(TRACE, (count, "GET api")).await;
            assert_eq!(attributes(spans.last().unwrap(), ["service.name", "zone"]), [protocol, "b"]);
        }
    }
}

#[tokio::test]
#[ignore = "needs the Collector; run scripts/test"]
async fn the_sampler_decides_and_a_call_that_is_not_sampled_still_passes_its_trace_on() {
    let (server, collector) = (Server::statuses(&[200]), Collector::start().await);
    let sampler = [("TRACES_SAMPLER", "parentbased_traceidratio"), ("TRACES_SAMPLER_ARG", "0")];
    let steadfast = traced_in(&Folder::new(), &collector.http.url(), &sampler, &outbound("api", &server.url, "")).await;
    get(&steadfast.url).await;
    call(&steadfast.url, &PARENT.replace("-01", "-00")).await;
    call(&steadfast.url, PARENT).await;
    collector.trace(TRACE, (1, "GET api")).await;
    assert_eq!(names(&collector.spans()), ["GET api", "GET"]);
    assert_eq!(Vec::from_iter(server.headers("x-request-id").iter().map(String::is_empty)), [false, true, true]);
    let sent = server.headers("traceparent");
    assert_eq!(
        Vec::from_iter(sent.iter().map(|it| (it.contains(TRACE), &it[53..]))),
        [(false, "00"), (true, "00"), (true, "01")]
    );
}

#[tokio::test]
#[ignore = "needs the Collector; run scripts/test"]
async fn spans_flow_again_when_a_killed_collector_is_back() {
    let (server, mut collector) = (Server::statuses(&[200]), Collector::start().await);
    for (protocol, endpoint) in [("http/protobuf", collector.http.url()), ("grpc", collector.grpc.url())] {
        let variables = [("EXPORTER_OTLP_PROTOCOL", protocol)];
        let steadfast =
            traced_in(&Folder::new(), &endpoint, &variables, &outbound(&protocol[..4], &server.url, "")).await;
        let name = format!("GET {}", &protocol[..4]);
        call(&steadfast.url, PARENT).await;
        collector.trace(TRACE, (1, &name)).await;
        collector.kill().await;
        assert_eq!(get(&steadfast.url).await.status, 200);
        steadfast.logs("the collector did not take spans").await;
        collector.start_again().await;
        call(&steadfast.url, PARENT).await;
        collector.trace(TRACE, (2, &name)).await;
    }
}

#[tokio::test]
async fn a_collector_that_hangs_costs_no_call_and_its_spans_are_dropped() {
    let (server, hanging) = (Server::statuses(&[200]), Server::start(|_| Reply::hang()));
    let variables = [
        ("EXPORTER_OTLP_TIMEOUT", "0"),
        ("BSP_EXPORT_TIMEOUT", "0"),
        ("EXPORTER_OTLP_HEADERS", "authorization=s3cret"),
    ];
    let mut steadfast = traced_in(&Folder::new(), &hanging.url, &variables, &outbound("api", &server.url, "")).await;
    let client = Client::http1();
    for _ in 0..1500 {
        assert_eq!(client.send(Request::get(&steadfast.url), "").await.status, 200);
    }
    steadfast.logs("spans are being dropped").await;
    assert!(!get(&steadfast.admin("/metrics")).await.text().contains("outcome=\"dropped\"} 0\n"));
    assert_eq!(hanging.headers("authorization"), ["s3cret"]);
    steadfast.signal("TERM").await;
    assert_eq!(steadfast.exit_code().await, Some(0));
    let log = steadfast.whole_log().await;
    assert!(!log.contains("s3cret") && !log.contains("panic"), "{log}");
}

#[tokio::test]
async fn with_tracing_off_or_wrongly_set_a_traceparent_passes_as_it_is() {
    let server = Server::statuses(&[200]);
    for (endpoint, variable, warning) in [
        ("", ("SERVICE_NAME", "shop"), "ready"),
        (&*server.url, ("SDK_DISABLED", "true"), "ready"),
        ("s3cret:4318", ("SERVICE_NAME", "shop"), "tracing is off: OTEL_EXPORTER_OTLP_ENDPOINT is not"),
        ("http://s3cret host", ("EXPORTER_OTLP_PROTOCOL", "grpc"), "cannot use its OTEL_EXPORTER_OTLP_ENDPOINT"),
        (&*server.url, ("EXPORTER_OTLP_CERTIFICATE", "missing.pem"), "missing.pem"),
    ] {
        let steadfast = traced_in(&Folder::new(), endpoint, &[variable], &outbound("api", &server.url, "")).await;
        call(&steadfast.url, PARENT).await;
        let log = steadfast.log();
        assert!(log.contains(warning) && !log.contains("s3cret") && !log.contains("tracing is on"), "{log}");
    }
    assert_eq!(server.headers("traceparent"), [PARENT; 5]);
}
