//! Exact serialisation of values.
//!
//! [`Store`] is the trait. This crate implements it for the standard library, [`codecs`] holds
//! macros that implement it for other crates, and the compiler implements it for a notebook's own
//! structs and enums.

use std::io;

pub mod codecs;
mod collections;
mod directory;
mod format;
mod hashed;
pub mod portable;
mod scalars;
mod seed;
#[cfg(test)]
mod tests;
mod walker;
mod wrappers;

pub use directory::{Directory, remove_directories_of};
pub use format::{Decoder, Encoder, damaged, inspect, read, reflect, verify, write};
pub use walker::{TypeTraits, TypeWalker, short_type_name};

/// A type whose values can be serialised and restored exactly.
///
/// `M` is a marker with no other meaning: a crate that defines a marker may implement
/// `Store<Marker>` for a type of another crate. All other implementations hold for every `M`.
///
/// A notebook may name this trait in a bound. The methods are not part of the public interface.
#[diagnostic::on_unimplemented(
    message = "a value of the type `{Self}` cannot be stored",
    note = "numbers, strings, tensors, collections, and structs and enums of those can"
)]
pub trait Store<M>: Sized {
    /// The length of an array. A reference to an array is stored like a slice.
    #[doc(hidden)]
    const LENGTH: Option<usize> = None;

    /// Records this type's properties in `walker`, and visits the types that this type contains.
    fn walk(_walker: &mut TypeWalker) {}

    /// Writes the value.
    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()>;

    /// Reads what [`Store::save`] wrote.
    fn load(input: &mut Decoder<'_>) -> io::Result<Self>;

    /// Writes many values, without their count. Numeric types use a single write.
    fn save_all(values: &[Self], out: &mut Encoder<'_>) -> io::Result<()> {
        values.iter().try_for_each(|value| value.save(out))
    }

    /// Reads `count` values that [`Store::save_all`] wrote.
    fn load_all(count: usize, input: &mut Decoder<'_>) -> io::Result<Vec<Self>> {
        // Items of no size use neither memory nor input, so nothing else would stop the loop.
        if size_of::<Self>() == 0 && count > u32::MAX as usize {
            return Err(damaged());
        }
        let mut values = Vec::new();
        values.try_reserve_exact(count).map_err(io::Error::other)?;
        for _ in 0..count {
            values.push(Self::load(input)?);
        }
        Ok(values)
    }
}
