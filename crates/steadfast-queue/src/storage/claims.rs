//! Makes due jobs ready, and takes ready jobs for a worker.

use std::collections::HashMap;
use std::sync::Arc;

use steadfast_store::internal::{Conn, Row, Sql};
use steadfast_store::{Error, args, sql};

use super::destinations::{self, Destination};
use super::{lanes_of, leases};
use crate::scheduler::plan::{Claim, LaneName, Lease, Pick};
use crate::scheduler::rate::Allowance;
use crate::{Delivery, Queue, job};

const PROMOTE: Sql = sql!(
    "UPDATE steadfast_outbox SET state = 'ready' WHERE id" ["IN (", "= ANY (ARRAY ("]
        "SELECT id FROM steadfast_outbox WHERE state = 'scheduled' AND queue = $1 AND due_at <=" now
        "ORDER BY due_at LIMIT 1000" [")", "FOR UPDATE SKIP LOCKED))"]
    "RETURNING" ["CAST(lane AS BLOB)", "convert_to(lane, 'SQL_ASCII')"] "AS lane"
);

/// Claims by state and never by a cursor, so a row that commits late is found like any other. By `ctid`, a row that
/// changes during the statement is left for the next round. An application may have written anything in its columns.
macro_rules! claim {
    ($choice:literal) => {
        sql!(
            "UPDATE steadfast_outbox SET state = 'running', attempts = attempts + 1, fence = fence + 1, due_at =" now "+ $4
             WHERE" ["id IN (SELECT id", "ctid = ANY (ARRAY (SELECT ctid"] "FROM steadfast_outbox
                 WHERE state = 'ready' AND queue = $1 AND lane =" ["CAST($2 AS TEXT)", "(SELECT convert_from($2, 'SQL_ASCII'))"]
                 $choice
                "LIMIT (SELECT CASE WHEN (SELECT paused FROM steadfast_queues WHERE name = $1)
                                      OR (SELECT paused FROM steadfast_destinations
                                          WHERE name =" ["CAST($2 AS TEXT)", "convert_from($2, 'SQL_ASCII') COLLATE \"default\""] ")
                                    THEN 0 ELSE $3 END)" [")", "FOR UPDATE SKIP LOCKED))"]
            "RETURNING id, fence, attempts, last_delay," now "- since_at AS age, ordering_key IS NOT NULL AS is_ordered,
                CAST(created_at AS BIGINT) AS created_at, trusted = 1 AS trusted, progress,"
                ["CAST(destination AS BLOB)", "convert_to(destination, 'SQL_ASCII')"] "AS destination,
                payload IS NOT NULL AND payload_bytes IS NOT NULL AS both_payloads,"
                (to_utf8 "ordering_key") "AS ordering_key," (to_utf8 "delivery_key") "AS delivery_key,"
                (to_utf8 "content_type") "AS content_type," (to_utf8 "url") "AS url,"
                (to_utf8 "headers") "AS headers," (to_utf8 "traceparent") "AS traceparent,
                CASE WHEN coalesce(octet_length(payload_bytes), octet_length(payload), 0) <= $5
                     THEN coalesce(payload_bytes," (to_utf8 "payload") "," ["x''", "''"] ") END AS body"
        )
    };
}
const OLDEST: Sql = claim!("ORDER BY due_at, id");
// Each failure raises the fence by two, and a job that is new or redriven has no last delay. This is the probe index's order.
const LEAST_FAILED: Sql = claim!("AND attempts >= 0 ORDER BY (CASE last_delay WHEN 0 THEN 0 ELSE fence END), id DESC");
const FRESH: Sql = claim!(
    "AND attempts >= 0 AND (CASE last_delay WHEN 0 THEN 0 ELSE fence END) <= 2
     ORDER BY (CASE last_delay WHEN 0 THEN 0 ELSE fence END), id DESC"
);

/// A job that a worker has taken, or why it cannot be sent.
pub(crate) type Claimed = Result<Delivery, String>;

/// Gives the lanes of the jobs that it made ready.
pub(super) async fn promote(conn: &mut Conn<'_>, queue: &str) -> Result<Vec<LaneName>, Error> {
    lanes_of(&conn.run(PROMOTE, args![queue]).await?)
}

/// A claim for which the allowance has nothing left is not made.
pub(super) async fn take(
    conn: &mut Conn<'_>,
    queue: &Queue,
    claims: &[Claim],
    allowance: &mut Allowance,
) -> Result<Vec<Option<Vec<(Lease, Claimed)>>>, Error> {
    let mut claimed = Vec::with_capacity(claims.len());
    for claim in claims {
        let jobs = match allowance.ration(claim) {
            Some(ration) => Some(take_from_lane(conn, queue, claim, ration).await?),
            None => None,
        };
        allowance.spend(jobs.as_ref().map_or(0, Vec::len));
        claimed.push(jobs);
    }
    Ok(claimed)
}

async fn take_from_lane(
    conn: &mut Conn<'_>,
    queue: &Queue,
    claim: &Claim,
    most: u32,
) -> Result<Vec<(Lease, Claimed)>, Error> {
    let statement = match claim.pick {
        Pick::Oldest => OLDEST,
        Pick::LeastFailed => LEAST_FAILED,
        Pick::Fresh => FRESH,
    };
    let rows =
        conn.run(statement, args![&queue.name, &claim.lane[..], most, queue.lease, job::MAX_PAYLOAD as i64]).await?;
    // A job's destination is its lane, unless it has been changed since the job was inserted.
    let (mut jobs, mut destinations) = (Vec::with_capacity(rows.len()), HashMap::new());
    for row in &rows {
        let (lease, name) = (leases::lease_of(row)?, row.bytes("destination")?);
        if let Some(name) = name.as_ref().filter(|&name| !destinations.contains_key(name)) {
            destinations.insert(name.clone(), destinations::find(conn, name).await?.map(Arc::new));
        }
        let delivery = match name.and_then(|name| destinations.get(&name)) {
            Some(None) => Err("its destination does not exist".into()),
            destination => delivery_of(row, &lease, destination.cloned().flatten())?,
        };
        jobs.push((lease, delivery));
    }
    jobs.sort_by_key(|(lease, _)| lease.hold.id);
    Ok(jobs)
}

fn delivery_of(row: &Row, lease: &Lease, destination: Option<Arc<Destination>>) -> Result<Claimed, Error> {
    let key = row.text("delivery_key")?.unwrap_or_default().parse();
    Ok(match (key, row.bytes("body")?, row.get::<Option<i64>>("age")?) {
        (Err(error), ..) => Err(format!("idempotency_key is wrong: {error}")),
        (_, None, _) => Err(crate::Error::TooLarge.to_string()),
        (.., None) => Err("run_at is not a time; write it as 2026-03-01T09:00:00Z, or in Unix seconds".into()),
        _ if row.flag("both_payloads")? => Err("it has both payload and payload_bytes; set one".into()),
        (Ok(key), Some(payload), Some(_)) => Ok(Delivery {
            id: lease.hold.id,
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
            progress: row.bytes("progress")?,
        }),
    })
}
