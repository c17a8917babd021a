//! Clients, the hops between them and the service, and the calls under way. It does the waiting that the driver does
//! in a real process, and like the driver it decides nothing.

use std::time::Duration;

use slab::Slab;
use steadfast::internal::{Call, Dependency, InFlight, Next, Rng, Safety, Ticket, Time, keep_a_tenth};
use steadfast::{Settings, Verdict};

use crate::agenda::Agenda;
use crate::measure::Measure;
use crate::service::Service;
use crate::{Scenario, Strategy};

/// A call's place among those under way, and the number of one attempt. A place is used again, and a number is not.
type AttemptId = (usize, u64);

enum Event {
    Arrival,
    Retry(usize),
    /// With no verdict, the attempt has timed out.
    End(AttemptId, Option<Verdict>),
}

struct UnderWay {
    call: Call,
    attempt: Option<(u64, Ticket)>,
    began: Time,
    caller: usize,
    /// From 1.
    hop: u32,
    /// The attempt of the hop above that it was made for.
    made_for: Option<AttemptId>,
}

struct Network<'a> {
    strategy: Strategy,
    settings: Settings,
    hops: u32,
    /// The clients, and then one caller for each further hop.
    callers: Vec<(Dependency, InFlight)>,
    clients: usize,
    calls: Slab<UnderWay>,
    service: Service<'a>,
    agenda: Agenda<Event>,
    measure: Measure,
}

/// Runs one strategy. `progress` is told the share that is done.
pub(crate) fn run(scenario: &Scenario, strategy: Strategy, hops: u32, progress: &mut dyn FnMut(f64)) -> Measure {
    // Arrivals have a source of their own, so that every strategy meets the same ones.
    let (mut rng, settings) = (Rng::with_seed(scenario.seed), strategy.settings(&scenario.settings));
    let (mut arrivals, endpoints) = (rng.fork(), Vec::from_iter(0..scenario.endpoints.into()));
    let service = Service::new(scenario, scenario.guard.filter(|_| strategy == Strategy::Steadfast), rng.fork());
    let caller = |_| {
        let rules = Dependency::new(settings.clone(), rng.fork());
        (rules, InFlight::new(settings.max_in_flight))
    };
    let mut callers: Vec<_> = (0..scenario.clients + hops - 1).map(caller).collect();
    let clients = scenario.clients as usize;
    let above_service = if hops == 1 { 0 } else { callers.len() - 1 };
    callers[above_service..].iter_mut().for_each(|(rules, _)| rules.set_endpoints(&endpoints));
    let (calls, agenda, measure) = (Slab::new(), Agenda::new(), Measure::new(scenario));
    let mut network = Network { strategy, settings, hops, callers, clients, calls, service, agenda, measure };

    let mut plan_arrival = |agenda: &mut Agenda<Event>, now: Time| {
        let gap = Duration::try_from_secs_f64(-(1.0 - arrivals.f64()).ln() / scenario.rate).unwrap_or(Duration::MAX);
        if now + gap < Time::ZERO + scenario.duration {
            agenda.add_soon(now + gap, Event::Arrival);
        }
    };
    (0..scenario.first_calls() as usize).for_each(|client| network.begin(Time::ZERO, client, 1, None));
    plan_arrival(&mut network.agenda, Time::ZERO);
    let (mut arrived, mut events) = (0, 0_u64);
    while let Some((now, event)) = network.agenda.next() {
        events += 1;
        if events % 16_384 == 0 {
            progress(network.measure.calls as f64 / scenario.calls());
        }
        match event {
            Event::Arrival => {
                network.begin(now, arrived % clients, 1, None);
                plan_arrival(&mut network.agenda, now);
                arrived += 1;
            }
            Event::Retry(place) => network.attempt(now, place),
            Event::End(id, verdict) => network.judge(now, id, verdict),
        }
    }
    network.measure
}

impl Network<'_> {
    /// Begins a call, perhaps for an attempt that expires at the time given.
    fn begin(&mut self, now: Time, caller: usize, hop: u32, above: Option<(AttemptId, Time)>) {
        let told = above.filter(|_| self.strategy == Strategy::Steadfast);
        let deadline = told.map_or(Time::NEVER, |(_, expiry)| now + keep_a_tenth(expiry.since(now)));
        let (call, made_for) = (Call::new(&self.settings, now, deadline), above.map(|(id, _)| id));
        let under_way = UnderWay { call, attempt: None, began: now, caller, hop, made_for };
        if self.callers[caller].1.enter() {
            let place = self.calls.insert(under_way);
            self.attempt(now, place);
        } else {
            self.report(now, &under_way, false);
        }
    }

    fn attempt(&mut self, now: Time, place: usize) {
        let it = &mut self.calls[place];
        let Ok(ticket) = self.callers[it.caller].0.admit(&mut it.call, now) else { return self.end(now, place, false) };
        self.measure.attempts += 1;
        let (id, hop, endpoint) = ((place, self.measure.attempts), it.hop, ticket.endpoint);
        let (expiry, retry_count) = (it.call.expiry(&ticket, &self.settings), it.call.attempts() - 1);
        it.attempt = Some((id.1, ticket));
        if hop < self.hops {
            self.agenda.add(expiry, Event::End(id, None));
            return self.begin(now, self.clients + hop as usize - 1, hop + 1, Some((id, expiry)));
        }
        self.measure.request(now);
        let (answered, verdict) = self.service.request(now, endpoint, retry_count);
        self.agenda.add(answered.min(expiry), Event::End(id, (answered <= expiry).then_some(verdict)));
    }

    fn judge(&mut self, now: Time, (place, number): AttemptId, verdict: Option<Verdict>) {
        let Some(it) = self.calls.get_mut(place) else { return };
        let Some((_, ticket)) = it.attempt.take_if(|(current, _)| *current == number) else { return };
        let rules = &mut self.callers[it.caller].0;
        let next = match verdict {
            Some(verdict) => rules.judge(&mut it.call, ticket, verdict, Safety::Repeatable, now),
            None => rules.time_out(&mut it.call, ticket, Verdict::TRANSIENT, Safety::Repeatable, now),
        };
        match next {
            Next::Retry(drawn) => {
                let delay = self.strategy.plain_delay(&self.settings.backoff, it.call.attempts() - 1).unwrap_or(drawn);
                match now + delay < it.call.deadline() {
                    true => self.agenda.add(now + delay, Event::Retry(place)),
                    false => self.end(now, place, false),
                }
            }
            next => self.end(now, place, next == Next::Done),
        }
    }

    fn end(&mut self, now: Time, place: usize, succeeded: bool) {
        let it = self.calls.remove(place);
        self.callers[it.caller].1.leave();
        self.report(now, &it, succeeded);
    }

    fn report(&mut self, now: Time, it: &UnderWay, succeeded: bool) {
        let Some(above) = it.made_for else { return self.measure.call(it.began, now, it.call.attempts(), succeeded) };
        let failure = if self.strategy == Strategy::Steadfast { Verdict::DONT_RETRY } else { Verdict::TRANSIENT };
        self.agenda.add(now, Event::End(above, Some(if succeeded { Verdict::SUCCESS } else { failure })));
    }
}
