//! The other side of a route: its origins, the endpoints that their names resolve to, and the connections there.

pub(crate) mod attempt;
mod connect;
pub(crate) mod connection;
mod endpoint;
pub(crate) mod framing;
pub(crate) mod origin;
mod pool;
mod read_first;
mod resolve;
pub(crate) mod response_body;
pub(crate) mod send_error;
pub(crate) mod settings;
mod socket;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::Request;
use parking_lot::RwLock;
use steadfast::Policy;
use steadfast::internal::EndpointId;
use steadfast_http::Rules;
use steadfast_http::internal::TlsError;
use tokio::time::{Instant, sleep};

use self::connect::Connector;
use self::endpoint::Endpoint;
use self::origin::Origin;
use self::resolve::Freshness;
use self::settings::UpstreamSettings;
use crate::open_files::OpenFiles;
use crate::record::endpoint_name::EndpointName;
use crate::tls_upkeep;

/// How often idle connections are looked at.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The upstream of one version of a route.
pub(crate) struct Upstream {
    pub(crate) settings: UpstreamSettings,
    pub(crate) policy: Policy,
    /// Whether the upstream sees the caller's `Host`, and not its own.
    pub(crate) keeps_host: bool,
    connector: Arc<Connector>,
    /// All versions of the route share these, so a call that waits or retries goes where the route leads by then.
    endpoints: Arc<RwLock<Endpoints>>,
    /// What the origins that are new in this version resolved to when it was made.
    first_addresses: Vec<(Origin, Vec<SocketAddr>)>,
}

#[derive(Default)]
struct Endpoints {
    all: Vec<Arc<Endpoint>>,
    last_id: EndpointId,
}

impl Endpoints {
    /// The endpoint with this id, or another if it has gone in the moment since the policy chose it.
    fn find(&self, id: EndpointId) -> Option<&Arc<Endpoint>> {
        self.all.iter().find(|endpoint| endpoint.id == id).or(self.all.last())
    }
}

impl Upstream {
    /// Looks up the new names. Nothing that it shares with its `predecessor` changes until it takes over.
    pub(crate) async fn new(
        (settings, policy): (UpstreamSettings, Policy),
        keeps_host: bool,
        files: &Arc<OpenFiles>,
        predecessor: Option<&Self>,
    ) -> Result<Self, TlsError> {
        let connector = match predecessor.filter(|old| old.connector.fits(&settings)) {
            Some(old) => old.connector.clone(),
            None => Arc::new(Connector::new(&settings, files.clone())?),
        };
        let is_new = |origin: &&Origin| predecessor.is_none_or(|old| !old.settings.origins.contains(origin));
        let look_up = async |origin: &Origin| (origin.clone(), resolve::addresses(origin).await.unwrap_or_default());
        let first_addresses = join_all(settings.origins.iter().filter(is_new).map(look_up).collect::<Vec<_>>()).await;
        let endpoints = predecessor.map(|old| old.endpoints.clone()).unwrap_or_default();
        Ok(Self { settings, policy, keeps_host, connector, endpoints, first_addresses })
    }

    /// Makes its settings those of the policy and the endpoints that it shares with its predecessors.
    pub(crate) fn take_over(&self) {
        let addresses_of = |origin: &Origin| match self.first_addresses.iter().find(|(new, _)| new == origin) {
            Some((_, addresses)) => addresses.clone(),
            None => self.addresses_of(origin),
        };
        let resolved: Vec<_> = self.settings.origins.iter().map(|origin| (origin, addresses_of(origin))).collect();
        self.set_addresses(&resolved);
        // Last, so that a hold which is turned off first sends its calls to any new upstream.
        self.policy.take_over();
    }

    /// If a request may begin a gRPC stream, how long that may take, which is as long as it may be silent later.
    pub(crate) fn longest_quiet<B>(&self, rules: &Rules, request: &Request<B>) -> Option<Duration> {
        let may_be_stream =
            self.settings.grpc_streams && rules.may_be_grpc_stream(request.uri().path(), request.headers());
        may_be_stream.then(|| self.settings.idle_timeout.max(self.policy.settings().deadline))
    }

    pub(crate) fn endpoint_name(&self, id: EndpointId) -> Option<String> {
        self.endpoints.read().all.iter().find(|endpoint| endpoint.id == id).map(|endpoint| endpoint.name())
    }

    pub(crate) fn recorded_name(&self, id: EndpointId) -> Option<Arc<EndpointName>> {
        self.endpoints.read().find(id).map(|endpoint| endpoint.recorded_name.clone())
    }

    fn endpoint(&self, id: EndpointId) -> Option<Arc<Endpoint>> {
        self.endpoints.read().find(id).cloned()
    }

    pub(crate) fn read_tls_files(&self) {
        self.connector.tls.iter().for_each(|tls| tls.refresh());
    }

    /// Keeps its addresses, its certificates and its idle connections fresh. It never ends.
    pub(crate) async fn keep_up(&self) {
        let names = self.settings.origins.iter().filter(|origin| origin.host.parse::<IpAddr>().is_err());
        let resolving = join_all(names.map(|origin| self.keep_resolving(origin)).collect::<Vec<_>>());
        tokio::join!(resolving, self.keep_sweeping(), tls_upkeep::keep_reading(self.connector.tls.as_ref()));
    }

    async fn keep_sweeping(&self) {
        let files = &self.connector.files;
        loop {
            let shortage = files.next_shortage();
            let endpoints = self.endpoints.read().all.clone();
            endpoints.into_iter().for_each(|endpoint| endpoint.pool.sweep(!files.is_short_for_upstreams()));
            let _ = tokio::time::timeout(SWEEP_INTERVAL, shortage).await;
        }
    }

    /// A name whose lookup fails keeps the addresses that it had.
    async fn keep_resolving(&self, origin: &Origin) {
        let faults = || self.policy.snapshot().endpoints.iter().map(|endpoint| endpoint.faults).sum::<u64>();
        loop {
            let (addresses, looked_up_at, faults_before) = (self.addresses_of(origin), Instant::now(), faults());
            let mut ttl_query = resolve::time_to_live(&origin.host, &addresses).boxed().fuse();
            let mut freshness = Freshness {
                setting: self.settings.resolve,
                has_addresses: !addresses.is_empty(),
                ..Freshness::default()
            };
            while let Some(left) = freshness.interval().checked_sub(looked_up_at.elapsed()) {
                tokio::select! {
                    ttl = &mut ttl_query, if !freshness.is_holding => freshness.ttl = ttl,
                    () = sleep(left.min(resolve::IN_HOLD)) => {}
                }
                (freshness.is_holding, freshness.is_failing) = (self.policy.is_holding(), faults() > faults_before);
            }
            if let Some(addresses) = resolve::addresses(origin).await {
                self.set_addresses(&[(origin, addresses)]);
            }
        }
    }

    fn addresses_of(&self, origin: &Origin) -> Vec<SocketAddr> {
        let all = &self.endpoints.read().all;
        all.iter().filter(|endpoint| endpoint.origin == *origin).filter_map(|endpoint| endpoint.address).collect()
    }

    /// An address that stays keeps its id, and so its breaker and its connections.
    fn set_addresses(&self, resolved: &[(&Origin, Vec<SocketAddr>)]) {
        let Endpoints { all, last_id } = &mut *self.endpoints.write();
        all.retain(|it| self.settings.origins.contains(&it.origin) && Arc::ptr_eq(&it.connector, &self.connector));
        for &(origin, ref addresses) in resolved {
            let wanted = if addresses.is_empty() { vec![None] } else { addresses.iter().copied().map(Some).collect() };
            all.retain(|endpoint| endpoint.origin != *origin || wanted.contains(&endpoint.address));
            for (index, &address) in wanted.iter().enumerate() {
                let other_family =
                    addresses.iter().filter(|other| address.is_some_and(|own| own.is_ipv4() != other.is_ipv4()));
                let fallback = other_family.cycle().nth(index).copied();
                if let Some(known) = all.iter().find(|known| known.origin == *origin && known.address == address) {
                    *known.fallback.write() = fallback;
                    continue;
                }
                *last_id += 1;
                all.push(Arc::new(Endpoint {
                    id: *last_id,
                    origin: origin.clone(),
                    address,
                    fallback: fallback.into(),
                    recorded_name: origin.recorded_name(address.map(|address| address.ip())).into(),
                    connector: self.connector.clone(),
                    pool: Default::default(),
                }));
            }
        }
        self.policy.set_endpoints(&all.iter().map(|endpoint| endpoint.id).collect::<Vec<_>>());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_address_of_a_name_is_an_endpoint_that_keeps_its_state_while_it_stays() {
        let origin: Origin = "http://localhost:81".parse().unwrap();
        let settings = (UpstreamSettings::new(vec![origin.clone()]), Policy::default());
        let upstream = Upstream::new(settings, false, &Arc::default(), None).await.unwrap();
        let resolve_to = |addresses: &[&str]| {
            upstream.set_addresses(&[(&origin, addresses.iter().map(|text| text.parse().unwrap()).collect())]);
            let known = upstream.policy.snapshot().endpoints;
            known.iter().map(|known| upstream.endpoint(known.id).unwrap()).collect::<Vec<_>>()
        };
        let before = resolve_to(&["127.0.0.1:81", "127.0.0.2:81", "127.0.0.2:81"]);
        let after = resolve_to(&["127.0.0.2:81", "[::1]:81"]);
        assert_eq!((before.len(), after.len(), after[0].id), (2, 2, before[1].id));
        assert_eq!(after[1].name(), "http://localhost:81 (::1)");
        assert_eq!(*after[1].fallback.read(), after[0].address);
        assert!(upstream.endpoint_name(before[0].id).is_none());
    }
}
