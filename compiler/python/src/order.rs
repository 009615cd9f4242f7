//! Orders the units by their effects, and groups them into steps and tasks.

use std::collections::{BTreeSet, HashMap};

use kale_plan::Cause;

use crate::flow::Unit;
use crate::{ANY_PATH, Analysis, Effects, Problem, ProblemKind, Role, Section, Step, Task};

pub(crate) fn plan(mut units: Vec<Unit>, sections: &[Section], analysis: &mut Analysis) {
    let all_effects = Vec::from_iter(units.iter().map(|unit| {
        let mut effects = unit.effects.clone();
        effects.add(&unit.lesson);
        effects.holds_process |= unit.holds.is_some();
        effects
    }));
    let mut ancestors: Vec<Vec<bool>> = Vec::new();
    for index in 0..units.len() {
        ancestors.push(order(&mut units, index, &all_effects, sections, &ancestors));
    }
    let step_of = steps(&units, sections, &ancestors, analysis);
    let task_of = join(&units, &step_of, sections, analysis);
    analysis.tasks.resize_with(task_of.last().map_or(0, |last| last + 1), Task::default);
    for (index, unit) in units.iter().enumerate() {
        let (step, task) = (step_of[index], task_of[index]);
        describe_step(unit, step, &step_of, &mut analysis.steps[step]);
        analysis.steps[step].task = task;
        let name = &sections[analysis.steps[step].section].name;
        let is_independent = sections[unit.section].is_independent;
        let own = &mut analysis.tasks[task];
        own.is_independent = is_independent && (own.is_independent || own.steps.is_empty());
        own.effects.add(&all_effects[index]);
        describe_task(unit, name, task, &task_of, own);
        let is_observed = |&other: &usize| {
            let section = &sections[unit.section];
            section.prev.contains(&units[other].section)
                || unit.effects.outside && unit.effects.clash(&units[other].effects).is_some()
        };
        let observed = (0..index).filter(|&other| ancestors[index][other]).filter(is_observed);
        own.after.extend(observed.map(|other| task_of[other]).filter(|&other| other != task));
    }
    for index in 0..analysis.tasks.len() {
        let mut all = BTreeSet::new();
        for &need in analysis.tasks[index].needs.iter().rev() {
            if all.insert(need) {
                all.extend(&analysis.tasks[need].ancestors);
            }
        }
        analysis.tasks[index].ancestors = all.into_iter().collect();
    }
}

/// Adds the waits that the effects of the unit `index` need, and returns its ancestors.
fn order(
    units: &mut [Unit],
    index: usize,
    all_effects: &[Effects],
    sections: &[Section],
    ancestors: &[Vec<bool>],
) -> Vec<bool> {
    let (above, rest) = units.split_at_mut(index);
    let (unit, own, mut is_ancestor) = (&mut rest[0], &all_effects[index], vec![false; index]);
    let waited = BTreeSet::from_iter(unit.waits.iter().map(|(from, _)| *from));
    for (from, other) in above.iter().enumerate().rev() {
        let (section, theirs) = (&sections[unit.section], &all_effects[from]);
        let is_independent = section.is_independent || sections[other.section].is_independent;
        let learnt = |changer: &Unit, reader: &Unit, reads_all: bool| {
            let mut names = changer.lesson.changes.iter();
            names.find(|it| reads_all || reader.reads.contains_key(*it)).cloned()
        };
        let cause = || {
            let changed =
                learnt(other, unit, own.reads_all).or(learnt(unit, other, theirs.reads_all));
            let clash =
                own.clash(theirs).filter(|it| !is_independent || matches!(it, Cause::File(_)));
            let draws = own.draws && theirs.draws;
            changed
                .map(Cause::Variable)
                .or(other.binds_any.then(|| Cause::Static("any variable".into())))
                .or(theirs.configures.then_some(Cause::ProcessState))
                .or(draws.then(|| Cause::Static("random numbers".into())))
                .or(clash)
        };
        let cause = match waited.contains(&from) {
            true => None,
            false if section.prev.contains(&other.section) => cause().or(Some(Cause::Prev)),
            false if is_ancestor[from] => continue,
            false => cause(),
        };
        if (cause.is_some() || waited.contains(&from)) && !is_ancestor[from] {
            is_ancestor[from] = true;
            is_ancestor.iter_mut().zip(&ancestors[from]).for_each(|(own, theirs)| *own |= theirs);
        }
        unit.waits.extend(cause.map(|cause| (from, cause)));
    }
    is_ancestor
}

/// Makes the steps, and returns the step of each unit.
fn steps(
    units: &[Unit],
    sections: &[Section],
    ancestors: &[Vec<bool>],
    analysis: &mut Analysis,
) -> Vec<usize> {
    let (mut step_of, mut by_section) = (Vec::<usize>::new(), HashMap::new());
    for (index, unit) in units.iter().enumerate() {
        let attaches = index > 0
            && sections[unit.section].role == Role::Metrics { may_attach: true }
            && unit.waits.iter().all(|&(from, _)| from == index - 1 || ancestors[index - 1][from]);
        let step = match attaches {
            true => step_of[index - 1],
            false => *by_section.entry(unit.section).or_insert_with(|| {
                analysis.steps.push(Step { section: unit.section, ..Step::default() });
                analysis.steps.len() - 1
            }),
        };
        step_of.push(step);
    }
    step_of
}

/// Returns the task of each unit. Joined units take all units between them into their task.
fn join(
    units: &[Unit],
    step_of: &[usize],
    sections: &[Section],
    analysis: &mut Analysis,
) -> Vec<usize> {
    let name = |unit: usize| sections[analysis.steps[step_of[unit]].section].name.clone();
    let (mut spans, mut last_of_step) = (Vec::new(), HashMap::new());
    for (index, unit) in units.iter().enumerate() {
        spans.extend(unit.joins.iter().map(|(&from, reason)| (from, index, reason.clone())));
        if let Some(what) = &unit.holds {
            let reason = format!("later steps may depend on what {what} does to the process");
            spans.push((index, units.len() - 1, reason));
        }
        if let Some(from) = last_of_step.insert(step_of[index], index) {
            let reason = format!("the cells of `{}` are not consecutive", name(index));
            spans.push((from, index, reason));
        }
    }
    spans.sort_by_key(|&(first, last, _)| (first, std::cmp::Reverse(last)));
    let mut continues = vec![false; units.len()];
    for (first, last, reason) in spans {
        let is_new = continues[first + 1..=last].contains(&false);
        let other = (first..=last).rfind(|&it| step_of[it] != step_of[first]);
        continues[first + 1..=last].fill(true);
        if let Some(other) = other.filter(|_| is_new) {
            let kind = ProblemKind::Joined { first: name(first), last: name(other), reason };
            let cell = units[first].cells.iter().find(|it| it.1).map_or(1, |it| it.0);
            analysis.problems.push(Problem { cell, bytes: None, kind });
        }
    }
    let tasks = continues.iter().scan(0, |count, &continues| {
        *count += usize::from(!continues);
        Some(*count - 1)
    });
    tasks.collect()
}

fn describe_step(unit: &Unit, index: usize, step_of: &[usize], step: &mut Step) {
    step.cells.extend(unit.cells.iter().filter(|it| it.1).map(|it| it.0));
    // A step that starts below this one can only be waited for within their common task.
    let waits = unit.waits.iter().filter(|(from, _)| step_of[*from] < index);
    step.edges.extend(waits.map(|(from, cause)| (step_of[*from], cause.clone())));
    let is_foreign = |name: &&String| {
        let origin = unit.reads.get(*name).copied().flatten();
        unit.parameters.contains(*name) || origin.is_none_or(|it| step_of[it] != index)
    };
    step.inputs.extend(unit.inputs.iter().filter(is_foreign).cloned());
    let passed = unit.readers.iter().filter(|(_, reader)| step_of[**reader] != index);
    step.outputs.extend(passed.map(|(name, _)| name.clone()));
    step.effects.add(&unit.effects);
    step.texts.extend(unit.texts.iter().cloned());
}

fn describe_task(unit: &Unit, step: &String, index: usize, task_of: &[usize], task: &mut Task) {
    if !task.steps.contains(step) {
        task.steps.push(step.clone());
    }
    task.cells.extend(unit.cells.iter().map(|&(number, _)| (number, step.clone())));
    task.needs.extend(unit.waits.iter().map(|(from, _)| task_of[*from]).filter(|&it| it != index));
    task.lesson.clone_from(&unit.digest);
    let reads = unit.reads.iter().filter(|(_, from)| from.is_none_or(|it| task_of[it] != index));
    task.reads.extend(reads.map(|(name, _)| name.clone()));
    task.binds.extend(unit.binds.iter().cloned());
    let passed = unit.readers.iter().filter(|(_, reader)| task_of[**reader] != index);
    task.passes.extend(passed.map(|(name, _)| name.clone()));
    task.parameters.extend(unit.parameters.iter().cloned());
    task.texts.extend(unit.texts.iter().cloned());
    task.binds_any |= unit.binds_any;
    task.has_star_import |= unit.has_star_import;
    task.is_opaque |= unit.has_native_files && unit.effects.paths().any(|it| it == ANY_PATH);
    task.reads_times |= unit.reads_times;
}
