//! Jobs as JSON, for the commands, the admin routes and the dashboard.

use std::time::SystemTime;

use serde_json::{Value, json};
use steadfast_queue::{JobDetails, JobSummary, Page, PastAttempt};

/// `next` is the `after` of the next page, if there is one. Ids are strings, since JavaScript cannot hold them all.
pub(crate) fn page(page: &Page) -> Value {
    json!({ "jobs": Value::from_iter(page.jobs.iter().map(summary)), "next": page.next.map(|id| id.to_string()) })
}

pub(crate) fn details(job: &JobDetails) -> Value {
    let attempt = |it: &PastAttempt| json!({ "ended_at": time(it.ended_at), "status": it.status, "answer": it.answer });
    let mut fields = summary(&job.summary);
    fields["payload"] = String::from_utf8_lossy(&job.payload_start).into();
    fields["attempts"] = job.history.iter().map(attempt).collect();
    fields
}

fn summary(job: &JobSummary) -> Value {
    json!({
        "id": job.id.to_string(),
        "queue": job.queue,
        "state": job.state,
        "held_back": job.held_back,
        "attempt_count": job.attempts,
        "status": job.status,
        "reason": job.reason,
        "key": job.key,
        "url": job.url,
        "destination": job.destination,
        "ordering_key": job.ordering_key,
        "content_type": job.content_type,
        "created_at": time(job.created_at),
        "due_at": job.due_at.and_then(time),
        "ended_at": job.ended_at.and_then(time),
    })
}

fn time(time: SystemTime) -> Option<String> {
    jiff::Timestamp::try_from(time).ok().map(|time| time.to_string())
}
