//! The precheck: the check with which every collective operation begins.
//!
//! In a ring, one unresponsive rank blocks all ranks, and each rank can observe only its neighbour.
//! So every rank first sends its next call to rank 0. Rank 0 detects missing ranks and mismatched
//! calls, and sends the same result to all ranks.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::error::name_ranks;
use crate::links::Traffic;
use crate::{Error, Result};

/// One rank's message in a precheck.
#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    /// A description of the operation and its arguments.
    pub(crate) call: String,
    /// The number of bytes that this rank contributes, for operations in which ranks may differ.
    pub(crate) bytes: usize,
    /// Set when the rank is reporting a failed transfer.
    pub(crate) link_error: Option<String>,
    pub(crate) traffic: Traffic,
}

impl Answer {
    pub(crate) fn new(call: &str) -> Self {
        Answer { call: call.to_owned(), bytes: 0, link_error: None, traffic: Traffic::default() }
    }
}

#[derive(Serialize, Deserialize)]
enum Notice {
    /// Rank 0 has reached the precheck, so another rank causes any further delay.
    Present,
    Outcome(Result<Vec<usize>>),
}

/// A rank's control connections.
pub(crate) enum Role {
    /// Rank 0, connected to ranks 1, 2 and so on.
    Leader(Vec<Control>),
    /// Any other rank, connected to rank 0.
    Follower(Control),
}

impl Role {
    /// Waits for all ranks to report the same call, and returns each rank's `bytes`.
    pub(crate) fn precheck(&mut self, answer: Answer, timeout: Duration) -> Result<Vec<usize>> {
        match self {
            Role::Leader(followers) => {
                announce(followers, &Notice::Present, timeout);
                let outcome =
                    collect(followers, answer, timeout).and_then(|answers| compare(&answers));
                announce(followers, &Notice::Outcome(outcome.clone()), timeout);
                outcome
            }
            Role::Follower(leader) => {
                follow(leader, &answer, timeout).map_err(|error| match error.kind() {
                    ErrorKind::TimedOut => {
                        Error::Stalled { ranks: vec![0], call: answer.call, timeout }
                    }
                    _ => Error::Gone { rank: 0, call: answer.call },
                })?
            }
        }
    }
}

fn announce(followers: &mut [Control], notice: &Notice, timeout: Duration) {
    let deadline = Instant::now() + timeout;
    for follower in followers {
        // A rank that has exited is detected when its next answer is due.
        let _ = follower.send(notice, deadline);
    }
}

/// How long to wait for another rank, including rank 0. A healthy rank that is blocked in the
/// previous transfer arrives only after its own timeout.
fn time_limit(timeout: Duration) -> Duration {
    timeout + (timeout / 2).min(Duration::from_secs(5))
}

fn collect(followers: &mut [Control], own: Answer, timeout: Duration) -> Result<Vec<Answer>> {
    let deadline = Instant::now() + time_limit(timeout);
    let call = own.call.clone();
    let mut answers = vec![own];
    let mut silent = Vec::new();
    for (rank, follower) in (1..).zip(followers) {
        match follower.receive(deadline) {
            Ok(answer) => answers.push(answer),
            Err(error) if error.kind() == ErrorKind::TimedOut => silent.push(rank),
            Err(_) => return Err(Error::Gone { rank, call }),
        }
    }
    if silent.is_empty() {
        Ok(answers)
    } else {
        Err(Error::Stalled { ranks: silent, call, timeout })
    }
}

fn compare(answers: &[Answer]) -> Result<Vec<usize>> {
    let errors: Vec<&str> =
        answers.iter().filter_map(|answer| answer.link_error.as_deref()).collect();
    if !errors.is_empty() {
        let cuts = cuts(answers);
        return Err(Error::Link(if cuts.is_empty() { errors.join("; ") } else { cuts.join("; ") }));
    }
    if answers.iter().all(|answer| answer.call == answers[0].call) {
        return Ok(answers.iter().map(|answer| answer.bytes).collect());
    }
    let mut callers = BTreeMap::<&str, Vec<usize>>::new();
    for (rank, answer) in answers.iter().enumerate() {
        callers.entry(&answer.call).or_default().push(rank);
    }
    let calls: Vec<String> = callers
        .iter()
        .map(|(call, ranks)| format!("{} called {call}", name_ranks(ranks)))
        .collect();
    Err(Error::Mismatch(calls.join(", and ")))
}

/// The links on which data was lost. Only a rank whose transfer has failed has drained its incoming
/// link, so only its count is reliable.
fn cuts(answers: &[Answer]) -> Vec<String> {
    let links = (0..answers.len()).map(|from| (from, (from + 1) % answers.len()));
    let is_cut = |&(from, to): &(usize, usize)| {
        answers[to].link_error.is_some()
            && answers[from].traffic.sent > answers[to].traffic.received
    };
    let words = |(from, to): (usize, usize)| {
        format!("what rank {from} sent did not reach rank {to} in {}", answers[to].call)
    };
    links.filter(is_cut).map(words).collect()
}

fn follow(
    leader: &mut Control,
    answer: &Answer,
    timeout: Duration,
) -> io::Result<Result<Vec<usize>>> {
    // After a failed transfer, rank 0 may need a full timeout to notice the failure.
    let wait = if answer.link_error.is_some() { 2 * timeout } else { time_limit(timeout) };
    let mut deadline = Instant::now() + wait;
    // Ignore a send error. Even if rank 0 has exited, its last result may still be readable, and is
    // more informative.
    let _ = leader.send(answer, deadline);
    loop {
        match leader.receive(deadline)? {
            Notice::Present => deadline = Instant::now() + 2 * timeout,
            Notice::Outcome(outcome) => return Ok(outcome),
        }
    }
}
