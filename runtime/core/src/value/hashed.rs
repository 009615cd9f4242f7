//! [`Store`] for `HashMap` and `HashSet`, preserving their iteration order.
//!
//! The order is arbitrary, but a notebook may rely on a stable order: one cell lists the keys and
//! the next the values. The order depends on the hasher's seed, the capacity and the insertion
//! order. The seed and the capacity are stored, and the insertion order is found by search.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};
use std::io;
use std::marker::PhantomData;

use super::collections::load_items;
use super::{Decoder, Encoder, Store, TypeWalker, damaged};

crate::__store_as!([H, M] M; BuildHasherDefault<H> as PhantomData<()>, |_| PhantomData, |_| {
    Some(Self::new())
});

impl<K, V, S, M> Store<M> for HashMap<K, V, S>
where
    K: Store<M> + Hash + Eq,
    V: Store<M>,
    S: Store<M> + BuildHasher,
{
    fn walk(walker: &mut TypeWalker) {
        walker.visit::<(K, V, S), M>();
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        self.hasher().save(out)?;
        out.count(self.capacity())?;
        out.count(self.len())?;
        self.iter().try_for_each(|(key, value)| key.save(out).and_then(|()| value.save(out)))
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        let (hasher, capacity) = (S::load(input)?, input.count()?);
        let entries = load_ordered::<(K, V), M>(input, capacity, |(key, _)| hasher.hash_one(key))?;
        let mut map = HashMap::with_hasher(hasher);
        map.try_reserve(capacity).map_err(|_| damaged())?;
        for (key, value) in entries {
            map.insert(key, value);
        }
        Ok(map)
    }
}

impl<T, S, M> Store<M> for HashSet<T, S>
where
    T: Store<M> + Hash + Eq,
    S: Store<M> + BuildHasher,
{
    fn walk(walker: &mut TypeWalker) {
        walker.visit::<(T, S), M>();
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        self.hasher().save(out)?;
        out.count(self.capacity())?;
        out.count(self.len())?;
        self.iter().try_for_each(|item| item.save(out))
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        let (hasher, capacity) = (S::load(input)?, input.count()?);
        let items = load_ordered::<T, M>(input, capacity, |item| hasher.hash_one(item))?;
        let mut set = HashSet::with_hasher(hasher);
        set.try_reserve(capacity).map_err(|_| damaged())?;
        for item in items {
            set.insert(item);
        }
        Ok(set)
    }
}

/// A table's entries, in the order in which to insert them.
fn load_ordered<T: Store<M>, M>(
    input: &mut Decoder<'_>,
    capacity: usize,
    hash: impl Fn(&T) -> u64,
) -> io::Result<Vec<T>> {
    let mut entries = load_items::<T, M>(input)?;
    match find_start(&Vec::from_iter(entries.iter().map(hash)), capacity)? {
        Some(start) => entries.rotate_left(start),
        None => eprintln!(
            "warning: a `HashMap` or `HashSet` lists its entries in another order than in the \
             step that stored it; if steps rely on the order, use a `BTreeMap` or `BTreeSet`"
        ),
    }
    Ok(entries)
}

/// The index from which to insert the entries, wrapping around, to restore their order.
///
/// A colliding entry probes forward through the table, and wraps from the end to the start.
/// Inserting in the stored order therefore reproduces the layout, provided that insertion starts at
/// a position that no entry has probed past. The position is found by trial, on a table that holds
/// only the hashes. After removals, no such position may exist.
fn find_start(hashes: &[u64], capacity: usize) -> io::Result<Option<usize>> {
    const TRIALS: usize = 256;
    let count = hashes.len();
    let mut table = HashSet::<Entry, BuildHasherDefault<Unchanged>>::default();
    table.try_reserve(capacity).map_err(|_| damaged())?;
    for start in (0..count.max(1)).step_by(count.div_ceil(TRIALS).max(1)) {
        table.clear();
        for index in (start..count).chain(0..start) {
            table.insert(Entry { hash: hashes[index], index });
        }
        if table.iter().map(|entry| entry.index).eq(0..count) {
            return Ok(Some(start));
        }
    }
    Ok(None)
}

#[derive(PartialEq, Eq)]
struct Entry {
    hash: u64,
    index: usize,
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// An identity hasher for a single `u64`.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_that_no_insertion_gives_has_no_start() {
        // These hashes do not collide, so a table lists them in ascending order.
        assert_eq!(find_start(&[1, 2, 3], 14).unwrap(), Some(0));
        assert_eq!(find_start(&[3, 2, 1], 14).unwrap(), None);
    }
}
