//! `kale-rs compile`

use std::path::{Path, PathBuf};

use kale_compiler::Program;
use kale_engines::cluster::{self, ClusterFacts};
use kale_engines::engine::Parameters;
use kale_engines::kfp::Kfp;
use kale_engines::manifest::{Colocation, Target, kfp};
use kale_engines::orchestrator::Orchestrator;
use kale_engines::record::History;
use kale_engines::settings::{Architecture, Settings};
use kale_engines::{Error, agent, block_on, compiled};
use kale_plan::Bundle;

use crate::cuda::Destination;
use crate::notebook::NotebookArgs;
use crate::options::SettingFlags;
use crate::output::{self, Result};
use crate::progress::Spinner;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write to [default: .kale/compiled/PIPELINE beside the notebook]
    #[arg(short, long, alias = "output_path", value_name = "DIR")]
    output: Option<PathBuf>,
    /// Push the image to the registry, or with no registry to the store
    #[arg(long)]
    push: bool,
    /// Push the image, and upload the pipeline to Kubeflow Pipelines
    #[arg(long, alias = "upload_pipeline")]
    pub upload: bool,
    #[command(flatten)]
    notebook: NotebookArgs,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn main(args: Args) -> Result {
    let mut notebook = args.notebook.open();
    notebook.review(Vec::new())?;
    if notebook.pipeline.katib_experiment().is_some() {
        output::warning(
            "a compiled pipeline runs once; `kale-rs run NOTEBOOK` runs the Katib experiment",
        );
    }
    let (plan, push) = (notebook.pipeline.plan(), args.push || args.upload);
    let settings = &args.settings.load_for(plan, notebook.pipeline.folder())?;
    let server = args.upload.then(|| Kfp::new(settings)).transpose()?;
    let facts = server.as_ref().map(|server| block_on(server.check(plan))).transpose()?;
    let facts = &facts.unwrap_or_else(|| ClusterFacts::offline(settings));
    let profiles = cluster::check_profiles(plan, settings);
    if push {
        kale_engines::image::Repository::check(plan, settings)?;
        profiles?;
    } else if let Err(error) = profiles {
        output::warning(error);
    }

    let (destination, defaults) =
        (if push { Destination::Cluster } else { Destination::Files }, &Parameters::new());
    let (bundle, program) =
        notebook.build(settings, &[defaults], destination(facts.architecture))?;
    let spinner = Spinner::new(if push { "Pushing" } else { "Packing" });
    let target = block_on(cluster::prepare(&bundle, facts, settings, defaults, push, &mut |it| {
        spinner.show(it)
    }))?;
    drop(spinner);
    let history = History::of(notebook.pipeline.folder());
    let folder =
        args.output.unwrap_or_else(|| history.root().join("compiled").join(&bundle.plan.name));
    let pipeline = write((&bundle, &program), facts.architecture, &target, settings, &folder)?;
    pipeline.notes().iter().for_each(output::warning);
    if let Some(Colocation::Node { name, .. }) = &target.colocation {
        output::warning(format_args!(
            "a ReadWriteOnce claim ties this pipeline to the node {name}; \
             upload it again if that node is replaced"
        ));
    }
    if !push {
        output::note(format_args!(
            "the files name the image {}, which no cluster can pull; \
             `compile --push` pushes one and names that",
            target.image
        ));
    }
    if let Some(server) = server {
        output::status("Uploaded", block_on(server.upload(&bundle.plan, &pipeline))?);
    }
    Ok(())
}

/// Writes the bundle, its manifests and the program's crate.
pub fn write(
    (bundle, program): (&Bundle, &Program),
    architecture: Architecture,
    target: &Target,
    settings: &Settings,
    folder: &Path,
) -> Result<kfp::Pipeline> {
    let (mut bundle, source) = (bundle.clone(), folder.join("crate"));
    bundle.files.agent = Some(agent::obtain(architecture, &mut |_| {})?);
    let pipeline = compiled::write(&bundle, target, settings, folder, &mut output::notice)?;
    program.export_source(&source).map_err(Error::at(&source))?;
    let programs = if program.cuda.is_some() { "program, program.cuda" } else { "program" };
    let folders = if source.exists() { ", workdir/ and crate/" } else { " and workdir/" };
    let files = format!("pipeline.yaml, workflow.yaml, plan.json, agent, {programs}{folders}");
    output::status("Wrote", format_args!("{files} in {}", folder.display()));
    Ok(pipeline)
}
