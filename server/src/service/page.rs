//! What lists share: page sizes, cursors, and the words and selectors that filter them.
//!
//! A cursor is the sort key of the last item given, so a list stays in order and whole while things come and go.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sched_core::job::{Selector, nearest};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Result;
use crate::error::ApiError;

pub const USUAL_SIZE: usize = 1000;
const LARGEST_SIZE: u32 = 10_000;
/// A page ends early at about this size, however few items it has.
pub const PAGE_BYTES: usize = 16 << 20;
const CURSOR_BYTES: usize = 2 << 10;

/// How many items a page has.
pub fn size(limit: u32, usual: usize) -> usize {
    if limit == 0 { usual } else { limit.min(LARGEST_SIZE) as usize }
}

pub fn cursor_at(key: impl Serialize) -> Result<String> {
    let bytes =
        bincode::serde::encode_to_vec(key, bincode::config::standard()).map_err(anyhow::Error::from)?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

/// The key in a cursor, or `None` for the first page.
pub fn resume<K: DeserializeOwned>(cursor: &str) -> Result<Option<K>> {
    if cursor.is_empty() {
        return Ok(None);
    }
    let config = bincode::config::standard().with_limit::<CURSOR_BYTES>();
    let key = URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|bytes| {
        let (key, length) = bincode::serde::decode_from_slice(&bytes, config).ok()?;
        (length == bytes.len()).then_some(key)
    });
    key.map(Some)
        .ok_or_else(|| ApiError::invalid("the cursor is not one that this list gave; start without one"))
}

/// Cuts a page from items in order, and gives the cursor after it if there are more.
pub fn cut<T, K: Serialize>(
    items: impl Iterator<Item = T>,
    size: usize,
    key: impl Fn(&T) -> K,
) -> Result<(Vec<T>, Option<String>)> {
    let mut page: Vec<T> = items.take(size + 1).collect();
    let more = page.len() > size;
    page.truncate(size);
    let cursor = page.last().filter(|_| more).map(|last| cursor_at(key(last))).transpose()?;
    Ok((page, cursor))
}

/// The choice that a word names, in any letter case.
pub fn choose<T: Copy>(noun: &str, word: &str, choices: &[T], name: impl Fn(T) -> &'static str) -> Result<T> {
    let word = word.trim();
    choices.iter().copied().find(|choice| name(*choice).eq_ignore_ascii_case(word)).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().copied().map(&name).collect();
        let hint = nearest(word, &names).map(|near| format!("did you mean {near:?}? ")).unwrap_or_default();
        ApiError::invalid(format!("{word:?} is not a {noun}; {hint}use one of {}", names.join(", ")))
    })
}

/// The selector in a request, if it has one.
pub fn selector(text: &str) -> Result<Option<Selector>> {
    let parse = |text: &str| text.parse().map_err(|cause| ApiError::invalid(format!("selector: {cause}")));
    Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose()
}
