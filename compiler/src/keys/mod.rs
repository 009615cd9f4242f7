//! Computes the inputs to each task's cache key, so that a later run can tell whether a cached
//! result is still valid.
//!
//! A stale result is far worse than a rerun, so the key covers everything that might matter.

use std::collections::BTreeMap;

use kale_core::job::{JOB_KIND_VARIABLE, PROFILES_VARIABLE};
use kale_plan::cache_keys::{CacheKeys, Effects, Parameter, TaskFingerprint};
use kale_plan::digest::digest;
use kale_plan::{Action, Part, Plan, Port, Task};

use crate::build::Program;
use crate::findings::Findings;
use crate::flow::crossings::foreign_port;
use crate::flow::{Flow, Unit};
use crate::notebook::Notebook;
use crate::outline::{Outline, Section};
use crate::reach::Effect;
use crate::scan::SideEffect;
use crate::scan::file_calls::Usage;
use crate::schedule::footprint::{self, Footprint};
use crate::syntax::commands::Preamble;
use crate::syntax::words;

mod crates;
mod reach;
mod ties;
mod tokens;

use crates::Crates;
use reach::Items;
use tokens::Tokens;

#[derive(Clone, Copy)]
pub(crate) struct Built<'a> {
    pub notebook: &'a Notebook,
    pub outline: &'a Outline,
    pub flow: &'a Flow,
    pub plan: &'a Plan,
    pub findings: &'a Findings,
    pub program: &'a Program,
}

struct Writer<'a> {
    built: Built<'a>,
    /// The code of each unit.
    statements: Vec<Tokens>,
    items: Items<'a>,
    crates: Crates<'a>,
    footprints: Vec<Footprint>,
    /// The type of each variable that has a slot.
    types: BTreeMap<usize, &'a str>,
    cache_keys: CacheKeys,
}

#[derive(Default)]
struct TaskCode {
    /// The cells' code, with all the items that it reaches.
    code: Tokens,
    footprint: Footprint,
    /// The strings that look like paths.
    named: Vec<String>,
}

pub(crate) fn cache_keys(built: Built<'_>) -> CacheKeys {
    let Built { notebook, flow, plan, findings, program, .. } = built;
    let statements: Vec<Tokens> = flow.units.iter().map(|unit| code_of(notebook, unit)).collect();
    let has = |side_effect| {
        flow.units.iter().any(|unit| unit.effects.side_effects.contains(&side_effect))
    };
    let mut writer = Writer {
        built,
        items: Items::new(notebook, flow, &statements),
        statements,
        crates: Crates::new(flow, program),
        footprints: footprint::of_units(flow, Some(findings)),
        types: flow
            .slotted()
            .zip(findings.description.slots.iter().map(|it| &*it.type_name))
            .collect(),
        cache_keys: CacheKeys {
            pipeline: plan.name.clone(),
            notebook: notebook.path.file_name().unwrap_or_default().to_string_lossy().into(),
            uses_jobs: plan.uses_jobs,
            finds_jobs: has(SideEffect::FindsJob),
            reads_runs: flow.mentions_any(&["earlier_output"]),
            fingerprints: Vec::new(),
        },
    };
    plan.tasks.iter().for_each(|task| writer.add(task));
    writer.cache_keys
}

fn code_of(notebook: &Notebook, unit: &Unit) -> Tokens {
    let mut code =
        Tokens { text: format!("{:?} {}", unit.preamble, unit.is_async), ..Tokens::default() };
    let source = &notebook.cell(unit.cell).source;
    for bytes in unit.statements.iter().chain(unit.result.iter().map(|(bytes, _)| bytes)) {
        let statement = match unit.hole.as_ref().filter(|hole| bytes.contains(&hole.start)) {
            None => Tokens::of(&source[bytes.clone()]),
            Some(hole) => {
                let (before, after) = (bytes.start..hole.start, hole.end..bytes.end);
                Tokens::of(&format!("{} () {}", &source[before], &source[after]))
            }
        };
        code.members.extend(statement.members.iter().filter(|_| statement.has_impl).cloned());
        code.add(&statement);
    }
    code.text.extend(unit.result.iter().map(|(_, format)| format.as_str()));
    // A final expression may be displayed through `evcxr_display`.
    code.words.extend(unit.result.iter().map(|_| "evcxr_display".into()));
    code
}

/// What a task can do outside its process. The supervisor needs this to interpret the task's trace.
fn effects_of(footprint: &Footprint, named: Vec<String>) -> Effects {
    let written = footprint.paths.iter().filter(|(_, usage)| *usage == Usage::Write);
    let process = footprint.has(Effect::StartsProcess);
    Effects {
        uses_files: footprint.uses_files(),
        reads_times: footprint.has(Effect::ReadsFileTimes),
        reads_variables: footprint.has_any(&[Effect::ReadsVariable, Effect::ReadsAllVariables]),
        network: footprint.has(Effect::Network),
        process,
        is_opaque: footprint.has(Effect::CallsSharedLibrary),
        writes: written.map(|(path, _)| path.clone()).collect(),
        writes_anywhere: process || footprint.has(Effect::WritesFiles),
        named,
    }
}

impl Writer<'_> {
    fn add(&mut self, task: &Task) {
        let Built { notebook, flow, plan, .. } = self.built;
        let mut fingerprint = TaskFingerprint {
            task: task.name.clone(),
            steps: task.steps.clone(),
            has_profile: task.options.compute.is_some(),
            caches: task.options.cache == Some(true),
            control: task.control,
            fallbacks: ties::fallbacks(task),
            serves: self.served_by(task),
            ..TaskFingerprint::default()
        };
        let mut task_code = TaskCode::default();
        self.read_actions(task, &mut fingerprint, &mut task_code);
        let code = &mut task_code.code;
        flow.attributes.iter().for_each(|span| code.add(&Tokens::of(notebook.text(span))));
        let mut key_parts = BTreeMap::from([("its code".into(), digest([&code.text]))]);

        // An input value brings in its type's methods and crates, even if the code names none.
        let types = fingerprint.inputs.iter().map(|(_, port)| words(&port.type_name));
        code.words.extend(types.flatten().map(String::from));
        key_parts.extend(self.items.follow(code, &fingerprint.cells));
        key_parts.extend(self.crates.used_by(code, fingerprint.cells.last().copied().unwrap_or(0)));
        let options = &task.options;
        let devices =
            options.limits.iter().chain(&options.requests).filter(|it| it.0.contains('/'));
        let environment =
            (&options.image, &options.compute, &options.secrets, Vec::from_iter(devices));
        let environment = format!("{environment:?} {:?}", plan.metadata.volumes);
        key_parts.insert("its image, devices, secrets or volumes".into(), digest([environment]));
        key_parts.insert("the Rust compiler".into(), digest([&self.built.findings.compiler]));
        key_parts.insert("the list of its metrics".into(), digest(&task.metrics));
        if fingerprint.starts_jobs && self.cache_keys.finds_jobs {
            key_parts.insert("its name".into(), digest(&task.steps));
        }
        // Two steps with identical code may draw different random numbers, so their keys differ.
        let own_code = &key_parts["its code"];
        let duplicates =
            self.cache_keys.fingerprints.iter().filter(|it| it.key_parts["its code"] == *own_code);
        key_parts.insert("the number of steps like it".into(), duplicates.count().to_string());
        fingerprint.key_parts = key_parts;

        // Only changes to the environment are passed on, and setting a variable to its current
        // value is not a change. So the variables that the task sets are part of its key too.
        fingerprint
            .variables
            .extend(code.variables.iter().chain(code.assigned_variables()).cloned());
        let settings = [PROFILES_VARIABLE, JOB_KIND_VARIABLE].map(String::from);
        fingerprint.variables.extend(settings.into_iter().filter(|_| fingerprint.starts_jobs));
        fingerprint.any_variable = task_code.footprint.has(Effect::ReadsAllVariables);
        for parameter in plan.parameters.iter().filter(|it| task.parameters.contains(&it.name)) {
            let (type_name, default) = (parameter.type_name.clone(), parameter.default.clone());
            fingerprint.parameters.insert(parameter.name.clone(), Parameter { type_name, default });
        }
        let tags: Vec<_> = self.sections(task).map(|section| section.options.cache).collect();
        let is_declared = tags.iter().all(|tag| *tag == Some(true));
        fingerprint.tagged =
            if tags.contains(&Some(false)) { Some(false) } else { is_declared.then_some(true) };
        fingerprint.effects = effects_of(&task_code.footprint, task_code.named);
        fingerprint.leaves_process = fingerprint.effects.process && code.mentions_any("spawn");
        fingerprint.after = self.ties(task, fingerprint.effects.reaches_outside());
        self.cache_keys.fingerprints.push(fingerprint);
    }

    fn sections(&self, task: &Task) -> impl Iterator<Item = &Section> {
        let sections = self.built.outline.sections.iter();
        sections.filter(|section| ties::has_part(&task.steps, &section.name))
    }

    fn read_actions(
        &self,
        task: &Task,
        fingerprint: &mut TaskFingerprint,
        task_code: &mut TaskCode,
    ) {
        let Built { notebook, flow, .. } = self.built;
        let mut step = "";
        for action in &task.actions {
            let position = fingerprint.cells.len();
            match action {
                Action::Step(name) => {
                    step = Part::of(name).0;
                    let index = task.steps.iter().position(|it| it == name);
                    task_code.code.text += &format!("step {index:?}\n");
                }
                Action::Load { value, .. } => {
                    let input = task.inputs.iter().find(|it| it.name == *value);
                    let input = input.expect("a task lists what it loads");
                    let (task, port) = match self.cache_keys.fingerprints.get(input.producer) {
                        Some(TaskFingerprint { task, outputs, .. }) => {
                            let port = outputs.iter().find(|it| it.name == *value);
                            (task.clone(), port.expect("it is stored").clone())
                        }
                        None => (String::new(), foreign_port(input)),
                    };
                    fingerprint.inputs.push((task, Port { step: step.into(), position, ..port }));
                }
                Action::Save { value, .. } => {
                    let output = task.outputs.iter().find(|it| it.name == *value);
                    let output = output.expect("a task lists what it stores");
                    fingerprint.outputs.push(Port {
                        name: output.name.clone(),
                        variable: output.variable.clone(),
                        step: step.into(),
                        position: position - 1,
                        type_name: output.type_name.clone(),
                        shape: self.items.shape(&output.type_name, fingerprint.cells[position - 1]),
                    });
                }
                Action::Run(index) => match flow.units.get(*index) {
                    // Only the values of the parameters that the task uses are part of the key.
                    Some(unit) if unit.is_replayed => {}
                    Some(unit) => {
                        fingerprint.cells.push(unit.cell);
                        fingerprint.starts_jobs |=
                            unit.effects.side_effects.contains(&SideEffect::StartsJob);
                        task_code.code.add(&self.statements[*index]);
                        task_code.footprint.add(&self.footprints[*index]);
                        task_code.named.extend(unit.effects.files.named.keys().cloned());
                        unit.macros
                            .iter()
                            .for_each(|span| task_code.code.add(&Tokens::of(notebook.text(span))));
                        for preamble in &unit.preamble {
                            if let Preamble::SetVariable(name, _) = preamble {
                                fingerprint.variables.push(name.clone());
                            }
                        }
                        for id in &unit.defines {
                            let name = format!(
                                "{} in its cell {}",
                                flow.variables[*id].name,
                                position + 1
                            );
                            fingerprint
                                .types
                                .extend(self.types.get(id).map(|&it| (name, it.into())));
                        }
                    }
                    None => {
                        let (_, span) = &flow.setups[index - flow.units.len()];
                        task_code.code.add(&Tokens::of(notebook.text(span)));
                    }
                },
                Action::Metric(_) => {}
            }
        }
    }
}
