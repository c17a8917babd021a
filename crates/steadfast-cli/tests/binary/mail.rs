//! Delivery by SMTP: to Postfix, to a server that demands a login, and to one that fails as it is told to.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use serde_json::Value;
use steadfast_testkit::*;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use crate::process::{Folder, Steadfast, python};
use crate::queues::{add, config, dead, job, until_a_receiver_has_a_problem, until_there_are};

on_both!(each_recipient_gets_the_mail_once_whatever_the_others_do);

fn mail(to: &str) -> String {
    format!("From: shop@mail.test\nTo: {to}\nSubject: hi\n\nhello\n")
}

async fn worker(url: &str, settings: &str) -> (Steadfast, Db) {
    let db = Db::sqlite();
    (Folder::new().serve(&config(&db, url, settings)).await, db)
}

#[tokio::test]
#[ignore = "needs Postfix; run scripts/test"]
async fn postfix_takes_groups_and_long_lists_and_the_job_names_whom_it_refused() {
    let postfix = Postfix::start().await;
    let (worker, _db) = worker(&postfix.url, "").await;
    let head =
        "From: Zoë <shop@mail.test>\nTo: Team: one@mail.test, gone@mail.test, Two <two@mail.test>;\nCc: nobody:;\n";
    let body = "\n.\n..dots\ngrüße\n\n";
    add(&worker, "", &[], format!("{head}Bcc: three@mail.test, one@mail.test\n{body}")).await;
    add(&worker, "", &[], mail("gone@mail.test")).await;
    add(&worker, "", &[], mail("one@mail.test") + &"too large\n".repeat(20_000)).await;
    add(&worker, "", &[], mail("one@elsewhere.test")).await;
    until_there_are(&worker, "done", 1).await;
    until_there_are(&worker, "dead", 3).await;

    assert!(job(&worker, 1).await["reason"].as_str().unwrap().starts_with("not delivered to gone@mail.test: 550"));
    assert_eq!(Vec::from_iter(dead(&worker).await.iter().map(|job| job["status"].clone())), [550, 552, 554]);
    for name in ["one", "two", "three"] {
        until("it is in the mailbox", async || !postfix.mailbox(name).is_empty()).await;
        let mailbox = postfix.mailbox(name);
        assert!(mailbox.len() == 1 && mailbox[0].ends_with(&format!("{head}{body}")), "{mailbox:?}");
        assert!(mailbox[0].contains("using TLS"), "{mailbox:?}");
    }
}

#[tokio::test]
#[ignore = "needs Postfix; run scripts/test"]
async fn required_tls_waits_for_a_private_certificate_until_it_is_listed() {
    let (postfix, db) = (Postfix::start().await, Db::sqlite());
    let url = format!("{}?tls=required", postfix.url);
    let folder = Folder::new();
    folder.write_certificates(&Authority::default());
    for settings in ["attempts = 1", "attempts = 1\ntls = { ca = 'ca.pem' }"] {
        let mut worker = folder.serve(&config(&db, &url, settings)).await;
        add(&worker, "", &[], mail("one@mail.test")).await;
        until_a_receiver_has_a_problem(&worker, "tls.ca").await;
        worker.signal("TERM").await;
        worker.exit_code().await;
    }
    assert!(postfix.mailbox("one").is_empty());
    let _worker =
        folder.serve(&config(&db, &url, &format!("tls = {{ ca = '{}' }}", postfix.certificate().display()))).await;
    until("both are in the mailbox", async || postfix.mailbox("one").len() == 2).await;
}

#[tokio::test]
async fn no_job_dies_of_a_relay_that_refuses_them_all_for_a_while() {
    let refusals: [(&[&str], &[u8]); 10] = [
        (&["greeting"], b"554 no service"),
        (&["greeting"], b"421 busy"),
        (&["greeting"], b"HTTP/1.1 400 Bad Request"),
        (&["EHLO", "HELO"], b"502 not implemented"),
        (&["MAIL"], b"530 5.7.0 log in first"),
        (&["MAIL"], b"550 5.7.1 sender blocked"),
        (&["RCPT"], b"554 5.7.1 relay access denied"),
        (&["RCPT"], b"454 4.7.1 relay access denied"),
        (&["RCPT"], b"550 5.1.8 sender address rejected"),
        (&["DATA"], b"554 5.7.0 over quota"),
    ];
    for (steps, refusal) in refusals {
        let is_broken = Arc::new(AtomicBool::new(true));
        let broken = is_broken.clone();
        let relay = FaultyRelay::start(move |command| {
            (broken.load(Relaxed) && steps.iter().any(|step| command.starts_with(step))).then_some((ms(0), refusal))
        });
        let (worker, db) = worker(&relay.url, "attempts = 1\non_unknown = 'dead'").await;
        let rows = vec![format!("('hooks', '{}')", mail("one@mail.test")); 30].join(",");
        db.execute(&format!("INSERT INTO steadfast_outbox (queue, payload) VALUES {rows}")).await;
        until_a_receiver_has_a_problem(&worker, "").await;
        is_broken.store(false, Relaxed);
        until_there_are(&worker, "done", 30).await;
        assert_eq!(relay.received().len(), 30, "{steps:?}");
    }
}

#[tokio::test]
async fn a_relay_that_knows_only_helo_gets_its_mail() {
    let relay = FaultyRelay::start(|command| command.starts_with("EHLO").then_some((ms(0), b"500 what?")));
    let (worker, _db) = worker(&relay.url, "").await;
    add(&worker, "", &[], mail("one@mail.test")).await;
    until_there_are(&worker, "done", 1).await;
}

#[tokio::test]
async fn a_final_reply_counts_however_late_or_oddly_it_is_written() {
    let replies: [(u64, &[u8]); 4] =
        [(16_000, b"250 at last"), (0, b"250 re\xe7u"), (0, b"250"), (0, b"250-one\n250 two")];
    let next = AtomicU32::new(0);
    let relay = FaultyRelay::start(move |command| {
        (command == ".")
            .then(|| replies[next.fetch_add(1, Relaxed) as usize % 4])
            .map(|(delay, reply)| (ms(delay), reply))
    });
    let (worker, _db) = worker(&relay.url, "").await;
    for _ in replies {
        add(&worker, "", &[], mail("one@mail.test")).await;
    }
    until_there_are(&worker, "done", 4).await;
    assert_eq!(relay.received().len(), 4);
}

#[tokio::test]
async fn only_a_connection_lost_after_the_final_dot_is_unknown() {
    for (step, state) in [("RCPT", "done"), ("DATA", "done"), (".", "dead")] {
        let has_failed = AtomicBool::new(false);
        let relay = FaultyRelay::start(move |command| {
            (command.starts_with(step) && !has_failed.swap(true, Relaxed)).then_some((ms(0), b""))
        });
        let (worker, _db) = worker(&relay.url, "on_unknown = 'dead'").await;
        add(&worker, "", &[], mail("one@mail.test")).await;
        until_there_are(&worker, state, 1).await;
        assert_eq!(relay.received().len(), 1, "{step}");
    }
}

async fn each_recipient_gets_the_mail_once_whatever_the_others_do(db: Db) {
    let is_full = Arc::new(AtomicBool::new(true));
    let full = is_full.clone();
    let relay = FaultyRelay::start(move |command| match command {
        "RCPT TO:<gone@mail.test>" => Some((ms(0), b"550 no such user")),
        "RCPT TO:<full@mail.test>" if full.load(Relaxed) => Some((ms(0), b"452 4.2.2 over quota")),
        _ => None,
    });
    let worker = Folder::new().serve(&config(&db, &relay.url, "attempts = 2")).await;
    add(&worker, "", &[], mail("one@mail.test, full@mail.test, gone@mail.test, two@mail.test")).await;
    until_there_are(&worker, "dead", 1).await;
    assert_eq!(relay.received(), ["one@mail.test", "two@mail.test"]);
    assert!(job(&worker, 1).await["attempts"][0]["answer"].as_str().unwrap().contains("full@mail.test"));
    is_full.store(false, Relaxed);
    post(&worker.admin("/v1/queues/hooks/redrive"), &[], "").await;
    until_there_are(&worker, "done", 1).await;
    assert_eq!(relay.received(), ["one@mail.test", "two@mail.test", "full@mail.test"]);
    assert_eq!(job(&worker, 1).await["reason"], "not delivered to gone@mail.test: 550 no such user");
}

/// Starts `smtp_server.py`, and gives its port and its further lines.
async fn server_with_login(folder: &Folder) -> (Child, String, Lines<BufReader<ChildStdout>>) {
    folder.write_certificates(&Authority::default());
    let mut command = python("crates/steadfast-cli/tests/smtp_server.py");
    let mut server = command.current_dir(folder.path("")).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    (server, lines.next_line().await.unwrap().unwrap(), lines)
}

#[tokio::test]
#[ignore = "needs an SMTP server; run scripts/test"]
async fn an_email_waits_for_the_right_password_and_is_retried_on_a_4xx_as_the_same_message() {
    let (folder, db) = (Folder::new(), Db::sqlite());
    let (_server, port, mut lines) = server_with_login(&folder).await;
    let with = |password| {
        config(&db, &format!("smtp://me:{password}@127.0.0.1:{port}"), "attempts = 2\ntls = { ca = 'ca.pem' }")
    };
    let mut refused = folder.serve(&with("s3cret")).await;
    let message = "From: Shop <shop@a.test>\nTo: one@a.test\nBcc: two@a.test,\n three@a.test\nSubject: hi\n\n.\nbye\n";
    for payload in [message, "From: shop@a.test\r\nTo: nobody@a.test\r\n\r\nhi", "Subject: to no one\n\nhi"] {
        add(&refused, "", &[], payload).await;
    }
    until_a_receiver_has_a_problem(&refused, "535").await;
    refused.signal("TERM").await;
    assert!(refused.exit_code().await == Some(0) && !refused.log().contains("s3cret"));

    let worker = folder.serve(&with("p%40ss")).await;
    until_there_are(&worker, "done", 1).await;
    until_there_are(&worker, "dead", 2).await;
    let (first, second) = (lines.next_line().await.unwrap().unwrap(), lines.next_line().await.unwrap().unwrap());
    let message: Value = serde_json::from_str(&first).unwrap();
    assert_eq!((first, &message["to"]), (second, &serde_json::json!(["one@a.test", "two@a.test", "three@a.test"])));
    let text = message["text"].as_str().unwrap();
    assert!(
        text.starts_with("Message-ID: <") && text.ends_with("To: one@a.test\r\nSubject: hi\r\n\r\n.\r\nbye\r\n"),
        "{text:?}"
    );
    assert_eq!(dead(&worker).await[0]["status"], 550);
}
