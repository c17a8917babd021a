//! What the admin side keeps for as long as the process runs, whatever becomes of its listener.

use std::sync::Arc;

use axum::extract::FromRef;

use super::history::History;
use super::status::{Latest, Status};
use super::watch::Watch;
use crate::overview::{Overview, Snapshot};

#[derive(Clone)]
pub(crate) struct AdminState {
    pub(crate) overview: Arc<Overview>,
    pub(super) history: Arc<History>,
    pub(super) watch: Arc<Watch>,
    latest: Arc<Latest>,
}

impl AdminState {
    pub(crate) fn new(overview: Arc<Overview>) -> Self {
        Self { overview, history: Arc::default(), watch: Arc::default(), latest: Arc::default() }
    }

    pub(super) async fn status(&self) -> Arc<Status> {
        self.latest.get(&self.overview).await
    }
}

impl FromRef<AdminState> for Arc<Snapshot> {
    fn from_ref(state: &AdminState) -> Self {
        state.overview.snapshot()
    }
}
