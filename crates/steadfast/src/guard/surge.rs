//! Sees a queue grow inside a service, before any caller has given up.
//!
//! A service that has all it can do answers at a flat rate, far below the rate of arrivals, and even its fast answers
//! take ever longer. One that has only become slow shows a pause and then a rising rate of answers.

use std::time::Duration;

use super::sample::Sample;
use crate::time::Time;

/// By how many the arrivals must have exceeded twice the answers. Chance explains a smaller surplus.
const SURPLUS: i64 = 24;

/// The latest samples in which arrivals have outrun answers.
#[derive(Debug, Default)]
pub(super) struct Surge {
    /// When the first of them ended, and its latency.
    first: Option<(Time, Duration)>,
    surplus: i64,
}

impl Surge {
    /// Takes in the newer of the latest two samples, and says whether a queue is growing.
    pub(super) fn shows_a_queue(&mut self, [older, newer]: [Sample; 2]) -> bool {
        let (arrivals, answers) = (i64::from(newer.arrivals), i64::from(newer.answers));
        let Some(latency) = newer.latency.filter(|_| arrivals * 2 >= answers * 3) else {
            *self = Self::default();
            return false;
        };
        let Some((since, first_latency)) = self.first else {
            // The first sample may hold a pause, in which arrivals pile up at any service.
            (self.first, self.surplus) = (Some((newer.ended, latency)), 0);
            return false;
        };
        self.surplus += arrivals - 2 * answers;
        // In a queue, latency cannot rise faster than time passes.
        let slope = latency.saturating_sub(first_latency).div_duration_f64(newer.ended.since(since));
        let still_rises = older.latency.is_some_and(|before| latency >= before + newer.length / 4);
        self.surplus >= SURPLUS
            && (0.4..1.25).contains(&slope)
            && still_rises
            && newer.throughput() <= older.throughput() * 1.3
    }
}
