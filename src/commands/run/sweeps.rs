//! What `runs`, `logs` and `cancel` do with sweeps.

use std::collections::BTreeSet;
use std::time::Duration;

use kale_engines::block_on;
use kale_engines::record::{Record, Status};
use kale_engines::sweep::{self, SweepRecord, detached};
use serde_json::Value;

use super::table;
use crate::options::SettingFlags;
use crate::output::{self, Exit, Result};
use crate::scope::{RunChoice, Scope};

/// How often `logs --follow` asks for news.
const INTERVAL: Duration = Duration::from_secs(2);
/// How long a command that is not about the sweep waits for its cluster.
const SHORT_TIMEOUT: Duration = Duration::from_secs(20);
/// Longer than the outages that requests to the API server outlast.
const LONG_TIMEOUT: Duration = Duration::from_secs(300);

/// `sweep` as it is now. Only the record of a detached sweep on a cluster can be out of date.
pub fn update(scope: &Scope, sweep: SweepRecord, flags: &SettingFlags) -> Result<SweepRecord> {
    update_within(LONG_TIMEOUT, scope, sweep, flags)
}

fn update_within(
    timeout: Duration,
    scope: &Scope,
    sweep: SweepRecord,
    flags: &SettingFlags,
) -> Result<SweepRecord> {
    if sweep.status != Status::Running || !sweep.has_controller {
        return Ok(SweepRecord::load(&scope.history, &sweep.id)?);
    }
    let sweep = block_on(detached::update(
        &scope.history,
        &sweep.id,
        &flags.load(&scope.folder)?,
        timeout,
    ))?;
    if sweep.status == Status::Cancelled {
        cancel_trials(scope, &sweep, flags)?;
    }
    Ok(sweep)
}

/// The sweep `id` as it is now or, with a warning, as it was last seen.
fn try_update(scope: &Scope, id: &str, flags: &SettingFlags) -> Option<SweepRecord> {
    let known = SweepRecord::load(&scope.history, id).map_err(output::warning).ok()?;
    Some(update_within(SHORT_TIMEOUT, scope, known.clone(), flags).unwrap_or_else(|exit| {
        if let Exit::Error(cause) = exit {
            output::warning(format_args!("{id} may have more trials: {cause}"));
        }
        known
    }))
}

/// Records the new trials of the sweeps that were running on a cluster, and returns those sweeps.
pub fn update_detached(scope: &Scope, flags: &SettingFlags) -> Vec<SweepRecord> {
    let ids = detached::unfinished(&scope.history);
    ids.iter().filter_map(|id| try_update(scope, id, flags)).collect()
}

/// Outlines `sweeps`, and the sweeps of `runs`. Unless `json`, also prints a line for each.
pub fn list(
    scope: &Scope,
    mut sweeps: Vec<SweepRecord>,
    runs: &[Record],
    json: bool,
) -> Vec<Value> {
    let mut ids = BTreeSet::from_iter(runs.iter().filter_map(|run| run.sweep.as_ref()));
    ids.retain(|&id| sweeps.iter().all(|sweep| sweep.id != *id));
    sweeps.extend(ids.iter().rev().filter_map(|id| SweepRecord::load(&scope.history, id).ok()));
    for sweep in sweeps.iter().filter(|_| !json) {
        let SweepRecord { id, pipeline, status, .. } = sweep;
        output::status(
            "Sweep",
            format_args!("{id} of {pipeline}, {status}: {}", table::tally(sweep)),
        );
    }
    sweeps.iter().map(table::outline).collect()
}

/// The sweep that `choice` names, if it names a sweep and not a run.
pub fn select(choice: &RunChoice, flags: &SettingFlags) -> Result<Option<(Scope, SweepRecord)>> {
    let Some((words, folder)) = choice.given() else { return Ok(None) };
    let scope = Scope::of(&folder)?;
    if words.starts_with(sweep::PREFIX) && !folder.join(words).exists() {
        let sweep = sweep::find(&scope.history, words)?;
        return Ok(Some((scope, sweep)));
    }
    // Only its sweep knows whether a trial that has left the cluster was stopped early.
    if let Ok(Record { sweep: Some(id), status: Status::Running, .. }) = scope.history.find(words)
        && detached::unfinished(&scope.history).contains(&id)
    {
        try_update(&scope, &id, flags);
    }
    Ok(None)
}

/// The runs of the trials that `is_wanted` accepts, with all that is known of their outcomes.
fn runs(
    scope: &Scope,
    sweep: &SweepRecord,
    flags: &SettingFlags,
    is_wanted: impl Fn(usize) -> bool,
) -> Result<Vec<(usize, Record)>> {
    let wanted = sweep.runs(&scope.history).into_iter().filter(|(index, _)| is_wanted(*index));
    let (indices, mut runs): (Vec<_>, Vec<_>) = wanted.unzip();
    runs.chunks_mut(detached::AT_ONCE).try_for_each(|runs| scope.refresh(runs, flags))?;
    let with_output = |run: Record| match run.status {
        Status::Running => Ok(run),
        _ => scope.history.replay(run, false, &mut |_, _| {}),
    };
    let runs = runs.into_iter().map(with_output).collect::<kale_engines::Result<Vec<_>>>()?;
    Ok(indices.into_iter().zip(runs).collect())
}

pub fn logs(
    scope: &Scope,
    mut sweep: SweepRecord,
    flags: &SettingFlags,
    follow: bool,
    json: bool,
) -> Result {
    let (mut started, mut ended, mut has_success) = (BTreeSet::new(), BTreeSet::new(), false);
    loop {
        sweep = update(scope, sweep, flags)?;
        let trials = &sweep.state.trials;
        for index in (0..trials.len()).filter(|&index| trials[index].run.is_some()) {
            if started.insert(index) {
                output::status("Started", table::title(&sweep, index));
            }
        }
        let is_new = |index: usize| trials[index].stage.has_ended() && !ended.contains(&index);
        for (index, run) in runs(scope, &sweep, flags, is_new)? {
            ended.insert(index);
            table::print_end(&sweep, index, &run);
            if run.status == Status::Succeeded && !std::mem::replace(&mut has_success, true) {
                table::warn_of_missing_curve(&sweep, &run);
            }
        }
        if !follow || sweep.status != Status::Running {
            break;
        }
        std::thread::sleep(INTERVAL);
    }
    table::show(&sweep, runs(scope, &sweep, flags, |_| true)?, &scope.folder, json)?;
    if follow && sweep.status != Status::Succeeded { Err(Exit::Shown) } else { Ok(()) }
}

pub fn cancel(scope: &Scope, sweep: &SweepRecord, flags: &SettingFlags, json: bool) -> Result {
    let was_running = sweep.status == Status::Running;
    if was_running {
        sweep.ask_to_cancel(&scope.history)?;
    }
    let sweep = update(scope, sweep.clone(), flags)?;
    // Trials on a cluster outlive the command or the controller that has started them.
    if cancel_trials(scope, &sweep, flags)? || was_running && sweep.status == Status::Cancelled {
        output::status("Cancelled", &sweep.id);
    } else {
        output::note(format_args!("{} had already ended: {}", sweep.id, sweep.status));
    }
    match json {
        true => table::show(&sweep, runs(scope, &sweep, flags, |_| true)?, &scope.folder, true),
        false => {
            sweep.errors.iter().for_each(output::warning);
            Ok(())
        }
    }
}

/// Returns whether any trial was still running. One error does not spare the other trials.
fn cancel_trials(scope: &Scope, sweep: &SweepRecord, flags: &SettingFlags) -> Result<bool> {
    let runs = sweep.runs(&scope.history).into_iter().map(|(_, run)| run);
    let cancel = |run: Record| Ok(scope.engine(&run, flags)?.cancel(&scope.history, &run)?.status);
    let outcomes: Vec<Result<_>> =
        runs.filter(|run| run.status == Status::Running).map(cancel).collect();
    Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.contains(&Status::Cancelled))
}
