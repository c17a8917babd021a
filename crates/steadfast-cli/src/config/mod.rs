//! The config file, read into types that cannot be wrong.

mod case;
mod expand;
mod inbound;
mod outbound;
mod parts;
mod queue;
mod sink;
mod source;
mod store;
mod table;
mod value;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use steadfast::InvalidSetting;
use steadfast_proxy::{InboundSettings, OutboundSettings};

pub(crate) use self::case::Case;
pub(crate) use self::sink::SinkConfig;
pub(crate) use self::source::Place;
use self::source::Source;
pub(crate) use self::store::StoreSettings;
use self::table::Table;
pub(crate) use self::value::{Size, Statuses, flag};
use crate::exit::Exit;

pub(crate) const DEFAULT_FILE: &str = "steadfast.toml";
pub(crate) const DEFAULT_LISTEN: &str = "127.0.0.1:7070";
pub(crate) const MAX_THREADS: u16 = 1024;
pub(crate) const DEFAULT_ADMIN: &str = "127.0.0.1:7071";

pub(crate) struct Config {
    pub(crate) admin: Option<Placed<Admin>>,
    /// `None` only in a config that has no file and needs no store.
    pub(crate) store: Option<Placed<StoreSettings>>,
    /// 0 is one per core.
    pub(crate) threads: u16,
    pub(crate) drain: Duration,
    pub(crate) queues: Vec<steadfast_queue::Queue>,
    pub(crate) sinks: Vec<SinkConfig>,
    pub(crate) inbound: Vec<Placed<InboundSettings>>,
    pub(crate) outbound: Vec<Placed<OutboundSettings>>,
}

/// A part of the config, and where to point if it cannot start.
#[derive(Clone)]
pub(crate) struct Placed<T> {
    pub(crate) value: T,
    pub(crate) place: Place,
}

pub(crate) struct Admin {
    pub(crate) listen: SocketAddr,
    pub(crate) token: Option<String>,
}

impl Admin {
    pub(crate) fn new(listen: SocketAddr, token: Option<String>) -> Result<Self, InvalidSetting> {
        match &token {
            Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(InvalidSetting::new(
                    "admin_token",
                    "is empty or has a space or a character beyond ASCII; use a long random word",
                ))
            }
            None if !listen.ip().is_loopback() => {
                Err(InvalidSetting::new("admin", "is open to other machines; set an admin_token, or use 127.0.0.1"))
            }
            _ => Ok(Self { listen, token }),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            admin: None,
            store: None,
            threads: 0,
            drain: Duration::from_secs(25),
            queues: Vec::new(),
            sinks: Vec::new(),
            inbound: Vec::new(),
            outbound: Vec::new(),
        }
    }
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self, Exit> {
        let source = Source::read(path, "`steadfast init` writes a file to start from")?;
        let root = source.parse()?;
        let mut top = Table::root(&source, &root);
        let store = store::read(&mut top)?;
        let mut config = Self { admin: read_admin(&mut top)?, store: Some(store.clone()), ..Self::default() };
        top.set("threads", &mut config.threads)?;
        if config.threads > MAX_THREADS {
            return Err(top.error("threads", format!("is over {MAX_THREADS}; use 0 for one per core")));
        }
        top.set("drain", &mut config.drain)?;
        for (name, table) in top.named_tables("queue")? {
            config.queues.push(queue::read(&name, table)?);
        }
        for (name, table) in top.named_tables("outbound")? {
            config.outbound.push(outbound::read(name, table, &config.queues)?);
        }
        for (name, table) in top.named_tables("inbound")? {
            config.inbound.push(inbound::read(name, table)?);
        }
        for (name, table) in top.named_tables("sink")? {
            config.sinks.push(sink::read(name, table, &store, &config.sinks)?);
        }
        top.finish()?;

        config.check_ports()?;
        Ok(config)
    }

    /// As [`load`](Self::load), for a file that must have something to run.
    pub(crate) fn load_to_run(path: &Path) -> Result<Self, Exit> {
        let config = Self::load(path)?;
        if config.outbound.is_empty()
            && config.inbound.is_empty()
            && config.queues.is_empty()
            && config.sinks.is_empty()
        {
            return Err(Exit::usage(format!("{} has nothing to run; add an [outbound.NAME] table", path.display())));
        }
        Ok(config)
    }

    /// The store, if anything in the config needs it.
    pub(crate) fn needed_store(&self) -> Option<&Placed<StoreSettings>> {
        self.store
            .as_ref()
            .filter(|_| !self.queues.is_empty() || self.inbound.iter().any(|route| route.value.idempotency.is_some()))
    }

    fn check_ports(&self) -> Result<(), Exit> {
        let admin = self.admin.iter().map(|admin| (admin.value.listen, &admin.place));
        let inbound = self.inbound.iter().map(|route| (route.value.listen, &route.place));
        let all: Vec<_> =
            admin.chain(inbound).chain(self.outbound.iter().map(|route| (route.value.listen, &route.place))).collect();
        for (index, (address, place)) in all.iter().enumerate() {
            let clashes = |other: &SocketAddr| {
                let same_ip =
                    other.ip() == address.ip() || other.ip().is_unspecified() || address.ip().is_unspecified();
                same_ip && other.port() == address.port() && address.port() != 0
            };
            if let Some((_, first)) = all[..index].iter().find(|(other, _)| clashes(other)) {
                return Err(Exit::usage(format!(
                    "{place} is {address}, which is taken by {first}; give each its own port"
                )));
            }
        }
        Ok(())
    }
}

fn read_admin(top: &mut Table<'_>) -> Result<Option<Placed<Admin>>, Exit> {
    let token = top.get("admin_token")?;
    if top.is_off("admin") {
        return Ok(None);
    }
    let admin = Admin::new(top.get_or("admin", DEFAULT_ADMIN)?, token).map_err(|error| top.invalid(error))?;
    Ok(Some(Placed { value: admin, place: top.place("admin") }))
}
