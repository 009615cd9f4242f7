//! Workers that a launcher starts: `mpirun`, `srun` or `torchrun`.
//!
//! The supervisor runs the launcher, which runs the agent once for each [`rank`]. Every rank
//! connects to the supervisor, receives its worker's arguments, and sends back the worker's lines
//! and outcome. The supervisor then handles these workers like workers that it started itself.

mod handshake;
mod link;
mod process;
pub(crate) mod rank;

use std::collections::BTreeSet;
use std::env;
use std::io::BufReader;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kale_core::context::Run;
use kale_jobs::backend::Record;
use kale_jobs::ending::Ending;
use kale_jobs::{Handle, Result};
use kale_plan::text::protect;

use self::link::{ConnectInfo, Down, Up};
use self::process::Launcher;
use super::{Event, Workers};

const POLL: Duration = Duration::from_millis(20);
/// How long ranks may take to send their last lines once they, or their launcher, have to end.
const EXIT_GRACE: Duration = Duration::from_secs(5);
const LOST: &str = "was lost with its pod or machine: evicted, preempted, deleted or out of memory";

pub(super) struct Launched {
    running: BTreeSet<usize>,
    is_killed: Arc<AtomicBool>,
    /// The thread returns the launcher and the ranks' connections once all ranks have ended.
    monitor_thread: JoinHandle<(Launcher, Vec<TcpStream>)>,
}

impl Launched {
    pub fn start(
        job: &Handle,
        program: &Path,
        attempt: usize,
        events: &SyncSender<Event>,
    ) -> Result<Launched> {
        // The IPv6 wildcard address also accepts IPv4 connections.
        let acceptor = TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
        acceptor.set_nonblocking(true)?;
        let machine = link::machine();
        let addresses = (&*machine, 0).to_socket_addrs().into_iter().flatten().map(|at| at.ip());
        let connect_info = ConnectInfo {
            run: job.record.run.clone(),
            store: Run::current()?.store_address.clone(),
            job: job.record.id.clone(),
            attempt,
            program: program.into(),
            directory: env::current_dir()?,
            addresses: addresses.filter(|ip| !ip.is_loopback()).map(|ip| ip.to_string()).collect(),
            machine,
            port: acceptor.local_addr()?.port(),
        };
        let connect_info = serde_json::to_string(&connect_info).map_err(std::io::Error::from)?;
        let mut launcher = Launcher::start(&job.record.place.launcher, &protect(&connect_info))?;

        let is_killed = Arc::<AtomicBool>::default();
        let (record, flag, events) = (job.record.clone(), is_killed.clone(), events.clone());
        let monitor_thread = thread::Builder::new().spawn(move || {
            let is_killed = || flag.load(Ordering::SeqCst);
            let links =
                match handshake::call(&acceptor, &record, attempt, &mut launcher, &is_killed) {
                    Ok(links) => listen(links, &mut launcher, &is_killed, &events),
                    Err(missing) => {
                        fail_to_start(&record, missing, &mut launcher, &events);
                        Vec::new()
                    }
                };
            (launcher, links)
        })?;
        Ok(Launched { running: (0..job.record.workers).collect(), is_killed, monitor_thread })
    }
}

impl Workers for Launched {
    fn running(&self) -> usize {
        self.running.len()
    }

    fn note_exit(&mut self, rank: usize) {
        self.running.remove(&rank);
    }

    fn kill(&self) {
        self.is_killed.store(true, Ordering::SeqCst);
    }

    fn finish(self: Box<Self>, has_succeeded: bool) -> Result<(), String> {
        let (mut launcher, links) =
            self.monitor_thread.join().map_err(|_| "its supervisor panicked")?;
        for link in &links {
            if has_succeeded {
                let _ = link::send(link, &Down::Finish);
            }
            let _ = link.shutdown(Shutdown::Write);
        }
        // The ranks now store the files that their workers have written, however long that takes.
        match launcher.end(if has_succeeded { Duration::MAX } else { EXIT_GRACE }) {
            Err(how) if has_succeeded => {
                Err(format!("{how}: {}", launcher.last_lines().join("\n")))
            }
            _ => Ok(()),
        }
    }
}

/// Forwards the ranks' messages until all ranks have ended, and returns their connections.
fn listen(
    links: Vec<BufReader<TcpStream>>,
    launcher: &mut Launcher,
    is_killed: &dyn Fn() -> bool,
    events: &SyncSender<Event>,
) -> Vec<TcpStream> {
    let ends = Vec::from_iter(links.iter().filter_map(|link| link.get_ref().try_clone().ok()));
    thread::scope(|scope| {
        let readers = links.into_iter().enumerate();
        let readers = Vec::from_iter(
            readers.map(|(rank, link)| scope.spawn(move || handle_message(rank, link, events))),
        );
        let mut ending_since = None::<Instant>;
        while !readers.iter().all(|reader| reader.is_finished()) {
            if (launcher.ended().is_some() || is_killed()) && ending_since.is_none() {
                ending_since = Some(Instant::now());
                ends.iter().for_each(|link| drop(link.shutdown(Shutdown::Write)));
            }
            // A machine that is lost never closes its connection.
            if ending_since.is_some_and(|since| since.elapsed() > EXIT_GRACE) {
                ends.iter().for_each(|link| drop(link.shutdown(Shutdown::Both)));
            }
            thread::sleep(POLL);
        }
    });
    ends
}

fn handle_message(rank: usize, mut link: BufReader<TcpStream>, events: &SyncSender<Event>) {
    let ending = loop {
        match link::receive(&mut link) {
            Some(Up::Line(line)) => drop(events.send(Event::Line(line))),
            Some(Up::Ended(ending)) => break ending,
            Some(Up::Ready) | None => break Ending::Failed { rank, cause: LOST.into() },
        }
    };
    let _ = events.send(Event::Exited(rank, ending));
}

/// Reports every rank as failed. The launcher's output is the only explanation of a failed start,
/// so it is shown only in this case.
fn fail_to_start(
    job: &Record,
    (culprit, why): handshake::MissingRank,
    launcher: &mut Launcher,
    events: &SyncSender<Event>,
) {
    let _ = launcher.end(Duration::ZERO);
    launcher.last_lines().into_iter().for_each(|line| drop(events.send(Event::Line(line))));
    let others = (0..job.workers).filter(|rank| *rank != culprit);
    for rank in [culprit].into_iter().chain(others) {
        let ending = Ending::Failed { rank, cause: format!("was not started: {why}") };
        let _ = events.send(Event::Exited(rank, ending));
    }
}
