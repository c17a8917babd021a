//! Rotates a destination's secrets. An old secret stays in the `secrets` column beside the new one, where every release
//! looks for it, and `secret_expiries` says when it stops signing.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::delivery::signature::list_items;

/// The secrets that sign at one moment, each with the Unix millisecond at which it expires, if it does.
#[derive(Default)]
pub(crate) struct Keyring(Vec<(String, Option<i64>)>);

impl Keyring {
    /// Reads the two columns. If SQL has left only expired secrets, they go on signing, since otherwise none would.
    pub(crate) fn at(secrets: &str, expiries: Option<&str>, now: i64) -> Self {
        let expiries: BTreeMap<String, i64> =
            expiries.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let all = list_items(secrets).map(|secret| (secret.to_owned(), expiries.get(secret).copied()));
        let in_force = Vec::from_iter(all.filter(|(_, expiry)| expiry.is_none_or(|expiry| now < expiry)));
        if in_force.is_empty() { Self::of(list_items(secrets)) } else { Self(in_force) }
    }

    /// Secrets that do not expire.
    pub(crate) fn of<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        Self(secrets.into_iter().map(|secret| (secret.into(), None)).collect())
    }

    /// Adds a secret, and has the others expire by `deadline`. A repeat changes nothing, and so is safe.
    pub(crate) fn rotate(&mut self, secret: &str, deadline: i64, now: i64) {
        self.0.retain(|(old, _)| old != secret && now < deadline);
        self.0.iter_mut().for_each(|(_, expiry)| *expiry = Some(expiry.map_or(deadline, |it| it.min(deadline))));
        self.0.insert(0, (secret.into(), None));
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    /// Whether this is a secret that has not been rotated out.
    pub(crate) fn is_current(&self, secret: &str) -> bool {
        self.0.iter().any(|(own, expiry)| own == secret && expiry.is_none())
    }

    pub(crate) fn last_expiry(&self) -> Option<i64> {
        self.0.iter().filter_map(|(_, expiry)| *expiry).max()
    }

    /// The `secrets` column.
    pub(crate) fn secrets(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| Vec::from_iter(self.0.iter().map(|(secret, _)| secret.as_str())).join(" "))
    }

    /// The `secret_expiries` column.
    pub(crate) fn expiries(&self) -> Option<String> {
        let expiries = BTreeMap::from_iter(self.0.iter().filter_map(|(secret, expiry)| Some((secret, (*expiry)?))));
        (!expiries.is_empty()).then(|| serde_json::json!(expiries).to_string())
    }
}

/// A new secret, from the system's random source.
pub(crate) fn generate_secret() -> Result<String, String> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|error| format!("cannot make a secret ({error}); give one"))?;
    Ok(format!("whsec_{}", BASE64_STANDARD.encode(key)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signing_at(keyring: &Keyring, now: i64) -> String {
        Keyring::at(&keyring.secrets().unwrap(), keyring.expiries().as_deref(), now).secrets().unwrap()
    }

    #[test]
    fn each_old_secret_signs_until_its_own_deadline() {
        let mut keyring = Keyring::of(["a"]);
        keyring.rotate("b", 100, 0);
        keyring.rotate("c", 150, 50);
        keyring.rotate("c", 160, 60);
        assert_eq!([99, 100, 150].map(|now| signing_at(&keyring, now)), ["c b a", "c b", "c"]);
        keyring.rotate("d", 70, 70);
        assert_eq!((keyring.secrets().unwrap(), keyring.expiries()), ("d".into(), None));
    }

    #[test]
    fn an_expiry_never_leaves_a_destination_unsigned() {
        assert_eq!(Keyring::at("a", Some(r#"{"a": 1}"#), 2).secrets().unwrap(), "a");
    }
}
