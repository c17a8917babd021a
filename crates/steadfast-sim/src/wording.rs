//! Writes the lists, counts and times that a report's sentences are made of.

use std::fmt::Display;

use crate::Strategy;

/// "a", "a and b" or "a, b and c".
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// A strategy's name in a sentence. `none` is marked, or "the best is none" would say that no strategy is best.
pub(crate) fn name(strategy: &str) -> &str {
    if strategy == Strategy::None.name() { "`none`" } else { strategy }
}

/// "1 call" or "2 calls".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn time_in(ms: f64) -> String {
    if ms < 1000.0 { format!("{ms:.0} ms") } else { format!("{:.1} s", ms / 1000.0) }
}
