//! The status, as Prometheus metrics.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use super::refused::refuse;
use super::state::AdminState;
use super::status::{Hold, Inbound, Outbound, Queue, Sink, Status};

type Labels = Vec<(&'static str, String)>;

pub(super) async fn scrape(State(state): State<AdminState>) -> Response {
    let status = state.status().await;
    let mut page = Page {
        registry: Registry::with_prefix("steadfast"),
        counters: HashMap::new(),
        seconds: HashMap::new(),
        gauges: HashMap::new(),
    };
    status.outbound.iter().for_each(|route| page.outbound(route));
    status.inbound.iter().for_each(|route| page.inbound(route));
    page.process(&status);
    if let Some(up) = status.store_up {
        page.gauge("store_up", "1 if the store takes reads and writes", &[], up.into());
    }
    for (state, count) in
        status.held_keys.iter().flat_map(|held| [("running", held.running), ("unknown", held.unknown)])
    {
        page.gauge("keys_held", "Keys in the store that have no result", &[("state", state)], count as f64);
    }
    status.queues.iter().for_each(|queue| page.queue(queue));
    status.sinks.iter().for_each(|sink| page.sink(sink));
    for (queue, &waiting) in &status.undeclared_queues {
        page.gauge(
            "undeclared_jobs",
            "Jobs that wait in a queue that this process does not declare",
            &[("queue", queue)],
            waiting as f64,
        );
    }
    let mut text = String::new();
    match prometheus_client::encoding::prometheus_text::encode(&mut text, &page.registry) {
        Ok(()) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(_) => refuse(500, "metrics_failed", "the metrics could not be encoded"),
    }
}

struct Page {
    registry: Registry,
    counters: HashMap<String, Family<Labels, Counter>>,
    seconds: HashMap<String, Family<Labels, Counter<f64, AtomicU64>>>,
    gauges: HashMap<String, Family<Labels, Gauge<f64, AtomicU64>>>,
}

impl Page {
    fn process(&mut self, status: &Status) {
        self.gauge("tasks", "Tasks alive in the process", &[], status.tasks as f64);
        self.gauge("connections", "Connections to all listeners", &[], status.connections as f64);
        self.gauge(
            "connections_limit",
            "The most that the limit on open files allows",
            &[],
            status.connections_limit as f64,
        );
        self.gauge("kept_body_bytes", "Memory that kept bodies take", &[], status.kept_body_bytes as f64);
        for (outcome, count) in [("applied", status.reloads.applied), ("failed", status.reloads.failed)] {
            self.count("reloads", "Reloads of the config file", &[("outcome", outcome)], count);
        }
        self.gauge("reload_failed", "1 if the latest reload was refused", &[], status.reloads.error.is_some().into());
        for component in &status.components {
            let name = &[("component", component.name.as_str())];
            self.gauge(
                "component_up",
                "0 while the component is being restarted",
                name,
                component.problem.is_none().into(),
            );
            self.count("component_restarts", "Times that the component ended by itself", name, component.restarts);
        }
    }

    fn outbound(&mut self, route: &Outbound) {
        let name = ("route", route.name.as_str());
        self.count("calls", "Calls that ended", &[name], route.calls);
        self.count("attempts", "Attempts that those calls made", &[name], route.attempts);
        self.count("retries", "Attempts that were retries", &[name], route.retries);
        self.count("successes", "Calls that succeeded", &[name], route.successes);
        self.count("saved", "Calls that succeeded on a retry", &[name], route.saved);
        self.count("cancelled", "Calls whose caller left", &[name], route.cancelled);
        for (reason, &count) in &route.stops {
            self.count("stops", "Calls that stopped without success", &[name, ("reason", reason)], count);
        }
        self.gauge("in_flight", "Calls under way", &[name], route.in_flight.into());
        if let Some(left) = route.budget_left {
            self.gauge("budget_left", "Retries that the budget would grant now", &[name], left as f64);
        }
        route.hold.iter().for_each(|hold| self.hold("", &[name], hold));
        for endpoint in &route.endpoints {
            let labels = [name, ("endpoint", &endpoint.name)];
            self.count("endpoint_attempts", "Attempts at the endpoint", &labels, endpoint.attempts);
            self.count("endpoint_faults", "Attempts that ended in a fault", &labels, endpoint.faults);
            self.count("breaker_openings", "Times that the breaker opened", &labels, endpoint.openings);
            self.gauge(
                "breaker_open",
                "1 while the breaker is open or half-open",
                &labels,
                (endpoint.breaker != "closed").into(),
            );
        }
    }

    fn hold(&mut self, prefix: &str, route: &[(&'static str, &str)], hold: &Hold) {
        let name = |name: &str| format!("{prefix}{name}");
        self.count(&name("holds"), "Times that calls began to wait for an absent upstream", route, hold.holds);
        self.count(&name("held"), "Calls that waited in a hold", route, hold.held);
        self.count_seconds(&name("held_seconds"), "The time that those calls waited", route, hold.held_seconds);
        self.gauge(&name("hold_waiting"), "Calls that wait in a hold now", route, hold.waiting.into());
        self.gauge(&name("hold_left_seconds"), "How much longer calls would wait", route, hold.seconds_left);
    }

    fn inbound(&mut self, route: &Inbound) {
        let name = ("route", route.name.as_str());
        self.count("inbound_admitted", "Requests that the guard let through", &[name], route.admitted);
        self.count("inbound_faults", "Requests that ended in a fault of the service", &[name], route.faults);
        for (reason, &count) in &route.rejected {
            self.count("inbound_rejected", "Requests that the guard turned away", &[name, ("reason", reason)], count);
        }
        for (outcome, &count) in route.keys.iter().flatten() {
            self.count("keyed_requests", "Requests that had or needed a key", &[name, ("outcome", outcome)], count);
        }
        self.gauge("inbound_in_flight", "Requests under way", &[name], route.in_flight.into());
        self.gauge("inbound_limit", "The guard's present limit", &[name], route.limit.into());
        self.gauge("inbound_waiting", "Requests that wait for their turn at the guard", &[name], route.waiting.into());
        route.hold.iter().for_each(|hold| self.hold("inbound_", &[name], hold));
        for (bucket, count) in ["0", "1", "2", "3+"].into_iter().zip(route.retry_counts) {
            self.gauge(
                "inbound_recent_requests",
                "Requests in the last 10 s",
                &[name, ("retry_count", bucket)],
                count as f64,
            );
        }
    }

    fn queue(&mut self, queue: &Queue) {
        let name = ("queue", queue.name.as_str());
        for outcome in ["done", "retry", "dead"] {
            let count = queue.live.attempts.get(outcome).copied().unwrap_or(0);
            self.count(
                "queue_attempts",
                "Attempts by this process, by what followed",
                &[name, ("outcome", outcome)],
                count,
            );
        }
        self.gauge(
            "queue_open_breakers",
            "Receivers whose breaker is open",
            &[name],
            queue.live.open_breakers.len() as f64,
        );
        let Some(counts) = &queue.counts else { return };
        for (state, jobs) in
            [("waiting", counts.waiting), ("running", counts.running), ("done", counts.done), ("dead", counts.dead)]
        {
            self.gauge("queue_jobs", "Jobs in the store", &[name, ("state", state)], jobs as f64);
        }
        self.gauge(
            "queue_held_back_jobs",
            "Jobs behind another with their ordering key",
            &[name],
            counts.held_back as f64,
        );
        self.gauge(
            "queue_oldest_due_seconds",
            "How long the oldest due job has waited",
            &[name],
            counts.oldest_due_seconds,
        );
        self.gauge("queue_paused", "1 while the queue is paused", &[name], counts.paused.into());
    }

    fn sink(&mut self, sink: &Sink) {
        let (name, tally) = (&[("sink", sink.name.as_str())], sink.live.tally);
        self.count("sink_written", "Messages that inserted, changed or deleted a row", name, tally.written);
        self.count("sink_duplicates", "Messages that had been written already", name, tally.duplicates);
        self.count("sink_collisions", "Versions that lost to another with their key", name, tally.collisions);
        self.count("sink_dead", "Messages that could not be written", name, tally.dead);
        self.count("sink_tombstones_ignored", "Tombstones that were ignored", name, tally.tombstones_ignored);
        self.count("sink_unknown_fields", "Fields that no column takes", name, tally.unknown_fields);
        self.gauge(
            "sink_stalled",
            "1 while a batch cannot be read or written",
            name,
            sink.live.problem.is_some().into(),
        );
        if let Some(lag) = sink.live.lag {
            self.gauge("sink_lag", "Messages past the group's committed offsets", name, lag as f64);
        }
        if let Some(counts) = &sink.counts {
            self.gauge(
                "sink_gaps",
                "Ranges of offsets that were lost, as noted in the database",
                name,
                counts.gaps as f64,
            );
            self.gauge("sink_dead_messages", "Dead messages in the database", name, counts.dead_messages as f64);
        }
    }

    fn count(&mut self, name: &str, help: &str, labels: &[(&'static str, &str)], value: u64) {
        let family = self.counters.entry(name.into()).or_insert_with(|| register(&mut self.registry, name, help));
        family.get_or_create(&owned(labels)).inc_by(value);
    }

    fn count_seconds(&mut self, name: &str, help: &str, labels: &[(&'static str, &str)], value: f64) {
        let family = self.seconds.entry(name.into()).or_insert_with(|| register(&mut self.registry, name, help));
        family.get_or_create(&owned(labels)).inc_by(value);
    }

    fn gauge(&mut self, name: &str, help: &str, labels: &[(&'static str, &str)], value: f64) {
        let family = self.gauges.entry(name.into()).or_insert_with(|| register(&mut self.registry, name, help));
        family.get_or_create(&owned(labels)).set(value);
    }
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let family = M::default();
    registry.register(name, help, family.clone());
    family
}

fn owned(labels: &[(&'static str, &str)]) -> Labels {
    labels.iter().map(|&(name, value)| (name, value.into())).collect()
}
