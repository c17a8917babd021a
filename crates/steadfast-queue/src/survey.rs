//! What there is to do in a queue. This only reads, so an idle worker takes no lock and writes nothing.

use std::time::Duration;

use steadfast_store::internal::{Sql, Store};
use steadfast_store::{Error, args, sql};

pub(crate) const PAGE: usize = 256;

const CHORES: Sql = sql!(
    "SELECT (SELECT due_at FROM steadfast_outbox WHERE state = 'scheduled' AND queue = $1 ORDER BY due_at LIMIT 1) -" now "AS due_in,
            (SELECT due_at FROM steadfast_outbox WHERE state = 'running' AND queue = $1 ORDER BY due_at LIMIT 1) <=" now "AS expired,
            (SELECT id FROM steadfast_outbox WHERE state = 'new' AND queue = $1 ORDER BY id LIMIT 1) IS NOT NULL AS unordered,
            (SELECT paused FROM steadfast_queues WHERE name = $1) AS paused"
);

/// Steps through the index from lane to lane, so its cost does not depend on how many jobs wait in each.
const LANES: Sql = sql!(
    "WITH RECURSIVE first (job) AS (
         SELECT (SELECT id FROM steadfast_outbox WHERE state = 'ready' AND queue = $1 AND lane >= $2 ORDER BY lane, due_at, id LIMIT 1)
         UNION ALL
         SELECT (SELECT id FROM steadfast_outbox
                 WHERE state = 'ready' AND queue = $1 AND lane > (SELECT lane FROM steadfast_outbox WHERE id = job)
                 ORDER BY lane, due_at, id LIMIT 1)
         FROM first WHERE job IS NOT NULL)
     SELECT job, (SELECT lane FROM steadfast_outbox WHERE id = job) AS lane,
            (SELECT paused FROM steadfast_destinations WHERE name = (SELECT destination FROM steadfast_outbox WHERE id = job)) AS paused
     FROM first WHERE job IS NOT NULL LIMIT $3"
);

#[derive(Default)]
pub(crate) struct Survey {
    /// How soon the next scheduled job is due.
    pub(crate) due_in: Option<Duration>,
    /// Some lease has run out.
    pub(crate) expired: bool,
    /// Some job with an ordering key is not in line yet.
    pub(crate) unordered: bool,
    /// The lanes that have a ready job and are not paused, each with the id of one such job.
    pub(crate) lanes: Vec<(String, i64)>,
    /// The last lane seen, if more may follow it.
    pub(crate) more_after: Option<String>,
}

impl Survey {
    /// Looks at one page of lanes, from `cursor` on.
    pub(crate) async fn take(store: &Store, queue: &str, cursor: &str) -> Result<Self, Error> {
        let chores = store.read(CHORES, args![queue]).await?;
        let chores = chores.first().ok_or(sqlx::Error::RowNotFound)?;
        let due_in = chores.get::<Option<i64>>("due_in")?.map(|ms| Duration::from_millis(ms.try_into().unwrap_or(0)));
        let mut survey =
            Self { due_in, expired: chores.flag("expired")?, unordered: chores.flag("unordered")?, ..Self::default() };
        if chores.flag("paused")? {
            return Ok(survey);
        }
        for (index, row) in store.read(LANES, args![queue, cursor, PAGE as i64]).await?.iter().enumerate() {
            let lane = row.text("lane")?.unwrap_or_default();
            survey.more_after = (index + 1 == PAGE).then(|| lane.clone());
            if !row.flag("paused")? {
                survey.lanes.push((lane, row.get("job")?));
            }
        }
        Ok(survey)
    }
}
