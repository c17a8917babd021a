//! Warns when a strategy beat steadfast with load that cost nothing, and says what a capacity limit does to its lead.

use serde::Serialize;

use crate::Scenario;
use crate::capacity_trial::{CapacityTrial, capacities, winners_on_free_load};
use crate::criterion::Criterion;
use crate::measure::Figures;
use crate::wording::{list, name};

/// The warning.
#[derive(Serialize)]
pub(crate) struct FreeLoad {
    /// The strategies that had more successes than steadfast and made more load.
    pub(super) strategies: Vec<&'static str>,
    /// A capacity with which steadfast was measured to beat them all, if one was found.
    pub(super) capacity: Option<f64>,
    pub(crate) text: String,
}

pub(super) fn describe(scenario: &Scenario, rows: &[Figures], trials: &[CapacityTrial]) -> Option<FreeLoad> {
    let (own, winners) = winners_on_free_load(scenario, rows)?;
    let load = |row: &Figures| format!("{}, peak {}", Criterion::Load.show(row), Criterion::PeakLoad.show(row));
    let warning = format!(
        "Load costs nothing in this run, because the service has no capacity limit. The extra successes of {} came \
         with more load than steadfast made ({}).",
        list(winners.iter().map(|row| format!("{} ({})", name(row.strategy), load(row)))),
        load(own)
    );
    let outcome = match trials.split_last() {
        Some((last, earlier)) => describe_trials(scenario, last, earlier),
        None => format!(
            "This run is too large to repeat with a limit. To make load cost something, try {}.",
            Vec::from_iter(capacities(scenario).into_iter().map(flag)).join(", then ")
        ),
    };
    Some(FreeLoad {
        strategies: winners.iter().map(|row| row.strategy).collect(),
        capacity: trials.last().filter(|trial| trial.steadfast_leads()).map(|trial| trial.capacity),
        text: format!("{warning} {outcome}"),
    })
}

fn describe_trials(scenario: &Scenario, last: &CapacityTrial, earlier: &[CapacityTrial]) -> String {
    let limit =
        format!("{}, {:.0}% of the rate of calls", flag(last.capacity), last.capacity / scenario.mean_rate() * 100.0);
    let own = Criterion::Success.show(&last.steadfast);
    let rivals = list(Criterion::Success.show_each(&Vec::from_iter(&last.rivals)));
    if !last.steadfast_leads() {
        return format!(
            "No limit that was tried put steadfast in the lead: with {limit}, its success is {own}, against {rivals}."
        );
    }
    let mut text = format!("Repeated with {limit}, steadfast ({own}) is ahead of {rivals} on success.");
    if let Some(milder) = earlier.last() {
        text += &format!(" A limit of {}/s is not yet enough to put it in the lead.", milder.capacity);
    }
    text
}

fn flag(capacity: f64) -> String {
    format!("`--capacity {capacity}/s`")
}
