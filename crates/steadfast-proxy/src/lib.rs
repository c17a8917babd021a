//! The routes of the `steadfast` binary. This crate is a part of that binary, and its API is not a promise.
//!
//! Each worker thread has its own runtime and its own pool of upstream connections, so a request never changes
//! threads. Only a route's policy is shared.

mod connect;
mod connection;
mod defer;
mod forward;
mod guarded;
mod hop;
mod inbound;
mod link;
mod origin;
mod outbound;
mod pool;
mod read_first;
mod relay;
mod route;
mod serve;
mod server;
mod tunnel;
mod upstream;
mod watchdog;
mod worker;

pub use inbound::InboundSettings;
pub use link::Links;
pub use origin::Origin;
pub use outbound::OutboundSettings;
pub use route::Route;
pub use serve::serve_local;
pub use server::{Bound, Server};
pub use steadfast_http::internal::TlsFiles;
pub use upstream::{Protocol, UpstreamSettings};

/// Runs each of a route's parsers on a request's headers, for the fuzzer.
#[doc(hidden)]
pub fn read_every_header(mut request: http::Request<()>) {
    hop::keep_alive_timeout(request.headers());
    std::sync::Arc::<Links>::default().open(request.headers_mut(), None).answered();
    let _ = hop::receive(&mut request, &hop::Via::new());
}
