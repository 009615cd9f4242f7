//! Makes one plan of the plans of both languages.
//!
//! Neither analysis sees the other's effects, so all steps above a change of language end before
//! any step below it starts.

use std::collections::BTreeSet;

use kale_plan::cache_keys::{DependencyKind, TaskFingerprint};
use kale_plan::{Cause, Edge, Part, Plan, Step, Task};
use kale_python::Crossing;

use crate::diagnostic::{Code, Diagnostic, listed};
use crate::flow::Flow;
use crate::flow::crossings::FOREIGN_TASK;
use crate::notebook::Notebook;
use crate::outline::Outline;
use crate::python::Python;

/// Tells the Python half what it loads and stores, with the types in the Rust half's plan.
pub(crate) fn crossings(flow: &Flow, rust: &Plan, python: &Python) -> Vec<Crossing> {
    let describe = |(index, it): (usize, &crate::flow::crossings::Crossing)| {
        let (name, value) = (&flow.variables[it.variable].name, flow.crossing_value(index).name);
        let cell = match it.leaves {
            Some(_) => {
                let mut all = python.analysis.arrivals.iter();
                all.find(|other| (&other.name, other.border) == (name, it.border))?.cell
            }
            None => {
                let all = python.foreign.exports.iter();
                all.filter(|other| other.0 == *name && other.1 >= it.border).map(|it| it.1).min()?
            }
        };
        let mut values = rust.tasks.iter().flat_map(|it| it.inputs.iter().chain(&it.outputs));
        let rust_type = values.find(|it| it.name == value)?.type_name.clone();
        Some(Crossing {
            name: name.clone(),
            cell,
            is_import: it.leaves.is_some(),
            value,
            rust_type,
        })
    };
    flow.crossings.iter().enumerate().filter_map(describe).collect()
}

fn steps_of<'a>(steps: &'a [Step], task: &'a Task) -> impl Iterator<Item = &'a Step> {
    steps.iter().filter(|step| task.steps.iter().any(|it| Part::of(it).0 == step.name))
}

pub(crate) fn plans(
    notebook: &Notebook,
    halves: [Plan; 2],
    diagnostics: &mut Vec<Diagnostic>,
) -> Plan {
    // The number of changes of language above each cell.
    let (mut stages, mut last) = (Vec::new(), None);
    for cell in &notebook.cells {
        let language = cell.is_code.then(|| notebook.is_rust(cell.number)).or(last);
        let has_changed = std::mem::replace(&mut last, language) != language;
        stages.push(stages.last().unwrap_or(&0) + usize::from(has_changed));
    }
    let [rust, python] = &halves;
    let mut steps = [&rust.steps[..], &python.steps].concat();
    steps.sort_by_key(|it| it.cells.first().copied());
    let mut order = Vec::new();
    for (half, plan) in halves.iter().enumerate() {
        for (index, task) in plan.tasks.iter().enumerate() {
            let cells = BTreeSet::from_iter(steps_of(&steps, task).flat_map(|it| &it.cells));
            let [first, last] = [cells.first(), cells.last()].map(|it| it.map_or(1, |it| **it));
            if stages[first - 1] != stages[last - 1] {
                diagnostics.push(interrupted(task, half == 0).in_cell(first));
            }
            order.push((stages[first - 1], half, index));
        }
    }
    order.sort_unstable();

    let mut tasks: Vec<Task> = Vec::new();
    for &(stage, half, index) in &order {
        let mut task = halves[half].tasks[index].clone();
        let place = |old: usize| order.iter().position(|it| (it.1, it.2) == (half, old));
        task.needs = task.needs.iter().filter_map(|&it| place(it)).collect();
        task.needs.retain(|&it| it < tasks.len());
        task.outputs.iter_mut().for_each(|it| it.producer = tasks.len());
        let start = order.partition_point(|it| it.0 < stage);
        if task.needs.iter().all(|&it| it < start) {
            let is_last =
                |&it: &usize| tasks[..start].iter().all(|other| !other.needs.contains(&it));
            for above in (0..start).filter(is_last) {
                let cause = Cause::Static("another language".into());
                wait(&mut steps, &mut task, (above, &tasks[above]), cause);
            }
        }
        for at in 0..task.inputs.len() {
            let input = task.inputs[at].clone();
            let stores = |other: &Task| other.outputs.iter().any(|it| it.name == input.name);
            let Some(producer) = tasks.iter().position(stores) else { continue };
            task.inputs[at].producer = producer;
            if input.producer == FOREIGN_TASK {
                let name = input.variable[1..].split(' ').next().unwrap_or_default();
                wait(
                    &mut steps,
                    &mut task,
                    (producer, &tasks[producer]),
                    Cause::Variable(name.into()),
                );
            }
        }
        tasks.push(task);
    }
    let parameters = [&rust.parameters[..], &python.parameters].concat();
    Plan { steps, tasks, parameters, ..rust.clone() }
}

fn interrupted(task: &Task, is_rust: bool) -> Diagnostic {
    let (steps, other) = (listed(&task.steps), if is_rust { "Python" } else { "Rust" });
    let message = format!("{steps} must run in one process, but {other} cells lie in between");
    Diagnostic::error(Code::NotPortable, message).help(format!(
        "keep what joins them on one side of the {other} cells, or repeat it on the other side"
    ))
}

/// Makes `task`, and its first step, wait for the task `above` and its last step.
fn wait(steps: &mut [Step], task: &mut Task, (index, above): (usize, &Task), cause: Cause) {
    task.needs =
        BTreeSet::from_iter(task.needs.iter().copied().chain([index])).into_iter().collect();
    let position = |label: &String| steps.iter().position(|it| it.name == Part::of(label).0);
    let ends = above.steps.last().and_then(position).zip(task.steps.first().and_then(position));
    let Some((from, to)) = ends else { return };
    let name = steps[from].name.clone();
    if let Cause::Variable(variable) = &cause {
        add(&mut steps[from].outputs, variable.clone());
        add(&mut steps[to].inputs, variable.clone());
        steps[to].edges.retain(|it| it.from != name || !matches!(it.cause, Cause::Static(_)));
    }
    add(&mut steps[to].needs, name.clone());
    add(&mut steps[to].edges, Edge { from: name, cause });
}

fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// Puts the fingerprints of both halves in the order of `plan`, and ties them to each other.
pub(crate) fn fingerprints(
    plan: &Plan,
    outlines: [&Outline; 2],
    halves: [Vec<TaskFingerprint>; 2],
) -> Vec<TaskFingerprint> {
    let mut merged: Vec<(usize, TaskFingerprint)> = Vec::new();
    for task in &plan.tasks {
        let find = |half: usize| Some((half, halves[half].iter().find(|it| it.task == task.name)?));
        let (half, own) = find(0).or(find(1)).expect("each task is from one half");
        let (mut own, sections) = (own.clone(), &outlines[half].sections);
        for (producer, port) in &mut own.inputs {
            let input = task.inputs.iter().find(|it| it.name == port.name);
            input.inspect(|it| producer.clone_from(&plan.tasks[it.producer].name));
        }
        let has =
            |it: &TaskFingerprint, step: &str| it.steps.iter().any(|it| Part::of(it).0 == step);
        let prev = sections.iter().filter(|it| has(&own, &it.name)).flat_map(|it| &it.prev);
        let named = Vec::from_iter(prev.map(|&(section, _)| &sections[section].name));
        let foreign = merged.iter().filter(|(other, it)| *other != half && it.control.is_none());
        for (_, above) in foreign {
            let may_meet = own.effects.reaches_outside() && above.effects.reaches_outside();
            if may_meet || named.iter().any(|step| has(above, step)) {
                let always_runs = above.tagged == Some(false);
                let kind =
                    if always_runs { DependencyKind::Execution } else { DependencyKind::Work };
                own.after.push((above.task.clone(), kind));
            }
        }
        merged.push((half, own));
    }
    merged.into_iter().map(|(_, it)| it).collect()
}
