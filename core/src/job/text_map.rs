//! A small map of texts, for labels, variables and headers.
//!
//! A `BTreeMap` takes over 500 bytes for its first entry, which a million labelled jobs cannot afford. This is a
//! sorted list, and one word when empty.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::forms::schema;

type Entries = Box<[(Box<str>, Box<str>)]>;

/// Texts by name, in the order of their names.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TextMap(Option<Box<Entries>>);

impl TextMap {
    fn entries(&self) -> &[(Box<str>, Box<str>)] {
        self.0.as_deref().map_or(&[], |entries| entries)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let entries = self.entries();
        entries.binary_search_by(|(name, _)| (**name).cmp(key)).ok().map(|index| &*entries[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries().iter().map(|(key, value)| (&**key, &**value))
    }

    /// Adds or replaces one entry. It copies the map, so collect many entries instead.
    pub fn insert(&mut self, key: &str, value: &str) {
        *self = self.iter().chain([(key, value)]).collect();
    }
}

impl<K: Into<Box<str>>, V: Into<Box<str>>> FromIterator<(K, V)> for TextMap {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> TextMap {
        let sorted: BTreeMap<_, _> =
            entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        TextMap((!sorted.is_empty()).then(|| Box::new(sorted.into_iter().collect())))
    }
}

impl fmt::Debug for TextMap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for TextMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for TextMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<TextMap, D::Error> {
        BTreeMap::<Box<str>, Box<str>>::deserialize(deserializer).map(TextMap::from_iter)
    }
}

schema!(TextMap, {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}});
