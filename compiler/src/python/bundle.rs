//! The bundle of a Python notebook: its program, the tasks' actions and values, and the cache keys.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use kale_plan::cache_keys::{self, CacheKeys, DependencyKind, Effects, TaskFingerprint};
use kale_plan::digest::digest;
use kale_plan::{Action, Bundle, Files, Plan, Port, Value, names};
use kale_python::{ANY_PATH, Crossing};

use super::{Interpreter, Python};
use crate::flow::crossings::{FOREIGN_TASK, foreign_port};
use crate::notebook::Notebook;

/// A task's two values: an index of its variables, and their objects.
const VALUES: [&str; 2] = ["(variables)", "(objects)"];

impl Python {
    /// `plan` has its [actions](Python::add_actions).
    pub fn bundle(&self, notebook: &Notebook, plan: Plan) -> io::Result<Bundle> {
        let interpreter = Interpreter::of(notebook);
        let runtime = digest([kale_python::runtime_version(), format!("{interpreter:?}")]);
        let fingerprint = |task| self.fingerprint(&plan, task, &runtime);
        let name = notebook.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let text = match notebook.is_python_script() || !notebook.origins.is_empty() {
            // The record's copy has the format of the outermost notebook, which has the first cell.
            true if notebook.is_rust(1) => notebook.standalone(),
            true => notebook.python_as_ipynb(),
            false => notebook.file.clone(),
        };
        let cache_keys = CacheKeys {
            pipeline: plan.name.clone(),
            notebook: name.clone(),
            fingerprints: (0..plan.tasks.len()).map(fingerprint).collect(),
            ..CacheKeys::default()
        };
        let files = Files {
            folder: notebook.folder().into(),
            program: self.write_script(notebook)?,
            attachments: vec![(name, text)],
            ..Files::default()
        };
        let sources =
            self.outline.cells.iter().map(|&(it, _)| (it, notebook.cell(it).source.clone()));
        let (version, sources) = (Bundle::VERSION, sources.collect());
        Ok(Bundle {
            version,
            plan,
            cache_keys,
            sources,
            cell_names: notebook.cell_names(),
            files,
            ..Bundle::default()
        })
    }

    pub fn add_actions(&self, plan: &mut Plan) {
        (0..plan.tasks.len()).for_each(|task| self.fill(plan, task));
    }

    /// The crossings of a task, each with its slot. Those slots follow the outputs'.
    fn crossings(&self, task: usize) -> impl Iterator<Item = (usize, &Crossing)> {
        let kale_python::Analysis { tasks, outputs, crossings, .. } = &self.analysis;
        let all = (2 * tasks.len() + outputs.len()..).zip(crossings);
        all.filter(move |(_, it)| tasks[task].cells.iter().any(|cell| cell.0 == it.cell))
    }

    fn fill(&self, plan: &mut Plan, index: usize) {
        let (analysis, own) = (&self.analysis, &self.analysis.tasks[index]);
        let mut actions = vec![Action::Step(own.steps[0].clone())];
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for &ancestor in &own.ancestors {
            for (slot, value) in (2 * ancestor..).zip(&plan.tasks[ancestor].outputs[..VALUES.len()])
            {
                actions.push(Action::Load { slot, value: value.name.clone() });
                inputs.push(value.clone());
            }
        }
        let crossing = |it: &Crossing| Value {
            name: it.value.clone(),
            variable: format!(
                "({} from {})",
                it.name,
                if it.is_import { "Rust" } else { "Python" }
            ),
            type_name: it.rust_type.clone(),
            producer: if it.is_import { FOREIGN_TASK } else { index },
        };
        // The names of Rust's values end in a number.
        let suffix = if self.foreign.borders.is_empty() { "" } else { "_py" };
        let value = |variable: &str, number: usize, type_name: &str| Value {
            name: format!(
                "{}_{number}{suffix}",
                names::label(variable, "value", 40).replace('-', "_")
            ),
            variable: variable.into(),
            type_name: type_name.into(),
            producer: index,
        };
        outputs.extend(VALUES.map(|variable| value(variable, index, "Python")));
        let mut current = &own.steps[0];
        for (cell, step) in &own.cells {
            if std::mem::replace(&mut current, step) != step {
                actions.push(Action::Step(step.clone()));
            }
            for (slot, it) in
                self.crossings(index).filter(|(_, it)| it.is_import && it.cell == *cell)
            {
                actions.push(Action::Load { slot, value: it.value.clone() });
                inputs.push(crossing(it));
            }
            actions.push(Action::Run(*cell));
            let metrics = analysis.metrics.iter().enumerate().filter(|(_, it)| it.1 == *cell);
            actions.extend(metrics.map(|(slot, _)| Action::Metric(slot)));
            for (slot, (name, _)) in
                (2 * analysis.tasks.len()..).zip(&analysis.outputs).filter(|(_, it)| it.1 == *cell)
            {
                outputs.push(value(name, slot, "output"));
                actions
                    .extend(outputs.last().map(|it| Action::Save { slot, value: it.name.clone() }));
            }
        }
        let exports = outputs[VALUES.len()..].iter().map(|it| it.name.clone()).collect();
        for (slot, it) in self.crossings(index).filter(|(_, it)| !it.is_import) {
            actions.push(Action::Save { slot, value: it.value.clone() });
            outputs.push(crossing(it));
        }
        let state = (2 * index..).zip(&outputs[..VALUES.len()]);
        actions.extend(state.map(|(slot, it)| Action::Save { slot, value: it.name.clone() }));
        let task = &mut plan.tasks[index];
        task.exports = exports;
        (task.actions, task.inputs, task.outputs) = (actions, inputs, outputs);
    }

    fn fingerprint(&self, plan: &Plan, index: usize, runtime: &str) -> TaskFingerprint {
        let (analysis, own, task) =
            (&self.analysis, &self.analysis.tasks[index], &plan.tasks[index]);
        let cells = Vec::from_iter(own.cells.iter().map(|(cell, _)| *cell));
        let code = analysis.cells.iter().filter(|it| cells.contains(&it.number));
        let above = analysis.cells.iter().map(|it| it.number).take_while(|&it| it != cells[0]);
        let above = BTreeSet::from_iter(above);
        let replays =
            analysis.replays.iter().filter(|it| above.contains(&it.cell) && !it.is_parameter);
        let list = |names: &mut dyn Iterator<Item = &String>| digest(BTreeSet::from_iter(names));
        let options = &task.options;
        let crossings =
            self.crossings(index).map(|(_, it)| format!("{} {}", it.name, it.rust_type));
        let copies = analysis
            .copies
            .iter()
            .filter(|it| cells.iter().any(|cell| (it.from..it.to).contains(cell)));
        let key_parts = [
            (
                "what passes to or from Rust",
                digest(crossings.chain(copies.map(|it| it.name.clone()))),
            ),
            ("its code", digest(code.map(|it| &it.digest))),
            ("an import or a setting above it", digest(replays.map(|it| &it.source))),
            ("the list of its metrics", digest(&task.metrics)),
            ("what later steps use of it", list(&mut own.passes.iter().chain(&own.effects.keeps))),
            ("what it uses of earlier steps", list(&mut own.reads.iter())),
            ("its kernel or kale-rs", runtime.into()),
            (
                "a secret, device or volume",
                digest([format!(
                    "{:?}",
                    (&options.secrets, devices(options), &plan.metadata.volumes)
                )]),
            ),
        ];
        let port = |value: &Value| {
            let producer = &analysis.tasks[value.producer];
            let exported = analysis.outputs.iter().filter(|it| it.0 == value.variable);
            let at =
                exported.filter_map(|it| producer.cells.iter().position(|cell| cell.0 == it.1));
            let position = at.max().unwrap_or(producer.cells.len() - 1);
            Port {
                name: value.name.clone(),
                variable: value.variable.clone(),
                step: producer.cells[position].1.clone(),
                position,
                type_name: value.type_name.clone(),
                shape: String::new(),
            }
        };
        // An index holds the digest of its objects.
        let inputs = task.inputs.iter().filter(|it| it.variable == VALUES[0]);
        let foreign = task.inputs.iter().filter(|it| it.producer == FOREIGN_TASK);
        let parameter = |it: &kale_plan::Parameter| {
            let (type_name, default) = (it.type_name.clone(), it.default.clone());
            (it.name.clone(), cache_keys::Parameter { type_name, default })
        };
        let parameters = analysis.parameters.iter().filter(|it| own.parameters.contains(&it.name));
        let known = |path: &&String| *path != ANY_PATH;
        let tags = self.steps_of(index).map(|step| self.section(step).options.cache);
        let tags = BTreeSet::from_iter(tags);
        TaskFingerprint {
            task: task.name.clone(),
            steps: task.steps.clone(),
            cells,
            tagged: if tags.contains(&Some(false)) {
                Some(false)
            } else {
                tags.first().copied().flatten()
            },
            caches: options.cache == Some(true),
            key_parts: BTreeMap::from(key_parts.map(|(name, digest)| (name.into(), digest))),
            parameters: parameters.map(parameter).collect(),
            inputs: inputs
                .map(|it| (plan.tasks[it.producer].name.clone(), Port { position: 0, ..port(it) }))
                .chain(foreign.map(|it| (String::new(), foreign_port(it))))
                .collect(),
            outputs: task.outputs.iter().map(port).collect(),
            after: own
                .after
                .iter()
                .map(|&it| (plan.tasks[it].name.clone(), DependencyKind::Work))
                .collect(),
            effects: Effects {
                uses_files: true,
                reads_times: own.reads_times,
                reads_variables: true,
                process: own.effects.outside,
                is_opaque: own.is_opaque,
                writes: own.effects.written.iter().filter(known).cloned().collect(),
                writes_anywhere: own.effects.written.contains(ANY_PATH),
                named: own
                    .texts
                    .iter()
                    .filter(|it| !["", ".", "..", "/"].contains(&it.as_str()))
                    .cloned()
                    .collect(),
                ..Effects::default()
            },
            has_profile: options.compute.is_some(),
            ..TaskFingerprint::default()
        }
    }
}

/// The limits that decide which devices a step has.
fn devices(options: &kale_plan::Options) -> Vec<(&String, &String)> {
    let all = options.limits.iter().chain(&options.requests);
    all.filter(|(resource, _)| resource.contains('/')).collect()
}
