//! A notebook that is ready to be run, once or many times, on one engine.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kale_compiler::manifest::Target;
use kale_compiler::plan::{ParameterKind, Plan};
use kale_compiler::{BuildOptions, Pipeline, Program};
use kale_engines::cuda::Destination;
use kale_engines::engine::{Engine, Submission};
use kale_engines::local::Local;
use kale_engines::record::{History, LOCAL_ENGINE, Observer, Record};
use kale_engines::settings::Settings;
use kale_engines::{kinds, remote};
use kale_tasks::Stop;
use kale_tasks::reuse::{POLICY_VARIABLE, Policy};

use super::Args;
use super::trial::Trial;
use crate::commands::{block_on, compile};
use crate::notebook::Notebook;
use crate::options::file_name;
use crate::output::{self, Exit, Result};

type Built = (Program, Settings, Option<Target>);

pub struct Launcher<'a> {
    pub args: &'a Args,
    pub pipeline: &'a Pipeline,
    pub history: History,
    pub settings: Settings,
    /// The images that have been pushed, unless the run is local.
    pub target: Option<Target>,
    engine: &'a str,
    program: Program,
}

impl<'a> Launcher<'a> {
    /// Builds the notebook for `trials`. For a cluster engine, also pushes the images.
    pub fn new(
        args: &'a Args,
        notebook: &'a mut Notebook,
        engine: &'a str,
        trials: &[Trial],
    ) -> Result<Self> {
        let check = |notebook: &mut Notebook| {
            trials
                .iter()
                .try_for_each(|it| notebook.review(notebook.pipeline.check_parameters(&it.given)))
        };
        check(notebook)?;
        let (program, settings, target) = match engine {
            LOCAL_ENGINE => build_here(args, notebook, trials)?,
            _ => block_on(build_for_cluster(args, notebook, engine, trials))?,
        };
        // Check again: only the build infers the type of a number that has no annotation.
        check(notebook)?;
        let (pipeline, history) = (&notebook.pipeline, History::of(notebook.pipeline.folder()));
        Ok(Launcher { args, pipeline, history, settings, target, engine, program })
    }

    fn policy(&self, trial: &Trial) -> Policy {
        Policy { profiles: self.settings.profiles.digest(), ..trial.policy.clone() }
    }

    fn plan(&self, trial: &Trial) -> Cow<'_, Plan> {
        let whole = self.pipeline.plan();
        trial
            .policy
            .only
            .as_ref()
            .map_or(Cow::Borrowed(whole), |task| Cow::Owned(whole.up_to(task)))
    }

    pub fn record(&self, trial: &Trial) -> Record {
        let name = file_name(self.args.notebook.path());
        let mut record = Record::new(self.pipeline.plan(), &name, self.engine, &trial.given);
        record.describe(self.pipeline, &self.program, &self.plan(trial));
        (record.resumed, record.sweep) = (trial.resumed.clone(), trial.sweep.clone());
        if let Some(target) = &self.target {
            record.image = Some(target.image.clone());
            record.store = self.settings.store.as_ref().map(ToString::to_string);
        }
        self.history.give_free_id(&mut record);
        record
    }

    pub fn run_here(
        &self,
        trial: &Trial,
        record: Record,
        cancel: &Stop,
        observer: Observer<'_>,
    ) -> Result<Record> {
        let local = Local {
            plan: &self.plan(trial),
            program: &self.program,
            folder: self.pipeline.folder(),
            parameters: &trial.given,
            parallel: self.args.parallel,
            cache_keys: self.pipeline.cache_keys(),
            policy: &self.policy(trial),
            settings: &self.settings,
            cancel,
        };
        Ok(local.run(record, observer)?)
    }

    pub async fn submit(
        &self,
        trial: &Trial,
        target: &Target,
        note: &mut dyn FnMut(String),
    ) -> Result<(Box<dyn Engine>, Record)> {
        let engine = kinds::connect(self.engine, &self.settings).await?;
        let (record, mut target) = (self.record(trial), target.clone());
        let policy = Some(self.policy(trial).to_text()).filter(|text| !text.is_empty());
        target.variables.extend(policy.map(|text| (POLICY_VARIABLE.into(), text)));
        let (id, plan) = (&record.id.clone(), &self.plan(trial));
        let submission = Submission { id, plan, target: &target, parameters: &trial.given };
        let run = remote::start(&*engine, &self.history, record, &submission, note).await?;
        Ok((engine, run))
    }
}

fn parameters_of(trials: &[Trial]) -> Vec<&BTreeMap<String, String>> {
    trials.iter().map(|trial| &trial.given).collect()
}

fn build_here(args: &Args, notebook: &mut Notebook, trials: &[Trial]) -> Result<Built> {
    // Only jobs and GPUs need settings here, so other runs do not depend on kale.toml.
    let settings = match notebook.pipeline.plan().uses_jobs || notebook.pipeline.uses_candle() {
        true => args.settings.load(notebook.pipeline.folder())?,
        false => Settings::default(),
    };
    let cuda = notebook.cuda(&settings, &parameters_of(trials), Destination::Here)?;
    Ok((notebook.build(&BuildOptions { cuda, ..BuildOptions::default() })?, settings, None))
}

async fn build_for_cluster(
    args: &Args,
    notebook: &mut Notebook,
    engine: &str,
    trials: &[Trial],
) -> Result<Built> {
    let mut settings = notebook.settings(&args.settings)?;
    let (plan, folder) = (notebook.pipeline.plan(), notebook.pipeline.folder());
    let engine = kinds::connect(engine, &settings).await?;
    let facts = engine.check(plan).await?;
    if args.require_store {
        settings.required_store()?;
    }
    if settings.store.is_none() {
        let missing = "results outlast a run only in a `store`, and none is set";
        if trials.iter().any(|trial| !trial.resumed.is_empty()) {
            return Err(Exit::Error(format!("nothing can be resumed: {missing}")));
        }
        let is_tagged = plan.tasks.iter().any(|task| task.options.cache == Some(true));
        if args.cache || trials.len() > 1 || (is_tagged && !args.no_cache) {
            output::warning(format_args!("every step will run: {missing}"));
        }
    }
    // One image serves all trials, so it gets the files that any of them names.
    if plan.steps.iter().any(|step| step.unknown_files || !step.files.is_empty()) {
        let texts = plan.parameters.iter().filter(|it| it.kind == ParameterKind::String);
        let values =
            texts.flat_map(|it| trials[1..].iter().filter_map(|trial| trial.given.get(&it.name)));
        settings
            .files
            .extend(values.filter(|it| !it.is_empty() && folder.join(it).exists()).cloned());
    }
    let (program, target) = compile::package(
        notebook,
        &settings,
        &parameters_of(trials),
        Some((&*engine, facts)),
        true,
    )
    .await?;
    if let Some(folder) = &args.output_path {
        compile::write(notebook.pipeline.plan(), &program, &target, folder)?;
    }
    Ok((program, settings, Some(target)))
}
