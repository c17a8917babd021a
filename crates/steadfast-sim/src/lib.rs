//! The simulator of the `steadfast` binary. This crate is a part of that binary, and its API is not a promise.
//!
//! It models callers and a service, and leaves every decision to the rules that the proxy and the library run.

mod agenda;
mod contention;
mod event;
mod guard;
mod limits;
mod measure;
mod network;
mod plot;
mod report;
mod scenario;
mod service;
mod strategy;

pub use plot::{Line, Plot, STYLE};
pub use report::Report;
pub use scenario::{Fault, Scenario};
pub use strategy::Strategy;
