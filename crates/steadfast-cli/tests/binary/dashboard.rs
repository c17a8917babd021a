//! The dashboard in a real browser.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use steadfast_testkit::*;

use crate::keys::KEYED;
use crate::process::{Folder, outbound};
use crate::queues::until_there_are;

const HOSTILE: &str = "<script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">";

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_shows_a_hold_and_a_breaker_opening_and_mends_a_job_and_a_key_by_keyboard() {
    let (db, mended) = (Db::sqlite(), Arc::new(AtomicBool::new(false)));
    let is_mended = mended.clone();
    let server = Server::start(move |seen| match seen.uri.path() {
        "/hook" if is_mended.load(Relaxed) => Reply::status(200),
        "/hook" => Reply::status(410).text(HOSTILE),
        "/lost" => Reply::reset(),
        _ => Reply::status(503),
    });
    let (url, breaker) = (&server.url, "breaker = { open = '1h', open_max = '1h' }\nhold.for = '15s'");
    let rest = format!("[queue.hooks]\nurl = '{url}/hook'\n{}", outbound("api", url, breaker));
    let config = format!("admin_token = '${{TOKEN}}'\n{}\n{rest}", crate::keys::config(&db, url, "", ""));
    let (steadfast, browser) = (Folder::new().serve(&config).await, Browser::start().await);

    browser.open(&steadfast.admin("/")).await;
    browser.press("#token", "wrong\n").await;
    browser.shows("#state", "That token is wrong").await;
    browser.press("#token", &("\u{e003}".repeat(5) + "s3cret\n")).await;
    browser.shows("#outbound-api .closed", "closed").await;
    let api = steadfast.listener("outbound.api");
    let mut callers = tokio::task::JoinSet::new();
    for api in std::iter::repeat_n(api, 3) {
        callers.spawn(async move { while !get(&api).await.header("proxy-status").contains("breaker_open") {} });
    }
    browser.shows("#outbound-api .holding .open", "3").await;
    callers.join_all().await;
    browser.shows("#outbound-api .open", "open").await;

    let front = steadfast.listener("inbound.front");
    Client::http1()
        .send(http::Request::get(format!("{front}/hats?q=s3cret")).header("x-request-id", HOSTILE), "")
        .await;
    browser.shows("#calls caption", HOSTILE).await;
    browser.shows("#calls caption", "front GET /hats 503").await;
    browser.shows("#calls td:last-child", &format!("{url}: status 503")).await;
    let is_drawn = "return document.querySelector('#calls rect.fault').getBoundingClientRect().width > 0";
    assert_eq!(browser.run(is_drawn).await, true);

    post(&steadfast.admin("/v1/queues/hooks/jobs"), &[("authorization", "Bearer s3cret")], HOSTILE).await;
    browser.press("#job-1 summary", "\n").await;
    browser.shows("#job-1 pre", HOSTILE).await;
    browser.shows("#job-1 td", HOSTILE).await;
    assert_eq!(
        browser.run("return [document.title, document.querySelector('main script, main img')]").await,
        serde_json::json!(["steadfast", null])
    );
    mended.store(true, Relaxed);
    browser.press("#job-1 button", "\n").await;
    until("it is done", async || db.number("SELECT count(*) FROM steadfast_outbox WHERE state = 'done'").await == 1)
        .await;
    for (press, then) in [("pause", "Resume"), ("resume", "Pause")] {
        browser.press(&format!("[data-post$={press}]"), "\n").await;
        browser.shows("#queue-hooks button[aria-disabled=false]", then).await;
    }

    post(&(steadfast.listener("inbound.front") + "/lost"), &[("idempotency-key", "a&b=\"<i>+%"), KEYED[1]], "").await;
    browser.shows("#keys dd", "a&b=\"<i>+%").await;
    browser.press("#keys li button", "\n").await;
    browser.confirm().await;
    until("it is released", async || db.number("SELECT count(*) FROM steadfast_keys").await == 0).await;
}

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_shows_a_throttle_a_fallback_and_hedges() {
    let (main, backup) =
        (Server::start(|_| Reply::status(429).header("retry-after", "3000")), Server::statuses(&[200]));
    let settings = format!("refused_on = [429]\nthrottle = true\nhedge = true\nfallback = '{}'", backup.url);
    let (steadfast, browser) = (crate::process::route(&main.url, &settings).await, Browser::start().await);
    for _ in 0..3 {
        assert_eq!(get(&steadfast.url).await.status, 200);
    }
    browser.open(&steadfast.admin("/")).await;
    browser.shows("#outbound-api td", "(fallback 1)").await;
    browser.shows("#calls th", "attempt 1 (fallback)").await;
    let figures = "return Object.fromEntries([...document.querySelectorAll('#outbound-api dt')]
        .map(name => [name.textContent, name.nextElementSibling.textContent]))";
    let figures = browser.run(figures).await;
    let names = ["fell back", "refused over quota", "quotas throttled now", "waiting for a turn", "hedges sent"];
    assert_eq!(names.map(|name| figures[name].as_str().unwrap()), ["3", "1", "1", "0", "0"]);
}

#[tokio::test]
#[ignore = "needs Chromium; run scripts/test"]
async fn a_page_from_another_origin_can_neither_read_nor_change_anything() {
    let other = Server::start(|_| Reply::status(200).header("content-type", "text/html").text("<body>other</body>"));
    let (db, closed) = (Db::sqlite(), Port::default());
    let (steadfast, browser) =
        (Folder::new().serve(&crate::queues::config(&db, &closed.url(), "")).await, Browser::start().await);
    let (pause, live) = (steadfast.admin("/v1/queues/hooks/pause"), steadfast.admin("/dashboard"));
    let is_paused = async || get(&steadfast.admin("/v1/queues/hooks")).await.json()["paused"] == true;
    let try_both = format!(
        "await fetch('{pause}', {{ method: 'POST', mode: 'no-cors' }});
         return fetch('{live}').then(() => 'read', () => 'refused')"
    );
    browser.open(&other.url).await;
    assert_eq!(browser.run(&try_both).await, "refused");
    browser.run(&format!("document.body.innerHTML = '<form method=post action={pause}><button>'")).await;
    browser.press("button", "\n").await;
    browser.shows("body", "foreign_origin").await;
    assert!(!is_paused().await);
    until_there_are(&steadfast, "waiting", 0).await;
    assert!(get(&steadfast.admin("/")).await.header("content-security-policy").contains("frame-ancestors 'none'"));

    browser.open(&steadfast.admin("/")).await;
    assert!(browser.run(&try_both).await == "read" && is_paused().await);
}
