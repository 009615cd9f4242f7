//! `kale-rs doctor`

use std::path::PathBuf;

use kale_compiler::Pipeline;
use kale_engines::block_on;
use kale_engines::setup::{self, Level};
use serde_json::json;

use crate::notebook::Notebook;
use crate::options::{self, SettingFlags, Within};
use crate::output::{self, Exit, Result, counted, headed, style};
use crate::scope::Scope;

#[derive(clap::Args)]
pub struct Args {
    /// The notebook, or the directory, whose settings are checked
    path: Option<PathBuf>,
    #[command(flatten)]
    within: Within,
    /// Check only whether this engine can be reached and would accept the notebook
    #[arg(long, value_name = "ENGINE", value_parser = options::engine())]
    on: Option<String>,
    /// Write the findings as one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    let path = args.within.path(args.path.as_deref());
    let notebook = (args.on.is_some() && path.is_file())
        .then(|| Notebook { pipeline: Pipeline::open(&path), shown: Vec::new() });
    let settings = match &notebook {
        Some(notebook) => {
            args.settings.load_for(notebook.pipeline.plan(), notebook.pipeline.folder())?
        }
        None => args.settings.load(&Scope::of(&path)?.folder)?,
    };
    let plan = notebook.map(|notebook| notebook.pipeline.plan().clone()).unwrap_or_default();
    if let Some(file) = &settings.file {
        output::status("Reading", file.display());
    }
    let (mut findings, mut faults) = (Vec::new(), 0);
    let mut report = |area: &'static str, setup::Finding { level, message }| {
        let (colour, word) = match level {
            Level::Ok => (style().green(), "ok"),
            Level::Skipped => (style().dim(), "skipped"),
            Level::Warning => (style().yellow(), "warning"),
            Level::Fault => (style().red(), "fault"),
        };
        say!("{}", headed(colour, word, format_args!("{area}: {message}")));
        faults += usize::from(level == Level::Fault);
        findings.push(json!({"area": area, "level": level, "message": message}));
    };
    match &args.on {
        Some(on) => report("engine", block_on(setup::examine_engine(on, &settings, &plan))),
        None => block_on(setup::examine(&settings, &mut report)),
    }
    if args.json {
        output::print_json(&json!({"findings": findings}))?;
    }
    match faults {
        0 => Ok(()),
        _ => Err(Exit::Error(format!("found {}", counted(faults, "fault")))),
    }
}
