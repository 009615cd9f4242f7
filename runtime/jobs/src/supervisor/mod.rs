//! The program's mode in which it is one host of a job: it runs that host's workers, keeps their
//! log, and reports how they ended.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{env, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::crew::Crew;
use crate::backend::{INTERRUPTED, Seat};
use crate::ending::{Ending, Report, now};
use crate::folder::Blob;
use crate::{Error, Handle, Jobs, Result, log};

mod crew;

/// How long the workers may go on after one has lost a peer, so that the culprit can show itself.
const GRACE: Duration = Duration::from_secs(5);
/// How long a pipe is read in silence after its worker has ended. A daemon may hold it for ever.
const DRAIN: Duration = Duration::from_secs(2);
const TERMINATED: &str = "was terminated from outside: evicted, preempted or deleted";

enum Event {
    Line(String),
    /// A worker's pipe has closed.
    Closed,
    /// The worker with this rank has ended.
    Exited(usize, Ending),
    /// Something other than a worker ends the host.
    Outside(Report),
}

pub(crate) fn main(args: &[String]) -> ExitCode {
    match supervise(args) {
        Ok(Ending::Succeeded) => ExitCode::SUCCESS,
        Ok(Ending::Failed { .. }) => ExitCode::FAILURE,
        Ok(_) => ExitCode::from(INTERRUPTED),
        Err(error) => crate::run::exit_code(Err(error)),
    }
}

fn supervise(args: &[String]) -> Result<Ending> {
    let [id] = args else { return Err(Error::new("only a job can start its host")) };
    let signals = Signals::new([SIGTERM, SIGINT])?;
    let job = Jobs::current()?.open(id)?;
    let backend = job.backend()?;
    let seat = backend.seat(&job.record)?;

    // An operator replaces a pod that has vanished, but its peers cannot take the new one in.
    if let Some(Report { ending, .. }) = job.folder.read(Blob::Report(seat.host))? {
        return Ok(ending);
    }
    let report = if job.folder.has(Blob::Seated(seat.host))? {
        let rank = job.record.ranks(seat.host).start;
        Report::now(Ending::Failed { rank, cause: TERMINATED.into() })
    } else {
        job.folder.mark(Blob::Seated(seat.host))?;
        run_workers(&job, &seat, signals)?
    };
    job.folder.write(Blob::Report(seat.host), &report)?;
    backend.leave(&job.record, matches!(report.ending, Ending::Stopped(_)));
    Ok(report.ending)
}

fn run_workers(job: &Handle, seat: &Seat, signals: Signals) -> Result<Report> {
    // The bound holds back a worker that prints faster than its lines can be written.
    let (sender, events) = mpsc::sync_channel(256);
    listen_outside(job, seat, signals, &sender)?;
    let mut spool = Spool::new(&job.record.token, seat.host)?;
    kale_core::files::pull()?;
    let mut crew = Crew::start(job, seat, &sender)?;
    let mut report = attend(&mut crew, &events, &mut spool)?;
    if report.ending == Ending::Succeeded && seat.host == 0 && !job.folder.has(Blob::Result)? {
        let cause = "exited before its function had returned".into();
        report.ending = Ending::Failed { rank: 0, cause };
    }
    if report.ending == Ending::Succeeded {
        kale_core::files::push()?;
    }
    job.folder.fill(Blob::Log(seat.host), &mut |out| spool.copy_to(out))?;
    Ok(report)
}

fn listen_outside(
    job: &Handle,
    seat: &Seat,
    mut signals: Signals,
    sender: &SyncSender<Event>,
) -> Result<()> {
    let listen = |wait: Box<dyn FnOnce() -> Ending + Send>| {
        let sender = sender.clone();
        thread::Builder::new().spawn(move || sender.send(Event::Outside(Report::now(wait()))).ok())
    };
    let rank = job.record.ranks(seat.host).start;
    listen(Box::new(move || {
        signals.forever().next();
        Ending::Interrupted { rank, cause: TERMINATED.into() }
    }))?;
    let (backend, record) = (job.backend()?.clone(), job.record.clone());
    listen(Box::new(move || Ending::Stopped(backend.await_stop(&record))))?;
    Ok(())
}

/// Takes the workers' lines until all have ended, and ends them all once one has failed.
fn attend(crew: &mut Crew, events: &Receiver<Event>, spool: &mut Spool) -> io::Result<Report> {
    let mut open_pipes = crew.running();
    let (mut report, mut killed) = (None::<Report>, false);
    let (mut kill_at, mut last_exit) = (None, Instant::now());
    while crew.running() > 0 || (open_pipes > 0 && last_exit.elapsed() < 10 * DRAIN) {
        match events.recv_timeout(DRAIN) {
            Ok(Event::Line(line)) => spool.add(&line)?,
            Ok(Event::Closed) => open_pipes -= 1,
            Ok(Event::Exited(rank, ending)) => {
                crew.note_exit(rank);
                last_exit = Instant::now();
                let grace = match ending {
                    Ending::Failed { .. } if !killed => Duration::ZERO,
                    Ending::Interrupted { .. } if report.is_none() => GRACE,
                    _ => continue,
                };
                (report, kill_at) = (Some(Report::now(ending)), Some(last_exit + grace));
            }
            Ok(Event::Outside(outside)) if crew.running() > 0 => {
                report.get_or_insert(outside);
                kill_at = Some(Instant::now());
            }
            Err(RecvTimeoutError::Timeout) if crew.running() == 0 => break,
            Ok(Event::Outside(_)) | Err(_) => {}
        }
        if !killed && kill_at.is_some_and(|time| time <= Instant::now()) {
            crew.kill();
            killed = true;
        }
    }
    Ok(report.unwrap_or_else(|| Report::now(Ending::Succeeded)))
}

/// The host's log until it goes to the store, in a file that has no name.
struct Spool(BufWriter<File>);

impl Spool {
    fn new(token: &str, host: usize) -> io::Result<Spool> {
        let name = format!("kale-log-{:08x}-{host}", crc32fast::hash(token.as_bytes()));
        let path = env::temp_dir().join(name);
        let file = File::create_new(&path).map_err(|error| {
            io::Error::other(format!("cannot keep the log in {}: {error}", path.display()))
        })?;
        fs::remove_file(path)?;
        let mut file = BufWriter::new(file);
        log::write_header(&mut file)?;
        Ok(Spool(file))
    }

    /// Keeps a line, and prints it for the backend to pass on.
    fn add(&mut self, line: &str) -> io::Result<()> {
        log::write_line(&mut self.0, now(), line)?;
        io::stdout().write_all(format!("{line}\n").as_bytes())
    }

    fn copy_to(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.0.rewind()?;
        io::copy(self.0.get_mut(), out).map(drop)
    }
}
