//! `kale-rs runs get`

use std::path::{Path, PathBuf};

use kale_engines::block_on;
use kale_engines::outputs::{self, Choice, RunStore, Wish};
use serde_json::json;

use crate::options::{SettingFlags, Within, file_name};
use crate::output::{self, Result};
use crate::scope::run_words;

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, or a prefix or suffix of it; or a notebook, for its newest run
    #[arg(value_parser = run_words())]
    run: String,
    /// A variable, STEP.VARIABLE, a job's name, or a written file or directory [default: list the outputs]
    #[arg(requires = "output")]
    value: Option<String>,
    /// The file or directory to write, or - for standard output; a frame is CSV if this is - or
    /// ends in .csv, and otherwise Parquet
    #[arg(short, long, value_name = "PATH", requires = "value")]
    output: Option<PathBuf>,
    /// Write the value as it is stored, whatever its type
    #[arg(long, requires = "value")]
    raw: bool,
    /// For the panel: write the value in the best format that it has, and print a name for the file.
    #[arg(long, hide = true, requires = "value", conflicts_with = "raw")]
    download: bool,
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
    let (Some(wanted), Some(path)) = (&args.value, &args.output) else {
        if args.json {
            let document = json!({"id": run.id, "values": run.values(), "files": run.kept_files()});
            return output::print_json(&document);
        }
        let head = ["OUTPUT", "STEP", "SIZE", "TYPE"].map(String::from);
        return output::print(&output::table(&[vec![head], outputs::rows(&run)].concat()));
    };
    output::spare_notebook(path, &scope.folder.join(&run.notebook))?;
    let choice = Choice::of(&run, wanted)?;
    let store = match run.remote {
        None => RunStore::local(&scope.history)?,
        Some(_) => {
            block_on(RunStore::of(&run, &args.settings.load(&scope.folder)?, &mut output::notice))?
        }
    };
    let file = Some(path.as_path()).filter(|path| !output::is_stdout(path));
    let wish = match file.map(|file| file.extension().unwrap_or_default().to_ascii_lowercase()) {
        _ if args.raw => Wish::Raw,
        _ if args.download => Wish::Best,
        Some(extension) if extension != "csv" => Wish::Parquet,
        _ => Wish::Csv,
    };
    let form = block_on(choice.write(&store, &run, &scope.folder, file, wish))?;
    if args.download {
        return output::print_json(&json!({"name": fitting_name(&choice, wanted, form)}));
    }
    let place = file.map_or("standard output".into(), |file| file.display().to_string());
    output::status("Wrote", format_args!("`{wanted}` to {place}, as {form}"));
    Ok(())
}

/// A file name for an output that has been written as `form`.
fn fitting_name(choice: &Choice<'_>, wanted: &str, form: &str) -> String {
    let extension = match form {
        "a folder" => "",
        "safetensors" => ".safetensors",
        "Parquet" => ".parquet",
        "JSON" => ".json",
        "text" => ".txt",
        _ => ".bin",
    };
    match choice {
        Choice::Value(value) => format!("{}{extension}", value.port.variable),
        Choice::File(file) => file_name(Path::new(&file.name)),
        Choice::Folder(_) => file_name(Path::new(wanted)),
    }
}
