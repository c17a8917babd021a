//! Turns a part of a message into its column's one spelling. A number stays in digits, and never passes through a float.

use std::borrow::Cow;

use jiff::{Timestamp, civil};
use serde_json::value::RawValue;

use super::settings::Reading;
use super::table::{Column, Kind, Role};

const MILLIS: i128 = 1_000_000;
const NO_ZONE: &str = "is a time with no zone; send it with Z or an offset";

/// A part of a message.
#[derive(Clone, Copy)]
pub(super) enum Given<'a> {
    Json(&'a RawValue),
    Bytes(&'a [u8]),
    Millis(i64),
}

#[derive(Debug, PartialEq)]
pub(super) enum Cell<'a> {
    /// It leaves its column alone.
    Absent,
    Null,
    /// As JSON spells one.
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
}

type Problem = &'static str;

impl<'a> Cell<'a> {
    pub(super) fn of(given: Given<'a>, column: &Column) -> Result<Self, Problem> {
        let looks_numeric =
            |text: &str| text.contains(|it: char| it.is_ascii_digit()) && text.trim().parse::<f64>().is_ok();
        match Self::spelt(given, column)? {
            Self::Text(text) if column.converts_numbers && looks_numeric(&text) => match is_number(&text) {
                true => exact(text),
                false => Err("would be turned into a number by SQLite in a column of this type; declare it TEXT"),
            },
            cell => Ok(cell),
        }
    }

    fn spelt(given: Given<'a>, column: &Column) -> Result<Self, Problem> {
        let (text, quoted): (Cow<'a, str>, bool) = match (given, column.kind) {
            (Given::Json(json), _) if json.get() == "null" => return Ok(Self::Null),
            (Given::Json(json), Kind::Json) => return Ok(Self::Text(json.get().into())),
            (Given::Json(json), Kind::Array) => return array(json),
            (Given::Bytes(bytes), Kind::Bytes) => return Ok(in_hex(bytes)),
            (Given::Json(json), _) => (unquoted(json)?, json.get().starts_with('"')),
            (Given::Bytes(bytes), _) => (str::from_utf8(bytes).map_err(|_| "is not UTF-8")?.into(), true),
            (Given::Millis(millis), _) => (millis.to_string().into(), false),
        };
        let reading = matches!(given, Given::Millis(_)).then_some(Reading::Epoch(MILLIS)).or(column.reading);
        match (column.kind, reading) {
            (Kind::Bytes, _) => Ok(in_hex(text.as_bytes())),
            _ if text.contains('\0') => Err("has a NUL character, which a text column cannot hold"),
            (Kind::Boolean, _) | (_, Some(Reading::Boolean)) => match text.to_lowercase().trim() {
                "true" | "1" => Ok(Self::Number("1".into())),
                "false" | "0" => Ok(Self::Number("0".into())),
                _ => Err("is not true or false"),
            },
            (Kind::Integer, Some(Reading::Epoch(unit))) => {
                let stored_in = if let Some(Reading::Epoch(own)) = column.reading { own } else { unit };
                Ok(Self::Number(instant(&text, Some(unit))?.as_nanosecond().div_euclid(stored_in).to_string().into()))
            }
            (Kind::Integer, _) => integer(text),
            (Kind::Float | Kind::Decimal, _) => number(text).map(Self::Number),
            (Kind::Numeric, _) => exact(number(text)?),
            (Kind::Date, _) => date(&text),
            (_, Some(Reading::Epoch(unit))) => instant(&text, Some(unit)).map(time),
            (Kind::Time, _) => instant(&text, None).map(time),
            (Kind::Json, _) => Ok(Self::Text(serde_json::json!(text).to_string().into())),
            _ if column.role == Role::Key && !quoted && text.starts_with(['{', '[']) => Err("is an object or a list"),
            (Kind::Text, None) if column.role == Role::Version && !quoted && is_number(&text) => {
                Err("is a number, and as text 9 would come after 10; declare the column BIGINT")
            }
            // SQLite has no type for times, and two spellings of one instant must be one key.
            (Kind::Text | Kind::Untyped, None)
                if matches!(column.role, Role::Key | Role::Version) && has_date_and_time(&text) =>
            {
                match instant(&text, None) {
                    Err(problem) if problem != NO_ZONE => Ok(Self::Text(text)),
                    read => read.map(time),
                }
            }
            (Kind::Untyped, None) if !quoted && is_number(&text) => exact(text),
            _ => Ok(Self::Text(text)),
        }
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Absent | Self::Null => None,
            Self::Number(text) | Self::Text(text) => Some(text),
        }
    }
}

/// A string's contents, or anything else as it was written.
fn unquoted(json: &RawValue) -> Result<Cow<'_, str>, Problem> {
    match json.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(escaped) if escaped.contains('\\') => {
            serde_json::from_str(json.get()).map(Cow::Owned).map_err(|_| "is not valid Unicode")
        }
        plain => Ok(plain.unwrap_or(json.get()).into()),
    }
}

fn in_hex(bytes: &[u8]) -> Cell<'static> {
    Cell::Text(format!("\\x{}", hex::encode(bytes)).into())
}

fn is_number(text: &str) -> bool {
    text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok()
}

fn number(text: Cow<'_, str>) -> Result<Cow<'_, str>, Problem> {
    let text = if text.trim().len() == text.len() { text } else { text.trim().to_owned().into() };
    // SQLite would store infinity.
    let finite = || !text.contains(['e', 'E']) && text.len() < 300 || text.parse::<f64>().is_ok_and(f64::is_finite);
    if is_number(&text) && finite() { Ok(text) } else { Err("is not a number") }
}

fn integer(text: Cow<'_, str>) -> Result<Cell<'_>, Problem> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    let whole = whole.parse::<i64>().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'));
    whole.map(|whole| Cell::Number(whole.to_string().into())).ok_or("is not a whole number of up to 64 bits")
}

/// A number that SQLite can keep without losing a digit.
fn exact(number: Cow<'_, str>) -> Result<Cell<'_>, Problem> {
    let digits: String =
        number.chars().take_while(|it| !matches!(it, 'e' | 'E')).filter(char::is_ascii_digit).collect();
    match number.parse::<i64>().is_ok() || digits.trim_matches('0').len() <= 15 {
        true => Ok(Cell::Number(number)),
        false => Err("has more digits than SQLite keeps in this column; declare it TEXT, or REAL to round it"),
    }
}

fn date(text: &str) -> Result<Cell<'static>, Problem> {
    let date = text.trim().parse::<civil::Date>().ok().filter(|_| text.trim().len() <= 10);
    date.map(|date| Cell::Text(date.to_string().into())).ok_or("is not a date; send it as 2026-03-01")
}

fn has_date_and_time(text: &str) -> bool {
    matches!(
        text.trim().as_bytes(),
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b't' | b' ', _, _, b':', ..]
            | [_, _, _, _, _, _, _, _, b'T', _, _, _, _, _, _, b'Z' | b'+' | b'-' | b'.', ..]
            | [_, _, _, b',', b' ', b'0'..=b'9', ..]
    )
}

fn instant(text: &str, unit: Option<i128>) -> Result<Timestamp, Problem> {
    let text = text.trim();
    if let Ok(instant) = text.parse() {
        return Ok(instant);
    }
    if is_number(text) {
        let unit =
            unit.ok_or("is a number; say which time it is with as = \"epoch_s\", \"epoch_ms\" or \"epoch_us\"")?;
        return since_epoch(text, unit).ok_or("is not a time from the year 1 to 9999; check its unit");
    }
    let joined = text.rsplit_once(' ').and_then(|(time, zone)| {
        let is_utc = ["utc", "gmt"].contains(&zone.to_lowercase().as_str());
        format!("{time}{}", if is_utc { "Z" } else { zone }).parse().ok()
    });
    joined.or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()).ok_or_else(|| {
        if text.parse::<civil::DateTime>().is_ok() { NO_ZONE } else { "is not a time; send it as 2026-03-01T09:00:00Z" }
    })
}

fn since_epoch(number: &str, unit: i128) -> Option<Timestamp> {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = &fraction[..fraction.len().min(12)];
    let (scaled, shift) =
        (format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(unit)?, exponent.parse::<i8>().ok()?);
    let shift = i32::from(shift) - fraction.len() as i32;
    let power = 10_i128.checked_pow(shift.unsigned_abs())?;
    let nanos = if shift < 0 { scaled / power } else { scaled.checked_mul(power)? };
    Timestamp::new((nanos / 1_000_000_000).try_into().ok()?, (nanos % 1_000_000_000) as i32).ok()
}

/// Of a fixed width, so that SQLite sorts it rightly.
fn time(instant: Timestamp) -> Cell<'static> {
    Cell::Text(format!("{instant:.6}").into())
}

/// As PostgreSQL spells an array.
fn array(json: &RawValue) -> Result<Cell<'static>, Problem> {
    let items = serde_json::from_str::<Vec<&RawValue>>(json.get()).map_err(|_| "is not a list")?;
    let item = |json: &RawValue| match json.get() {
        "null" => Ok("NULL".into()),
        _ => Ok(format!("\"{}\"", unquoted(json)?.replace('\\', "\\\\").replace('"', "\\\""))),
    };
    Ok(Cell::Text(
        format!("{{{}}}", items.into_iter().map(item).collect::<Result<Vec<_>, Problem>>()?.join(",")).into(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_of_one_instant_are_one() {
        let nine: Timestamp = "2026-03-01T09:00:00Z".parse().unwrap();
        for text in [
            "2026-03-01T10:00:00+01:00",
            "2026-03-01 09:00:00.000z",
            "2026-03-01 10:00:00 +0100",
            "2026-03-01 09:00:00 UTC",
            "2026-03-01T04:00-05",
            "20260301T090000Z",
            "Sun, 01 Mar 2026 09:00:00 GMT",
            "2026-03-01T10:00:00+01:00[Europe/Paris]",
        ] {
            assert_eq!(instant(text, None), Ok(nine), "{text}");
        }
        for (text, unit) in [("1772355600", 1000 * MILLIS), ("1772355600000.0", MILLIS), ("1.7723556E12", MILLIS)] {
            assert_eq!(instant(text, Some(unit)), Ok(nine), "{text}");
        }
        assert_eq!(
            instant("1772355600.000001", Some(1000 * MILLIS)).map(time),
            Ok(Cell::Text("2026-03-01T09:00:00.000001Z".into()))
        );
        assert_eq!(["2026-03-01T09:00:00", "2026-03-01 09:00"].map(|text| instant(text, None)), [Err(NO_ZONE); 2]);
        assert!(["1e99", "-1e30", "1e-200", "now"].iter().all(|text| instant(text, Some(1)).is_err()));
    }
}
