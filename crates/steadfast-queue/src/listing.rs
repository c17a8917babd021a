//! The jobs in the store, as an [`Operator`](crate::Operator) chooses and sees them.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use steadfast::{Measured, Metrics};

/// A job's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It is due, is not due yet, or is behind another with its ordering key.
    Waiting,
    /// A worker has it.
    Running,
    /// It succeeded.
    Done,
    /// It waits for an operator.
    Dead,
    /// It is an event that has become jobs. It is kept with them, and is not counted as one.
    FannedOut,
}

/// What holds back a waiting job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// Its queue is paused.
    QueuePaused,
    /// Its destination is disabled.
    DestinationDisabled,
    /// Its destination is paused.
    DestinationPaused,
    /// Another job has its ordering key's turn.
    EarlierJob,
    /// It has failed, and its retry is not due yet.
    Backoff,
    /// Its `run_at` has not come.
    Schedule,
    /// It is due, and its receiver has been failing, so a breaker may be open.
    FailingReceiver,
    /// It is due, and takes its turn under its destination's rate.
    DestinationRate,
    /// It is due, and no worker has taken it yet.
    Worker,
}

/// Chooses among the jobs of a queue. The default takes them all, or all the dead in a redrive or a purge. An id
/// or a state converts to one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Only those in this state.
    pub state: Option<State>,
    /// Only this one or, for an event, its jobs too.
    pub id: Option<i64>,
    /// Only those with this idempotency key, which is also their `webhook-id`.
    pub key: Option<String>,
    /// Only those with this ordering key.
    pub ordering_key: Option<String>,
    /// Only those of this event type, or of a prefix such as `order.*`.
    pub event_type: Option<String>,
    /// Only those for this destination.
    pub destination: Option<String>,
    /// Only those whose last attempt got this status.
    pub status: Option<u16>,
    /// Only those that were added at this time or later.
    pub since: Option<SystemTime>,
    /// Only those that were added before this time.
    pub until: Option<SystemTime>,
    /// Only those with this id or status, or with this text in a key, their destination or their event type.
    pub search: Option<String>,
    /// A list begins with the newest job.
    pub newest_first: bool,
}

impl Filter {
    /// The default filter, as changed by `change`.
    pub fn with(change: impl FnOnce(&mut Filter)) -> Self {
        let mut filter = Self::default();
        change(&mut filter);
        filter
    }

    pub(crate) fn names_a_job(&self) -> bool {
        self.id.is_some() || self.key.is_some()
    }

    /// Whether it has no condition but a state.
    pub(crate) fn takes_all(&self) -> bool {
        let texts = [&self.ordering_key, &self.event_type, &self.destination, &self.search];
        let has_text = texts.into_iter().any(Option::is_some);
        !self.names_a_job() && !has_text && self.status.is_none() && self.since.or(self.until).is_none()
    }
}

impl From<i64> for Filter {
    fn from(id: i64) -> Self {
        Self { id: Some(id), ..Self::default() }
    }
}

impl From<State> for Filter {
    fn from(state: State) -> Self {
        Self { state: Some(state), ..Self::default() }
    }
}

/// One page of a queue's jobs, in order of id or the reverse.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The jobs.
    pub jobs: Vec<JobSummary>,
    /// The `after` of the next page, if there is one.
    pub next: Option<i64>,
}

/// A job without its payload and its history.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobSummary {
    /// Its id.
    pub id: i64,
    /// Its queue.
    pub queue: String,
    /// Its state.
    pub state: State,
    /// Whether it waits behind another job with its ordering key.
    pub held_back: bool,
    /// What holds it back, if it is waiting.
    pub waits_for: Option<Wait>,
    /// The job that has its ordering key's turn, if it is held back.
    pub behind: Option<i64>,
    /// The attempts that it has spent since it was added or redriven.
    pub attempts: u32,
    /// The status that its last attempt got.
    pub status: Option<u16>,
    /// How its latest failed attempt ended, unless it is done.
    pub last_error: Option<String>,
    /// Why it is dead, what became of an event, or what was left undone of a job that is done.
    pub reason: Option<String>,
    /// The idempotency key that it is delivered under.
    pub key: String,
    /// The origin of its own URL. The rest of a URL may be a secret.
    pub url: Option<String>,
    /// Its destination.
    pub destination: Option<String>,
    /// Its event type.
    pub event_type: Option<String>,
    /// The event that it was made from.
    pub event_id: Option<i64>,
    /// Its ordering key.
    pub ordering_key: Option<String>,
    /// Its payload's type.
    pub content_type: Option<String>,
    /// When it was added.
    pub created_at: SystemTime,
    /// When it is due, if it is waiting.
    pub due_at: Option<SystemTime>,
    /// When it ended, if it is done or dead.
    pub ended_at: Option<SystemTime>,
}

impl JobSummary {
    /// [`waits_for`](Self::waits_for) as a clause, for people to read.
    pub fn wait_in_words(&self) -> Option<String> {
        let words = match (self.waits_for?, self.behind) {
            (Wait::EarlierJob, Some(job)) => {
                return Some(format!("it is behind job {job}, which has its ordering key"));
            }
            (Wait::EarlierJob, None) => "it is in line for its ordering key",
            (Wait::QueuePaused, _) => "its queue is paused",
            (Wait::DestinationDisabled, _) => "its destination is disabled",
            (Wait::DestinationPaused, _) => "its destination is paused",
            (Wait::Backoff, _) => "it is in its backoff",
            (Wait::Schedule, _) => "it is scheduled",
            (Wait::FailingReceiver, _) => "it is due, but its receiver is failing",
            (Wait::DestinationRate, _) => "it is due, and its destination has a rate",
            (Wait::Worker, _) => "it is due, and no worker has taken it yet",
        };
        Some(words.into())
    }
}

/// A job with its history.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobDetails {
    /// The job.
    pub summary: JobSummary,
    /// The first 4 KiB of its payload.
    pub payload_start: Vec<u8>,
    /// Its latest attempts, up to about 1,000, the oldest first.
    pub history: Vec<PastAttempt>,
}

/// An attempt in a job's history.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PastAttempt {
    /// When it ended.
    pub ended_at: SystemTime,
    /// The status that it got.
    pub status: Option<u16>,
    /// The first KiB of the receiver's answer, or why there was none. A success keeps none.
    pub answer: Option<String>,
}

/// The jobs of one queue in the whole store, by state.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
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
    /// How long the oldest job that is due has waited, leaving out those of paused and disabled destinations.
    pub oldest_due_seconds: f64,
    /// Whether the queue is paused.
    pub paused: bool,
}

impl Measured for Counts {
    fn write_metrics(&self, name: &str, page: &mut Metrics) {
        let queue = ("queue", name);
        let states = [("waiting", self.waiting), ("running", self.running), ("done", self.done), ("dead", self.dead)];
        for (state, jobs) in states {
            page.gauge("queue_jobs", "Jobs in the store", &[queue, ("state", state)], jobs as f64);
        }
        let help = "Jobs behind another with their ordering key";
        page.gauge("queue_held_back_jobs", help, &[queue], self.held_back as f64);
        let help = "How long the oldest due job has waited";
        page.gauge("queue_oldest_due_seconds", help, &[queue], self.oldest_due_seconds);
        page.gauge("queue_paused", "1 while the queue is paused", &[queue], self.paused.into());
    }
}
