//! The rendezvous: how the ranks find each other, given only the address of rank 0.
//!
//! Each rank connects to rank 0 and sends its own listening address. Once all ranks have connected,
//! rank 0 sends each rank the address of the next. A connection that does not start with the job's
//! token is dropped, and blocks no rank.

mod acceptor;

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ExponentialBuilder};
pub use kale_core::job::Rendezvous;
use serde::{Deserialize, Serialize};

use self::acceptor::Acceptor;
use crate::control::Control;
use crate::error::name_ranks;
use crate::links::{Link, Links};
use crate::precheck::Role;
use crate::slots::{Offer, Slots};
use crate::{Error, Result};

/// The name of the call in rendezvous errors.
pub(crate) const CALL: &str = "the rendezvous";
const PROTOCOL: u32 = 2;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The parameters with which one worker joins a group.
#[derive(Clone)]
pub struct Membership {
    /// This worker's number, from 0.
    pub rank: usize,
    pub size: usize,
    pub rendezvous: Rendezvous,
    /// The same on all ranks, and different for each job. The token keeps out unrelated
    /// connections, and is sent unencrypted.
    pub token: String,
    /// How long to wait for the others to start.
    pub join_timeout: Duration,
    /// How long to wait for another rank in a collective operation.
    pub timeout: Duration,
}

/// The first message on every connection.
#[derive(Serialize, Deserialize)]
struct Hello {
    protocol: u32,
    token: String,
    rank: usize,
    size: usize,
    /// Where the sender listens. Absent on a link of the ring.
    address: Option<SocketAddr>,
    /// The offer of shared memory, on a link within one machine. The receiver replies whether it
    /// has accepted the offer.
    slots: Option<Offer>,
}

/// Rank 0's reply: the address of the next rank, or `None` if the next rank is rank 0.
type Welcome = Result<Option<SocketAddr>>;

/// Connects a group of two or more.
pub(crate) fn meet(member: &Membership) -> Result<(Role, Links)> {
    let (role, mut acceptor, next) = if member.rank == 0 { lead(member)? } else { follow(member)? };
    let deadline = Instant::now() + member.timeout;
    let (next_rank, previous_rank) =
        ((member.rank + 1) % member.size, (member.rank + member.size - 1) % member.size);
    let unreachable =
        || because(format!("rank {} cannot reach rank {next_rank} at {next}", member.rank));
    let (mut to_next, offered) = retry(deadline, || {
        let stream = TcpStream::connect_timeout(&next, CONNECT_TIMEOUT)?;
        let is_near = stream.local_addr()?.ip() == next.ip();
        let (slots, offer) = is_near.then(Slots::offer).and_then(io::Result::ok).unzip();
        let mut link = Control::new(stream)?;
        link.send(&Hello { slots: offer, ..member.hello(None) }, deadline)?;
        Ok((link, slots))
    })
    .map_err(unreachable())?;
    let absent = because(format!("rank {previous_rank} did not connect to rank {}", member.rank));
    let from_previous = admit_link(member, &mut acceptor, previous_rank, deadline)
        .map_err(gone_or(previous_rank, absent))?;
    let is_taken: bool = to_next.receive(deadline).map_err(gone_or(next_rank, unreachable()))?;
    let to_next = Link { stream: to_next.into_stream(), slots: offered.filter(|_| is_taken) };
    Ok((role, Links::new(to_next, from_previous, member.timeout)))
}

fn admit_link(
    member: &Membership,
    acceptor: &mut Acceptor,
    rank: usize,
    deadline: Instant,
) -> io::Result<Link> {
    loop {
        let (hello, mut link) = acceptor.admit(&member.token, deadline)?;
        if hello.rank == rank && hello.address.is_none() {
            let slots = hello.slots.and_then(Slots::accept);
            link.send(&slots.is_some(), deadline)?;
            return Ok(Link { stream: link.into_stream(), slots });
        }
    }
}

fn lead(member: &Membership) -> Result<(Role, Acceptor, SocketAddr)> {
    let mut acceptor = listen(&member.rendezvous)
        .and_then(Acceptor::new)
        .map_err(because("rank 0 cannot listen".into()))?;
    let mut connected: Vec<Option<(Control, SocketAddr)>> =
        (1..member.size).map(|_| None).collect();
    if let Err(error) = gather(member, &mut acceptor, &mut connected) {
        for (control, _) in connected.iter_mut().flatten() {
            welcome(control, Err(error.clone()));
        }
        return Err(error);
    }
    let (mut followers, addresses): (Vec<_>, Vec<_>) = connected.into_iter().flatten().unzip();
    for (index, follower) in followers.iter_mut().enumerate() {
        welcome(follower, Ok(addresses.get(index + 1).copied()));
    }
    Ok((Role::Leader(followers), acceptor, addresses[0]))
}

/// Fills `connected`, in which index 0 is rank 1.
fn gather(
    member: &Membership,
    acceptor: &mut Acceptor,
    connected: &mut [Option<(Control, SocketAddr)>],
) -> Result<()> {
    let deadline = Instant::now() + member.join_timeout;
    loop {
        let missing: Vec<usize> =
            (1..member.size).filter(|rank| connected[rank - 1].is_none()).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let (hello, mut control) = acceptor.admit(&member.token, deadline).map_err(because(
            format!("{} did not come within {:?}", name_ranks(&missing), member.join_timeout),
        ))?;
        let Some(address) = hello.address else { continue };
        let rank = hello.rank;
        let problem = if hello.protocol != PROTOCOL {
            format!("rank {rank} was built with another version of kale-rs than rank 0")
        } else if hello.size != member.size || !(1..member.size).contains(&rank) {
            format!("rank {rank} counts {} workers, and rank 0 counts {}", hello.size, member.size)
        } else if connected[rank - 1]
            .as_mut()
            .is_some_and(|(earlier, _)| earlier.try_receive::<()>().is_ok())
        {
            format!("two workers claim rank {rank}")
        } else {
            // A rank whose earlier connection has closed was restarted, and rejoins.
            connected[rank - 1] = Some((control, address));
            continue;
        };
        welcome(&mut control, Err(Error::Rendezvous(problem.clone())));
        return Err(Error::Rendezvous(problem));
    }
}

fn welcome(follower: &mut Control, welcome: Welcome) {
    // A rank that has exited is reported later, when its ring link is set up.
    let _ = follower.send(&welcome, Instant::now() + CONNECT_TIMEOUT);
}

fn follow(member: &Membership) -> Result<(Role, Acceptor, SocketAddr)> {
    let deadline = Instant::now() + member.join_timeout;
    let (leader, acceptor, next) = retry(deadline, || {
        let stream = connect(&member.rendezvous)?;
        let leader_address = stream.peer_addr()?;
        // The interface that reaches rank 0 is the one by which the other ranks reach this one.
        let listener = TcpListener::bind((stream.local_addr()?.ip(), 0))?;
        let mut leader = Control::new(stream)?;
        leader.send(&member.hello(Some(listener.local_addr()?)), deadline)?;
        // Rank 0 started waiting earlier, so its list of missing ranks arrives before this timeout.
        let welcome: Welcome =
            leader.receive(Instant::now() + member.join_timeout + CONNECT_TIMEOUT)?;
        Ok((leader, Acceptor::new(listener)?, welcome.map(|next| next.unwrap_or(leader_address))))
    })
    .map_err(because(format!(
        "rank 0 ({}) did not admit rank {} within {:?}",
        describe(&member.rendezvous),
        member.rank,
        member.join_timeout
    )))?;
    Ok((Role::Follower(leader), acceptor, next?))
}

impl Membership {
    fn hello(&self, address: Option<SocketAddr>) -> Hello {
        Hello {
            protocol: PROTOCOL,
            token: self.token.clone(),
            rank: self.rank,
            size: self.size,
            address,
            slots: None,
        }
    }

    /// A member of a group that meets through the file `address` in `folder`.
    #[cfg(test)]
    pub(crate) fn for_test(folder: &std::path::Path, rank: usize, size: usize) -> Membership {
        let rendezvous = Rendezvous::File(folder.join("address"));
        let timeout = Duration::from_secs(120);
        Membership { rank, size, rendezvous, token: "job".into(), join_timeout: timeout, timeout }
    }
}

fn listen(rendezvous: &Rendezvous) -> io::Result<TcpListener> {
    match rendezvous {
        Rendezvous::File(path) => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let partial = path.with_added_extension("partial");
            fs::write(&partial, listener.local_addr()?.to_string())?;
            fs::rename(partial, path)?;
            Ok(listener)
        }
        Rendezvous::Address(address)
            if address.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback()) =>
        {
            TcpListener::bind(address)
        }
        // A pod's own name may not resolve yet. The IPv6 wildcard address also accepts IPv4.
        Rendezvous::Address(address) => {
            let port = address.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
            let port = port.ok_or_else(|| io::Error::other(format!("`{address}` has no port")))?;
            TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
                .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
        }
    }
}

fn connect(rendezvous: &Rendezvous) -> io::Result<TcpStream> {
    let addresses = match rendezvous {
        Rendezvous::File(path) => fs::read_to_string(path)?.to_socket_addrs()?,
        Rendezvous::Address(address) => address.to_socket_addrs()?,
    };
    let mut failure = ErrorKind::AddrNotAvailable.into();
    for address in addresses {
        match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn describe(rendezvous: &Rendezvous) -> String {
    match rendezvous {
        Rendezvous::File(path) => format!("at the address in {}", path.display()),
        Rendezvous::Address(address) => format!("at {address}"),
    }
}

/// Repeats `attempt`, with growing pauses, until it succeeds or the deadline passes.
fn retry<T>(deadline: Instant, attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(1)).with_factor(1.5);
    let backoff = backoff.with_max_delay(LONGEST_PAUSE).without_max_times();
    attempt.retry(backoff).when(|_| Instant::now() < deadline).call()
}

fn because(problem: String) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Rendezvous(format!("{problem}: {cause}"))
}

/// Maps a closed link to `Error::Gone`, so that the failure is attributed to `rank`, which has
/// exited, and not to this rank.
fn gone_or(rank: usize, other: impl FnOnce(io::Error) -> Error) -> impl FnOnce(io::Error) -> Error {
    move |cause| match cause.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            Error::Gone { rank, call: CALL.into() }
        }
        _ => other(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_ends_before_it_answers_its_link_is_to_blame() {
        let folder = tempfile::tempdir().unwrap();
        let member = |rank| Membership::for_test(folder.path(), rank, 2);
        // The link is reset if its hello is unread, and closed otherwise.
        for reads_hello in [false, true] {
            let error = std::thread::scope(|scope| {
                let survivor = scope.spawn(|| meet(&member(0)).err());
                let victim = member(1);
                let deadline = Instant::now() + victim.timeout;
                let (_leader, mut acceptor, next) = follow(&victim).unwrap();
                let mut link = Control::new(TcpStream::connect(next).unwrap()).unwrap();
                link.send(&victim.hello(None), deadline).unwrap();
                // Rank 0 answers only after it has sent its own hello.
                link.receive::<bool>(deadline).unwrap();
                if reads_hello {
                    acceptor.admit(&victim.token, deadline).unwrap();
                }
                drop(acceptor);
                survivor.join().unwrap()
            });
            assert_eq!(error, Some(Error::Gone { rank: 1, call: CALL.into() }));
            fs::remove_file(folder.path().join("address")).unwrap();
        }
    }
}
