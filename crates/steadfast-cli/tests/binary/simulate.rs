//! The simulator: against published figures, against the real proxy, and on bad input.

use std::sync::Mutex;

use http::Request;
use serde_json::Value;
use steadfast_testkit::*;

use crate::process::{Folder, outbound};
use crate::under_load::share_ok;

async fn rows(folder: &Folder, args: &str) -> Vec<Value> {
    let args: Vec<_> = ["simulate", "--json"].into_iter().chain(args.split(' ')).collect();
    folder.run(&args).await.json()["rows"].as_array().unwrap().clone()
}

/// The figure in the last row of this strategy.
fn figure(rows: &[Value], strategy: &str, name: &str) -> f64 {
    rows.iter().rfind(|row| row["strategy"] == strategy).unwrap()[name].as_f64().unwrap_or(f64::INFINITY)
}

#[tokio::test]
async fn contention_agrees_with_the_reference_model() {
    let rows = rows(&Folder::new(), "contention").await;
    for (strategy, calls, ms) in
        [("none", 2424, 2029), ("exponential", 1858, 63_506), ("full", 876, 4909), ("decorrelated", 1003, 4234)]
    {
        let error = |name, reference| (figure(&rows, strategy, name) / f64::from(reference) - 1.0).abs();
        assert!(error("calls", calls) <= 0.03 && error("ms", ms) <= 0.08, "{rows:?}");
    }
}

#[tokio::test]
async fn limits_fallbacks_and_hedges_show_what_they_are_for() {
    let folder = Folder::new();
    let own = async |args, name| figure(&rows(&folder, args).await, "steadfast", name);
    let (quota, failover, tail) =
        (rows(&folder, "quota").await, rows(&folder, "failover").await, rows(&folder, "tail").await);
    assert!(figure(&quota, "full", "success") < 0.9 && figure(&quota, "steadfast", "success") == 1.0, "{quota:?}");
    assert!(figure(&quota, "steadfast", "over_quota") < 20.0, "{quota:?}");
    assert_eq!(own("quota --throttle false --limit 20/s", "over_quota").await, 0.0);
    assert_eq!((figure(&failover, "steadfast", "success"), own("failover --hops 3", "success").await), (1.0, 1.0));
    assert!(own("failover --fallback false", "success").await < 0.7);
    assert!(figure(&tail, "full", "p99_ms") > 999.0 && figure(&tail, "steadfast", "p99_ms") < 50.0, "{tail:?}");
    assert!(figure(&tail, "steadfast", "load") < 1.05 && own("tail --endpoints 1", "hedges").await == 0.0);
    for trouble in
        ["outage", "brownout", "overload --fault 0s..60s,capacity=200/s", "restart", "overload --rate 1500/s"]
    {
        let load =
            async |more| figure(&rows(&folder, &format!("{trouble} --endpoints 2{more}")).await, "steadfast", "load");
        let plain = load("").await;
        assert!(load(" --hedge p95").await < plain * 1.005 && load(" --hedge 20ms").await < plain * 1.005, "{trouble}");
    }
}

#[tokio::test]
async fn each_scenario_shows_what_it_says() {
    let folder = Folder::new();
    let (herd, chain, overload) =
        (rows(&folder, "herd").await, rows(&folder, "chain").await, rows(&folder, "overload").await);
    assert!(figure(&herd, "exponential", "success") < 0.6 && figure(&herd, "full", "success") > 0.99, "{herd:?}");
    assert!(figure(&chain, "full", "load") > 240.0 && figure(&chain, "steadfast", "load") < 0.3, "{chain:?}");
    let recovery = |strategy| figure(&overload, strategy, "recover_ms");
    assert!(recovery("full").is_infinite() && recovery("steadfast") < 2000.0, "{overload:?}");
    for args in
        ["restart", "restart --hops 3 --rate 2000/s", "restart --rate 2/s --fault 4s..6s", "restart --endpoints 5"]
    {
        let restart = rows(&folder, args).await;
        assert!(
            figure(&restart, "full", "success") < 0.995 && figure(&restart, "steadfast", "success") == 1.0,
            "{restart:?}"
        );
    }
    let goodput = async |guard| {
        let args = format!(
            "overload --capacity 50/s --rate 500/s --fault 0s..1s,errors=0 --strategy steadfast --guard {guard}"
        );
        figure(&rows(&folder, &args).await, "steadfast", "success") * 10.0
    };
    assert!(goodput("auto").await > 0.9 && goodput("100").await < 0.2);
    let failover = rows(&folder, "outage --endpoints 3 --fault 20s..40s,endpoints=1").await;
    assert!(figure(&failover, "none", "success") < 0.9 && figure(&failover, "steadfast", "success") == 1.0);
}

#[tokio::test]
async fn the_terminal_the_page_and_the_json_have_the_same_conclusion() {
    let folder = Folder::new();
    let json = folder.run(&["simulate", "restart", "--json"]).await.json();
    assert_eq!(json["conclusion"]["best"][0], "steadfast");
    let summary = json["conclusion"]["summary"].as_str().unwrap();
    let terminal = folder.run(&["simulate", "restart", "--out", "restart.html"]).await.out;
    for report in [terminal, std::fs::read_to_string(folder.path("restart.html")).unwrap()] {
        for text in [summary, "Where steadfast loses", "Retries at once.", "The share of calls that succeeded"] {
            assert!(report.contains(text), "{text} is not in {report}");
        }
    }
}

#[tokio::test]
async fn the_flag_that_a_brownout_suggests_puts_steadfast_ahead_of_immediate_retries() {
    let folder = Folder::new();
    let json = folder.run(&["simulate", "brownout", "--json"]).await.json();
    let flag = json["conclusion"]["free_load"]["text"].as_str().unwrap().split('`').nth(1).unwrap();
    let limited = rows(&folder, &format!("brownout {flag}")).await;
    assert!(figure(&limited, "steadfast", "success") > figure(&limited, "immediate", "success") + 0.1, "{limited:?}");
}

#[tokio::test]
async fn a_changed_scenario_gets_a_conclusion_of_its_own() {
    let json = Folder::new().run(&["simulate", "tail", "--endpoints", "1", "--json"]).await.json();
    assert_eq!(json["conclusion"]["summary"], "No strategy did best: they all tie.");
}

#[tokio::test]
async fn the_later_of_two_faults_holds_and_recovery_needs_a_success() {
    let of =
        async |args: &str, name| figure(&rows(&Folder::new(), &format!("{args} --strategy none")).await, "none", name);
    let eased = of("outage --timeout 1s --fault 10s..50s,capacity=0 --fault 20s..40s,errors=0", "success").await;
    assert!((0.66..0.73).contains(&eased), "{eased}");
    assert!(of("herd", "recover_ms").await.is_infinite() && of("outage --fault 20s..58s", "recover_ms").await < 10.0);
}

/// The middle third of the run is faulty. A short run has a brisker breaker, or the luck of its last probe would decide.
async fn agrees_with_the_real_proxy(scenario: &str, errors: f64) {
    run_alone();
    let (seconds, breaker) = scaled((18, "breaker = { open_max = '200ms' }"), (60, ""));
    let (calls, state) = (400 * seconds, Mutex::new((fastrand::Rng::with_seed(1), 0)));
    let server = Server::start(move |seen| {
        // The latest call's number is the clock, so that a busy machine does not move the fault.
        let (rng, clock) = &mut *state.lock().unwrap();
        *clock = seen.uri.path()[1..].parse::<u32>().unwrap().max(*clock);
        Reply::status(if *clock * 3 / calls == 1 && rng.f64() < errors { 503 } else { 200 }).after(ms(5))
    });
    let folder = Folder::new();
    let proxy = folder.serve(&outbound("api", &server.url, breaker)).await;
    let answers = load(400, seconds, |number| Request::get(format!("{}/{number}", proxy.url))).await;
    let real = (share_ok(&answers), server.count() as f64 / f64::from(calls));
    let rows = rows(&folder, &format!("{scenario} --route api --duration {seconds}s --strategy steadfast")).await;
    let simulated = (figure(&rows, "steadfast", "success"), figure(&rows, "steadfast", "load"));
    println!("{scenario}, success and load: real {real:.4?}, simulated {simulated:.4?}");
    assert!((real.0 - simulated.0).abs() <= 0.02 && (real.1 - simulated.1).abs() <= (real.1 * 0.1).max(0.02));
}

#[tokio::test]
async fn an_outage_agrees_with_the_real_proxy() {
    agrees_with_the_real_proxy("outage", 1.0).await;
}

#[tokio::test]
async fn a_brownout_agrees_with_the_real_proxy() {
    agrees_with_the_real_proxy("brownout", 0.4).await;
}

#[tokio::test]
async fn the_same_seed_gives_the_same_bytes_and_the_page_needs_no_other_file() {
    let folder = Folder::new();
    let run = async |seed| {
        let ran = folder.run(&["simulate", "herd", "--seed", seed, "--out", "herd.html"]).await;
        (ran.out, std::fs::read_to_string(folder.path("herd.html")).unwrap())
    };
    let (first, again, other) = (run("7").await, run("7").await, run("8").await);
    assert!(first == again && first.0 != other.0);
    assert!(first.1.matches("<svg").count() == 7 && first.1.contains("time (s)"));
    assert!(!["src=", "href=", "url("].iter().any(|reference| first.1.contains(reference)));
}

#[tokio::test]
async fn a_route_a_file_and_flags_each_change_the_case() {
    let folder = Folder::with_config(&outbound("api", "http://127.0.0.1:1", "attempts = 5"));
    folder.write(
        "case.toml",
        "\u{feff}rate = '600 / min'\r\nstrategy = 'Fixed'\r\nfaults = ['0 .. 1 min, Errors = 100 %']",
    );
    for (args, load) in
        [("case.toml", 3.0), ("case.toml --route api", 5.0), ("case.toml --route api --attempts 2", 2.0)]
    {
        let rows = rows(&folder, args).await;
        assert!(rows.len() == 1 && (figure(&rows, "fixed", "load") - load).abs() < 0.03, "{args}: {rows:?}");
        assert!((500.0..700.0).contains(&figure(&rows, "fixed", "calls")));
    }
}

#[tokio::test]
async fn bad_input_is_refused_at_once_with_its_cause() {
    let folder = Folder::with_config(&outbound("api", "http://127.0.0.1:1", ""));
    folder.write("case.toml", "clients = 2\nrat = 5");
    for (args, cause) in [
        ("storm", "herd, chain, outage, brownout, overload, contention"),
        ("outage --rate 1e9", "the limit is 2e9"),
        ("chain --attempts 4000000000", "the limit is 2e9"),
        ("contention --clients 1000000", "the limit is 2e9"),
        ("outage --clients 0", "clients is 0"),
        ("outage --hops 4000000000", "hops is 4000000000"),
        ("outage --rate nan", "finite"),
        ("outage --fault 5s..1s", "ends before it begins"),
        ("outage --fault 1s..5s,errors=40", "0% to 100%"),
        ("outage --fault 1s..5s,capacity=0,endpoints=1", "which they all share"),
        ("outage --duration 1ms --rate 4e9", "rate is over"),
        ("outage --duration 1s --rate 1 --seed 2", "no call happened to arrive"),
        ("outage --strategy fast", "decorrelated"),
        ("contention --rate 5", "contention takes only"),
        ("--route pai", "it has: api"),
        ("case.toml", "case.toml:2: rat is not a setting here; did you mean rate?"),
    ] {
        let ran = folder.run(&Vec::from_iter(["simulate"].into_iter().chain(args.split(' ')))).await;
        assert!(ran.code == 2 && ran.err.contains(cause), "{args}: {}", ran.err);
    }
}
