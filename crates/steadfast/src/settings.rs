//! What a policy can be told, and which values make sense.

use std::time::Duration;

use crate::invalid_setting::{InvalidSetting, positive, require};
use crate::{Backoff, BreakerSettings, BudgetSettings, HoldSettings};

/// The settings of a [`Policy`](crate::Policy).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The dependency's name in tracing events. Default: empty.
    pub name: String,
    /// The most attempts per call, the first included. Default: 3.
    pub attempts: u32,
    /// The time for one attempt. Default: 10 s.
    pub timeout: Duration,
    /// The time for all attempts and the delays between them. Default: 30 s.
    pub deadline: Duration,
    /// The delays between attempts.
    pub backoff: Backoff,
    /// The retry budget. `None` turns it off.
    pub budget: Option<BudgetSettings>,
    /// The circuit breaker. `None` turns it off.
    pub breaker: Option<BreakerSettings>,
    /// How calls wait while the dependency is away. `None` turns it off, and so does an `attempts` of 1.
    pub hold: Option<HoldSettings>,
    /// The most calls under way at once, apart from those that wait in a hold. Further ones stop. Default: 1,024.
    pub max_in_flight: u32,
    /// Whether a [`Snapshot`](crate::Snapshot) has the durations of calls, attempts and waits. That costs each call an
    /// allocation and one more look at the clock. Default: `false`.
    pub histograms: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: String::new(),
            attempts: 3,
            timeout: Duration::from_secs(10),
            deadline: Duration::from_secs(30),
            backoff: Backoff::default(),
            budget: Some(BudgetSettings::default()),
            breaker: Some(BreakerSettings::default()),
            hold: Some(HoldSettings::default()),
            max_in_flight: Self::DEFAULT_MAX_IN_FLIGHT,
            histograms: false,
        }
    }
}

impl Settings {
    pub(crate) const DEFAULT_MAX_IN_FLIGHT: u32 = 1024;

    /// Checks the values, as [`Policy::new`](crate::Policy::new) does.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        require("attempts", self.attempts > 0, || "is 0; use 1 to turn retries off".into())?;
        positive("timeout", self.timeout)?;
        positive("deadline", self.deadline)?;
        require("max_in_flight", self.max_in_flight > 0, || "is 0, which refuses every call; use 1 or more".into())?;
        self.backoff.validate()?;
        self.budget.iter().try_for_each(BudgetSettings::validate)?;
        self.hold.iter().try_for_each(HoldSettings::validate)?;
        self.breaker.iter().try_for_each(BreakerSettings::validate)
    }
}

#[doc(hidden)]
impl Settings {
    /// The longest that one attempt can run.
    pub fn longest_attempt(&self) -> Duration {
        self.timeout.min(self.deadline)
    }

    /// The longest that the delays between one call's attempts can take together.
    pub fn longest_backoff(&self) -> Duration {
        let (retries, mut total, mut delay) = (self.attempts.saturating_sub(1), Duration::ZERO, Duration::ZERO);
        // By the 64th retry the delay is at its cap, so all the later ones are alike.
        let growing = retries.min(64);
        for retry in 0..growing {
            delay = self.backoff.longest(retry, delay);
            total = total.saturating_add(delay);
        }
        total.saturating_add(delay.saturating_mul(retries - growing))
    }

    /// The hold's settings, unless it is off.
    pub fn hold_in_effect(&self) -> Option<HoldSettings> {
        self.hold.filter(|_| self.attempts > 1)
    }
}
