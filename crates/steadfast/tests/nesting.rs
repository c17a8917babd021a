//! Calls inside the attempts of other calls, on a paused clock.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::cell::Cell;
use std::future::{pending, ready};
use std::time::Duration;

use steadfast::*;
use tokio::time::{Instant, sleep};

type Outcome = Result<(), &'static str>;

fn with_timeout(millis: u64) -> Policy {
    Policy::with(|settings| settings.timeout = Duration::from_millis(millis)).unwrap()
}

async fn fail(policy: &Policy) -> Result<(), Error<&'static str>> {
    policy.idempotent(|_| ready(Err("down"))).when(|_| true).await
}

#[tokio::test(start_paused = true)]
async fn of_three_layers_only_the_innermost_retries_whatever_the_middle_one_says() {
    for middle_says in [Verdict::TRANSIENT, Verdict::PERMANENT, Verdict::UNREACHABLE] {
        let [outer, middle, inner] = [(); 3].map(|()| Policy::default());
        let through_middle = |_| middle.idempotent(|_| fail(&inner)).when(|_| middle_says);
        let error = outer.idempotent(through_middle).when(|_| true).await.unwrap_err();
        assert_eq!([&outer, &middle, &inner].map(|policy| policy.snapshot().attempts), [1, 1, 3]);
        assert_eq!((error.stop(), middle.snapshot().holds), (Stop::ToldNotToRetry, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_do_not_multiply_and_are_still_reported_as_timeouts() {
    // The outer timeout, the inner one, and the attempts of each.
    for (outer, inner, attempts) in [(1000, 1000, [3, 3]), (1000, 5000, [3, 3]), (1000, 600, [1, 2])] {
        let (outer, inner) = (with_timeout(outer), with_timeout(inner));
        let hang = |attempt: Attempt| {
            assert!(attempt.time_left() <= Duration::from_secs(1));
            pending::<Outcome>()
        };
        let error = outer.idempotent(|_| inner.idempotent(hang).when(|_| true)).when(|_| false).await.unwrap_err();
        assert_eq!([&outer, &inner].map(|policy| policy.snapshot().attempts), attempts);
        assert!(error.timed_out() && error.last().is_none(), "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_outer_policy_retries_what_the_inner_one_has_not() {
    let single = Policy::with(|settings| settings.attempts = 1).unwrap();
    let outer = Policy::default();
    assert_eq!(outer.idempotent(|_| fail(&single)).when(|_| true).await.unwrap_err().attempts(), 3);

    let (outer, inner) = (Policy::default(), Policy::default());
    let permanent = |_| inner.idempotent(|_| ready(Outcome::Err("conflict"))).when(|_| false);
    assert_eq!(outer.idempotent(permanent).when(|_| true).await.unwrap_err().attempts(), 3);

    let saved_then_own_fault = async |_| {
        let flaky = |it: Attempt| ready(if it.retry_count() == 0 { Err("down") } else { Ok(()) });
        inner.idempotent(flaky).when(|_| true).await.unwrap();
        Outcome::Err("own")
    };
    assert_eq!(outer.idempotent(saved_then_own_fault).when(|_| true).await.unwrap_err().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_inner_call_of_one_attempt_forbids_the_outer_retry_only_if_it_was_told_to_hold_back() {
    let told_to_wait = Verdict::TRANSIENT.after(Duration::from_secs(20));
    for (verdict, is_write, attempts) in
        [(Verdict::TRANSIENT, true, 3), (told_to_wait, false, 1), (Verdict::DONT_RETRY, false, 1)]
    {
        let (outer, inner) = (Policy::default(), Policy::default());
        let call = async |_| match is_write {
            true => inner.at_most_once(|_| ready(Outcome::Err("lost"))).when(|_| verdict).await,
            false => inner.idempotent(|_| ready(Outcome::Err("busy"))).when(|_| verdict).await,
        };
        assert_eq!(outer.accepting_duplicates(call).when(|_| true).await.unwrap_err().attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_call_retries_when_its_timeout_left_the_inner_one_no_time_to() {
    let (outer, inner) = (with_timeout(1000), Policy::default().seeded(1));
    let fail_late = async |_| {
        sleep(Duration::from_millis(999)).await;
        Outcome::Err("down")
    };
    outer.idempotent(|_| inner.idempotent(fail_late).when(|_| true)).when(|_| true).await.unwrap_err();
    assert_eq!([&outer, &inner].map(|policy| policy.snapshot().attempts), [3, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_or_left_behind_after_a_retry_has_had_its_retries() {
    let (outer, middle, inner) = (with_timeout(205), Policy::default(), with_timeout(100));
    let hang = async |inner: Policy| inner.idempotent(|_| pending::<Outcome>()).when(|_| true).await;
    let impatient = |_| {
        let through_middle = middle.idempotent(|_| hang(inner.clone())).when(|_| true);
        tokio::time::timeout(Duration::from_millis(203), through_middle)
    };
    assert_eq!(outer.idempotent(impatient).when(|_| true).await.unwrap_err().attempts(), 1);
    let spawned = |_| tokio::spawn(Context::current().scope(hang(inner.clone())));
    assert_eq!(outer.idempotent(spawned).when(|_| true).await.unwrap_err().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_gives_up_affects_no_call_beside_or_after_it() {
    let (one, other, inner) = (Policy::default(), Policy::default(), Policy::default());
    let (nested, beside) = tokio::join!(one.idempotent(|_| fail(&inner)).when(|_| true), fail(&other));
    assert_eq!([nested.unwrap_err().attempts(), beside.unwrap_err().attempts()], [1, 3]);
    assert_eq!(fail(&one).await.unwrap_err().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_scope_carries_the_attempt_into_a_task_or_detaches_work_from_it() {
    for (context, attempts) in [(Context::current as fn() -> Context, 1), (Context::default, 3)] {
        let (outer, inner) = (Policy::default(), Policy::default());
        let spawn = |_| {
            let inner = inner.clone();
            let task = tokio::spawn(context().scope(async move { fail(&inner).await }));
            async { task.await.unwrap() }
        };
        assert_eq!(outer.idempotent(spawn).when(|_| true).await.unwrap_err().attempts(), attempts);
        let outer = Policy::default();
        let in_place = outer.idempotent(|_| context().scope(fail(&inner))).when(|_| true);
        assert_eq!(in_place.await.unwrap_err().attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_an_attempt_spawns_is_free_of_its_timeout() {
    let (uploads, task) = (with_timeout(20_000), Cell::new(None));
    let upload = |_| async {
        sleep(Duration::from_secs(15)).await;
        Outcome::Ok(())
    };
    let start_upload = async |_| {
        assert_eq!(Context::current().deadline(), Some(Instant::now() + Duration::from_secs(10)));
        let uploads = uploads.clone();
        task.set(Some(tokio::spawn(Context::current().scope(async move { uploads.at_most_once(upload).await }))));
        sleep(Duration::from_millis(5)).await;
        Outcome::Ok(())
    };
    Policy::default().at_most_once(start_upload).await.unwrap();
    task.take().unwrap().await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_is_not_marked_for_a_timeout_that_the_outer_call_recovers_from() {
    let (request, outer, inner) = (Context::new(None), with_timeout(1000), Policy::default());
    let slow_once = |attempt: Attempt| {
        let time = Duration::from_secs(if attempt.retry_count() == 0 { 5 } else { 0 });
        inner
            .at_most_once(move |_| async move {
                sleep(time).await;
                Outcome::Ok(())
            })
            .into_future()
    };
    request.clone().scope(outer.idempotent(slow_once).when(|_| true)).await.unwrap();
    assert!(!request.gave_up());
}
