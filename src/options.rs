//! Arguments that several commands share.

use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgMatches, Command};
use kale_engines::kinds;
use kale_engines::settings::{self, Settings};
use kale_plan::Plan;

use crate::output::{self, Result};

/// A flag for each of the settings' keys.
pub struct SettingFlags(pub Vec<(&'static str, String)>);

impl SettingFlags {
    /// The settings of the notebooks in `folder`, with the defaults that a pod's cluster gives.
    pub fn load(&self, folder: &Path) -> Result<Settings> {
        Ok(Settings::discover(folder, &self.0)?)
    }

    /// The settings that are known without contacting a cluster.
    pub fn load_offline(&self, folder: &Path) -> Result<Settings> {
        Ok(Settings::load(folder, &self.0)?)
    }

    /// The settings, with the notebook's own `kfp_host` as the last resort.
    pub fn load_for(&self, plan: &Plan, folder: &Path) -> Result<Settings> {
        let mut settings = self.load(folder)?;
        if let (None, Some(host)) = (&settings.kfp.host, &plan.metadata.kfp_host) {
            // A notebook is untrusted, so it must not choose the host that receives credentials.
            if settings.kfp.login.is_set() {
                output::warning(format_args!(
                    "your login is not sent to the notebook's `kfp_host`, {host:?}, \
                     unless you name that with --kfp-host"
                ));
            } else {
                settings.kfp.host = Some(host.trim_end_matches('/').into());
            }
        }
        Ok(settings)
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
pub fn engine() -> PossibleValuesParser {
    PossibleValuesParser::new(kinds::all().map(|(name, _)| name))
}

/// Reads a `NAME=VALUE`.
pub fn assignment(text: &str) -> std::result::Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

/// `--in`, which is accepted by every command about a directory's runs, jobs or settings.
#[derive(clap::Args)]
pub struct Within {
    /// The notebook's directory [default: the current one]
    #[arg(long = "in", value_name = "FOLDER")]
    within: Option<PathBuf>,
}

impl Within {
    /// Resolves a positional `path` against the `--in` directory, which is also the default.
    pub fn path(&self, path: Option<&Path>) -> PathBuf {
        let path = match (self.within.as_deref(), path) {
            (Some(folder), Some(path)) => folder.join(path),
            (folder, path) => folder.or(path).unwrap_or(Path::new(".")).into(),
        };
        restore_runtime(&path);
        path
    }
}

/// Restores the copy of the runtime, if `path` is within a crate that has one. Only cargo's own
/// builds need the copy, so a failure does not stop a command.
pub fn restore_runtime(path: &Path) {
    if let Err(error) = kale_compiler::restore_runtime(path) {
        output::warning(format_args!(
            "cargo cannot build this crate until a kale-rs command restores {}: {error}",
            kale_compiler::SDK
        ));
    }
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
