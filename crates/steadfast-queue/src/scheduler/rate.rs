//! The rate that all of a queue's workers share. Storage keeps its one number, and asks these rules under a lock.

use std::time::Duration;

use super::plan::Claim;

/// How much unused rate can be saved up. It is small, so a backlog that comes due at once is not sent in a burst.
pub(crate) const BURST: Duration = Duration::from_millis(40);

/// The time between attempts.
pub(crate) fn interval((count, per): (u32, Duration)) -> Duration {
    per / count
}

/// How many jobs each claim may take, under a rate or with none.
pub(crate) fn rations(rate: Option<&Rate>, claims: &[Claim]) -> Vec<u32> {
    rate.map_or_else(|| claims.iter().map(|claim| claim.most).collect(), |rate| rate.ration(claims))
}

pub(crate) fn is_cut_short(claims: &[Claim], rations: &[u32]) -> bool {
    claims.iter().zip(rations).any(|(claim, &ration)| ration < claim.most)
}

/// A queue's rate at one moment. Times are Unix microseconds by the database's clock.
pub(crate) struct Rate {
    pub(crate) interval: Duration,
    pub(crate) spent_to: i64,
    pub(crate) now: i64,
}

impl Rate {
    /// From when the rate is unspent. A clock that was set back costs no more than one interval.
    fn unspent_from(&self) -> i64 {
        self.spent_to.clamp(self.now - self.interval.max(BURST).as_micros() as i64, self.now)
    }

    /// The attempts that may start now are dealt out one at a time, in order.
    fn ration(&self, claims: &[Claim]) -> Vec<u32> {
        let mut allowance = (self.now - self.unspent_from()) / self.interval.as_micros() as i64;
        let mut rations = vec![0; claims.len()];
        loop {
            let before = allowance;
            for (ration, claim) in rations.iter_mut().zip(claims) {
                if allowance > 0 && *ration < claim.most {
                    *ration += 1;
                    allowance -= 1;
                }
            }
            if allowance == before {
                return rations;
            }
        }
    }

    /// The new `spent_to`. Storing it even after no attempt is what mends a clock that was set back.
    pub(crate) fn after(&self, attempts: usize) -> i64 {
        self.unspent_from() + self.interval.as_micros() as i64 * attempts as i64
    }
}
