//! Repeats a run with a capacity limit, to find out whether a strategy beat steadfast because its load cost nothing.

use crate::criterion::Criterion;
use crate::measure::Figures;
use crate::{Scenario, Strategy, network};

/// The capacities that are tried in turn, as shares of the rate of calls.
const SHARES: [f64; 3] = [1.0, 0.75, 0.5];

/// A run that could make more attempts than this is not repeated, because its user would wait four times as long.
const MOST_ATTEMPTS: f64 = 1e7;

/// One repeat of the run, with `--capacity`.
pub(crate) struct CapacityTrial {
    pub(crate) capacity: f64,
    pub(crate) steadfast: Figures,
    pub(crate) rivals: Vec<Figures>,
}

impl CapacityTrial {
    pub(crate) fn steadfast_leads(&self) -> bool {
        self.rivals.iter().all(|rival| Criterion::Success.beats(&self.steadfast, rival))
    }
}

/// The capacities to try, from the largest.
pub(crate) fn capacities(scenario: &Scenario) -> Vec<f64> {
    let mut capacities = SHARES.map(|share| (scenario.mean_rate() * share).round().max(1.0)).to_vec();
    capacities.dedup();
    capacities
}

/// Steadfast's row, and the rows that had more successes and made more load, if load cost nothing. They are those of
/// the longest chain that has any.
pub(crate) fn winners_on_free_load<'a>(
    scenario: &Scenario,
    rows: &'a [Figures],
) -> Option<(&'a Figures, Vec<&'a Figures>)> {
    rows.iter().rev().filter(|row| row.is_steadfast() && scenario.load_is_free()).find_map(|own| {
        let peers = rows.iter().filter(|row| row.hops == own.hops);
        let winners = peers.filter(|row| Criterion::Success.beats(row, own) && Criterion::Load.beats(own, row));
        let winners = Vec::from_iter(winners);
        (!winners.is_empty()).then_some((own, winners))
    })
}

/// Lowers the capacity until steadfast leads. There are no trials if none is needed, or if the run is too large.
pub(crate) fn run(scenario: &Scenario, rows: &[Figures]) -> Vec<CapacityTrial> {
    let mut trials = Vec::new();
    let Some((own, winners)) = winners_on_free_load(scenario, rows) else { return trials };
    if scenario.most_attempts() > MOST_ATTEMPTS {
        return trials;
    }
    let rivals = Strategy::ALL.into_iter().filter(|strategy| winners.iter().any(|row| row.strategy == strategy.name()));
    for capacity in capacities(scenario) {
        let limited = Scenario { capacity, ..scenario.clone() };
        let figures =
            |strategy| network::run(&limited, strategy, own.hops, &mut |_| ()).figures(&limited, strategy, own.hops);
        let rivals = rivals.clone().map(figures).collect();
        trials.push(CapacityTrial { capacity, steadfast: figures(Strategy::Steadfast), rivals });
        if trials.last().is_some_and(CapacityTrial::steadfast_leads) {
            break;
        }
    }
    trials
}
