//! Deletes finished jobs once they have been kept for long enough, and what only they needed.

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

const CLEAN_EVENTS: Sql = sql!(
    "DELETE FROM steadfast_outbox WHERE id" ["IN (", "= ANY (ARRAY ("]
        "SELECT id FROM steadfast_outbox AS event WHERE state = 'fanned_out' AND queue = $1 AND due_at <=" now "- $2
           AND NOT EXISTS (SELECT 1 FROM steadfast_outbox WHERE event_id = event.id)
         ORDER BY due_at LIMIT $3" [")", "FOR UPDATE SKIP LOCKED))"]
    "RETURNING 1"
);

const CLEAN_ACTIVITY: Sql = sql!(
    "DELETE FROM steadfast_destination_activity WHERE name IN (
         SELECT name FROM steadfast_destination_activity AS activity
         WHERE NOT EXISTS (SELECT 1 FROM steadfast_destinations WHERE name = activity.name) LIMIT $1)
     RETURNING 1"
);

const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn keep_clean(store: &Store, queue: &Queue) {
    let interval = queue.keep_done.clamp(Duration::from_secs(1), LONGEST_INTERVAL);
    tokio::join!(
        store.keep_deleting("finished jobs", CLEAN, args![&queue.name, queue.keep_done], interval),
        store.keep_deleting("finished events", CLEAN_EVENTS, args![&queue.name, queue.keep_done], interval),
        store.keep_deleting("the figures of removed destinations", CLEAN_ACTIVITY, args![], LONGEST_INTERVAL),
    );
}
