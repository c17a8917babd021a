//! What the tests share: one fault-injecting server, one client that never retries, and certificates.
#![allow(clippy::unwrap_used, clippy::panic, missing_docs)]

mod brokers;
mod browser;
mod certificates;
mod client;
mod collector;
mod connect;
mod database;
mod faulty_relay;
pub mod grpc;
mod kafka;
mod machine;
mod metered;
mod relay;
mod server;
mod servers;

use std::time::Duration;

pub use brokers::Brokers;
pub use browser::{Browser, Engine};
pub use certificates::Authority;
pub use client::{Answered, Client, Timed, get, load, post, raw, timed_load};
pub use collector::Collector;
pub use connect::Connect;
pub use database::{Db, Outage, Session};
pub use faulty_relay::FaultyRelay;
pub use kafka::{Kafka, reading, registry};
pub use machine::{run_alone, share_the_machine};
pub use metered::{Dialect, MeteredApi};
pub use relay::Relay;
pub use server::{Address, Port, Reply, Seen, Server, serve};
pub use servers::{Cluster, Pooler, Postfix};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type AnyBody = http_body_util::combinators::UnsyncBoxBody<bytes::Bytes, BoxError>;
pub type BodySender = http_body_util::channel::Sender<bytes::Bytes, BoxError>;

pub fn whole(bytes: impl Into<bytes::Bytes>) -> AnyBody {
    use http_body_util::BodyExt;
    http_body_util::Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

/// A body of unknown length, and the way to send it.
pub fn streamed() -> (BodySender, AnyBody) {
    let (sender, body) = http_body_util::Channel::new(4);
    (sender, AnyBody::new(body))
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Waits until `condition` holds. The limit only ends a test that has failed.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let give_up = tokio::time::Instant::now() + Duration::from_secs(scaled(90, 900));
    while !condition().await {
        assert!(tokio::time::Instant::now() < give_up, "never happened: {what}");
        tokio::time::sleep(ms(10)).await;
    }
}

/// The size of a long case: `full` when `STEADFAST_TEST_FULL` is set, and otherwise `quick`.
pub fn scaled<T>(quick: T, full: T) -> T {
    if std::env::var_os("STEADFAST_TEST_FULL").is_some() { full } else { quick }
}

/// Compiles the README's Rust.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
