//! Describes a named receiver, and checks its URL, headers and secrets.

use http::HeaderMap;
use url::Url;

use super::address::{parse_headers, parse_url};
use super::signature::Secrets;
use crate::queue::{NAME_RULE, is_name};

/// A row of `steadfast_destinations`, as it was written.
#[derive(Default)]
pub struct Destination {
    /// Its name.
    pub name: String,
    /// Its URL.
    pub url: String,
    /// Its signing secrets.
    pub secrets: Option<String>,
    /// Its headers, as a JSON object.
    pub headers: Option<String>,
}

impl Destination {
    pub(crate) fn parse(&self, allow_private: bool) -> Result<(Url, HeaderMap, Secrets), String> {
        let secrets =
            Secrets::parse(self.secrets.as_deref().unwrap_or("")).map_err(|problem| format!("secret {problem}"))?;
        Ok((parse_url(&self.url, allow_private)?, parse_headers(self.headers.as_deref())?, secrets))
    }

    /// Whether it could be sent to by a queue that allows any address.
    pub fn check(&self) -> Result<(), String> {
        if is_name(&self.name) { self.parse(true).map(drop) } else { Err(format!("name {NAME_RULE}")) }
    }
}
