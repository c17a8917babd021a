//! What the admin API's routes share: their arguments, and their errors as problem+json.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use steadfast_http::internal::Problem;

use crate::overview::Snapshot;

const MAX_PAGE: u32 = 1000;

pub(super) type Shared = State<Arc<Snapshot>>;
pub(super) type Named = Result<Path<String>, PathRejection>;
pub(super) type Options<T> = Result<Query<T>, QueryRejection>;
pub(super) type Answer = Result<Json<Value>, Refused>;

pub(super) struct Refused(pub(super) Problem);

impl Refused {
    pub(super) fn new(status: u16, name: &'static str, detail: impl Into<String>) -> Self {
        Self(Problem::new(status, name, detail.into()))
    }

    pub(super) fn query(detail: impl Into<String>) -> Self {
        Self::new(400, "query_invalid", detail)
    }
}

pub(super) fn refuse(status: u16, name: &'static str, detail: impl Into<String>) -> Response {
    Refused::new(status, name, detail).into_response()
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        self.0.response::<Body>(false).into_response()
    }
}

impl From<steadfast_store::Error> for Refused {
    fn from(error: steadfast_store::Error) -> Self {
        tracing::warn!(target: "steadfast", "the store failed: {error}");
        match error {
            steadfast_store::Error::CommitUnknown(_) => Self::new(
                503,
                "outcome_unknown",
                "the store did not answer the commit, so its outcome is unknown; repeat an enqueue only with the same Idempotency-Key",
            ),
            _ => Self::new(503, "store_unavailable", "the store is unavailable or full; try again"),
        }
    }
}

impl From<QueryRejection> for Refused {
    fn from(rejection: QueryRejection) -> Self {
        Self::query(rejection.body_text())
    }
}

pub(super) fn page_size(limit: Option<u32>) -> Result<u32, Refused> {
    let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    limit.ok_or_else(|| Refused::query(format!("limit must be from 1 to {MAX_PAGE}")))
}

/// Ignoring a `dry_run` or a filter that was put in the body would change everything.
pub(super) fn require_no_body(body: &Bytes) -> Result<(), Refused> {
    let empty = matches!(body.trim_ascii(), b"" | b"{}");
    empty.then_some(()).ok_or_else(|| Refused::query("this route's options go in the query, not in the body"))
}
