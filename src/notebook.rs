//! Opens and builds a notebook, and shows the compiler's diagnostics.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kale_compiler::{BuildOptions, BuildProgress, Cuda, Diagnostic, Pipeline, Program};
use kale_engines::cuda::{self, Destination};
use kale_engines::settings::Settings;

use crate::options::SettingFlags;
use crate::output::{self, Exit, Result};
use crate::progress::Spinner;

const METADATA: &str = "In place of the notebook's metadata";

/// The notebook that a command is about.
#[derive(clap::Args)]
#[group(id = "source")]
pub struct NotebookArgs {
    /// An .ipynb file, or a .rs file in percent format
    #[arg(required_unless_present = "nb")]
    notebook: Option<PathBuf>,
    #[arg(long, hide = true, conflicts_with = "notebook")]
    nb: Option<PathBuf>,
    /// The pipeline's name
    #[arg(long, alias = "pipeline_name", value_name = "NAME", help_heading = METADATA)]
    #[arg(hide_short_help = true)]
    pipeline_name: Option<String>,
    /// A sentence about the pipeline
    #[arg(long, alias = "pipeline_description", value_name = "TEXT", help_heading = METADATA)]
    #[arg(hide_short_help = true)]
    pipeline_description: Option<String>,
    /// The experiment in Kubeflow Pipelines
    #[arg(long, alias = "experiment_name", value_name = "NAME", help_heading = METADATA)]
    #[arg(hide_short_help = true)]
    experiment_name: Option<String>,
    /// The base image to which the program is added
    #[arg(long, alias = "docker_image", value_name = "IMAGE", help_heading = METADATA)]
    #[arg(hide_short_help = true)]
    base_image: Option<String>,
}

impl NotebookArgs {
    pub fn path(&self) -> &Path {
        self.notebook.as_deref().or(self.nb.as_deref()).expect("clap requires one of them")
    }

    pub fn open(&self) -> Notebook {
        self.read(None)
    }

    /// Reads the notebook. `unsaved` is an editor's text, which is used instead of the
    /// file's content.
    pub fn read(&self, unsaved: Option<&str>) -> Notebook {
        let overrides = [
            ("pipeline_name", &self.pipeline_name),
            ("pipeline_description", &self.pipeline_description),
            ("experiment_name", &self.experiment_name),
            ("base_image", &self.base_image),
        ];
        let given = overrides.iter().filter_map(|&(key, v)| Some((key.into(), v.clone()?.into())));
        let pipeline = Pipeline::read(self.path(), unsaved, given.collect());
        Notebook { pipeline, shown: Vec::new() }
    }
}

/// A pipeline, and the diagnostics about it that the user has seen.
pub struct Notebook {
    pub pipeline: Pipeline,
    pub shown: Vec<Diagnostic>,
}

impl Notebook {
    /// Shows the diagnostics that are new, `more` among them, and fails if there is an error.
    pub fn review(&mut self, more: Vec<Diagnostic>) -> Result {
        for diagnostic in self.pipeline.diagnostics().iter().cloned().chain(more) {
            if !self.shown.contains(&diagnostic) {
                self.show(&diagnostic);
                self.shown.push(diagnostic);
            }
        }
        if self.shown.iter().any(Diagnostic::is_error) { Err(Exit::Shown) } else { Ok(()) }
    }

    pub fn show(&self, diagnostic: &Diagnostic) {
        let text = self.pipeline.render(diagnostic, console::colors_enabled_stderr());
        say!("{}\n", text.trim_end());
    }

    /// The CUDA build, if any, that is needed by a run with any of these sets of `parameters`.
    pub fn cuda(
        &self,
        settings: &Settings,
        parameters: &[&BTreeMap<String, String>],
        destination: Destination,
    ) -> Result<Option<Cuda>> {
        Ok(cuda::build_for(
            &self.pipeline,
            settings,
            parameters,
            destination,
            &mut output::warning,
        )?)
    }

    pub fn build(&mut self, options: &BuildOptions) -> Result<Program> {
        let spinner = Spinner::new("Building");
        let program = self.pipeline.build(options, &mut |progress| match progress {
            BuildProgress::Waiting => spinner.report("Waiting", "for another build"),
            BuildProgress::Compiling(name) => spinner.report("Compiling", &name),
        });
        drop(spinner);
        // The signal also killed cargo, which is not an error in the notebook.
        if crate::signals::exit_code().is_some() {
            return Err(Exit::Shown);
        }
        self.review(Vec::new())?;
        program.ok_or(Exit::Shown)
    }

    /// The settings, with the notebook's own `kfp_host` as the last resort.
    pub fn settings(&self, flags: &SettingFlags) -> Result<Settings> {
        let mut settings = flags.load(self.pipeline.folder())?;
        if let (None, Some(host)) = (&settings.kfp.host, &self.pipeline.plan().metadata.kfp_host) {
            // A notebook is untrusted input, so it must not choose the host that
            // receives credentials.
            if settings.kfp.login.is_set() {
                output::warning(format_args!(
                    "your login is not sent to the notebook's `kfp_host`, {host:?}, \
                     unless you name that with --kfp-host"
                ));
            } else {
                settings.kfp.host = Some(host.trim_end_matches('/').into());
            }
        }
        Ok(settings)
    }
}
