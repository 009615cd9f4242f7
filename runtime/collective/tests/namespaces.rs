//! Ranks in separate network namespaces, behind a router that can drop their packets.
//!
//! The test re-runs its own executable in each namespace. The namespaces have no external route.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, io};

use kale_collective::{Communicator, Membership, Reduction, Rendezvous, Ring, Values};

const RANK_VARIABLE: &str = "KALE_TEST_RANK";
const TEST: &str = "a_cut_link_is_named";
const SIZE: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(6);

/// A namespace for each rank, and one for the router. Rank N has the address 10.0.N.2.
struct Network(String);

fn ip(args: &str) -> bool {
    Command::new("ip").args(args.split(' ')).output().is_ok_and(|done| done.status.success())
}

impl Network {
    /// `None` where namespaces cannot be made.
    fn new(label: usize) -> Option<Network> {
        let network = Network(format!("kale-test-{}-{label}", std::process::id()));
        let router = network.name(SIZE);
        ip(&format!("netns add {router}")).then_some(())?;
        let forwarding =
            ["netns", "exec", &router, "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"];
        assert!(Command::new("ip").args(forwarding).status().unwrap().success());
        for rank in 0..SIZE {
            let own = network.name(rank);
            for args in [
                format!("netns add {own}"),
                format!("-n {router} link add rank{rank} type veth peer name eth0 netns {own}"),
                format!("-n {router} address add 10.0.{rank}.1/24 dev rank{rank}"),
                format!("-n {router} link set rank{rank} up"),
                format!("-n {own} address add 10.0.{rank}.2/24 dev eth0"),
                format!("-n {own} link set eth0 up"),
                format!("-n {own} route add default via 10.0.{rank}.1"),
            ] {
                assert!(ip(&args), "ip {args}");
            }
        }
        Some(network)
    }

    fn name(&self, index: usize) -> String {
        format!("{}-{index}", self.0)
    }

    fn start(&self, rank: usize) -> Child {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name(rank)]).arg(env::current_exe().unwrap());
        command.args([TEST, "--exact", "--nocapture"]).env(RANK_VARIABLE, rank.to_string());
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        (0..=SIZE).for_each(|index| _ = ip(&format!("netns delete {}", self.name(index))));
    }
}

/// Repeats an all-reduce until it fails. Prints a line after the first correct sum, and then the
/// error.
fn be_rank(rank: usize) {
    let (rendezvous, token) = (Rendezvous::Address("10.0.0.2:2222".into()), "job".into());
    let member = Membership {
        rank,
        size: SIZE,
        rendezvous,
        token,
        join_timeout: 20 * TIMEOUT,
        timeout: TIMEOUT,
    };
    let mut ring = Ring::join(&member).unwrap();
    for round in 0.. {
        let mut values = vec![rank as f32; 100_000];
        if let Err(error) = ring.all_reduce("x", Values::F32(&mut values), Reduction::Sum) {
            return eprintln!("{error}");
        }
        assert!(values.iter().all(|&sum| sum == 6.0));
        if round == 0 {
            eprintln!("summed");
        }
    }
}

/// Each rank's error after the router has been told to drop the packets that `rule` describes.
fn errors_after(network: &Network, rule: &str) -> Vec<String> {
    let mut ranks: Vec<Child> = (0..SIZE).map(|rank| network.start(rank)).collect();
    let mut logs: Vec<_> =
        ranks.iter_mut().map(|rank| BufReader::new(rank.stderr.take().unwrap()).lines()).collect();
    let mut next_lines = || Vec::from_iter(logs.iter_mut().map(|log| log.next().unwrap().unwrap()));
    assert_eq!(next_lines(), ["summed"; SIZE]);
    assert!(ip(&format!("-n {} rule add {rule} blackhole", network.name(SIZE))));
    let errors = next_lines();
    ranks.iter_mut().for_each(|rank| assert!(rank.wait().unwrap().success(), "{errors:?}"));
    errors
}

#[test]
fn a_cut_link_is_named() {
    if let Ok(rank) = env::var(RANK_VARIABLE) {
        return be_rank(rank.parse().unwrap());
    }
    let (Some(first), Some(second)) = (Network::new(1), Network::new(2)) else {
        return writeln!(io::stderr(), "skipped: network namespaces need root and `ip`").unwrap();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for error in errors_after(&first, "from 10.0.1.2 to 10.0.2.2") {
                assert!(
                    error.contains("failed: what rank 1 sent did not reach rank 2 in all_reduce"),
                    "{error}"
                );
                assert_eq!(error.matches("did not reach").count(), 1, "{error}");
            }
        });
        for (rank, error) in errors_after(&second, "from 10.0.2.2").iter().enumerate() {
            // Rank 2 may still receive rank 0's verdict. If not, rank 2 reports rank 0 as stalled.
            assert!(rank == 2 || error.starts_with("rank 2 did not take part"), "{error}");
            assert!(error.ends_with("within 6s: stalled, or cut off"), "{error}");
        }
    });
}
