//! Turns the Katib experiment in Kale's metadata into a search.

use kale_plan::Plan;
use kale_search::{Algorithm, Axis, Criterion, Domain, Range, Search};
use serde_json::Value;

use super::search::{metrics, takes_integers};
use crate::output::{self, Exit, Result};

/// The error says what is wrong with the metadata.
type Reading<T> = std::result::Result<T, String>;

/// The search that `experiment` describes, without the `fixed` parameters. Returns `None` if that
/// leaves none. `algorithm` replaces the experiment's own.
pub fn search(
    experiment: &Value,
    plan: &Plan,
    fixed: &[(String, String)],
    algorithm: Option<Algorithm>,
) -> Result<Option<Search>> {
    let mut notes = Vec::new();
    let mut search = read(experiment, plan, algorithm, &mut notes).map_err(|cause| {
        Exit::Error(format!(
            "cannot run the notebook's Katib experiment: {cause}\nCorrect `katib_metadata`, give \
             `--sweep` in its place, or run once with `--no-sweep`."
        ))
    })?;
    search.axes.retain(|axis| fixed.iter().all(|(name, _)| *name != axis.name));
    if search.axes.is_empty() {
        return Ok(None);
    }
    output::note("`katib_run` is set, so this is a sweep; `--no-sweep` runs the notebook once");
    notes.iter().for_each(output::note);
    Ok(Some(search))
}

fn read(
    experiment: &Value,
    plan: &Plan,
    given: Option<Algorithm>,
    notes: &mut Vec<String>,
) -> Reading<Search> {
    let parameters = items(&experiment["parameters"]).map(|parameter| axis(parameter, plan));
    let axes = parameters.collect::<Reading<Vec<_>>>()?;
    if axes.is_empty() {
        return Err("it has no `parameters`".into());
    }
    let chosen = &experiment["algorithm"];
    let name = text(&chosen["algorithmName"]).unwrap_or("random".into());
    let mut search = Search::new(axes, given.map_or_else(|| algorithm(&name, notes), Ok)?);
    for setting in items(&chosen["algorithmSettings"]) {
        match text(&setting["name"]).unwrap_or_default().as_str() {
            "random_state" | "seed" => search.seed = number(setting, "value")?.unwrap_or_default(),
            other => notes.push(format!("the algorithm's setting `{other}` is ignored")),
        }
    }
    // The defaults are Kale's. Katib takes a limit of 0 failures as 1.
    let count = |key, usual| number(experiment, key).map(|it| it.unwrap_or(usual));
    (search.trials, search.parallel) =
        (Some(count("maxTrialCount", 12)?), count("parallelTrialCount", 3)?);
    search.max_failures = Some(count("maxFailedTrialCount", 3)?.max(1));
    if search.trials == Some(0) || search.parallel == 0 {
        return Err("`maxTrialCount` and `parallelTrialCount` must be at least 1".into());
    }
    let objective = &experiment["objective"];
    search.objective = Some(criterion(objective, plan)?);
    search.goal = number(objective, "goal")?.filter(|goal: &f64| goal.is_finite());
    match text(&experiment["earlyStopping"]["algorithmName"]).as_deref() {
        None => {}
        Some("medianstop") => search.stop_by.clone_from(&search.objective),
        Some(other) => {
            return Err(format!("kale-rs stops trials by `medianstop`, not by `{other}`"));
        }
    }
    Ok(search)
}

fn algorithm(name: &str, notes: &mut Vec<String>) -> Reading<Algorithm> {
    let (algorithm, own_name) = match name {
        "grid" => (Algorithm::Grid, "grid"),
        "random" | "sobol" => (Algorithm::Random, "random"),
        "tpe" | "multivariate-tpe" | "bayesianoptimization" | "cmaes" => (Algorithm::Tpe, "tpe"),
        _ => {
            return Err(format!(
                "kale-rs has nothing like the algorithm `{name}`; `--search tpe` with \
                 `--stop-early CURVE` comes closest"
            ));
        }
    };
    notes.extend((name != own_name).then(|| format!("`{own_name}` takes the place of `{name}`")));
    Ok(algorithm)
}

fn criterion(objective: &Value, plan: &Plan) -> Reading<Criterion> {
    let name = text(&objective["objectiveMetricName"]).ok_or("it has no `objectiveMetricName`")?;
    // Kale writes a metric's underscores as dashes.
    let own = metrics(plan).find(|metric| metric.replace('_', "-") == name);
    let minimizes = match objective["type"].as_str() {
        Some("minimize") => true,
        Some("maximize") => false,
        _ => return Err("the objective's `type` must be `minimize` or `maximize`".into()),
    };
    Ok(Criterion { name: own.cloned().unwrap_or(name), minimizes })
}

fn axis(parameter: &Value, plan: &Plan) -> Reading<Axis> {
    let name = text(&parameter["name"]).ok_or("one of its `parameters` has no `name`")?;
    let is_integer = plan.parameters.iter().find(|it| it.name == name).and_then(takes_integers);
    let domain = domain(parameter, is_integer == Some(true));
    Ok(Axis { domain: domain.map_err(|cause| format!("the parameter `{name}`: {cause}"))?, name })
}

fn domain(parameter: &Value, is_integer: bool) -> Reading<Domain> {
    let space = &parameter["feasibleSpace"];
    let is_integer = match parameter["parameterType"].as_str() {
        Some("categorical" | "discrete") => {
            let value = |it: &Value| it.as_str().map_or_else(|| it.to_string(), String::from);
            let values = Vec::from_iter(items(&space["list"]).map(value));
            return if values.is_empty() {
                Err("its `list` is empty".into())
            } else {
                Ok(Domain::List(values))
            };
        }
        Some("int") => true,
        Some("double") => is_integer,
        _ => {
            return Err(
                "its `parameterType` must be `double`, `int`, `categorical` or `discrete`".into()
            );
        }
    };
    let is_log = match text(&space["distribution"]).as_deref() {
        None | Some("uniform" | "unknown") => false,
        Some("logUniform") => true,
        Some(other) => {
            return Err(format!("kale-rs has `uniform` and `logUniform`, not `{other}`"));
        }
    };
    let ends = number::<f64>(space, "min")?.zip(number(space, "max")?);
    let (low, high) = ends.ok_or("it needs a `min` and a `max`")?;
    let step = number::<f64>(space, "step")?;
    if low == high || low < high && step.is_some_and(|step| step > high - low) {
        return Ok(Domain::List(vec![low.to_string()]));
    }
    Ok(Domain::Range(Range::new([low, high], step, is_log, is_integer)?))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Kale's panel writes most numbers as strings, and leaves unused fields empty.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    }
}

fn number<T: std::str::FromStr>(object: &Value, key: &str) -> Reading<Option<T>> {
    let parse = |text: String| text.parse().map_err(|_| format!("`{key}` cannot be `{text}`"));
    text(&object[key]).filter(|text| text != "None").map(parse).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::search::tests::plan;
    use super::*;

    fn experiment() -> Value {
        json!({
            "algorithm": {"algorithmName": "bayesianoptimization", "algorithmSettings": [
                {"name": "random_state", "value": "10"}, {"name": "acq_func", "value": "gp_hedge"},
            ]},
            "maxTrialCount": 7,
            "objective": {"objectiveMetricName": "test-accuracy", "type": "maximize", "goal": 0.9},
            "parameters": [
                {"name": "lr", "parameterType": "double",
                 "feasibleSpace": {"min": "0.001", "max": 0.1, "step": "", "distribution": "logUniform"}},
                {"name": "layers", "parameterType": "int", "feasibleSpace": {"min": "2", "max": "9", "step": "3"}},
                {"name": "f", "parameterType": "categorical", "feasibleSpace": {"list": ["a,b", 2]}},
            ],
        })
    }

    #[test]
    fn an_experiment_becomes_a_search() {
        let mut notes = Vec::new();
        let search = read(&experiment(), &plan(), None, &mut notes).unwrap();
        let range = |text| Domain::Range(Range::parse(text, false).unwrap());
        let list = Domain::List(vec!["a,b".into(), "2".into()]);
        let domains = Vec::from_iter(search.axes.iter().map(|axis| axis.domain.clone()));
        assert_eq!(domains, [range("log(0.001,0.1)"), range("int(2,9,3)"), list]);
        assert_eq!((search.algorithm, search.seed, search.goal), (Algorithm::Tpe, 10, Some(0.9)));
        assert_eq!((search.count(), search.parallel, search.max_failures), (7, 3, Some(3)));
        assert_eq!(
            search.objective,
            Some(Criterion { name: "test_accuracy".into(), minimizes: false })
        );
        assert!(!search.ignores_clashes);
        assert!(notes[0].contains("bayesianoptimization") && notes[1].contains("acq_func"));
    }

    #[test]
    fn what_cannot_be_mapped_is_named() {
        for (pointer, value, words) in [
            ("/algorithm/algorithmName", json!("hyperband"), "`hyperband`"),
            ("/parameters", json!([]), "no `parameters`"),
            ("/parameters/0/feasibleSpace/distribution", json!("normal"), "`lr`: kale-rs has"),
            ("/parameters/1/feasibleSpace/max", json!("many"), "`max` cannot be `many`"),
            ("/parameters/2", json!("f"), "has no `name`"),
            ("/maxTrialCount", json!(0), "at least 1"),
            ("/objective/objectiveMetricName", json!(""), "no `objectiveMetricName`"),
        ] {
            let mut experiment = experiment();
            *experiment.pointer_mut(pointer).unwrap() = value;
            let error = read(&experiment, &plan(), None, &mut Vec::new()).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
