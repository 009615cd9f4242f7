//! Caching: skips a task whose result an earlier run has stored.
//!
//! The compiler writes a [`TaskFingerprint`] for each task. The local engine, or the agent in the
//! task's pod, extends the fingerprint to a cache key. It then looks for a cache entry with that
//! key whose files, values and jobs are unchanged. So no orchestrator is involved, and the
//! submitting machine needs no access to the store. If anything cannot be verified, the task runs.

mod accesses;
mod entry;
mod files;
mod find;
mod index;
mod jobs;
mod key;
mod log;
mod policy;
mod write_guard;

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::path::Path;

use kale_core::context::run_key;
use kale_core::storage::{Storage, write_whole};
use kale_core::task::{Task, value_path};
use kale_core::trace::state::{self, Inspector, Snapshot};
use kale_core::{digest, job, now_millis};
use kale_plan::cache_keys::{CacheKeys, Effects, HOLE, TaskFingerprint};
use kale_plan::{Event, StoredValue};

use self::entry::CacheEntry;
use self::find::Found;
pub use self::index::{KEYS, forget_runs};
use self::log::Log;
pub use self::policy::{POLICY_VARIABLE, Policy};
use self::write_guard::ConcurrentWriteGuard;
use crate::attempt::{Attempt, Report};

/// The results of one run, and the results that the run may reuse from other runs.
#[derive(Clone, Copy)]
pub struct TaskCache<'a> {
    pub store: &'a dyn Storage,
    /// The run's id in that store.
    pub run: &'a str,
    pub cache_keys: &'a CacheKeys,
    pub policy: &'a Policy,
    /// The working directory of the run's cells.
    pub folder: &'a Path,
}

/// One attempt at one task.
struct CachedAttempt<'a> {
    results: &'a TaskCache<'a>,
    fingerprint: &'a TaskFingerprint,
    attempt: &'a Attempt<'a>,
    entry: CacheEntry,
}

impl TaskCache<'_> {
    /// Reuses the task's result from an earlier run, or else calls `execute` and stores the result.
    /// Returns whether the task succeeded.
    pub fn attempt(
        &self,
        fingerprint: &TaskFingerprint,
        attempt: &Attempt<'_>,
        execute: impl FnOnce(&Attempt<'_>) -> Option<Report>,
    ) -> bool {
        let entry = self.blank_entry(fingerprint, &attempt.task.parameters);
        let cached_attempt = CachedAttempt { results: self, fingerprint, attempt, entry };
        let found = match &self.policy.only {
            Some(only) if *only != fingerprint.task => cached_attempt.as_stored(),
            _ => match cached_attempt.find() {
                Ok(found) => Ok(found),
                Err(reason) => return cached_attempt.execute(reason, execute),
            },
        };
        let adopt = |found| {
            cached_attempt.adopt(found).map_err(|it| format!("its result cannot be used: {it}"))
        };
        found.and_then(adopt).map_err(|message| attempt.fail(message)).is_ok()
    }

    fn last_key(&self, fingerprint: &TaskFingerprint) -> String {
        format!("cache/last/{}/{}", self.cache_keys.pipeline, fingerprint.task)
    }

    /// Copies a blob and verifies the copy, since the original may be removed at any time.
    fn copy_checked(&self, from: &str, to: &str, sha256: &str, what: &str) -> Result<(), String> {
        let copy = || match self.store.copy(from, to)? {
            true => self.store.read(to)?.map(|blob| digest::copy(blob, io::sink())).transpose(),
            false => Ok(None),
        };
        match copy() {
            Ok(Some(content)) if content.sha256 == sha256 => Ok(()),
            Ok(Some(_)) => Err(format!("its stored {what} is damaged")),
            Ok(None) => Err(format!("its stored {what} is gone")),
            Err(error) => Err(format!("its stored {what} cannot be read: {error}")),
        }
    }

    /// Stores a cache entry with its log, and then the index entries that point to it.
    fn publish(
        &self,
        fingerprint: &TaskFingerprint,
        entry: &mut CacheEntry,
        events: &Log,
    ) -> io::Result<()> {
        self.store.write(&entry.part("events"), &mut |out| {
            let mut out = digest::Hashing::new(out);
            events.write(&mut out)?;
            entry.events = out.finish();
            Ok(())
        })?;
        entry.write(self.store)?;
        index::add(self.store, &entry.key, &fingerprint.task, self.run)?;
        self.store.write_bytes(&self.last_key(fingerprint), self.run.as_bytes())
    }
}

impl CachedAttempt<'_> {
    fn emit(&self, event: Event) {
        (self.attempt.observer)(event);
    }

    fn emit_stored(&self, entry: &CacheEntry) {
        let is_impure = entry.impurity.is_some() && self.fingerprint.tagged != Some(true);
        self.emit(Event::Stored {
            task: self.fingerprint.task.clone(),
            values: entry.values.clone(),
            writes_again: !entry.wrote.is_empty() && (is_impure || entry.uncacheable.is_some()),
        });
    }

    fn warn(&self, text: String) {
        self.emit(Event::Note { text: format!("warning: `{}` {text}", self.fingerprint.steps[0]) });
    }

    fn adopt(&self, Found { mut entry, events, pointer }: Found) -> io::Result<()> {
        let TaskCache { store, run, .. } = *self.results;
        for StoredValue { port, .. } in &entry.values {
            if let Some(path) = self.attempt.task.value_files.get(&port.name) {
                let blob = store.read(&run_key(run, &value_path(&port.name)))?;
                let mut blob = blob.ok_or(io::ErrorKind::NotFound)?;
                write_whole(path, &mut |out| io::copy(&mut blob, out).map(drop))?;
            }
        }
        self.results.restore_files(&entry)?;
        self.results.adopt_jobs(&entry)?;
        self.results.publish(self.fingerprint, &mut entry, &events)?;
        // Otherwise copies of one result would displace entries with the same key but other files.
        let _ = pointer.map(|pointer| pointer.remove(store));
        for step in &self.fingerprint.steps {
            let (step, run) = (step.clone(), entry.origin.clone());
            self.emit(Event::Cached { step, run, at: now_millis() });
        }
        if let Some(impurity) =
            entry.impurity.as_ref().filter(|_| self.fingerprint.tagged != Some(true))
        {
            let step = &self.fingerprint.steps[0];
            let text = format!(
                "note: `{step}` {impurity}, and its finished work is kept; `--step {step}` runs it again"
            );
            self.emit(Event::Note { text });
        }
        events.events().try_for_each(|event| event.map(|event| self.emit(event)))?;
        self.emit_stored(&entry);
        Ok(())
    }

    fn execute(
        mut self,
        reason: Option<String>,
        execute: impl FnOnce(&Attempt<'_>) -> Option<Report>,
    ) -> bool {
        let (results, fingerprint) = (self.results, self.fingerprint);
        for (step, reason) in fingerprint.steps.iter().zip(reason.iter().cycle()) {
            self.emit(Event::Rerun { step: step.clone(), reason: reason.clone() });
        }
        let write_guard =
            ConcurrentWriteGuard::begin(results.folder, results.run, self.paths_to_write());
        let before = self.pod_folder();
        self.entry.began = now_millis();
        let events = RefCell::new(Log::default());
        let observer = &|event: Event| {
            if !matches!(event, Event::Started { .. } | Event::Succeeded { .. }) {
                events.borrow_mut().push(&event);
            }
            (self.attempt.observer)(event);
        };
        let task = &Task {
            worker_code: results.worker_code(fingerprint),
            resumed: results.policy.continued().to_vec(),
            ..self.attempt.task.clone()
        };
        let report = execute(&Attempt { task, observer, ..*self.attempt });

        if let Some(report) = &report {
            self.entry.wrote = state::changes(&before, &self.pod_folder());
            results.record_accesses(
                report.accesses.as_ref(),
                &fingerprint.effects,
                &mut self.entry,
            );
        }
        if !self.entry.wrote.is_empty() && write_guard.was_shared() {
            self.entry.uncacheable =
                Some("another run was writing the same files when it last ran".into());
        }
        drop(write_guard);
        if let Some(Err(error)) = report.as_ref().map(|report| self.keep(report, &events.borrow()))
        {
            self.warn(format!("has succeeded, but later runs cannot use its result: {error}"));
        }
        results.settle_jobs();
        if report.is_some() {
            self.emit_stored(&self.entry);
        }
        report.is_some()
    }

    /// The paths that the task may write. `.` stands for paths that are not known.
    fn paths_to_write(&self) -> impl Iterator<Item = String> {
        let Effects { writes, writes_anywhere, .. } = &self.fingerprint.effects;
        let value = |name: &str| {
            let default = self.fingerprint.parameters.get(name).map(|it| &it.default);
            self.attempt.task.parameters.get(name).or(default).map_or("", String::as_str)
        };
        let fill = move |path: &String| {
            path.split(HOLE)
                .enumerate()
                .map(|(at, part)| if at % 2 == 0 { part } else { value(part) })
                .collect()
        };
        writes.iter().map(fill).chain(writes_anywhere.then(|| ".".into()))
    }

    /// A snapshot of the pod's directory, if the task can change files without being traced.
    fn pod_folder(&self) -> Snapshot {
        match kale_core::files::is_pod() && self.fingerprint.effects.reaches_outside() {
            true => Inspector::new(self.results.folder, false).whole_folder(),
            false => Snapshot::new(),
        }
    }

    fn keep(&mut self, report: &Report, events: &Log) -> io::Result<()> {
        let (results, fingerprint, entry) = (self.results, self.fingerprint, &mut self.entry);
        for port in &fingerprint.outputs {
            // Kubeflow keeps its artifacts where neither a later run nor `runs get` can find them.
            if let Some(path) = self.attempt.task.value_files.get(&port.name) {
                let key = run_key(results.run, &value_path(&port.name));
                results
                    .store
                    .write(&key, &mut |out| io::copy(&mut File::open(path)?, out).map(drop))?;
            }
            if let Some(content) = report.values.get(&port.name).cloned() {
                entry.values.push(StoredValue { port: port.clone(), content });
            }
        }
        let effects = &fingerprint.effects;
        if results.cache_keys.uses_jobs {
            entry.jobs = job::started_by(results.store, results.run, &fingerprint.steps)?;
        }
        entry.awaits_jobs = !entry.jobs.is_empty()
            && (effects.uses_files || effects.reads_variables || effects.reaches_outside());
        results.keep_files(entry)?;
        results.publish(fingerprint, entry, events)
    }
}
