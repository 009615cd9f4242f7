//! `run --sweep`: runs the trials in parallel, or hands them to a process that outlives the command.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use kale_engines::engine::{Notice, Parameters};
use kale_engines::record::{self, Objective, Observer, Record, Status};
use kale_engines::sweep::SweepRecord;
use kale_executor::{Reason, Stop};
use kale_plan::Event;
use kale_process::descendants;
use kale_search::{Algorithm, Stage, Start, Sweep};

use super::launcher::Launcher;
use super::trial::Trial;
use super::{detach, table};
use crate::output::{self, Exit, Result, counted};
use crate::signals;

/// How often the sweep checks whether it has been cancelled.
const INTERVAL: Duration = Duration::from_millis(100);

enum Message {
    /// An event, and its run's id in the store.
    Event(String, Box<Event>),
    Ended(Box<Result<Record>>),
}

/// Runs `state`. All trials are given `common`, and each of the first ones resumes its `earlier` run.
pub fn run(
    launcher: &Launcher<'_>,
    mut state: Sweep,
    common: &Parameters,
    earlier: &[Option<Record>],
) -> Result<Status> {
    let Launcher { args, bundle, history, is_local, .. } = launcher;
    let has_store = *is_local || launcher.settings.store.is_some();
    state.share(&bundle.plan, &bundle.cache_keys, *is_local, has_store);
    let id = args.detached_as.clone().unwrap_or_else(record::sweep_id);
    let mut sweep = SweepRecord::new(id, &bundle.plan, launcher.engine_name, state);
    let mut driver = Driver { launcher, common, earlier, sweep: &mut sweep, runs: Vec::new() };
    driver.resume();
    driver.announce();
    if args.detached_as.is_some() {
        descendants::leave_session();
    } else if args.detach {
        let trial = driver.trial(0, None);
        match is_local {
            true => {
                sweep = detach::start(&sweep.id, || SweepRecord::load(history, &sweep.id).ok())?
            }
            false => launcher.detach(&mut sweep, &trial)?,
        }
        output::status("Submitted", format_args!("{} to {}", sweep.id, sweep.engine));
        return table::show(&sweep, Vec::new(), &launcher.folder, args.json).map(|()| sweep.status);
    }
    let runs = driver.drive()?;
    table::show(&sweep, runs, &launcher.folder, args.json).map(|()| sweep.status)
}

struct Driver<'a> {
    launcher: &'a Launcher<'a>,
    common: &'a Parameters,
    earlier: &'a [Option<Record>],
    sweep: &'a mut SweepRecord,
    /// The runs that have ended, each with its trial's index.
    runs: Vec<(usize, Record)>,
}

impl Driver<'_> {
    fn trial(&self, index: usize, earlier: Option<&Record>) -> Trial {
        let Launcher { args, history, .. } = self.launcher;
        let mut given = self.common.clone();
        given.extend(self.sweep.state.trials[index].values.clone());
        let objective = self.sweep.state.search.objective.as_ref();
        let objective =
            objective.map(|it| Objective { metric: it.name.clone(), is_minimized: it.minimizes });
        Trial {
            sweep: Some(self.sweep.id.clone()),
            objective,
            ..Trial::new(args, given, earlier, history)
        }
    }

    /// Links the trials to their earlier runs. One that was stopped early stays stopped, unless its
    /// parameters, or the code that it has run, have changed.
    fn resume(&mut self) {
        for (index, run) in self.earlier.iter().enumerate() {
            let Some(run) = run else { continue };
            let trial = self.trial(index, Some(run));
            let is_unchanged = || {
                let new = self.launcher.record(&trial);
                let mut begun = run.steps.iter().filter(|step| step.started.is_some());
                new.parameters == run.parameters
                    && begun.all(|old| new.steps.iter().any(|step| step.code == old.code))
            };
            if run.stopped.is_some() && is_unchanged() {
                self.sweep.state.trials[index].run = Some(run.id.clone());
                self.sweep.state.end(index, Stage::Stopped, run.stopped.clone());
                let history = &self.launcher.history;
                let replayed = history.replay(run.clone(), false, &mut |_, _| {});
                table::print_end(self.sweep, index, run);
                self.runs.push((index, replayed.unwrap_or_else(|_| run.clone())));
            }
            self.sweep.state.trials[index].resumed = trial.resumed;
        }
    }

    fn announce(&self) {
        let search = &self.sweep.state.search;
        let (trials, seed) = (counted(search.count(), "trial"), search.seed);
        let how = match (search.algorithm, &search.objective) {
            (Algorithm::Grid, _) => "on a grid".into(),
            (Algorithm::Tpe, Some(objective)) => {
                let (end, name) =
                    (if objective.minimizes { "least" } else { "largest" }, &objective.name);
                format!("in search of the {end} `{name}`, with the seed {seed}")
            }
            _ => format!("at random, with the seed {seed}"),
        };
        output::status("Sweeping", format_args!("{trials} {how}, as {}", self.sweep.id));
        self.warn_of_clash();
    }

    fn warn_of_clash(&self) {
        let state = &self.sweep.state;
        let Some(step) = state.clash().filter(|_| state.search.parallel > 1) else { return };
        let risk = format!("`{step}` may change the same file or server in each trial");
        match state.search.ignores_clashes {
            true => output::warning(format_args!("{risk}, and then they disturb each other")),
            false => output::note(format_args!(
                "{risk}, so they run one at a time; see --parallel-trials"
            )),
        }
    }

    fn drive(mut self) -> Result<Vec<(usize, Record)>> {
        let (launcher, interrupt) = (self.launcher, signals::interrupt());
        let _own = self.sweep.own(&launcher.history)?;
        descendants::adopt_orphans();
        let ((sender, inbox), mut stops) = (mpsc::channel(), BTreeMap::<usize, Arc<Stop>>::new());
        let mut has_news = true;
        std::thread::scope(|scope| {
            loop {
                if self.sweep.is_asked_to_cancel(&launcher.history) {
                    interrupt.request(Reason::Cancelled);
                }
                if interrupt.reason().is_some() {
                    stops.values().for_each(|stop| stop.request(Reason::Cancelled));
                }
                while has_news
                    && interrupt.reason().is_none()
                    && let Some(start) = self.sweep.state.start_next()
                {
                    let (index, sender) = (start.index, sender.clone());
                    let (trial, record) = self.begin(start);
                    let stop = stops.entry(index).or_default().clone();
                    let interrupt = &interrupt;
                    scope.spawn(move || {
                        let observer = &mut |run: &Record, event: &Event| {
                            let message =
                                || Message::Event(run.store_id().into(), event.clone().into());
                            let _ = Sweep::needs(event).then(|| sender.send((index, message())));
                        };
                        let ended =
                            run_trial(launcher, &trial, record, [&stop, interrupt], observer);
                        let _ = sender.send((index, Message::Ended(ended.into())));
                    });
                }
                if stops.is_empty() {
                    break;
                }
                let first = inbox.recv_timeout(INTERVAL);
                let rest = Vec::from_iter(inbox.try_iter());
                has_news = first.is_ok() || !rest.is_empty();
                for (index, message) in first.into_iter().chain(rest) {
                    match message {
                        Message::Event(run, event) => self.observe(index, &run, &event),
                        Message::Ended(ended) => {
                            stops.remove(&index);
                            self.end(index, *ended);
                        }
                    }
                }
                for index in self.sweep.state.poor_trials() {
                    stops[&index].request(Reason::Cancelled);
                }
            }
        });
        self.sweep.finish(interrupt.reason().is_some());
        self.save();
        if self.sweep.status != Status::Succeeded {
            descendants::kill();
        }
        Ok(self.runs)
    }

    fn begin(&mut self, Start { index, shared }: Start) -> (Trial, Record) {
        let mut trial = self.trial(index, self.earlier.get(index).and_then(Option::as_ref));
        trial.policy.shared = shared;
        let record = self.launcher.record(&trial);
        self.sweep.state.trials[index].run = Some(record.id.clone());
        self.save();
        output::status("Started", table::title(self.sweep, index));
        (trial, record)
    }

    fn observe(&mut self, index: usize, run: &str, event: &Event) {
        let had_clash = self.sweep.state.clash().is_some();
        self.sweep.state.observe(index, run, event);
        if !had_clash {
            self.warn_of_clash();
        }
    }

    fn end(&mut self, index: usize, ended: Result<Record>) {
        let mut run = match ended {
            Ok(run) => run,
            Err(exit) => {
                if let Exit::Error(cause) = exit {
                    self.sweep.errors.push(format!("{}: {cause}", table::title(self.sweep, index)));
                }
                self.sweep.state.end(index, Stage::Failed, None);
                return self.save();
            }
        };
        // If no pod is visible, only the final record shows the results.
        let done = run.steps.iter().filter(|step| step.status.is_done());
        let stored = done.map(|step| Event::Stored {
            task: step.task.clone(),
            values: Vec::new(),
            writes_again: false,
        });
        let metrics =
            run.metrics.iter().map(|(name, &value)| Event::Metric { name: name.clone(), value });
        stored.chain(metrics).for_each(|event| self.observe(index, run.store_id(), &event));
        let reason = self.sweep.state.trials[index].reason.clone();
        run.stopped = reason.filter(|_| run.status == Status::Cancelled);
        let stage = match (run.status, &run.stopped) {
            (Status::Succeeded, _) => Stage::Succeeded,
            (_, Some(_)) => Stage::Stopped,
            _ => Stage::Failed,
        };
        if stage == Stage::Stopped {
            self.launcher.history.save(&run).unwrap_or_else(output::warning);
        }
        self.sweep.state.end(index, stage, run.stopped.clone());
        self.save();
        table::print_end(self.sweep, index, &run);
        if stage == Stage::Succeeded && self.sweep.state.count(stage) == 1 {
            table::warn_of_missing_curve(self.sweep, &run);
        }
        self.runs.push((index, run));
    }

    /// The trials' results matter more than the sweep's own record.
    fn save(&self) {
        self.sweep.save(&self.launcher.history).unwrap_or_else(output::warning);
    }
}

/// After an `interrupt`, a trial on a cluster continues. After only a `stop`, it is cancelled.
fn run_trial(
    launcher: &Launcher<'_>,
    trial: &Trial,
    record: Record,
    [stop, interrupt]: [&Stop; 2],
    observer: Observer<'_>,
) -> Result<Record> {
    let mut submitted = None;
    let notify = &mut |notice: Notice<'_>| match notice {
        Notice::Started(run) => submitted = run.remote.as_ref().map(|_| run.id.clone()),
        Notice::Note(text) => output::note(text),
        Notice::Compiling(_) => {}
    };
    let ended = launcher.run(trial, record, stop, notify, observer).and_then(|run| {
        let is_poor = run.status == Status::Running && interrupt.reason().is_none();
        if is_poor { launcher.cancel(&run) } else { Ok(run) }
    });
    match (ended, submitted) {
        (Err(Exit::Error(error)), Some(id)) => {
            Err(Exit::Error(format!("{error}; the run {id} may still be running")))
        }
        (ended, _) => ended,
    }
}
