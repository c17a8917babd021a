//! What an operator can see of a sink's dead messages and collisions, and do to them.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value as Json, json};
use steadfast_store::internal::{Row, Sql};
use steadfast_store::{Error, args, sql};

use super::{Sink, write};
use crate::consumer::{BoxError, WRITE_TIMEOUT};
use crate::live::Tally;
use crate::{Batch, dead};

const REDRIVE_PAGE: u32 = 200;

const COUNTS: Sql = sql!(
    "SELECT (SELECT count(*) FROM steadfast_dead_messages WHERE sink = $1) AS dead,
            (SELECT count(*) FROM steadfast_collisions WHERE sink = $1) AS collisions"
);
const DEAD: Sql = sql!(
    "SELECT id, topic, kafka_partition, kafka_offset, created_at, reason, substr(key, 1, 1024) AS key, substr(value, 1, 4096) AS value
     FROM steadfast_dead_messages WHERE sink = $1 AND id > $2 ORDER BY id LIMIT $3"
);
const COLLISIONS: Sql = sql!(
    "SELECT id, topic, kafka_partition, kafka_offset, created_at, row_key, displaced
     FROM steadfast_collisions WHERE sink = $1 AND id > $2 ORDER BY id LIMIT $3"
);
const TAKE: Sql = sql!(
    "SELECT * FROM steadfast_dead_messages WHERE sink = $1 AND id > $2 AND id <= $3 ORDER BY id LIMIT $4" ["", "FOR UPDATE"]
);
const FORGET: Sql = sql!("DELETE FROM steadfast_dead_messages WHERE id = $1");
const EXPLAIN: Sql = sql!("UPDATE steadfast_dead_messages SET reason =" (from_utf8 "$2") "WHERE id = $1");

/// What the database holds for one sink.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Counts {
    /// Its rows in `steadfast_dead_messages`.
    pub dead_messages: i64,
    /// Its rows in `steadfast_collisions`.
    pub stored_collisions: i64,
}

/// What a redrive did, or would do.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Redriven {
    /// Messages that are no longer dead.
    pub redriven: u64,
    /// Those of them that differed from the row that has their key.
    pub collisions: u64,
    /// Messages that failed again.
    pub still_dead: u64,
    /// Whether it was all rolled back.
    pub dry_run: bool,
}

impl Sink {
    /// What the database holds for it.
    pub async fn counts(&self) -> Result<Counts, Error> {
        let rows = self.store.read(COUNTS, args![&self.settings.consumer.name]).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        Ok(Counts { dead_messages: row.get("dead")?, stored_collisions: row.get("collisions")? })
    }

    /// `{"dead": […], "next": …}`, with the start of each key and value.
    pub async fn dead(&self, after: i64, limit: u32) -> Result<Json, Error> {
        let fields = |row: &Row| {
            Ok(json!({ "reason": row.text("reason")?, "key": row.text("key")?, "value": row.text("value")? }))
        };
        self.page("dead", DEAD, after, limit, fields).await
    }

    /// `{"collisions": […], "next": …}`. Keys and versions are JSON in strings, so that no reader rounds a number.
    pub async fn collisions(&self, after: i64, limit: u32) -> Result<Json, Error> {
        let fields = |row: &Row| Ok(json!({ "key": row.text("row_key")?, "displaced": row.text("displaced")? }));
        self.page("collisions", COLLISIONS, after, limit, fields).await
    }

    async fn page(
        &self,
        name: &str,
        sql: Sql,
        after: i64,
        limit: u32,
        fields: fn(&Row) -> Result<Json, Error>,
    ) -> Result<Json, Error> {
        let (rows, mut items) =
            (self.store.read(sql, args![&self.settings.consumer.name, after, limit + 1]).await?, Vec::new());
        for row in rows.iter().take(limit as usize) {
            let mut item = fields(row)?;
            (item["id"], item["topic"]) = (row.get::<i64>("id")?.to_string().into(), row.text("topic")?.into());
            for (field, column) in
                [("partition", "kafka_partition"), ("offset", "kafka_offset"), ("created_at", "created_at")]
            {
                item[field] = row.get::<i64>(column)?.into();
            }
            items.push(item);
        }
        let next = items.last().filter(|_| rows.len() > items.len()).map(|item| item["id"].clone());
        Ok(json!({ name: items, "next": next }))
    }

    /// Writes dead messages as if they had just arrived.
    pub async fn redrive(&self, only: Option<i64>, dry_run: bool) -> Result<Redriven, BoxError> {
        let (mut after, last) = only.map_or((0, i64::MAX), |id| (id.saturating_sub(1), id));
        let mut totals = Redriven { dry_run, ..Redriven::default() };
        while let Some(reached) =
            tokio::time::timeout(WRITE_TIMEOUT, self.redrive_page(after, last, &mut totals)).await??
        {
            after = reached;
        }
        Ok(totals)
    }

    /// Gives the last id that it met.
    async fn redrive_page(&self, after: i64, last: i64, totals: &mut Redriven) -> Result<Option<i64>, BoxError> {
        let mut tx = self.store.begin_for(WRITE_TIMEOUT).await?;
        let conn = &mut tx.conn();
        let rows = conn.run(TAKE, args![&self.settings.consumer.name, after, last, REDRIVE_PAGE]).await?;
        let Some(reached) = rows.last().map(|row| row.get("id")).transpose()? else { return Ok(None) };
        let batch = Batch::of(rows.iter().map(dead::message).collect::<Result<_, _>>()?);
        write::batch(conn, &self.settings, &batch).await?;
        let rejected = std::mem::take(&mut *batch.rejected.lock());
        for (row, message) in rows.iter().zip(batch.messages()) {
            match (row.get::<i64>("id")?, rejected.iter().find(|(again, _)| Arc::ptr_eq(&again.0, &message.0))) {
                (id, Some((_, reason))) => conn.run(EXPLAIN, args![id, reason.as_bytes()]).await?,
                (id, None) => conn.run(FORGET, args![id]).await?,
            };
        }
        let tally: Tally = *batch.tally.lock();
        if !totals.dry_run {
            tx.commit().await?;
            self.live.lock().add(&self.settings.consumer.name, tally);
        }
        totals.redriven += (rows.len() - rejected.len()) as u64;
        totals.collisions += tally.collisions;
        totals.still_dead += rejected.len() as u64;
        Ok(Some(reached))
    }
}
