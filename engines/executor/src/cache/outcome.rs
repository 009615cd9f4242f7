//! Gives an attempt its result: by adopting a stored one, or by running the task and storing it.

use std::cell::RefCell;
use std::fs::File;
use std::io;

use kale_core::context::run_key;
use kale_core::storage::write_whole;
use kale_core::task::{Task, value_path};
use kale_core::trace::state::{self, Inspector, Snapshot};
use kale_core::{job, now_millis};
use kale_plan::cache_keys::{Effects, HOLE};
use kale_plan::{Event, Part, StoredValue};

use super::find::Found;
use super::write_guard::ConcurrentWriteGuard;
use super::{CacheEntry, CachedAttempt, Log, TaskCache, kept};
use crate::attempt::{Attempt, Report};

impl CachedAttempt<'_> {
    fn emit(&self, event: Event) {
        (self.attempt.observer)(event);
    }

    fn emit_stored(&self, entry: &CacheEntry) {
        if !entry.kept.is_empty() {
            self.emit(Event::Kept { files: entry.kept_files() });
        }
        let is_impure = entry.impurity.is_some() && self.fingerprint.tagged != Some(true);
        self.emit(Event::Stored {
            task: self.fingerprint.task.clone(),
            values: entry.values.clone(),
            writes_again: !entry.wrote.is_empty() && (is_impure || entry.uncacheable.is_some()),
        });
    }

    pub(super) fn warn(&self, text: String) {
        self.emit(Event::Note { text: format!("warning: `{}` {text}", self.fingerprint.steps[0]) });
    }

    pub(super) fn adopt(&self, Found { mut entry, events, pointer }: Found) -> io::Result<()> {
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
            let label = &self.fingerprint.steps[0];
            let (step, _) = Part::of(label);
            let text = format!(
                "note: `{label}` {impurity}, and its finished work is kept; `--step {step}` runs it again"
            );
            self.emit(Event::Note { text });
        }
        events.events().try_for_each(|event| event.map(|event| self.emit(event)))?;
        self.emit_stored(&entry);
        Ok(())
    }

    pub(super) fn execute(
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
        let (before, visible) = (self.pod_folder(), self.local_folder());
        self.entry.began = now_millis();
        let events = RefCell::new(Log::default());
        let observer = &|event: Event| {
            if !matches!(
                event,
                Event::Started { .. } | Event::Succeeded { .. } | Event::Logged { .. }
            ) {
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
        let changed = state::changes(&visible, &self.local_folder()).into_iter();
        let untraced = changed.filter_map(|(path, state)| Some((path, state?))).collect();
        let kept = report.as_ref().map(|report| self.keep(report, &untraced, &events.borrow()));
        drop(write_guard);
        if let Some(Err(error)) = kept {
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

    /// The like of a local run's directory. Other programs may write there too, so the changes are
    /// only listed, and are no condition of the result.
    fn local_folder(&self) -> Snapshot {
        let Effects { process, is_opaque, .. } = self.fingerprint.effects;
        match !kale_core::files::is_pod() && (process || is_opaque) {
            true => kept::visible_files(self.results.folder),
            false => Snapshot::new(),
        }
    }

    fn keep(&mut self, report: &Report, untraced: &Snapshot, events: &Log) -> io::Result<()> {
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
        results.list_files(entry, untraced);
        results.publish(fingerprint, entry, events)
    }
}
