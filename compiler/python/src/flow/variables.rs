//! Reads, bindings and changes of global names.

use std::collections::{BTreeSet, HashMap};

use kale_plan::Cause;

use super::{Flow, package};
use crate::events::{Event, Kind, Need, Read, Root, Value};
use crate::known::{self, ITERATORS, OUTSIDE, TEMPORARY, UNSTORABLE};

/// The binding of a name that is not defined.
pub(super) const UNBOUND: usize = 0;

#[derive(Default)]
pub(super) struct Binding {
    /// `None` for [`UNBOUND`].
    pub unit: Option<usize>,
    pub kind: Kind,
    /// The functions that the value may refer to.
    pub code: BTreeSet<usize>,
    pub text: Option<String>,
    /// The unit after which the value cannot be stored.
    pinned: Option<usize>,
    /// Whether every use changes the value.
    is_consumed: bool,
    /// Whether the value is a client of a server.
    pub is_remote: bool,
    /// The index in `Analysis::arrivals`, if the value comes from Rust.
    pub arrival: Option<usize>,
}

impl Binding {
    fn is_replayed(&self) -> bool {
        matches!(
            self.kind,
            Kind::Module { is_replayed: true, .. } | Kind::Parameter { is_replayed: true }
        )
    }

    /// Whether the value can change, and can be stored as a part of another.
    fn is_shareable(&self) -> bool {
        let is_fixed = matches!(self.kind, Kind::Constant | Kind::Module { .. });
        self.unit.is_some() && !is_fixed && !self.is_replayed()
    }
}

/// What a value may refer to.
#[derive(Default)]
pub(super) struct Referents {
    bindings: BTreeSet<usize>,
    pub code: BTreeSet<usize>,
    /// The functions that may have computed the value.
    pub called: BTreeSet<usize>,
}

impl Flow<'_> {
    pub(super) fn bindings_of(&self, name: &str) -> Vec<usize> {
        self.names.get(name).cloned().unwrap_or_else(|| vec![UNBOUND])
    }

    fn set(&mut self, name: &str, bindings: Vec<usize>) {
        let old = self.names.insert(name.into(), bindings).unwrap_or_else(|| vec![UNBOUND]);
        self.undo.last_mut().map(|undo| undo.entry(name.into()).or_insert(old));
    }

    pub(super) fn branches(&mut self, branches: &[Vec<Event>]) {
        let ends = Vec::from_iter(branches.iter().map(|events| self.branch(events)));
        self.merge(&ends);
    }

    /// Applies `events`, undoes their bindings, and returns those.
    fn branch(&mut self, events: &[Event]) -> HashMap<String, Vec<usize>> {
        self.undo.push(HashMap::new());
        self.apply(events);
        let undo = self.undo.pop().unwrap_or_default().into_iter();
        undo.map(|(name, old)| (name.clone(), self.names.insert(name, old).unwrap_or_default()))
            .collect()
    }

    fn merge(&mut self, ends: &[HashMap<String, Vec<usize>>]) {
        for name in BTreeSet::from_iter(ends.iter().flat_map(HashMap::keys)) {
            let before = self.bindings_of(name);
            let all = ends.iter().flat_map(|end| end.get(name).unwrap_or(&before));
            let all = BTreeSet::from_iter(all.copied());
            self.set(name, all.into_iter().collect());
        }
    }

    pub(super) fn run(&mut self, functions: impl IntoIterator<Item = usize>) {
        let (is_outermost, bodies) = (self.running.is_empty(), self.functions);
        for function in functions {
            if self.running.insert(function) {
                let end = self.branch(&bodies[function].events);
                self.merge(&[end, HashMap::new()]);
            }
        }
        if is_outermost {
            self.running.clear();
        }
    }

    pub(super) fn read_in_source(&mut self, read: &Read) {
        self.receive(&read.name);
        let bindings = self.bindings_of(&read.name);
        let is_needed = read.need != Need::Guess && !self.unknown.may_be_bound;
        if bindings == [UNBOUND] && is_needed && !known::is_builtin(&read.name) {
            self.missing.entry(read.name.clone()).or_insert(self.cell);
        }
        if self.running.is_empty() {
            if bindings == [UNBOUND] {
                self.note_unknown(read);
            }
            let is_data = |&it: &usize| {
                let kind = &self.bindings[it].kind;
                it != UNBOUND && !matches!(kind, Kind::Module { .. } | Kind::Function | Kind::Class)
            };
            let is_own = |&it: &usize| self.bindings[it].unit == Some(self.current());
            if self.is_in_metrics && bindings.iter().any(is_data) {
                // A loop's variable is no metric, but a variable that the cell computes is.
                if self.undo.is_empty() || !bindings.iter().all(is_own) {
                    self.analysis.metrics.retain(|(name, _)| *name != read.name);
                    self.analysis.metrics.push((read.name.clone(), self.cell));
                }
            }
        }
        if bindings.contains(&UNBOUND) && known::is_history(&read.name) {
            self.join(0, || format!("`{}` is IPython's record of earlier cells", read.name));
        }
        self.read(&read.name);
    }

    /// Reads `name`, and runs the functions that its value may refer to.
    pub(super) fn read(&mut self, name: &str) {
        self.receive(name);
        let (current, mut code) = (self.current(), BTreeSet::new());
        for id in self.bindings_of(name) {
            let binding = &self.bindings[id];
            let (unit, pinned, is_consumed) = (binding.unit, binding.pinned, binding.is_consumed);
            let (is_replayed, is_shareable) = (binding.is_replayed(), binding.is_shareable());
            let is_parameter = binding.kind == Kind::Parameter { is_replayed: true };
            code.extend(&binding.code);
            if let Some(arrival) = binding.arrival {
                self.analysis.arrivals[arrival].is_read = true;
            }
            if is_parameter {
                self.unit().parameters.insert(name.into());
                self.unit().inputs.insert(name.into());
            }
            if unit != Some(current) {
                let first = self.unit().reads.entry(name.into()).or_insert(unit);
                *first = unit.min(*first);
            }
            if let Some(unit) = unit.filter(|&unit| unit != current && !is_replayed) {
                self.wait(unit, Cause::Variable(name.into()));
                self.units[unit].readers.insert(name.into(), current);
                self.unit().inputs.insert(name.into());
            }
            if let Some(unit) = pinned {
                self.join(unit, || format!("`{name}` cannot be stored"));
            }
            if !is_shareable {
                continue;
            }
            let group = self.aliases.of(id);
            group.users.insert(current);
            code.extend(&group.code);
            let (changers, temporary) = (group.changers.clone(), group.temporary);
            changers.into_iter().for_each(|unit| self.wait(unit, Cause::Variable(name.into())));
            if let Some(unit) = temporary {
                self.join(unit, || format!("`{name}` may lead to a temporary file"));
            }
            if is_consumed {
                self.change_group(id, name);
            }
        }
        self.run(code);
    }

    pub(super) fn read_all(&mut self) {
        self.unit().effects.reads_all = true;
        BTreeSet::from_iter(self.names.keys().cloned()).iter().for_each(|name| self.read(name));
    }

    /// Reads each class and function, as a pickle may name any of them.
    pub(super) fn read_definitions(&mut self) {
        let is_definition =
            |&it: &usize| matches!(self.bindings[it].kind, Kind::Function | Kind::Class);
        let found = self.names.iter().filter(|(_, all)| all.iter().any(is_definition));
        let names = BTreeSet::from_iter(found.map(|(name, _)| name.clone()));
        names.iter().for_each(|name| self.read(name));
    }

    /// Changes the object of `name` in place. An object that this unit has made is its own affair.
    pub(super) fn change(&mut self, name: &str) {
        self.note_write(name);
        for id in self.bindings_of(name) {
            let binding = &self.bindings[id];
            let is_own = binding.unit == Some(self.current()) && binding.kind != Kind::Alias;
            if binding.is_shareable() && !is_own {
                self.change_group(id, name);
            }
        }
    }

    fn change_group(&mut self, binding: usize, name: &str) {
        let current = self.current();
        let group = self.aliases.of(binding);
        let users = std::mem::replace(&mut group.users, [current].into());
        let changers = std::mem::replace(&mut group.changers, [current].into());
        let names = group.names.clone();
        for unit in users.into_iter().chain(changers) {
            self.wait(unit, Cause::Variable(name.into()));
        }
        self.unit().effects.changes.extend(names);
    }

    /// Makes the object of `name` refer to `value`.
    pub(super) fn put_into(&mut self, name: &str, value: &Value) {
        let referents = self.referents(value);
        for id in self.bindings_of(name) {
            if self.bindings[id].is_shareable() {
                referents.bindings.iter().for_each(|&other| self.aliases.merge(id, other));
                self.aliases.of(id).code.extend(&referents.code);
            }
        }
    }

    pub(super) fn referents(&self, value: &Value) -> Referents {
        let (mut found, mut values) = (Referents::default(), vec![value]);
        while let Some(value) = values.pop() {
            found.code.extend(&value.code);
            let held = value.held.iter().map(|name| (name, false));
            for (name, is_called) in held.chain(value.called.iter().map(|name| (name, true))) {
                for id in self.bindings_of(name) {
                    let binding = &self.bindings[id];
                    if !is_called || binding.kind != Kind::Function {
                        found.bindings.extend(binding.is_shareable().then_some(id));
                        found.code.extend(&binding.code);
                        continue;
                    }
                    for &function in binding.code.iter().filter(|&&it| found.called.insert(it)) {
                        found
                            .code
                            .extend(self.functions[function].is_suspended.then_some(function));
                        values.push(&self.functions[function].result);
                    }
                }
            }
        }
        found
    }

    pub(super) fn bind(&mut self, name: &str, value: &Value) {
        self.replace_offer(name);
        let (current, mut referents) = (self.current(), self.referents(value));
        let (kind, text) = (value.kind.clone(), self.text_of(value));
        let mut new = Binding { unit: Some(current), kind, text, ..Binding::default() };
        let mut is_temporary = false;
        match &value.kind {
            Kind::Updated => {
                self.change(name);
                let old = self.referents(&Value { held: vec![name.into()], ..Value::default() });
                new.kind = if old.bindings.is_empty() { Kind::New } else { Kind::Alias };
                referents.bindings.extend(old.bindings);
                referents.code.extend(old.code);
            }
            Kind::Generator => new.pinned = Some(current),
            Kind::Parameter { is_replayed: false } => {
                _ = self.unit().parameters.insert(name.into())
            }
            Kind::Made(callee) => {
                let path = self.module_path(callee).unwrap_or_default();
                let is_bare = callee.attributes.is_empty();
                let own = match &callee.root {
                    Root::Global(name) if is_bare => self.bindings_of(name),
                    _ => Vec::new(),
                };
                let functions = own.iter().map(|&it| &self.bindings[it]);
                let mut code =
                    functions.filter(|it| it.kind == Kind::Function).flat_map(|it| &it.code);
                let is_own = path.is_empty() && is_bare && own != [UNBOUND];
                let is_unstorable = match is_own {
                    true => code.any(|&it| self.functions[it].is_suspended),
                    false => UNSTORABLE.has(callee.name()) && package(&path) != "PIL",
                };
                new.pinned = is_unstorable.then_some(current);
                new.is_consumed =
                    is_bare && ITERATORS.has(callee.name()) || package(&path) == "itertools";
                new.is_remote = OUTSIDE.has(&path) && UNSTORABLE.has(callee.name())
                    || path.ends_with(".Session");
                is_temporary = TEMPORARY.has(callee.name());
            }
            // Another name for a value shares its limits.
            Kind::Alias if matches!(value.text.as_deref(), Some([_])) => {
                let same = referents.bindings.iter().map(|&it| &self.bindings[it]);
                new.pinned = same.clone().find_map(|it| it.pinned.map(|_| current));
                new.is_consumed = same.clone().any(|it| it.is_consumed);
            }
            _ => {}
        }
        let id = self.bindings.len();
        self.bindings.push(Binding { code: referents.code, ..new });
        self.aliases.add(name, current);
        self.aliases.of(id).temporary = is_temporary.then_some(current);
        referents.bindings.iter().for_each(|&other| self.aliases.merge(id, other));
        self.set(name, vec![id]);
        self.unit().binds.insert(name.into());
        self.unknown.note_binding(name, self.cell);
        self.note_write(name);
    }

    /// Notes that the value of `name` cannot be stored after this unit.
    pub(super) fn pin(&mut self, name: &str) {
        let mut bindings = self.bindings_of(name);
        bindings.push(self.bindings.len());
        let unit = Some(self.current());
        self.bindings.push(Binding { unit, pinned: unit, ..Binding::default() });
        self.aliases.add(name, self.current());
        self.set(name, bindings);
    }
}
