//! The agent's mode that a launcher starts. The process runs the worker of its rank, and reports
//! the worker's output and outcome to the job's supervisor.

use std::io::BufReader;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use kale_core::context::{RUN_ID_VARIABLE, STORE_VARIABLE};
use kale_core::files;
use kale_jobs::ending::{Ending, Report};
use kale_jobs::{Error, Jobs, Result};
use kale_plan::text::unprotect;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::link::{self, ConnectInfo, Down, Hello, Up};
use crate::supervisor::worker_processes::WorkerProcesses;
use crate::supervisor::{Event, TERMINATED, Workers};

pub(crate) const MODE: &str = "job-rank";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The variables in which torchrun, Open MPI, MPICH and Slurm put the rank and the number of ranks.
/// Launchers can be nested, so inner launchers are listed first.
pub(super) const VARIABLES: [[&str; 2]; 4] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

/// Exits successfully even if the worker fails. Otherwise the launcher would kill the other ranks
/// before they have reported.
pub(crate) fn main(arguments: &str) -> Result<()> {
    let connect_info = unprotect(arguments).and_then(|text| serde_json::from_str(&text).ok());
    let connect_info: ConnectInfo =
        connect_info.ok_or_else(|| Error::new("only a job can start a rank"))?;
    // A launcher passes few environment variables to another machine.
    let run = [(RUN_ID_VARIABLE, &connect_info.run), (STORE_VARIABLE, &connect_info.store)];
    if run.iter().any(|(name, value)| env::var(name).as_ref() != Ok(value)) {
        return Err(Command::new(env::current_exe()?)
            .args([MODE, arguments])
            .envs(run)
            .exec()
            .into());
    }
    env::set_current_dir(&connect_info.directory).map_err(|error| {
        let directory = connect_info.directory.display();
        Error::new(format!(
            "{} cannot use {directory}, which all machines must share: {error}",
            link::machine()
        ))
    })?;
    let number = |name| env::var(name).ok()?.parse().ok();
    let mut places = VARIABLES.iter().filter_map(|[rank, size]| number(rank).zip(number(size)));
    let (rank, size) = places.next().ok_or_else(|| {
        Error::new("the launcher has given this process no rank; use mpirun, srun or torchrun")
    })?;
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let job = Jobs::current()?.open(&connect_info.job)?;

    let up = connect(&connect_info)?;
    let port = TcpListener::bind("0.0.0.0:0")?.local_addr()?.port();
    let (token, attempt) = (job.record.token.clone(), connect_info.attempt);
    link::send(&up, &Hello { token, attempt, rank, size, machine: link::machine(), port })?;
    let mut down = BufReader::new(up.try_clone()?);
    let Some(Down::Start(worker_args)) = link::receive(&mut down) else { return Ok(()) };
    // One process per machine both fetches and stores the run's files, since only that process
    // knows which files it has fetched.
    let keeps_files = worker_args.local_rank == 0;
    if keeps_files {
        files::pull()?;
        link::send(&up, &Up::Ready)?;
    }

    let (sender, events) = mpsc::sync_channel(256);
    let worker_processes =
        WorkerProcesses::start(&job, &connect_info.program, [worker_args], &sender)?;
    let terminated =
        move || Event::Outside(Report::now(Ending::Interrupted { rank, cause: TERMINATED.into() }));
    let to_signal = sender.clone();
    thread::Builder::new()
        .spawn(move || signals.forever().next().map(|_| to_signal.send(terminated()).ok()))?;
    let last_word = thread::Builder::new().spawn(move || {
        let is_finished = matches!(link::receive(&mut down), Some(Down::Finish));
        let _ = sender.send(terminated());
        is_finished
    })?;
    let ending = relay(&worker_processes, events, &up);
    let has_succeeded = ending == Ending::Succeeded;
    let _ = link::send(&up, &Up::Ended(ending));
    if has_succeeded && last_word.join().unwrap_or(false) && keeps_files {
        files::push()?;
    }
    Ok(())
}

fn connect(connect_info: &ConnectInfo) -> Result<TcpStream> {
    let ConnectInfo { machine, addresses, port, .. } = connect_info;
    let names = match *machine == link::machine() {
        true => vec!["127.0.0.1"],
        false => addresses.iter().map(String::as_str).chain([&**machine]).collect(),
    };
    let mut failure = "its name does not resolve".to_owned();
    for address in names.into_iter().flat_map(|name| (name, *port).to_socket_addrs()).flatten() {
        match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
            Ok(link) => return Ok(link),
            Err(error) => failure = error.to_string(),
        }
    }
    let own = link::machine();
    Err(Error::new(format!(
        "{own} cannot reach port {port} of {machine}, which launched it: {failure}"
    )))
}

/// Forwards the worker's lines until the worker has ended, and returns its outcome.
fn relay(worker_processes: &WorkerProcesses, events: Receiver<Event>, up: &TcpStream) -> Ending {
    let mut interruption = None;
    loop {
        match events.recv().expect("the worker's thread sends its exit") {
            Event::Line(line) => drop(link::send(up, &Up::Line(line))),
            Event::Exited(_, ending) => return interruption.unwrap_or(ending),
            Event::Outside(report) => {
                interruption.get_or_insert(report.ending);
                worker_processes.kill();
            }
        }
    }
}
