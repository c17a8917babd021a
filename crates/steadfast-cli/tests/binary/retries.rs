//! What an outbound route repeats, and what it says when it stops.

use http::Request;
use steadfast_testkit::*;

use crate::process::{proxy, route};

#[tokio::test]
async fn a_brief_fault_is_hidden_and_each_attempt_is_counted_and_timed() {
    let server = Server::start(|seen| match seen.number {
        0 => Reply::status(503).text("busy"),
        1 => Reply::reset(),
        _ => Reply::status(200).text("fine"),
    });
    let answer = get(&proxy(&[&server.url]).await.url).await;
    assert_eq!((answer.status, answer.text(), &*answer.header("proxy-status")), (200, "fine", "steadfast; attempts=3"));
    assert_eq!(server.headers("retry-count"), ["0", "1", "2"]);
    assert_eq!(server.headers("request-timeout-ms"), ["10000"; 3]);
}

#[tokio::test]
async fn when_attempts_run_out_the_caller_gets_the_last_answer_marked_dont_retry() {
    let server = Server::start(|seen| Reply::status(529).header("x-n", &seen.number.to_string()).text("last words"));
    let answer = get(&proxy(&[&server.url]).await.url).await;
    assert_eq!((answer.status, answer.text(), &*answer.header("x-n")), (529, "last words", "2"));
    assert_eq!(answer.header("x-should-retry"), "false");
    assert_eq!(answer.header("proxy-status"), "steadfast; attempts=3; stop=attempts");
}

#[tokio::test]
async fn a_post_without_a_key_is_sent_once_whatever_goes_wrong() {
    for (fault, status) in [((|| Reply::status(503)) as fn() -> Reply, 503), (Reply::hang, 504), (Reply::reset, 502)] {
        let server = Server::start(move |_| fault());
        let proxy = proxy(&[&server.url, "--timeout", "1s", "--retry-writes", "keyed"]).await;
        let answer = post(&proxy.url, &[], "order").await;
        assert_eq!((answer.status, server.count()), (status, 1));
        assert!(answer.header("proxy-status").ends_with("attempts=1; stop=unsafe_to_repeat"));
    }
}

#[tokio::test]
async fn a_write_is_repeated_only_for_a_reason_that_the_route_accepts() {
    for (settings, key, first, attempts) in [
        ("", "k", &[503, 200], 1),
        ("retry_writes = 'keyed'", "k", &[503, 200], 2),
        ("retry_writes = 'keyed'", "", &[503, 200], 1),
        ("retry_writes = 'always'", "", &[503, 200], 2),
        ("refused_on = [429]", "", &[429, 200], 2),
        ("retry_on = [429]", "", &[429, 200], 1),
    ] {
        let server = Server::statuses(first);
        post(&route(&server.url, settings).await.url, &[("idempotency-key", key)], "order").await;
        assert_eq!(server.count(), attempts, "{settings}");
    }
}

#[tokio::test]
async fn a_post_that_could_not_connect_goes_to_another_endpoint_with_its_body() {
    let (closed, server) = (Port::default(), Server::statuses(&[200]));
    let proxy = proxy(&[&closed.url(), &server.url, "--replay-limit", "1"]).await;
    for _ in 0..4 {
        assert_eq!(post(&proxy.url, &[], "order").await.status, 200);
    }
    assert!(server.count() == 4 && server.seen().iter().all(|seen| seen.body == "order"));
}

#[tokio::test]
async fn an_earlier_refusal_never_stands_in_for_an_unknown_outcome() {
    let server = Server::start(|seen| if seen.number == 0 { Reply::status(429) } else { Reply::hang() });
    let route = route(&server.url, "refused_on = 429\ntimeout = '1s'").await;
    assert_eq!((post(&route.url, &[], "order").await.status, server.count()), (504, 2));
}

#[tokio::test]
async fn the_status_and_the_servers_signal_decide_what_is_transient() {
    for (status, signal, attempts, marked) in
        [(404, "", 1, ""), (429, "", 1, ""), (501, "", 1, ""), (503, "false", 1, "false"), (409, "true", 3, "false")]
    {
        let server = Server::start(move |_| Reply::status(status).header("stripe-should-retry", signal));
        let answer = get(&proxy(&[&server.url]).await.url).await;
        assert_eq!((answer.status, server.count(), &*answer.header("x-should-retry")), (status, attempts, marked));
    }
}

#[tokio::test]
async fn retry_after_is_the_least_delay_unless_it_does_not_fit() {
    for (seconds, attempts) in [("1", 2), ("3600", 1)] {
        let server = Server::start(move |seen| Reply::status([503, 200][seen.number]).header("retry-after", seconds));
        let answer = get(&proxy(&[&server.url]).await.url).await;
        assert_eq!((server.count(), &*answer.header("retry-after")), (attempts, seconds));
        match &server.seen()[..] {
            [first, second] => assert!(second.at - first.at >= ms(1000)),
            _ => assert_eq!(
                (answer.status, &*answer.header("proxy-status")),
                (503, "steadfast; attempts=1; stop=deadline")
            ),
        }
    }
}

#[tokio::test]
async fn a_callers_deadline_shrinks_and_an_expired_one_starts_no_work() {
    let server = Server::start(|_| Reply::hang());
    let proxy = proxy(&[&server.url]).await;
    for wait in ["0", "1000"] {
        assert_eq!(post(&proxy.url, &[("request-timeout-ms", wait)], "").await.status, 504);
    }
    let told: Vec<u32> = server.headers("request-timeout-ms").iter().map(|ms| ms.parse().unwrap()).collect();
    assert!(matches!(told[..], [1..=900]), "{told:?}");
}

#[tokio::test]
async fn a_retry_has_the_same_headers_and_body_chunked_or_not() {
    for (method, chunked) in [("PUT", false), ("PUT", true), ("GET", true)] {
        let server = Server::statuses(&[503, 200]);
        let (proxy, payload) = (proxy(&[&server.url]).await, (0..300_000).map(|n| n as u8).collect::<Vec<_>>());
        let mut head = Request::builder().method(method).uri(&proxy.url).header("x-a", "1").header("x-a", "2");
        let mut body = whole(payload.clone());
        if chunked {
            let (mut sender, chunks) = streamed();
            sender.send_data(payload[..7].to_vec().into()).await.unwrap();
            sender.send_data(payload[7..].to_vec().into()).await.unwrap();
            (head, body) = (head.header("transfer-encoding", "chunked"), chunks);
        }
        assert_eq!(Client::http1().try_send(head, body).await.unwrap().status, 200);
        let mut seen = server.seen();
        seen.iter_mut().for_each(|seen| drop(seen.headers.remove("retry-count")));
        assert!(seen[0].body == payload && seen[1].body == payload);
        assert_eq!(seen[0].headers, seen[1].headers);
    }
}

#[tokio::test]
async fn a_body_too_large_to_replay_is_still_sent_once() {
    let server = Server::statuses(&[503, 200]);
    let answer = Client::http1().send(Request::put(&proxy(&[&server.url]).await.url), vec![7; 2 << 20]).await;
    assert_eq!((answer.status, server.count(), server.seen()[0].body.len()), (503, 1, 2 << 20));
}

#[tokio::test]
async fn timeouts_open_the_breaker_which_then_answers_by_itself() {
    let server = Server::start(|_| Reply::hang());
    let route = route(
        &server.url,
        "timeout = '200ms'\nattempts = 1\nbreaker = { min_calls = 2, open = '1h', open_max = '1h' }",
    )
    .await;
    until("the breaker opens", async || get(&route.url).await.status == 503).await;
    let (before, answer) = (server.count(), get(&route.url).await);
    assert_eq!((server.count(), &*answer.header("x-should-retry")), (before, "false"));
    assert!((3500..=3600).contains(&answer.header("retry-after").parse::<u32>().unwrap()));
    assert_eq!((&*answer.header("content-type"), &answer.json()["status"]), ("application/problem+json", &503.into()));
    route.logs("breaker opened").await;
}

#[tokio::test]
async fn calls_over_the_limit_are_refused_and_a_caller_that_leaves_frees_its_slot() {
    let server = Server::start(|seen| if seen.number == 0 { Reply::hang() } else { Reply::status(200) });
    let route = route(&server.url, "max_in_flight = 1\ntimeout = '1h'\ndeadline = '2h'").await;
    let url = route.url.clone();
    let held = tokio::spawn(async move { get(&url).await });
    until("the slot is taken", async || server.count() == 1).await;
    assert!(get(&route.url).await.header("proxy-status").ends_with("attempts=0; stop=overloaded"));
    held.abort();
    until("the slot is free", async || get(&route.url).await.status == 200).await;
}
