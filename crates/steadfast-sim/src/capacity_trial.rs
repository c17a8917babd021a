//! Repeats a run with a capacity limit, to find out whether a strategy beat steadfast because its load cost nothing.

use crate::baseline::nothing_was_saved;
use crate::criterion::Criterion;
use crate::measure::{Figures, load_was_free};
use crate::{Scenario, Strategy, network};

/// The capacities that are tried in turn, as shares of the rate of calls.
const SHARES: [f64; 3] = [1.0, 0.75, 0.5];

/// A run that could make more attempts than this is not repeated, because its user would wait four times as long.
const MOST_ATTEMPTS: f64 = 1e7;

/// One repeat of the run, with `--capacity`.
pub(crate) struct CapacityTrial {
    pub(crate) capacity: f64,
    pub(crate) steadfast: Figures,
    /// Every other strategy of the scenario, because a user who adds the flag sees them all.
    pub(crate) rivals: Vec<Figures>,
}

impl CapacityTrial {
    /// Whether steadfast has more successes than each of the strategies that won while load was free.
    pub(crate) fn overtakes(&self, winners: &[&Figures]) -> bool {
        let had_won = |rival: &&Figures| winners.iter().any(|winner| winner.strategy == rival.strategy);
        self.rivals.iter().filter(had_won).all(|rival| Criterion::Success.beats(&self.steadfast, rival))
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
    rows: &'a [Figures],
    baseline: Option<&Figures>,
) -> Option<(&'a Figures, Vec<&'a Figures>)> {
    let of_length = |hops| Vec::from_iter(rows.iter().filter(|row| row.hops == hops));
    // If steadfast matches a baseline that nothing improves on, there is no lead that is worth explaining.
    if let Some(baseline) = baseline {
        let peers = of_length(baseline.hops);
        let matches_baseline = peers.iter().any(|row| row.is_steadfast() && !Criterion::Success.beats(baseline, row));
        if matches_baseline && nothing_was_saved(baseline, &peers) {
            return None;
        }
    }
    rows.iter().rev().filter(|row| row.is_steadfast() && load_was_free(&of_length(row.hops))).find_map(|own| {
        let mut winners = of_length(own.hops);
        winners.retain(|row| Criterion::Success.beats(row, own) && Criterion::Load.beats(own, row));
        (!winners.is_empty()).then_some((own, winners))
    })
}

/// Lowers the capacity until steadfast overtakes the winners, and returns the last trial. There is no trial if none is
/// needed, or if the run is too large.
pub(crate) fn run(scenario: &Scenario, rows: &[Figures], baseline: Option<&Figures>) -> Option<CapacityTrial> {
    let (own, winners) = winners_on_free_load(rows, baseline)?;
    if scenario.most_attempts() > MOST_ATTEMPTS {
        return None;
    }
    let mut last = None;
    for capacity in capacities(scenario) {
        let limited = Scenario { capacity, ..scenario.clone() };
        let figures =
            |strategy| network::run(&limited, strategy, own.hops, &mut |_| ()).figures(&limited, strategy, own.hops);
        let rivals = scenario.strategies.iter().copied().filter(|&it| it != Strategy::Steadfast).map(figures).collect();
        let trial = last.insert(CapacityTrial { capacity, steadfast: figures(Strategy::Steadfast), rivals });
        if trial.overtakes(&winners) {
            break;
        }
    }
    last
}
