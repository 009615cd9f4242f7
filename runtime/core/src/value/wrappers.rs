//! [`Store`] for the standard library's types that hold a fixed number of other values.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::io;
use std::marker::PhantomData;
use std::num::{Saturating, Wrapping};
use std::ops::{Range, RangeFrom, RangeInclusive, RangeTo, RangeToInclusive};
use std::sync::{Mutex, RwLock};

use super::{Decoder, Encoder, Store, TypeWalker, damaged};

macro_rules! tuples {
    ($(($($part:ident $index:tt)*))*) => {$(
        #[allow(unused_variables, reason = "the empty tuple has nothing to store")]
        impl<M, $($part: Store<M>),*> Store<M> for ($($part,)*) {
            fn walk(walker: &mut TypeWalker) {
                $(walker.visit::<$part, M>();)*
            }

            fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
                $(self.$index.save(out)?;)*
                Ok(())
            }

            fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
                Ok(($($part::load(input)?,)*))
            }
        }
    )*};
}
tuples! {
    () (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4)
    (A 0 B 1 C 2 D 3 E 4 F 5) (A 0 B 1 C 2 D 3 E 4 F 5 G 6) (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8) (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11)
}

/// Each row gives a type, its `changes_when_used`, an accessor for its `T`, and its constructor.
macro_rules! one_part {
    ($($type:ty $(where T: $bound:ident)?, $changes:literal, |$this:ident| $part:expr, $new:expr;)*) => {$(
        impl<T: Store<M> $(+ $bound)?, M> Store<M> for $type {
            fn walk(walker: &mut TypeWalker) {
                walker.traits.changes_when_used |= $changes;
                walker.visit::<T, M>();
            }

            fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
                let $this = self;
                T::save(&$part, out)
            }

            fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
                T::load(input).map($new)
            }
        }
    )*};
}
one_part! {
    Box<T>, false, |this| **this, Box::new;
    Reverse<T>, false, |this| this.0, Reverse;
    Wrapping<T>, false, |this| this.0, Wrapping;
    Saturating<T>, false, |this| this.0, Saturating;
    RangeFrom<T>, false, |this| this.start, |start| start..;
    RangeTo<T>, false, |this| this.end, |end| ..end;
    RangeToInclusive<T>, false, |this| this.end, |end| ..=end;
    Cell<T> where T: Copy, true, |this| this.get(), Cell::new;
    RefCell<T>, true, |this| *this.try_borrow().map_err(held)?, RefCell::new;
    Mutex<T>, true, |this| *this.try_lock().map_err(held)?, Mutex::new;
    RwLock<T>, true, |this| *this.try_read().map_err(held)?, RwLock::new;
}

fn held<E>(_: E) -> io::Error {
    io::Error::other("it is still locked or borrowed, or a thread panicked while it held the lock")
}

crate::__store_as!([T: ?Sized, M] M; PhantomData<T> as (), |_| (), |()| Some(PhantomData));

crate::__store_as!([M] M; Cow<'static, str> as (bool, String),
    |text| (matches!(text, Cow::Owned(_)), text.to_string()),
    |(owned, text)| Some(if owned { Cow::Owned(text) } else { Cow::Borrowed(text.leak()) }));

crate::__store_as!([T: Store<M> + Clone, M] M; Range<T> as (T, T),
    |range| (range.start.clone(), range.end.clone()),
    |(start, end)| Some(start..end));

/// An inclusive range has a private "exhausted" flag, which only iteration can set again.
impl<T: Store<M> + PartialOrd, M> Store<M> for RangeInclusive<T> {
    fn walk(walker: &mut TypeWalker) {
        walker.visit::<T, M>();
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        if self.is_empty() && self.start() <= self.end() {
            return Err(io::Error::other("it is a range that has been iterated to its end"));
        }
        self.start().save(out)?;
        self.end().save(out)
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        Ok(T::load(input)?..=T::load(input)?)
    }
}

impl<T: Store<M>, M> Store<M> for Option<T> {
    fn walk(walker: &mut TypeWalker) {
        walker.visit::<T, M>();
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        out.count(self.is_some().into())?;
        self.iter().try_for_each(|value| value.save(out))
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        match input.count()? {
            0 => Ok(None),
            1 => T::load(input).map(Some),
            _ => Err(damaged()),
        }
    }
}

impl<T: Store<M>, E: Store<M>, M> Store<M> for Result<T, E> {
    fn walk(walker: &mut TypeWalker) {
        walker.visit::<(T, E), M>();
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        out.count(self.is_err().into())?;
        match self {
            Ok(value) => value.save(out),
            Err(error) => error.save(out),
        }
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        match input.count()? {
            0 => T::load(input).map(Ok),
            1 => E::load(input).map(Err),
            _ => Err(damaged()),
        }
    }
}
