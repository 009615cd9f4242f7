//! `kale-rs runs show`, with which the panel reads a run's curves and outputs without its log.

use std::collections::BTreeMap;

use kale_engines::record::Record;
use kale_plan::{KeptFile, StoredValue};
use serde::Serialize;
use serde_json::json;

use crate::options::{SettingFlags, Within};
use crate::output::{self, Result, counted};
use crate::{scope, summary};

/// A directory with more files is listed as one output.
const MOST_LISTED_FILES: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = scope::run_words())]
    run: String,
    #[command(flatten)]
    within: Within,
    #[command(flatten)]
    settings: SettingFlags,
}

/// In the order of the list, which has first what users most likely want.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Model,
    /// A variable with an `output:` tag.
    Export,
    File,
    Folder,
    Value,
}

#[derive(Serialize)]
struct Output {
    /// The words that select this output in `runs get`.
    id: String,
    name: String,
    kind: Kind,
    /// The step, and a value's type; or the number of a directory's files.
    origin: String,
    bytes: u64,
}

pub fn main(args: Args) -> Result {
    let (scope, run) = scope::find_run(Some(&args.run), &args.within, &args.settings)?;
    let run = scope.replay(run, &args.settings, false, &mut |_, _| {})?;
    let mut outputs = Vec::from_iter(values(&run).chain(files(&run)));
    outputs.sort_by_key(|output| output.kind);
    let mut document = summary::outline(&run);
    document["curves"] = json!(run.curves());
    document["outputs"] = json!(outputs);
    output::print_json(&document)
}

fn values(run: &Record) -> impl Iterator<Item = Output> {
    run.values().into_iter().filter_map(|StoredValue { port, content }| {
        let path = port.type_name.split('<').next().unwrap_or_default();
        // A job's handle means nothing outside its run.
        let is_job = path.starts_with("kale_") && path.ends_with("::Job");
        (!path.is_empty() && !is_job).then(|| Output {
            id: format!("{}.{}", port.step, port.variable),
            kind: if run.exports.contains(&port.name) { Kind::Export } else { Kind::Value },
            origin: format!("{}: {}", port.step, port.type_name),
            name: port.variable,
            bytes: content.bytes,
        })
    })
}

fn files(run: &Record) -> Vec<Output> {
    let mut by_folder = BTreeMap::<&str, Vec<&KeptFile>>::new();
    for file in run.kept_files() {
        let top = file.name.split_once('/').filter(|_| !file.is_model).map_or("", |it| it.0);
        by_folder.entry(top).or_default().push(file);
    }
    let alone = |file: &KeptFile| Output {
        id: format!("{}:{}", file.step, file.name),
        name: file.name.clone(),
        kind: if file.is_model { Kind::Model } else { Kind::File },
        origin: file.step.clone(),
        bytes: file.bytes,
    };
    let listed = |(folder, files): (&str, Vec<&KeptFile>)| {
        if folder.is_empty() || files.len() <= MOST_LISTED_FILES {
            return Vec::from_iter(files.into_iter().map(alone));
        }
        let sizes = BTreeMap::from_iter(files.iter().map(|file| (&file.name, file.bytes)));
        vec![Output {
            // With the dot, no variable has the same name.
            id: format!("./{folder}"),
            name: format!("{folder}/"),
            kind: Kind::Folder,
            origin: counted(sizes.len(), "file"),
            bytes: sizes.values().sum(),
        }]
    };
    by_folder.into_iter().flat_map(listed).collect()
}
