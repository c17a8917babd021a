//! What a call site can add: a verdict on values, a hook on retries, `&mut` state and a chain of causes.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::future::{pending, ready};
use std::io;
use std::time::Duration;

use steadfast::*;
use tokio::time::Instant;

async fn status_of(statuses: &[u16], attempt: Attempt) -> io::Result<u16> {
    match statuses.get(attempt.retry_count() as usize) {
        Some(&status) => Ok(status),
        None => pending().await,
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_can_be_a_fault_and_the_last_one_is_the_result() {
    for (statuses, result, successes) in [
        (&[503, 503, 200][..], Some(200), 1),
        (&[503, 503, 503], Some(503), 0),
        (&[404], Some(404), 1),
        (&[503], None, 0),
    ] {
        let policy = Policy::default();
        let call = policy.idempotent(|attempt| status_of(statuses, attempt)).when_ok(|&status| status == 503);
        assert_eq!(call.when(|_| true).await.ok(), result, "{statuses:?}");
        assert_eq!(policy.snapshot().successes, successes, "{statuses:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_repeated_only_after_a_value_that_did_no_work() {
    let (policy, start) = (Policy::default(), Instant::now());
    let judge = |&status: &u16| match status {
        429 => Verdict::REFUSED.after(Duration::from_secs(2)),
        500 => Verdict::TRANSIENT,
        _ => Verdict::SUCCESS,
    };
    let mut retried = Vec::new();
    let call = policy.at_most_once(|attempt| status_of(&[429, 500, 200], attempt)).when_ok(judge);
    assert_eq!(call.on_retry(|retry| retried.push(retry.value().copied())).await.unwrap(), 500);
    assert!(retried == [Some(429)] && start.elapsed() >= Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn an_error_is_never_counted_as_a_success() {
    let policy = Policy::default();
    let error = policy.idempotent(|_| ready(Err::<(), _>("no"))).when(|_| Verdict::SUCCESS).await.unwrap_err();
    assert_eq!((error.stop(), policy.snapshot().successes), (Stop::Permanent, 0));
}

#[tokio::test(start_paused = true)]
async fn the_hook_hears_of_each_retry_with_its_delay_and_not_of_the_last_failure() {
    let (mut heard, mut delays, start) = (Vec::new(), Duration::ZERO, Instant::now());
    let fail_then_hang = async |it: Attempt| if it.retry_count() == 1 { pending().await } else { Err::<(), _>("down") };
    let hook = |retry: NextRetry<'_, (), &'static str>| {
        heard.push((retry.attempts(), retry.error().copied()));
        delays += retry.delay();
    };
    Policy::default().idempotent(fail_then_hang).on_retry(hook).when(|_| true).await.unwrap_err();
    assert_eq!(heard, [(1, Some("down")), (2, None)]);
    // Each of the three timers is rounded up to a millisecond.
    assert!(start.elapsed() - Duration::from_secs(10) - delays <= Duration::from_millis(3));
}

#[tokio::test(start_paused = true)]
async fn attempts_borrow_state_in_turn_in_a_spawned_task_even_after_a_timeout() {
    struct Connection(Vec<String>);
    impl Connection {
        async fn send(&mut self, text: &str) -> io::Result<usize> {
            self.0.push(text.into());
            match self.0.len() {
                1 => pending().await,
                2 => Err(io::Error::other("down")),
                sent => Ok(sent),
            }
        }
    }
    async fn talk(policy: &Policy, connection: &mut Connection, text: &str, key: &Key) {
        let read = borrowing(connection, |mut connection, _| async move { connection.send(text).await });
        policy.idempotent(read).when(|_| true).await.unwrap();
        let write = borrowing(connection, |mut connection, attempt: Attempt<&Key>| async move {
            connection.send(attempt.key().as_str()).await
        });
        policy.keyed(key, write).on_retry(|_| ()).when(|error| error.kind() == io::ErrorKind::Other).await.unwrap();
        policy.at_most_once(borrowing(connection, async |mut connection, _| connection.send("b").await)).await.unwrap();
    }
    let task = tokio::spawn(async {
        let mut connection = Connection(Vec::new());
        talk(&Policy::default(), &mut connection, "a", &"k".parse().unwrap()).await;
        connection.0
    });
    assert_eq!(task.await.unwrap(), ["a", "a", "a", "k", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_value_is_dropped_before_the_next_attempt() {
    let permits = tokio::sync::Semaphore::new(1);
    let take = async |attempt: Attempt| permits.acquire().await.map(|permit| (permit, attempt.retry_count()));
    let policy = Policy::default();
    assert_eq!(policy.idempotent(take).when_ok(|(_, count)| *count < 2).when(|_| true).await.unwrap().1, 2);
}

/// Code that knows no more of `E` than this must go on compiling.
fn generic_source<E: std::error::Error>(error: &Error<E>) -> Option<String> {
    use std::error::Error as _;
    error.source().map(ToString::to_string)
}

#[tokio::test(start_paused = true)]
async fn the_last_error_is_the_source_and_one_that_only_prints_still_makes_an_error() {
    let policy = Policy::default();
    let error = policy.idempotent(|_| ready(Err::<(), _>(io::Error::other("down")))).when(|_| true).await.unwrap_err();
    assert!(error.source().unwrap().is::<io::Error>());
    let boxed: Box<dyn std::error::Error> = error.with_source().into();
    assert_eq!(boxed.to_string(), "stopped after 3 attempts because no attempts are left");
    assert_eq!(boxed.source().unwrap().to_string(), "down");

    let text = policy.at_most_once(|_| ready(Err::<(), _>(String::from("down")))).await.unwrap_err();
    assert!(std::error::Error::source(&text).is_none() && text.to_string().ends_with(": down"));
    assert_eq!(generic_source(&policy.at_most_once(|_| ready("".parse::<u8>())).await.unwrap_err()), None);

    let failed = ready(Err::<(), Box<dyn std::error::Error + Send + Sync>>(io::Error::other("down").into()));
    let mut failed = Some(failed);
    let error = policy.at_most_once(|_| failed.take().unwrap()).await.unwrap_err().with_source();
    assert!(std::error::Error::source(&error).unwrap().is::<io::Error>());
}
