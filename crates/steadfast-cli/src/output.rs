//! Results, on standard output.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use crate::exit::Exit;

/// Prints a line. A reader that has gone, as `head` does, is no error.
pub(crate) fn say(text: impl Display) -> Result<(), Exit> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(crate) fn say_json(value: &impl serde::Serialize) -> Result<(), Exit> {
    say(serde_json::to_string_pretty(value)?)
}

pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.trim_fmt()
}

/// A duration as the config file would spell it.
pub(crate) fn spell(duration: Duration) -> String {
    use jiff::fmt::friendly::{FractionalUnit, SpanPrinter};
    let unit = if duration < Duration::from_secs(1) { FractionalUnit::Millisecond } else { FractionalUnit::Second };
    SpanPrinter::new().fractional(Some(unit)).unsigned_duration_to_string(&duration)
}
