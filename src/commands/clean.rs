//! `kale-rs clean`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use kale_engines::block_on;
use kale_engines::outputs::RunStore;
use kale_engines::record::{Limits, Retention};
use serde_json::json;

use crate::options::{SettingFlags, Within};
use crate::output::{self, Exit, Result, counted, size};
use crate::scope::Scope;

#[derive(clap::Args)]
pub struct Args {
    /// A notebook, or a directory of notebooks
    path: Option<PathBuf>,
    #[command(flatten)]
    within: Within,
    /// Remove the runs that ended longer ago than this, such as 30d, 12h or 0s
    #[arg(long, value_name = "AGE", value_parser = age)]
    older_than: Option<Duration>,
    /// Remove the oldest runs until the rest fit in this size, such as 500M or 10G
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    max_size: Option<u64>,
    /// Only show what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Write the outcome as one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

fn measure(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, factor) =
        units.iter().find(|(unit, _)| text[number.len()..].eq_ignore_ascii_case(unit))?;
    number.parse().ok().filter(|&it: &f64| it >= 0.0).map(|number| number * factor)
}

fn age(text: &str) -> std::result::Result<Duration, &'static str> {
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("w", 604_800.0)];
    let seconds = measure(text, &units).and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.ok_or("give a number with s, m, h, d or w, such as 30d")
}

fn bytes(text: &str) -> std::result::Result<u64, &'static str> {
    let decimal = [("", 1.0), ("k", 1e3), ("m", 1e6), ("g", 1e9), ("t", 1e12)];
    let binary = [("ki", 10), ("mi", 20), ("gi", 30), ("ti", 40)].map(|(it, n)| (it, 2f64.powi(n)));
    let bytes = measure(text.trim_end_matches(['B', 'b']), &[&decimal[..], &binary].concat());
    bytes.map(|bytes| bytes as u64).ok_or("give a number with k, M, G or T, such as 10G")
}

pub fn main(args: Args) -> Result {
    let scope = Scope::of(&args.within.path(args.path.as_deref()))?;
    scope.import_scheduled(&args.settings, None);
    let mut runs = scope.runs()?;
    scope.refresh(&mut runs, &args.settings)?;
    let limits = Limits { age: args.older_than, bytes: args.max_size };
    let decisions = scope.history.apply_limits(runs, limits)?;
    let mut due: Vec<&Retention> = decisions.iter().filter(|it| it.is_due).collect();
    for (run, by) in due.iter().filter_map(|it| Some((&it.run.id, it.needed_by.as_ref()?))) {
        let why = if run == by { "it is running".into() } else { format!("the run {by} needs it") };
        output::note(format_args!("the run {run} stays: {why}"));
    }
    due.retain(|it| it.needed_by.is_none() && !crate::tracking::needs(&it.run));
    let wanted = due.len();
    if !args.dry_run {
        due = clear_stores(due, &scope, &args.settings);
        scope.history.remove(&due.iter().map(|it| &*it.run.id).collect::<Vec<_>>())?;
        kale_engines::sweep::forget_empty(&scope.history);
    }

    let freed: u64 = due.iter().map(|it| it.bytes).sum();
    let left = decisions.iter().map(|it| it.bytes).sum::<u64>() - freed;
    let (gone, kept) = (counted(due.len(), "run"), counted(decisions.len() - due.len(), "run"));
    let verb = if args.dry_run { "Would go" } else { "Removed" };
    output::status(verb, format_args!("{gone}, {}; kept {kept}, {}", size(freed), size(left)));
    if limits.age.is_none() && limits.bytes.is_none() {
        output::note("say what to remove, as with `--older-than 30d` or `--max-size 10G`");
    }
    let ids = due.iter().map(|it| &it.run.id);
    match args.json {
        true => output::print_json(
            &json!({"removed": Vec::from_iter(ids), "freed_bytes": freed, "left_bytes": left}),
        )?,
        false => output::print(&ids.map(|id| format!("{id}\n")).collect::<String>())?,
    }
    if due.len() < wanted { Err(Exit::Shown) } else { Ok(()) }
}

/// Removes the runs' data from cluster stores, and returns the runs that have no data left there.
/// The other runs' records must stay, since only a record locates that data.
fn clear_stores<'a>(
    due: Vec<&'a Retention>,
    scope: &Scope,
    flags: &SettingFlags,
) -> Vec<&'a Retention> {
    let mut by_store = BTreeMap::<_, Vec<&Retention>>::new();
    for decision in due {
        let place = decision.run.remote.as_ref().map(|it| (&it.context, &it.namespace));
        by_store.entry((&decision.run.store, place)).or_default().push(decision);
    }
    by_store.retain(|(store, _), group| {
        let Some(store) = store else { return true };
        let ids: Vec<String> = group.iter().map(|it| it.run.store_id().into()).collect();
        let cleared = flags.load(&scope.folder).and_then(|settings| {
            let store = block_on(RunStore::of(&group[0].run, &settings, &mut output::notice))?;
            Ok(block_on(store.remove(&ids))?)
        });
        if let Err(Exit::Error(cause)) = &cleared {
            output::error(format_args!(
                "{} in {store} cannot be removed: {cause}",
                counted(ids.len(), "run")
            ));
        }
        cleared.is_ok()
    });
    by_store.into_values().flatten().collect()
}
