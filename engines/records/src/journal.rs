//! Writes a run's record as its events arrive.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use jiff::Timestamp;
use kale_plan::Event;
use tempfile::TempPath;

use super::history::{EVENTS, LOCK, SUCCEEDED};
use super::{History, Record, Status};
use crate::{Error, Result};

/// A callback that receives each event, and the record to which the event was just applied.
pub type Observer<'a> = &'a mut (dyn FnMut(&Record, &Event) + Send);

pub struct Journal<'a> {
    history: &'a History,
    record: Record,
    observer: Observer<'a>,
    /// After a failed write nothing more is written, so that the log has no gap.
    events: io::Result<File>,
    claim: Claim,
}

enum Claim {
    /// This process executes the run.
    Owner { _lock: File },
    /// Any number of processes may follow a run on a cluster, each into a file of its own.
    Follower(TempPath),
}

impl<'a> Journal<'a> {
    /// Starts the record of a run that lives as long as this journal.
    pub fn own(history: &'a History, record: Record, observer: Observer<'a>) -> Result<Self> {
        history.reserve(&record.id)?;
        let [lock, events] = [LOCK, EVENTS].map(|name| history.file(&record.id, name));
        let held = File::create(&lock).map_err(Error::at(&lock))?;
        // Some network file systems have no locks. The run then appears to be dead until it ends.
        let _ = held.lock();
        let events = Ok(File::create(&events).map_err(Error::at(&events))?);
        history.save(&record).inspect_err(|_| history.release(&record.id))?;
        Ok(Journal { history, record, observer, events, claim: Claim::Owner { _lock: held } })
    }

    /// Records the events of a cluster run, from the first. They are kept only if the run ends.
    pub fn follow(
        history: &'a History,
        mut record: Record,
        observer: Observer<'a>,
    ) -> Result<Self> {
        record.rewind();
        let folder = history.file(&record.id, "");
        // This file becomes the event log, so it needs the record's umask-based permissions.
        let usual = Permissions::from_mode(0o666);
        let file = tempfile::Builder::new().permissions(usual).tempfile_in(&folder);
        let (events, path) = file.map_err(Error::at(&folder))?.into_parts();
        Ok(Journal { history, record, observer, events: Ok(events), claim: Claim::Follower(path) })
    }

    pub fn add(&mut self, event: &Event) {
        let mut line = serde_json::to_vec(event).expect("an event is plain data");
        line.push(b'\n');
        if let Ok(Err(error)) = self.events.as_mut().map(|file| file.write_all(&line)) {
            self.events = Err(error);
        }
        self.record.apply(event);
        (self.observer)(&self.record, event);
    }

    /// Sets the run's end time to now. A run whose end was not observed has no end time.
    pub fn set_end_time(&mut self) {
        self.record.ended = Some(Timestamp::now());
    }

    /// Like [`Journal::close`], but keeps any outcome that another follower has stored, since this
    /// one may have found nothing left on the cluster. A cancellation deletes the pods' logs, so of
    /// a cancelled run the longest log is kept.
    pub fn conclude(mut self, status: Status) -> Result<Record> {
        let history = self.history;
        let stored = history.load(&self.record.id).ok();
        let Some(stored) = stored.filter(|stored| stored.status != Status::Running) else {
            return Ok(self.close(status));
        };
        let own = self.events.as_ref().ok().and_then(|file| file.metadata().ok());
        let other = history.file(&stored.id, EVENTS).metadata().ok();
        let knows_more = own.map(|it| it.len()) > other.map(|it| it.len());
        if knows_more && [stored.status, status] == [Status::Cancelled; 2] {
            self.record.ended = stored.ended.or(self.record.ended);
            return Ok(self.close(status));
        }
        history.replay(stored, false, &mut |_, _| {})
    }

    /// Stores the run as ended, unless `status` is `Running`. If storing fails, this emits a
    /// warning and still returns the record, since the run's results matter more than its history.
    pub fn close(mut self, status: Status) -> Record {
        if status == Status::Running {
            return self.record;
        }
        self.record.finish(status);
        let path = self.history.file(&self.record.id, EVENTS);
        let is_owner = matches!(self.claim, Claim::Owner { .. });
        let mut logged = self.events.map(drop);
        if let Claim::Follower(file) = self.claim {
            logged = logged.and_then(|()| Ok(file.persist(&path)?));
        }
        let curves = self.history.save_curves(&self.record);
        let saved = self.history.save(&self.record);
        // An unfinished record would be listed as a killed run. A rename works even on a full disk.
        let [lock, mark] = [LOCK, SUCCEEDED].map(|name| self.history.file(&self.record.id, name));
        if saved.is_err()
            && is_owner
            && self.record.status == Status::Succeeded
            && std::fs::rename(lock, mark).is_err()
        {
            self.record.status = Status::Failed;
            self.record.errors.push("all steps have succeeded, but that cannot be recorded".into());
        }
        let errors = [logged.map_err(Error::at(&path)), curves, saved];
        for error in errors.into_iter().filter_map(Result::err) {
            let text = format!("warning: the run's record is not whole: {error}");
            (self.observer)(&self.record, &Event::Note { text });
        }
        self.record
    }
}
