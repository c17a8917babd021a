//! Finds each column's part of a message.

use serde_json::value::RawValue;

use super::cell::{Cell, Given};
use super::fields::{Fields, descend, field};
use super::settings::Source;
use super::table::{Role, Table};
use crate::Message;

/// A message, as a cell for each of the table's columns.
pub(super) struct Entry<'a> {
    pub(super) message: &'a Message,
    pub(super) cells: Vec<Cell<'a>>,
    pub(super) unknown_fields: u64,
}

fn json<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

impl<'a> Entry<'a> {
    /// The error is the reason for which the message is dead.
    pub(super) fn of(message: &'a Message, table: &Table) -> Result<Self, String> {
        let (fields, other) = match message.value().map(|value| (value, json::<Fields<'a>>(value))) {
            None => (Fields::new(), None),
            Some((_, Ok(fields))) => (fields, None),
            Some((value, Err(_))) => {
                let other = json::<&RawValue>(value).map_err(|error| format!("the value is not JSON: {error}"))?;
                let points = |from: &Source| matches!(from, Source::Pointer(steps) if descend(other, steps).is_some());
                if !table.taken.whole && !table.columns.iter().any(|column| points(&column.from)) {
                    return Err("the value is not a JSON object".into());
                }
                (Fields::new(), Some(other))
            }
        };
        let mut cells = Vec::with_capacity(table.columns.len());
        for column in &table.columns {
            let given = match &column.from {
                Source::Field => field(&fields, &column.name).map(Given::Json),
                Source::Pointer(steps) => match other {
                    Some(other) => descend(other, steps),
                    None => steps.split_first().and_then(|(first, rest)| descend(field(&fields, first)?, rest)),
                }
                .map(Given::Json),
                Source::Value => message.value().and_then(|value| json(value).ok()).map(Given::Json),
                Source::Key => message.key().map(Given::Bytes),
                Source::KeyPointer(steps) => {
                    let key =
                        message.key().map(json).transpose().map_err(|error| format!("the key is not JSON: {error}"))?;
                    key.and_then(|key| descend(key, steps)).map(Given::Json)
                }
                Source::Header(name) => message.header(name).map(Given::Bytes),
                Source::Timestamp => message.timestamp().map(Given::Millis),
            };
            let cell = given.map_or(Ok(Cell::Absent), |given| Cell::of(given, column));
            cells.push(match (cell.map_err(|problem| format!("{} {problem}", column.name))?, column.role) {
                (Cell::Absent | Cell::Null, Role::Key) => {
                    return Err(format!("the key field {} is missing or null", column.name));
                }
                (Cell::Absent | Cell::Null, Role::Version) if message.value().is_some() => {
                    return Err(format!("the version field {} is missing or null", column.name));
                }
                (cell, _) => cell,
            });
        }
        Ok(Self { message, cells, unknown_fields: table.taken.count_others(&fields) })
    }

    pub(super) fn is_tombstone(&self) -> bool {
        self.message.value().is_none()
    }
}
