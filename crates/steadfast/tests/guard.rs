//! A guard's rules in front of modelled services, on virtual time with seeded randomness.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::time::Duration;

use steadfast::internal::{GuardRules, GuardSize, Place, Progress, Rng, Time, Visit};

/// An inbound route's timeout, in seconds, as are all times here.
const TIMEOUT: f64 = 30.0;

fn at(seconds: f64) -> Time {
    Time::ZERO + Duration::from_secs_f64(seconds)
}

fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -(1.0 - rng.f64()).ln() * mean
}

/// Callers that arrive at random, and a service whose workers take requests in order and never drop one.
struct Case<'a> {
    size: GuardSize,
    seconds: f64,
    /// Calls a second at each moment.
    rate: &'a dyn Fn(f64) -> f64,
    patience: &'a dyn Fn(&mut Rng) -> f64,
    workers: usize,
    /// A worker's time for a request that it takes at this moment. With none, the request hangs and needs no worker.
    work: &'a dyn Fn(f64, &mut Rng) -> Option<f64>,
    /// The share of requests that are answered at once, as from a cache.
    cached: f64,
    /// The share of requests that are long polls: they need no worker, and their callers wait for the route's timeout.
    long_polls: f64,
}

const CASE: Case<'static> = Case {
    size: GuardSize::Automatic,
    seconds: 20.0,
    rate: &|_| 500.0,
    patience: &|_| 1.0,
    workers: 100_000,
    work: &|_, _| Some(0.02),
    cached: 0.0,
    long_polls: 0.0,
};

#[derive(Default)]
struct Outcome {
    /// When each call that was answered in time got its answer.
    served: Vec<f64>,
    /// When each rejection was made.
    rejected: Vec<f64>,
    gave_up: usize,
    most_at_service: usize,
}

impl Outcome {
    fn goodput(&self, from: f64, to: f64) -> f64 {
        self.served.iter().filter(|&time| (from..to).contains(time)).count() as f64 / (to - from)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival,
    Answered(Place),
    CallerLeft(Place),
    TimedOut(Place),
}

fn run(case: &Case<'_>, seed: u64) -> Outcome {
    let (mut rng, mut guard, mut outcome) = (Rng::with_seed(seed), GuardRules::new(case.size), Outcome::default());
    let mut events = BinaryHeap::from([Reverse((at(0.0), Event::Arrival))]);
    let mut free_at = BinaryHeap::from(vec![Reverse(Time::ZERO); case.workers]);
    let (mut visits, mut at_service) = (BTreeMap::<Place, (Visit, bool)>::new(), 0);
    let mut long_polls = BTreeSet::new();
    while let Some(Reverse((now, event))) = events.pop() {
        let (seconds, mut to_ask) = (now.since(Time::ZERO).as_secs_f64(), Vec::new());
        match event {
            Event::Arrival if seconds >= case.seconds => {}
            Event::Arrival => {
                events.push(Reverse((at(seconds + exponential(&mut rng, 1.0 / (case.rate)(seconds))), Event::Arrival)));
                match guard.arrive(0, now) {
                    Ok(visit) => {
                        let place = visit.place();
                        if rng.f64() < case.long_polls {
                            long_polls.insert(place);
                        } else {
                            events.push(Reverse((at(seconds + (case.patience)(&mut rng)), Event::CallerLeft(place))));
                        }
                        visits.insert(place, (visit, false));
                        to_ask.push(place);
                    }
                    Err(_) => outcome.rejected.push(seconds),
                }
            }
            Event::CallerLeft(place) => {
                let Some((visit, has_left)) = visits.get_mut(&place) else { continue };
                (*has_left, outcome.gave_up) = (true, outcome.gave_up + 1);
                guard.caller_left(visit, now);
                if !visit.is_with_the_service() {
                    guard.leave(&mut visits.remove(&place).unwrap().0, || now);
                }
            }
            Event::Answered(place) | Event::TimedOut(place) => {
                let Some((mut visit, has_left)) = visits.remove(&place) else { continue };
                if event == Event::Answered(place) {
                    guard.answered(&mut visit, now);
                    outcome.served.extend((!has_left).then_some(seconds));
                }
                guard.leave(&mut visit, || now);
                at_service -= 1;
            }
        }
        for place in guard.woken().into_iter().chain(to_ask) {
            let Some((visit, _)) = visits.get_mut(&place) else { continue };
            match guard.progress(visit) {
                Progress::Waiting => {}
                Progress::Rejected(_) => outcome.rejected.extend(visits.remove(&place).map(|_| seconds)),
                Progress::Admitted => {
                    at_service += 1;
                    outcome.most_at_service = outcome.most_at_service.max(at_service);
                    events.push(Reverse((at(seconds + TIMEOUT), Event::TimedOut(place))));
                    let start = free_at.peek().unwrap().0.max(now);
                    if long_polls.contains(&place) {
                        continue;
                    } else if rng.f64() < case.cached {
                        events.push(Reverse((at(seconds + 0.001), Event::Answered(place))));
                    } else if let Some(work) = (case.work)(start.since(Time::ZERO).as_secs_f64(), &mut rng) {
                        let end = start + Duration::from_secs_f64(work);
                        *free_at.peek_mut().unwrap() = Reverse(end);
                        events.push(Reverse((end, Event::Answered(place))));
                    }
                }
            }
        }
    }
    assert_eq!((guard.in_flight(), guard.waiting(), visits.len()), (0, 0, 0), "a slot has leaked");
    outcome
}

fn runs<'a>(case: &'a Case<'a>) -> impl Iterator<Item = Outcome> + 'a {
    (0..3).map(|seed| run(case, seed))
}

#[test]
fn under_overload_from_cold_goodput_stays_near_capacity() {
    for (capacity, workers) in [(50.0, 1), (50.0, 10), (500.0, 1), (500.0, 100)] {
        for (overload, spread) in [(1.5, 0.0), (3.0, 0.0), (10.0, 0.0), (3.0, 0.5), (10.0, 0.5)] {
            let mean = workers as f64 / capacity;
            let work = |_, rng: &mut Rng| Some(mean * (1.0 - spread) + exponential(rng, mean * spread));
            for outcome in runs(&Case { seconds: 30.0, rate: &|_| capacity * overload, workers, work: &work, ..CASE }) {
                let (whole, settled) = (outcome.goodput(0.0, 30.0) / capacity, outcome.goodput(10.0, 30.0) / capacity);
                let case = format!("{capacity}/s on {workers} workers, at {overload} times that with spread {spread}");
                assert!(whole >= 0.8 && settled >= 0.95, "{case}: {whole}, and {settled} once settled");
            }
        }
    }
}

#[test]
fn a_service_that_needs_much_of_its_callers_patience_is_still_used_under_overload() {
    for (latency, share) in [(0.4, 0.9), (0.6, 0.6)] {
        let case =
            Case { seconds: 60.0, rate: &|_| 100.0 / latency * 3.0, workers: 100, work: &|_, _| Some(latency), ..CASE };
        for outcome in runs(&case) {
            assert!(outcome.goodput(10.0, 60.0) >= share * 100.0 / latency);
        }
    }
}

#[test]
fn hanging_requests_cached_answers_and_long_polls_do_not_stop_it_from_sizing_itself() {
    let hanging = |_, rng: &mut Rng| (rng.f64() >= 0.1).then_some(0.02);
    let cases = [
        ("a tenth hangs", Case { work: &hanging, ..CASE }),
        ("a tenth is cached", Case { cached: 0.1, ..CASE }),
        ("a tenth is long polls", Case { long_polls: 0.1, ..CASE }),
    ];
    for (name, case) in cases {
        for rate in [600.0, 2000.0] {
            for outcome in runs(&Case { seconds: 60.0, rate: &|_| rate, workers: 4, ..case }) {
                let goodput = outcome.goodput(10.0, 60.0) / 200.0;
                assert!((0.8..1.2).contains(&goodput), "{name} at {rate}/s: {goodput}");
            }
        }
    }
}

/// Admits a request every 2 ms for so many seconds, and answers each after the latency.
fn serve_steadily(guard: &mut GuardRules, from: f64, seconds: f64, latency: f64) -> Vec<Visit> {
    let mut visits = VecDeque::<(f64, Visit)>::new();
    for step in 0..(seconds * 500.0) as u32 {
        let now = from + f64::from(step) * 0.002;
        while let Some((_, mut visit)) = visits.pop_front_if(|(arrived, _)| *arrived + latency <= now) {
            guard.answered(&mut visit, at(now));
            guard.leave(&mut visit, || at(now));
        }
        visits.push_back((now, guard.arrive(0, at(now)).unwrap()));
    }
    visits.into_iter().map(|(_, visit)| visit).collect()
}

#[test]
fn callers_that_lose_their_connection_together_are_no_sign_of_overload() {
    let mut guard = GuardRules::new(GuardSize::Automatic);
    for mut visit in serve_steadily(&mut guard, 0.0, 2.0, 0.02) {
        guard.leave(&mut visit, || at(2.0));
    }
    for mut visit in serve_steadily(&mut guard, 2.0, 2.0, 0.2) {
        guard.caller_left(&mut visit, at(4.0));
    }
    serve_steadily(&mut guard, 4.0, 1.0, 0.2);
    assert_eq!(guard.limit(at(5.0)), GuardSize::CEILING);
}

#[test]
fn requests_that_came_during_a_hold_and_hang_do_not_keep_the_guard_full() {
    let mut guard = GuardRules::new(GuardSize::Automatic);
    let mut hanging = Vec::from_iter((0..1500).map(|_| guard.arrive(10_000, at(0.0)).unwrap()));
    hanging.iter_mut().for_each(|visit| guard.caller_left(visit, at(3.0)));
    serve_steadily(&mut guard, 4.0, 1.0, 0.0);
    assert_eq!(guard.in_flight(), 1);
}

#[test]
fn no_order_of_events_leaks_a_slot() {
    let mut waited = 0;
    for seed in 0..20 {
        let (mut rng, mut guard) = (Rng::with_seed(seed), GuardRules::new(GuardSize::Automatic));
        let (mut visits, mut unanswered) = (BTreeMap::new(), VecDeque::new());
        for step in 0..5000 {
            let now = at(f64::from(step) * 0.001);
            if let Ok(visit) = guard.arrive(if rng.f64() < 0.02 { 100 } else { 0 }, now) {
                waited += u32::from(visit.is_waiting());
                unanswered.push_back(step);
                visits.insert(step, visit);
            }
            // The service answers in order, at a tenth of the rate of arrivals.
            if step % 10 == 0
                && let Some(visit) = unanswered.pop_front().and_then(|oldest| visits.get_mut(&oldest))
            {
                guard.progress(visit);
                guard.answered(visit, now);
            }
            match (visits.get_mut(&rng.u32(..=step)), rng.bool()) {
                (Some(visit), true) => guard.caller_left(visit, now),
                (Some(visit), false) if step > 2000 => guard.leave(visit, || now),
                _ => {}
            }
        }
        visits.values_mut().for_each(|visit| guard.leave(visit, || at(5.0)));
        assert_eq!((guard.in_flight(), guard.waiting()), (0, 0), "seed {seed}");
    }
    assert!(waited > 0);
}

#[test]
fn nobody_is_turned_away_from_a_service_that_is_not_overloaded() {
    let jump = |time, _: &mut Rng| Some(if time < 5.0 { 0.02 } else { 0.6 });
    let ramp = |time: f64, _: &mut Rng| Some(0.02 + 0.78 * ((time - 5.0) / 2.0).clamp(0.0, 1.0));
    let spread = |time, rng: &mut Rng| Some(if time < 5.0 { 0.02 } else { 0.3 + 0.6 * rng.f64() });
    let hanging = |_, rng: &mut Rng| (rng.f64() >= 0.1).then_some(0.02);
    let slow_and_hanging = |time, rng: &mut Rng| jump(time, rng).filter(|_| rng.f64() >= 0.1);
    let a_tenth_impatient = |rng: &mut Rng| if rng.f64() < 0.1 { 0.05 } else { 1.0 };
    let cases = [
        ("slow from the start", Case { work: &|_, _| Some(0.8), ..CASE }, 0.0),
        ("slower than its callers", Case { work: &|_, _| Some(1.5), ..CASE }, 1.0),
        ("a jump in latency", Case { work: &jump, ..CASE }, 0.0),
        ("a rise in latency", Case { work: &ramp, ..CASE }, 0.0),
        ("a jump to uneven latency", Case { work: &spread, ..CASE }, 0.005),
        ("slow, with some impatient callers", Case { work: &jump, patience: &a_tenth_impatient, ..CASE }, 0.13),
        ("a tenth hangs", Case { seconds: 70.0, work: &hanging, ..CASE }, 0.13),
        ("slow, and a tenth hangs", Case { seconds: 70.0, work: &slow_and_hanging, ..CASE }, 0.13),
    ];
    for (name, case, share_that_gives_up) in cases {
        for rate in [20.0, 100.0, 500.0] {
            for outcome in runs(&Case { rate: &|_| rate, ..case }) {
                let calls = (outcome.gave_up + outcome.served.len()) as f64;
                assert_eq!(outcome.rejected.len(), 0, "{name} at {rate}/s");
                assert!(
                    outcome.gave_up as f64 <= calls * share_that_gives_up,
                    "{name} at {rate}/s: {}",
                    outcome.gave_up
                );
            }
        }
    }
}

#[test]
fn a_jump_to_uneven_latency_is_seldom_taken_for_a_queue() {
    let work = |time, rng: &mut Rng| Some(if time < 1.0 { 0.02 } else { 0.3 + 0.6 * rng.f64() });
    let outcomes: Vec<_> =
        (0..200).map(|seed| run(&Case { seconds: 4.0, workers: 1000, work: &work, ..CASE }, seed)).collect();
    assert!(outcomes.iter().filter(|outcome| !outcome.rejected.is_empty()).count() <= 1);
    assert!(outcomes.iter().filter(|outcome| outcome.gave_up > 0).count() <= 4);
}

#[test]
fn a_burst_that_callers_wait_out_is_served_whole() {
    for (times, length, patience) in [(50.0, 0.01, 1.0), (3.0, 0.3, 1.0), (10.0, 0.15, 5.0), (2.0, 1.5, 5.0)] {
        let rate = |time| if (5.0..5.0 + length).contains(&time) { 500.0 * times } else { 200.0 };
        for outcome in runs(&Case { seconds: 12.0, rate: &rate, patience: &|_| patience, workers: 10, ..CASE }) {
            assert_eq!((outcome.rejected.len(), outcome.gave_up), (0, 0), "{times}x for {length} s");
        }
    }
}

#[test]
fn rejections_end_soon_after_their_cause_does() {
    let overload = |time| if (5.0..15.0).contains(&time) { 2500.0 } else { 400.0 };
    let slow_after_overload = |time, _: &mut Rng| Some(if time < 5.0 { 0.02 } else { 0.6 });
    let black_hole = |time, _: &mut Rng| (!(5.0..15.0).contains(&time)).then_some(0.02);
    let dip = |time, _: &mut Rng| Some(if (5.0..15.0).contains(&time) { 0.2 } else { 0.02 });
    let cases = [
        ("overload", Case { rate: &overload, workers: 10, ..CASE }, 16.0),
        ("a dip in capacity", Case { rate: &|_| 400.0, workers: 10, work: &dip, ..CASE }, 16.5),
        ("slow and overloaded", Case { rate: &overload, workers: 400, work: &slow_after_overload, ..CASE }, 18.0),
        ("all requests hang", Case { work: &black_hole, ..CASE }, 17.0),
    ];
    for (name, case, over_by) in cases {
        for outcome in runs(&Case { seconds: 25.0, ..case }) {
            assert!(
                outcome.rejected.last().is_some_and(|&last| last < over_by),
                "{name}: {:?}",
                outcome.rejected.last()
            );
        }
    }
}

#[test]
fn a_fixed_limit_counts_the_requests_whose_callers_have_left() {
    let case = Case { size: GuardSize::Fixed(10), patience: &|_| 0.1, work: &|_, _| Some(2.0), ..CASE };
    assert!(runs(&case).all(|outcome| outcome.most_at_service == 10));
}
