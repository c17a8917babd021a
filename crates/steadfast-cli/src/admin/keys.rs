//! The admin route of the idempotency keys.

use axum::extract::{Query, State};
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;

use super::refused::{Answer, Options, Refused, Shared};
use super::state::AdminState;

pub(super) fn routes() -> Router<AdminState> {
    Router::new().route("/v1/keys/release", post(release))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    key: String,
    scope: String,
    namespace: String,
}

async fn release(State(snapshot): Shared, options: Options<Named>) -> Answer {
    let Query(Named { key, scope, namespace }) = options?;
    if let Some(store) = &snapshot.store
        && steadfast_idempotency::internal::release(store, [&key, &scope, &namespace], false).await?
    {
        return Ok(Json(json!({ "released": 1 })));
    }
    Err(Refused::new(404, "key_not_held", "there is no such key whose outcome is unknown"))
}
