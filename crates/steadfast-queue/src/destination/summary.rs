//! Destinations as an [`Operator`](crate::Operator) chooses and sees them. No secret or header is shown.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Whether a destination is sent to, and how that goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DestinationState {
    /// Its latest attempt succeeded, or it has had none.
    Active,
    /// Its latest attempt failed.
    Failing,
    /// An operator has paused it. Its jobs wait, and events still make new ones.
    Paused,
    /// A worker has paused it, after a 410 or days of failure. Its jobs wait, and events pass it by.
    Disabled,
}

/// Chooses among the destinations. The default takes them all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DestinationFilter {
    /// Only those in this state.
    pub state: Option<DestinationState>,
    /// Only those whose name has this text in it, in any letter case.
    pub search: Option<String>,
}

/// A destination with its figures, which cover all queues and processes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DestinationSummary {
    /// Its name.
    pub name: String,
    /// The origin of its URL. The rest of a URL may be a secret.
    pub url: String,
    /// Its state.
    pub state: DestinationState,
    /// The event types that it subscribes to.
    pub events: Vec<String>,
    /// Its rate.
    pub rate_per_second: Option<f64>,
    /// How many secrets sign its requests.
    pub secrets: usize,
    /// Whether it is meant to have none.
    pub allow_unsigned: bool,
    /// When the last of the secrets that have been rotated out stops signing.
    pub old_secret_expires_at: Option<SystemTime>,
    /// When and why it was disabled.
    pub disabled: Option<(SystemTime, String)>,
    /// Its jobs that wait, unless they were not counted or were too many to count in time.
    pub waiting: Option<i64>,
    /// Its jobs that are dead, if they were counted.
    pub dead: Option<i64>,
    /// Its attempts that have succeeded.
    pub delivered: i64,
    /// Its attempts that have failed.
    pub failed: i64,
    /// When one last succeeded.
    pub delivered_at: Option<SystemTime>,
    /// Since when all have failed.
    pub failing_since: Option<SystemTime>,
    /// When one last failed, and how.
    pub last_error: Option<(SystemTime, String)>,
}

/// How many destinations there are, by state.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DestinationCounts {
    /// Those that are active.
    pub active: i64,
    /// Those that are failing.
    pub failing: i64,
    /// Those that are paused.
    pub paused: i64,
    /// Those that are disabled.
    pub disabled: i64,
    /// Those, in any state, that have no secret and are not marked as unsigned.
    pub missing_secret: i64,
}

/// What a change to a destination has done.
#[derive(Clone)]
#[non_exhaustive]
pub struct Saved {
    /// Whether the destination is new.
    pub is_new: bool,
    /// The secret that was made for it, to hand to its owner. No other call gives it again.
    pub generated_secret: Option<String>,
}

impl std::fmt::Debug for Saved {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Saved").field("is_new", &self.is_new).finish_non_exhaustive()
    }
}

/// What came of a test event.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tested {
    /// Whether the destination took it.
    pub delivered: bool,
    /// Its `webhook-id`.
    pub key: String,
    /// The status of the answer, if there was one.
    pub status: Option<u16>,
    /// Why it failed, if it did.
    pub error: Option<String>,
}
