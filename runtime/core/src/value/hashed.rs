//! [`Store`] for `HashMap` and `HashSet`, which come back in the same order.
//!
//! The order is arbitrary, but a notebook may rely on its staying the same: one cell lists the
//! keys and the next the values. It follows from the hasher's seed, the capacity and the order of
//! insertion, so the first two are stored and the third is searched for.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};
use std::io;
use std::marker::PhantomData;

use super::collections::load_items;
use super::{Decoder, Encoder, Store, Survey, damaged};

#[expect(unsafe_code, reason = "the standard library offers no way to read or set the seed")]
impl<M> Store<M> for RandomState {
    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        // SAFETY: `RandomState` is two `u64` keys, and this stops compiling if its size changes.
        let seed: [u64; 2] = unsafe { std::mem::transmute(self.clone()) };
        Store::<M>::save(&seed, out)
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        let seed = <[u64; 2] as Store<M>>::load(input)?;
        // SAFETY: As above, and any two keys are valid.
        Ok(unsafe { std::mem::transmute::<[u64; 2], RandomState>(seed) })
    }
}

crate::__store_as!([H, M] M; BuildHasherDefault<H> as PhantomData<()>, |_| PhantomData, |_| {
    Some(Self::new())
});

impl<K, V, S, M> Store<M> for HashMap<K, V, S>
where
    K: Store<M> + Hash + Eq,
    V: Store<M>,
    S: Store<M> + BuildHasher,
{
    fn survey(survey: &mut Survey) {
        survey.visit::<(K, V), M>();
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        self.hasher().save(out)?;
        out.count(self.capacity())?;
        out.count(self.len())?;
        self.iter().try_for_each(|(key, value)| key.save(out).and_then(|()| value.save(out)))
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        let (hasher, capacity) = (S::load(input)?, input.count()?);
        let mut entries = load_items::<(K, V), M>(input)?;
        let hashes: Vec<u64> = entries.iter().map(|(key, _)| hasher.hash_one(key)).collect();
        entries.rotate_left(find_start(&hashes, capacity)?);
        let mut map = HashMap::with_capacity_and_hasher(capacity, hasher);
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
    fn survey(survey: &mut Survey) {
        survey.visit::<T, M>();
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        self.hasher().save(out)?;
        out.count(self.capacity())?;
        out.count(self.len())?;
        self.iter().try_for_each(|item| item.save(out))
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        let (hasher, capacity) = (S::load(input)?, input.count()?);
        let mut items = load_items::<T, M>(input)?;
        let hashes: Vec<u64> = items.iter().map(|item| hasher.hash_one(item)).collect();
        items.rotate_left(find_start(&hashes, capacity)?);
        let mut set = HashSet::with_capacity_and_hasher(capacity, hasher);
        for item in items {
            set.insert(item);
        }
        Ok(set)
    }
}

/// The index from which to insert the entries, going around, to get them back in their order.
///
/// An entry that collides moves on through the table, and from its end to its start. Inserting in
/// the stored order therefore repeats the layout, if it begins where no entry has moved past. That
/// place is found by trial, on a table that holds only the hashes. Removals can leave none.
fn find_start(hashes: &[u64], capacity: usize) -> io::Result<usize> {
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
            return Ok(start);
        }
    }
    eprintln!(
        "warning: a `HashMap` or `HashSet` lists its entries in another order than in the step \
         that stored it; if steps rely on the order, use a `BTreeMap` or `BTreeSet`"
    );
    Ok(0)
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

/// Gives back the one `u64` that it is fed.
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
