//! Reads the value of any header, as text or as a comma-separated list.

use http::{HeaderMap, HeaderName};

/// Whether a header is there. Most that are asked for are not, and a scan finds that out sooner than a hash does.
#[inline]
pub fn has(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.keys().any(|key| key == name)
}

/// A header's value, if it is text.
#[inline]
pub fn text<'h>(headers: &'h HeaderMap, name: &HeaderName) -> Option<&'h str> {
    has(headers, name).then(|| headers.get(name))??.to_str().ok().map(str::trim)
}

/// The items of a comma-separated header, over all its lines.
pub fn items<'h>(headers: &'h HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'h str> + use<'h> {
    let lines = has(headers, name).then(|| headers.get_all(name)).into_iter().flatten();
    lines.filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(',')).map(str::trim)
}
