//! What each process does: the values that it loads, the cells that it runs, and what it stores.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use kale_plan::{Action, Options, Task, Value, names};

use super::Context;
use super::joins::Groups;
use super::order::Read;
use crate::diagnostic::{Code, Diagnostic, listed};
use crate::options;
use crate::outline::Section;
use crate::scan::SideEffect;

/// A variable, or the environment, as one unit left it.
type Version = (usize, Option<usize>);

struct Builder<'a> {
    context: &'a Context<'a>,
    /// What each unit reads.
    reads: Vec<Vec<Read>>,
    /// The versions that pass between tasks.
    values: BTreeMap<Version, Value>,
}

pub(super) fn build(
    context: &Context<'_>,
    groups: &Groups,
    defaults: &Options,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Task> {
    let builder = Builder::new(context, groups);
    let mut taken = HashSet::new();
    let mut tasks = Vec::new();
    for (members, needs) in groups.members.iter().zip(&groups.needs) {
        let first = context.name(members[0]);
        let mut name = names::label(first, "step", 30);
        if !taken.insert(name.clone()) {
            name = names::with_hash(&name, first, 30);
        }
        let mut task = Task {
            name,
            steps: members.iter().map(|&step| context.name(step).into()).collect(),
            needs: needs.iter().copied().collect(),
            options: options(context, members, defaults, diagnostics),
            ..Task::default()
        };
        builder.fill(&mut task, members);
        tasks.push(task);
    }
    tasks
}

fn options(
    context: &Context<'_>,
    members: &[usize],
    defaults: &Options,
    diagnostics: &mut Vec<Diagnostic>,
) -> Options {
    let section = |step: usize| &context.outline.sections[context.steps.list[step].section];
    diagnostics.extend(members.iter().filter_map(|&step| check_defaults(section(step), defaults)));
    let mut options = options::over(&section(members[0]).options, defaults);
    for &step in &members[1..] {
        match options::joined(&options, &options::over(&section(step).options, defaults)) {
            Ok(joined) => options = joined,
            Err(conflict) => {
                let steps = listed(members.iter().map(|&step| context.name(step)));
                let message = format!("{steps} must run in one process, but ask for {conflict}");
                let error = Diagnostic::error(Code::ConflictingTags, message)
                    .in_cell(section(step).first_cell);
                diagnostics.push(error.help("give them the same tag, or remove what joins them"));
            }
        }
    }
    options::request_whole_devices(&mut options);
    options
}

/// Rejects a request above its limit if either is a default. The outline checks the other cases.
fn check_defaults(section: &Section, defaults: &Options) -> Option<Diagnostic> {
    let options = options::over(&section.options, defaults);
    let resource = options::over_limit(&options)
        .filter(|_| options::over_limit(&section.options).is_none())?;
    let message = format!("`{}` requests more {resource} than its limit", section.name);
    let error = Diagnostic::error(Code::ConflictingTags, message).in_cell(section.first_cell);
    Some(error.help("change its tags, or `steps_defaults` in the metadata"))
}

impl<'a> Builder<'a> {
    fn new(context: &'a Context<'a>, groups: &Groups) -> Self {
        let Context { flow, types, steps, order, .. } = context;
        let task_of = |unit: usize| steps.of_unit[unit].map(|step| groups.of_step[step]);
        let mut reads = vec![Vec::new(); flow.units.len()];
        let (mut values, mut taken) = (BTreeMap::new(), HashSet::new());
        for &read in &order.reads {
            reads[read.reader].push(read);
            let Some(producer) =
                task_of(read.writer).filter(|&it| Some(it) != task_of(read.reader))
            else {
                continue;
            };
            values.entry((read.writer, read.variable)).or_insert_with(|| {
                let variable = read.variable.map_or("environment", |id| &flow.variables[id].name);
                let stem = names::label(variable, "value", 40).replace('-', "_");
                let mut name = format!("{stem}_{}", flow.units[read.writer].cell);
                while !taken.insert(name.clone()) {
                    name.push('x');
                }
                let type_name =
                    read.variable.and_then(|id| types.slot(id)).map(|it| it.type_name.clone());
                Value {
                    name,
                    variable: variable.into(),
                    type_name: type_name.unwrap_or_default(),
                    producer,
                }
            });
        }
        Builder { context, reads, values }
    }

    fn slot(&self, variable: Option<usize>) -> usize {
        variable.map_or(self.context.types.environment_slot, |id| self.context.types.slots[id])
    }

    fn fill(&self, task: &mut Task, members: &[usize]) {
        let Context { flow, steps, .. } = self.context;
        let of_step = |&step: &usize| steps.list[step].units.iter().map(move |&unit| (unit, step));
        let units: BTreeMap<usize, usize> = members.iter().flat_map(of_step).collect();
        // The value versions that this process has loaded, and the code that it has run.
        let (mut present, mut has_run) = (BTreeSet::new(), BTreeSet::new());
        let mut current = None;
        for (&unit, &step) in &units {
            if current.replace(step) != Some(step) {
                task.actions.push(Action::Step(self.context.name(step).into()));
            }
            if !flow.units[unit].has_code() {
                continue;
            }
            task.starts_jobs |=
                flow.units[unit].effects.side_effects.contains(&SideEffect::StartsJob);
            for read in &self.reads[unit] {
                let version = (read.writer, read.variable);
                if flow.units[read.writer].is_replayed {
                    has_run.insert(read.writer);
                    let name = read.variable.map(|id| &flow.variables[id].name);
                    task.parameters
                        .extend(name.filter(|it| !task.parameters.contains(it)).cloned());
                } else if !units.contains_key(&read.writer) && present.insert(version) {
                    let value = &self.values[&version];
                    task.actions.push(Action::Load {
                        slot: self.slot(read.variable),
                        value: value.name.clone(),
                    });
                    task.inputs.push(value.clone());
                }
            }
            for (index, (origin, _)) in flow.setups.iter().enumerate() {
                let code = flow.units.len() + index;
                if *origin < unit && !units.contains_key(origin) && has_run.insert(code) {
                    task.actions.push(Action::Run(code));
                }
            }
            task.actions.push(Action::Run(unit));
            self.finish_unit(unit, task);
        }
        // Parameters go first, so that they never overwrite what the task has loaded.
        let replayed = has_run.into_iter().filter(|&code| code < flow.units.len());
        let at = task.actions.len().min(1);
        task.actions.splice(at..at, replayed.map(Action::Run));
    }

    fn finish_unit(&self, unit: usize, task: &mut Task) {
        let Context { flow, types, .. } = self.context;
        let declared = flow.variables[flow.units[unit].variables.clone()].iter();
        task.parameters
            .extend(declared.filter(|it| it.parameter.is_some()).map(|it| it.name.clone()));
        for (&(_, variable), value) in self.values.range((unit, None)..(unit + 1, None)) {
            task.actions
                .push(Action::Save { slot: self.slot(variable), value: value.name.clone() });
            task.outputs.push(value.clone());
        }
        for &id in &flow.units[unit].metrics {
            let name = &flow.variables[id].name;
            // Of the cells that report a name, the notebook's last wins, whichever finishes last.
            let is_namesake = |&other: &usize| flow.variables[other].name == *name;
            let last = flow.units.iter().rposition(|it| it.metrics.iter().any(is_namesake));
            if last == Some(unit) && types.slot(id).is_none_or(|slot| slot.is_metric) {
                task.actions.push(Action::Metric(types.slots[id]));
                task.metrics.push(name.clone());
            }
        }
    }
}
