//! The queue's row: its lock, and the rate that all processes share.

use std::time::Duration;

use steadfast_store::internal::{Conn, Sql};
use steadfast_store::{Error, args, sql};

/// How much unused rate can be saved up. It is small, so a backlog that comes due at once is not sent in a burst.
const BURST: Duration = Duration::from_millis(40);

const LOCK: Sql = sql!(
    "INSERT INTO steadfast_queues (name) VALUES ($1) ON CONFLICT (name) DO UPDATE SET name = excluded.name
     RETURNING rate_spent_to," ["CAST(unixepoch('subsec') * 1000000 AS INTEGER)", "(date_part('epoch', clock_timestamp()) * 1000000)::bigint"] "AS now"
);
const SPEND: Sql = sql!("UPDATE steadfast_queues SET rate_spent_to = $2 WHERE name = $1");

/// The queue's row, locked until the transaction ends. Times are Unix microseconds by the database's clock.
pub(crate) struct Locked {
    spent_to: i64,
    now: i64,
}

pub(crate) async fn lock(conn: &mut Conn<'_>, queue: &str) -> Result<Locked, Error> {
    let rows = conn.run(LOCK, args![queue]).await?;
    let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
    Ok(Locked { spent_to: row.get("rate_spent_to")?, now: row.get("now")? })
}

pub(crate) fn interval((count, per): (u32, Duration)) -> Duration {
    per / count
}

impl Locked {
    /// From when the rate is unspent. A clock that was set back costs no more than one interval.
    fn unspent_from(&self, interval: Duration) -> i64 {
        self.spent_to.clamp(self.now - interval.max(BURST).as_micros() as i64, self.now)
    }

    /// The attempts that may start now.
    pub(crate) fn allowance(&self, interval: Duration) -> u32 {
        ((self.now - self.unspent_from(interval)) / interval.as_micros() as i64) as u32
    }

    pub(crate) async fn spend(
        &self,
        conn: &mut Conn<'_>,
        queue: &str,
        interval: Duration,
        attempts: usize,
    ) -> Result<(), Error> {
        let spent_to = self.unspent_from(interval) + interval.as_micros() as i64 * attempts as i64;
        conn.run(SPEND, args![queue, spent_to]).await.map(drop)
    }
}
