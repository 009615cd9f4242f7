//! `kale-rs runs get`

use std::path::PathBuf;

use kale_core::earlier;
use kale_engines::block_on;
use kale_engines::outputs::{self, RunStore};
use kale_plan::StoredValue;
use serde_json::json;

use crate::options::{SettingFlags, Within};
use crate::output::{self, Result};
use crate::scope::run_words;

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, or a prefix or suffix of it; or a notebook, for its newest run
    #[arg(value_parser = run_words())]
    run: String,
    /// A variable, or STEP.VARIABLE [default: list the outputs]
    #[arg(requires = "output")]
    value: Option<String>,
    /// The file or directory to write, or - for standard output
    #[arg(short, long, value_name = "PATH", requires = "value")]
    output: Option<PathBuf>,
    /// Write the value as it is stored, whatever its type
    #[arg(long, requires = "value")]
    raw: bool,
    #[command(flatten)]
    within: Within,
    /// Write the list as one JSON document
    #[arg(long, conflicts_with = "value")]
    json: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    let (scope, run) = super::find_fresh(&args.run, &args.within, &args.settings)?;
    let values = run.values();
    let (Some(wanted), Some(path)) = (&args.value, &args.output) else {
        let row = |StoredValue { port, content }: &StoredValue| {
            [&port.variable, &port.step, &output::size(content.bytes), &port.type_name]
                .map(String::from)
        };
        let head = ["OUTPUT", "STEP", "SIZE", "TYPE"].map(String::from);
        let rows: Vec<_> = [head].into_iter().chain(values.iter().map(row)).collect();
        return match args.json {
            true => output::print_json(&json!({"id": run.id, "values": values})),
            false => output::print(&output::table(&rows)),
        };
    };
    output::spare_notebook(path, &scope.folder.join(&run.notebook))?;
    let store = match run.remote {
        None => RunStore::local(&scope.history)?,
        Some(_) => {
            block_on(RunStore::of(&run, &args.settings.load(&scope.folder)?, &mut output::notice))?
        }
    };
    let stored = block_on(store.fetch(&run, earlier::choose(&values, &run.id, wanted)?))?;
    let file = Some(path.as_path()).filter(|path| !output::is_stdout(path));
    let form = outputs::export(stored, file, args.raw)?;
    let place = file.map_or("standard output".into(), |file| file.display().to_string());
    output::status("Wrote", format_args!("`{wanted}` to {place}, as {form}"));
    Ok(())
}
