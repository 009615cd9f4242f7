//! Sends a directory's runs to MLflow from this machine.

mod pods;

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek};
use std::time::{Duration, Instant};

use kale_core::storage::{Directory, Storage};
pub use kale_mlflow::Sent;
use kale_mlflow::outbox::Outbox;
use kale_mlflow::{Client, Report};
pub(crate) use pods::add_to;

use crate::outputs::RunStore;
use crate::record::{Delivery, History, Record, Status, Tracking};
use crate::settings::{Mlflow, Settings};
use crate::{Error, Result, block_on, cluster};

/// How long a background sender keeps trying during an outage.
const PERSISTENCE: Duration = Duration::from_secs(8 * 3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

/// Whether the server at `uri` lacks something of `run` that can be sent now. A record is untrusted
/// input, so it never chooses the server.
pub fn is_due(run: &Record, uri: &str) -> bool {
    run.mlflow.as_ref().is_some_and(|state| {
        let has_news = run.status != Status::Running || state.url.is_none();
        state.uri == uri && state.status == Delivery::Pending && has_news
    })
}

/// The records of the runs that have not been sent completely, oldest first.
pub fn unsent(history: &History) -> impl Iterator<Item = Record> {
    history.unsent().into_iter().filter_map(|id| history.load(&id).ok())
}

pub struct Sender<'a> {
    history: &'a History,
    mlflow: &'a Mlflow,
    /// Loads all settings, which only the store of a cluster needs.
    settings: &'a dyn Fn() -> Result<Settings>,
    client: Client,
    /// The start of the names of this server's files in the tracking directory.
    digest: String,
}

impl<'a> Sender<'a> {
    pub fn new(
        history: &'a History,
        mlflow: &'a Mlflow,
        settings: &'a dyn Fn() -> Result<Settings>,
    ) -> Result<Self> {
        let server = mlflow.server()?;
        let client = Client::new(&server).map_err(Error::new)?;
        Ok(Sender { history, mlflow, settings, client, digest: server.digest() })
    }

    /// Sends `runs` whatever their state, and returns each one's new state.
    pub fn send(&self, runs: &[Record]) -> Result<Vec<Tracking>> {
        let _turn = self.take_turn(&|| true)?;
        self.send_all(runs).map(|(states, _)| states)
    }

    /// Sends the due runs, and tries again during an outage. A newer sender takes over, since it may
    /// have newer credentials.
    pub fn persist(&self) -> Result<()> {
        let (began, mut pause) = (Instant::now(), Duration::from_secs(1));
        let path = self.history.tracking_folder().join(format!("{}.sender", self.digest));
        let token = kale_core::random_id(16);
        fs::write(&path, &token).map_err(Error::at(&path))?;
        let is_newest = || fs::read_to_string(&path).is_ok_and(|newest| newest == token);
        while let Some(turn) = self.take_turn(&is_newest)? {
            let due = unsent(self.history).filter(|run| is_due(run, &self.mlflow.uri));
            let (_, is_outage) = self.send_all(&Vec::from_iter(due))?;
            drop(turn);
            if !is_outage || began.elapsed() > PERSISTENCE {
                break;
            }
            let paused = Instant::now();
            while paused.elapsed() < pause && is_newest() {
                std::thread::sleep(Duration::from_secs(1));
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        Ok(())
    }

    /// Sends the reports that pods have left in the store, if this machine can open the store.
    pub fn flush_store(&self, observer: &mut dyn FnMut(&str, Result<Sent>)) -> Result<()> {
        let Some(store) = block_on(cluster::open_store(&(self.settings)()?))? else {
            return Ok(());
        };
        let observer = &mut |name: &str, sent: kale_mlflow::Result<Sent>| {
            observer(name, sent.map_err(Error::new))
        };
        let outbox = Outbox::new(&*store, &self.mlflow.pod_server()?);
        outbox.flush(&self.client, Duration::MAX, observer).map_err(Error::new)
    }

    /// Waits until no other process sends these runs, for as long as `is_wanted` holds.
    fn take_turn(&self, is_wanted: &dyn Fn() -> bool) -> Result<Option<File>> {
        let path = self.history.tracking_folder().join(format!("{}.lock", self.digest));
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        let lock = made.and_then(|()| File::create(&path)).map_err(Error::at(&path))?;
        while is_wanted() {
            // Some network file systems have no locks. Duplicates are then removed on the server.
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(POLL),
                _ => return Ok(Some(lock)),
            }
        }
        Ok(None)
    }

    /// Also returns whether there is an outage.
    fn send_all(&self, runs: &[Record]) -> Result<(Vec<Tracking>, bool)> {
        let (mut states, mut is_outage, mut silence) = (Vec::new(), false, None);
        for run in runs {
            let known = self.history.tracking(&run.id).filter(|it| it.uri == self.mlflow.uri);
            let mut state = Tracking { uri: self.mlflow.uri.clone(), ..known.unwrap_or_default() };
            if silence.is_some() {
                (state.status, state.error) = (Delivery::Pending, silence.clone());
            } else if self.attempt(run, &mut state) {
                is_outage = true;
                // The server may fail only for this run, which must not hold back the others.
                silence = self.client.probe().err().map(|error| error.to_string());
            }
            self.save(run, &state)?;
            states.push(state);
        }
        Ok((states, is_outage))
    }

    /// Keeps the user's decision to discard `run`, if that was made since the run was read.
    fn save(&self, run: &Record, state: &Tracking) -> Result<()> {
        let stored = self.history.tracking(&run.id);
        let is_discarded =
            |it: &Option<Tracking>| it.as_ref().is_some_and(|it| it.status == Delivery::Discarded);
        if is_discarded(&stored) && !is_discarded(&run.mlflow) {
            return Ok(());
        }
        self.history.save_tracking(&run.id, state)
    }

    /// Updates `state`, and returns whether the attempt has met an outage.
    fn attempt(&self, run: &Record, state: &mut Tracking) -> bool {
        (state.status, state.error) = (Delivery::Pending, None);
        let report = match run.status {
            Status::Running => Ok(Report::of(run)),
            _ => self.history.replay(run.clone(), false, &mut |_, _| {}).map(|it| Report::of(&it)),
        };
        let report = match report {
            Ok(report) => report,
            Err(error) => {
                state.error = Some(error.to_string());
                return false;
            }
        };
        let page = std::cell::RefCell::new(state.url.clone());
        // The page is recorded at once, since a model may take long to upload.
        let on_page = |url: &str| {
            let url = Some(page.borrow_mut().insert(url.into()).clone());
            let _ = self.save(run, &Tracking { url, ..state.clone() });
        };
        let sent = self.client.send(&report, &|key| self.open(run, key), &on_page);
        state.url = page.take();
        match sent {
            Ok(_) if run.status == Status::Running => {}
            Ok(sent) => (state.status, state.omitted) = (Delivery::Sent, sent.omitted),
            Err(ref error) => {
                state.error = Some(error.to_string());
                return error.is_outage();
            }
        }
        false
    }

    fn open(&self, run: &Record, key: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        if run.remote.is_none() {
            return Directory::new(self.history.root())?.read(key);
        }
        if run.store.is_none() {
            return Ok(None);
        }
        let mut file = tempfile::tempfile()?;
        let copy = async {
            RunStore::of(run, &(self.settings)()?, &mut |_| {}).await?.copy(key, &mut file).await
        };
        let exists = block_on(copy).map_err(io::Error::other)?;
        file.rewind().map(|()| exists.then(|| Box::new(file) as _))
    }
}
