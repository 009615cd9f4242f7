//! Waiting for every rank to connect, and sending each rank its [`WorkerArgs`].

use std::io::BufReader;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use kale_jobs::Rendezvous;
use kale_jobs::backend::Record;
use kale_jobs::worker::WorkerArgs;

use super::POLL;
use super::link::{self, Down, Hello, Up};
use super::process::Launcher;

/// How long a connection may take to send its [`Hello`].
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

/// A rank that will not start, and why.
pub(super) type MissingRank = (usize, String);
type Connection = (Hello, BufReader<TcpStream>);

/// Returns the ranks' connections once all workers have been started. A launcher may be queued, so
/// this function waits for as long as the launcher runs.
pub(super) fn call(
    acceptor: &TcpListener,
    job: &Record,
    attempt: usize,
    launcher: &mut Launcher,
    is_killed: &dyn Fn() -> bool,
) -> Result<Vec<BufReader<TcpStream>>, MissingRank> {
    let mut connected = Vec::from_iter((0..job.workers).map(|_| None::<Connection>));
    while let Some(missing) = connected.iter().position(Option::is_none) {
        let Ok((link, _)) = acceptor.accept() else {
            match launcher.ended() {
                _ if is_killed() => return Err((missing, "the job was ended".into())),
                Some(ended) => {
                    return Err((missing, ended.err().unwrap_or("its launcher has ended".into())));
                }
                None => thread::sleep(POLL),
            }
            continue;
        };
        let is_own = |(hello, _): &Connection| hello.token == job.token && hello.attempt == attempt;
        let Some(connection @ (Hello { rank, size, .. }, _)) = read_hello(link).filter(is_own)
        else {
            continue;
        };
        if size != job.workers {
            let why = format!("its launcher starts {size} ranks for {} workers", job.workers);
            return Err((missing, format!("{why}; put {{workers}} in the `launcher` setting")));
        }
        match connected.get_mut(rank) {
            Some(place @ None) => *place = Some(connection),
            _ => return Err((missing, format!("two processes claim rank {rank}"))),
        }
    }
    let mut connected = Vec::from_iter(connected.into_iter().flatten());
    let all_args = all_args(job, attempt, &connected);
    // The first rank of each machine fetches the run's files, which the others need too.
    for are_first in [true, false] {
        let turn =
            || all_args.iter().filter(|worker_args| (worker_args.local_rank == 0) == are_first);
        for args in turn() {
            let _ = link::send(connected[args.rank].1.get_ref(), &Down::Start(args.clone()));
        }
        for &WorkerArgs { rank, .. } in turn().filter(|_| are_first) {
            let Some(Up::Ready) = link::receive(&mut connected[rank].1) else {
                return Err((rank, "its process has gone".into()));
            };
        }
    }
    Ok(connected.into_iter().map(|(_, link)| link).collect())
}

fn read_hello(link: TcpStream) -> Option<Connection> {
    link.set_nonblocking(false).and(link.set_read_timeout(Some(HELLO_TIMEOUT))).ok()?;
    let mut link = BufReader::new(link);
    let hello = link::receive(&mut link)?;
    link.get_ref().set_read_timeout(None).ok()?;
    Some((hello, link))
}

fn all_args(job: &Record, attempt: usize, connected: &[Connection]) -> Vec<WorkerArgs> {
    let rendezvous = Rendezvous::Address(
        SocketAddr::new(address_of_rank_0(connected), connected[0].0.port).to_string(),
    );
    let worker_args = |(hello, _): &Connection| {
        let neighbours = connected.iter().filter(|(other, _)| other.machine == hello.machine);
        WorkerArgs {
            job: job.id.clone(),
            rank: hello.rank,
            local_rank: neighbours.clone().filter(|(other, _)| other.rank < hello.rank).count(),
            local_size: neighbours.count(),
            attempt,
            rendezvous: rendezvous.clone(),
        }
    };
    connected.iter().map(worker_args).collect()
}

/// Uses an IP address, since some pods have no DNS name. If rank 0 is on this machine, the result
/// is the address at which the other ranks reached this machine.
fn address_of_rank_0(connected: &[Connection]) -> IpAddr {
    let links = || connected.iter().map(|(_, link)| link.get_ref());
    let addresses =
        links().take(1).map(TcpStream::peer_addr).chain(links().map(TcpStream::local_addr));
    let mut addresses = addresses.flatten().map(|address| address.ip().to_canonical());
    addresses.find(|address| !address.is_loopback()).unwrap_or([127, 0, 0, 1].into())
}
