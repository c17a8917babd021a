//! What one call writes on its requests and reads from its answers, whichever client carries them.

use std::borrow::Borrow;
use std::fmt::Write;

use http::{HeaderMap, HeaderValue, Method, StatusCode};
use steadfast::internal::{Ending, Health, Kind, Safety, Turn};
use steadfast::{Stop, Verdict};
use tokio::time::Instant;

use crate::headers::{CALL_TOKEN, PROXY_STATUS, REFUSED, REQUEST_TIMEOUT_MS, RETRY_COUNT, SHOULD_RETRY, millis};
use crate::{Rules, grpc};

/// One call, as HTTP sees it.
#[derive(Debug)]
pub(crate) struct Exchange<R> {
    rules: R,
    pub(crate) safety: Safety,
    pub(crate) grpc: bool,
    /// Whether this hop is the one that retries. If not, counts and refusals pass through it.
    retries: bool,
    token: Option<HeaderValue>,
    caller_deadline: Option<Instant>,
    /// Set only if the caller sent `grpc-timeout`. That bounds a whole stream, and no other time here does. It is a
    /// little later than this hop's own, so that a timeout is seen here as one, and not as the server's cancellation.
    stream_deadline: Option<Instant>,
    tells_time: bool,
}

impl<R: Borrow<Rules>> Exchange<R> {
    /// A call whose body has `length` bytes, if that is known.
    pub(crate) fn new(
        rules: R,
        (method, path, headers): (&Method, &str, &HeaderMap),
        length: Option<u64>,
        caller_deadline: Option<Instant>,
    ) -> Self {
        let (safety, grpc) = (rules.borrow().safety(method, path, headers), grpc::is_grpc(headers));
        let token = (safety == Safety::AtMostOnce).then(|| fastrand::u64(..).into());
        let tells_time = is_short(length) || grpc || caller_deadline.is_some();
        let stream_deadline =
            grpc.then(|| grpc::timeout(headers)).flatten().map(|time| Instant::now() + (time - time / 20));
        Self { rules, safety, grpc, retries: true, token, caller_deadline, stream_deadline, tells_time }
    }

    /// Makes this the exchange of a hop that only forwards.
    #[must_use]
    pub(crate) fn forwarding(self) -> Self {
        Self { retries: false, token: None, safety: Safety::Unrepeatable, ..self }
    }

    pub(crate) fn caller_has_given_up(&self) -> bool {
        self.caller_deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    pub(crate) fn replay_limit(&self) -> usize {
        if self.retries { self.rules.borrow().replay_limit } else { 0 }
    }

    /// Writes an attempt's count and time on its request.
    pub(crate) fn stamp(&self, headers: &mut HeaderMap, turn: Turn) {
        if self.retries {
            let count = if turn.retry_count == 0 { HeaderValue::from_static("0") } else { turn.retry_count.into() };
            headers.insert(RETRY_COUNT, count);
        }
        if self.tells_time {
            headers.insert(REQUEST_TIMEOUT_MS, millis(turn.time_left));
        }
        if let Some(token) = &self.token {
            headers.insert(CALL_TOKEN, token.clone());
        }
        if let Some(deadline) = self.stream_deadline
            && let Some(value) = grpc::timeout_value(deadline.saturating_duration_since(Instant::now()))
        {
            headers.insert(grpc::TIMEOUT, value);
        }
    }

    pub(crate) fn judge(&self, status: StatusCode, headers: &HeaderMap) -> Verdict {
        let mut verdict = self.rules.borrow().judge(status, headers);
        if verdict.kind == Kind::Transient && headers.contains_key(REFUSED) {
            verdict.did_no_work |= self.is_echoed(headers);
            // A guard's refusal shows a live replica that is busy. A sidecar's own error shows a service that is down.
            if !headers.contains_key(PROXY_STATUS) {
                verdict.health = Health::Declined;
            }
        }
        verdict
    }

    pub(crate) fn is_echoed(&self, headers: &HeaderMap) -> bool {
        self.token.as_ref().zip(headers.get(REFUSED)).is_some_and(|(token, echo)| token == echo)
    }

    /// Writes how the call ended on the answer that its caller gets. `error` is set when that answer is our own.
    pub(crate) fn conclude<T>(&self, headers: &mut HeaderMap, ending: &Ending<T>, error: Option<&str>) {
        if self.retries && (ending.stop.is_some() || ending.attempts > 1) {
            headers.remove(REFUSED);
            explain(headers, error, Some((ending.attempts, ending.stop)));
            if ending.gave_up {
                mark_dont_retry(headers);
            }
        } else if error.is_some() {
            explain(headers, error, None);
        }
    }
}

/// Whether a body of this length takes no time to speak of. The timeout does not run while a body flows, so for any
/// other the time left is not known in advance.
fn is_short(length: Option<u64>) -> bool {
    length.is_some_and(|length| length <= Rules::DEFAULT_REPLAY_LIMIT as u64)
}

/// An answer in a few words, for the log.
pub(crate) fn describe(status: StatusCode, headers: &HeaderMap) -> String {
    grpc::error_code(headers)
        .map_or_else(|| format!("status {}", status.as_u16()), |code| format!("grpc-status {code}"))
}

/// Adds this hop to `Proxy-Status`.
pub fn explain(headers: &mut HeaderMap, error: Option<&str>, call: Option<(u32, Option<Stop>)>) {
    let mut entry = String::from("steadfast");
    if let Some(error) = error {
        let _ = write!(entry, "; error={error}");
    }
    if let Some((attempts, stop)) = call {
        let _ = write!(entry, "; attempts={attempts}");
        if let Some(stop) = stop {
            let _ = write!(entry, "; stop={}", stop.as_str());
        }
    }
    if let Ok(entry) = entry.try_into() {
        headers.append(PROXY_STATUS, entry);
    }
}

/// Tells every layer above not to retry.
pub fn mark_dont_retry(headers: &mut HeaderMap) {
    headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    if headers.contains_key(grpc::STATUS) {
        headers.insert(grpc::PUSHBACK, HeaderValue::from_static("-1"));
    }
}
