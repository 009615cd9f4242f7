//! `kale-rs init`

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use kale_engines::image::Repository;
use kale_engines::settings::{FILE_NAME, Settings, Store};
use kale_engines::setup::{POD_DEFAULT, Proposal, VolumeRequest, write_settings};
use serde_json::json;

use crate::options::{SettingFlags, Within};
use crate::output::{self, Exit, Result};
use crate::scope::Scope;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write kale.toml in, unless a parent directory has one
    folder: Option<PathBuf>,
    #[command(flatten)]
    within: Within,
    /// Create all that the cluster lacks, without asking
    #[arg(long, short)]
    yes: bool,
    /// The size of the store's volume
    #[arg(long, value_name = "QUANTITY", default_value = "10Gi")]
    volume_size: String,
    /// The storage class of the store's volume [default: the cluster's]
    #[arg(long, value_name = "CLASS")]
    storage_class: Option<String>,
    /// Write what was done, and what the cluster still lacks, as one JSON document
    #[arg(long)]
    json: bool,
    /// Only print the PodDefault that gives a Kubeflow notebook a token for `--on kfp`
    #[arg(long)]
    pod_default: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    match args.pod_default {
        true => output::print(POD_DEFAULT),
        false => kale_engines::block_on(init(args)),
    }
}

async fn init(args: Args) -> Result {
    let folder = Scope::of(&args.within.path(args.folder.as_deref()))?.folder;
    let settings = args.settings.load_offline(&folder)?;
    let volume = VolumeRequest { size: args.volume_size, class: args.storage_class };
    let proposal = Proposal::new(&settings, &volume).await?;

    let mut values = given(&args.settings, &settings);
    values.extend(proposal.settings.iter().cloned());
    let check_images = |values: &[(&str, String)]| {
        Repository::check(&<_>::default(), &Settings::discover(&folder, values)?)
    };
    if !args.yes && check_images(&values).is_err() {
        values.extend(ask_for_registry(&folder)?.map(|registry| ("registry", registry)));
    }
    let file = settings.file.clone().unwrap_or_else(|| folder.join(FILE_NAME));
    write(&file, &values)?;

    let mut outcome = Ok(());
    let (mut lacking, mut created, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for offer in &proposal.offers {
        let what = &offer.description;
        let is_yes = |answer: String| matches!(&*answer.to_lowercase(), "y" | "yes");
        if !args.yes && !ask(&format!("Create {what}? [y/N]"))?.is_some_and(is_yes) {
            output::note(format_args!("runs need {what}; `kale-rs init --yes` creates that"));
            lacking.push(what);
        } else if let Err(error) = proposal.accept(offer).await {
            errors.push(error.to_string());
            output::error(error);
            outcome = Err(Exit::Shown);
        } else {
            output::status("Created", what);
            write(&file, offer.setting.as_slice())?;
            created.push(what);
            values.extend(offer.setting.clone());
        }
    }
    proposal.notes.iter().for_each(output::note);
    if check_images(&[]).is_err() {
        output::note(
            "runs need a registry for their images: `kale-rs init --registry HOST/PATH`; or else \
             an s3:// store with `--s3-secret`, and `--pod-image` outside a pod",
        );
    }
    output::note("`kale-rs doctor` checks the result");
    if args.json {
        output::print_json(&json!({
            "settings": values, "lacking": lacking, "created": created,
            "errors": errors, "notes": proposal.notes,
        }))?;
    }
    outcome
}

fn write(file: &Path, values: &[(&'static str, String)]) -> Result {
    write_settings(file, values)?;
    if !values.is_empty() {
        output::status("Wrote", file.display());
        values.iter().for_each(|(key, value)| say!("{:11}{key} = {value}", ""));
    }
    Ok(())
}

/// The settings given as flags. Paths are made absolute, since kale.toml may be elsewhere.
fn given(flags: &SettingFlags, settings: &Settings) -> Vec<(&'static str, String)> {
    let is_path = |key: &str| {
        key.ends_with("_ca")
            || key == "store" && matches!(settings.store, Some(Store::Directory(_)))
    };
    let mut values = flags.0.clone();
    for (_, value) in values.iter_mut().filter(|(key, _)| is_path(key)) {
        *value = std::path::absolute(&*value).map_or(value.clone(), |at| at.display().to_string());
    }
    values
}

fn ask_for_registry(folder: &Path) -> Result<Option<String>> {
    let question = "Where may images be pushed, such as registry.example/team? (Enter skips)";
    while let Some(answer) = ask(question)?.filter(|answer| !answer.is_empty()) {
        match Settings::load(folder, &[("registry", answer.clone())]) {
            Ok(_) => return Ok(Some(answer)),
            Err(error) => output::error(error),
        }
    }
    Ok(None)
}

/// The user's answer, or `None` if there is no terminal or its input has ended.
fn ask(question: &str) -> Result<Option<String>> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(None);
    }
    write!(io::stderr(), "{question} ")?;
    Ok(io::stdin().lines().next().transpose()?.map(|answer| answer.trim().to_owned()))
}
