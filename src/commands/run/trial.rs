//! The parameters and cache policy of one run, and the earlier run that it resumes.

use std::path::Path;

use kale_compiler::is_crate;
use kale_engines::record::{History, Objective, Record, Status};
use kale_engines::sweep::SweepRecord;
use kale_executor::cache::Policy;
use kale_plan::Plan;

use super::{Args, Parameters};
use crate::options::file_name;
use crate::output::{self, Exit, Result};
use crate::scope::Scope;
use crate::source::Source;

/// How many resumed runs are searched for a step's result before the step runs again.
const LONGEST_LINEAGE: usize = 30;

/// One run, alone or as part of a sweep.
#[derive(Clone, Default)]
pub struct Trial {
    /// The parameters that the user has set.
    pub given: Parameters,
    pub policy: Policy,
    /// The ids of the records behind `policy.resumed`.
    pub resumed: Vec<String>,
    pub sweep: Option<String>,
    pub objective: Option<Objective>,
}

impl Trial {
    pub fn new(
        args: &Args,
        given: Parameters,
        earlier: Option<&Record>,
        history: &History,
    ) -> Trial {
        let mut trial = Trial { given, ..Trial::default() };
        trial.policy.cache = (args.cache || args.no_cache).then_some(args.cache);
        if let Some(run) = earlier {
            let older = run.resumed.iter().filter_map(|id| history.load(id).ok());
            for run in [run.clone()].into_iter().chain(older).take(LONGEST_LINEAGE) {
                trial.policy.resumed.push(run.store_id().into());
                trial.resumed.push(run.id);
            }
        }
        trial
    }
}

/// The parameters that were given to the newest of the `earlier` runs, and are not given again. All
/// trials inherit the same values, even those that had not started, so that metrics are comparable.
pub fn kept_parameters(
    args: &Args,
    plan: &Plan,
    earlier: &[Option<Record>],
    swept: &Parameters,
) -> Parameters {
    let Some(run) = earlier.iter().flatten().max_by_key(|run| run.started) else {
        return Parameters::new();
    };
    let mut kept = run.parameters.clone();
    kept.retain(|name, _| {
        run.given.contains(name)
            && plan.parameters.iter().any(|it| it.name == *name)
            && args.parameters.iter().all(|(given, _)| given != name)
            && !swept.contains_key(name)
    });
    // Tell the user, since the kept values override any default that has been edited since.
    if !kept.is_empty() {
        output::status("Keeping", format_args!("{}, as in run {}", assignments(&kept), run.id));
    }
    if let Some(sweep) =
        run.sweep.as_ref().filter(|_| swept.is_empty() && args.resume == Some(None))
    {
        output::note(format_args!(
            "this resumes one trial of a sweep; for all, give `--resume={sweep}`"
        ));
    }
    kept
}

/// Formats parameters as in `batch=64 lr=0.1`.
pub fn assignments(parameters: &Parameters) -> String {
    let each = parameters.iter().map(|(name, text)| format!("{name}={}", text.escape_debug()));
    Vec::from_iter(each).join(" ")
}

/// For each point of `grid`, the run that `--resume` or `--step` resumes. If `--resume` names
/// a `sweep`, only the runs of that sweep count.
pub fn earlier_runs(
    args: &Args,
    source: &Source,
    grid: &[Parameters],
    sweep: Option<&SweepRecord>,
) -> Result<Vec<Option<Record>>> {
    if args.resume.is_none() && args.step.is_none() {
        return Ok(vec![None; grid.len()]);
    }
    // A crate's directory may also have the runs of notebooks, and of the crate's other pipelines.
    let of_crate = source.notebook().map(|it| it.pipeline.path()).filter(|it| is_crate(it));
    let scope = Scope::of(of_crate.and_then(Path::parent).unwrap_or(args.notebook.path()))?;
    let is_own = |run: &Record| {
        run.schedule.is_none()
            && of_crate.is_none_or(|it| {
                run.notebook == file_name(it) && run.pipeline == source.plan().name
            })
    };
    let newest = |trial: &kale_search::Trial| {
        trial.run.iter().chain(&trial.resumed).find_map(|id| scope.history.load(id).ok())
    };
    let mut runs = match (sweep, args.resume.clone().flatten()) {
        (Some(sweep), _) => sweep.state.trials.iter().filter_map(newest).collect(),
        (None, Some(id)) => vec![scope.history.find(&id)?],
        (None, None) => scope.runs()?.into_iter().filter(is_own).collect(),
    };
    let engine = args.engine().or(runs.first().map(|run| &*run.engine)).map(String::from);
    runs.retain(|run| Some(&run.engine) == engine.as_ref());
    let mut found = Vec::new();
    for point in grid {
        let fits =
            |run: &&Record| point.iter().all(|(name, it)| run.parameters.get(name) == Some(it));
        let mut run = runs.iter().find(fits).cloned();
        scope.refresh(run.as_mut_slice(), &args.settings)?;
        if let Some(Record { id, status: Status::Running, .. }) = &run {
            return Err(Exit::Error(format!(
                "the run {id} has not ended, so it cannot be continued; wait for it, or cancel it"
            )));
        }
        found.push(run);
    }
    if found.iter().all(Option::is_none) {
        let none = match args.engine() {
            Some(engine) => format!("there is no earlier {engine} run to resume"),
            None => scope.has_no_runs(),
        };
        if args.step.is_some() || matches!((&args.resume, sweep), (Some(Some(_)), None)) {
            return Err(Exit::Error(format!("{none}; run the whole notebook first")));
        }
        output::note(format_args!("{none}, so there is nothing to resume"));
    }
    Ok(found)
}
