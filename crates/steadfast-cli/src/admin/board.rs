//! What the admin side keeps for as long as the process runs, whatever becomes of its listener.

use std::sync::Arc;

use axum::extract::FromRef;

use super::history::History;
use super::status::{Latest, Status};
use crate::overview::{Overview, Snapshot};

#[derive(Clone)]
pub(crate) struct Board {
    pub(crate) overview: Arc<Overview>,
    pub(super) history: Arc<History>,
    latest: Arc<Latest>,
}

impl Board {
    pub(crate) fn new(overview: Arc<Overview>) -> Self {
        Self { overview, history: Arc::default(), latest: Arc::default() }
    }

    pub(super) async fn status(&self) -> Arc<Status> {
        self.latest.get(&self.overview).await
    }
}

impl FromRef<Board> for Arc<Snapshot> {
    fn from_ref(board: &Board) -> Self {
        board.overview.snapshot()
    }
}
