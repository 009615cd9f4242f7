//! A grid of runs: which trial may start, and from which others it takes the steps that they share.

use std::collections::{BTreeMap, BTreeSet};

use kale_compiler::plan::Plan;
use kale_pod::reuse::{Book, HOLE, Usage};

use crate::{Error, Result};

const MOST_TRIALS: usize = 1000;

/// The trials of a sweep, and how far each has come.
pub struct Sweep {
    /// In the order of the grid, whose last parameter changes fastest.
    trials: Vec<Trial>,
    tasks: Vec<Task>,
}

#[derive(Default)]
struct Trial {
    values: BTreeMap<String, String>,
    stage: Stage,
    /// Its id in the store, once that is known.
    run: String,
    stored: BTreeSet<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Waiting,
    Running,
    Ended,
}

struct Task {
    name: String,
    /// The swept parameters that it uses, itself or through those that it needs.
    depends_on: BTreeSet<String>,
    /// Its result holds only once the job has succeeded.
    starts_jobs: bool,
    can_be_shared: bool,
}

/// A trial that is to start.
pub struct Start {
    /// Its number, from 0.
    pub index: usize,
    /// For each task that another trial has run, that trial's id in the store.
    pub shared: BTreeMap<String, String>,
}

impl Sweep {
    /// Every combination of the values of `axes`.
    pub fn grid(axes: &[(String, Vec<String>)]) -> Result<Vec<BTreeMap<String, String>>> {
        let mut grid = vec![BTreeMap::new()];
        for (name, values) in axes {
            if grid[0].contains_key(name) || BTreeSet::from_iter(values).len() < values.len() {
                return Err(Error::new(format!(
                    "give `--sweep {name}=…` once, with each value once"
                )));
            }
            if grid.len() * values.len() > MOST_TRIALS {
                return Err(Error::new(format!("a sweep has at most {MOST_TRIALS} trials")));
            }
            let extend = |point: BTreeMap<String, String>| {
                let pairs = values.iter().map(|value| (name.clone(), value.clone()));
                pairs.map(move |pair| point.clone().into_iter().chain([pair]).collect())
            };
            grid = grid.into_iter().flat_map(extend).collect();
        }
        Ok(grid)
    }

    /// Trials share nothing unless they have a store in common.
    pub fn new(
        plan: &Plan,
        book: &Book,
        grid: &[BTreeMap<String, String>],
        has_store: bool,
    ) -> Sweep {
        let mut tasks: Vec<Task> = Vec::new();
        for (task, recipe) in plan.tasks.iter().zip(&book.recipes) {
            let own = task.parameters.iter().filter(|&name| grid[0].contains_key(name));
            let inherited = task.needs.iter().flat_map(|&need| &tasks[need].depends_on);
            tasks.push(Task {
                name: task.name.clone(),
                depends_on: own.chain(inherited).cloned().collect(),
                starts_jobs: recipe.starts_jobs,
                can_be_shared: has_store && !recipe.leaves_process,
            });
        }
        let trial = |values: &BTreeMap<_, _>| Trial { values: values.clone(), ..Trial::default() };
        Sweep { trials: grid.iter().map(trial).collect(), tasks }
    }

    /// A step that may write the same file in two trials, which matters if they share one folder.
    pub fn clash<'a>(&self, book: &'a Book) -> Option<&'a str> {
        let clashes = |(task, recipe): &(&Task, &kale_pod::reuse::Recipe)| {
            let is_own = |path: &str| {
                self.trials[0]
                    .values
                    .keys()
                    .all(|name| path.contains(&format!("{HOLE}{name}{HOLE}")))
            };
            let mut written = recipe.paths.iter().filter(|it| it.usage == Usage::MayWrite);
            let writes = recipe.watches_folder || written.any(|it| !is_own(&it.path));
            !task.depends_on.is_empty() && recipe.can_write && writes
        };
        self.tasks.iter().zip(&book.recipes).find(clashes).map(|(_, recipe)| &*recipe.steps[0])
    }

    /// The number of trials that have started and not ended.
    pub fn running(&self) -> usize {
        self.trials.iter().filter(|trial| trial.stage == Stage::Running).count()
    }

    /// Takes the first trial that need not wait for another to finish a step that both have.
    pub fn start_next(&mut self) -> Option<Start> {
        let waiting = (0..self.trials.len()).filter(|&it| self.trials[it].stage == Stage::Waiting);
        let start = waiting.into_iter().find_map(|index| self.start_of(index))?;
        self.trials[start.index].stage = Stage::Running;
        Some(start)
    }

    fn start_of(&self, index: usize) -> Option<Start> {
        let (own, mut shared) = (&self.trials[index].values, BTreeMap::new());
        for task in self.tasks.iter().filter(|task| task.can_be_shared) {
            let is_alike =
                |it: &&Trial| task.depends_on.iter().all(|name| it.values[name] == own[name]);
            let mut alike = self.trials[..index].iter().filter(is_alike);
            let has_it = |it: &&Trial| {
                it.stored.contains(&task.name) && (it.stage == Stage::Ended || !task.starts_jobs)
            };
            match alike.clone().rfind(has_it) {
                Some(other) => _ = shared.insert(task.name.clone(), other.run.clone()),
                None if alike.any(|it| it.stage != Stage::Ended) => return None,
                None => {}
            }
        }
        Some(Start { index, shared })
    }

    /// Notes that the trial `index`, whose id in the store is `run`, has the result of `task`.
    pub fn stored(&mut self, index: usize, run: &str, task: &str) {
        self.trials[index].run = run.into();
        self.trials[index].stored.insert(task.into());
    }

    /// Notes that a trial has ended, however.
    pub fn ended(&mut self, index: usize) {
        self.trials[index].stage = Stage::Ended;
    }
}
