//! Says what a run showed: which strategy did best, and where steadfast lost and why.
//!
//! Everything here is a pure function of the scenario's settings and the measured rows. Nothing depends on the
//! scenario's name, so a conclusion stays true when a user changes the scenario.

mod contention;
mod explanation;
mod free_load;
mod losses;
mod ranking;
#[cfg(test)]
mod tests;

use serde::Serialize;

use self::free_load::FreeLoad;
use self::losses::Loss;
use crate::capacity_trial::CapacityTrial;
use crate::criterion::Criterion;
use crate::measure::Figures;
use crate::wording::{list, name};
use crate::{Scenario, Strategy};

/// A report's conclusion. It serializes as the JSON's `conclusion`.
#[derive(Default, Serialize)]
pub(crate) struct Conclusion {
    /// The strategy that did best, or those that tie. It is empty if only one was run.
    best: Vec<&'static str>,
    /// The field of a row that set the best apart from the rest, unless they all tie.
    decided_by: Option<&'static str>,
    /// The verdict, in a sentence or two.
    pub(crate) summary: String,
    /// The figures behind the verdict.
    pub(crate) evidence: String,
    /// Further sentences about the run as a whole.
    pub(crate) notes: Vec<String>,
    /// Every measure on which another strategy beat steadfast.
    pub(crate) losses: Vec<Loss>,
    /// Present if a strategy beat steadfast with load that cost it nothing.
    pub(crate) free_load: Option<FreeLoad>,
}

impl Conclusion {
    pub(crate) fn of_network(
        scenario: &Scenario,
        rows: &[Figures],
        baseline: Option<&Figures>,
        trial: Option<&CapacityTrial>,
    ) -> Self {
        let longest_chain = Vec::from_iter(rows.iter().filter(|row| row.hops == *scenario.hops.end()));
        let mut conclusion = match longest_chain[..] {
            [only] => ranking::describe_alone(only),
            _ => ranking::rank(&longest_chain, baseline),
        };
        if scenario.hops.start() < scenario.hops.end() {
            conclusion.notes.insert(0, chain_note(scenario, rows));
        }
        if scenario.faults.is_empty() {
            conclusion.notes.push("This run has no fault, so there is no recovery to compare.".into());
        }
        conclusion.losses = losses::find(scenario, rows);
        conclusion.free_load = free_load::describe(scenario, rows, baseline, trial);
        if !scenario.strategies.contains(&Strategy::Steadfast) {
            conclusion.notes.push("The strategy steadfast was not run. Add it to `--strategy` to compare it.".into());
        } else if conclusion.losses.is_empty() && longest_chain.len() > 1 {
            conclusion.notes.push("No other strategy beats steadfast on any measure.".into());
        }
        conclusion
    }
}

/// Says which length of chain was ranked, and how each strategy's load changed with the length.
fn chain_note(scenario: &Scenario, rows: &[Figures]) -> String {
    let (shortest, longest) = scenario.hops.clone().into_inner();
    let of_length = |hops| rows.iter().filter(move |row| row.hops == hops);
    let changes = of_length(shortest).zip(of_length(longest)).map(|(short, long)| {
        format!("from {} to {} under {}", Criterion::Load.show(short), Criterion::Load.show(long), name(long.strategy))
    });
    format!(
        "The verdict is for the longest chain. Between {shortest} and {longest} hops, the load goes {}.",
        list(changes)
    )
}
