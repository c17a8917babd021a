//! The binary, as its users run it: a process of its own, over real sockets.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admin;
mod chains;
mod commands;
mod connections;
mod dashboard;
mod docs;
mod forwarding;
mod guards;
mod holds;
mod keys;
mod keys_under_crashes;
mod process;
mod queues;
mod queues_under_load;
mod recipes;
mod releases;
mod retries;
mod simulate;
mod sinks;
mod sinks_under_crashes;
mod streams;
mod tls;
mod under_load;
