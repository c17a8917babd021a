//! `[inbound.NAME]`.

use steadfast_proxy::InboundSettings;

use super::Placed;
use super::outbound::{read_tls, read_upstream};
use super::table::Table;
use crate::exit::Exit;

pub(super) fn read(name: String, mut table: Table<'_>) -> Result<Placed<InboundSettings>, Exit> {
    let listen = table.get("listen")?;
    let mut route = InboundSettings::new(name, ([127, 0, 0, 1], 0).into(), read_upstream(&mut table)?);
    route.tls = read_tls(&mut table)?;
    table.set("timeout", &mut route.timeout)?;
    table.set("max_in_flight", &mut route.max_in_flight)?;
    table.set("trust_caller", &mut route.trust_caller)?;
    table.finish()?;
    route.listen = table.required("listen", listen, "\"0.0.0.0:7080\"")?;
    route.validate().map_err(|error| table.invalid(error))?;
    Ok(Placed { value: route, place: table.place("listen") })
}
