//! Works one queue in one process. Each round stores the results so far and claims the next jobs, so the busier the
//! queue is, the more jobs share each flush to disk.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use steadfast::internal::{Health, Rng, Time, fresh_rng};
use steadfast_store::internal::{Conn, Dialect, Sql, Store, USE_INDEXES, Writing};
use steadfast_store::{Error, args, sql};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::decision::{Decision, decide};
use crate::delivery::{Deliver, Report};
use crate::handle::Handle;
use crate::lanes::Lanes;
use crate::leases::{self, Claimed, Lease};
use crate::survey::Survey;
use crate::{ordering, rate};

/// How often an idle worker looks for jobs that others have added.
const POLL: Duration = Duration::from_millis(100);
const ROUND_TIMEOUT: Duration = Duration::from_secs(30);
/// The time after the drain in which the last results may be stored.
const LAST_WRITE: Duration = Duration::from_millis(1500);
const MAX_LISTED_LANES: usize = 100;
/// From this many results, storing them takes longer than a flush, and is worth a connection of its own.
const MANY_RESULTS: usize = 64;

const PROMOTE: Sql = sql!(
    "UPDATE steadfast_outbox SET state = 'ready' WHERE id" ["IN (", "= ANY (ARRAY ("]
        "SELECT id FROM steadfast_outbox WHERE state = 'scheduled' AND queue = $1 AND due_at <=" now
        "ORDER BY due_at LIMIT 1000" [")", "FOR UPDATE SKIP LOCKED))"]
);

type ByLane = Vec<(Arc<str>, Vec<Claimed>)>;

struct Running {
    lease: Lease,
    lane: Arc<str>,
    started: Time,
    task: AbortHandle,
}

pub(crate) struct Dispatcher {
    handle: Arc<Handle>,
    deliver: Deliver,
    origin: Instant,
    rng: Rng,
    lanes: Lanes,
    /// The lane at which the next survey starts.
    cursor: String,
    tasks: JoinSet<Report>,
    running: HashMap<Id, Running>,
    /// Results that are not stored yet. No job is claimed without storing them, which bounds them.
    decided: Vec<Decision>,
    renewed_at: Instant,
}

impl Dispatcher {
    pub(crate) fn new(handle: Arc<Handle>, deliver: Deliver) -> Self {
        let (lanes, origin) = (Lanes::new(handle.queue.concurrency), Instant::now());
        let (cursor, tasks, running, decided) = Default::default();
        Self { handle, deliver, origin, rng: fresh_rng(), lanes, cursor, tasks, running, decided, renewed_at: origin }
    }

    /// After `stop`, it finishes what is running for up to `drain`, and hands back the rest.
    pub(crate) async fn run(mut self, stop: CancellationToken, drain: Duration) {
        let drained = CancellationToken::new();
        let limit = async {
            stop.cancelled().await;
            sleep(drain).await;
            drained.cancel();
            sleep(LAST_WRITE).await;
        };
        tokio::select! {
            () = self.work(&stop, &drained) => {}
            () = limit => {}
        }
    }

    async fn work(&mut self, stop: &CancellationToken, drained: &CancellationToken) {
        let mut failures = 0;
        loop {
            if drained.is_cancelled() {
                self.tasks.abort_all();
            }
            while let Some(ended) = self.tasks.try_join_next_with_id() {
                self.collect(ended);
            }
            let stopping = stop.is_cancelled();
            if stopping && self.running.is_empty() && self.decided.is_empty() {
                return;
            }
            let pause = match timeout(ROUND_TIMEOUT, self.round(!stopping)).await.unwrap_or(Err(Error::Timeout)) {
                Ok(pause) => pause,
                Err(error) => {
                    tracing::warn!(target: "steadfast", dependency = self.handle.queue.name, "the queue's store failed: {error}");
                    failures += 1;
                    sleep(steadfast::Backoff::default().delay(failures.min(4), Duration::ZERO, &mut self.rng)).await;
                    continue;
                }
            };
            failures = 0;
            if pause.is_zero() {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                Some(ended) = self.tasks.join_next_with_id() => self.collect(ended),
                () = self.handle.wake.notified() => {}
                () = sleep(pause.min(self.handle.queue.lease / 4)) => {}
            }
        }
    }

    fn now(&self) -> Time {
        Time::ZERO + self.origin.elapsed()
    }

    fn collect(&mut self, ended: Result<(Id, Report), JoinError>) {
        let (task, report) = ended.unwrap_or_else(|error| match error.is_panic() {
            true => (error.id(), Report::unknown("the handler panicked")),
            false => (error.id(), interrupted("the worker stopped during the attempt")),
        });
        let (now, Some(Running { lease, lane, started, .. })) = (self.now(), self.running.remove(&task)) else {
            return;
        };
        self.lanes.end(&lane, started, report.verdict.health, now, &mut self.rng);
        let decision = self.decide(&lease, report);
        self.decided.push(decision);
    }

    fn decide(&mut self, lease: &Lease, report: Report) -> Decision {
        let decision = decide(&self.handle.queue, lease, report, &mut self.rng);
        let (dependency, job, status) = (&self.handle.queue.name, decision.id, decision.status);
        let outcome = if decision.state == "scheduled" { "retry" } else { decision.state };
        match outcome {
            "retry" => {
                tracing::info!(target: "steadfast", dependency, job, status, attempts = lease.attempts, "a job will be retried")
            }
            "dead" => {
                tracing::warn!(target: "steadfast", dependency, job, status, reason = decision.reason, "a job is dead")
            }
            _ => {}
        }
        *self.handle.live.lock().attempts.entry(outcome).or_default() += 1;
        decision
    }

    /// Does what there is to do, and says how long to wait before the next round.
    async fn round(&mut self, claiming: bool) -> Result<Duration, Error> {
        let Handle { queue, store, live, .. } = &*self.handle.clone();
        live.lock().open_breakers = self.lanes.open().take(MAX_LISTED_LANES).map(lane_name).collect();
        let survey = if claiming { Survey::take(store, &queue.name, &self.cursor).await? } else { Survey::default() };
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.collect(ended);
        }
        let wanting: Vec<&str> = survey.lanes.iter().map(|(lane, _)| lane.as_str()).collect();
        let mut grants = self.lanes.share(&wanting, u32::MAX, self.now());
        let claims = grants.iter().any(|&grant| grant > 0);
        let chores = survey.expired || survey.unordered || survey.due_in == Some(Duration::ZERO);
        let renews = !self.running.is_empty() && self.renewed_at.elapsed() >= queue.lease / 4;
        let stores = !self.decided.is_empty();
        let interval = queue.rate.filter(|_| claims).map(rate::interval);
        let locks = interval.is_some() || survey.unordered || self.decided.iter().any(|decision| decision.ordered);
        let many = self.decided.len() >= MANY_RESULTS && store.dialect() == Dialect::Postgres;
        let mut claimed = Vec::new();

        if many && claims && !(chores || renews || locks) {
            claimed = self.store_while_claiming(&survey, &grants).await?;
        } else if claims || chores || renews || stores {
            let mut tx = begin(store).await?;
            let conn = &mut tx.conn();
            let row = if locks { Some(rate::lock(conn, &queue.name).await?) } else { None };
            self.store_results(conn, renews).await?;
            self.do_chores(conn, &survey).await?;
            let limit = row.as_ref().zip(interval);
            if let Some((row, interval)) = limit {
                grants = self.lanes.share(&wanting, row.allowance(interval), self.now());
            }
            claimed = self.claim(conn, &survey, &grants).await?;
            if let Some((row, interval)) = limit.filter(|_| !claimed.is_empty()) {
                row.spend(conn, &queue.name, interval, claimed.iter().map(|(_, jobs)| jobs.len()).sum()).await?;
            }
            tx.commit().await?;
        }
        self.decided.clear();
        if renews || self.running.is_empty() {
            self.renewed_at = Instant::now();
        }

        // The next survey starts after the last lane served, so that every lane has its turn.
        let served = grants.iter().rposition(|&grant| grant > 0).filter(|&last| last + 1 < wanting.len());
        let unserved = served
            .map(|last| wanting[last + 1].into())
            .or_else(|| claims.then(|| self.cursor.clone()).filter(|_| claimed.is_empty()));
        let was_partial = !self.cursor.is_empty();
        self.cursor = unserved.or(survey.more_after.clone()).unwrap_or_default();
        let started = claimed.iter().any(|(_, jobs)| !jobs.is_empty());
        claimed.into_iter().for_each(|(lane, jobs)| jobs.into_iter().for_each(|job| self.start(&lane, job)));

        let until_due = survey.due_in.unwrap_or(POLL).clamp(Duration::from_millis(2), POLL);
        Ok(match queue.rate.map(rate::interval) {
            _ if stores || survey.unordered || (started && queue.rate.is_none()) => Duration::ZERO,
            Some(interval) if claims => (interval / 4).clamp(Duration::from_millis(5), POLL),
            _ if chores || claims || was_partial || survey.more_after.is_some() => Duration::from_millis(2),
            _ => until_due,
        })
    }

    async fn claim(&self, conn: &mut Conn<'_>, survey: &Survey, grants: &[u32]) -> Result<ByLane, Error> {
        let mut claimed = Vec::new();
        for ((lane, sample), &grant) in survey.lanes.iter().zip(grants).filter(|(_, grant)| **grant > 0) {
            claimed.push((lane.as_str().into(), leases::claim(conn, &self.handle.queue, *sample, grant).await?));
        }
        Ok(claimed)
    }

    /// On two connections at once. The claims commit last, so they stand only if the results do. The results get their
    /// connection first, so a pool with only one to spare cannot leave each waiting for the other.
    async fn store_while_claiming(&self, survey: &Survey, grants: &[u32]) -> Result<ByLane, Error> {
        let store = &self.handle.store;
        let mut results = begin(store).await?;
        let storing = async {
            leases::finish(&mut results.conn(), &self.decided).await?;
            results.commit().await
        };
        let claiming = async {
            let mut tx = begin(store).await?;
            self.claim(&mut tx.conn(), survey, grants).await.map(|claimed| (tx, claimed))
        };
        let (stored, claimed) = tokio::join!(storing, claiming);
        let (tx, claimed) = stored.and(claimed)?;
        tx.commit().await.map(|()| claimed)
    }

    async fn store_results(&mut self, conn: &mut Conn<'_>, renews: bool) -> Result<(), Error> {
        leases::finish(conn, &self.decided).await?;
        let turns: Vec<i64> =
            self.decided.iter().filter(|it| it.ordered && it.state == "done").map(|it| it.id).collect();
        ordering::pass_turn(conn, &turns).await?;
        if renews {
            let held: Vec<_> = self.running.values().map(|running| (running.lease.id, running.lease.fence)).collect();
            let kept = HashSet::<i64>::from_iter(leases::extend(conn, &self.handle.queue, &held).await?);
            self.running
                .values()
                .filter(|running| !kept.contains(&running.lease.id))
                .for_each(|lost| lost.task.abort());
        }
        Ok(())
    }

    async fn do_chores(&mut self, conn: &mut Conn<'_>, survey: &Survey) -> Result<(), Error> {
        let queue = &self.handle.clone().queue;
        if survey.expired {
            let expired = leases::expired(conn, queue).await?;
            let rescued: Vec<_> =
                expired.iter().map(|lease| self.decide(lease, interrupted("its worker's lease ran out"))).collect();
            leases::finish(conn, &rescued).await?;
        }
        if survey.unordered {
            ordering::line_up(conn, &queue.name).await?;
        }
        if survey.due_in == Some(Duration::ZERO) {
            conn.run(PROMOTE, args![&queue.name]).await?;
        }
        Ok(())
    }

    fn start(&mut self, lane: &Arc<str>, (lease, delivery): Claimed) {
        let (deliver, limit, started) = (self.deliver.clone(), self.handle.queue.timeout, self.now());
        self.lanes.start(lane, started);
        let task = self.tasks.spawn(async move {
            match delivery {
                Ok(delivery) => {
                    timeout(limit, deliver(delivery))
                        .map(|ended| ended.unwrap_or_else(|_| Report::unknown("timed out")))
                        .await
                }
                Err(why) => Report::unsendable(&why),
            }
        });
        self.running.insert(task.id(), Running { lease, lane: lane.clone(), started, task });
    }
}

async fn begin(store: &Store) -> Result<Writing, Error> {
    let mut tx = store.begin().await?;
    tx.conn().script(USE_INDEXES).await.map(|()| tx)
}

/// An attempt that ended for a reason of ours, which says nothing of the receiver.
fn interrupted(why: &str) -> Report {
    let report = Report::unknown(why);
    Report { verdict: report.verdict.with_health(Health::Unknown), ..report }
}

fn lane_name(lane: &str) -> String {
    match lane {
        "" => "(the queue's url)".into(),
        origin if origin.contains("//") => crate::address::redact(origin),
        destination => destination.into(),
    }
}
