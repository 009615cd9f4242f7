//! Arguments that several commands share.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgMatches, Command};
use kale_engines::record::{EngineKind, History, Record};
use kale_engines::settings::{self, Settings};

use crate::output::{Exit, Result};

/// A flag for each of the settings' keys.
pub struct SettingFlags(pub Vec<(&'static str, String)>);

impl SettingFlags {
    /// The settings of the notebooks in `folder`.
    pub fn load(&self, folder: &Path) -> Result<Settings> {
        Ok(Settings::load(folder, &self.0)?)
    }
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(settings::KEYS.iter().map(|&(key, help)| {
            let flag = Arg::new(key).long(key.replace('_', "-")).value_name("VALUE").help(help);
            let heading = "Settings (also KALE_* variables, and kale.toml)";
            // Kale spells its flags with underscores.
            let flag = flag.aliases(key.contains('_').then_some(key));
            flag.help_heading(heading).hide_short_help(true)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let given = |&(key, _): &(&'static str, _)| Some((key, matches.get_one(key).cloned()?));
        Ok(SettingFlags(settings::KEYS.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// Reads the value of `--on`.
pub fn engine() -> impl TypedValueParser<Value = EngineKind> {
    let words = PossibleValuesParser::new(EngineKind::ALL.iter().map(|(_, word)| word));
    words.try_map(|given| serde_json::from_value(given.into()))
}

/// The runs of one notebook, or of all the notebooks in a folder.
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

    /// The newest first, after a warning for each record that cannot be read.
    pub fn runs(&self) -> Result<Vec<Record>> {
        let (mut runs, errors) = self.history.list()?;
        errors.into_iter().for_each(crate::output::warning);
        runs.retain(|run| self.notebook.as_ref().is_none_or(|name| *name == run.notebook));
        Ok(runs)
    }

    /// The first `count` of [`Scope::runs`], and the number of all.
    pub fn newest(&self, count: usize) -> Result<(Vec<Record>, usize)> {
        if self.notebook.is_none() {
            let (runs, errors, total) = self.history.newest(count)?;
            errors.into_iter().for_each(crate::output::warning);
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
}

/// Which run a command is about.
#[derive(clap::Args)]
pub struct RunChoice {
    /// A run's id, or its start or end; or a notebook, for its newest run [default: the newest run]
    run: Option<String>,
    /// The notebook's folder
    #[arg(long = "in", value_name = "FOLDER", default_value = ".")]
    folder: PathBuf,
}

impl RunChoice {
    pub fn new(run: &str, folder: &Path) -> RunChoice {
        RunChoice { run: Some(run.into()), folder: folder.into() }
    }

    pub fn find(&self) -> Result<(Scope, Record)> {
        let path = self.folder.join(self.run.as_deref().unwrap_or_default());
        if let Some(id) = self.run.as_ref().filter(|_| !path.exists()) {
            let scope = Scope::of(&self.folder)?;
            let run = scope.history.find(id)?;
            return Ok((scope, run));
        }
        let scope = Scope::of(&path)?;
        let newest = scope.newest(1)?.0.pop();
        let newest = newest.ok_or_else(|| Exit::Error(scope.has_no_runs()))?;
        Ok((scope, newest))
    }

    /// The arguments that choose the run `id` from the current directory, ready for a shell.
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

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
