//! Follows the events of all cells in notebook order.

mod aliases;
mod calls;
mod files;
mod foreign;
mod unknown;
mod variables;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use aliases::Aliases;
use kale_plan::Cause;
use kale_plan::digest::digest;
use variables::Binding;

use crate::events::{Effect, Event, Function};
use crate::known::NATIVE_FILES;
use crate::scan::Scanned;
use crate::{ANY_PATH, Analysis, Effects, Foreign, Import, Replay, Role, Section, Surroundings};

/// Consecutive cells of one section, with the preamble cells before them.
#[derive(Debug, Default)]
pub(crate) struct Unit {
    pub section: usize,
    /// Each cell's number, and whether the cell is of the section.
    pub cells: Vec<(usize, bool)>,
    pub digest: String,
    pub waits: BTreeSet<(usize, Cause)>,
    /// Each name that is read, with the first unit that its value may come from, if it has one.
    pub reads: BTreeMap<String, Option<usize>>,
    /// The variables and parameters that come from other units.
    pub inputs: BTreeSet<String>,
    pub binds: BTreeSet<String>,
    /// Each name that this unit binds and a later one reads, with the last such unit.
    pub readers: BTreeMap<String, usize>,
    pub parameters: BTreeSet<String>,
    pub effects: Effects,
    pub lesson: Effects,
    pub texts: BTreeSet<String>,
    /// The earlier units whose process this unit needs, each with the reason.
    pub joins: BTreeMap<usize, String>,
    /// What makes all later units need this unit's process.
    pub holds: Option<String>,
    /// What the unit has started and not waited for.
    running: Option<String>,
    /// The variables that the unit has put objects into.
    stored_into: BTreeSet<String>,
    /// Whether the unit has given a `random_state=`.
    has_random_state: bool,
    pub binds_any: bool,
    pub has_star_import: bool,
    pub has_native_files: bool,
    pub reads_times: bool,
}

struct Flow<'a> {
    functions: &'a [Function],
    surroundings: &'a dyn Surroundings,
    foreign: &'a Foreign,
    /// The variables of Rust cells that no Python cell has read or replaced, each with its border.
    offered: HashMap<String, usize>,
    analysis: &'a mut Analysis,
    /// The last unit is the current one.
    units: Vec<Unit>,
    cell: usize,
    is_in_metrics: bool,
    bindings: Vec<Binding>,
    aliases: Aliases,
    /// The bindings that each name may have at this point.
    names: HashMap<String, Vec<usize>>,
    /// For each open branch, the bindings that it has replaced.
    undo: Vec<HashMap<String, Vec<usize>>>,
    /// The functions that the current read has run. Empty outside a function.
    running: HashSet<usize>,
    unknown: unknown::Reads,
    missing: BTreeMap<String, usize>,
    is_seeded: bool,
    keeps_figures: bool,
    has_changed_directory: bool,
    /// Whether the places in which Python looks for modules have changed.
    has_moved: bool,
    has_native_files: bool,
    /// The last unit that may have installed or written a module.
    installer: Option<usize>,
    /// Such a unit that an import has followed, which every later task repeats.
    provider: Option<usize>,
}

/// Also returns each name that a cell may need before anything defines it, with that cell.
pub(crate) fn follow(
    cells: &[Scanned],
    functions: &[Function],
    sections: &[Section],
    surroundings: &dyn Surroundings,
    foreign: &Foreign,
    analysis: &mut Analysis,
) -> (Vec<Unit>, BTreeMap<String, usize>) {
    let mut flow = Flow {
        functions,
        surroundings,
        foreign,
        offered: HashMap::new(),
        analysis,
        units: Vec::new(),
        cell: 0,
        is_in_metrics: false,
        bindings: vec![Binding::default()],
        aliases: Aliases::default(),
        names: HashMap::new(),
        undo: Vec::new(),
        running: HashSet::new(),
        unknown: Default::default(),
        missing: BTreeMap::new(),
        is_seeded: false,
        keeps_figures: false,
        has_changed_directory: false,
        has_moved: false,
        has_native_files: false,
        installer: None,
        provider: None,
    };
    flow.aliases.add("", 0);
    let owners = owners(cells, sections);
    let mut start = 0;
    for run in owners.chunk_by(|a, b| a == b) {
        let (section, indices) = (run[0], start..start + run.len());
        start = indices.end;
        let own = indices.clone().filter(|&index| cells[index].section == section);
        let digest = digest(own.map(|index| &flow.analysis.cells[index].digest));
        let lesson = surroundings.lesson(&digest);
        flow.units.push(Unit { section, digest, lesson, ..Unit::default() });
        flow.begin_unit();
        for cell in &cells[indices] {
            flow.cell = cell.number;
            flow.is_in_metrics = matches!(sections[cell.section].role, Role::Metrics { .. });
            flow.unit().cells.push((cell.number, cell.section == section));
            flow.accept_offers();
            flow.apply(&cell.events);
            flow.read_exports();
        }
        flow.end_unit();
    }
    flow.report_unknown_names();
    let position = |number| cells.iter().position(|it| it.number == number);
    flow.analysis.replays.sort_by_cached_key(|it| position(it.cell));
    (flow.units, flow.missing)
}

/// The section that runs each cell. A preamble runs with the section below it, or else above it.
fn owners(cells: &[Scanned], sections: &[Section]) -> Vec<usize> {
    let mut is_step = Vec::from_iter(sections.iter().map(|it| it.role == Role::Step));
    cells.iter().for_each(|cell| is_step[cell.section] |= !cell.is_preamble);
    let mut next =
        cells.iter().rfind(|it| is_step[it.section]).or(cells.first()).map(|it| it.section);
    let mut owners = Vec::new();
    for cell in cells.iter().rev() {
        next = if is_step[cell.section] { Some(cell.section) } else { next };
        owners.extend(next);
    }
    owners.reverse();
    owners
}

impl Flow<'_> {
    fn current(&self) -> usize {
        self.units.len() - 1
    }

    fn unit(&mut self) -> &mut Unit {
        self.units.last_mut().expect("a unit is open")
    }

    fn wait(&mut self, unit: usize, cause: Cause) {
        if unit != self.current() {
            self.unit().waits.insert((unit, cause));
        }
    }

    fn join(&mut self, unit: usize, reason: impl FnOnce() -> String) {
        if unit != self.current() {
            self.unit().joins.entry(unit).or_insert_with(reason);
        }
    }

    fn hold(&mut self, what: String) {
        self.unit().holds.get_or_insert(what);
    }

    fn begin_unit(&mut self) {
        self.is_seeded |= self.unit().lesson.draws;
        if self.unit().lesson.reads_all {
            self.read_all();
        }
    }

    fn end_unit(&mut self) {
        let unit = self.unit();
        unit.holds = unit.holds.take().or(unit.running.take());
        if unit.lesson.holds_process {
            unit.holds.get_or_insert("its code".into());
        }
        for name in unit.lesson.unstorable.clone() {
            self.pin(&name);
        }
        for name in self.unit().lesson.changes.clone() {
            self.note_write(&name);
        }
        let has_native_files = self.has_native_files;
        self.unit().has_native_files = has_native_files;
        if let Some(provider) = self.provider {
            self.wait(provider, Cause::Process);
        }
    }

    fn apply(&mut self, events: &[Event]) {
        for event in events {
            match event {
                Event::Read(read) => self.read_in_source(read),
                Event::Bind(name, value) => self.bind(name, value),
                Event::Call(call) => self.call(call),
                Event::Store(chain, value, statement) => self.store(chain, value, statement),
                Event::Decorate(chain, value) => self.decorate(chain, value),
                Event::Branches(branches) => self.branches(branches),
                Event::Run(function) => self.run([*function]),
                Event::Import { module, bytes, is_certain } => {
                    self.provider = self.installer;
                    self.has_native_files |= NATIVE_FILES.has(package(module));
                    let is_required = *is_certain && self.installer.is_none() && !self.has_moved;
                    let (module, cell, bytes) = (module.clone(), self.cell, bytes.clone());
                    self.analysis.imports.push(Import { module, cell, bytes, is_required });
                }
                Event::Effect(effect) => self.effect(effect),
            }
        }
    }

    fn effect(&mut self, effect: &Effect) {
        match effect {
            Effect::ReadsAll => self.read_all(),
            Effect::BindsAny => {
                self.read_all();
                let names = Vec::from_iter(self.names.keys().cloned());
                names.iter().for_each(|name| self.change(name));
                (self.unit().binds_any, self.unknown.may_be_bound) = (true, true);
            }
            Effect::StarImport => {
                (self.unit().has_star_import, self.unknown.may_be_bound) = (true, true);
            }
            Effect::Configures => self.unit().effects.configures = true,
            Effect::ChangesDirectory => self.configure("os.chdir", &None),
            Effect::HoldsProcess(what) => self.hold(what.clone()),
            Effect::KeepsFigures => self.keeps_figures = true,
            Effect::Outside => {
                self.installer = Some(self.current());
                self.unit().effects.outside = true;
            }
            Effect::Writes(path) => self.use_file(Some(path).filter(|it| *it != ANY_PATH), true),
            Effect::Text(text) => _ = self.unit().texts.insert(text.clone()),
            Effect::Replay(source, names) => self.replay(source, names.clone()),
        }
    }

    fn replay(&mut self, source: &str, names: Vec<String>) {
        let replay = Replay { cell: self.cell, source: source.into(), names, is_parameter: false };
        self.analysis.replays.push(replay);
    }
}

/// The first part of a dotted path.
fn package(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}
