//! One copy of the texts that many jobs repeat: namespaces, apps, handlers, expressions and zones.
//!
//! Each thread remembers the texts that it decoded lately, in a fixed table where a newcomer takes the place of
//! whatever it collides with. A miss costs only the copy that would have been made anyway.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer};

use super::forms::{Forms, deserialize_forms};
use crate::limits;

const SLOTS: usize = 4096;

pub(super) struct Recent<T>(RefCell<Vec<Option<T>>>);

impl<T: Clone> Recent<T> {
    pub fn new() -> Recent<T> {
        Recent(RefCell::new(vec![None; SLOTS]))
    }

    /// The remembered value for `text`, if `holds` recognises one, or else a new one.
    pub fn share(&self, text: &str, holds: impl Fn(&T) -> bool, make: impl FnOnce() -> T) -> T {
        if text.len() > limits::NAME_BYTES {
            return make();
        }
        let slot = &mut self.0.borrow_mut()[FxBuildHasher.hash_one(text) as usize % SLOTS];
        slot.take_if(|known| !holds(known));
        slot.get_or_insert_with(make).clone()
    }
}

struct Shared(Arc<str>);

impl Forms for Shared {
    const EXPECTED: &'static str = "a text";

    fn from_text(text: &str) -> Result<Shared, String> {
        thread_local!(static TEXTS: Recent<Arc<str>> = Recent::new());
        Ok(Shared(TEXTS.with(|recent| recent.share(text, |known| **known == *text, || text.into()))))
    }
}

deserialize_forms!(Shared);

pub(super) fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
    Shared::deserialize(deserializer).map(|shared| shared.0)
}

pub(super) fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<str>>, D::Error> {
    Ok(Option::<Shared>::deserialize(deserializer)?.map(|shared| shared.0))
}
