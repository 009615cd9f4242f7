//! Storing values exactly.
//!
//! [`Store`] is the trait. This crate implements it for the standard library, [`codecs`] holds
//! macros that implement it for other crates, and the compiler implements it for a notebook's own
//! structs and enums.

use std::any::type_name;
use std::io;

use serde::{Deserialize, Serialize};

pub mod codecs;
mod collections;
pub(crate) mod directory;
mod format;
mod hashed;
mod scalars;
#[cfg(test)]
mod tests;
mod wrappers;

pub use directory::Directory;
pub use format::{Decoder, Encoder, damaged, inspect, read, verify, write};

/// A type whose values come back from bytes exactly as they were.
///
/// `M` is a marker with no other meaning: a crate that defines a marker may implement
/// `Store<Marker>` for a type of another crate. All other implementations hold for every `M`.
///
/// A notebook may name it in a bound. Its methods are not part of the interface.
#[diagnostic::on_unimplemented(
    message = "a value of the type `{Self}` cannot be stored",
    note = "numbers, strings, tensors, collections, and structs and enums of those can"
)]
pub trait Store<M>: Sized {
    /// Tells `survey` what is special about this type, and visits the types that it contains.
    fn survey(_survey: &mut Survey) {}

    /// Writes the value.
    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()>;

    /// Reads what [`Store::save`] wrote.
    fn load(input: &mut Decoder<'_>) -> io::Result<Self>;

    /// Writes many values, without their count. Numbers do this in one piece.
    fn save_all(values: &[Self], out: &mut Encoder<'_>) -> io::Result<()> {
        values.iter().try_for_each(|value| value.save(out))
    }

    /// Reads `count` values that [`Store::save_all`] wrote.
    fn load_all(count: usize, input: &mut Decoder<'_>) -> io::Result<Vec<Self>> {
        let mut values = Vec::new();
        values.try_reserve_exact(count).map_err(io::Error::other)?;
        for _ in 0..count {
            values.push(Self::load(input)?);
        }
        Ok(values)
    }
}

/// What a planner must know about a type that can be stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nature {
    /// It can change through a shared reference, so every use counts as a write.
    pub changes_when_used: bool,
    /// It may share memory with a value that cannot be stored, as a tensor does with a `Var`.
    pub shares_memory: bool,
}

/// Works out the [`Nature`] of a type from those of its parts.
#[derive(Default)]
pub struct Survey {
    /// What has been found so far.
    pub nature: Nature,
    unfaithful: bool,
    visited: Vec<&'static str>,
}

impl Survey {
    /// The nature of `T`, or `None` if a copy of it would not behave as the original.
    pub fn of<T: Store<M>, M>() -> Option<Nature> {
        let mut survey = Survey::default();
        survey.visit::<T, M>();
        (!survey.unfaithful).then_some(survey.nature)
    }

    /// Takes in the type of a part. A type that contains itself is visited once.
    pub fn visit<T: Store<M>, M>(&mut self) {
        if !self.visited.contains(&type_name::<T>()) {
            self.visited.push(type_name::<T>());
            T::survey(self);
        }
    }

    /// Takes in the type of a part that others may point at too. A copy of that is faithful only
    /// if the part never changes.
    fn visit_shared<T: Store<M>, M>(&mut self) {
        let mut part = Survey { visited: self.visited.clone(), ..Survey::default() };
        part.visit::<T, M>();
        let seen_and_changing = self.nature.changes_when_used;
        self.unfaithful |= part.unfaithful || part.nature.changes_when_used || seen_and_changing;
        self.nature.shares_memory |= part.nature.shares_memory;
    }
}
