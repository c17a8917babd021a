//! Deletes finished jobs once they have been kept for long enough.

use std::time::Duration;

use steadfast_store::internal::{Sql, Store};
use steadfast_store::{args, sql};

use crate::Queue;

const CLEAN: Sql = sql!(
    "DELETE FROM steadfast_outbox WHERE id" ["IN (", "= ANY (ARRAY ("]
        "SELECT id FROM steadfast_outbox WHERE state = 'done' AND queue = $1 AND due_at <=" now "- $2
         ORDER BY due_at LIMIT $3" [")", "FOR UPDATE SKIP LOCKED))"]
    "RETURNING 1"
);

pub(crate) async fn keep_clean(store: &Store, queue: &Queue) {
    let interval = queue.keep_done.clamp(Duration::from_secs(1), Duration::from_secs(60));
    store.keep_deleting("finished jobs", CLEAN, args![&queue.name, queue.keep_done], interval).await;
}
