//! The fields of a JSON value: finding one, and counting those that no column takes.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;

pub(super) type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The field of this name, or else of this name in another case, since PostgreSQL folds a column's name.
pub(super) fn field<'a>(fields: &Fields<'a>, name: &str) -> Option<&'a RawValue> {
    let in_any_case = || fields.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, field)| field);
    fields.get(name).or_else(in_any_case).copied()
}

pub(super) fn descend<'a>(from: &'a RawValue, steps: &[String]) -> Option<&'a RawValue> {
    steps.iter().try_fold(from, |json, step| match json.get().starts_with('[') {
        true => serde_json::from_str::<Vec<&RawValue>>(json.get()).ok()?.get(step.parse::<usize>().ok()?).copied(),
        false => field(&serde_json::from_str(json.get()).ok()?, step),
    })
}

/// The parts of a value that the columns take.
#[derive(Default)]
pub(super) struct Taken {
    pub(super) whole: bool,
    /// By name in lower case.
    parts: HashMap<String, Taken>,
}

impl Taken {
    pub(super) fn add(&mut self, steps: &[String]) {
        steps.iter().fold(self, |taken, step| taken.parts.entry(step.to_ascii_lowercase()).or_default()).whole = true;
    }

    /// The fields, at any depth, that are not taken. The items of a list are not counted.
    pub(super) fn count_others(&self, fields: &Fields<'_>) -> u64 {
        let count = |(name, json): (&String, &&RawValue)| match self
            .parts
            .get(name)
            .or_else(|| self.parts.get(&name.to_ascii_lowercase()))
        {
            Some(part) if part.whole || json.get().starts_with(['[', 'n']) => 0,
            Some(part) => serde_json::from_str(json.get()).map_or(1, |inner| part.count_others(&inner)),
            None => 1,
        };
        if self.whole { 0 } else { fields.iter().map(count).sum() }
    }
}
