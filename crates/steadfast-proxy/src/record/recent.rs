//! The latest troubled calls, kept in memory for `steadfast tail` and the dashboard.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use super::call::CallRecord;

/// The calls that are kept, over all routes.
pub const MAX_RECENT_CALLS: usize = 1000;

/// When it is full, the route that has the most gives up its oldest. So an outage on one route hides no other's calls.
pub(super) struct RecentCalls {
    by_route: BTreeMap<Option<String>, VecDeque<(u64, Arc<CallRecord>)>>,
    count: usize,
    last_number: u64,
}

impl Default for RecentCalls {
    /// Numbers start at the clock, so that a reader's place stays good when the process restarts.
    fn default() -> Self {
        let last_number = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Self { by_route: BTreeMap::new(), count: 0, last_number }
    }
}

impl RecentCalls {
    pub(super) fn push(&mut self, call: Arc<CallRecord>) {
        self.last_number += 1;
        self.by_route.entry(call.route.clone()).or_default().push_back((self.last_number, call));
        if self.count < MAX_RECENT_CALLS {
            self.count += 1;
        } else if let Some(most) = self.by_route.values_mut().max_by_key(|calls| calls.len()) {
            most.pop_front();
            self.by_route.retain(|_, calls| !calls.is_empty());
        }
    }

    /// Those whose numbers are above `after`, in the order in which they ended, and the last number so far.
    pub(super) fn after(&self, after: u64) -> (Vec<(u64, Arc<CallRecord>)>, u64) {
        let mut calls = Vec::from_iter(self.by_route.values().flatten().filter(|(number, _)| *number > after).cloned());
        calls.sort_unstable_by_key(|&(number, _)| number);
        (calls, self.last_number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_on_one_route_is_bounded_and_leaves_the_others_calls() {
        let mut recent = RecentCalls::default();
        let mut push = |route: &str| recent.push(CallRecord { route: Some(route.into()), ..Default::default() }.into());
        push("quiet");
        (0..5 * MAX_RECENT_CALLS).for_each(|_| push("flooded"));
        let (calls, last) = recent.after(0);
        assert_eq!((calls.len(), calls[0].1.route.as_deref()), (MAX_RECENT_CALLS, Some("quiet")));
        assert_eq!([last - 1, last].map(|after| recent.after(after).0.len()), [1, 0]);

        (0..5 * MAX_RECENT_CALLS)
            .for_each(|n| recent.push(CallRecord { route: Some(n.to_string()), ..Default::default() }.into()));
        assert_eq!((recent.after(0).0.len(), recent.by_route.len()), (MAX_RECENT_CALLS, MAX_RECENT_CALLS));
    }
}
