use std::collections::BTreeSet;
use std::f64::consts::PI;

use kale_plan::live::{JobState, JobStatus};
use kale_plan::{Event, Output};
use serde_json::json;

use super::Algorithm::{Grid, Random, Tpe};
use super::*;

fn loss() -> Option<Criterion> {
    Some(Criterion { name: "loss".into(), minimizes: true })
}

pub(crate) fn search(algorithm: Algorithm, axes: &[(&str, &str)]) -> Search {
    let axis = |&(name, text): &(&str, &str)| {
        let list = || Domain::List(text.split(',').map(Into::into).collect());
        Axis { name: name.into(), domain: Range::parse(text, false).map_or(list(), Domain::Range) }
    };
    Search { objective: loss(), ..Search::new(axes.iter().map(axis).collect(), algorithm) }
}

/// A function of a trial's values, in the order of their names. NaN makes the trial fail.
type Function = fn(&[f64]) -> f64;

/// Runs a sweep in which `pick` chooses the trial that ends next, among so many running ones.
fn run(search: Search, function: Function, mut pick: impl FnMut(usize) -> usize) -> Sweep {
    search.check().unwrap();
    let (mut sweep, mut running) = (Sweep::new(search), Vec::new());
    while !sweep.is_over() {
        running.extend(std::iter::from_fn(|| sweep.start_next()).map(|start| start.index));
        assert!((1..=sweep.search.parallel).contains(&running.len()));
        let index = running.remove(pick(running.len()));
        let values = sweep.trials[index].values.values().map(|text| text.parse().unwrap());
        let value = Some(function(&Vec::from_iter(values))).filter(|it| !it.is_nan());
        sweep.observe(index, "run", &Event::Metric { name: "loss".into(), value });
        sweep.end(index, value.map_or(Stage::Failed, |_| Stage::Succeeded), None);
    }
    sweep
}

fn points(sweep: &Sweep) -> Vec<Point> {
    sweep.trials.iter().map(|trial| trial.values.clone()).collect()
}

fn bowl(x: &[f64]) -> f64 {
    x.iter().map(|x| (x - 1.0).powi(2)).sum()
}

const PLANE: [(&str, &str); 2] = [("x", "uniform(-5,5)"), ("y", "uniform(-5,5)")];

#[test]
fn the_model_beats_random_search_on_known_functions() {
    let branin: Function = |x| {
        let valley = x[1] - 5.1 / (4.0 * PI * PI) * x[0] * x[0] + 5.0 / PI * x[0] - 6.0;
        valley * valley + 10.0 * (1.0 - 1.0 / (8.0 * PI)) * x[0].cos() + 10.0 - 0.397_887
    };
    let rosenbrock: Function = |x| 100.0 * (x[1] - x[0] * x[0]).powi(2) + (1.0 - x[0]).powi(2);
    // Training diverges if the rate is too high.
    let training: Function = |x| match (x[0], x[1], x[2]) {
        (_, _, 0.05..) => f64::NAN,
        (kind, layers, rate) => (rate.log10() + 3.0).powi(2) + (layers - 6.0).abs() / 4.0 + kind,
    };
    let four = ["a", "b", "c", "d"].map(|name| (name, "uniform(-5,5)"));
    let mixed = [("kind", "1,0,2"), ("layers", "int(1,12)"), ("rate", "log(1e-6,1)")];
    for (name, function, axes) in [
        ("bowl", bowl as Function, &four[..]),
        ("branin", branin, &[("x", "uniform(-5,10)"), ("y", "uniform(0,15)")]),
        ("rosenbrock", rosenbrock, &PLANE),
        ("training", training, &mixed),
    ] {
        let best = |algorithm, seed| {
            let search = Search { seed, trials: Some(40), ..search(algorithm, axes) };
            let sweep = run(search, function, |_| 0);
            sweep.trials.iter().filter_map(|trial| trial.objective).fold(f64::MAX, f64::min)
        };
        let [model, random] = [Tpe, Random].map(|algorithm| {
            let mut all = Vec::from_iter((0..100).map(|seed| best(algorithm, seed)));
            all.sort_by(f64::total_cmp);
            all[50]
        });
        println!("{name}: the median of the best values is {model:.3}, against {random:.3}");
        assert!(model < 0.75 * random, "{name}: {model} against {random}");
    }
}

#[test]
fn a_seed_gives_the_same_trials_in_whatever_order_they_end() {
    for algorithm in [Random, Tpe] {
        let search = |seed, axes: &[_]| Search { seed, ..search(algorithm, axes) };
        let first = points(&run(search(7, &PLANE), bowl, |_| 0));
        assert_eq!(first.len(), 20);
        assert_eq!(first, points(&run(search(7, &PLANE), bowl, |running| running - 1)));
        assert_eq!(first, points(&run(search(7, &[PLANE[1], PLANE[0]]), bowl, |it| it / 2)));
        let longer = Search { trials: Some(30), ..search(7, &PLANE) };
        assert_eq!(first, points(&run(longer, bowl, |_| 0))[..20]);
        assert!(points(&run(search(8, &PLANE), bowl, |_| 0)).iter().all(|it| !first.contains(it)));
    }
}

#[test]
fn a_resumed_sweep_keeps_its_trials_although_their_results_change() {
    let chosen = points(&run(search(Tpe, &PLANE), |_| f64::NAN, |_| 0));
    assert_ne!(chosen, points(&run(search(Tpe, &PLANE), bowl, |_| 0)));
    let resumed = Search { chosen: chosen.clone(), trials: Some(25), ..search(Tpe, &PLANE) };
    assert_eq!(chosen, points(&run(resumed, bowl, |_| 0))[..20]);
}

#[test]
fn no_trial_is_repeated_in_a_small_space() {
    for algorithm in [Grid, Random, Tpe] {
        let axes = [("a", "1,2,3"), ("b", "log(1,30,1)")];
        let sweep = run(Search { trials: Some(500), ..search(algorithm, &axes) }, bowl, |_| 0);
        assert_eq!((sweep.trials.len(), BTreeSet::from_iter(points(&sweep)).len()), (90, 90));
    }
}

#[test]
fn a_goal_or_too_many_failures_end_the_sweep() {
    let grid = Search { parallel: 1, ..search(Grid, &[("x", "int(-3,3)")]) };
    let sweep = run(Search { goal: Some(1.0), ..grid.clone() }, bowl, |_| 0);
    assert_eq!(sweep.count(Stage::Succeeded), 4);
    let sweep = run(Search { max_failures: Some(2), ..grid }, |_| f64::NAN, |_| 0);
    assert_eq!((sweep.count(Stage::Failed), sweep.count(Stage::Waiting)), (2, 5));
}

#[test]
fn the_corners_hold_every_value_that_a_build_must_accept() {
    let corners = search(Tpe, &[("a", "x,y"), ("b", "int(0,300,7)")]).corners();
    let texts = corners.iter().map(|point| format!("{}{}", point["a"], point["b"]));
    assert_eq!(Vec::from_iter(texts), ["x0", "x294", "y0", "y294"]);
    let many = Vec::from_iter((0..40).map(|index| format!("p{index}")));
    let axes = Vec::from_iter(many.iter().map(|name| (&**name, "1,2,3")));
    assert_eq!(search(Random, &axes).corners().len(), 3);
    assert!(search(Grid, &axes).check().unwrap_err().contains("at most 1000"));
}

/// A sweep, after saving and loading, whose first `peers` trials had the losses 1, 2, 3… at the
/// steps 0 to 1000. Its next trial is running.
fn with_peers(peers: usize, minimizes: bool) -> Sweep {
    let stop_by = loss().map(|loss| Criterion { minimizes, ..loss });
    let mut sweep = Sweep::new(Search { stop_by, ..search(Grid, &[("x", "int(1,9)")]) });
    for index in 0..peers {
        let points = Vec::from_iter((0..=1000).map(|step| (step, index + 1, 0)));
        let data = json!([{"name": "loss", "job": null, "points": points}]).to_string();
        let output = Output { cell: 1, mime: kale_core::curves::MIME.into(), data };
        sweep.start_next().unwrap();
        sweep.observe(index, "run", &Event::Displayed { step: "fit".into(), output });
        sweep.end(index, Stage::Succeeded, None);
    }
    sweep.start_next().unwrap();
    let saved = json!(sweep).to_string();
    assert!(saved.len() < 8000);
    serde_json::from_str(&saved).unwrap()
}

fn logged(source: &str, points: &[(u64, Option<f64>)]) -> Event {
    let samples = points.iter().map(|&(step, value)| (step, value, 0.0)).collect();
    Event::Logged { step: source.into(), curves: [("loss".into(), samples)].into() }
}

fn is_stopped(mut sweep: Sweep, event: &Event) -> bool {
    let index = sweep.count(Stage::Succeeded);
    sweep.observe(index, "run", event);
    let poor = sweep.poor_trials();
    assert!(sweep.poor_trials().is_empty());
    poor == [index]
}

#[test]
fn only_a_trial_that_is_worse_than_the_median_is_stopped() {
    for (points, expected) in [
        (&[(500, Some(2.1))][..], true),
        (&[(500, Some(2.0))], false),
        (&[(400, Some(1.9)), (500, Some(9.0))], false),
        (&[(400, Some(1.9)), (500, None)], true),
        (&[(199, Some(9.0))], false),
        (&[(1000, Some(9.0))], false),
    ] {
        assert_eq!(is_stopped(with_peers(3, true), &logged("fit", points)), expected, "{points:?}");
    }
    let high = &[(500, Some(9.0))];
    assert!(!is_stopped(with_peers(2, true), &logged("fit", high)));
    assert!(!is_stopped(with_peers(3, true), &logged("pretrain", high)));
    assert!(!is_stopped(with_peers(3, false), &logged("fit", high)));
    assert!(is_stopped(with_peers(3, false), &logged("fit", &[(500, Some(1.9))])));
}

#[test]
fn a_job_is_stopped_only_while_it_trains() {
    for (status, expected) in [(JobStatus::Running, true), (JobStatus::Succeeded, false)] {
        let job = JobState { name: "fit".into(), status, ..JobState::default() };
        let curves = [("loss".into(), vec![(500, Some(9.0), 0.0)])].into();
        assert_eq!(is_stopped(with_peers(3, true), &Event::Job { job, curves }), expected);
    }
}
