//! Which cells must run after which, for the notebook's results to hold.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::types::Types;
use crate::flow::Flow;
use crate::flow::files::{Files, absolute};
use crate::plan::Cause;
use crate::scan::Deed;

/// One unit taking a value from the last unit that wrote it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    /// `None` for the environment and the working directory.
    pub variable: Option<usize>,
    pub writer: usize,
    pub reader: usize,
}

#[derive(Default)]
pub(super) struct Order {
    pub reads: Vec<Read>,
    /// For each unit, the earlier units that it waits for.
    pub waits: Vec<Vec<(usize, Cause)>>,
    /// For each unit, its files, with those that its variables hold open.
    pub files: Vec<Files>,
    /// For each unit, whether it may change the environment or the working directory.
    sets_environment: Vec<bool>,
    /// Units that share what lives in their process: a `static`, a logger.
    pub sharers: Vec<(Cause, Vec<usize>)>,
}

impl Order {
    pub fn of(flow: &Flow, types: &Types<'_>) -> Order {
        let running = |unit: &usize| flow.units[*unit].has_code() && !flow.units[*unit].is_replayed;
        let units: Vec<usize> = (0..flow.units.len()).filter(running).collect();
        let mut order = Order { waits: vec![Vec::new(); flow.units.len()], ..Order::default() };
        order.by_variables(flow, types);
        order.gather_effects(flow, types, &units);
        order.by_environment(&units);
        order.by_shared_state(flow, &units);
        order.by_files(&flow.folder, &units);
        order.by_job_names(flow, types, &units);
        order
    }

    fn by_variables(&mut self, flow: &Flow, types: &Types<'_>) {
        for id in flow.slotted() {
            let variable = &flow.variables[id];
            let mut writer = variable.unit;
            for reader in types.users(id) {
                self.reads.push(Read { variable: Some(id), writer, reader });
                self.waits[reader].push((writer, Cause::Variable(variable.name.clone())));
                if flow.units[reader].uses[&id].may_write || types.changes_when_used(id) {
                    writer = reader;
                }
            }
        }
    }

    fn by_environment(&mut self, units: &[usize]) {
        let mut last = None;
        for &reader in units {
            if let Some(writer) = last {
                self.reads.push(Read { variable: None, writer, reader });
                self.waits[reader].push((writer, Cause::ProcessState));
            }
            if self.sets_environment[reader] {
                last = Some(reader);
            }
        }
    }

    fn by_shared_state(&mut self, flow: &Flow, units: &[usize]) {
        let mut statics: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for &unit in units {
            for key in &flow.units[unit].effects.statics {
                statics.entry(key).or_default().push(unit);
            }
        }
        self.sharers
            .extend(statics.into_iter().map(|((_, name), it)| (Cause::Static(name.clone()), it)));
        let sets_state = |&unit: &usize| {
            let deeds = &flow.units[unit].effects.deeds;
            deeds.contains(&Deed::SetsLogger) || deeds.contains(&Deed::SetsProcessState)
        };
        if let Some(first) = units.iter().position(sets_state) {
            self.sharers.push((Cause::ProcessState, units[first..].to_vec()));
        }
        for (cause, sharers) in &self.sharers {
            sharers.windows(2).for_each(|pair| self.waits[pair[1]].push((pair[0], cause.clone())));
        }
    }

    /// An open file, a closure or a job goes on doing what the cells that had it did.
    fn gather_effects(&mut self, flow: &Flow, types: &Types<'_>, units: &[usize]) {
        self.files = vec![Files::default(); flow.units.len()];
        self.sets_environment = vec![false; flow.units.len()];
        // For each such variable or `static`, the last unit that had it.
        let mut last: BTreeMap<(usize, Option<&str>), usize> = BTreeMap::new();
        let mut has_moved = false;
        for &index in units {
            let unit = &flow.units[index];
            let has = |deed| unit.effects.deeds.contains(&deed);
            let mut files = unit.effects.files.clone();
            let mut sets_environment = has(Deed::SetsEnvironment) || has(Deed::ChangesDirectory);
            let used = unit.uses.keys().filter(|&&id| types.is_user(id, index));
            let variables = used
                .chain(&unit.defines)
                .filter(|&&id| types.is_unstorable(id) || types.is_job(id));
            let statics =
                unit.effects.statics.iter().map(|(item, name)| (*item, Some(name.as_str())));
            for holder in variables.map(|&id| (id, None)).chain(statics) {
                if let Some(earlier) = last.insert(holder, index) {
                    files.add(&self.files[earlier]);
                    sets_environment |= self.sets_environment[earlier];
                }
            }
            // From another directory, the same words name other files.
            has_moved |= has(Deed::ChangesDirectory);
            files.unknown |= has_moved && !files.is_empty();
            (self.files[index], self.sets_environment[index]) = (files, sets_environment);
        }
    }

    fn by_files(&mut self, folder: &Path, units: &[usize]) {
        let mut last_unknown = None;
        // The last unit to name each path, since the last one with an unknown path.
        let mut last: BTreeMap<PathBuf, usize> = BTreeMap::new();
        for &unit in units.iter().filter(|&&unit| !self.files[unit].is_empty()) {
            let (files, waits) = (&self.files[unit], &mut self.waits[unit]);
            for name in files.named.keys() {
                let path = absolute(name, folder);
                let below = last.range(path.clone()..);
                let below = below.take_while(|(other, _)| other.starts_with(&path));
                let above = path.ancestors().filter_map(|folder| last.get_key_value(folder));
                let earlier = below.chain(above).map(|(_, &earlier)| earlier);
                waits.extend(earlier.map(|earlier| (earlier, Cause::File(name.clone()))));
            }
            let is_explained = |earlier: usize, waits: &[(usize, Cause)]| {
                waits
                    .iter()
                    .any(|(from, cause)| *from == earlier && matches!(cause, Cause::File(_)))
            };
            let all = last.values().filter(|_| files.unknown).copied();
            for earlier in all.chain(last_unknown) {
                if !is_explained(earlier, waits) {
                    waits.push((earlier, Cause::UnknownFile));
                }
            }
            if files.unknown {
                last.clear();
                last_unknown = Some(unit);
            }
            last.extend(files.named.keys().map(|name| (absolute(name, folder), unit)));
        }
    }

    /// A job that is found by name may be any job.
    fn by_job_names(&mut self, flow: &Flow, types: &Types<'_>, units: &[usize]) {
        let (mut last_finder, mut others) = (None, Vec::new());
        for &index in units {
            let unit = &flow.units[index];
            let finds = unit.effects.deeds.contains(&Deed::FindsJob);
            let starts = unit.effects.deeds.contains(&Deed::StartsJob);
            if finds || starts || unit.uses.keys().any(|&id| types.is_job(id)) {
                let earlier = if finds { std::mem::take(&mut others) } else { Vec::new() };
                let cause = |from| (from, Cause::Job);
                self.waits[index].extend(earlier.into_iter().chain(last_finder).map(cause));
                if finds { last_finder = Some(index) } else { others.push(index) }
            }
        }
    }
}
