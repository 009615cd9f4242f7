//! The ring over real loopback sockets, with a thread for each rank.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{fs, thread};

use kale_collective::{Communicator, Error, Membership, Reduction, Rendezvous, Ring, Values};

const PATIENT: Duration = Duration::from_secs(120);
const IMPATIENT: Duration = Duration::from_secs(4);

fn member(folder: &Path, rank: usize, size: usize) -> Membership {
    let rendezvous = Rendezvous::File(folder.join("address"));
    Membership {
        rank,
        size,
        rendezvous,
        token: "job".into(),
        join_timeout: PATIENT,
        timeout: PATIENT,
    }
}

fn on_threads<T: Send>(count: usize, body: impl Fn(&Path, usize) -> T + Sync) -> Vec<T> {
    let folder = tempfile::tempdir().unwrap();
    let (folder, body) = (folder.path(), &body);
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..count).map(|index| scope.spawn(move || body(folder, index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn on_ranks<T: Send>(size: usize, body: impl Fn(Ring) -> T + Sync) -> Vec<T> {
    on_threads(size, |folder, rank| body(Ring::join(&member(folder, rank, size)).unwrap()))
}

fn leader_address(folder: &Path) -> String {
    let deadline = Instant::now() + PATIENT;
    loop {
        match fs::read_to_string(folder.join("address")) {
            Ok(address) => return address,
            Err(error) => assert!(Instant::now() < deadline, "{error}"),
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn sum_of_ranks(member: &Membership) -> f64 {
    let mut value = [member.rank as f64];
    Ring::join(member)
        .unwrap()
        .all_reduce("rank", Values::F64(&mut value), Reduction::Sum)
        .unwrap();
    value[0]
}

#[test]
fn every_operation_works_on_any_number_of_ranks() {
    for size in (1..=8).chain([32]) {
        on_ranks(size, |mut ring| {
            let (rank, count) = (ring.rank() as f32, size as f32);
            for length in [0, 1, size + 1, 1000] {
                for (reduction, scale, offset) in [
                    (Reduction::Sum, count, count * (count - 1.0) / 2.0),
                    (Reduction::Mean, 1.0, (count - 1.0) / 2.0),
                    (Reduction::Min, 1.0, 0.0),
                    (Reduction::Max, 1.0, count - 1.0),
                ] {
                    let mut values: Vec<f32> =
                        (0..length).map(|index| index as f32 + rank).collect();
                    ring.all_reduce("x", Values::F32(&mut values), reduction).unwrap();
                    assert_eq!(
                        values,
                        (0..length).map(|index| index as f32 * scale + offset).collect::<Vec<_>>()
                    );
                }
            }
            for root in [0, size / 2, size - 1] {
                let mut bytes = [ring.rank() as u8; 5];
                ring.broadcast("x", &mut bytes, root).unwrap();
                assert_eq!(bytes, [root as u8; 5]);
            }
            let gathered = ring.all_gather("x", &vec![ring.rank() as u8; ring.rank()]).unwrap();
            assert_eq!(gathered, (0..size).map(|rank| vec![rank as u8; rank]).collect::<Vec<_>>());
            ring.barrier().unwrap();
        });
    }
}

#[test]
fn data_larger_than_the_socket_buffers_gives_the_same_bits_everywhere() {
    // The parts differ in length, and one part just spills into an extra chunk.
    const LENGTH: usize = 3 * (1 << 20) + 1;
    let value = |rank: usize, index: usize| 0.1 * (rank + 1) as f32 + 1e-3 * (index % 977) as f32;
    let results = on_ranks(3, |mut ring| {
        let mut values: Vec<f32> = (0..LENGTH).map(|index| value(ring.rank(), index)).collect();
        ring.all_reduce("x", Values::F32(&mut values), Reduction::Sum).unwrap();
        let mut bytes = vec![ring.rank() as u8; LENGTH];
        ring.broadcast("x", &mut bytes, 1).unwrap();
        assert!(bytes == vec![1; LENGTH]);
        values
    });
    assert!(results.iter().all(|values| values == &results[0]));
    for (index, sum) in results[0].iter().enumerate() {
        assert!(
            (sum - value(0, index) - value(1, index) - value(2, index)).abs() < 1e-5,
            "at {index}"
        );
    }
}

#[test]
fn nan_on_one_rank_is_not_hidden() {
    on_ranks(3, |mut ring| {
        for reduction in [Reduction::Min, Reduction::Max] {
            let mut values = [if ring.rank() == 1 { f64::NAN } else { 1.0 }; 3];
            ring.all_reduce("x", Values::F64(&mut values), reduction).unwrap();
            assert!(values.iter().all(|value| value.is_nan()));
        }
    });
}

#[test]
fn different_calls_are_an_error_that_names_the_ranks() {
    on_ranks(3, |mut ring| {
        let error = match ring.rank() {
            1 => ring.barrier(),
            rank => ring.all_reduce("x", Values::F32(&mut vec![0.0; 3 + rank]), Reduction::Sum),
        };
        assert_eq!(
            error.clone().unwrap_err().to_string(),
            "every rank must make the same collective calls in the same order, but \
             rank 0 called all_reduce(Sum) of x (3 × f32), and rank 2 called all_reduce(Sum) of x (5 × f32), and \
             rank 1 called barrier"
        );
        assert_eq!(ring.barrier(), error);
    });
}

#[test]
fn a_root_that_does_not_exist_is_refused() {
    on_ranks(2, |mut ring| {
        assert_eq!(ring.broadcast("x", &mut [0], 2), Err(Error::NoSuchRank { rank: 2, size: 2 }))
    });
}

#[test]
fn a_dead_rank_is_named_by_all() {
    for dead in [0, 2] {
        on_ranks(4, |mut ring| {
            if ring.rank() != dead {
                assert_eq!(ring.barrier(), Err(Error::Gone { rank: dead, call: "barrier".into() }));
            }
        });
    }
}

#[test]
fn a_stalled_rank_is_named_by_all() {
    on_threads(2, |_, case| {
        let (stalled, done) = (2 * case, Barrier::new(4));
        let results = on_threads(4, |folder, rank| {
            let mut ring =
                Ring::join(&Membership { timeout: IMPATIENT, ..member(folder, rank, 4) });
            let result = ring.as_mut().ok().filter(|_| rank != stalled).map(Ring::barrier);
            done.wait();
            result
        });
        let expected = Err(Error::Stalled {
            ranks: vec![stalled],
            call: "barrier".into(),
            timeout: IMPATIENT,
        });
        assert_eq!(results.into_iter().flatten().collect::<Vec<_>>(), vec![expected; 3]);
    });
}

#[test]
fn ranks_that_never_come_are_named() {
    for error in on_threads(2, |folder, rank| {
        Ring::join(&Membership { join_timeout: IMPATIENT, ..member(folder, rank, 4) })
            .err()
            .unwrap()
            .to_string()
    }) {
        assert!(error.contains("ranks 2, 3 did not come within 4s"), "{error}");
    }
}

#[test]
fn ranks_that_disagree_on_the_size_are_told() {
    for error in on_threads(2, |folder, rank| {
        Ring::join(&member(folder, rank, 2 + rank)).err().unwrap().to_string()
    }) {
        assert!(error.contains("rank 1 counts 3 workers, and rank 0 counts 2"), "{error}");
    }
}

#[test]
fn a_rank_keeps_trying_until_rank_0_is_there() {
    // Another listener has the port at first, as when a name still points at an old pod.
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let rendezvous = Rendezvous::Address(squatter.local_addr().unwrap().to_string());
    let member =
        |rank| Membership { rendezvous: rendezvous.clone(), ..member(Path::new(""), rank, 2) };
    thread::scope(|scope| {
        let early = scope.spawn(|| sum_of_ranks(&member(1)));
        drop(squatter.accept().unwrap());
        drop(squatter);
        assert_eq!([sum_of_ranks(&member(0)), early.join().unwrap()], [1.0, 1.0]);
    });
}

#[test]
fn stray_connections_neither_join_nor_disturb() {
    let sums = on_threads(2, |folder, rank| {
        let mut strays = Vec::new();
        if rank == 1 {
            let address = leader_address(folder);
            for greeting in
                [&b""[..], b"GET / HTTP/1.1\r\n\r\n", b"{\"protocol\":", &vec![b'x'; 2 << 20]]
            {
                let mut stray = TcpStream::connect(&address).unwrap();
                // Rank 0 closes the connection that sends the oversized greeting.
                let _ = stray.write_all(greeting);
                strays.push(stray);
            }
            let join_timeout = Duration::from_millis(200);
            let other_job =
                Membership { token: "other".into(), join_timeout, ..member(folder, 1, 2) };
            let error = Ring::join(&other_job).err().unwrap().to_string();
            assert!(error.contains("did not admit rank 1"), "{error}");
        }
        sum_of_ranks(&member(folder, rank, 2))
    });
    assert_eq!(sums, [1.0, 1.0]);
}
