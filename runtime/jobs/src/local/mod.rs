//! Jobs whose workers are processes on this machine.
//!
//! A local job has one host. While the job runs, it has a private directory in the temporary
//! directory:
//!
//! - `lock` is locked for as long as the supervisor lives, however it ends;
//! - `log` receives the supervisor's output, so the job holds none of the step's pipes;
//! - `owner` names the process that the job must not outlive;
//! - `stop` asks the supervisor to end;
//! - `rendezvous` holds the address of rank 0.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use kale_core::context::{RUN_ID_VARIABLE, Run, STORE_VARIABLE};
use kale_core::job::TEMPORARY_PREFIX;

pub use self::launcher::LAUNCHER_VARIABLE;
use self::owner::Owner;
use crate::backend::{
    Backend, Host, HostBackend, HostRank, Place, RUN_ENDED, Record, Update, Watch,
};
use crate::{Compute, Error, Kind, Rendezvous, Result};

mod launcher;
mod owner;

const POLL: Duration = Duration::from_millis(25);
/// How long a supervisor may take to stop its workers and store their log.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
/// The maximum number of lines in one update, so that heavy output cannot hide the job's end.
const BATCH: usize = 4096;

pub struct Local;

fn file(job: &Record, name: &str) -> PathBuf {
    Path::new(&job.place.address).join(name)
}

fn is_locked(lock: &Path) -> bool {
    File::open(lock)
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Backend for Local {
    fn place(&self, _: &str, unique: &str, compute: &Compute) -> Result<Place> {
        let folder =
            std::path::absolute(env::temp_dir())?.join(format!("{TEMPORARY_PREFIX}{unique}"));
        let launcher = launcher::command(&env::var(LAUNCHER_VARIABLE).unwrap_or_default(), compute);
        Ok(Place { launcher, ..Place::new(Kind::Local, folder.display().to_string(), 1) })
    }

    fn start(&self, job: &Record) -> Result<()> {
        let folder = &job.place.address;
        (DirBuilder::new().mode(0o700).create(folder))
            .map_err(|error| Error::new(format!("cannot make {folder}: {error}")))?;
        Owner::of_this_run()?.save(&file(job, "owner"))?;
        // The supervisor inherits the lock, so there is no moment at which the job looks dead.
        let lock = File::create(file(job, "lock"))?;
        lock.lock()?;
        let log = File::options().append(true).create(true).open(file(job, "log"))?;
        let mut supervisor = Command::new(crate::in_kernel::supervisor()?)
            .args(job.supervisor_args(&crate::in_kernel::program()?))
            .env(RUN_ID_VARIABLE, &job.run)
            .env(STORE_VARIABLE, &Run::current()?.store_address)
            .stdin(lock)
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()?;
        // Reap the supervisor, or a long-lived step would accumulate zombies.
        thread::Builder::new().spawn(move || supervisor.wait())?;
        Ok(())
    }

    fn watch(&self, job: &Record, logs: bool) -> Result<Box<dyn Watch>> {
        let log = logs.then(|| File::open(file(job, "log")).ok()).flatten().map(BufReader::new);
        Ok(Box::new(Tail { lock: file(job, "lock"), log, partial: Vec::new(), idle: false }))
    }

    fn log(&self, job: &Record, _: usize) -> Result<Vec<String>> {
        match fs::read(file(job, "log")) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            log => Ok(String::from_utf8_lossy(&log?).lines().map(String::from).collect()),
        }
    }

    fn remove(&self, job: &Record) -> Result<()> {
        // The write fails if the supervisor has already removed its directory.
        let _ = fs::write(file(job, "stop"), "");
        let asked = Instant::now();
        while is_locked(&file(job, "lock")) {
            if asked.elapsed() > STOP_TIMEOUT {
                return Err(Error::new(format!("the workers of job `{}` do not stop", job.name)));
            }
            thread::sleep(POLL);
        }
        self.leave(job, true);
        Ok(())
    }
}

impl HostBackend for Local {
    fn host_rank(&self, job: &Record) -> Result<HostRank> {
        Ok(HostRank { host: 0, rendezvous: Rendezvous::File(file(job, "rendezvous")) })
    }

    fn await_stop(&self, job: &Record) -> String {
        let owner = Owner::load(&file(job, "owner"));
        while owner.as_ref().is_ok_and(Owner::is_alive) {
            if file(job, "stop").exists() {
                return "it was deleted".into();
            }
            thread::sleep(4 * POLL);
        }
        RUN_ENDED.into()
    }

    fn leave(&self, job: &Record, _: bool) {
        // The address comes from the store, so remove only a directory that `place` could name.
        let folder = Path::new(&job.place.address);
        if folder
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(TEMPORARY_PREFIX))
        {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

struct Tail {
    lock: PathBuf,
    log: Option<BufReader<File>>,
    /// An incomplete last line.
    partial: Vec<u8>,
    idle: bool,
}

impl Watch for Tail {
    fn next(&mut self) -> Result<Update> {
        if self.idle {
            thread::sleep(POLL);
        }
        let host = match is_locked(&self.lock) {
            true => Host::Running,
            false => Host::Failed("was lost: the process that ran the workers has gone".into()),
        };
        let mut lines = Vec::new();
        while let Some(log) = self.log.as_mut().filter(|_| lines.len() < BATCH) {
            log.read_until(b'\n', &mut self.partial)?;
            let Some(line) = self.partial.strip_suffix(b"\n") else { break };
            lines.push((0, String::from_utf8_lossy(line).into_owned()));
            self.partial.clear();
        }
        self.idle = lines.len() < BATCH;
        Ok(Update { hosts: vec![host], mpi_worker_pods: Vec::new(), lines })
    }
}
