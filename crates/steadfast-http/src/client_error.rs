//! What the errors of hyper's clients mean. One that is not recognised is not transient.

use std::error::Error;
use std::io::{self, ErrorKind};

use crate::failure::{Failure, causes};

/// Whether an HTTP/2 server said that it did not process the stream.
pub fn is_unprocessed(error: &(dyn Error + 'static)) -> bool {
    // h2 gives a remote GOAWAY only to the streams above the last one that the server accepted.
    let refused = |error: &h2::Error| error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM);
    error.downcast_ref::<h2::Error>().is_some_and(|error| error.is_remote() && refused(error))
}

pub(crate) fn failure(error: &(dyn Error + 'static)) -> Failure {
    let io_kind = |kind| causes(error).filter_map(|it| it.downcast_ref::<io::Error>()).any(|it| it.kind() == kind);
    let mut pooled = causes(error).filter_map(|it| it.downcast_ref::<hyper_util::client::legacy::Error>());
    // That is the kind which rustls gives to a failed verification.
    if io_kind(ErrorKind::InvalidData) {
        return Failure::Certificate;
    }
    if pooled.any(hyper_util::client::legacy::Error::is_connect) || io_kind(ErrorKind::ConnectionRefused) {
        return Failure::Connect;
    }
    let on_the_wire = |it: &(dyn Error + 'static)| {
        it.is::<io::Error>()
            || it.is::<h2::Error>()
            || it.downcast_ref::<hyper::Error>().is_some_and(|it| !it.is_user())
    };
    match (causes(error).any(is_unprocessed), causes(error).any(on_the_wire)) {
        (true, _) => Failure::NotSent,
        (false, true) => Failure::Lost,
        (false, false) => Failure::Other,
    }
}
