//! Each route's last two minutes, for the dashboard's plots.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use steadfast_proxy::Route;
use steadfast_sim::{Line, Plot};
use tokio::time::Instant;

use crate::run::Running;

const SECONDS: usize = 120;

/// A route's counters that are plotted, with their names.
type Counters = [(&'static str, u64); 3];

/// A reading of every route each second, the oldest first.
#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<(Instant, Vec<Counters>)>>);

fn counters(route: &Arc<Route>) -> Counters {
    let it = route.snapshot();
    match route.guard().map(steadfast_http::Guard::snapshot) {
        None => [("attempts", it.attempts), ("calls", it.calls), ("successes", it.successes)],
        Some(guard) => [
            ("rejected", guard.busy + guard.overloaded + guard.expired),
            ("admitted", guard.admitted),
            ("served by the service", it.successes),
        ],
    }
}

impl History {
    /// Records for as long as the routes run.
    pub(super) fn record(running: &Arc<Running>) -> Arc<Self> {
        let (history, running) = (Arc::<Self>::default(), Arc::downgrade(running));
        let recorded = history.clone();
        tokio::spawn(async move {
            while let Some(reading) = running.upgrade().map(|it| it.server.routes().iter().map(counters).collect()) {
                recorded.add(reading);
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        history
    }

    fn add(&self, reading: Vec<Counters>) {
        let mut readings = self.0.lock();
        if readings.len() > SECONDS {
            readings.pop_front();
        }
        readings.push_back((Instant::now(), reading));
    }

    /// The plot of the route at this place among all the routes.
    pub(super) fn plot(&self, route: usize) -> Plot {
        let readings = self.0.lock();
        let Some((latest, names)) = readings.back() else { return Plot { span: (-1.0, 0.0), ..Plot::default() } };
        let line = |what: usize| {
            let points = readings.iter().zip(readings.iter().skip(1)).map(|((before, old), (at, new))| {
                let count = new[route][what].1.saturating_sub(old[route][what].1);
                (-(*latest - *at).as_secs_f64(), count as f64 / (*at - *before).as_secs_f64())
            });
            Line { name: names[route][what].0.into(), points: points.collect() }
        };
        Plot {
            title: "Traffic".into(),
            axes: ("seconds from now", "per second"),
            span: (-(readings.len().clamp(30, SECONDS) as f64), 0.0),
            lines: (0..3).map(line).collect(),
            ..Plot::default()
        }
    }
}
