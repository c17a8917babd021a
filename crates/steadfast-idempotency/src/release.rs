//! Which answers say that the service did no work, and so leave the key free.

use http::{HeaderMap, Response, StatusCode};
use steadfast_http::internal::{RELEASE_KEY, is_in_flight, status_of, text};

use crate::Settings;

impl Settings {
    /// Whether an answer's head, or its trailers taken for one, frees the key.
    pub(crate) fn frees_key<B>(&self, answer: &Response<B>) -> bool {
        self.release_on.contains(&status_of(answer))
            || text(answer.headers(), &RELEASE_KEY).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

/// Whether an answer says that another holder of the same key, further in, is still running.
pub(crate) fn is_running_further_in<B>(answer: &Response<B>) -> bool {
    StatusCode::from_u16(status_of(answer)).is_ok_and(|status| is_in_flight(status, answer.headers()))
}

/// Whether an answer asks for the same request, and so the same key, at another address.
pub(crate) fn sends_elsewhere<B>(answer: &Response<B>) -> bool {
    matches!(answer.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
}

/// The header speaks for one service. A caller that passed it on would free a key of its own, for which it has worked.
pub(crate) fn remove_header(headers: &mut HeaderMap) {
    headers.remove(RELEASE_KEY);
}
