//! The call site, on a paused clock.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::cell::Cell;
use std::future::{pending, ready};
use std::pin::pin;
use std::task::Waker;
use std::time::Duration;

use steadfast::*;
use tokio::time::{Instant, sleep, timeout};

const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

type Outcome = Result<u32, &'static str>;

#[tokio::test(start_paused = true)]
async fn a_call_borrows_from_its_caller_and_can_be_spawned() {
    async fn reserve(sku: &str, key: &Key, retry: u32) -> Result<String, std::io::Error> {
        if retry < 2 { Err(std::io::Error::other("down")) } else { Ok(format!("{sku} {key}")) }
    }
    fn transient(_: &std::io::Error) -> bool {
        true
    }
    let task = tokio::spawn(async {
        let (policy, sku, key) = (Policy::default(), String::from("hat"), "k1".parse().unwrap());
        policy.idempotent(|_| reserve(&sku, &key, 2)).when(|error| error.kind() == std::io::ErrorKind::Other).await?;
        policy.at_most_once(|_| reserve(&sku, &key, 2)).await?;
        policy.keyed(&key, |attempt| reserve(&sku, attempt.key(), attempt.retry_count())).when(transient).await
    });
    assert_eq!(task.await.unwrap().unwrap(), "hat k1");
}

#[tokio::test(start_paused = true)]
async fn the_error_keeps_the_last_real_error_through_a_timeout() {
    let operation =
        async |attempt: Attempt| if attempt.retry_count() == 0 { Err("down") } else { pending::<Outcome>().await };
    let error = Policy::default().accepting_duplicates(operation).when(|_| true).await.unwrap_err();
    assert_eq!(
        (error.last(), error.attempts(), error.stop(), error.timed_out()),
        (Some(&"down"), 3, Stop::Attempts, true)
    );
    assert_eq!(
        error.to_string(),
        "stopped after 3 attempts because no attempts are left: timed out, and before that: down"
    );
}

#[tokio::test(start_paused = true)]
async fn at_most_once_repeats_only_what_did_no_work() {
    let policy = Policy::default();
    let stopped = |error: Error<_>| (error.attempts(), error.stop());
    let failing = |_| ready(Outcome::Err("down"));
    assert_eq!(policy.at_most_once(failing).await.map_err(stopped), Err((1, Stop::Permanent)));
    assert_eq!(policy.at_most_once(failing).when(|_| true).await.map_err(stopped), Err((1, Stop::UnsafeToRepeat)));
    assert_eq!(
        policy.at_most_once(failing).when(|_| Verdict::REFUSED).await.map_err(stopped),
        Err((3, Stop::Attempts))
    );
    assert_eq!(policy.at_most_once(|_| pending::<Outcome>()).await.map_err(stopped), Err((1, Stop::UnsafeToRepeat)));
}

#[tokio::test(start_paused = true)]
async fn a_least_delay_is_waited_for_only_while_it_fits() {
    let (policy, start) = (Policy::default(), Instant::now());
    let error = policy
        .idempotent(|_| ready(Outcome::Err("busy")))
        .when(|_| Verdict::TRANSIENT.after(secs(20)))
        .await
        .unwrap_err();
    assert_eq!((error.attempts(), error.stop(), start.elapsed().as_secs()), (2, Stop::Deadline, 20));
}

#[tokio::test(start_paused = true)]
async fn clones_share_one_budget_which_successes_fill_and_time_empties() {
    let policy = Policy::default();
    for _ in 0..900 {
        policy.clone().idempotent(|_| ready(Outcome::Ok(1))).when(|_| true).await.unwrap();
    }
    let snapshot = policy.snapshot();
    assert_eq!((snapshot.calls, snapshot.successes, snapshot.budget_left), (900, 900, Some(111)));
    for _ in 0..900 {
        policy.idempotent(|_| ready(Outcome::Ok(1))).when(|_| true).await.unwrap();
    }
    sleep(secs(11)).await;
    assert_eq!(policy.snapshot().budget_left, Some(11));
}

#[tokio::test(start_paused = true)]
async fn a_call_dropped_at_any_moment_frees_its_slot() {
    let policy = Policy::with(|settings| (settings.max_in_flight, settings.breaker) = (1, None)).unwrap();
    let slow_fault = async |_| {
        sleep(Duration::from_millis(30)).await;
        Outcome::Err("down")
    };
    for millis in 0..200 {
        let ended = timeout(Duration::from_millis(millis), policy.idempotent(slow_fault).when(|_| true)).await;
        assert!(!matches!(ended, Ok(Err(error)) if error.stop() == Stop::Overloaded));
    }
    let snapshot = policy.snapshot();
    assert!(snapshot.in_flight == 0 && snapshot.calls == 200 && snapshot.cancelled >= 30);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_panics_does_not_leave_the_breaker_half_open() {
    let policy = Policy::default();
    while policy.snapshot().endpoints[0].breaker == BreakerState::Closed {
        policy.at_most_once(|_| pending::<Outcome>()).await.unwrap_err();
    }
    sleep(secs(1)).await;
    let prober = policy.clone();
    let probe = tokio::spawn(async move { prober.at_most_once(async |_| -> Outcome { panic!("on purpose") }).await });
    assert!(probe.await.unwrap_err().is_panic());
    assert_eq!(policy.at_most_once(|_| ready(Outcome::Ok(1))).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_context_bounds_calls_in_a_spawned_task_and_learns_that_they_gave_up() {
    let (context, start) = (Context::new(Some(Instant::now() + secs(2))), Instant::now());
    let work = async {
        let (policy, started) = (Policy::default(), std::sync::atomic::AtomicU32::new(0));
        for _ in 0..2 {
            let hang = |_| {
                started.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                pending::<Outcome>()
            };
            assert_eq!(policy.idempotent(hang).when(|_| true).await.unwrap_err().stop(), Stop::Deadline);
        }
        started.into_inner()
    };
    let started = context.clone().scope(async { tokio::spawn(Context::current().scope(work)).await }).await.unwrap();
    assert_eq!((started, start.elapsed().as_secs(), context.gave_up()), (1, 2, true));
}

#[tokio::test(start_paused = true)]
async fn the_longest_settings_do_not_overflow() {
    let policy = Policy::with(|settings| {
        (settings.timeout, settings.deadline, settings.backoff.cap) = (Duration::MAX, Duration::MAX, Duration::MAX);
        (settings.attempts, settings.budget, settings.breaker) = (40, None, None);
        settings.backoff.base = Duration::from_nanos(1);
    });
    let fault = async |_| {
        tokio::task::yield_now().await;
        Outcome::Err("down")
    };
    assert_eq!(policy.unwrap().idempotent(fault).when(|_| true).await.unwrap_err().attempts(), 40);
}

#[test]
fn a_call_that_succeeds_allocates_nothing() {
    let (policy, total) = (Policy::default(), Cell::new(0));
    let allocations = allocation_counter::measure(|| {
        for _ in 0..100 {
            let call = pin!(policy.idempotent(|_| ready(Outcome::Ok(1))).when(|_| true));
            total
                .set(total.get() + u32::from(call.poll(&mut std::task::Context::from_waker(Waker::noop())).is_ready()));
        }
    });
    assert_eq!((total.get(), allocations.count_total), (100, 0));
}

#[test]
fn no_call_is_lost_from_the_counters_between_threads() {
    let policy = Policy::default();
    let work = || {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            for n in 0..20_000 {
                let _ = policy.at_most_once(|_| ready(if n % 10 == 0 { Err("no") } else { Outcome::Ok(1) })).await;
            }
        });
    };
    std::thread::scope(|scope| drop([scope.spawn(work), scope.spawn(work)]));
    let snapshot = policy.snapshot();
    assert_eq!((snapshot.calls, snapshot.successes, snapshot.in_flight), (40_000, 36_000, 0));
}

#[cfg(feature = "tower")]
#[tokio::test(start_paused = true)]
async fn the_tower_layer_retries_as_its_safety_allows() {
    use layer::RetryLayer;
    use tower::{Layer, ServiceExt};
    let (service, transient) = (tower::service_fn(|()| ready(Outcome::Err("down"))), |_: &&str| true);
    for (layer, attempts) in [
        (RetryLayer::idempotent(Policy::default(), transient), 3),
        (RetryLayer::at_most_once(Policy::default(), transient), 1),
    ] {
        assert_eq!(layer.layer(service).oneshot(()).await.unwrap_err().attempts(), attempts);
    }
}

#[tokio::test]
async fn an_attempt_that_is_always_busy_still_times_out_and_an_ended_call_stays_ended() {
    let policy = Policy::with(|settings| settings.timeout = Duration::from_millis(10)).unwrap();
    let busy = async |_| -> Outcome {
        loop {
            tokio::task::consume_budget().await;
        }
    };
    let mut call = pin!(policy.at_most_once(busy).into_future());
    assert!(call.as_mut().await.unwrap_err().timed_out());
    assert!(timeout(Duration::from_millis(50), call).await.is_err());
    assert_eq!(policy.snapshot().attempts, 1);
}
