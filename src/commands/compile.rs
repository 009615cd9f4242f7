//! `kale-rs compile`

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use kale_compiler::manifest::{Colocation, Target, argo, kfp};
use kale_compiler::plan::Plan;
use kale_compiler::{BuildOptions, Program};
use kale_core::storage::write_whole;
use kale_engines::cluster::ClusterFacts;
use kale_engines::cuda::Destination;
use kale_engines::engine::Engine;
use kale_engines::record::History;
use kale_engines::settings::Settings;
use kale_engines::{Error, cluster};

use crate::notebook::{Notebook, NotebookArgs};
use crate::options::SettingFlags;
use crate::output::{self, Result};
use crate::progress::Spinner;

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write to [default: .kale/compiled/PIPELINE beside the notebook]
    #[arg(short, long, alias = "output_path", value_name = "DIR")]
    output: Option<PathBuf>,
    /// Push the image to the registry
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
    let settings = notebook.settings(&args.settings)?;
    super::block_on(async {
        let server = args.upload.then(|| kale_engines::kfp::Kfp::new(&settings)).transpose()?;
        let checked = match &server {
            Some(server) => Some((server as _, server.check(notebook.pipeline.plan()).await?)),
            None => None,
        };
        let (push, defaults) = (args.push || args.upload, BTreeMap::new());
        let (program, target) =
            package(&mut notebook, &settings, &[&defaults], checked, push).await?;
        let plan = notebook.pipeline.plan();
        let history = History::of(notebook.pipeline.folder());
        let folder =
            args.output.unwrap_or_else(|| history.root().join("compiled").join(&plan.name));
        let pipeline = write(plan, &program, &target, &folder)?;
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
                 with a `registry` set, `compile --push` pushes one and names that",
                target.image
            ));
        }
        if let Some(server) = server {
            output::status("Uploaded", server.upload(plan, &pipeline).await?);
        }
        Ok(())
    })
}

/// Builds the notebook for a cluster, and makes images that serve all `trials`.
///
/// `checked` is the engine and the result of its check, or `None` if no cluster was contacted.
pub async fn package(
    notebook: &mut Notebook,
    settings: &Settings,
    trials: &[&BTreeMap<String, String>],
    checked: Option<(&dyn Engine, ClusterFacts)>,
    push: bool,
) -> Result<(Program, Target)> {
    let profiles = cluster::check_profiles(notebook.pipeline.plan(), settings);
    if push {
        settings.required_registry()?;
        profiles?;
    } else if let Err(error) = profiles {
        output::warning(error);
    }
    let plan = notebook.pipeline.plan();
    let (engine, facts) = checked.unzip();
    let facts = facts.unwrap_or_else(|| ClusterFacts::offline(settings));
    let options = cluster::build_options(plan, settings, engine, facts.architecture);
    let destination = if push { Destination::Cluster } else { Destination::Files };
    let cuda = notebook.cuda(settings, trials, destination(facts.architecture))?;
    let (program, parameters) = (notebook.build(&BuildOptions { cuda, ..options })?, trials[0]);
    notebook.review(notebook.pipeline.check_parameters(parameters))?;
    let spinner = Spinner::new(if push { "Pushing" } else { "Packing" });
    let note = &mut |text| spinner.note(text);
    let mut target =
        cluster::prepare(&notebook.pipeline, &program, settings, parameters, push, note).await?;
    facts.complete(&mut target);
    facts.place(&mut target, notebook.pipeline.plan(), settings, note).await;
    Ok((program, target))
}

/// Writes the manifests, the program and its crate. Other files in `folder` are kept.
pub fn write(
    plan: &Plan,
    program: &Program,
    target: &Target,
    folder: &Path,
) -> Result<kfp::Pipeline> {
    let pipeline = kfp::Pipeline::new(plan, target, &BTreeMap::new())?;
    let workflow = argo::Workflow::new(plan, target, None)?;
    for (name, text) in
        [("pipeline.yaml", pipeline.to_yaml()), ("workflow.yaml", workflow.to_yaml())]
    {
        write_whole(&folder.join(name), &mut |out| out.write_all(text.as_bytes()))?;
    }
    let cuda = program.cuda.as_ref().map(|it| ("program.cuda", &it.executable));
    for (name, built) in [("program", &program.executable)].into_iter().chain(cuda) {
        // Create a new file, since a running executable cannot be overwritten.
        let copy = folder.join(name);
        write_whole(&copy, &mut |out| io::copy(&mut File::open(built)?, out).map(drop))?;
        fs::set_permissions(&copy, built.metadata()?.permissions()).map_err(Error::at(&copy))?;
    }
    let source = folder.join("crate");
    program.export_source(&source).map_err(Error::at(&source))?;
    let programs = if cuda.is_some() { "program, program.cuda" } else { "program" };
    let files = format!("pipeline.yaml, workflow.yaml, {programs} and crate/");
    output::status("Wrote", format_args!("{files} in {}", folder.display()));
    Ok(pipeline)
}
