//! Handling an incident from the dashboard, in Chromium and Firefox, on a wide screen and a narrow one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use steadfast_testkit::*;

use crate::job_actions::{listed, run};
use crate::process::{Folder, Steadfast, outbound};
use crate::queues::{add, until_there_are};

// A browser takes long to start, so one test goes through all of the pages.
in_every_browser!(an_operator_sees_what_is_wrong_finds_its_cause_and_mends_it);

async fn an_operator_sees_what_is_wrong_finds_its_cause_and_mends_it(browser: Browser) {
    let (db, folder, mended) = (Db::sqlite(), Folder::new(), Arc::new(AtomicBool::new(false)));
    let is_mended = mended.clone();
    let server = Server::start(move |seen| match seen.uri.path() {
        "/hook" if !is_mended.load(Relaxed) => Reply::status(422).text("no such order"),
        "/hook" | "/well" => Reply::status(200),
        "/lost" => Reply::reset(),
        _ => Reply::status(503).text("down for repairs"),
    });
    let url = &server.url;
    let queues = format!("[queue.hooks]\nurl = '{url}/hook'\nallow_private = true\n[queue.sync]\nurl = '{url}/sync'");
    let config =
        format!("{}\n{queues}\n{}", crate::keys::config(&db, url, "", ""), outbound("api", url, "attempts = 1"));
    let steadfast = folder.serve(&config).await;
    let jobs =
        Vec::from_iter((1..=200).map(|n| format!("('hooks', 'webhook-for-order-number-{n}-of-the-shop')"))).join(", ");
    db.execute(&format!("INSERT INTO steadfast_outbox (queue, idempotency_key) VALUES {jobs}, ('sync', NULL)")).await;
    for number in 1..=32 {
        let key = format!("a-long-key-for-charge-number-{number:02}");
        post(&(steadfast.listener("inbound.front") + "/lost"), &[("idempotency-key", &key), crate::keys::KEYED[1]], "")
            .await;
    }
    run(&folder, &format!("destinations set acme --url {url}/hook --events order.*")).await;
    until_there_are(&steadfast, "dead", 200).await;
    let api = steadfast.listener("outbound.api");
    let calls = tokio::spawn(async move {
        for path in ["/well", "/well", "/well", "/fails"].into_iter().cycle() {
            get(&format!("{api}{path}")).await;
            tokio::time::sleep(ms(50)).await;
        }
    });

    browser.open(&steadfast.admin("/")).await;
    what_is_wrong_is_at_the_top(&browser).await;
    mended.store(true, Relaxed);
    one_job_is_found_and_redriven_alone(&browser, &steadfast).await;
    a_pause_and_a_release_move_nothing(&browser, &steadfast).await;
    assert_eq!(browser.unreadable_texts().await, json!([]));
    calls.abort();
    stale_figures_look_stale(&browser, &steadfast).await;

    run(&folder, "simulate quota --duration 2s --out report.html").await;
    browser.open(&format!("file://{}", folder.path("report.html").display())).await;
    browser.shows("p", "The best strategy").await;
    assert_eq!(browser.run("return document.documentElement.scrollWidth <= innerWidth").await, true);
}

async fn what_is_wrong_is_at_the_top(browser: &Browser) {
    for (card, text) in [
        ("outbound-api", "of its calls failed"),
        ("outbound-api", "status 503"),
        ("queue-sync", "status 503: down for repairs"),
        ("queue-sync", ", since 20"),
        ("queue-hooks", "200 dead jobs"),
        ("keys", "32 keyed requests"),
    ] {
        browser.shows(&format!("main > :first-child p:has([href='#{card}'])"), text).await;
    }
    browser.shows("#outbound-api .head .bad", "failing").await;
    browser.shows("#queue-sync .head .bad", "failing").await;
}

/// Where these elements are on the screen.
async fn layout(browser: &Browser, selector: &str) -> Value {
    let place = "(it) => { const { x, y } = it.getBoundingClientRect(); return [x, y].map((at) => Math.round(at)); }";
    browser.run(&format!("return [...document.querySelectorAll({selector:?})].flatMap({place})")).await
}

/// A scroll goes by whole pixels, so it may be one off.
#[track_caller]
fn assert_still(before: &Value, after: &Value) {
    let numbers = |layout: &Value| Vec::from_iter(layout.as_array().unwrap().iter().map(|it| it.as_i64().unwrap()));
    let (before, after) = (numbers(before), numbers(after));
    let is_still =
        before.len() == after.len() && before.iter().zip(&after).all(|(one, other)| one.abs_diff(*other) <= 2);
    assert!(is_still && !before.is_empty(), "{before:?} {after:?}");
}

async fn one_job_is_found_and_redriven_alone(browser: &Browser, steadfast: &Steadfast) {
    for text in ["webhook-for-order-number-200-of", "422", " UTC", "no such order"] {
        browser.shows("#job-200", text).await;
    }
    browser.click("#jobs-hooks [data-turn=next]", 1, ms(0)).await;
    browser.shows("#job-181", "dead").await;
    browser.press("#jobs-hooks input", "NUMBER-4\n").await;
    browser.shows("#job-40", "dead").await;
    browser.click("#job-48 summary", 1, ms(0)).await;
    browser.shows("#job-48 td", "no such order").await;

    browser.click("#job-47 dt", 1, ms(0)).await;
    browser.run("document.querySelector('#job-47').scrollIntoView({ block: 'center' })").await;
    let before = layout(browser, "#jobs-hooks li").await;
    browser.click("#job-47 button", 2, ms(150)).await;
    browser.shows("#notice", "Job 47 of hooks was redriven.").await;
    browser.shows("#job-47 dd", "done").await;
    assert_still(&before, &layout(browser, "#jobs-hooks li").await);
    let kept = "return [document.activeElement.ariaLabel, document.querySelector('#job-48 details').open]";
    assert_eq!(browser.run(kept).await, json!(["Send job 47 again", true]));
    assert_eq!(listed(steadfast, "state=dead&limit=1000", "id").await.len(), 199);
}

async fn a_pause_and_a_release_move_nothing(browser: &Browser, steadfast: &Steadfast) {
    browser.click("#queue-hooks h3", 1, ms(0)).await;
    browser.run("document.querySelector('#queue-hooks').scrollIntoView()").await;
    let before = layout(browser, "#queue-hooks button").await;
    browser.click("#queue-hooks [data-post$=pause]", 2, ms(400)).await;
    browser.shows("#notice", "The queue hooks is paused.").await;
    browser.shows("#incidents", "Paused: the queue hooks").await;
    assert_still(&before, &layout(browser, "#queue-hooks button").await);
    assert_eq!(get(&steadfast.admin("/v1/queues/hooks")).await.json()["paused"], true);

    add(steadfast, "?event_type=order.paid", &[], "").await;
    browser.shows("#destination-acme", "waiting1").await;
    browser.click("#destination-acme [data-post$=test]", 1, ms(0)).await;
    browser.shows("#notice", "The destination acme took the test event.").await;

    browser.press("#key-list input", "number-32\n").await;
    browser.shows("#key-list li:first-of-type", "number-32").await;
    browser.press("#key-list li button", "\n").await;
    browser.confirm().await;
    browser.shows("#notice", "The key a-long-key-for-charge-number-32 was released").await;
    browser.shows("#key-list .gone", "no longer in the store").await;
}

async fn stale_figures_look_stale(browser: &Browser, steadfast: &Steadfast) {
    let looks_stale = "scrollTo(0, 5000);
        const { top, bottom } = document.querySelector('#state').getBoundingClientRect();
        return scrollY > 0 && top >= 0 && bottom <= innerHeight && getComputedStyle(document.querySelector('main')).opacity < 1";
    steadfast.signal("STOP").await;
    // The page's clock stops five seconds after the last moment at which an answer could have come.
    until("no answer is on its way", async || browser.run(IS_HANGING).await == true).await;
    browser.run("const [now, end] = [Date.now, Date.now() + 5000]; window.Date.now = () => Math.min(now(), end)").await;
    browser.shows("#state", "Stale").await;
    assert_eq!(browser.run(looks_stale).await, true);
    steadfast.signal("CONT").await;
    browser.shows("#state", "Live").await;
}

const IS_HANGING: &str = "return fetch('livez', { signal: AbortSignal.timeout(1000) }).then(() => false, () => true)";

#[tokio::test]
async fn a_queue_is_flagged_for_as_long_as_a_retry_is_awaited() {
    let (db, server) = (Db::sqlite(), Server::start(|_| Reply::status(503).header("retry-after", "3600")));
    let steadfast = Folder::new().serve(&crate::queues::config(&db, &server.url, "")).await;
    let top_has = async |text: &str| {
        until(text, async || {
            tokio::time::sleep(ms(200)).await;
            get(&steadfast.admin("/dashboard")).await.text().contains(text)
        })
        .await;
    };
    for query in ["", "?delay=1h"] {
        add(&steadfast, query, &[], "").await;
    }
    top_has("hooks is failing: its jobs wait to be tried again").await;
    post(&steadfast.admin("/v1/queues/hooks/cancel?id=1"), &[], "").await;
    top_has("Nothing is wrong").await;

    let outage = db.outage().await;
    top_has("takes no writes</a>, since 20").await;
    outage.end().await;
    top_has("Nothing is wrong").await;
}
