//! The admin routes of the queues.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use steadfast_http::internal::{End, Failure, Problem, buffer, idempotency_key, text};
use steadfast_queue::internal::{Handle, MAX_PAYLOAD};
use steadfast_queue::{Error, Filter, Job, Operator, State as JobState};

use super::refused::{Answer, Named, Options, Refused, Shared, page_size, require_no_body};
use super::state::AdminState;
use super::status::Queue;
use crate::config::flag;
use crate::job_json;
use crate::overview::Snapshot;

const UPLOAD_TIME: std::time::Duration = std::time::Duration::from_secs(30);

pub(super) fn routes() -> Router<AdminState> {
    Router::new()
        .route("/v1/queues/{queue}", get(counts))
        .route("/v1/queues/{queue}/jobs", get(list).post(add))
        .route("/v1/queues/{queue}/redrive", post(redrive))
        .route("/v1/queues/{queue}/pause", post(|snapshot, name| pause(snapshot, name, true)))
        .route("/v1/queues/{queue}/resume", post(|snapshot, name| pause(snapshot, name, false)))
        .route("/v1/jobs/{id}", get(show))
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        let (status, name) = match error {
            Error::Store(error) => return error.into(),
            Error::TooLarge => (413, "body_too_large"),
            Error::KeyReused => (422, "key_reused"),
            _ => (400, "job_invalid"),
        };
        Self(Problem::new(status, name, error.to_string()))
    }
}

fn declared(snapshot: &Snapshot, name: Named) -> Result<(&Arc<Handle>, Operator), Refused> {
    let name = name.map(|Path(name)| name).unwrap_or_default();
    let found =
        snapshot.queues.iter().find(|handle| handle.queue.name == name).zip(snapshot.store.clone().map(Operator::from));
    found.ok_or_else(|| {
        Refused(Problem::new(
            404,
            "queue_unknown",
            format!("there is no queue {name:.64}; declare it in the config file"),
        ))
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewJob {
    url: Option<String>,
    destination: Option<String>,
    ordering_key: Option<String>,
    delay: Option<String>,
}

async fn add(
    State(snapshot): Shared,
    name: Named,
    options: Options<NewJob>,
    headers: HeaderMap,
    mut body: Body,
) -> Result<(StatusCode, Json<Value>), Refused> {
    let ((handle, _), Query(options)) = (declared(&snapshot, name)?, options?);
    let given = |value: Option<String>| value.filter(|value| !value.is_empty());
    let delay = given(options.delay)
        .map(|delay| flag(&delay))
        .transpose()
        .map_err(|problem| Refused::query(format!("delay is wrong: {problem}")))?;
    let key = idempotency_key(&headers).map_err(Refused)?;

    let read = buffer(&mut body, MAX_PAYLOAD, tokio::time::Instant::now() + UPLOAD_TIME).await;
    match read.end {
        End::Whole => {}
        End::TooLarge => return Err(Error::TooLarge.into()),
        End::TooSlow => return Err(Refused(Failure::UploadStalled.problem())),
        End::NoRoom => return Err(Refused(Failure::Shortage.problem())),
        End::Broken => return Err(Refused(Failure::UploadBroke.problem())),
    }
    let parent =
        text(&headers, &HeaderName::from_static("traceparent")).filter(|parent| (1..256).contains(&parent.len()));
    let job = Job::new(&handle.queue.name, text(&headers, &CONTENT_TYPE).unwrap_or("application/json"), []);
    let job = given(options.url).into_iter().fold(job, Job::url);
    let job = given(options.destination).into_iter().fold(job, Job::destination);
    let job = given(options.ordering_key).into_iter().fold(job, Job::ordering_key);
    let job = parent
        .into_iter()
        .fold(key.into_iter().fold(delay.into_iter().fold(job, Job::delay), Job::key), Job::traceparent);
    Ok((StatusCode::ACCEPTED, Json(json!({ "id": handle.add_with_payload(job, &read.bytes).await?.to_string() }))))
}

async fn counts(State(snapshot): Shared, name: Named) -> Answer {
    let (handle, operator) = declared(&snapshot, name)?;
    let counts = operator.counts().await?.remove(&handle.queue.name).unwrap_or_default();
    Ok(Json(json!(Queue::of(handle, Some(counts)))))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    state: Option<JobState>,
    destination: Option<String>,
    status: Option<u16>,
    after: Option<i64>,
    limit: Option<u32>,
}

async fn list(State(snapshot): Shared, name: Named, options: Options<Page>) -> Answer {
    let ((handle, operator), Query(Page { state, destination, status, after, limit })) =
        (declared(&snapshot, name)?, options?);
    let filter =
        Filter::with(|filter| (filter.state, filter.destination, filter.status) = (state, destination, status));
    let page = operator.list(&handle.queue.name, &filter, after.unwrap_or(0), page_size(limit)?).await?;
    Ok(Json(job_json::page(&page)))
}

async fn show(State(snapshot): Shared, id: Result<Path<i64>, PathRejection>) -> Answer {
    let job = match (&snapshot.store, id) {
        (Some(store), Ok(Path(id))) => Operator::from(store.clone()).job(id).await?,
        _ => None,
    };
    job.map(|job| Json(job_json::details(&job))).ok_or(Refused(Problem::new(
        404,
        "job_unknown",
        "there is no such job; a finished one is deleted after keep_done",
    )))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redrive {
    id: Option<i64>,
    destination: Option<String>,
    status: Option<u16>,
    #[serde(default)]
    new_key: bool,
    #[serde(default)]
    dry_run: bool,
}

async fn redrive(State(snapshot): Shared, name: Named, options: Options<Redrive>, body: axum::body::Bytes) -> Answer {
    let ((handle, operator), Query(Redrive { id, destination, status, new_key, dry_run })) =
        (declared(&snapshot, name)?, options?);
    require_no_body(&body)?;
    let mut dead = Filter::from(JobState::Dead);
    (dead.id, dead.destination, dead.status) = (id, destination, status);
    let count = crate::jobs::redrive(&operator, &handle.queue.name, &dead, new_key, dry_run).await?;
    Ok(Json(json!({ "redriven": count, "dry_run": dry_run })))
}

async fn pause(State(snapshot): Shared, name: Named, paused: bool) -> Answer {
    let (handle, operator) = declared(&snapshot, name)?;
    let queue = &handle.queue.name;
    if paused {
        operator.pause(queue).await?
    } else {
        operator.resume(queue).await?
    }
    Ok(Json(json!({ "paused": paused })))
}
