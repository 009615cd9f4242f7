//! What can be learnt about a type from the types that it contains.

use std::any::type_name;

use serde::{Deserialize, Serialize};

use super::Store;

/// What a planner must know about a type that can be stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeTraits {
    /// It can change through a shared reference, so every use counts as a write.
    pub changes_when_used: bool,
    /// It may share memory with a value that cannot be stored, as a tensor does with a `Var`.
    pub shares_memory: bool,
}

/// Works out the [`TypeTraits`] of a type from those of its parts, and gathers their definitions.
#[derive(Default)]
pub struct TypeWalker {
    /// What has been found so far.
    pub traits: TypeTraits,
    pub(super) unfaithful: bool,
    visited: Vec<&'static str>,
    definitions: Vec<String>,
    /// The shared parts within which this survey looks.
    within: Vec<&'static str>,
}

impl TypeWalker {
    /// The nature of `T`, or `None` if a copy of it would not behave as the original.
    pub fn of<T: Store<M>, M>() -> Option<TypeTraits> {
        let mut walker = TypeWalker::default();
        walker.visit::<T, M>();
        (!walker.unfaithful).then_some(walker.traits)
    }

    /// The notebook's structs and enums within `T`, on which the meaning of its bytes depends.
    pub(super) fn definitions<T: Store<M>, M>() -> Vec<String> {
        let mut walker = TypeWalker::default();
        walker.visit::<T, M>();
        walker.definitions
    }

    /// Takes in the members of `T` in their order, each with its type's name if it has a type.
    pub fn define<T>(&mut self, members: &[(&str, Option<&str>)]) {
        self.definitions.push(definition(type_name::<T>(), members));
    }

    /// Takes in the type of a part. A type that contains itself is visited once.
    pub fn visit<T: Store<M>, M>(&mut self) {
        if !self.visited.contains(&type_name::<T>()) {
            self.visited.push(type_name::<T>());
            T::walk(self);
        }
    }

    /// Takes in the type of a part that others may point at too. A copy of that is faithful only
    /// if the part never changes.
    pub(super) fn visit_shared<T: Store<M>, M>(&mut self) {
        if self.within.contains(&type_name::<T>()) {
            return;
        }
        // The part may hold a type that has been visited already, but not as one that is shared.
        let within = [&self.within[..], &[type_name::<T>()]].concat();
        let mut part = TypeWalker { within, ..TypeWalker::default() };
        part.visit::<T, M>();
        self.unfaithful |= part.unfaithful || part.traits.changes_when_used;
        self.traits.shares_memory |= part.traits.shares_memory;
        self.definitions.append(&mut part.definitions);
    }
}

/// It has no paths, since a newer Rust or crate may move a type that it leaves as it was.
fn definition(name: &str, members: &[(&str, Option<&str>)]) -> String {
    let members = members.iter().map(|(member, of_type)| match of_type {
        Some(of_type) => format!("{member}: {}", short_type_name(of_type)),
        None => member.to_string(),
    });
    format!("{} {{ {} }}", short_type_name(name), members.collect::<Vec<_>>().join(", "))
}

/// A name from [`type_name`] without the paths of modules.
pub fn short_type_name(full: &str) -> String {
    let mut pieces = full.split("::");
    let first = pieces.next().unwrap_or_default().to_string();
    let name = pieces.fold(first, |name, piece| {
        name.trim_end_matches(|c: char| c.is_alphanumeric() || "_{}".contains(c)).to_string()
            + piece
    });
    name.replace("{{closure}}", "{closure}")
}
