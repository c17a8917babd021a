//! Explains the strategies and the columns of a report.

use crate::{Scenario, Strategy};

/// A name, and what it means.
pub(crate) type Entry = (&'static str, &'static str);

pub(crate) const STRATEGY: Entry = ("strategy", "The way of retrying.");

/// The columns that every report has, except one of contention.
pub(crate) const NETWORK_COLUMNS: [Entry; 8] = [
    STRATEGY,
    ("hops", "The layers that each retry. With 1, the clients call the service directly."),
    ("success", "The share of calls that succeeded in the end."),
    ("load", "The requests sent to the service for each call. Without retries it is 1×."),
    ("peak load", "The requests a second at the service in the busiest 120th of the run."),
    ("p50", "Half of the calls, failed ones included, ended within this time."),
    ("p99", "99% of the calls, failed ones included, ended within this time."),
    (
        "recovers in",
        "The time from the end of the last fault until no call fails, is retried or waits. It is never if the fault or \
         the trouble lasts to the end of the run.",
    ),
];
pub(crate) const OVER_QUOTA: Entry = ("429s", "The attempts that the service turned down as over its quota.");
pub(crate) const FELL_BACK: Entry = ("fell back", "The attempts that went to the fallback, which are not load.");
pub(crate) const HEDGES: Entry = ("hedges", "The second attempts that were sent while a first one was late.");

pub(crate) const CONTENTION_COLUMNS: [Entry; 3] = [
    STRATEGY,
    ("calls", "The writes that all the clients tried, as a mean over the trials."),
    ("all done in", "The time until the last client's write succeeded, as a mean over the trials."),
];

/// The strategies that the scenario runs.
pub(crate) fn strategies(scenario: &Scenario) -> Vec<(&'static str, String)> {
    let meaning = |strategy| match strategy {
        Strategy::None if scenario.is_contention() => "Has no backoff, so it tries again at once.",
        Strategy::None => "Makes one attempt and never retries.",
        Strategy::Immediate => "Retries at once.",
        Strategy::Fixed => "Retries after the same delay each time.",
        Strategy::Exponential => "Retries after a delay that doubles each time, with no jitter.",
        Strategy::Full => "Full jitter: retries after a random delay between zero and the exponential one.",
        Strategy::Decorrelated => "Decorrelated jitter: retries after a random delay of up to three times the last.",
        Strategy::Steadfast => {
            "Retries with jitter under the whole policy. Unless they are turned off, a budget limits the share of \
             retries, a breaker stops calls to a failing endpoint, and a hold keeps calls waiting while the service is \
             away."
        }
    };
    let entry = |&strategy: &Strategy| {
        let extras = if strategy == Strategy::Steadfast { extras(scenario) } else { String::new() };
        (strategy.name(), format!("{}{extras}", meaning(strategy)))
    };
    scenario.strategies.iter().map(entry).collect()
}

/// Explains the parts of steadfast that only some scenarios turn on.
fn extras(scenario: &Scenario) -> String {
    let settings = &scenario.settings;
    let parts = [
        (scenario.guard.is_some(), " A guard at the service queues or rejects the requests that it has no room for."),
        (settings.rate.is_some(), " A limit makes calls wait for their turn."),
        (settings.throttle, " After a 429, a throttle pauses and paces all of a client's calls."),
        (settings.fallbacks > 0, " A fallback takes the calls that the service cannot."),
        (settings.hedge.is_some(), " A hedge is a second attempt beside a late one."),
    ];
    parts.into_iter().filter_map(|(is_on, sentence)| is_on.then_some(sentence)).collect()
}
