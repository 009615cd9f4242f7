//! Forces the default type on a number whose type no cell has determined.
//!
//! evcxr compiles each cell separately, so `let x = 4.0;` is an `f64` from the next cell on. Within
//! one function, the type stays unresolved until the end, and `x.sqrt()` does not compile. In that
//! case the compiler adds calls to this module. The calls work because rustc resolves ("settles") a
//! numeric type as soon as only one implementation of a trait could apply to it.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::marker::PhantomData;
use std::ops::{Deref, Range, RangeInclusive};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

/// Selects floats whose type is unresolved.
pub struct Floats;
/// Selects integers whose type is unresolved.
pub struct Integers;

/// Holds for types in which every number of the kind `K` is an `f64`, or an `i32`.
pub trait Settled<K> {}

macro_rules! leaves {
    ($kind:ty: $($type:ty),*) => { $(impl Settled<$kind> for $type {})* };
}
leaves!(Floats: f64, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
leaves!(Floats: bool, char, str, String, ());
leaves!(Integers: i32, f32, f64, bool, char, str, String, ());

macro_rules! containers {
    ($([$($part:ident),*] $type:ty),*) => {
        $(impl<K, $($part: Settled<K>),*> Settled<K> for $type {})*
    };
}
containers!([T] Vec<T>, [T] VecDeque<T>, [T] Option<T>, [T] Box<T>, [T] [T]);
containers!([T] BTreeSet<T>, [T] HashSet<T>, [A, B] BTreeMap<A, B>, [A, B] HashMap<A, B>);
containers!([T] Range<T>, [T] RangeInclusive<T>, [T] Rc<T>, [T] Arc<T>, [T] Mutex<T>, [T] RwLock<T>);
containers!([T] Cell<T>, [T] RefCell<T>, [T] Ref<'_, T>, [T] RefMut<'_, T>, [T] MutexGuard<'_, T>);
containers!([A, B](A, B), [A, B, C](A, B, C), [A, B, C, D](A, B, C, D));
impl<K, T: Settled<K>, const N: usize> Settled<K> for [T; N] {}
impl<K, T: Settled<K> + ?Sized> Settled<K> for &T {}
impl<K, T: Settled<K> + ?Sized> Settled<K> for &mut T {}

/// Settles the receiver of a method call.
pub fn receiver<K, T: Settled<K>>(receiver: T) -> T {
    receiver
}

/// Settles a variable's type if possible, and otherwise does nothing. See [`super::Probe`] for the
/// technique.
pub struct Attempt<K, T>(PhantomData<(K, T)>);

/// The [`Attempt`] for `variable`.
pub fn variable<K, T>(_variable: &T) -> Attempt<K, T> {
    Attempt(PhantomData)
}

/// The [`Attempt`] for the items of `variable`, which may be any crate's collection.
pub fn items<K, T>(_variable: &T) -> Items<K, T> {
    Items(PhantomData)
}

impl<K, T: Settled<K>> Attempt<K, T> {
    /// Makes rustc prove the bound.
    pub fn settle(&self) {}
}

/// Like [`Attempt`], for a collection that has no implementation of [`Settled`].
pub struct Items<K, T>(PhantomData<(K, T)>);

impl<K, T: IntoIterator<Item: Settled<K>>> Items<K, T> {
    /// Makes rustc prove the bound.
    pub fn settle(&self) {}
}

/// The fallback of method lookup for a type that cannot be settled.
pub struct Unsettled;

impl Unsettled {
    pub fn settle(&self) {}
}

macro_rules! otherwise_unsettled {
    ($($type:ident),*) => {$(
        impl<K, T> Deref for $type<K, T> {
            type Target = Unsettled;

            fn deref(&self) -> &Unsettled {
                &Unsettled
            }
        }
    )*};
}
otherwise_unsettled!(Attempt, Items);
