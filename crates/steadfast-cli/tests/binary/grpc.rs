//! gRPC's own server and client, with routes between them.

use std::process::Stdio;

use steadfast_testkit::*;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::chains::inbound;
use crate::process::{Folder, output_of, python, route};

const PEER: &str = "crates/steadfast-cli/tests/grpc_peer.py";
const KEYS: &str = "idempotency = { scope = 'global', wait = '100ms' }";

struct Service {
    address: Address,
    said: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

async fn service() -> Service {
    let address = Address::default();
    let mut process = python(PEER).args(["serve", &address.url()[7..]]).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(process.stdout.take().unwrap()).lines();
    assert_eq!(said.next_line().await.unwrap().unwrap(), "listening");
    Service { address, said, _process: process }
}

async fn call(url: &str, arguments: &[&str]) -> String {
    output_of(python(PEER).args(["call", &url[7..]]).args(arguments)).await
}

#[tokio::test]
async fn a_stream_may_begin_long_after_the_timeout_unless_its_method_is_named_as_a_single_call() {
    let service = service().await;
    let lower = Folder::new().serve(&inbound(&service.address.url(), "timeout = '1s'")).await;
    for (setting, said) in [
        ("", "late OK"),
        ("grpc_idempotent = '/shop.Stock/*'", "late OK"),
        ("grpc_idempotent = '/shop.Stock/late'", "DEADLINE_EXCEEDED"),
        ("grpc_streams = false", "DEADLINE_EXCEEDED"),
    ] {
        let upper = route(&lower.url, &format!("timeout = '1s'\ndeadline = '1s'\n{setting}")).await;
        assert_eq!(call(&upper.url, &["late"]).await, said);
        assert!(said != "late OK" || upper.status().await["outbound"][0]["endpoints"][0]["faults"] == 0);
    }
}

#[tokio::test]
async fn a_caller_that_leaves_a_quiet_stream_frees_its_slot_and_blames_nobody() {
    let mut service = service().await;
    let lower = Folder::new().serve(&inbound(&service.address.url(), "timeout = '1h'")).await;
    let upper = route(&lower.url, "timeout = '100ms'\nhold = false").await;
    let mut caller = python(PEER).args(["call", &upper.url[7..], "hang"]).spawn().unwrap();
    assert_eq!(service.said.next_line().await.unwrap().unwrap(), "hanging");
    assert_eq!(call(&service.address.url(), &["late"]).await, "late OK");
    caller.kill().await.unwrap();
    until("the slot is free", async || lower.status().await["inbound"][0]["in_flight"] == 0).await;
    assert_eq!(upper.status().await["outbound"][0]["endpoints"][0]["faults"], 0);
}

#[tokio::test]
async fn a_server_that_dies_in_mid_stream_is_unavailable() {
    let service = service().await;
    let lower = Folder::new().serve(&inbound(&service.address.url(), "")).await;
    assert_eq!(call(&route(&lower.url, "").await.url, &["die"]).await, "first UNAVAILABLE");
}

#[tokio::test]
async fn a_duplicate_is_aborted_while_the_first_runs() {
    let mut service = service().await;
    let front = Folder::new().serve(&inbound(&service.address.url(), KEYS)).await;
    let _first = python(PEER).args(["call", &front.url[7..], "hang", "idempotency-key=k"]).spawn().unwrap();
    assert_eq!(service.said.next_line().await.unwrap().unwrap(), "hanging");
    assert_eq!(call(&front.url, &["hang", "idempotency-key=k"]).await, "ABORTED");
}

#[tokio::test]
async fn a_refusal_in_real_trailers_leaves_the_key_free() {
    let service = service().await;
    let front = Folder::new().serve(&inbound(&service.address.url(), KEYS)).await;
    for (token, said) in
        [("token=stale", "UNAUTHENTICATED"), ("token=fresh", "placed OK"), ("token=stale", "placed OK")]
    {
        assert_eq!(call(&front.url, &["order", "idempotency-key=k", token]).await, said);
    }
}

#[tokio::test]
async fn a_stream_that_has_done_work_keeps_its_key_unless_a_trailer_says_otherwise() {
    let service = service().await;
    let front = Folder::new().serve(&inbound(&service.address.url(), KEYS)).await;
    let outbound = route(&service.address.url(), "").await;
    let (keeps, frees) = (["run_out", "idempotency-key=k"], ["run_out", "idempotency-key=free", "release=true"]);
    for (url, arguments, said) in [
        (&front.url, &keeps[..], "1"),
        (&front.url, &keeps, "1"),
        (&front.url, &frees, "2"),
        (&front.url, &frees, "3"),
        (&outbound.url, &frees, "4"),
    ] {
        assert_eq!(call(url, arguments).await, format!("{said} RESOURCE_EXHAUSTED"));
    }
}
