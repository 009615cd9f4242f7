//! The flags of a sweep, and the search that they, an earlier sweep or the metadata ask for.

use std::num::NonZero;

use kale_core::parameter::split_values;
use kale_engines::record::{History, Status};
use kale_engines::sweep::{self, SweepRecord};
use kale_plan::{Parameter, ParameterKind, Plan};
use kale_search::{Algorithm, Axis, Criterion, Domain, Range, Search};

use super::{katib, sweeps};
use crate::output::{Exit, Result};
use crate::scope::Scope;
use crate::source::Source;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Sweeps")]
#[group(id = "sweeps")]
pub struct Args {
    /// Vary a parameter over a list, log(LOW,HIGH), uniform(LOW,HIGH) or int(LOW,HIGH); may be repeated
    #[arg(long = "sweep", value_name = "NAME=VALUE,…", value_parser = assignment)]
    #[arg(conflicts_with = "step")]
    axes: Vec<(String, String)>,
    /// How to choose the trials [default: grid; with a range or --trials, tpe]
    #[arg(long, value_name = "ALGORITHM", value_parser = ["grid", "random", "tpe"])]
    search: Option<String>,
    /// The number of trials [default: the whole grid, or 20]
    #[arg(long, value_name = "N")]
    trials: Option<NonZero<usize>>,
    /// The seed of a random or tpe search [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The maximum number of concurrent trials [default: 4]
    #[arg(long, value_name = "N")]
    parallel_trials: Option<NonZero<usize>>,
    /// Prefer the trials in which this metric is largest [default: the first metric]
    #[arg(long, value_name = "METRIC")]
    maximize: Option<String>,
    /// Prefer the trials in which this metric is smallest
    #[arg(long, value_name = "METRIC", conflicts_with = "maximize")]
    minimize: Option<String>,
    /// Stop a trial when this curve is worse than the median; write min:CURVE or max:CURVE if needed
    #[arg(long, value_name = "CURVE")]
    stop_early: Option<String>,
    /// Start no more trials once the metric has reached this value
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, value_parser = finite)]
    goal: Option<f64>,
    /// Start no more trials once this many have failed
    #[arg(long, value_name = "N")]
    max_failures: Option<NonZero<usize>>,
    /// Run once, although the notebook's metadata has `katib_run`
    #[arg(long, conflicts_with = "axes")]
    no_sweep: bool,
}

fn assignment(text: &str) -> std::result::Result<(String, String), &'static str> {
    let (name, values) = text.split_once('=').ok_or("write it as in lr=0.001,0.01")?;
    Ok((name.into(), values.into()))
}

fn finite(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|it: &f64| it.is_finite()).ok_or("give a finite number")
}

/// The search of this command, if it is a sweep, and the sweep that `--resume=SWEEP` names.
pub fn of(args: &super::Args, source: &Source) -> Result<Option<(Search, Option<SweepRecord>)>> {
    let (flags, plan) = (&args.sweep, source.plan());
    let resumed = args.resume.clone().flatten();
    let named = resumed.as_deref().filter(|words| words.starts_with(sweep::PREFIX));
    let scope = &Scope::of(source.folder())?;
    if args.resume == Some(None) {
        sweeps::update_detached(scope, &args.settings);
    }
    let named = named.map(|words| sweep::find(&scope.history, words)).transpose()?;
    let named = named.map(|it| ended(scope, it, args)).transpose()?;
    let is_single =
        flags.no_sweep || args.require_store || args.step.is_some() || resumed.is_some();
    let katib = source.notebook().and_then(|it| it.pipeline.katib_experiment());
    let algorithm = flags.search.as_deref().map(|name| match name {
        "grid" => Algorithm::Grid,
        "random" => Algorithm::Random,
        _ => Algorithm::Tpe,
    });
    let is_stated = flags.maximize.is_some() || flags.minimize.is_some() || flags.axes.is_empty();
    let base = match (&named, katib) {
        (Some(_), _) if args.step.is_some() => {
            return Err(Exit::Error("--step needs one run; resume one of the trials".into()));
        }
        _ if !flags.axes.is_empty() => Some(flags.new_search(plan)?),
        (Some(earlier), _) => Some(Search { chosen: Vec::new(), ..earlier.state.search.clone() }),
        (None, Some(experiment)) if !is_single => {
            katib::search(experiment, plan, &args.parameters, algorithm)?
        }
        (None, _) => None,
    };
    let Some(mut search) = base else {
        if *flags != (Args { no_sweep: flags.no_sweep, ..Args::default() }) {
            return Err(Exit::Error("the flags of a sweep need `--sweep NAME=VALUE,…`".into()));
        }
        return Ok(None);
    };
    search.algorithm = algorithm.unwrap_or(search.algorithm);
    flags.apply(&mut search, plan)?;
    search.check().map_err(Exit::Error)?;
    if let Some(Criterion { name, .. }) = search.objective.as_ref().filter(|_| !is_stated)
        && (search.algorithm == Algorithm::Tpe || search.goal.is_some())
        && is_cost(name).is_none()
    {
        return Err(Exit::Error(format!(
            "say what the search is for, as with `--maximize {name}` or `--minimize {name}`"
        )));
    }
    if let Some((name, _)) = args.parameters.iter().find(|(name, _)| search.sweeps(name)) {
        return Err(Exit::Error(format!("`{name}` is both set and swept; leave one out")));
    }
    let earlier = match args.resume {
        Some(None) => last_like(&search, &scope.history, args, plan),
        _ => named.clone().filter(|it| it.state.search.is_like(&search)),
    };
    if let Some(earlier) = earlier {
        let state = ended(scope, earlier, args)?.state;
        search.chosen = state.trials.into_iter().map(|trial| trial.values).collect();
        // A shorter sweep must not lose the later trials of the sweep that it resumed.
        let count = search.chosen.len();
        search.chosen.extend(state.search.chosen.into_iter().skip(count));
    }
    if search.algorithm == Algorithm::Grid {
        search.chosen.clear();
    }
    Ok(Some((search, named)))
}

/// The newest sweep that `search` can continue.
fn last_like(
    search: &Search,
    history: &History,
    args: &super::Args,
    plan: &Plan,
) -> Option<SweepRecord> {
    let ids = sweep::ids(history);
    let mut all = ids.iter().filter_map(|id| SweepRecord::load(history, id).ok());
    all.find(|it| {
        it.pipeline == plan.name
            && args.engine().is_none_or(|engine| engine == it.engine)
            && it.state.search.is_like(search)
    })
}

fn ended(scope: &Scope, sweep: SweepRecord, args: &super::Args) -> Result<SweepRecord> {
    match sweeps::update(scope, sweep, &args.settings)? {
        SweepRecord { id, status: Status::Running, .. } => Err(Exit::Error(format!(
            "{id} has not ended, so it cannot be continued; wait for it, or cancel it"
        ))),
        sweep => Ok(sweep),
    }
}

impl Args {
    fn new_search(&self, plan: &Plan) -> Result<Search> {
        let axes = self.axes.iter().map(|(name, text)| axis(plan, name, text));
        let axes = axes.collect::<Result<Vec<_>>>()?;
        let has_range = axes.iter().any(|axis| matches!(axis.domain, Domain::Range(_)));
        let objective = metrics(plan).next().map(|name| Criterion {
            name: name.clone(),
            minimizes: kale_engines::record::Objective::by_name(name).is_minimized,
        });
        let algorithm = match (has_range || self.trials.is_some(), &objective) {
            (false, _) => Algorithm::Grid,
            (true, None) => Algorithm::Random,
            (true, Some(_)) => Algorithm::Tpe,
        };
        Ok(Search { objective, ..Search::new(axes, algorithm) })
    }

    fn apply(&self, search: &mut Search, plan: &Plan) -> Result {
        search.trials = self.trials.map(NonZero::get).or(search.trials);
        search.seed = self.seed.unwrap_or(search.seed);
        search.max_failures = self.max_failures.map(NonZero::get).or(search.max_failures);
        if let Some(most) = self.parallel_trials {
            (search.parallel, search.ignores_clashes) = (most.get(), true);
        }
        if let Some(name) = self.minimize.clone().or(self.maximize.clone()) {
            let objective = Some(Criterion { name, minimizes: self.minimize.is_some() });
            // The goal of the metadata or of a resumed sweep is for the objective there.
            search.goal.take_if(|_| search.objective != objective);
            search.objective = objective;
        }
        search.goal = self.goal.or(search.goal);
        if let Some(Criterion { name, .. }) = &search.objective
            && !metrics(plan).any(|metric| metric == name)
        {
            let known = Vec::from_iter(metrics(plan).map(String::as_str)).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            return Err(Exit::Error(format!(
                "the notebook has no metric `{name}`; it has {known}"
            )));
        }
        if let Some(text) = &self.stop_early {
            search.stop_by = Some(curve(text)?);
        }
        Ok(())
    }
}

pub fn metrics(plan: &Plan) -> impl Iterator<Item = &String> {
    plan.tasks.iter().flat_map(|task| &task.metrics)
}

/// Whether a number must be an integer, if the parameter takes one number.
pub fn takes_integers(parameter: &Parameter) -> Option<bool> {
    let optional = parameter.type_name.strip_prefix("Option<").and_then(|it| it.strip_suffix('>'));
    let is_sized = |rest: &str| rest == "size" || rest.parse::<u8>().is_ok();
    match (parameter.kind, optional.and_then(|name| name.split_at_checked(1))) {
        (ParameterKind::Integer, _) => Some(true),
        (ParameterKind::Float, _) => Some(false),
        (_, Some((kind @ ("i" | "u" | "f"), rest))) if is_sized(rest) => Some(kind != "f"),
        _ => None,
    }
}

/// Only a number has ranges: any other parameter may have `log(2)` as a value.
fn axis(plan: &Plan, name: &str, text: &str) -> Result<Axis> {
    let parameter = plan.parameters.iter().find(|it| it.name == name);
    if let Some(is_integer) = parameter.and_then(takes_integers)
        && text.replace("Some(", "").contains('(')
    {
        let range = Range::parse(text, is_integer).map_err(|cause| {
            Exit::Error(format!("cannot sweep `{name}` over `{text}`: {cause}"))
        })?;
        return Ok(Axis { name: name.into(), domain: Domain::Range(range) });
    }
    // A comma within a list does not end a value.
    let text = text.replace("\\,", "\0");
    let nests =
        parameter.is_some_and(|it| matches!(it.kind, ParameterKind::List | ParameterKind::Option));
    let values = nests.then(|| split_values(&text)).flatten();
    let values = values.unwrap_or_else(|| text.split(',').collect());
    let values = values.iter().map(|value| value.replace('\0', ","));
    Ok(Axis { name: name.into(), domain: Domain::List(values.collect()) })
}

/// Whether less is better, if the name makes that clear. A wrong guess would search for the worst
/// trials, or stop the best.
fn is_cost(name: &str) -> Option<bool> {
    let is_cost = name.contains("loss") || name.contains("error");
    (is_cost != name.contains("accuracy")).then_some(is_cost)
}

fn curve(text: &str) -> Result<Criterion> {
    let (name, minimizes) = match text.split_once(':') {
        Some((end @ ("min" | "max"), name)) if !name.is_empty() => (name, Some(end == "min")),
        _ => (text, is_cost(text)),
    };
    let minimizes = minimizes.ok_or_else(|| {
        Exit::Error(format!(
            "say whether less or more of the curve is better: `--stop-early min:{text}` or \
             `--stop-early max:{text}`"
        ))
    })?;
    Ok(Criterion { name: name.into(), minimizes })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A plan with a parameter of each kind, and the metric `test_accuracy`.
    pub fn plan() -> Plan {
        use ParameterKind::{Float, Integer, Option, String};
        let parameters = [
            ("lr", "f64", Float),
            ("layers", "u8", Integer),
            ("f", "&str", String),
            ("limit", "Option<usize>", Option),
            ("note", "Option<String>", Option),
        ];
        let parameters = parameters.map(|(name, type_name, kind)| Parameter {
            name: name.into(),
            type_name: type_name.into(),
            kind,
            default: "1".into(),
        });
        let task = kale_plan::Task { metrics: vec!["test_accuracy".into()], ..Default::default() };
        Plan { parameters: parameters.into(), tasks: vec![task], ..Plan::default() }
    }

    #[test]
    fn only_a_number_has_ranges() {
        let domain = |name, text| axis(&plan(), name, text).ok().map(|axis| axis.domain);
        let list =
            |values: &[&str]| Some(Domain::List(values.iter().map(|&it| it.into()).collect()));
        assert_eq!(domain("f", "log(2)"), list(&["log(2)"]));
        assert_eq!(domain("f", "log(1,2)"), list(&["log(1", "2)"]));
        assert_eq!(domain("note", "int(1),None"), list(&["int(1)", "None"]));
        assert_eq!(domain("limit", "Some(1),None"), list(&["Some(1)", "None"]));
        assert_eq!(domain("limit", "log(1,8)").unwrap().count(), Some(8));
        assert_eq!(domain("lr", "log(1,8)").unwrap().count(), None);
        assert_eq!((domain("layers", "uniform(0.5,2)"), domain("lr", "log(2)")), (None, None));
    }

    #[test]
    fn the_direction_of_a_curve_is_never_guessed_from_an_unclear_name() {
        let minimizes = |text| curve(text).ok().map(|curve| curve.minimizes);
        let names =
            ["epoch/loss", "top_accuracy", "max:loss", "min:mse", "mse", "accuracy_loss", "min:"];
        let expected = [Some(true), Some(false), Some(false), Some(true), None, None, None];
        assert_eq!(names.map(minimizes), expected);
    }
}
