//! [`Store`] for `RandomState`, the seed of a hash table.
//!
//! The standard library has no way to read or set a seed, and a table's order cannot be restored
//! without the seed. So this module relies on an implementation detail: a `RandomState` is two
//! `u64` keys. If [`is_two_keys`] finds otherwise, the type counts as non-serialisable, and the
//! steps that share a table are joined.

#![expect(unsafe_code, reason = "the standard library offers no way to read or set a seed")]

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io;
use std::mem::{needs_drop, transmute_copy};
use std::sync::LazyLock;

use super::{Decoder, Encoder, Store, TypeWalker};

type Keys = [u64; 2];

/// A reference, a `bool` or an enum has invalid values, and `Option` would use one for its tag.
const IS_PLAIN_DATA: bool = size_of::<RandomState>() == size_of::<Keys>()
    && size_of::<Option<RandomState>>() > size_of::<Keys>()
    && !needs_drop::<RandomState>();

/// Whether zero keys give the unseeded hasher, and every byte affects the hash, so is not padding.
fn is_two_keys() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let hash = |bits: u128| Some(from_keys(bytemuck::cast(bits))?.hash_one(0u8));
        let unseeded = Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(0u8));
        hash(0) == unseeded && (0..128).step_by(8).all(|bit| hash(1 << bit) != unseeded)
    });
    *ANSWER
}

fn from_keys(keys: Keys) -> Option<RandomState> {
    // SAFETY: The sizes are equal, and the type has no invalid value and owns nothing.
    IS_PLAIN_DATA.then(|| unsafe { transmute_copy::<Keys, RandomState>(&keys) })
}

fn to_keys(seed: &RandomState) -> Option<Keys> {
    // SAFETY: The sizes are equal, and no byte is padding.
    is_two_keys().then(|| unsafe { transmute_copy::<RandomState, Keys>(seed) })
}

fn unknown() -> io::Error {
    io::Error::other(
        "with this version of Rust, kale-rs cannot keep the order of a `HashMap` or `HashSet`: \
         use a `BTreeMap` or `BTreeSet`, or upgrade kale-rs",
    )
}

impl<M> Store<M> for RandomState {
    fn walk(walker: &mut TypeWalker) {
        walker.is_lossy |= !is_two_keys();
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        Store::<M>::save(&to_keys(self).ok_or_else(unknown)?, out)
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        let keys = <Keys as Store<M>>::load(input)?;
        from_keys(keys).filter(|_| is_two_keys()).ok_or_else(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_version_of_rust_has_the_seed_that_is_expected() {
        let seed = RandomState::new();
        let copy = to_keys(&seed).and_then(from_keys).unwrap();
        assert_eq!(copy.hash_one("text"), seed.hash_one("text"));
        assert!(TypeWalker::of::<std::collections::HashSet<u8>, ()>().is_some());
    }
}
