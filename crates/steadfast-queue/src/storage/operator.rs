//! What an operator can see of the queues, and do to them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use steadfast_store::internal::{Row, Sql, Store, Value};
use steadfast_store::{Error, args, sql};

use super::{ids_of, on_ids, ordering, queue_row};
use crate::delivery::address::redact;

const BATCH: u32 = 500;

/// A job's state, as its users know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It is due, is not due yet, or is behind another with its ordering key.
    Waiting,
    /// Those of the waiting jobs that do not have their ordering key's turn.
    #[serde(skip)]
    InLine,
    /// A worker has it.
    Running,
    /// It succeeded.
    Done,
    /// It waits for an operator.
    Dead,
}

/// The stored states from which a job that was listed as `state` may be purged.
fn purgeable(state: Option<State>) -> &'static str {
    match state {
        None => "new blocked scheduled ready done dead",
        Some(State::Waiting | State::InLine) => "new blocked scheduled ready",
        Some(State::Running) => "",
        Some(State::Done) => "done",
        Some(State::Dead) => "dead",
    }
}

/// Which jobs of a queue.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only those in this state.
    pub state: Option<State>,
    /// Only this one.
    pub id: Option<i64>,
    /// Only those for this destination.
    pub destination: Option<String>,
    /// Only those whose last attempt got this status.
    pub status: Option<u16>,
}

/// The jobs of one queue, by state.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    /// Jobs that wait, for any reason.
    pub waiting: i64,
    /// Jobs that a worker has.
    pub running: i64,
    /// Jobs that succeeded and are still kept.
    pub done: i64,
    /// Jobs that wait for an operator.
    pub dead: i64,
    /// Those of the waiting jobs that are behind another with their ordering key.
    pub held_back: i64,
    /// How long the oldest job that is due has waited.
    pub oldest_due_seconds: f64,
    /// Whether the queue is paused.
    pub paused: bool,
}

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

/// The queues of a store.
pub struct Operator<'a>(pub &'a Store);

fn summary(row: &Row) -> Result<Json, Error> {
    let (state, due_at): (String, i64) = (row.get("state")?, row.get("due_at")?);
    let (ended, waiting) = (matches!(&*state, "done" | "dead"), !matches!(&*state, "done" | "dead" | "running"));
    Ok(json!({
        "id": row.get::<i64>("id")?.to_string(),
        "queue": row.text("queue")?,
        "state": if waiting { "waiting" } else { &state },
        "held_back": state == "blocked",
        "attempt_count": row.get::<i64>("attempts")?,
        "status": row.get::<Option<i64>>("status")?,
        "reason": row.text("reason")?,
        "key": row.text("delivery_key")?,
        "url": row.text("url")?.as_deref().map(redact),
        "destination": row.text("destination")?,
        "ordering_key": row.text("ordering_key")?,
        "content_type": row.text("content_type")?,
        "created_at": row.get::<i64>("created_at")?,
        "due_at": waiting.then_some(due_at),
        "ended_at": ended.then_some(due_at),
    }))
}

impl Operator<'_> {
    /// Every queue that has a job or is paused, whether or not any process declares it.
    pub async fn counts(&self) -> Result<BTreeMap<String, Counts>, Error> {
        let mut all = BTreeMap::<String, Counts>::new();
        for row in self.0.read(COUNTS, args![]).await? {
            let (counts, jobs) =
                (all.entry(row.text("queue")?.unwrap_or_default()).or_default(), row.get::<i64>("jobs")?);
            match row.get::<String>("state")?.as_str() {
                "paused" => counts.paused = true,
                "running" => counts.running = jobs,
                "done" => counts.done = jobs,
                "dead" => counts.dead = jobs,
                "blocked" => (counts.waiting, counts.held_back) = (counts.waiting + jobs, jobs),
                _ => {
                    counts.waiting += jobs;
                    counts.oldest_due_seconds =
                        counts.oldest_due_seconds.max(row.get::<i64>("waited")? as f64 / 1000.0);
                }
            }
        }
        Ok(all)
    }

    async fn page(&self, queue: &str, filter: &Filter, after: i64, limit: u32) -> Result<Vec<Row>, Error> {
        let sql = filter.state.map_or(ANY, |state| match state {
            State::Waiting => WAITING,
            State::InLine => IN_LINE,
            State::Running => RUNNING,
            State::Done => DONE,
            State::Dead => DEAD,
        });
        let (after, last) = filter.id.map_or((after, i64::MAX), |id| (after.max(id.saturating_sub(1)), id));
        self.0.read(sql, args![queue, after, last, filter.destination.as_ref(), filter.status, limit]).await
    }

    /// `{"jobs": […], "next": …}`, where `next` is the `after` of the next page, if there is one.
    pub async fn list(&self, queue: &str, filter: &Filter, after: i64, limit: u32) -> Result<Json, Error> {
        let rows = self.page(queue, filter, after, limit + 1).await?;
        let jobs = rows.iter().take(limit as usize).map(summary).collect::<Result<Vec<_>, _>>()?;
        let next = jobs.last().filter(|_| rows.len() > jobs.len()).map(|job| job["id"].clone());
        Ok(json!({ "jobs": jobs, "next": next }))
    }

    /// One job, with the start of its payload and its attempts, the oldest first.
    pub async fn show(&self, id: i64) -> Result<Option<Json>, Error> {
        let Some(row) = self.0.read(ONE, args![id]).await?.pop() else { return Ok(None) };
        let (mut job, mut attempts) = (summary(&row)?, Vec::new());
        for attempt in self.0.read(HISTORY, args![id]).await?.iter().rev() {
            let (ended_at, status): (i64, Option<i64>) = (attempt.get("ended_at")?, attempt.get("status")?);
            attempts.push(json!({ "ended_at": ended_at, "status": status, "answer": attempt.text("answer")? }));
        }
        if job["state"] == "done" {
            attempts.push(json!({ "ended_at": job["ended_at"], "status": job["status"], "answer": null }));
        }
        (job["payload"], job["attempts"]) = (row.text("start")?.into(), attempts.into());
        Ok(Some(job))
    }

    /// Makes dead jobs wait again, with fresh attempts and age. Says how many.
    pub async fn redrive(&self, queue: &str, filter: &Filter, new_key: bool, dry_run: bool) -> Result<usize, Error> {
        let redrive = |ids: Value| async move { Ok(self.0.write(REDRIVE, vec![ids, new_key.into()]).await?.len()) };
        self.in_batches(queue, &Filter { state: Some(State::Dead), ..filter.clone() }, dry_run, redrive).await
    }

    /// Deletes jobs that are not running, and lets those behind them go on. Says how many.
    pub async fn purge(&self, queue: &str, filter: &Filter, dry_run: bool) -> Result<usize, Error> {
        let purge = |listed: Value| async move {
            let mut tx = self.0.begin().await?;
            let purged = Store::in_time(async {
                let conn = &mut tx.conn();
                queue_row::lock(conn, queue).await?;
                let retired = ids_of(&conn.run(RETIRE, args![listed, purgeable(filter.state), filter.status]).await?)?;
                ordering::pass_turn(conn, &retired).await?;
                on_ids(conn, DELETE, &retired).await.map(|_| retired.len())
            });
            let purged = purged.await?;
            tx.commit().await.map(|()| purged)
        };
        // A line goes from the back, or each batch would give the turn to a job of the next.
        let in_line = match filter.state {
            Some(State::Waiting) if !dry_run => {
                self.in_batches(queue, &Filter { state: Some(State::InLine), ..filter.clone() }, false, purge).await?
            }
            _ => 0,
        };
        Ok(in_line + self.in_batches(queue, filter, dry_run, purge).await?)
    }

    /// Stops or resumes the queue in every process. Jobs can still be added.
    pub async fn pause(&self, queue: &str, paused: bool) -> Result<(), Error> {
        queue_row::pause(self.0, queue, paused).await
    }

    /// Going by id, it meets each job once, even one that dies again at once.
    async fn in_batches<F>(
        &self,
        queue: &str,
        filter: &Filter,
        dry_run: bool,
        change: impl Fn(Value) -> F,
    ) -> Result<usize, Error>
    where
        F: Future<Output = Result<usize, Error>>,
    {
        let (mut after, mut changed) = (0, 0);
        loop {
            let batch = ids_of(&self.page(queue, filter, after, BATCH).await?)?;
            if let Some(&last) = batch.last() {
                changed += if dry_run { batch.len() } else { change(json!(batch).to_string().into()).await? };
                after = last;
            }
            if batch.len() < BATCH as usize {
                if changed > 0 && !dry_run {
                    queue_row::wake_workers(self.0).await;
                }
                return Ok(changed);
            }
        }
    }
}
