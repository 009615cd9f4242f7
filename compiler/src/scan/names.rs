//! What a scan must know about the items above the code.

use std::collections::{HashMap, HashSet};

use super::Facts;

/// The words of a type whose values cannot change through a shared reference.
const PLAIN_TYPES: &[&str] = &[
    "static", "str", "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize",
    "u8", "u16", "u32", "u64", "u128", "usize", "Option", "Duration", "String", "Vec", "fn",
];

/// What the earlier items have defined.
#[derive(Debug, Default)]
pub(crate) struct Names {
    pub items: HashSet<String>,
    /// The full path of each imported name. A glob of the module `m` is under `m::*`.
    pub imports: HashMap<String, Vec<String>>,
    /// The notebook's types whose values cannot change through a shared reference.
    plain_types: HashSet<String>,
    /// The notebook's macros that expand to items.
    pub item_macros: HashSet<String>,
    /// The notebook's macros that may expand to a `let`.
    pub binding_macros: HashSet<String>,
    pub has_globs: bool,
}

impl Names {
    pub fn define_type(&mut self, name: &str, facts: &Facts) {
        self.plain_types.remove(name);
        if facts.mentions.iter().all(|part| self.is_plain(part)) {
            self.plain_types.insert(name.into());
        }
    }

    /// Whether `word`, which is part of a type, adds no interior mutability.
    pub(super) fn is_plain(&self, word: &str) -> bool {
        PLAIN_TYPES.contains(&word) || self.plain_types.contains(word)
    }
}
