use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use kale_collective::{Communicator, Membership, Reduction, Rendezvous, Ring, Values};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{cases, mutate};

fn member(folder: &TempDir, rank: usize, timeout: Duration) -> Membership {
    let rendezvous = Rendezvous::File(folder.path().join("address"));
    Membership { rank, size: 2, rendezvous, token: "job".into(), join_timeout: timeout, timeout }
}

fn connect_to_leader(folder: &TempDir) -> std::io::Result<TcpStream> {
    loop {
        match fs::read_to_string(folder.path().join("address")) {
            Ok(address) => return TcpStream::connect(address),
            Err(_) => thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// A damaged `message` that names no address but `own`, so that no rank connects elsewhere.
fn damage(rng: &mut Rng, message: &Value, own: &str) -> Vec<u8> {
    let tokens = ["0", "1", "2", "-1", "18446744073709551615", "null", "[", "{", "\"", "\n"];
    loop {
        let bytes = mutate(rng, format!("{message}\n").as_bytes(), &tokens);
        let is_foreign = |text: &str| text != own && text.parse::<std::net::SocketAddr>().is_ok();
        if !String::from_utf8_lossy(&bytes).split('"').any(is_foreign) && !bytes.contains(&b'\\') {
            return bytes;
        }
    }
}

fn hello(token: &str, address: &str) -> Value {
    json!({"protocol": 2, "token": token, "rank": 1, "size": 2, "address": address, "slots": null})
}

#[test]
fn nothing_that_lacks_the_token_disturbs_a_group() {
    let sum = |member: Membership| {
        let (mut ring, mut value) = (Ring::join(&member).unwrap(), [member.rank as f64 + 1.0]);
        ring.all_reduce("rank", Values::F64(&mut value), Reduction::Sum).unwrap();
        value[0]
    };
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = own.local_addr().unwrap().to_string();
    cases(10, |rng| {
        let (folder, timeout) = (tempfile::tempdir().unwrap(), Duration::from_secs(120));
        thread::scope(|scope| {
            let leader = scope.spawn(|| sum(member(&folder, 0, timeout)));
            let _open = Vec::from_iter((0..40).filter_map(|_| {
                let mut stream = connect_to_leader(&folder).unwrap();
                let _ = stream.write_all(&damage(rng, &hello("another", &own), &own));
                rng.bool().then_some(stream)
            }));
            assert_eq!((sum(member(&folder, 1, timeout)), leader.join().unwrap()), (3.0, 3.0));
        });
    });
}

#[test]
fn a_damaged_message_from_the_other_rank_is_an_error() {
    cases(60, |rng| {
        let (folder, timeout) = (tempfile::tempdir().unwrap(), Duration::from_millis(20));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap().to_string();
        let rank = rng.usize(..2);
        if rank == 1 {
            fs::write(folder.path().join("address"), &own).unwrap();
        }
        thread::scope(|scope| {
            let joined = scope.spawn(|| Ring::join(&member(&folder, rank, timeout)).is_ok());
            let (stream, message) = match rank {
                0 => (connect_to_leader(&folder), hello("job", &own)),
                _ => (listener.accept().map(|it| it.0), json!({"Ok": own})),
            };
            let _ = stream.and_then(|mut stream| stream.write_all(&damage(rng, &message, &own)));
            listener.set_nonblocking(true).unwrap();
            while !joined.is_finished() {
                drop(listener.accept());
                thread::sleep(Duration::from_millis(1));
            }
            assert!(!joined.join().unwrap());
        });
    });
}
