//! [`Portable`] for the standard library's types.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};
use std::io::{Error, Result};
use std::path::PathBuf;

use super::{Object, Portable};

/// `$to` makes an object of a reference. The arms convert an object, and `None` refuses it.
macro_rules! scalars {
    ($($type:ty),*: $to:expr, $arms:tt) => { $(scalars!(@one $type, $to, $arms);)* };
    (@one $type:ty, $to:expr, { $($pattern:pat => $value:expr),* $(,)? }) => {
        impl<M> Portable<M> for $type {
            fn to_object(&self) -> Result<Object> {
                let to: fn(&Self) -> Option<Object> = $to;
                to(self).ok_or_else(|| Error::other(format!("{self:?} cannot pass to Python")))
            }

            fn from_object(object: Object) -> Result<Self> {
                let object = object.into_scalar()?;
                let value = match &object {
                    $($pattern => $value,)*
                    _ => None,
                };
                value.ok_or_else(|| object.is_no::<Self>())
            }
        }
    };
}

fn integer<T: TryInto<U>, U>(number: T) -> Option<U> {
    number.try_into().ok()
}

scalars!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize:
    |&it| integer(it).map(Object::Int), { &Object::Int(it) => integer(it) });
scalars!(f64: |&it| Some(Object::Float(it)), {
    &Object::Float(it) => Some(it),
    &Object::Int(it) => Some(it as f64),
});
scalars!(f32: |&it| Some(Object::Float(it.into())), {
    &Object::Float(it) => Some(it as f32).filter(|near| near.is_finite() == it.is_finite()),
    &Object::Int(it) => Some(it as f32),
});
scalars!(bool: |&it| Some(Object::Bool(it)), { &Object::Bool(it) => Some(it) });
scalars!(char: |it| Some(Object::Text(it.to_string())), { Object::Text(it) => it.parse().ok() });
scalars!(String: |it| Some(Object::Text(it.clone())), { Object::Text(it) => Some(it.clone()) });
scalars!(&str: |&it| Some(Object::Text(it.into())), { Object::Text(it) => Some(&*it.clone().leak()) });
scalars!(PathBuf: |it| Some(Object::Text(it.to_str()?.into())), { Object::Text(it) => Some(it.into()) });

impl<T: Portable<M>, M> Portable<M> for Option<T> {
    fn to_object(&self) -> Result<Object> {
        self.as_ref().map_or(Ok(Object::None), T::to_object)
    }

    fn from_object(object: Object) -> Result<Self> {
        if let Object::None = object { Ok(None) } else { T::from_object(object).map(Some) }
    }
}

fn list<T: Portable<M>, M>(items: &[T]) -> Result<Object> {
    items.iter().map(T::to_object).collect::<Result<_>>().map(Object::List)
}

/// The items of `object`, which a `T` needs exactly `count` of.
fn exactly<T>(count: usize, object: Object) -> Result<impl Iterator<Item = Object>> {
    let mismatch = object.is_no::<T>();
    Some(object.into_items::<T>()?).filter(|items| items.len() == count).ok_or(mismatch)
}

impl<T: Portable<M>, M> Portable<M> for Vec<T> {
    fn to_object(&self) -> Result<Object> {
        list(self)
    }

    fn from_object(object: Object) -> Result<Self> {
        object.into_items::<Self>()?.map(T::from_object).collect()
    }
}

impl<T: Portable<M>, M> Portable<M> for &[T] {
    fn to_object(&self) -> Result<Object> {
        list(self)
    }

    fn from_object(object: Object) -> Result<Self> {
        Ok(Vec::<T>::from_object(object)?.leak())
    }
}

impl<T: Portable<M>, M, const N: usize> Portable<M> for [T; N] {
    fn to_object(&self) -> Result<Object> {
        list(self)
    }

    fn from_object(object: Object) -> Result<Self> {
        let items: Vec<T> =
            exactly::<Self>(N, object)?.map(T::from_object).collect::<Result<_>>()?;
        items.try_into().map_err(|_| crate::value::damaged())
    }
}

macro_rules! tuples {
    ($($count:literal: $($part:ident $index:tt)*;)*) => {$(
        impl<$($part: Portable<M>,)* M> Portable<M> for ($($part,)*) {
            fn to_object(&self) -> Result<Object> {
                Ok(Object::Tuple(vec![$(self.$index.to_object()?),*]))
            }

            fn from_object(object: Object) -> Result<Self> {
                let mut items = exactly::<Self>($count, object)?;
                Ok(($($part::from_object(items.next().unwrap_or(Object::None))?,)*))
            }
        }
    )*};
}
tuples!(1: A 0; 2: A 0 B 1; 3: A 0 B 1 C 2; 4: A 0 B 1 C 2 D 3;);
tuples!(5: A 0 B 1 C 2 D 3 E 4; 6: A 0 B 1 C 2 D 3 E 4 F 5;);

fn dict<'a, K: Portable<M> + 'a, V: Portable<M> + 'a, M>(
    entries: impl IntoIterator<Item = (&'a K, &'a V)>,
) -> Result<Object> {
    let entry = |(key, value): (&K, &V)| Ok((key.to_object()?, value.to_object()?));
    entries.into_iter().map(entry).collect::<Result<_>>().map(Object::Dict)
}

/// A frame is a map from the names of its columns.
fn map<T: FromIterator<(K, V)>, K: Portable<M>, V: Portable<M>, M>(object: Object) -> Result<T> {
    let entries = match object {
        Object::Dict(entries) => entries,
        Object::Frame(frame) => frame.into_entries(),
        other => return Err(other.is_no::<T>()),
    };
    let entry = |(key, value)| Ok((K::from_object(key)?, V::from_object(value)?));
    entries.into_iter().map(entry).collect()
}

impl<K: Portable<M> + Ord, V: Portable<M>, M> Portable<M> for BTreeMap<K, V> {
    fn to_object(&self) -> Result<Object> {
        dict(self)
    }

    fn from_object(object: Object) -> Result<Self> {
        map::<Self, K, V, M>(object)
    }
}

/// The keys are sorted, so that equal maps give equal files, and later steps stay cached.
impl<K, V, S, M> Portable<M> for HashMap<K, V, S>
where
    K: Portable<M> + Ord + Hash,
    V: Portable<M>,
    S: BuildHasher + Default,
{
    fn to_object(&self) -> Result<Object> {
        dict(BTreeMap::from_iter(self))
    }

    fn from_object(object: Object) -> Result<Self> {
        map::<Self, K, V, M>(object)
    }
}
