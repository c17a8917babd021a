//! Writes a batch as if each message were written alone and in order, in a few statements.

use std::collections::HashMap;

use serde_json::json;
use steadfast_store::internal::{Conn, Sql, USE_INDEXES};
use steadfast_store::{Error, args, sql};

use super::entry::Entry;
use super::settings::{OnCollision, OnTombstone, SinkSettings};
use super::statements::Statements;
use super::table::Table;
use crate::consumer::BoxError;
use crate::dead::digest;
use crate::live::Tally;
use crate::{Batch, Message};

/// A constraint must fail at the statement of the message that breaks it. And a plan that was made while the table was
/// empty must not be kept.
const PREPARE: Sql = sql!(["SELECT 1", "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL plan_cache_mode = force_custom_plan"]);
const BEGIN_PART: Sql = sql!("SAVEPOINT steadfast_part");
const KEEP_PART: Sql = sql!("RELEASE steadfast_part");
const UNDO_PART: Sql = sql!("ROLLBACK TO steadfast_part; RELEASE steadfast_part");

const NO_ROW: &str =
    "it was not inserted, yet no row has its key; a trigger, or an index's collation, treats the key otherwise";

const SAVE_COLLISIONS: Sql = sql!(
    "INSERT INTO steadfast_collisions (sink, table_name, topic, row_key, displaced, kafka_partition, kafka_offset, digest, created_at)
     SELECT $1, $2, $3, value ->> 0, value ->> 1, CAST(value ->> 2 AS BIGINT), CAST(value ->> 3 AS BIGINT), value ->> 4," now
    "FROM" ["json_each($4)", "json_array_elements($4::json)"] "WHERE true ON CONFLICT (digest) DO NOTHING RETURNING 1"
);

/// The columns are read for each batch, so a change to the table applies from the next one.
pub(super) async fn batch(conn: &mut Conn<'_>, settings: &SinkSettings, batch: &Batch) -> Result<(), BoxError> {
    let (table, mut tally, mut entries) = (Table::read(conn, settings).await?, Tally::default(), Vec::new());
    for message in batch.messages() {
        if message.value().is_none() && settings.on_tombstone == OnTombstone::Ignore {
            tally.tombstones_ignored += 1;
            continue;
        }
        match Entry::of(message, &table) {
            Ok(entry) => entries.push(entry),
            Err(reason) => batch.reject(message, reason),
        }
    }
    conn.script(USE_INDEXES).await?;
    conn.script(PREPARE).await?;
    let entries: Vec<_> = entries.iter().collect();
    // A part that fails by some message's fault is tried with care, and then by halves, until that message is alone.
    let mut parts = vec![(&entries[..], false)];
    while let Some((part, careful)) = parts.pop() {
        conn.script(BEGIN_PART).await?;
        let error = match (Writer { conn, settings, table: &table, careful }).write(part).await {
            Ok(written) => {
                conn.script(KEEP_PART).await?;
                tally += written;
                continue;
            }
            Err(Error::Database(sqlx::Error::RowNotFound)) => NO_ROW.into(),
            Err(error) if error.is_about_the_data() => error.to_string(),
            Err(error) => return Err(error.without_values().into()),
        };
        conn.script(UNDO_PART).await?;
        match part {
            _ if !careful => parts.push((part, true)),
            [alone] => batch.reject(alone.message, error),
            _ => parts.extend([(&part[part.len() / 2..], true), (&part[..part.len() / 2], true)]),
        }
    }
    *batch.tally.lock() += tally;
    Ok(())
}

struct Writer<'a, 'c> {
    conn: &'a mut Conn<'c>,
    settings: &'a SinkSettings,
    table: &'a Table,
    careful: bool,
}

/// A version of a row that lost to another.
struct Displaced<'a> {
    key: String,
    version: String,
    met: &'a Message,
}

impl Writer<'_, '_> {
    async fn write(&mut self, entries: &[&Entry<'_>]) -> Result<Tally, Error> {
        let mut tally =
            Tally { unknown_fields: entries.iter().map(|entry| entry.unknown_fields).sum(), ..Tally::default() };
        let (mut rest, mut lost) = (entries, 0);
        while let Some(first) = rest.first() {
            let alike = rest.iter().take_while(|entry| entry.is_tombstone() == first.is_tombstone()).count();
            let (run, statements) = (&rest[..alike], Statements::new(self.table, &rest[..alike]));
            rest = &rest[alike..];
            if first.is_tombstone() {
                tally.written += statements.delete(self.conn).await?;
                continue;
            }
            let inserted = statements.insert(self.conn, self.careful).await?;
            tally.written += inserted;
            if inserted < run.len() as u64 {
                let mut turns = Vec::<Vec<_>>::new();
                for row in statements.unsettled(self.conn).await? {
                    if row.get::<i64>("turn")? == 0 {
                        return Err(sqlx::Error::RowNotFound.into());
                    }
                    turns.resize_with(row.get::<i64>("turn")? as usize, Vec::new);
                    let entry = run[row.get::<i64>("n")? as usize - 1];
                    turns.last_mut().into_iter().for_each(|turn| turn.push(entry));
                }
                lost += self.settle(&turns, &mut tally).await?;
            }
        }
        tally.duplicates = (entries.len() as u64).saturating_sub(tally.written + lost);
        Ok(tally)
    }

    /// Each turn has one entry at most for each key. Gives the number of entries that lost to their row.
    async fn settle(&mut self, turns: &[Vec<&Entry<'_>>], tally: &mut Tally) -> Result<u64, Error> {
        let (mut displaced, mut standing, mut lost) = (Vec::new(), HashMap::new(), 0);
        for turn in turns {
            let mut winners = Vec::new();
            for row in Statements::new(self.table, turn).compare(self.conn).await? {
                let (entry, differs, age) =
                    (turn[row.get::<i64>("n")? as usize - 1], row.flag("differs")?, row.get::<i64>("age")?);
                let wins = age > 0 || (age == 0 && differs && self.settings.on_collision == OnCollision::Update);
                let (key, stored, proposed): (String, String, String) =
                    (row.get("key")?, row.get("stored")?, row.get("proposed")?);
                let (winner, version) = if wins { (proposed, stored) } else { (stored, proposed) };
                standing.insert(key.clone(), winner);
                winners.extend(wins.then_some(entry));
                displaced.extend(differs.then_some(Displaced { key, version, met: entry.message }));
                lost += u64::from(differs && !wins);
            }
            if !winners.is_empty() {
                tally.written += Statements::new(self.table, &winners).update(self.conn).await?;
            }
        }
        // A version that is back in its row has not been lost.
        displaced.retain(|it| standing.get(&it.key) != Some(&it.version));
        tally.collisions += self.save(&displaced).await?;
        Ok(lost)
    }

    /// Gives the number that had not been saved before.
    async fn save(&mut self, displaced: &[Displaced<'_>]) -> Result<u64, Error> {
        let (sink, table, topic) = (&self.settings.consumer.name, &self.settings.table, &self.settings.consumer.topic);
        let row = |Displaced { key, version, met }: &Displaced<'_>| {
            json!([
                key,
                version,
                met.partition(),
                met.offset(),
                digest(&[sink.as_bytes(), table.as_bytes(), version.as_bytes()])
            ])
        };
        let rows = displaced.iter().map(row).collect::<serde_json::Value>().to_string();
        Ok(self.conn.run(SAVE_COLLISIONS, args![sink, table, topic, rows]).await?.len() as u64)
    }
}
