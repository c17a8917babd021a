//! Tells from a route's or a queue's counters whether it is in trouble, and since when. Time comes in as an argument.

use std::collections::VecDeque;
use std::time::SystemTime;

/// The readings over which the share of failures is taken. There is one each second.
pub(super) const WINDOW: usize = 30;
/// Fewer failures than this are no pattern, whatever their share.
const FEW: u64 = 3;

/// Counts since the process started, or between two readings.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) all: u64,
    pub(super) failed: u64,
}

impl Tally {
    fn reaches(self, share: f64) -> bool {
        self.failed > 0 && self.failed as f64 >= share * self.all as f64
    }
}

#[derive(Clone, Copy)]
pub(super) struct Trouble {
    pub(super) since: SystemTime,
    /// Within the window.
    pub(super) recent: Tally,
}

#[derive(Default)]
pub(super) struct Detector {
    latest: Tally,
    window: VecDeque<(SystemTime, Tally)>,
    /// From when everything has failed, however long ago that was.
    only_failures_since: Option<SystemTime>,
    trouble: Option<Trouble>,
}

impl Detector {
    /// It is in trouble if `share` of its recent work has failed, or if it `is_blocked` as by an open breaker. If its work
    /// `is_retried_later`, a silence after failures is a backoff and no recovery.
    pub(super) fn read(&mut self, total: Tally, share: f64, is_blocked: bool, is_retried_later: bool, now: SystemTime) {
        let earlier = std::mem::replace(&mut self.latest, total);
        let step =
            Tally { all: total.all.saturating_sub(earlier.all), failed: total.failed.saturating_sub(earlier.failed) };
        if step.all > 0 {
            self.only_failures_since = (step.failed >= step.all).then(|| self.only_failures_since.unwrap_or(now));
        }
        if self.window.len() >= WINDOW {
            self.window.pop_front();
        }
        self.window.push_back((now, step));

        let add =
            |sum: Tally, (_, step): &(_, Tally)| Tally { all: sum.all + step.all, failed: sum.failed + step.failed };
        let recent = self.window.iter().fold(Tally::default(), add);
        // Trouble ends only well below the share at which it began, so that it does not come and go.
        let is_frequent =
            recent.failed >= FEW && recent.reaches(if self.trouble.is_some() { share / 2.0 } else { share });
        let stalled_since = self.only_failures_since.filter(|_| is_retried_later);
        let onset = self.window.iter().find(|(_, step)| step.reaches(share)).map(|(at, _)| *at);
        let since = self.trouble.map(|it| it.since).or(onset).or(stalled_since).unwrap_or(now);
        self.trouble = (is_frequent || is_blocked || stalled_since.is_some()).then_some(Trouble { since, recent });
    }

    pub(super) fn trouble(&self) -> Option<Trouble> {
        self.trouble
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The second since which there is trouble, after phases that each have so many seconds, calls and failures in each.
    fn trouble_after(phases: &[(u64, u64, u64)], is_retried_later: bool) -> Option<u64> {
        let (mut detector, mut total, mut now) = (Detector::default(), Tally::default(), SystemTime::UNIX_EPOCH);
        for &(_, all, failed) in phases.iter().flat_map(|phase| std::iter::repeat_n(phase, phase.0 as usize)) {
            total = Tally { all: total.all + all, failed: total.failed + failed };
            detector.read(total, 0.05, false, is_retried_later, now);
            now += Duration::from_secs(1);
        }
        detector.trouble().map(|it| it.since.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs())
    }

    #[test]
    fn an_outage_keeps_its_start_however_long_it_lasts() {
        assert_eq!(trouble_after(&[(500, 100, 1), (140, 100, 100)], false), Some(500));
        assert_eq!(trouble_after(&[(500, 100, 1), (4000, 100, 25)], false), Some(500));
        assert_eq!(trouble_after(&[(10, 100, 100), (30, 100, 1)], false), None);
    }

    #[test]
    fn rare_failures_are_no_trouble_but_a_backoff_is_no_recovery() {
        assert_eq!(trouble_after(&[(500, 100, 2)], false), None);
        assert_eq!(trouble_after(&[(5, 1, 0), (1, 1, 1), (3000, 0, 0)], false), None);
        assert_eq!(trouble_after(&[(5, 1, 0), (1, 1, 1), (3000, 0, 0)], true), Some(5));
        assert_eq!(trouble_after(&[(1, 1, 1), (3000, 0, 0), (1, 1, 0)], true), None);
    }
}
