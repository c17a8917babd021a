//! Taking jobs, keeping them, and giving them back. Every write by a worker names the fence that its claim set, so one
//! that has lost its lease changes nothing.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use steadfast_store::internal::{Conn, Row, Sql};
use steadfast_store::{Error, args, sql};
use tokio::time::Instant;

use crate::decision::{Decision, TOO_OLD};
use crate::delivery::Delivery;
use crate::destinations::{self, Destination};
use crate::{Queue, job};

/// Claims by state and never by a cursor, so a row that commits late is found like any other. By `ctid`, a row that
/// changes during the statement is left for the next round.
pub(crate) const CLAIM: Sql = sql!(
    "UPDATE steadfast_outbox SET state = 'running', attempts = attempts + 1, fence = fence + 1, due_at =" now "+ $4
     WHERE" ["id IN (SELECT id", "ctid = ANY (ARRAY (SELECT ctid"] "FROM steadfast_outbox
         WHERE state = 'ready' AND queue = $1 AND lane = (SELECT lane FROM steadfast_outbox WHERE id = $2)
         ORDER BY due_at, id LIMIT $3" [")", "FOR UPDATE SKIP LOCKED))"]
    "RETURNING id, fence, attempts, last_delay," now "- since_at AS age, ordering_key, created_at, delivery_key, trusted = 1 AS trusted,
        content_type, url, destination, headers, traceparent,
        payload IS NOT NULL AND payload_bytes IS NOT NULL AS both_payloads,
        CASE WHEN coalesce(octet_length(payload_bytes), octet_length(payload), 0) <= $5
             THEN coalesce(payload_bytes," ["CAST(payload AS BLOB), x'')", "convert_to(payload, 'UTF8'), '')"] "END AS body"
);

const EXPIRED: Sql = sql!(
    "SELECT id, fence, attempts, last_delay," now "- since_at AS age, ordering_key FROM steadfast_outbox
     WHERE state = 'running' AND queue = $1 AND due_at <=" now "LIMIT 500" ["", "FOR UPDATE SKIP LOCKED"]
);

const EXTEND: Sql = sql!(
    "UPDATE steadfast_outbox SET due_at =" now "+ $2 FROM"
        ["(SELECT value ->> 0 AS job, value ->> 1 AS held FROM json_each($1)) AS lease",
         "(SELECT (value ->> 0)::bigint AS job, (value ->> 1)::bigint AS held FROM jsonb_array_elements($1::jsonb)) AS lease"]
    "WHERE id = lease.job AND fence = lease.held RETURNING id"
);

macro_rules! with_decisions {
    ($($statement:tt)+) => {
        sql!(
            "WITH decision (job, held, next, delay, drawn, made, code, answer, why) AS" [
                "MATERIALIZED (SELECT value ->> 'id', value ->> 'fence', value ->> 'state', value ->> 'delay', value ->> 'drawn',
                         value ->> 'attempts', value ->> 'status', value ->> 'answer', value ->> 'reason' FROM json_each($1))",
                "(SELECT * FROM json_to_recordset($1::json) AS given (id bigint, fence bigint, state text, delay bigint,
                         drawn bigint, attempts bigint, status bigint, answer text, reason text))"
            ] $($statement)+
        )
    };
}

const REMEMBER: Sql = with_decisions!(
    "INSERT INTO steadfast_attempts (job, fence, ended_at, status, answer)
     SELECT job, held," now ", code, answer FROM decision CROSS JOIN steadfast_outbox
     WHERE id = job AND fence = held + 1 AND answer IS NOT NULL ON CONFLICT DO NOTHING"
);

const FINISH: Sql = with_decisions!(
    "UPDATE steadfast_outbox
     SET state = next, due_at =" now "+ delay, last_delay = drawn, attempts = made, status = code, reason = why, fence = held + 1
     FROM decision WHERE id = job AND fence = held"
);

/// As [`FINISH`], for successes that differ only in their ids, and so need no JSON to be parsed.
const SUCCEED: Sql = sql!(
    "UPDATE steadfast_outbox SET state = 'done', due_at = (SELECT" now "), status = $3, reason = NULL, fence = fence + 1
     WHERE fence = $2 AND id" ["IN (SELECT value FROM json_each($1))", "= ANY ((SELECT translate($1, '[]', '{}')::bigint[])::bigint[])"]
);

/// A job that is running, and what is needed to decide its next state.
#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub(crate) id: i64,
    pub(crate) fence: i64,
    pub(crate) attempts: u32,
    pub(crate) last_delay: Duration,
    pub(crate) ordered: bool,
    /// By the database's clock. `None` if its `run_at` could not be read.
    age_when_read: Option<Duration>,
    read_at: Instant,
}

impl Lease {
    fn of(row: &Row) -> Result<Self, Error> {
        let millis = |ms: i64| Duration::from_millis(ms.try_into().unwrap_or(0));
        Ok(Self {
            id: row.get("id")?,
            fence: row.get("fence")?,
            attempts: row.get::<i64>("attempts")?.try_into().unwrap_or(u32::MAX),
            last_delay: millis(row.get("last_delay")?),
            ordered: row.bytes("ordering_key")?.is_some(),
            age_when_read: row.get::<Option<i64>>("age")?.map(millis),
            read_at: Instant::now(),
        })
    }

    pub(crate) fn age(&self) -> Duration {
        self.age_when_read.unwrap_or_default() + self.read_at.elapsed()
    }
}

/// A lease, and its job or why that cannot be sent.
pub(crate) type Claimed = (Lease, Result<Delivery, String>);

/// Takes the oldest ready jobs in the lane of the job `sample`.
pub(crate) async fn claim(conn: &mut Conn<'_>, queue: &Queue, sample: i64, most: u32) -> Result<Vec<Claimed>, Error> {
    let rows = conn.run(CLAIM, args![&queue.name, sample, most, queue.lease, job::MAX_PAYLOAD as i64]).await?;
    let (mut claimed, mut known) = (Vec::with_capacity(rows.len()), None::<Arc<Destination>>);
    for row in rows {
        let (lease, name) = (Lease::of(&row)?, row.text("destination")?);
        if let Some(name) = name.as_ref().filter(|&name| known.as_ref().is_none_or(|known| known.name != *name)) {
            known = destinations::find(conn, name).await?.map(Arc::new);
        }
        let destination = known.clone().filter(|_| name.is_some());
        let key = row.text("delivery_key")?.unwrap_or_default().parse();
        let delivery = match (key, row.bytes("body")?, lease.age_when_read) {
            (Err(error), ..) => Err(format!("idempotency_key is wrong: {error}")),
            (_, None, _) => Err(crate::Error::TooLarge.to_string()),
            (.., None) => Err("run_at is not a time; write it as 2026-03-01T09:00:00Z, or in Unix seconds".into()),
            (.., Some(age)) if age >= queue.max_age => Err(TOO_OLD.into()),
            _ if row.flag("both_payloads")? => Err("it has both payload and payload_bytes; set one".into()),
            _ if name.is_some() && destination.is_none() => Err("its destination does not exist".into()),
            (Ok(key), Some(payload), Some(_)) => Ok(Delivery {
                id: lease.id,
                attempt: lease.attempts,
                key,
                payload,
                content_type: row.text("content_type")?,
                url: row.text("url")?,
                destination,
                headers: row.text("headers")?,
                ordering_key: row.text("ordering_key")?,
                traceparent: row.text("traceparent")?,
                trusted: row.flag("trusted")?,
                created_at: row.get("created_at")?,
            }),
        };
        claimed.push((lease, delivery));
    }
    claimed.sort_by_key(|(lease, _)| lease.id);
    Ok(claimed)
}

/// The jobs whose workers have let their leases run out.
pub(crate) async fn expired(conn: &mut Conn<'_>, queue: &Queue) -> Result<Vec<Lease>, Error> {
    conn.run(EXPIRED, args![&queue.name]).await?.iter().map(Lease::of).collect()
}

/// Renews leases, each given as an id and a fence. Gives the ids of those that were still held.
pub(crate) async fn extend(conn: &mut Conn<'_>, queue: &Queue, leases: &[(i64, i64)]) -> Result<Vec<i64>, Error> {
    conn.run(EXTEND, args![json!(leases).to_string(), queue.lease]).await?.iter().map(|row| row.get("id")).collect()
}

pub(crate) async fn finish(conn: &mut Conn<'_>, decisions: &[Decision]) -> Result<(), Error> {
    let as_json = |decisions: Vec<&Decision>| serde_json::to_string(&decisions).unwrap_or_default();
    let success = |decision: &Decision| (decision.state == "done").then_some((decision.fence, decision.status));
    let usual = decisions.iter().find_map(success);
    let (alike, others): (Vec<_>, Vec<_>) = decisions.iter().partition(|it| usual.is_some() && success(it) == usual);
    if let Some((fence, status)) = usual {
        let ids = alike.iter().map(|decision| decision.id).collect::<serde_json::Value>();
        conn.run(SUCCEED, args![ids.to_string(), fence, status.map(i64::from)]).await?;
    }
    if !others.is_empty() {
        conn.run(FINISH, args![as_json(others)]).await?;
    }
    let failed: Vec<_> = decisions.iter().filter(|decision| decision.answer.is_some()).collect();
    if !failed.is_empty() {
        conn.run(REMEMBER, args![as_json(failed)]).await?;
    }
    Ok(())
}
