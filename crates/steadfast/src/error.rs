//! What a call gives when it stops.

use std::fmt;

use crate::Stop;
use crate::operation::Ending;

/// A call stopped without success.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error<E> {
    last: Option<E>,
    attempts: u32,
    stop: Stop,
    timed_out: bool,
}

impl<E> Error<E> {
    /// The last real error. There is none if no attempt was admitted, or if every one timed out.
    pub fn last(&self) -> Option<&E> {
        self.last.as_ref()
    }

    /// As [`last`](Self::last), by value.
    pub fn into_last(self) -> Option<E> {
        self.last
    }

    /// The attempts made.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Why there was no further attempt.
    pub fn stop(&self) -> Stop {
        self.stop
    }

    /// Whether the last attempt timed out. If so it may have taken effect, whatever an earlier attempt's error says.
    pub fn timed_out(&self) -> bool {
        self.timed_out
    }

    #[doc(hidden)]
    pub fn from_ending(ending: Ending<E>) -> Self {
        let Ending { output: last, attempts, stop, timed_out, .. } = ending;
        Self { last, attempts, stop: stop.unwrap_or(Stop::Permanent), timed_out }
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.attempts == 1 { "" } else { "s" };
        write!(f, "stopped after {} attempt{plural} because {}", self.attempts, self.stop)?;
        match (&self.last, self.timed_out) {
            (Some(error), true) => write!(f, ": timed out, and before that: {error}"),
            (Some(error), false) => write!(f, ": {error}"),
            (None, true) => f.write_str(": timed out"),
            (None, false) => Ok(()),
        }
    }
}

/// The last error is in the message and not in `source`, so that it can be any type that prints, a boxed one too.
impl<E: fmt::Debug + fmt::Display> std::error::Error for Error<E> {}
