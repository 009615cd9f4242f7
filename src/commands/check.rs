//! `kale-rs check`

use std::io;

use kale_engines::{inputs, picture};
use kale_plan::{ParameterKind, Plan};
use serde_json::json;

use crate::notebook::{Notebook, NotebookArgs};
use crate::options::{SettingFlags, assignment};
use crate::output::{self, Exit, Result, counted};

#[derive(clap::Args)]
pub struct Args {
    /// Write the plan and the diagnostics as one JSON document
    #[arg(long)]
    json: bool,
    /// Read the notebook, or a crate's root file, from standard input, such as an editor's unsaved text
    #[arg(long)]
    stdin: bool,
    /// Also check a value for a parameter; may be repeated
    #[arg(short, long = "parameter", value_name = "NAME=VALUE", value_parser = assignment)]
    parameters: Vec<(String, String)>,
    #[command(flatten)]
    notebook: NotebookArgs,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    let unsaved = args.stdin.then(|| io::read_to_string(io::stdin())).transpose();
    let unsaved = unsaved.map_err(|e| Exit::Error(format!("cannot read standard input: {e}")))?;
    let mut notebook = args.notebook.read(unsaved.as_deref());
    let parameters = args.parameters.into_iter().collect();
    let verdict = notebook.review(notebook.pipeline.check_parameters(&parameters));
    let concerns = if verdict.is_ok() { concerns(&notebook, &args.settings) } else { Vec::new() };
    concerns.iter().for_each(output::note);
    let plan = notebook.pipeline.plan();
    if args.json {
        // An editor knows only the cells of the notebook itself.
        let mut plan = plan.clone();
        for step in &mut plan.steps {
            step.cells =
                step.cells.iter().filter_map(|&it| notebook.pipeline.root_cell(it)).collect();
            step.cells.dedup();
        }
        let mut document = json!(plan);
        // The tasks and hints are internal, and not part of the JSON interface.
        let keys = document.as_object_mut().expect("a plan is an object");
        keys.retain(|key, _| key != "tasks" && key != "hints");
        document["diagnostics"] = json!(notebook.shown);
        document["metrics"] = json!(Vec::from_iter(plan.tasks.iter().flat_map(|it| &it.metrics)));
        document["cluster_notes"] = json!(concerns);
        output::print_json(&document)?;
    } else if verdict.is_ok() {
        output::print(&describe(plan))?;
    }
    verdict
}

/// Problems that would keep a cluster, but not a local run, from accessing the notebook's files.
fn concerns(notebook: &Notebook, flags: &SettingFlags) -> Vec<String> {
    let pipeline = &notebook.pipeline;
    let settings = flags.load(pipeline.folder()).unwrap_or_else(|exit| {
        if let Exit::Error(message) = exit {
            output::warning(message);
        }
        Default::default()
    });
    let concerns = inputs::review(pipeline.plan(), pipeline.folder(), &settings);
    concerns.iter().map(ToString::to_string).collect()
}

fn describe(plan: &Plan) -> String {
    let list = |names: &[String]| if names.is_empty() { "-".into() } else { names.join(", ") };
    let place = if plan.steps.iter().any(|it| it.location.is_some()) { "PLACE" } else { "CELLS" };
    let mut rows = vec![["STEP", place, "NEEDS", "INPUTS", "OUTPUTS"].map(String::from)];
    rows.extend(plan.steps.iter().map(|step| {
        let numbers = || picture::cells(step).trim_start_matches(char::is_alphabetic).trim().into();
        let cells = step.location.clone().unwrap_or_else(numbers);
        [step.name.clone(), cells, list(&step.needs), list(&step.inputs), list(&step.outputs)]
    }));
    let mut text = format!("{}: {}\n\n", plan.name, counted(plan.steps.len(), "step"));
    text += &output::table(&rows);

    let mut facts = String::new();
    for parameter in &plan.parameters {
        let default = match parameter.kind {
            ParameterKind::String => parameter.default.escape_debug().to_string(),
            _ => parameter.default.clone(),
        };
        facts += &format!("parameter {}: {} = {default}\n", parameter.name, parameter.type_name);
    }
    for task in &plan.tasks {
        facts.extend(task.metrics.iter().map(|name| format!("metric {name}\n")));
    }
    for task in plan.tasks.iter().filter(|task| task.steps.len() > 1) {
        facts += &format!("one process runs {}\n", task.steps.join(", "));
    }
    if plan.provisional {
        facts += &format!("({})\n", picture::PROVISIONAL);
    }
    if facts.is_empty() { text } else { format!("{text}\n{facts}") }
}
