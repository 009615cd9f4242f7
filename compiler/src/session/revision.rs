//! How one execution of a cell changes a kernel's definitions.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde_json::Value;
use syn::spanned::Spanned;

use super::definition::{Contents, Definition, Kind, placeholder};
use super::ledger::{Entry, InForce, Ledger, Origin, Stale, has_any};
use crate::syntax::with_deep_stack;

/// rustc's codes for two implementations of one trait, two methods with one name, and two other
/// items with one name.
const CONFLICTS: [&str; 3] = ["E0119", "E0592", "E0428"];

/// The ledger as it will be if the cell compiles.
pub struct Revision {
    ledger: Ledger,
    cell: Origin,
    contents: Contents,
    /// The definitions that have lost an entry. Another entry may still have the same definition.
    dropped: Vec<Definition>,
    /// The definitions of other cells that do not compile with this cell's.
    broken: Vec<Stale>,
    /// A warning for each `impl` of another cell that this cell has replaced.
    conflicts: Vec<String>,
}

impl Revision {
    /// Begins to revise `ledger` for `code`, whose Rust starts at the byte `start`.
    pub fn new(ledger: &Ledger, cell: &Origin, code: &str, start: usize) -> Revision {
        let (contents, dropped, broken, conflicts) = Default::default();
        let (ledger, cell) = (ledger.clone(), cell.clone());
        let mut this = Revision { ledger, cell, contents, dropped, broken, conflicts };
        // rustc reports what does not parse.
        if let Some(contents) = Contents::of(code, start) {
            this.replace_with(contents);
        }
        this
    }

    fn replace_with(&mut self, contents: Contents) {
        let cell = self.cell.clone();
        let own = || contents.definitions.iter().map(|(_, it)| it);
        self.drop_entries(|old| {
            // A cell that makes the same definition keeps it when this cell no longer does.
            let is_shared = |new: &Definition| {
                new.version == old.definition.version && old.origin.id != cell.id
            };
            old.origin.is(&cell)
                || own().any(|new| new.key == old.definition.key && !is_shared(new))
                // This is evcxr's rule, which a pipeline follows too.
                || own().any(|new| Some(&new.key) == old.leader.as_ref())
        });
        self.ledger.stale.retain(|it| {
            !it.origin.is(&cell)
                && !contents.variables.contains(&it.label)
                && !own().any(|new| {
                    // A type, or another `impl` for it, does not replace a stale `impl`.
                    let may_replace = !it.label.starts_with("impl ")
                        || (new.is_nameless() && it.origin.id.is_none());
                    may_replace
                        && (new.label == it.label
                            || (!new.names.is_empty() && new.names == it.names))
                })
        });
        let mut above = None;
        for definition in own().cloned() {
            if definition.kind == Kind::Named && !definition.label.starts_with("macro_rules!") {
                above = Some(definition.key.clone());
            }
            let leader = above.clone().filter(|_| definition.is_nameless());
            self.ledger.entries.push(Entry { origin: cell.clone(), definition, leader });
        }
        self.contents = contents;
    }

    fn drop_entries(&mut self, is_dropped: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let dropped = Vec::from_iter(self.ledger.entries.extract_if(.., |it| is_dropped(it)));
        self.dropped.extend(dropped.iter().map(|it| it.definition.clone()));
        dropped
    }

    fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.ledger.entries.iter().map(|it| &it.definition)
    }

    /// The definitions that nothing has replaced.
    fn removed(&self) -> impl Iterator<Item = &Definition> {
        self.dropped.iter().filter(|old| self.definitions().all(|it| it.key != old.key))
    }

    /// The definitions that were removed, or replaced with other code.
    fn changed(&self) -> impl Iterator<Item = &Definition> {
        let old = self.dropped.iter().filter(|it| it.kind != Kind::MacroCall);
        old.filter(|old| self.definitions().all(|it| it.version != old.version))
    }

    /// Whether the cell removes or changes an earlier definition.
    pub fn has_changes(&self) -> bool {
        self.changed().next().is_some()
    }

    pub fn in_force(&self) -> InForce {
        let mut in_force = self.ledger.in_force.clone();
        for Definition { kind, key, .. } in self.removed() {
            match kind {
                Kind::Import(path) => _ = in_force.former_imports.insert(key.clone(), path.clone()),
                Kind::NamelessImport => _ = in_force.removed_imports.insert(key.clone()),
                _ => {}
            }
        }
        in_force.keys.clear();
        for Definition { key, .. } in self.definitions() {
            in_force.former_imports.remove(key);
            in_force.removed_imports.remove(key);
            in_force.keys.insert(key.trim_start_matches("r#").into());
        }
        in_force
    }

    /// The lines that make evcxr follow this revision, each with the byte of the cell at which to
    /// insert it, in ascending order.
    pub fn insertions(&self) -> Vec<(usize, String)> {
        let removed = self.removed().filter(|it| it.has_place());
        let mut first: String = removed.map(|it| placeholder(&it.key)).collect();
        if self.has_changes() {
            // evcxr checks the variables' types only in a cell that has a statement.
            first += "let _ = ();\n";
        }
        let nameless = self.contents.definitions.iter().filter(|(_, it)| it.is_nameless());
        let first = Some((self.contents.body, first)).filter(|(_, lines)| !lines.is_empty());
        first.into_iter().chain(nameless.map(|(at, it)| (*at, placeholder(&it.key)))).collect()
    }

    /// Removes the definitions of other cells in which rustc has found `errors`, and returns whether
    /// there were any. `source` is what evcxr has written, and `file` is where rustc has read it.
    pub fn remove_broken(&mut self, source: &str, file: &str, errors: &[&Value]) -> bool {
        let own = BTreeSet::from_iter(self.contents.definitions.iter().map(|it| it.1.key.clone()));
        let count = self.dropped.len();
        let items = with_deep_stack(|| lines_of_items(source));
        let item_at = |span: &Value| {
            let span = call_site(span);
            let line = span["line_start"].as_u64().filter(|_| span["file_name"] == file)?;
            items.iter().find(|(lines, _)| lines.contains(&(line as usize))).map(|it| &it.1)
        };
        let spans = |error: &Value| error["spans"].as_array().cloned().unwrap_or_default();
        let (conflicts, others): (Vec<&Value>, Vec<&Value>) =
            errors.iter().partition(|it| CONFLICTS.iter().any(|code| it["code"]["code"] == *code));
        for error in conflicts {
            let (new, old): (Vec<_>, Vec<_>) =
                spans(error).iter().filter_map(item_at).partition(|it| own.contains(&it.key));
            for old in old.into_iter().filter(|it| it.is_nameless() && !new.is_empty()) {
                self.replace_conflicting(&old.key);
            }
        }
        // A conflict causes further errors wherever its methods are called.
        if self.dropped.len() > count {
            return true;
        }
        // evcxr puts a note about the cells' code in place of an error in its own code.
        for error in others.into_iter().filter(|it| it["level"] == "error") {
            let primary = spans(error).into_iter().filter(|it| it["is_primary"] == true);
            for old in primary.filter_map(|it| item_at(&it)).filter(|it| !own.contains(&it.key)) {
                self.suspend(&old.key, error["message"].as_str().unwrap_or_default());
            }
        }
        self.dropped.len() > count
    }

    fn replace_conflicting(&mut self, key: &str) {
        for Entry { origin, definition, .. } in self.drop_entries(|it| it.definition.key == key) {
            // Without ids, the other cell is most likely this cell before an edit.
            if origin.id.is_some() && self.cell.id.is_some() {
                self.conflicts.push(format!(
                    "this cell replaces `{}` of cell {}; a pipeline accepts only one of the two",
                    definition.label, origin.number
                ));
            }
        }
    }

    fn suspend(&mut self, key: &str, cause: &str) {
        for Entry { origin, definition, .. } in self.drop_entries(|it| it.definition.key == key) {
            let Definition { label, names, .. } = definition;
            let explanation =
                format!("`{label}` is undefined, because it no longer compiles ({cause})");
            self.broken.push(Stale { origin, label, names, explanation, needs_reminder: true });
        }
    }

    /// If the cell has failed, a note for each definition that it would break and that `text` names.
    pub fn explain(&self, text: &str) -> Vec<String> {
        let note = |it: &Stale| {
            format!("with this cell, in cell {}, {}", it.origin.number, it.explanation)
        };
        self.broken.iter().filter(|it| has_any(text, &it.names)).map(note).collect()
    }

    /// Makes this revision the `ledger`, and returns the warnings. `used` has the names that the
    /// cell uses, and `variables` the names and types of the kernel's variables.
    pub fn commit(
        mut self,
        ledger: &mut Ledger,
        used: &str,
        variables: &[(String, String)],
    ) -> Vec<String> {
        let bound = self.contents.variables.iter().map(|name| (name.clone(), self.cell.clone()));
        self.ledger.variables.extend(bound);
        let mut warnings = self.ledger.remind(used);
        self.broken.sort_by_key(|it| it.origin.number);
        warnings.extend(self.broken.iter().map(Stale::line));
        warnings.extend(variables.iter().filter_map(|(name, kind)| self.old_code_in(name, kind)));
        self.ledger.in_force = self.in_force();
        self.ledger.stale.append(&mut self.broken);
        *ledger = self.ledger;
        [warnings, self.conflicts].concat()
    }

    /// A trait object keeps the methods with which it was made.
    fn old_code_in(&self, variable: &str, written: &str) -> Option<String> {
        let (_, bounds) = written.split_once("dyn ")?;
        let is_held = |it: &&Definition| match &it.kind {
            Kind::Nameless { trait_name } => has_any(bounds, trait_name.as_slice()),
            _ => false,
        };
        let is_new = self.contents.variables.iter().any(|it| it == variable);
        let old = self.changed().find(is_held).filter(|_| !is_new)?;
        Some(format!(
            "cell {} must run again: the variable `{variable}` may still run the old `{}`",
            self.ledger.variables.get(variable)?.number,
            old.label
        ))
    }
}

/// The outermost macro call from which the code at a rustc span has come, or else the span itself.
pub fn call_site(span: &Value) -> &Value {
    span["expansion"].get("span").map_or(span, call_site)
}

fn lines_of_items(source: &str) -> Vec<(RangeInclusive<usize>, Definition)> {
    let items = syn::parse_str::<syn::File>(source).map_or(Vec::new(), |file| file.items);
    let placed = |item: &syn::Item| {
        let span = item.span();
        Some((span.start().line..=span.end().line, Definition::of_item(item).pop()?))
    };
    items.iter().filter_map(placed).collect()
}
