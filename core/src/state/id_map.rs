//! A map for keys that come from a counter. Neighbouring ids share a page, so a lookup is two steps and a million
//! jobs waste no room. Pages are shared between clones, and copied when one of them writes.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::wire::Scalar;

/// Small, because one long run keeps its whole page alive, and a write under a clone copies one.
const PAGE: u64 = 16;

type Page<V> = [Option<V>; PAGE as usize];

#[derive(Clone, Debug, PartialEq)]
pub struct IdMap<K, V> {
    /// In order of number, with none empty.
    pages: Arc<VecDeque<(u64, Arc<Page<V>>)>>,
    len: usize,
    key: PhantomData<K>,
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        IdMap { pages: Arc::default(), len: 0, key: PhantomData }
    }
}

fn slot(id: impl Scalar) -> usize {
    (id.to_wire() % PAGE) as usize
}

impl<K: Scalar, V: Clone> IdMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, id: &K) -> Option<&V> {
        self.pages[self.find(*id).ok()?].1[slot(*id)].as_ref()
    }

    pub fn contains_key(&self, id: &K) -> bool {
        self.get(id).is_some()
    }

    /// In order of id.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + Clone {
        self.pages.iter().flat_map(|(_, page)| page.iter().flatten())
    }

    /// The values of this id and the later ones.
    pub fn values_from(&self, first: K) -> impl Iterator<Item = &V> {
        let (index, skipped) = self.find(first).map_or_else(|index| (index, 0), |index| (index, slot(first)));
        self.pages.range(index..).flat_map(|(_, page)| page.iter()).skip(skipped).flatten()
    }

    /// The values of this id and the earlier ones, latest first.
    pub fn values_down_from(&self, last: K) -> impl Iterator<Item = &V> {
        let above = PAGE as usize - 1 - slot(last);
        let (end, skipped) = self.find(last).map_or_else(|index| (index, 0), |index| (index + 1, above));
        self.pages.range(..end).flat_map(|(_, page)| page.iter()).rev().skip(skipped).flatten()
    }

    pub(super) fn get_mut(&mut self, id: &K) -> Option<&mut V> {
        self.page_mut(self.find(*id).ok()?)[slot(*id)].as_mut()
    }

    pub(super) fn insert(&mut self, id: K, value: V) {
        let index = self.find(id).unwrap_or_else(|index| {
            Arc::make_mut(&mut self.pages).insert(index, (id.to_wire() / PAGE, Arc::default()));
            index
        });
        self.len += usize::from(self.page_mut(index)[slot(id)].replace(value).is_none());
    }

    pub(super) fn remove(&mut self, id: &K) -> Option<V> {
        let index = self.find(*id).ok()?;
        let page = self.page_mut(index);
        let value = page[slot(*id)].take()?;
        if page.iter().rev().all(Option::is_none) {
            Arc::make_mut(&mut self.pages).remove(index);
        }
        self.len -= 1;
        Some(value)
    }

    fn page_mut(&mut self, index: usize) -> &mut Page<V> {
        Arc::make_mut(&mut Arc::make_mut(&mut self.pages)[index].1)
    }

    /// Where the id's page is, or would go. Recent pages are seldom missing, so it counts back from the last first.
    fn find(&self, id: K) -> Result<usize, usize> {
        let number = id.to_wire() / PAGE;
        let behind = self.pages.back().and_then(|(last, _)| last.checked_sub(number));
        match behind.and_then(|behind| (self.pages.len() - 1).checked_sub(behind as usize)) {
            Some(index) if self.pages[index].0 == number => Ok(index),
            _ => self.pages.binary_search_by_key(&number, |(number, _)| *number),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::IdMap;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn it_agrees_with_a_btree_and_leaves_its_clones_alone(steps in prop::collection::vec((0..200u64, any::<bool>()), 0..200)) {
            let (mut map, mut model) = (IdMap::<u64, usize>::default(), BTreeMap::new());
            for (value, (id, inserts)) in steps.into_iter().enumerate() {
                let (clone, before) = (map.clone(), model.clone());
                if inserts {
                    map.insert(id, value);
                    model.insert(id, value);
                } else {
                    prop_assert_eq!(map.remove(&id), model.remove(&id));
                }
                prop_assert!(clone.values().eq(before.values()));
                prop_assert!(map.values_from(id).eq(model.range(id..).map(|(_, value)| value)));
                prop_assert!(map.values_down_from(id).eq(model.range(..=id).rev().map(|(_, value)| value)));
                prop_assert_eq!((map.len(), map.get(&(id / 2))), (model.len(), model.get(&(id / 2))));
            }
        }
    }
}
