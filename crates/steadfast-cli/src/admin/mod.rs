//! The admin listener.

mod access;
mod dashboard;
mod history;
mod keys;
mod metrics;
mod queues;
mod refused;
mod sinks;
mod status;

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use tokio::net::TcpListener;

use self::access::Access;
pub(crate) use self::status::Latest;
use self::status::Status;
use crate::config::Admin;
use crate::run::Running;

pub(crate) fn serve(
    listener: TcpListener,
    settings: &Admin,
    running: Arc<Running>,
) -> impl Future<Output = ()> + use<> {
    let app = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics::scrape))
        .route(
            "/v1/status",
            get(async |State(running): State<Arc<Running>>| Json(&*Status::shared(&running).await).into_response()),
        )
        .merge(queues::routes())
        .merge(sinks::routes())
        .merge(keys::routes())
        .merge(dashboard::routes(history::History::record(&running)))
        .fallback(async || refuse(404, "not_found", "no such route; try /, /healthz, /metrics or /v1/status"))
        .layer(middleware::from_fn_with_state(Arc::new(Access::new(settings)), access::guard))
        .with_state(running);
    steadfast_proxy::serve_local(listener, app)
}

/// The jobs that wait in each queue that this process does not declare.
pub(crate) async fn undeclared(running: &Running) -> std::collections::BTreeMap<String, i64> {
    Status::of(running).await.undeclared_queues
}

async fn health(State(running): State<Arc<Running>>) -> Response {
    match running.draining.is_cancelled() {
        true => refuse(503, "draining", "this process is shutting down"),
        false => "ok\n".into_response(),
    }
}

fn refuse(status: u16, name: &'static str, detail: impl Into<String>) -> Response {
    refused::Refused::new(status, name, detail).into_response()
}
