//! Concludes a run of the contention model, in which every client succeeds in the end and only work and time differ.

use super::Conclusion;
use crate::contention::Figures;
use crate::wording::{count, list, name, time_in};

/// The share by which a mean of calls must be lower to count as more than noise.
const NOISE_IN_CALLS: f64 = 0.03;

/// The same for the time until all are done, which the slowest client decides.
const NOISE_IN_TIME: f64 = 0.1;

impl Conclusion {
    /// Ranks by the fewest calls, and then by the shortest time.
    pub(crate) fn of_contention(rows: &[Figures]) -> Self {
        let rows = Vec::from_iter(rows);
        let mut notes = vec!["This model compares backoff alone, so the strategy steadfast is not part of it.".into()];
        if let [only] = rows[..] {
            let summary = format!("Only {} was run, so there is nothing to compare.", name(only.strategy));
            let evidence = format!("It made {} in {}.", count(only.calls as u64, "call"), time_in(only.ms));
            return Self { summary, evidence, notes, ..Self::default() };
        }
        let fewest_calls = leaders(&rows, |row| row.calls, NOISE_IN_CALLS);
        let best = leaders(&fewest_calls, |row| row.ms, NOISE_IN_TIME);
        let all_tie = best.len() == rows.len();
        let (decided_by, measure) = match best.len() < fewest_calls.len() {
            true => ("ms", "the shortest time among those that tie for the fewest calls"),
            false => ("calls", "the fewest calls"),
        };
        let names = list(best.iter().map(|row| name(row.strategy)));
        let summary = match best.len() {
            _ if all_tie => "No strategy did best: they all tie.".into(),
            1 => format!("The best strategy is {names}, by {measure}."),
            _ => format!("The strategies {names} tie for best, by {measure}."),
        };
        let mut evidence = format!("The clients make the fewest calls under {}.", show(&fewest_calls));
        let more_calls = Vec::from_iter(rows.iter().copied().filter(|row| !fewest_calls.contains(row)));
        if !more_calls.is_empty() {
            evidence += &format!(" They make more under {}.", show(&more_calls));
        }
        let fastest = leaders(&rows, |row| row.ms, NOISE_IN_TIME);
        if fastest.len() < rows.len() {
            notes.insert(0, format!("The clients are all done soonest under {}.", show(&fastest)));
        }
        Self {
            best: best.iter().map(|row| row.strategy).collect(),
            decided_by: (!all_tie).then_some(decided_by),
            summary,
            evidence,
            notes,
            ..Self::default()
        }
    }
}

/// The rows whose figure is within `noise` of the lowest. The means are rounded, so a difference of 1 is a tie too.
fn leaders<'a>(rows: &[&'a Figures], figure: fn(&Figures) -> f64, noise: f64) -> Vec<&'a Figures> {
    let lowest = rows.iter().map(|row| figure(row)).fold(f64::INFINITY, f64::min);
    rows.iter().copied().filter(|row| figure(row) - lowest <= (figure(row) * noise).max(1.0)).collect()
}

fn show(rows: &[&Figures]) -> String {
    let calls = |row: &Figures| count(row.calls as u64, "call");
    list(rows.iter().map(|row| format!("{} ({} in {})", name(row.strategy), calls(row), time_in(row.ms))))
}
