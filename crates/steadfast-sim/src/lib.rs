//! The simulator of the `steadfast` binary. This crate is a part of that binary, and its API is not a promise.
//!
//! It models callers and a service, and leaves every decision to the rules that the proxy and the library run.

mod agenda;
mod baseline;
mod capacity_trial;
mod causes;
mod conclusion;
mod contention;
mod criterion;
mod event;
mod glossary;
mod guard;
mod limits;
mod measure;
mod network;
mod plot;
mod report;
mod scenario;
mod service;
mod story;
mod strategy;
mod terminal;
mod trace;
mod wording;

pub use plot::{Line, Plot, STYLE};
pub use report::Report;
pub use scenario::{Fault, Scenario};
pub use strategy::Strategy;
