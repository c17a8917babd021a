//! Identifies one endpoint of a dependency.

/// Names an endpoint to whoever knows how to reach it. A dependency starts with the one endpoint 0.
pub type EndpointId = u64;
