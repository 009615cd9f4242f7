//! What each process does: the values that it loads, the cells that it runs, and what it stores.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use kale_plan::{Action, Control, Options, Part, Task, Value, names};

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
    /// The versions that are stored.
    values: BTreeMap<Version, Value>,
    /// Those that `output:` tags ask for, each as its unit and its variable.
    exports: BTreeSet<(usize, usize)>,
}

pub(super) fn build(
    context: &Context<'_>,
    groups: &Groups,
    controls: &[Option<Control>],
    defaults: &Options,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Task> {
    let builder = Builder::new(context, groups, context.exports(diagnostics));
    let mut owners = HashMap::new();
    let mut tasks = Vec::new();
    for ((members, needs), &control) in groups.members.iter().zip(&groups.needs).zip(controls) {
        let first = context.name(members[0]);
        let mut name = names::label(first, "step", 30);
        if *owners.entry(name.clone()).or_insert(first) != first {
            name = names::with_hash(&name, first, 30);
        }
        let mut task = Task {
            name: name + context.steps.list[members[0]].part.task_suffix(),
            steps: members.iter().map(|&step| context.label(step)).collect(),
            control,
            needs: needs.iter().copied().collect(),
            options: options(context, members, defaults, diagnostics),
            ..Task::default()
        };
        builder.fill(&mut task, members);
        tasks.push(task);
    }
    context.store_for_python(groups, &mut tasks, diagnostics);
    tasks
}

fn options(
    context: &Context<'_>,
    members: &[usize],
    defaults: &Options,
    diagnostics: &mut Vec<Diagnostic>,
) -> Options {
    let section = |step: usize| &context.outline.sections[context.steps.list[step].section];
    let last_parts = members.iter().filter(|&&step| context.steps.list[step].part == Part::Last);
    diagnostics.extend(last_parts.filter_map(|&step| check_defaults(section(step), defaults)));
    let own = |step: usize| {
        let mut own = section(step).options.clone();
        if only_connects(context, step) {
            (own.limits, own.requests, own.compute) = Default::default();
            own.report = Some(false);
        }
        options::over(&own, defaults)
    };
    let mut options = own(members[0]);
    for &step in &members[1..] {
        match options::joined(&options, &own(step)) {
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

/// Whether this part only lists elements, collects them or tests a condition. It then needs none of
/// the resources, such as a GPU, that the step asks for.
fn only_connects(context: &Context<'_>, step: usize) -> bool {
    let (flow, step) = (context.flow, &context.steps.list[step]);
    let &[index] = &step.units[..] else { return false };
    let unit = &flow.units[index];
    unit.lift.is_some_and(|lift| index != flow.lifts[lift].head + 1)
        && unit.statements.len() + usize::from(unit.result.is_some()) == 1
        && !unit.effects.side_effects.contains(&SideEffect::StartsJob)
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
    fn new(context: &'a Context<'a>, groups: &Groups, exports: BTreeSet<(usize, usize)>) -> Self {
        let Context { flow, types, steps, order, .. } = context;
        let task_of = |unit: usize| steps.of_unit[unit].map(|step| groups.of_step[step]);
        let mut reads = vec![Vec::new(); flow.units.len()];
        let (mut values, mut taken) = (BTreeMap::new(), HashSet::new());
        order.reads.iter().for_each(|&read| reads[read.reader].push(read));
        let passed = order.reads.iter().filter(|it| task_of(it.writer) != task_of(it.reader));
        let kept = exports.iter().copied().chain(context.models());
        let kept = kept.map(|(writer, id)| (writer, Some(id)));
        for (writer, id) in passed.map(|read| (read.writer, read.variable)).chain(kept) {
            let Some(producer) = task_of(writer) else { continue };
            values.entry((writer, id)).or_insert_with(|| {
                let variable = id.map_or("environment", |id| &flow.variables[id].name);
                let stem = names::label(variable, "value", 40).replace('-', "_");
                let mut name = format!("{stem}_{}", flow.units[writer].cell);
                while !taken.insert(name.clone()) {
                    name.push('x');
                }
                let type_name = id.and_then(|id| types.slot(id)).map(|it| it.type_name.clone());
                Value {
                    name,
                    variable: variable.into(),
                    type_name: type_name.unwrap_or_default(),
                    producer,
                }
            });
        }
        Builder { context, reads, values, exports }
    }

    fn slot(&self, variable: Option<usize>) -> usize {
        variable.map_or(self.context.types.environment_slot, |id| self.context.types.slots[id])
    }

    fn fill(&self, task: &mut Task, members: &[usize]) {
        let Context { flow, steps, order, .. } = self.context;
        let of_step = |&step: &usize| steps.list[step].units.iter().map(move |&unit| (unit, step));
        let units: BTreeMap<usize, usize> = members.iter().flat_map(of_step).collect();
        // The value versions that this process has loaded, and the code that it has run.
        let (mut present, mut has_run) = (BTreeSet::new(), BTreeSet::new());
        let mut current = None;
        for (&unit, &step) in &units {
            if current.replace(step) != Some(step) {
                task.actions.push(Action::Step(self.context.label(step)));
            }
            if !flow.units[unit].has_code() {
                continue;
            }
            task.starts_jobs |=
                flow.units[unit].effects.side_effects.contains(&SideEffect::StartsJob);
            task.writes_files |= order.footprints[unit].writes_files();
            for read in &self.reads[unit] {
                let version = (read.writer, read.variable);
                if flow.units[read.writer].is_border {
                    if present.insert(version) {
                        self.context.load_from_python(read.variable, task);
                    }
                } else if flow.units[read.writer].is_replayed {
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
            if variable.is_some_and(|id| self.exports.contains(&(unit, id))) {
                task.exports.push(value.name.clone());
            }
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
