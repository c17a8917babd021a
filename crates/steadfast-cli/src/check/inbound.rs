//! What an inbound route does.

use serde_json::json;
use steadfast_proxy::InboundSettings;
use steadfast_store::internal::Dialect;

use super::Finding;
use super::outbound::origins;
use crate::output::spell;

pub(crate) fn what_is_done(route: &InboundSettings) -> String {
    let keys = route.idempotency.as_ref().map_or_else(String::new, |(_, keys)| {
        format!("; a POST or PATCH with an Idempotency-Key is forwarded once, and replayed for {}", spell(keys.ttl))
    });
    format!(
        "nothing is retried here; up to {} requests at once, for up to {} each{keys}",
        route.max_in_flight,
        spell(route.timeout)
    )
}

pub(super) fn finding(route: &InboundSettings, store: Option<Dialect>) -> Finding {
    let keys = route.idempotency.as_ref().map(|(_, keys)| keys);
    let warnings = [
        (
            keys.is_some() && store == Some(Dialect::Sqlite),
            "the store is SQLite, so replicas on other machines do not share its keys",
        ),
        (
            keys.is_some_and(|keys| keys.release_on.iter().any(|&status| status >= 500)),
            "release_on has a 5xx; a handler that writes and then answers with it will write twice",
        ),
    ];
    // A fifth of capacity × timeout, solved for capacity.
    let capacity = (5.0 * f64::from(route.max_in_flight) / route.timeout.as_secs_f64()).ceil();
    Finding {
        table: format!("inbound.{}", route.name),
        lines: vec![
            format!("{} -> {}", route.listen, origins(&route.upstream).join(", ")),
            what_is_done(route),
            format!(
                "max_in_flight protects a service that can do {capacity:.0} requests a second or more, if callers wait the whole timeout"
            ),
        ],
        figures: json!({
            "name": route.name,
            "listen": route.listen,
            "upstream": origins(&route.upstream),
            "worst_attempts": 1,
            "worst_seconds": route.timeout.as_secs_f64(),
            "worst_load": 1,
        }),
        warnings: super::those_that_apply(warnings),
    }
}
