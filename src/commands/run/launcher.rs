//! A pipeline that is ready to be run, once or many times, on one engine.

use std::path::PathBuf;

use kale_core::parameter::strings;
use kale_engines::engine::{Engine, Notify, Parameters, Run};
use kale_engines::manifest::Target;
use kale_engines::orchestrator::Submission;
use kale_engines::record::{History, LOCAL_ENGINE, Observer, Record};
use kale_engines::settings::Settings;
use kale_engines::sweep::{SweepRecord, detached};
use kale_engines::{block_on, kinds};
use kale_executor::Stop;
use kale_executor::cache::Policy;
use kale_plan::{Bundle, Plan};

use super::Args;
use super::trial::Trial;
use crate::commands::compile;
use crate::cuda::Destination;
use crate::output::{self, Exit, Result};
use crate::progress::Spinner;
use crate::source::Source;
use crate::tracking::Tracker;

/// What a pipeline is built and deployed for.
pub struct Demand {
    /// Sets of parameters that stand for all the runs to come. There is at least one.
    pub sets: Vec<Parameters>,
    pub resumes: bool,
    pub is_sweep: bool,
}

pub struct Launcher<'a> {
    pub args: &'a Args,
    pub bundle: Bundle,
    pub history: History,
    pub settings: Settings,
    pub is_local: bool,
    pub tracker: Tracker<'a>,
    /// The directory that has the history.
    pub folder: PathBuf,
    pub engine_name: &'a str,
    engine: Box<dyn Engine>,
    target: Option<Target>,
}

impl<'a> Launcher<'a> {
    /// Builds and deploys the pipeline.
    pub fn new(
        args: &'a Args,
        source: &mut Source,
        engine_name: &'a str,
        demand: Demand,
    ) -> Result<Self> {
        let parameters = &Vec::from_iter(&demand.sets);
        parameters.iter().try_for_each(|given| source.check(given))?;
        let (plan, is_local) = (source.plan(), engine_name == LOCAL_ENGINE);
        let settings = match is_local {
            false => cluster_settings(args, source, &demand.sets)?,
            true if plan.uses_jobs || plan.hints.supports_cuda => {
                args.settings.load_offline(source.folder())?
            }
            // Only jobs and GPUs need settings here, so other runs do not depend on kale.toml.
            true => Settings::default(),
        };
        let tracker = Tracker::new(source.folder(), &args.settings)?;
        if demand.is_sweep && args.detach && !is_local {
            block_on(detached::check(engine_name, plan, &settings))?;
        }
        let mut engine = kinds::open(engine_name, settings.clone());
        let nodes = engine.check(plan)?;
        if !is_local {
            check_store(args, plan, &settings, &demand)?;
        }
        let destination = nodes.map_or(Destination::Here, Destination::Cluster);
        let (bundle, program) = source.build(&settings, parameters, destination)?;
        // Check again: only the build infers the type of a number that has no annotation.
        parameters.iter().try_for_each(|given| source.check(given))?;

        let spinner = nodes.map(|_| Spinner::new("Pushing"));
        let target = engine.deploy(&bundle, parameters[0], &mut |notice| {
            spinner.as_ref().inspect(|spinner| spinner.show(notice));
        })?;
        drop(spinner);
        if let (Some(folder), Some(program), Some(nodes), Some(target)) =
            (&args.output_path, &program, nodes, target)
        {
            compile::write((&bundle, program), nodes, target, &settings, folder)?;
        }
        let (folder, target) = (source.folder().to_owned(), target.cloned());
        let history = History::of(&folder);
        Ok(Launcher {
            args,
            bundle,
            history,
            settings,
            is_local,
            folder,
            engine_name,
            engine,
            target,
            tracker,
        })
    }

    /// With `--step`, a trial runs only a part of the plan.
    fn part(&self, trial: &Trial) -> Option<Plan> {
        trial.policy.only.as_ref().map(|task| self.bundle.plan.up_to(task))
    }

    pub fn record(&self, trial: &Trial) -> Record {
        let Bundle { plan, cache_keys, .. } = &self.bundle;
        let mut record = Record::new(plan, &cache_keys.notebook, self.engine_name, &trial.given);
        record.describe(&self.bundle, self.part(trial).as_ref().unwrap_or(plan));
        (record.resumed, record.sweep) = (trial.resumed.clone(), trial.sweep.clone());
        record.objective.clone_from(&trial.objective);
        self.history.give_free_id(&mut record);
        record
    }

    pub fn run(
        &self,
        trial: &Trial,
        record: Record,
        interrupt: &Stop,
        notify: Notify<'_>,
        observer: Observer<'_>,
    ) -> Result<Record> {
        let part = self.part(trial);
        let run = Run {
            bundle: &self.bundle,
            plan: part.as_ref().unwrap_or(&self.bundle.plan),
            parameters: &trial.given,
            policy: &self.policy(trial),
            history: &self.history,
            parallel: self.args.parallel,
            detach: self.args.detach,
            interrupt,
        };
        self.tracker
            .run(record, notify, |record, notify| self.engine.run(&run, record, notify, observer))
    }

    fn policy(&self, trial: &Trial) -> Policy {
        Policy { profiles: self.settings.profiles.digest(), ..trial.policy.clone() }
    }

    /// Cancels `run`, and returns its record with all that its steps have printed.
    pub fn cancel(&self, run: &Record) -> Result<Record> {
        Ok(self.engine.cancel(&self.history, run)?)
    }

    /// Hands `sweep` to a controller on the cluster. Its trials are like `trial`.
    pub fn detach(&self, sweep: &mut SweepRecord, trial: &Trial) -> Result {
        // Ctrl-C waits for the submission, so that no half of it is left.
        let _interrupt = crate::signals::interrupt();
        let (id, target) = (&sweep.id.clone(), self.target.as_ref().expect("a cluster has one"));
        let common = Submission { id, plan: &self.bundle.plan, target, parameters: &trial.given };
        let (common, pattern) = ((&common, self.policy(trial)), self.record(trial));
        Ok(block_on(detached::start(&self.history, &self.settings, sweep, common, pattern))?)
    }
}

fn cluster_settings(args: &Args, source: &Source, sets: &[Parameters]) -> Result<Settings> {
    let (plan, folder) = (source.plan(), source.folder());
    let mut settings = args.settings.load_for(plan, folder)?;
    // One image serves all trials, so it gets the files that any of them names.
    if plan.steps.iter().any(|step| step.unknown_files || !step.files.is_empty()) {
        let values = plan.parameters.iter().flat_map(|it| {
            let given = sets[1..].iter().filter_map(|given| given.get(&it.name));
            given.flat_map(|text| strings(&it.type_name, text))
        });
        let exists =
            |name: &String| !name.is_empty() && source.working_directory().join(name).exists();
        settings.files.extend(values.filter(exists));
    }
    Ok(settings)
}

fn check_store(args: &Args, plan: &Plan, settings: &Settings, demand: &Demand) -> Result {
    if args.require_store {
        settings.required_store()?;
    }
    if settings.store.is_none() {
        let missing = "results outlast a run only in a `store`, and none is set";
        if demand.resumes {
            return Err(Exit::Error(format!("nothing can be resumed: {missing}")));
        }
        let is_tagged = plan.tasks.iter().any(|task| task.options.cache == Some(true));
        if args.cache || demand.sets.len() > 1 || (is_tagged && !args.no_cache) {
            output::warning(format_args!("every step will run: {missing}"));
        }
    }
    Ok(())
}
