//! Finds the strategy that did best: the most successes, then the lowest p99, then the least load.

use super::{Conclusion, explanation};
use crate::Scenario;
use crate::criterion::Criterion;
use crate::measure::Figures;
use crate::wording::{list, name};

/// Ranks two or more rows of the same length of chain.
pub(super) fn rank(scenario: &Scenario, rows: &[&Figures]) -> Conclusion {
    let nothing_succeeded = rows.iter().all(|row| row.success == 0.0);
    // To fail sooner is no achievement, so where nothing succeeds only the load counts.
    let order: &[Criterion] =
        if nothing_succeeded { &[Criterion::Load] } else { &[Criterion::Success, Criterion::P99, Criterion::Load] };
    let (mut best, mut decided_by, mut steps) = (rows.to_vec(), None, Vec::new());
    for &criterion in order {
        if best.len() == 1 {
            break;
        }
        let leaders = criterion.leaders(&best);
        steps.push(describe_step(criterion, &best, &leaders, best.len() < rows.len()));
        if leaders.len() < best.len() {
            decided_by = Some(criterion);
        }
        best = leaders;
    }
    let made_more_load = best.iter().any(|row| rows.iter().any(|other| Criterion::Load.beats(other, row)));
    let warning = if made_more_load && scenario.load_is_free() { ", in a run where load costs nothing" } else { "" };
    let best = Vec::from_iter(best.iter().map(|row| row.strategy));
    let names = list(best.iter().copied().map(name));
    let measure = decided_by.map(|criterion| match criterion {
        Criterion::Success => "success",
        Criterion::Load if nothing_succeeded => "load",
        Criterion::Load => "load after a tie on success and p99",
        _ => "p99 after a tie on success",
    });
    let verdict = match measure {
        None => "No strategy did best: they all tie.".into(),
        Some(measure) if best.len() == 1 => format!("The best strategy is {names}, by {measure}{warning}."),
        Some(measure) => format!("The strategies {names} tie for best, by {measure}{warning}."),
    };
    let opening =
        if nothing_succeeded { "No call succeeded under any strategy, so only the load counts. " } else { "" };
    let others = Criterion::of(scenario).into_iter().filter(|criterion| *criterion != Criterion::Success);
    Conclusion {
        best,
        decided_by: decided_by.map(Criterion::field),
        summary: format!("{opening}{verdict}"),
        evidence: steps.join(" "),
        notes: Vec::from_iter(leaders_by_column(others, rows)),
        ..Conclusion::default()
    }
}

/// Describes a run of one strategy.
pub(super) fn describe_alone(row: &Figures) -> Conclusion {
    let [success, load, p99] = [Criterion::Success, Criterion::Load, Criterion::P99].map(|it| it.show(row));
    Conclusion {
        summary: format!("Only {} was run, so there is nothing to compare.", name(row.strategy)),
        evidence: format!("It succeeded in {success} of its calls, with a load of {load} and a p99 of {p99}."),
        notes: Vec::from_iter(explanation::failures(&row.causes.all_calls)),
        ..Conclusion::default()
    }
}

/// One step of the ranking, in which the `leaders` are those of the `candidates` that stay in.
fn describe_step(criterion: Criterion, candidates: &[&Figures], leaders: &[&Figures], are_tied: bool) -> String {
    let opening = format!("{} {}", if are_tied { "Among those that tie, on" } else { "On" }, criterion.name());
    let is_behind = |row: &&Figures| leaders.iter().all(|leader| leader.strategy != row.strategy);
    let behind = criterion.show_each(&Vec::from_iter(candidates.iter().copied().filter(is_behind)));
    let ahead = list(criterion.show_each(leaders));
    match (leaders.len(), behind.is_empty()) {
        (_, true) => format!("{opening}, {ahead} tie."),
        (1, false) => format!("{opening}, {ahead} is ahead of {}.", list(behind)),
        (_, false) => format!("{opening}, {ahead} tie, and the best of them is ahead of {}.", list(behind)),
    }
}

/// Names the leaders in each column in which the strategies differ, because the best one seldom leads in all.
fn leaders_by_column(criteria: impl Iterator<Item = Criterion>, rows: &[&Figures]) -> Option<String> {
    let leads = Vec::from_iter(criteria.filter_map(|criterion| {
        let leaders = criterion.leaders(rows);
        (leaders.len() < rows.len())
            .then(|| format!("on {}, {}", criterion.name(), list(criterion.show_each(&leaders))))
    }));
    (!leads.is_empty()).then(|| format!("Leaving success aside, the leaders are: {}.", leads.join("; ")))
}
