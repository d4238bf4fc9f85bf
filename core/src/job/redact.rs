//! Hiding secrets from viewers.

use super::text_map::TextMap;

/// Stands for a hidden value. A definition that holds it is refused, so a viewer's export cannot replace a secret.
pub(super) const HIDDEN: &str = "<hidden>";

pub(super) fn values(map: &TextMap) -> TextMap {
    map.iter().map(|(key, _)| (key, HIDDEN)).collect()
}

/// Hides the two places where a URL carries credentials: before the host, and in the query.
pub(super) fn url(url: &str) -> String {
    let mut shown =
        url.split_once('?').map_or_else(|| url.to_owned(), |(path, _)| format!("{path}?{HIDDEN}"));
    let host = shown.find("://").map_or(0, |scheme| scheme + 3);
    if let Some(at) = shown[host..].split('/').next().and_then(|authority| authority.rfind('@')) {
        shown.replace_range(host..host + at, HIDDEN);
    }
    shown
}
