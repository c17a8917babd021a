//! Finds every measure on which another strategy beat steadfast.

use serde::Serialize;

use super::explanation;
use crate::Scenario;
use crate::criterion::Criterion;
use crate::measure::Figures;
use crate::wording::{count, list, name};

/// One measure on which steadfast lost.
#[derive(Serialize)]
pub(crate) struct Loss {
    /// The field of a row.
    pub(super) measure: &'static str,
    /// The lengths of chain at which steadfast lost. The other fields describe the last of them.
    pub(super) hops: Vec<u32>,
    pub(super) beaten_by: Vec<&'static str>,
    /// The figures, as a sentence.
    pub(crate) comparison: String,
    /// What was counted in the run that explains steadfast's figure.
    pub(crate) cause: String,
}

pub(super) fn find(scenario: &Scenario, rows: &[Figures]) -> Vec<Loss> {
    Criterion::of(scenario).into_iter().filter_map(|criterion| loss_on(criterion, scenario, rows)).collect()
}

fn loss_on(criterion: Criterion, scenario: &Scenario, rows: &[Figures]) -> Option<Loss> {
    let winners_over =
        |own: &Figures| Vec::from_iter(rows.iter().filter(|row| row.hops == own.hops && criterion.beats(row, own)));
    let lost = Vec::from_iter(rows.iter().filter(|row| row.is_steadfast() && !winners_over(row).is_empty()));
    let own = *lost.last()?;
    let winners = winners_over(own);
    let hops = Vec::from_iter(lost.iter().map(|row| row.hops));
    let lengths = match hops.len() {
        _ if scenario.hops.start() == scenario.hops.end() => String::new(),
        1 => format!(" That is with {}.", count(own.hops.into(), "hop")),
        lengths if lengths == scenario.hops.clone().count() => {
            format!(" That is with {} hops, and it loses in every shorter chain too.", own.hops)
        }
        lengths => format!(" That is with {} hops, and it also loses with {}.", own.hops, list(&hops[..lengths - 1])),
    };
    let comparison = format!(
        "On {}, steadfast ({}) loses to {}.{lengths}",
        criterion.name(),
        criterion.show(own),
        list(criterion.show_each(&winners))
    );
    let cause = explanation::cause(criterion, own).into_iter().chain(caveats(criterion, own, &winners));
    Some(Loss {
        measure: criterion.field(),
        hops,
        beaten_by: winners.iter().map(|row| row.strategy).collect(),
        comparison,
        cause: Vec::from_iter(cause).join(" "),
    })
}

/// What a reader needs in order to weigh the loss.
fn caveats(criterion: Criterion, own: &Figures, winners: &[&Figures]) -> Vec<String> {
    let mut caveats = Vec::new();
    let guard_was_idle = own.causes.guard.queued + own.causes.guard.rejected == 0;
    if criterion == Criterion::PeakLoad && own.causes.service.kept_up() && guard_was_idle {
        caveats.push("The service kept up with that peak.".into());
    }
    // A strategy that gives up early looks quick and light.
    let fail_more = Vec::from_iter(winners.iter().filter(|row| Criterion::Success.beats(own, row)));
    if !fail_more.is_empty() {
        let names = list(fail_more.iter().map(|row| name(row.strategy)));
        caveats.push(format!("More calls fail under {names} than under steadfast."));
    }
    caveats
}
