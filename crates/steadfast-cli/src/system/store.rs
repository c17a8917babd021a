//! The store, as a component.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use steadfast_store::internal::Store;
use tokio_util::sync::CancellationToken;

use super::supervisor::Component;
use crate::admin;
use crate::config::{Placed, StoreSettings};
use crate::exit::Exit;
use crate::overview::Overview;

const REPORT_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct StorePart {
    settings: StoreSettings,
    pub(super) store: Store,
    overview: Arc<Overview>,
}

impl StorePart {
    /// The login and the options may change. Another database would strand the accepted jobs and forget the keys.
    pub(super) async fn plan(
        wanted: &Placed<StoreSettings>,
        old: Option<&Arc<Self>>,
        overview: &Arc<Overview>,
    ) -> Result<Arc<Self>, Exit> {
        let location = wanted.value.location.to_string();
        match old {
            Some(old) if old.settings == wanted.value => Ok(old.clone()),
            Some(old) if old.settings.location.to_string() != location => Err(Exit::usage(format!(
                "{} is {location}, but the jobs and keys in use are in {}; that change needs a restart",
                wanted.place, old.settings.location
            ))),
            _ => Ok(Arc::new(Self {
                settings: wanted.value.clone(),
                store: wanted.open().await?,
                overview: overview.clone(),
            })),
        }
    }

    /// Whether a component that was made with `old` can go on as it is.
    pub(super) fn is_same(old: Option<&Arc<Self>>, new: Option<&Arc<Self>>) -> bool {
        old.map(Arc::as_ptr) == new.map(Arc::as_ptr)
    }
}

impl Component for StorePart {
    fn name(&self) -> &str {
        "store"
    }

    fn serves_callers(&self) -> bool {
        false
    }

    /// A job in a queue that this process does not work may have a misspelt name, and would wait for ever.
    fn run(self: Arc<Self>, stop: CancellationToken) -> BoxFuture<'static, Result<(), String>> {
        let reporting = async move {
            loop {
                for (queue, waiting) in admin::undeclared(&self.overview).await {
                    tracing::warn!(target: "steadfast", queue, waiting, "jobs wait in a queue that this process does not declare");
                }
                tokio::time::sleep(REPORT_INTERVAL).await;
            }
        };
        stop.run_until_cancelled_owned(reporting).map(|_: Option<()>| Ok(())).boxed()
    }
}
