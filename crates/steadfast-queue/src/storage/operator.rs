//! The statements by which an operator lists, redrives and purges jobs.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::json;
use steadfast_store::internal::{Row, Sql, Store, Value};
use steadfast_store::{Error, args, sql};

use super::{ids_of, on_ids, ordering, queue_row};
use crate::delivery::address::redact;
use crate::{Counts, Filter, JobDetails, JobSummary, Page, PastAttempt, State};

const BATCH: u32 = 500;

macro_rules! each_state {
    ($($state:literal),+) => {
        sql!(
            $("SELECT" (to_utf8 "queue") "AS queue," $state "AS state, count(*) AS jobs," now "- min(due_at) AS waited
               FROM steadfast_outbox WHERE state =" $state "GROUP BY steadfast_outbox.queue UNION ALL")+
            "SELECT" (to_utf8 "name") ", 'paused', 1, 0 FROM steadfast_queues WHERE paused LIMIT 10000"
        )
    };
}
const COUNTS: Sql = each_state!("'ready'", "'scheduled'", "'new'", "'blocked'", "'running'", "'done'", "'dead'");

/// Selects what a job's summary shows, and then goes on with the rest of the statement.
macro_rules! summaries {
    ($($rest:tt)+) => {
        sql!(
            "SELECT id, state, attempts, status, CAST(created_at AS BIGINT) AS created_at, due_at,"
                (to_utf8 "queue") "AS queue," (to_utf8 "reason") "AS reason," (to_utf8 "delivery_key") "AS delivery_key,"
                (to_utf8 "url") "AS url," (to_utf8 "destination") "AS destination,"
                (to_utf8 "ordering_key") "AS ordering_key," (to_utf8 "content_type") "AS content_type"
            $($rest)+
        )
    };
}

macro_rules! listing {
    ($states:literal) => {
        summaries!(
            "FROM steadfast_outbox WHERE" $states "AND queue = $1 AND id > $2 AND id <= $3
               AND ($4 IS NULL OR destination = $4) AND ($5 IS NULL OR status = $5) ORDER BY id LIMIT $6"
        )
    };
}
const ANY: Sql = listing!("1 = 1");
const WAITING: Sql = listing!("state IN ('new', 'blocked', 'scheduled', 'ready')");
/// Those of the waiting jobs that do not have their ordering key's turn.
const IN_LINE: Sql = listing!("state IN ('new', 'blocked')");
const RUNNING: Sql = listing!("state = 'running'");
const DONE: Sql = listing!("state = 'done'");
const DEAD: Sql = listing!("state = 'dead'");

const ONE: Sql = summaries!(
    ", substr(coalesce(payload_bytes," (to_utf8 "payload") "), 1, 4096) AS start FROM steadfast_outbox WHERE id = $1"
);
const HISTORY: Sql = sql!(
    "SELECT ended_at, status," (to_utf8 "answer") "AS answer FROM steadfast_attempts WHERE job = $1 ORDER BY fence DESC LIMIT 1000"
);

macro_rules! by_ids {
    ($($statement:tt)+) => {
        sql!($($statement)+ "AND id" ["IN (SELECT value FROM json_each($1))", "= ANY (translate($1, '[]', '{}')::bigint[])"] "RETURNING id")
    };
}
const REDRIVE: Sql = by_ids!(
    "UPDATE steadfast_outbox SET state = 'ready', attempts = 0, last_delay = 0, reason = NULL, due_at =" now ", since_at =" now ",
        delivery_key = CASE WHEN $2 = 1 THEN" ["lower(hex(randomblob(16)))", "gen_random_uuid()::text"] "ELSE delivery_key END,
        progress = CASE WHEN $2 = 0 THEN progress END
     WHERE state = 'dead'"
);
/// A job may have changed since it was listed, as by a redrive, so its state and its status are checked again.
const RETIRE: Sql = by_ids!(
    "UPDATE steadfast_outbox SET state = 'purged'
     WHERE" ["instr($2, state)", "strpos($2, state)"] "> 0 AND ($3 IS NULL OR status = $3)"
);
const DELETE: Sql = by_ids!("DELETE FROM steadfast_outbox WHERE state = 'purged'");

pub(crate) async fn counts(store: &Store) -> Result<BTreeMap<String, Counts>, Error> {
    let mut all = BTreeMap::<String, Counts>::new();
    for row in store.read(COUNTS, args![]).await? {
        let (counts, jobs) = (all.entry(row.text("queue")?.unwrap_or_default()).or_default(), row.get::<i64>("jobs")?);
        match row.get::<String>("state")?.as_str() {
            "paused" => counts.paused = true,
            "running" => counts.running = jobs,
            "done" => counts.done = jobs,
            "dead" => counts.dead = jobs,
            "blocked" => (counts.waiting, counts.held_back) = (counts.waiting + jobs, jobs),
            _ => {
                counts.waiting += jobs;
                counts.oldest_due_seconds = counts.oldest_due_seconds.max(row.get::<i64>("waited")? as f64 / 1000.0);
            }
        }
    }
    Ok(all)
}

pub(crate) async fn count(store: &Store, queue: &str, filter: &Filter) -> Result<usize, Error> {
    Listing::of(store, queue, filter).in_batches(|ids| async move { Ok(ids.len()) }).await
}

pub(crate) async fn list(store: &Store, queue: &str, filter: &Filter, after: i64, limit: u32) -> Result<Page, Error> {
    let rows = Listing::of(store, queue, filter).page(after, limit + 1).await?;
    let jobs = rows.iter().take(limit as usize).map(summary).collect::<Result<Vec<_>, _>>()?;
    let next = jobs.last().filter(|_| rows.len() > jobs.len()).map(|job| job.id);
    Ok(Page { jobs, next })
}

pub(crate) async fn details(store: &Store, id: i64) -> Result<Option<JobDetails>, Error> {
    let Some(row) = store.read(ONE, args![id]).await?.pop() else { return Ok(None) };
    let (summary, mut history) = (summary(&row)?, Vec::new());
    for attempt in store.read(HISTORY, args![id]).await?.iter().rev() {
        let ended_at = time(attempt.get("ended_at")?);
        history.push(PastAttempt { ended_at, status: status(attempt)?, answer: attempt.text("answer")? });
    }
    // A success has no row in the history.
    if let (State::Done, Some(ended_at)) = (summary.state, summary.ended_at) {
        history.push(PastAttempt { ended_at, status: summary.status, answer: None });
    }
    Ok(Some(JobDetails { summary, payload_start: row.bytes("start")?.unwrap_or_default(), history }))
}

pub(crate) async fn redrive(store: &Store, queue: &str, filter: &Filter, new_key: bool) -> Result<usize, Error> {
    if filter.state.is_some_and(|state| state != State::Dead) {
        return Ok(0);
    }
    let redrive = |ids| async move { Ok(store.write(REDRIVE, vec![as_list(ids), new_key.into()]).await?.len()) };
    Listing { sql: DEAD, store, queue, filter }.change(redrive).await
}

pub(crate) async fn purge(store: &Store, queue: &str, filter: &Filter) -> Result<usize, Error> {
    let (listings, stored_states) = match filter.state.unwrap_or(State::Dead) {
        // A line goes from the back, or each batch would give the turn to a job of the next.
        State::Waiting => (&[IN_LINE, WAITING][..], "new blocked scheduled ready"),
        State::Running => return Ok(0),
        State::Done => (&[DONE][..], "done"),
        State::Dead => (&[DEAD][..], "dead"),
    };
    let purge = |listed| async move {
        let mut tx = store.begin().await?;
        let purged = Store::in_time(async {
            let conn = &mut tx.conn();
            queue_row::lock(conn, queue).await?;
            let retired = ids_of(&conn.run(RETIRE, args![as_list(listed), stored_states, filter.status]).await?)?;
            ordering::pass_turn(conn, &retired).await?;
            on_ids(conn, DELETE, &retired).await.map(|_| retired.len())
        });
        let purged = purged.await?;
        tx.commit().await.map(|()| purged)
    };
    let mut purged = 0;
    for &sql in listings {
        purged += Listing { sql, store, queue, filter }.change(purge).await?;
    }
    Ok(purged)
}

/// The jobs that a statement lists, within a filter.
struct Listing<'a> {
    sql: Sql,
    store: &'a Store,
    queue: &'a str,
    filter: &'a Filter,
}

impl<'a> Listing<'a> {
    fn of(store: &'a Store, queue: &'a str, filter: &'a Filter) -> Self {
        let sql = filter.state.map_or(ANY, |state| match state {
            State::Waiting => WAITING,
            State::Running => RUNNING,
            State::Done => DONE,
            State::Dead => DEAD,
        });
        Self { sql, store, queue, filter }
    }

    async fn page(&self, after: i64, limit: u32) -> Result<Vec<Row>, Error> {
        let Filter { id, destination, status, .. } = self.filter;
        let (after, last) = id.map_or((after, i64::MAX), |id| (after.max(id.saturating_sub(1)), id));
        self.store.read(self.sql, args![self.queue, after, last, destination.as_ref(), *status, limit]).await
    }

    /// Sums what `work` gives for each batch of ids. Going by id, it meets each job once, even one that dies again at once.
    async fn in_batches<F: Future<Output = Result<usize, Error>>>(
        &self,
        work: impl Fn(Vec<i64>) -> F,
    ) -> Result<usize, Error> {
        let (mut after, mut total) = (0, 0);
        loop {
            let batch = ids_of(&self.page(after, BATCH).await?)?;
            let is_last = batch.len() < BATCH as usize;
            if let Some(&last) = batch.last() {
                total += work(batch).await?;
                after = last;
            }
            if is_last {
                return Ok(total);
            }
        }
    }

    /// As [`in_batches`](Self::in_batches), for work that may make jobs ready.
    async fn change<F: Future<Output = Result<usize, Error>>>(
        &self,
        work: impl Fn(Vec<i64>) -> F,
    ) -> Result<usize, Error> {
        let changed = self.in_batches(work).await?;
        if changed > 0 {
            queue_row::wake_workers(self.store).await;
        }
        Ok(changed)
    }
}

fn as_list(ids: Vec<i64>) -> Value {
    json!(ids).to_string().into()
}

fn time(unix_millis: i64) -> SystemTime {
    let since_epoch = Duration::from_millis(unix_millis.try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH)
}

fn status(row: &Row) -> Result<Option<u16>, Error> {
    Ok(row.get::<Option<i64>>("status")?.and_then(|status| status.try_into().ok()))
}

fn summary(row: &Row) -> Result<JobSummary, Error> {
    let (stored_state, due_at) = (row.get::<String>("state")?, time(row.get("due_at")?));
    let state = match &*stored_state {
        "running" => State::Running,
        "done" => State::Done,
        "dead" => State::Dead,
        _ => State::Waiting,
    };
    Ok(JobSummary {
        id: row.get("id")?,
        queue: row.text("queue")?.unwrap_or_default(),
        state,
        held_back: stored_state == "blocked",
        attempts: row.get::<i64>("attempts")?.try_into().unwrap_or(0),
        status: status(row)?,
        reason: row.text("reason")?,
        key: row.text("delivery_key")?.unwrap_or_default(),
        url: row.text("url")?.as_deref().map(redact),
        destination: row.text("destination")?,
        ordering_key: row.text("ordering_key")?,
        content_type: row.text("content_type")?,
        created_at: time(row.get("created_at")?),
        due_at: (state == State::Waiting).then_some(due_at),
        ended_at: matches!(state, State::Done | State::Dead).then_some(due_at),
    })
}
