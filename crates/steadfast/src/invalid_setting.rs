//! Defines the error for a setting that makes no sense, and the checks that return it.

use std::time::Duration;

/// A setting has a value that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} {problem}")]
#[non_exhaustive]
pub struct InvalidSetting {
    /// The setting's name, such as `backoff.cap`.
    pub setting: &'static str,
    /// What is wrong, and what to do.
    pub problem: String,
}

impl InvalidSetting {
    #[doc(hidden)]
    pub fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }
}

pub(crate) fn require(setting: &'static str, ok: bool, problem: impl FnOnce() -> String) -> Result<(), InvalidSetting> {
    if ok { Ok(()) } else { Err(InvalidSetting::new(setting, problem())) }
}

pub(crate) fn positive(setting: &'static str, duration: Duration) -> Result<(), InvalidSetting> {
    require(setting, !duration.is_zero(), || "is 0; use a longer time, such as 1s".into())
}
