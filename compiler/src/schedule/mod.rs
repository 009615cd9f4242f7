//! The scheduler: builds the DAG of steps, groups them into processes, and lists their actions.

use std::collections::BTreeSet;

use kale_core::program::SlotDescription;
use kale_plan::{Cause, Control, Edge, FileUse, Parameter, Part, Plan, Step};

use crate::diagnostic::{Code, Diagnostic};
use crate::findings::Findings;
use crate::flow::files::Files;
use crate::flow::{Flow, Variable, parameters};
use crate::metadata::Settings;
use crate::outline::Outline;
use crate::reach::Effect;
use crate::runtime_names::{DATASETS, JOB_STARTERS};

mod conflicts;
mod crossings;
pub(crate) mod footprint;
mod joins;
mod lifted;
mod order;
mod outputs;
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
    let controls = lifted::controls(&context, &groups, diagnostics);
    let datasets = DATASETS.iter().copied();
    Plan {
        name: settings.name.clone(),
        metadata: settings.metadata.clone(),
        parameters: context.parameters(),
        steps: context.describe_steps(&edges, &groups, &controls),
        tasks: tasks::build(&context, &groups, &controls, &settings.step_defaults, diagnostics),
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
                parameter.type_name = kale_core::value::short_type_name(type_name);
                parameter.kind = parameters::kind_of(&parameter.type_name);
            }
            Some(parameter)
        };
        self.flow.variables.iter().enumerate().filter_map(describe).collect()
    }

    fn name(&self, step: usize) -> &str {
        &self.outline.sections[self.steps.list[step].section].name
    }

    fn label(&self, step: usize) -> String {
        self.steps.list[step].part.label(self.name(step))
    }

    /// The steps as users see them, each with all its parts.
    fn describe_steps(
        &self,
        edges: &Edges,
        groups: &Groups,
        controls: &[Option<Control>],
    ) -> Vec<Step> {
        let list = &self.steps.list;
        let last_part = |step: usize| {
            (step..list.len()).find(|&part| list[part].part == Part::Last).unwrap_or(step)
        };
        let names = |steps: BTreeSet<usize>| steps.iter().map(|&it| self.name(it).into()).collect();
        let mut inputs = vec![BTreeSet::new(); edges.len()];
        let mut outputs = inputs.clone();
        for read in &self.order.reads {
            let [writer, reader] =
                [read.writer, read.reader].map(|unit| self.steps.of_unit[unit].map(last_part));
            if let (Some(variable), Some(step), true) = (read.variable, reader, writer != reader) {
                let name = &self.flow.variables[variable].name;
                inputs[step].insert(name);
                writer.map(|writer| outputs[writer].insert(name));
            }
        }
        let describe = |parts: &[usize]| {
            let index = last_part(parts[0]);
            let section = &self.outline.sections[list[index].section];
            let units = Vec::from_iter(parts.iter().flat_map(|&it| &list[it].units).copied());
            let files = self.files(&units);
            let edges = parts.iter().flat_map(|&part| &edges[part]);
            let edges = edges.map(|(from, cause)| (last_part(*from), cause));
            let edges = BTreeSet::from_iter(edges.filter(|&(from, _)| from != index));
            // Each part waits for a `prev:` tag, which is named only where nothing else is.
            let is_needed = |&&(from, cause): &&(usize, &Cause)| {
                *cause != Cause::Prev || edges.iter().filter(|it| it.0 == from).count() == 1
            };
            let edge = |&(from, cause): &(usize, &Cause)| Edge {
                from: self.name(from).into(),
                cause: cause.clone(),
            };
            let file = |(path, may_write): (String, bool)| FileUse { path, may_write };
            let tasks = parts.iter().map(|&part| groups.of_step[part]);
            let joined = tasks.clone().flat_map(|task| &groups.members[task]);
            let mut cells = Vec::from_iter(units.iter().map(|&unit| self.flow.units[unit].cell));
            cells.dedup();
            Step {
                name: section.name.clone(),
                cells,
                location: None,
                needs: names(edges.iter().map(|&(from, _)| from).collect()),
                edges: edges.iter().filter(is_needed).map(edge).collect(),
                inputs: inputs[index].iter().map(|&name| name.clone()).collect(),
                outputs: outputs[index].iter().map(|&name| name.clone()).collect(),
                joined_with: names(
                    joined.map(|&it| last_part(it)).filter(|&it| it != index).collect(),
                ),
                unknown_files: files.unknown,
                files: files.named.into_iter().map(file).collect(),
                control: tasks
                    .filter_map(|it| controls[it])
                    .chain(section.control.map(|it| it.0))
                    .next(),
                exports: section.outputs.iter().map(|(name, _)| name.clone()).collect(),
            }
        };
        let all = Vec::from_iter(0..list.len());
        all.chunk_by(|&part, _| list[part].part != Part::Last).map(describe).collect()
    }

    /// The files that `units` name.
    fn files(&self, units: &[usize]) -> Files {
        let mut files = Files::default();
        units.iter().for_each(|&unit| files.add(&self.flow.units[unit].effects.files));
        let above = &self.order.footprints[..units.last().map_or(0, |last| last + 1)];
        files.unknown |=
            !files.is_empty() && above.iter().any(|it| it.has(Effect::ChangesDirectory));
        files
    }
}
