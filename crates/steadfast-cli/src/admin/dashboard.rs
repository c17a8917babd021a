//! The dashboard: a page that holds no data, and the live part that its script fetches.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde_json::Value;
use steadfast_idempotency::internal as keys;
use steadfast_proxy::Recorder;
use steadfast_queue::internal::Destinations;
use steadfast_queue::{Operator, State as JobState};
use steadfast_sim::Plot;
use steadfast_store::internal::Store;

use super::refused::refuse;
use super::state::AdminState;
use super::status::Status;
use crate::job_json;
use crate::output::{cell, dated, spell};
use crate::timeline::Timeline;

/// The most rows of each list.
const ROWS: u32 = 10;
const CALLS_OF_A_KIND: u32 = 2;
const DESTINATIONS: u32 = 50;

pub(super) fn routes() -> Router<AdminState> {
    let live = async |State(state): State<AdminState>| html(&Live::of(&state).await, "none");
    Router::new().route("/", get(async || page())).route("/dashboard", get(live))
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    nonce: &'a str,
}

pub(super) fn page() -> Response {
    let nonce = steadfast::Key::random();
    html(&Page { nonce: nonce.as_str() }, &format!("nonce-{nonce}"))
}

/// Even if a user's text got past the template, it could run nothing and reach nowhere.
fn html(template: &impl Template, allowed: &str) -> Response {
    let policy = format!(
        "default-src 'none'; script-src '{allowed}'; style-src '{allowed}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    match template.render() {
        Ok(text) => ([(CONTENT_SECURITY_POLICY, &*policy), (CACHE_CONTROL, "no-store")], Html(text)).into_response(),
        Err(_) => refuse(500, "dashboard_failed", "the dashboard could not be drawn"),
    }
}

/// The lists are empty while the store is away, which the page says.
#[derive(Template)]
#[template(path = "live.html")]
struct Live {
    status: Arc<Status>,
    store_is_away: bool,
    outbound_plots: Vec<Plot>,
    inbound_plots: Vec<Plot>,
    /// The latest troubled calls with their numbers, the newest first.
    calls: Vec<(u64, Timeline)>,
    has_keys: bool,
    unknown_keys: Vec<Value>,
    destinations: Vec<Value>,
    /// For each queue.
    dead_jobs: Vec<Vec<Value>>,
    /// For each sink.
    dead_messages: Vec<Vec<Value>>,
    collisions: Vec<Vec<Value>>,
}

impl Live {
    async fn of(state: &AdminState) -> Self {
        let status = state.status().await;
        let snapshot = status.snapshot.clone();
        let plots = |inbound: bool| {
            let routes = snapshot.routes.iter().filter(|(route, _)| route.guard().is_some() == inbound);
            routes.map(|(route, _)| state.history.plot(route)).collect()
        };
        let mut live = Self {
            outbound_plots: plots(false),
            inbound_plots: plots(true),
            calls: latest_calls(&state.overview.recorder),
            has_keys: status.inbound.iter().any(|route| route.keys.is_some()),
            store_is_away: status.store_up == Some(false),
            unknown_keys: Vec::new(),
            destinations: Vec::new(),
            dead_jobs: vec![Vec::new(); status.queues.len()],
            dead_messages: vec![Vec::new(); status.sinks.len()],
            collisions: vec![Vec::new(); status.sinks.len()],
            status,
        };
        if let (Some(store), Some(true)) = (&snapshot.store, live.status.store_up) {
            live.store_is_away = live.read_store(store).await.is_err();
        }
        for (place, sink) in snapshot.sinks.iter().enumerate() {
            if live.status.sinks[place].counts.is_some() {
                live.dead_messages[place] = items(&sink.dead(0, ROWS).await.unwrap_or_default()["dead"]);
                live.collisions[place] = items(&sink.collisions(0, ROWS).await.unwrap_or_default()["collisions"]);
            }
        }
        live
    }

    async fn read_store(&mut self, store: &Store) -> Result<(), steadfast_queue::Error> {
        self.unknown_keys = items(&keys::list(store, keys::Filter::Unknown, None, [""; 3], ROWS).await?);
        self.destinations = items(&Destinations(store).list("", DESTINATIONS).await?);
        let operator = Operator::from(store.clone());
        for (queue, jobs) in self.status.queues.iter().zip(&mut self.dead_jobs) {
            for job in operator.list(&queue.name, &JobState::Dead.into(), 0, ROWS).await?.jobs {
                jobs.extend(operator.job(job.id).await?.as_ref().map(job_json::details));
            }
        }
        Ok(())
    }
}

/// Only a few of each kind, since an outage would otherwise fill the list with calls that are all alike.
fn latest_calls(recorder: &Recorder) -> Vec<(u64, Timeline)> {
    let ((calls, _), mut seen) = (recorder.troubled_calls(0), HashMap::<_, u32>::new());
    let varied = calls.iter().rev().filter(|(_, call)| {
        let count = seen.entry((&call.route, &call.stop)).or_default();
        *count += 1;
        *count <= CALLS_OF_A_KIND
    });
    varied.take(ROWS as usize).map(|(number, call)| (*number, Timeline::of(call))).collect()
}

fn items(list: &impl serde::Serialize) -> Vec<Value> {
    serde_json::from_value(dated(list)).unwrap_or_default()
}

fn field(record: &Value, name: &str) -> String {
    cell(&record[name])
}

fn last_attempts(job: &Value) -> &[Value] {
    let all = job["attempts"].as_array().map_or(&[][..], Vec::as_slice);
    &all[all.len().saturating_sub(ROWS as usize)..]
}

fn ratio(part: &u64, whole: &u64) -> String {
    if *whole == 0 { "-".into() } else { format!("{:.2}", *part as f64 / *whole as f64) }
}

fn age(seconds: &f64) -> String {
    spell(std::time::Duration::from_secs(*seconds as u64))
}

fn nonzero(counts: &BTreeMap<&'static str, u64>) -> Vec<(&'static str, u64)> {
    counts.iter().map(|(&name, &count)| (name, count)).filter(|&(_, count)| count > 0).collect()
}
