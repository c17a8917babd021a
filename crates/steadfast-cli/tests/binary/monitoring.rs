//! The metrics, the alert rules and the Grafana dashboard, under Prometheus itself.

use std::process::Stdio;

use serde_json::{Value, json};
use steadfast_testkit::*;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::process::{Folder, in_repository, output_of};

fn read(name: &str) -> String {
    std::fs::read_to_string(in_repository("monitoring").join(name)).unwrap()
}

#[tokio::test]
#[ignore = "needs promtool; run scripts/test"]
async fn every_alert_fires_when_it_should_and_not_before() {
    output_of(Command::new("promtool").args(["test", "rules"]).arg(in_repository("monitoring/alerts_test.yml"))).await;
    let (rules, tests) = (read("alerts.yml"), read("alerts_test.yml"));
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} has no test");
    }
}

#[tokio::test]
#[ignore = "needs Prometheus; run scripts/test"]
async fn the_watched_demo_has_every_part_and_gives_data_to_every_alert_and_grafana_panel() {
    let (folder, address) = (Folder::new(), Address::default());
    let mut demo = folder.command(&["demo", "--watch", "--admin", "0"]);
    let mut demo = demo.env("TMPDIR", folder.path("")).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(demo.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let url = line.split(' ').find(|word| word.starts_with("http://")).unwrap();
    let target = json!({ "targets": [url[7..].trim_end_matches('/')] });
    let scraping = json!({ "job_name": "steadfast", "scrape_interval": "1s", "static_configs": [target] });
    folder.write("prometheus.yml", json!({ "scrape_configs": [scraping] }).to_string());
    let mut prometheus = Command::new("prometheus");
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]);
    prometheus.arg(format!("--web.listen-address={}", address.socket_address()));
    let _prometheus = prometheus.current_dir(folder.path("")).kill_on_drop(true).spawn().unwrap();

    let parts =
        ["has 1 dead job", "keyed request is unknown", "Oldest dead messages", "Oldest collisions", "attempt 2"];
    until("all has gone wrong", async || {
        tokio::time::sleep(ms(500)).await;
        let (live, metrics) = (get(&format!("{url}dashboard")).await, get(&format!("{url}metrics")).await);
        folder.write("metrics", &metrics.body);
        parts.iter().all(|part| live.text().contains(part)) && metrics.text().contains("sink_lag")
    })
    .await;
    let metrics = std::fs::File::open(folder.path("metrics")).unwrap();
    output_of(Command::new("promtool").args(["check", "metrics"]).stdin(metrics)).await;

    let rules = read("alerts.yml");
    let words = rules.split(|it: char| !it.is_alphanumeric() && it != '_');
    let mut queries = Vec::from_iter(words.filter(|word| word.starts_with("steadfast_")).map(String::from));
    let dashboard: Value = serde_json::from_str(&read("grafana.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row") {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
            queries.push(["$instance", "$route", "$queue"].iter().fold(query, |query, name| query.replace(name, ".*")));
        }
    }
    assert!(queries.len() > 30);
    address.until_it_listens().await;
    for query in queries {
        let url =
            reqwest::Url::parse_with_params(&format!("{}/api/v1/query", address.url()), [("query", &query)]).unwrap();
        until(&format!("{query} has data"), async || {
            let answer = get(url.as_str()).await;
            assert_ne!(answer.status, 400, "{query}: {answer:?}");
            answer.status == 200 && answer.json()["data"]["result"] != json!([])
        })
        .await;
    }
}
