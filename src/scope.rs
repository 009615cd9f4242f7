//! Finds the runs that a command is about, and refreshes their status.

use std::path::{Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use futures::future::join_all;
use kale_engines::engine::Engine;
use kale_engines::record::{History, LOCAL_ENGINE, Observer, Record, Status};
use kale_engines::{block_on, kinds, remote};

use crate::options::{SettingFlags, Within, file_name};
use crate::output::{self, Exit, Result};
use crate::ownership::Owner;
use crate::signals;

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
        block_on(join_all(asked));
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
pub fn find_run(words: Option<&str>, within: &Within) -> Result<(Scope, Record)> {
    let path = within.path(words.map(Path::new));
    if let Some(id) = words.filter(|_| !path.exists()) {
        let scope = Scope::of(&within.path(None))?;
        let run = scope.history.find(id)?;
        return Ok((scope, run));
    }
    let scope = Scope::of(&path)?;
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
    pub fn find(&self) -> Result<(Scope, Record)> {
        find_run(self.run.as_deref(), &self.within)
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
