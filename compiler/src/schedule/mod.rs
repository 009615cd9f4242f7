//! The scheduler: builds the DAG of steps, groups them into processes, and lists their actions.

use std::collections::BTreeSet;

use kale_core::program::SlotDescription;
use kale_plan::{Cause, Edge, FileUse, Parameter, Plan, Step};

use crate::diagnostic::{Code, Diagnostic};
use crate::findings::Findings;
use crate::flow::files::Files;
use crate::flow::{Flow, Variable, parameters};
use crate::metadata::Settings;
use crate::outline::Outline;
use crate::reach::Effect;
use crate::runtime_names::{DATASETS, JOB_STARTERS};

mod conflicts;
pub(crate) mod footprint;
mod joins;
mod order;
mod remainders;
mod steps;
mod tasks;
mod types;

use joins::Groups;
use order::Order;
use steps::Steps;
use types::Types;

struct Context<'a> {
    flow: &'a Flow,
    outline: &'a Outline,
    types: Types<'a>,
    order: Order,
    steps: Steps,
}

/// Without `findings`, the plan is provisional.
pub(crate) fn plan(
    flow: &Flow,
    outline: &Outline,
    settings: &Settings,
    findings: Option<&Findings>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Plan {
    let types = Types::new(flow, findings);
    let order = Order::of(flow, outline, &types, findings);
    // The steps must not depend on the types, or a build would change their names.
    let untyped = findings.map(|_| Order::of(flow, outline, &Types::new(flow, None), None));
    let steps = Steps::of(flow, outline, untyped.as_ref().unwrap_or(&order));
    let context = Context { flow, outline, types, order, steps };
    context.types.check(diagnostics);
    if context.steps.list.is_empty() {
        let error = Diagnostic::error(Code::NothingToRun, "the notebook has no code to run");
        diagnostics.push(error.help("add a code cell, tagged as in `step:train`"));
    }
    let edges = context.steps.edges(outline, &context.order);
    context.steps.check_order(outline, &edges, diagnostics);
    let groups = Groups::of(&context, &edges, diagnostics);
    let datasets = DATASETS.iter().copied();
    Plan {
        name: settings.name.clone(),
        metadata: settings.metadata.clone(),
        parameters: context.parameters(),
        steps: context.describe_steps(&edges, &groups),
        tasks: tasks::build(&context, &groups, &settings.step_defaults, diagnostics),
        uses_jobs: flow.trains()
            && (flow.mentions_any(JOB_STARTERS) || flow.mentions_any(&["Job"])),
        datasets: datasets
            .filter(|&it| flow.trains() && flow.mentions_any(&[it]))
            .map(String::from)
            .collect(),
        hints: Default::default(),
        provisional: findings.is_none(),
    }
}

/// For each step, the steps that it waits for and why.
type Edges = Vec<BTreeSet<(usize, Cause)>>;

impl Context<'_> {
    fn parameters(&self) -> Vec<Parameter> {
        let describe = |(id, variable): (usize, &Variable)| {
            let mut parameter = variable.parameter.as_ref()?.0.clone();
            if let Some(SlotDescription { type_name, .. }) = self.types.slot(id) {
                parameter.type_name = type_name.rsplit("::").next().unwrap_or(type_name).into();
                parameter.kind = parameters::kind_of(&parameter.type_name);
            }
            Some(parameter)
        };
        self.flow.variables.iter().enumerate().filter_map(describe).collect()
    }

    fn name(&self, step: usize) -> &str {
        &self.outline.sections[self.steps.list[step].section].name
    }

    fn describe_steps(&self, edges: &Edges, groups: &Groups) -> Vec<Step> {
        let names =
            |steps: &mut dyn Iterator<Item = usize>| steps.map(|it| self.name(it).into()).collect();
        let mut inputs = vec![BTreeSet::new(); edges.len()];
        let mut outputs = inputs.clone();
        let changes_directory =
            self.order.footprints.iter().any(|it| it.has(Effect::ChangesDirectory));
        for read in &self.order.reads {
            let (writer, reader) =
                (self.steps.of_unit[read.writer], self.steps.of_unit[read.reader]);
            if let (Some(variable), Some(step), true) = (read.variable, reader, writer != reader) {
                let name = &self.flow.variables[variable].name;
                inputs[step].insert(name);
                writer.map(|writer| outputs[writer].insert(name));
            }
        }
        let describe = |(index, step): (usize, &steps::Step)| {
            let above = &self.order.footprints[..step.units.last().map_or(0, |last| last + 1)];
            let has_moved =
                changes_directory && above.iter().any(|it| it.has(Effect::ChangesDirectory));
            let mut files = Files::default();
            step.units.iter().for_each(|&unit| files.add(&self.flow.units[unit].effects.files));
            files.unknown |= has_moved && !files.is_empty();
            let needs: BTreeSet<usize> = edges[index].iter().map(|&(from, _)| from).collect();
            let edge = |(from, cause): &(usize, Cause)| Edge {
                from: self.name(*from).into(),
                cause: cause.clone(),
            };
            let file = |(path, may_write): (String, bool)| FileUse { path, may_write };
            let members = &groups.members[groups.of_step[index]];
            Step {
                name: self.name(index).into(),
                cells: step.units.iter().map(|&unit| self.flow.units[unit].cell).collect(),
                needs: names(&mut needs.into_iter()),
                edges: edges[index].iter().map(edge).collect(),
                inputs: inputs[index].iter().map(|&name| name.clone()).collect(),
                outputs: outputs[index].iter().map(|&name| name.clone()).collect(),
                joined_with: names(&mut members.iter().copied().filter(|&other| other != index)),
                unknown_files: files.unknown,
                files: files.named.into_iter().map(file).collect(),
            }
        };
        self.steps.list.iter().enumerate().map(describe).collect()
    }
}
