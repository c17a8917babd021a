//! The rules of destinations, with no I/O: what they subscribe to, how they are changed, and when they are disabled.

pub(crate) mod activity;
pub(crate) mod change;
pub(crate) mod rotation;
pub(crate) mod subscriptions;
pub(crate) mod summary;
