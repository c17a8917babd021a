//! What an inbound route does.

use serde_json::json;
use steadfast_proxy::InboundSettings;

use super::Finding;
use super::outbound::origins;
use crate::output::spell;

pub(crate) fn what_is_done(route: &InboundSettings) -> String {
    format!(
        "nothing is retried here; up to {} requests at once, for up to {} each",
        route.max_in_flight,
        spell(route.timeout)
    )
}

pub(super) fn finding(route: &InboundSettings) -> Finding {
    // A fifth of capacity × timeout, solved for capacity.
    let capacity = 5.0 * f64::from(route.max_in_flight) / route.timeout.as_secs_f64();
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
        warnings: Vec::new(),
    }
}
