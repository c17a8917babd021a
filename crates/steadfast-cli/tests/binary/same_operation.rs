//! When two requests under one key are one operation, and when a key is free again. On both databases.

use steadfast_testkit::*;

use crate::keys::{KEYED, front};
use crate::process::{output_of, python, route};

on_both!(
    json_is_the_same_in_any_order_and_spacing_but_not_with_any_other_value,
    an_upload_is_the_same_under_a_new_boundary,
    a_request_that_is_redirected_runs_once,
    a_service_can_free_the_key_for_one_answer
);

const CLIENTS: &str = "crates/steadfast-cli/tests/clients.py";

async fn json_is_the_same_in_any_order_and_spacing_but_not_with_any_other_value(db: Db) {
    let service = Server::statuses(&[201]);
    let (front, headers) =
        (front(&db, &service.url, "", "").await, [KEYED[0], KEYED[1], ("content-type", "application/json")]);
    let send =
        async |path: &str, body: &'static str| post(&format!("{}{path}", front.url), &headers, body).await.status;
    let (first, respelt) = (
        r#"{"id":100000000000000000001,"to":["é",2]}"#,
        "{\n  \"to\": [\"\\u00e9\", 2],\n  \"id\": 100000000000000000001\n}\n",
    );
    assert_eq!([send("/", first).await, send("/", respelt).await, send("/?a", respelt).await], [201, 201, 422]);
    for other in [r#"{"id":100000000000000000002,"to":["é",2]}"#, r#"{"id":100000000000000000001,"to":[2,"é"]}"#, "{"]
    {
        assert_eq!(send("/", other).await, 422, "{other}");
    }
    // An earlier release that gives an expired key to another request changes its fingerprint, and nothing else.
    db.execute("CREATE TABLE before AS SELECT fingerprint FROM steadfast_keys; UPDATE steadfast_keys SET fingerprint = canonical").await;
    assert_eq!(send("/", respelt).await, 422);
    // A key that an earlier release has stored is known by its bytes alone.
    db.execute("UPDATE steadfast_keys SET fingerprint = (SELECT fingerprint FROM before), canonical = NULL").await;
    assert_eq!((send("/", first).await, send("/", respelt).await, service.count()), (201, 422, 1));
}

async fn an_upload_is_the_same_under_a_new_boundary(db: Db) {
    let service = Server::statuses(&[201]);
    let front = front(&db, &service.url, "", "").await;
    let said = output_of(python(CLIENTS).args(["upload_twice", &front.url])).await;
    assert_eq!((&*said, service.count()), ("201 first\n201 true\n422 first", 1));
}

async fn a_request_that_is_redirected_runs_once(db: Db) {
    let service = Server::start(|seen| match seen.uri.path() {
        "/old" => Reply::status(308).header("location", "/orders"),
        "/orders" => Reply::status(307).header("location", "/orders/"),
        _ => Reply::status(201).text("placed"),
    });
    let front = front(&db, &service.url, "", "").await;
    let follow = async || output_of(python(CLIENTS).args(["follow", &format!("{}/old", front.url)])).await;
    for _ in 0..2 {
        assert_eq!(follow().await, format!("201 {}/orders/ placed", front.url));
    }
    assert_eq!(Vec::from_iter(service.seen().iter().map(|seen| seen.uri.path())), ["/old", "/orders", "/orders/"]);

    let follower = Server::start(|_| Reply::status(307).header("location", "http://leader.test/orders/"));
    let follower = crate::keys::front(&db, &follower.url, "", "").await;
    for (front, status) in [(&follower, 307), (&front, 201), (&follower, 201)] {
        assert_eq!(post(&format!("{}/orders/", front.url), KEYED, "").await.status, status);
    }
}

async fn a_service_can_free_the_key_for_one_answer(db: Db) {
    let service = Server::start(|seen| {
        let (status, word) = [(503, "true"), (400, "True"), (400, "false"), (503, "true")][seen.number];
        Reply::status(status).header("steadfast-release-key", word)
    });
    let front = front(&db, &service.url, "", "").await;
    for (body, status, replayed) in [("a", 503, ""), ("a", 400, ""), ("b", 400, ""), ("b", 400, "true")] {
        let answer = post(&front.url, KEYED, body).await;
        assert_eq!((answer.status, &*answer.header("idempotent-replayed")), (status, replayed));
        assert_eq!(answer.header("steadfast-release-key"), "");
    }
    assert_eq!(post(&route(&service.url, "").await.url, &[], "").await.header("steadfast-release-key"), "");
}
