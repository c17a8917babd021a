//! Chooses how a queue's jobs are sent, by the scheme of its URL.

use std::sync::Arc;

use futures_util::FutureExt;
use steadfast::InvalidSetting;
use url::Url;

use crate::Queue;
use crate::delivery::Deliver;

pub(crate) const NOWHERE: &str = "the job has no url or destination, and its queue has no url";
pub(crate) const TWO_RECEIVERS: &str = "the job has both a url and a destination; set one";

impl Queue {
    /// Checks the settings of delivery, and builds what they describe.
    #[doc(hidden)]
    pub fn sender(&self) -> Result<Deliver, InvalidSetting> {
        let url = self.url.as_deref().map(Url::parse).transpose();
        let url = url.map_err(|error| {
            InvalidSetting::new("url", format!("is not a URL ({error}); write it as https://example.com/hook"))
        })?;
        match url.as_ref().map_or("http", Url::scheme) {
            #[cfg(feature = "http")]
            "http" | "https" => {
                let sender = Arc::new(crate::webhook::Sender::new(self, url)?);
                Ok(Arc::new(move |delivery| sender.clone().send(delivery).boxed()))
            }
            #[cfg(feature = "smtp")]
            "smtp" | "smtps" if let Some(url) = &url => {
                let sender = Arc::new(crate::email::Sender::new(self, url)?);
                Ok(Arc::new(move |delivery| sender.clone().send(delivery).boxed()))
            }
            _ => Err(InvalidSetting::new(
                "url",
                "has a scheme that this build cannot send to; use http, https, smtp or smtps",
            )),
        }
    }

    /// Shorter than an attempt, so that a receiver that cannot be reached is known to have got nothing.
    pub(crate) fn connect_timeout(&self) -> std::time::Duration {
        self.timeout / 3 * 2
    }
}
