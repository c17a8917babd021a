//! What the client layers share: the rules, and a policy for each origin.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use steadfast::{InvalidSetting, Policy, Settings, Snapshot};

use crate::Rules;

const MAX_ORIGINS: usize = 1024;

/// Safe retries for an HTTP or gRPC client: a tower layer for hyper and tonic, and middleware for reqwest.
///
/// Each origin has its own budget, breaker, hold and in-flight limit, which clones share. The 1,024 origins used last are
/// remembered. A tonic channel does not show its origin, so give each channel a `Middleware` of its own.
///
/// An answer is always passed on, a last 503 too. A call that ends with none fails with a
/// [`steadfast::Error<BoxError>`](steadfast::Error), or with a gRPC status if it is gRPC. reqwest gives it as
/// `Error::Middleware`, with its own error as the last. There, the time that an upload takes counts towards `timeout`.
#[derive(Clone, Debug, Default)]
pub struct Middleware {
    pub(crate) rules: Arc<Rules>,
    pub(crate) follows_no_redirects: bool,
    template: Policy,
    origins: Arc<Mutex<Origins>>,
}

#[derive(Debug, Default)]
struct Origins {
    /// Each with the value of `uses` when it was last used.
    policies: HashMap<String, (Policy, u64)>,
    uses: u64,
}

impl Middleware {
    /// Middleware that gives each origin these settings.
    pub fn new(settings: Settings, rules: Rules) -> Result<Self, InvalidSetting> {
        rules.validate()?;
        Ok(Self { rules: Arc::new(rules), template: Policy::new(settings)?, ..Self::default() })
    }

    /// Says that the reqwest client was built with `redirect(Policy::none())`, so a write that could not connect, or
    /// got a status in `refused_on`, is retried. Otherwise it is not: the redirect after a finished write looks the same.
    /// So without this, the writes that find out whether a restarting server is back fail, and only the others wait.
    #[must_use]
    pub fn follows_no_redirects(self) -> Self {
        Self { follows_no_redirects: true, ..self }
    }

    /// Each origin's counters and state, for [`Metrics`](steadfast::Metrics).
    pub fn snapshots(&self) -> Vec<(String, Snapshot)> {
        self.origins.lock().policies.iter().map(|(origin, (policy, _))| (origin.clone(), policy.snapshot())).collect()
    }

    pub(crate) fn policy(&self, scheme: &str, host: &str, port: Option<u16>) -> Policy {
        let port = port.unwrap_or(if scheme == "https" { 443 } else { 80 });
        // A tonic channel adds its origin further in.
        let origin =
            if host.is_empty() { self.template.settings().name.clone() } else { format!("{scheme}://{host}:{port}") };
        let Origins { policies, uses } = &mut *self.origins.lock();
        *uses += 1;
        if policies.len() >= MAX_ORIGINS && !policies.contains_key(&origin) {
            let oldest = policies.values().map(|&(_, used)| used).min();
            policies.retain(|_, (_, used)| Some(*used) != oldest);
        }
        let (policy, used) =
            policies.entry(origin).or_insert_with_key(|origin| (self.template.sibling(origin.clone()), 0));
        *used = *uses;
        policy.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_run_of_origins_grows_the_map_or_evicts_one_in_use() {
        let middleware = Middleware::default();
        let policy = |port| middleware.policy("http", "localhost", Some(port));
        policy(0).set_endpoints(&[7]);
        for port in 1..2000 {
            policy(port);
            assert_eq!(policy(0).snapshot().endpoints[0].id, 7);
        }
        assert_eq!(middleware.snapshots().len(), MAX_ORIGINS);
    }
}
