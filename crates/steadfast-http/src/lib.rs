//! Safe retries for HTTP and gRPC.

mod answer;
mod call;
mod exchange;
mod failure;
mod grpc;
mod headers;
mod holding;
mod problem;
mod replay;
mod rules;
#[cfg(feature = "internal-tls")]
mod tls;

pub use answer::Answer;
pub use replay::Replay;
pub use rules::{RetryWrites, Rules};

/// Any error that a body or a service can give.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// For the other steadfast crates. Not a promise: it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::call::{Concluded, HttpCall, Transport};
    pub use crate::exchange::{Exchange, explain, mark_dont_retry};
    pub use crate::failure::{Failure, causes};
    pub use crate::grpc::is_grpc;
    pub use crate::headers::*;
    pub use crate::holding::Holding;
    pub use crate::problem::Problem;
    pub use crate::replay::Upload;
    #[cfg(feature = "internal-tls")]
    pub use crate::tls::{TlsError, TlsFiles, TlsWatch};
}
