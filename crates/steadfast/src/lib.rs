//! Safe retries: timeouts, jittered backoff, a retry budget and a circuit breaker, composed correctly.

mod backoff;
mod breaker;
mod budget;
mod call;
mod context;
mod dependency;
mod driver;
mod endpoints;
mod in_flight;
mod policy;
mod settings;
mod snapshot;
mod stop;
mod time;
mod verdict;
mod window;

pub use backoff::{Backoff, Jitter};
pub use breaker::{BreakerSettings, BreakerState, Trip};
pub use budget::BudgetSettings;
pub use context::Context;
pub use policy::Policy;
pub use settings::{InvalidSetting, Settings};
pub use snapshot::{EndpointSnapshot, Snapshot};
pub use stop::Stop;
pub use verdict::Verdict;

/// The rules and the driver, for the other steadfast crates. Not a promise: it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::breaker::{Breaker, Surroundings};
    pub use crate::budget::Budget;
    pub use crate::call::{Call, Safety, Ticket, keep_a_tenth};
    pub use crate::dependency::{Dependency, Next};
    pub use crate::driver::{Driver, Ending, Operation, Turn};
    pub use crate::endpoints::EndpointId;
    pub use crate::in_flight::InFlight;
    pub use crate::time::{Time, fresh_rng};
    pub use crate::verdict::{Health, Kind};
    pub use fastrand::Rng;
}
