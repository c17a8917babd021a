//! The manual's recipes, with local servers in place of the examples' hosts.

use steadfast_testkit::*;

use crate::docs::block;
use crate::job_actions::{listed, run};
use crate::process::{Folder, Steadfast, in_repository, output_of, python};
use crate::queues::until_there_are;

async fn cook(host: &str, service: &Server, more: (&str, &str)) -> Steadfast {
    let recipe = block("recipes.md", "toml", host).replace(more.0, more.1).replace(host, &service.url);
    Folder::new().serve(&recipe).await
}

#[tokio::test]
async fn a_completion_is_retried_only_when_it_was_refused() {
    let service = Server::statuses(&[529, 500]);
    let llm = cook("https://llm.example", &service, ("7070", "0")).await;
    assert_eq!(post(&format!("{}/messages", llm.url), &[("x-api-key", "k")], "{}").await.status, 500);
    assert_eq!(service.headers("x-api-key"), ["k", "k"]);
    assert_eq!(service.seen()[0].uri, "/v1/messages");
}

/// How many of so many calls succeed with a provider's own SDK, whose retries are off.
async fn successes(sdk: &str, through: &Steadfast, calls: u32) -> u32 {
    let arguments = [sdk, &through.url, "0", &calls.to_string()];
    let printed = output_of(python("crates/steadfast-cli/tests/sdks.py").args(arguments)).await;
    printed.split_once(' ').unwrap().0.parse().unwrap()
}

#[tokio::test]
#[ignore = "needs the SDKs; run scripts/test"]
async fn the_real_sdks_get_a_burst_through_their_providers_quotas() {
    for (sdk, host, dialect) in [
        ("openai", "https://llm.example", Dialect::OpenAi),
        ("anthropic", "https://api.anthropic.com", Dialect::Anthropic),
        ("stripe", "https://payments.example", Dialect::Stripe),
    ] {
        let api = MeteredApi::start(dialect, 20);
        let steadfast = cook(host, &api.server, ("7070", "0")).await;
        assert_eq!(successes(sdk, &steadfast, 60).await, 60, "{sdk}");
        assert_eq!(api.server.count() - api.refused(), 60);
        assert!(api.server.seen().iter().all(|seen| format!("{:?}", seen.headers).contains("sk-s3cret")));
    }
}

#[tokio::test]
#[ignore = "needs the SDKs; run scripts/test"]
async fn the_real_openai_sdk_reaches_the_second_provider_with_that_ones_key() {
    let (away, backup) = (Port::default(), MeteredApi::start(Dialect::OpenAi, 20));
    let recipe = block("recipes.md", "toml", "https://first.example").replace("https://first.example", &away.url());
    let recipe = recipe.replace("https://second.example", &backup.server.url).replace("7070", "0");
    assert_eq!(successes("openai", &Folder::new().serve(&recipe).await, 30).await, 30);
    assert!(backup.server.headers("authorization").iter().all(|key| key == "Bearer sk-backup"));
}

#[tokio::test]
async fn a_search_that_uses_up_its_quota_holds_back_no_other_call() {
    let service = Server::start(|seen| {
        let left = if seen.uri.path().starts_with("/search") { "0" } else { "4999" };
        Reply::status(200).header("x-ratelimit-remaining", left).header("x-ratelimit-reset", "600")
    });
    let shared = Address::default();
    let github = cook("https://api.github.com", &service, ("7070", &shared.socket_address().port().to_string())).await;
    for (path, status) in [("/search/code", 200), ("/user", 200), ("/search/code", 429), ("/user", 200)] {
        assert_eq!(get(&format!("{}{path}", github.url)).await.status, status, "{path}");
    }
}

#[tokio::test]
async fn a_charge_whose_answer_is_lost_is_repeated_only_under_a_key() {
    let service =
        Server::start(|seen| if seen.header("retry-count") == "0" { Reply::reset() } else { Reply::status(201) });
    let payments = cook("https://payments.example", &service, ("7070", "0")).await;
    assert_eq!(post(&payments.url, &[("idempotency-key", "charge-order-42")], "").await.status, 201);
    assert_eq!(post(&payments.url, &[], "").await.status, 502);
    assert_eq!(service.count(), 3);
}

#[tokio::test]
async fn an_order_sent_twice_reaches_the_service_once() {
    let service = Server::statuses(&[201]);
    let orders = cook("http://127.0.0.1:8000", &service, ("7080", "0")).await;
    for _ in 0..2 {
        assert_eq!(post(&orders.url, &[("idempotency-key", "1"), ("x-account-id", "7")], "").await.status, 201);
    }
    assert_eq!(service.count(), 1);
}

#[tokio::test]
async fn a_paid_order_sends_a_signed_webhook() {
    let (service, db) = (Server::statuses(&[200]), Db::sqlite());
    let _hooks = cook("https://partner.example", &service, ("sqlite://shop.db", &db.url)).await;
    db.execute("CREATE TABLE orders (id INTEGER, state TEXT)").await;
    db.execute(&block("recipes.md", "sql", "steadfast_outbox")).await;
    until("it is delivered", async || service.count() == 1).await;
    assert_eq!(service.seen()[0].body, r#"{"paid": 42}"#);
    assert!(service.headers("webhook-signature")[0].starts_with("v1,"));
}

#[tokio::test]
async fn an_application_that_reads_and_then_writes_never_finds_sqlite_locked() {
    let (service, db) = (Server::statuses(&[200]), Db::sqlite());
    let _hooks = cook("https://partner.example", &service, ("sqlite://shop.db", &db.url)).await;
    let mut application = db.session("PRAGMA busy_timeout = 60000; CREATE TABLE orders (id INTEGER, state TEXT)").await;
    let recipe = block("recipes.md", "sql", "steadfast_outbox");
    let (reading, writing) = recipe.split_at(recipe.find("UPDATE").unwrap());
    for _ in 0..100 {
        application.execute(reading).await;
        tokio::time::sleep(ms(3)).await;
        application.execute(writing).await;
        tokio::time::sleep(ms(10)).await;
    }
    until("all are delivered", async || service.count() == 100).await;
}

#[tokio::test]
async fn a_customers_webhook_is_retried_after_every_answer_but_410() {
    let (customer, db, folder) = (Server::statuses(&[200, 302, 400, 404, 422, 410]), Db::sqlite(), Folder::new());
    let recipe = block("webhooks.md", "toml", "retry_on").replace("sqlite://shop.db", &db.url);
    let worker = folder.serve(&format!("{recipe}allow_private = true\nbackoff.base = '1ms'")).await;
    for line in block("webhooks.md", "sh", "destinations set").replace("https://acme.example", &customer.url).lines() {
        let (code, text) = run(&folder, &line.replace("steadfast ", "").replace('\'', "")).await;
        assert_eq!(code, 0, "{line}: {text}");
    }
    db.execute(&block("webhooks.md", "sql", "INSERT")).await;
    until_there_are(&worker, "dead", 1).await;
    assert_eq!(customer.count(), 6);
}

#[tokio::test]
async fn the_everyday_tasks_work_as_the_manual_writes_them() {
    let (customer, db, folder) = (Server::statuses(&[200]), Db::sqlite(), Folder::new());
    let worker = folder.serve(&crate::queues::config(&db, &customer.url, "")).await;
    let keys = ["WEBHOOK_ID", "a", "b", "c", "reminder-42", "reminder-43", "d"];
    for key in keys {
        run(&folder, &format!("jobs add hooks {{}} --key {key} --delay 1h")).await;
    }
    db.execute(&block("jobs.md", "sql", "DELETE")).await;
    assert_eq!(listed(&worker, "search=reminder", "due_at").await, ["2030-03-01T09:00:00Z"]);
    let page = std::fs::read_to_string(in_repository("docs/jobs.md")).unwrap();
    let commands = Vec::from_iter(page.split('`').filter_map(|code| code.strip_prefix("steadfast ")));
    assert!(commands.len() > 5);
    for command in commands {
        db.execute("INSERT OR REPLACE INTO steadfast_outbox (id, queue, run_at) VALUES (7, 'hooks', '2999-01-01')")
            .await;
        let (code, text) = run(&folder, command).await;
        assert_eq!(code, 0, "{command}: {text}");
    }
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn a_reading_becomes_a_row() {
    let (kafka, db) = (Kafka::start(1).await, Db::sqlite());
    crate::sinks::create_vitals(&db).await;
    kafka.send([reading(0)]).await;
    let recipe = block("recipes.md", "toml", "[sink").replace("localhost:9092", &kafka.brokers);
    let recipe = recipe.replace("topic = \"vitals\"", &format!("topic = '{}'", kafka.topic));
    let _sink = Folder::new().serve(&format!("store = '{}'\n{recipe}", db.url)).await;
    until("it has its row", async || db.number("SELECT count(*) FROM vitals").await == 1).await;
}
