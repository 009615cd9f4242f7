//! A sweep's report: its trials, ranked and compared on one page.

use std::collections::{BTreeMap, BTreeSet};

use kale_core::curves::Point;
use kale_page::{
    Dot, Figure, Html, Outcome, Series, badge, facts, format_number, grid, html, section,
};

use super::duration;
use crate::record::{Objective, PlacedCurve, Record, Status};
use crate::{Error, Result};

/// The trials whose curves have a colour of their own, if not all can have one.
const HIGHLIGHTED: usize = 5;
/// The most charts of curves. Each has a line for every trial.
const MOST_CHARTS: usize = 24;
/// The most dots in the charts of the metrics other than the objective.
const MOST_DOTS: usize = 20_000;

/// What identifies a curve in all trials: its name, its step, and its index among the step's curves
/// of that name.
type CurveKey = (String, String, usize);

struct Trial {
    run: Record,
    curves: BTreeMap<CurveKey, Vec<Point>>,
}

/// The trials of one sweep.
pub struct SweepReport {
    id: String,
    /// From the best to the worst. There is at least one.
    trials: Vec<Trial>,
    objective: Option<Objective>,
    /// The parameters whose values differ.
    swept: Vec<String>,
}

impl SweepReport {
    /// `replay` adds the steps' output to a trial. Only its thinned curves stay in memory.
    pub fn new(
        id: &str,
        mut runs: Vec<Record>,
        replay: impl Fn(Record) -> Record,
    ) -> Result<SweepReport> {
        let first =
            runs.first().ok_or_else(|| Error::new(format!("the sweep {id} has no trial")))?;
        let differs =
            |name: &&String| runs.iter().any(|run| parameter(run, name) != parameter(first, name));
        let swept = first.parameters.keys().filter(differs).cloned().collect();
        let any_metric = || runs.iter().find_map(|run| run.metrics.keys().next());
        let objective = first.objective.clone().or_else(|| Some(Objective::by_name(any_metric()?)));
        let rank = |run: &Record| {
            let cost = objective.as_ref().and_then(|it| {
                metric(run, &it.metric).map(|value| if it.is_minimized { value } else { -value })
            });
            (run.status != Status::Succeeded, cost.unwrap_or(f64::INFINITY), run.started)
        };
        let order =
            |a: &Record, b: &Record| rank(a).partial_cmp(&rank(b)).expect("no metric is NaN");
        runs.sort_by(order);
        let count = runs.len();
        // The highlighted curves keep all their detail.
        let trial =
            |(index, run)| Trial::new(replay(run), if index < HIGHLIGHTED { 1 } else { count });
        let mut trials = Vec::from_iter(runs.into_iter().enumerate().map(trial));
        // Replaying may show that a trial on a cluster has ended.
        trials.sort_by(|a, b| order(&a.run, &b.run));
        Ok(SweepReport { id: id.into(), trials, objective, swept })
    }

    /// The trial that ranks first, without its steps' output.
    pub fn first_trial(&self) -> &Record {
        &self.trials[0].run
    }

    pub fn is_running(&self) -> bool {
        self.runs().any(|run| run.status == Status::Running)
    }

    /// A page that needs no other file, and runs no script.
    pub fn page(&self) -> String {
        let first = self.first_trial();
        let fixed = first.parameters.iter().filter(|(name, _)| !self.swept.contains(name));
        let body = [
            self.header(),
            section("Best trial", self.best()),
            section("Metrics against parameters", self.dots()),
            section("Curves", self.curves()),
            section("Trials", self.table()),
            section("Fixed parameters", facts(fixed.map(|(name, it)| (name, code(it))))),
        ];
        kale_page::document(&format!("{}, {}", first.pipeline, self.id), body.into_iter().collect())
    }

    fn runs(&self) -> impl Iterator<Item = &Record> + Clone {
        self.trials.iter().map(|trial| &trial.run)
    }

    /// The names of all metrics, with the objective first.
    fn metrics(&self) -> Vec<&str> {
        let names = BTreeSet::from_iter(self.runs().flat_map(|run| run.metrics.keys()));
        let mut names = Vec::from_iter(names.into_iter().map(String::as_str));
        names.sort_by_key(|name| self.objective.as_ref().is_none_or(|it| it.metric != *name));
        names
    }

    /// The first trial, if it has succeeded and has the objective's metric.
    fn best_run(&self) -> Option<&Record> {
        let first = self.first_trial();
        metric(first, &self.objective.as_ref()?.metric)?;
        (first.status == Status::Succeeded).then_some(first)
    }

    fn header(&self) -> Html {
        let first = self.first_trial();
        let count = |status: Status| {
            let count = self.runs().filter(|run| run.status == status).count();
            (count > 0)
                .then(|| html!(" <span class='badge {}'>{} {}</span>", status, count, status))
        };
        let statuses = [Status::Succeeded, Status::Running, Status::Cancelled, Status::Failed];
        let started = self.runs().map(|run| run.started).min().unwrap_or(first.started);
        html!(
            "<header><h1>{}{}</h1><p>{} · {} · {} · {}</p></header>\n",
            first.pipeline,
            statuses.into_iter().filter_map(count).collect::<Html>(),
            self.id,
            first.notebook,
            first.engine,
            started.strftime("%Y-%m-%d %H:%M:%S UTC")
        )
    }

    fn best(&self) -> Html {
        let Some(Objective { metric, is_minimized }) = &self.objective else {
            return html!(
                "<p class='aside'>No trial has a metric, so the trials are not ranked.</p>"
            );
        };
        let Some(run) = self.best_run() else {
            return html!("<p class='aside'>No trial has succeeded with a finite {}.</p>", metric);
        };
        let values = self.swept.iter().map(|name| (&**name, code(parameter(run, name))));
        html!(
            "<p class='aside'>The trial with the {} <b>{}</b>:</p>{}{}",
            if *is_minimized { "smallest" } else { "largest" },
            metric,
            kale_page::metrics(&run.metrics),
            facts(values.chain([("Its report", code(&format!("kale-rs report {}", run.id)))]))
        )
    }

    fn dots(&self) -> Html {
        let best = self.best_run().map(|run| &run.id);
        let of_metric = |name: &&str| {
            Vec::from_iter(self.swept.iter().map(|swept| {
                let dots = self.runs().filter_map(|run| {
                    let outcome = match run.status {
                        _ if best == Some(&run.id) => Outcome::Best,
                        Status::Succeeded => Outcome::Succeeded,
                        _ => Outcome::Unfinished,
                    };
                    let (parameter, target) = (parameter(run, swept), &run.id);
                    Some(Dot { parameter, metric: metric(run, name)?, target, outcome })
                });
                Figure::of_dots(swept, name, &Vec::from_iter(dots))
            }))
        };
        let mut metrics = self.metrics();
        metrics.retain(|name| self.runs().any(|run| metric(run, name).is_some()));
        let Some((first, others)) = metrics.split_first().filter(|_| !self.swept.is_empty()) else {
            return Html::default();
        };
        let room = MOST_DOTS / (self.trials.len() * self.swept.len());
        let (others, left_out) = others.split_at(others.len().min(room));
        let others = (!others.is_empty()).then(|| {
            let charts = grid(&Vec::from_iter(others.iter().flat_map(of_metric)));
            html!("<details><summary>{}</summary>{}</details>", others.join(", "), charts)
        });
        let left_out = (!left_out.is_empty())
            .then(|| html!("<p class='aside'>Only the table has {}.</p>", left_out.join(", ")));
        [grid(&of_metric(first))].into_iter().chain(others).chain(left_out).collect()
    }

    fn curves(&self) -> Html {
        let mut keys =
            Vec::from_iter(BTreeSet::from_iter(self.trials.iter().flat_map(|it| it.curves.keys())));
        // A name that many elements log comes last, so that it leaves room for the others.
        let crowds = keys.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() > MOST_CHARTS / 2);
        let crowds = BTreeSet::from_iter(crowds.map(|same| &same[0].0));
        keys.sort_by_key(|(name, ..)| (crowds.contains(name), !name.contains("loss")));
        let figure = |&key @ (name, step, index): &&CurveKey| {
            let others = keys.iter().filter(|it| it.0 == *name && **it != key);
            let title = match others.map(|it| it.1 == *step).max() {
                None => name.clone(),
                Some(false) => format!("{step}: {name}"),
                Some(true) => format!("{step} #{}: {name}", index + 1),
            };
            let series = (1..).zip(&self.trials).filter_map(|(rank, Trial { run, curves })| {
                Some(Series { points: curves.get(key)?, label: self.label(rank, run) })
            });
            Figure::of_lines(&title, &Vec::from_iter(series), HIGHLIGHTED)
        };
        let rest = match keys.len().saturating_sub(MOST_CHARTS) {
            0 => Html::default(),
            count => {
                html!("<p class='aside'>Each trial's own report has {} more curves.</p>", count)
            }
        };
        html!("{}{}", grid(&Vec::from_iter(keys.iter().take(MOST_CHARTS).map(figure))), rest)
    }

    /// A trial in a legend: its rank in the table, and its first parameters.
    fn label(&self, rank: usize, run: &Record) -> String {
        const MOST: usize = 3;
        const LONGEST: usize = 16;
        let value = |name: &String| {
            let text = short(parameter(run, name));
            let more = if text.chars().count() > LONGEST { "…" } else { "" };
            format!(" {name}={}{more}", String::from_iter(text.chars().take(LONGEST)))
        };
        let more = if self.swept.len() > MOST { " …" } else { "" };
        format!("{rank}.{}{more}", String::from_iter(self.swept.iter().take(MOST).map(value)))
    }

    fn table(&self) -> Html {
        let metrics = self.metrics();
        let row = |(rank, run): (usize, &Record)| {
            let values = self.swept.iter().map(|name| parameter(run, name));
            let values = values.map(|text| html!("<code title='{}'>{}</code>", text, short(text)));
            let numbers = metrics.iter().map(|&name| run.metrics.get(name).copied());
            let numbers = numbers.map(|it| html!("{}", it.map(format_number).unwrap_or_default()));
            let failure = run.steps.iter().find_map(|step| step.failure.as_ref());
            let cause = failure.map(|it| format!("{}: {}", it.step, it.message));
            let cause = run.stopped.as_ref().map(|why| format!("stopped early: {why}")).or(cause);
            let cause = cause.or_else(|| run.errors.first().cloned()).unwrap_or_default();
            let first = [html!("<span id='{}'>{}</span>", run.id, rank), badge(run.status)];
            let last = [
                html!("{}", run.seconds().map(duration).unwrap_or_default()),
                html!("{}", run.id),
                html!("{}", cause.lines().next().unwrap_or_default()),
            ];
            first.into_iter().chain(values).chain(numbers).chain(last).collect()
        };
        let names = self.swept.iter().map(String::as_str).chain(metrics.iter().copied());
        let head =
            Vec::from_iter(["", "Status"].into_iter().chain(names).chain(["Time", "Run", ""]));
        kale_page::table("trials", &head, (1..).zip(self.runs()).map(row).collect())
    }
}

impl Trial {
    /// `trials` is the number of curves that share a chart's points.
    fn new(mut run: Record, trials: usize) -> Trial {
        let (mut curves, mut counts) = (BTreeMap::new(), BTreeMap::new());
        for PlacedCurve { curve, step, .. } in run.placed_curves() {
            let count = counts.entry((curve.name.clone(), step.clone())).or_insert(0);
            curves.insert((curve.name, step, *count), kale_page::thinned(&curve.points, trials));
            *count += 1;
        }
        run.forget_output();
        Trial { run, curves }
    }
}

fn metric(run: &Record, name: &str) -> Option<f64> {
    *run.metrics.get(name)?
}

fn parameter<'a>(run: &'a Record, name: &str) -> &'a str {
    run.parameters.get(name).map_or("", String::as_str)
}

/// A sampled real number has up to 17 digits.
fn short(text: &str) -> String {
    let number = text.parse::<f64>().ok().filter(|it| it.is_finite() && it.fract() != 0.0);
    number.filter(|_| text.len() > 10).map_or(text.into(), |it| format_number(Some(it)))
}

fn code(text: &str) -> Html {
    html!("<code>{}</code>", text)
}
