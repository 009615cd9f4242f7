//! Finds the runs that a command is about, and refreshes their status.

use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use futures::StreamExt;
use kale_engines::engine::Engine;
use kale_engines::record::{History, LOCAL_ENGINE, Observer, Record, Status};
use kale_engines::schedules::{self, Schedule};
use kale_engines::{block_on, kinds, remote};

use crate::options::{SettingFlags, Within, file_name};
use crate::output::{self, Exit, Result};
use crate::ownership::Owner;
use crate::signals;

/// The most runs that are refreshed at once. Each may start a pod that reads a claim.
const MOST_REFRESHED: usize = 20;

/// The runs of one notebook, or of all the notebooks in a directory.
pub struct Scope {
    pub folder: PathBuf,
    pub history: History,
    notebook: Option<String>,
}

impl Scope {
    pub fn of(path: &Path) -> Result<Scope> {
        let is_folder = path.metadata().map_err(kale_engines::Error::at(path))?.is_dir();
        let (folder, notebook) = match path.parent().filter(|_| !is_folder) {
            Some(folder) => (Path::new(".").join(folder), Some(file_name(path))),
            None => (path.to_owned(), None),
        };
        Ok(Scope { history: History::of(&folder), folder, notebook })
    }

    /// The runs, newest first. Prints a warning for each record that cannot be read.
    pub fn runs(&self) -> Result<Vec<Record>> {
        let (mut runs, errors) = self.history.list()?;
        errors.into_iter().for_each(output::warning);
        if let Some(name) = &self.notebook {
            let owner = Owner::new(&self.history, &self.folder, name);
            runs.retain(|run| owner.owns(run));
        }
        Ok(runs)
    }

    /// The first `count` of [`Scope::runs`], and the total number of runs.
    pub fn newest(&self, count: usize) -> Result<(Vec<Record>, usize)> {
        if self.notebook.is_none() {
            let (runs, errors, total) = self.history.newest(count)?;
            errors.into_iter().for_each(output::warning);
            return Ok((runs, total));
        }
        let mut runs = self.runs()?;
        let total = runs.len();
        runs.truncate(count);
        Ok((runs, total))
    }

    pub fn has_no_runs(&self) -> String {
        match &self.notebook {
            Some(name) => format!("{name} has not been run yet"),
            None => format!(
                "there is no run in {}; runs are kept beside their notebook, so name that",
                self.history.root().display()
            ),
        }
    }

    /// Records the new runs of this directory's schedules. `wanted` is an id that has no record.
    ///
    /// The cluster is searched for schedules only on a machine that seems new to them: one that has
    /// no run at all here, or lacks a run whose id a schedule may have given.
    pub fn import_scheduled(&self, flags: &SettingFlags, wanted: Option<&str>) {
        let has_schedules = schedules::has_any(&self.history);
        let should_search = match wanted {
            Some(id) => id.starts_with(char::is_alphabetic) && id.matches('-').count() >= 2,
            None => !has_schedules && self.history.newest(1).is_ok_and(|it| it.2 == 0),
        };
        if !has_schedules && !should_search {
            return;
        }
        let settings = match flags.load(&self.folder) {
            Ok(settings) => settings,
            Err(Exit::Error(error)) if has_schedules => {
                return output::warning(format_args!("scheduled runs may be missing: {error}"));
            }
            Err(_) => return,
        };
        if should_search && (settings.store.is_some() || settings.own_pod.is_some()) {
            self.adopt(&block_on(schedules::list(None, &self.history, &settings)).0, wanted);
        }
        let warnings = block_on(schedules::import(&self.history, &settings, wanted));
        warnings.into_iter().for_each(output::warning);
    }

    /// Gives this directory the runs of those `schedules` whose notebook is here, or which have
    /// started the run `wanted`.
    pub fn adopt(&self, schedules: &[Schedule], wanted: Option<&str>) {
        for schedule @ Schedule { summary, .. } in schedules {
            if (self.folder.join(&summary.notebook).exists()
                || wanted.is_some_and(|run| run.starts_with(&summary.id)))
                && let Err(error) = schedule.add_to(&self.history)
            {
                output::warning(error);
            }
        }
    }

    /// Updates the records in `runs` that are still marked as running.
    pub fn refresh(&self, runs: &mut [Record], flags: &SettingFlags) -> Result {
        let open = runs.iter_mut().filter(|run| run.status == Status::Running);
        let (on_clusters, here): (Vec<_>, Vec<_>) = open.partition(|run| run.remote.is_some());
        for run in here {
            match self.history.replay(run.clone(), false, &mut |_, _| {}) {
                Ok(so_far) => *run = so_far,
                Err(error) => output::warning(error),
            }
        }
        if on_clusters.is_empty() {
            return Ok(());
        }
        let settings = &flags.load(&self.folder)?;
        let asked = on_clusters.into_iter().map(|run| async move {
            if let Err(cause) = remote::refresh(&self.history, run, settings).await {
                output::warning(format_args!("the run {} may have ended: {cause}", run.id));
            }
        });
        block_on(futures::stream::iter(asked).for_each_concurrent(MOST_REFRESHED, |it| it));
        Ok(())
    }

    /// The engine of `run`. A local run does not depend on the settings.
    pub fn engine(&self, run: &Record, flags: &SettingFlags) -> Result<Box<dyn Engine>> {
        Ok(match run.remote {
            Some(_) => kinds::open(&run.engine, flags.load(&self.folder)?),
            None => kinds::open(LOCAL_ENGINE, Default::default()),
        })
    }

    /// Replays the events of `run` from its record or, if it is unfinished, from its engine.
    pub fn replay(
        &self,
        run: Record,
        flags: &SettingFlags,
        follow: bool,
        observer: Observer<'_>,
    ) -> Result<Record> {
        if run.status != Status::Running {
            return Ok(self.history.replay(run, false, observer)?);
        }
        let interrupt = run.remote.as_ref().map(|_| signals::interrupt()).unwrap_or_default();
        Ok(self.engine(&run, flags)?.follow(&self.history, run, follow, &interrupt, observer)?)
    }
}

/// The run that `words` select: an id or a part of one, or the newest run at a path.
pub fn find_run(
    words: Option<&str>,
    within: &Within,
    flags: &SettingFlags,
) -> Result<(Scope, Record)> {
    let path = within.path(words.map(Path::new));
    if let Some(id) = words.filter(|_| !path.exists()) {
        let scope = Scope::of(&within.path(None))?;
        let run = scope.history.find(id).or_else(|_| {
            scope.import_scheduled(flags, Some(id));
            scope.history.find(id)
        })?;
        return Ok((scope, run));
    }
    let scope = Scope::of(&path)?;
    scope.import_scheduled(flags, None);
    let newest = scope.newest(1)?.0.pop();
    let newest = newest.ok_or_else(|| Exit::Error(scope.has_no_runs()))?;
    Ok((scope, newest))
}

/// Rejects an empty selector, as from an unset shell variable, which would select the newest run.
pub fn run_words() -> NonEmptyStringValueParser {
    NonEmptyStringValueParser::new()
}

/// Which run a command is about.
#[derive(clap::Args)]
pub struct RunChoice {
    /// A run's id, or a prefix or suffix; or a notebook, for its newest run [default: the newest]
    #[arg(value_parser = run_words())]
    run: Option<String>,
    #[command(flatten)]
    within: Within,
}

impl RunChoice {
    pub fn find(&self, flags: &SettingFlags) -> Result<(Scope, Record)> {
        find_run(self.run.as_deref(), &self.within, flags)
    }

    /// Like [`RunChoice::find`], but only an id selects a scheduled run. Such a run may have
    /// started just after the run that the user means.
    pub fn find_to_stop(&self, flags: &SettingFlags) -> Result<(Scope, Record)> {
        let path = self.within.path(self.run.as_deref().map(Path::new));
        if !path.exists() {
            return self.find(flags);
        }
        let scope = Scope::of(&path)?;
        let mut newest = scope.newest(1)?.0.pop();
        if newest.as_ref().is_some_and(|run| run.schedule.is_some()) {
            newest = scope.runs()?.into_iter().find(|run| run.schedule.is_none());
        }
        let hint = schedules::has_any(&scope.history)
            .then_some("a scheduled run is cancelled only by its id, which `kale-rs runs` shows");
        let Some(run) = newest else {
            return Err(Exit::Error(hint.map_or_else(|| scope.has_no_runs(), String::from)));
        };
        hint.filter(|_| run.status != Status::Running).into_iter().for_each(output::note);
        Ok((scope, run))
    }

    /// The words that were given, and the path in which they select a run or a sweep.
    pub fn given(&self) -> Option<(&str, PathBuf)> {
        Some((self.run.as_deref()?, self.within.path(None)))
    }

    /// The arguments that select the run `id` from the current directory, quoted for a shell.
    pub fn words(id: &str, folder: &Path) -> String {
        let (here, folder) = (Path::new(".").canonicalize(), folder.canonicalize());
        let (Ok(here), Ok(folder)) = (here, folder) else { return id.into() };
        let folder = folder.strip_prefix(here).unwrap_or(&folder).display().to_string();
        match folder.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
            _ if folder.is_empty() => id.into(),
            true => format!("{id} --in {folder}"),
            false => format!("{id} --in '{}'", folder.replace('\'', r"'\''")),
        }
    }
}
