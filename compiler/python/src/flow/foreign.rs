//! The variables that come from Rust cells, and those that Rust cells may need.

use super::Flow;
use super::variables::UNBOUND;
use crate::events::{Kind, Value};
use crate::{Arrival, Write, known};

impl Flow<'_> {
    pub(super) fn accept_offers(&mut self) {
        let offers = self.foreign.offers.iter().filter(|(_, border)| *border == self.cell);
        // A Rust variable called `max` must not replace Python's function.
        for (name, border) in offers {
            if known::is_builtin(name) && self.bindings_of(name) == [UNBOUND] {
                continue;
            }
            self.offered.insert(name.clone(), *border);
            self.unknown.note_binding(name, self.cell);
        }
    }

    /// Binds `name` from the start of this cell, if Rust has set it since Python last did.
    pub(super) fn receive(&mut self, name: &str) {
        let Some(border) = self.offered.remove(name) else { return };
        let (undo, writes) = (std::mem::take(&mut self.undo), self.analysis.writes.len());
        self.bind(name, &Value::of(Kind::New));
        self.undo = undo;
        self.analysis.writes.truncate(writes);
        let (arrivals, id) = (&mut self.analysis.arrivals, self.bindings.len() - 1);
        self.bindings[id].arrival = Some(arrivals.len());
        arrivals.push(Arrival { name: name.into(), border, cell: self.cell, is_read: false });
    }

    /// A binding in a branch may leave Rust's value in place.
    pub(super) fn replace_offer(&mut self, name: &str) {
        if self.undo.is_empty() { _ = self.offered.remove(name) } else { self.receive(name) }
    }

    pub(super) fn note_write(&mut self, name: &str) {
        let Some(&id) = self.names.get(name).and_then(|all| all.last()) else { return };
        if self.foreign.borders.is_empty() || self.offered.contains_key(name) {
            return;
        }
        let kind = match self.bindings[id].kind {
            Kind::Function => Some("a function"),
            Kind::Class => Some("a class"),
            Kind::Module { .. } => Some("imported"),
            Kind::Generator => Some("a generator"),
            _ => None,
        };
        self.analysis.writes.push(Write { name: name.into(), cell: self.cell, kind });
    }

    pub(super) fn read_exports(&mut self) {
        let (foreign, cell) = (self.foreign, self.cell);
        foreign.exports.iter().filter(|it| it.1 == cell).for_each(|(name, _)| self.read(name));
    }
}
