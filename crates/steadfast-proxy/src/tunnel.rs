//! A WebSocket, once both sides have switched protocols.

use std::sync::Arc;
use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use crate::watchdog::Activity;

/// Copies bytes both ways until both sides have closed, or neither has sent for `idle_timeout`.
pub(crate) async fn tunnel(caller: OnUpgrade, upstream: OnUpgrade, activity: Arc<Activity>, idle_timeout: Duration) {
    let copy = async {
        if let Ok((caller, upstream)) = tokio::try_join!(caller, upstream) {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(upstream)).await;
        }
    };
    tokio::select! {
        () = copy => {}
        () = activity.silent_for(idle_timeout) => {}
    }
}
