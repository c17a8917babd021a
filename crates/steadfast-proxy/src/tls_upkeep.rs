//! Reads the TLS files of a listener or of an upstream again and again, off the threads that serve.

use std::sync::Arc;
use std::time::Duration;

use steadfast_http::internal::TlsWatch;

const INTERVAL: Duration = Duration::from_secs(1);

/// It never ends, unless there is no TLS.
pub(crate) async fn keep_reading<T: Clone + Send + Sync + 'static>(tls: Option<&Arc<TlsWatch<T>>>) {
    while let Some(tls) = tls.cloned() {
        tokio::time::sleep(INTERVAL).await;
        let _ = tokio::task::spawn_blocking(move || tls.refresh()).await;
    }
}
