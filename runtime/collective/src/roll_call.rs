//! The check with which every collective operation begins.
//!
//! In a ring, one silent rank silences all, and each can blame only its neighbour. So every rank first tells rank 0
//! what it is about to do. Rank 0 sees who is missing or disagrees, and gives everyone the same verdict.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::error::name_ranks;
use crate::links::Traffic;
use crate::{Error, Result};

/// What one rank says at a roll call.
#[derive(Serialize, Deserialize)]
pub(crate) struct Answer {
    /// The operation and its arguments, in words.
    pub(crate) call: String,
    /// How many bytes this rank contributes, where ranks may differ in that.
    pub(crate) bytes: usize,
    /// Set when the rank is reporting a failed transfer.
    pub(crate) link_fault: Option<String>,
    pub(crate) traffic: Traffic,
}

impl Answer {
    pub(crate) fn new(call: &str) -> Self {
        Answer { call: call.to_owned(), bytes: 0, link_fault: None, traffic: Traffic::default() }
    }
}

#[derive(Serialize, Deserialize)]
enum Notice {
    /// Rank 0 has arrived, so a further delay is somebody else's.
    Present,
    Verdict(Result<Vec<usize>>),
}

/// A rank's control connections.
pub(crate) enum Role {
    /// Rank 0, connected to ranks 1, 2 and so on.
    Leader(Vec<Control>),
    /// Any other rank, connected to rank 0.
    Follower(Control),
}

impl Role {
    /// Waits for all ranks to answer alike, and returns each one's `bytes`.
    pub(crate) fn roll_call(&mut self, answer: Answer, timeout: Duration) -> Result<Vec<usize>> {
        match self {
            Role::Leader(followers) => {
                announce(followers, &Notice::Present, timeout);
                let verdict =
                    collect(followers, answer, timeout).and_then(|answers| judge(&answers));
                announce(followers, &Notice::Verdict(verdict.clone()), timeout);
                verdict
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
        // A rank that has gone is found when its next answer is due.
        let _ = follower.send(notice, deadline);
    }
}

/// How long to wait for another rank, rank 0 included. One that is stuck in the last transfer, through no fault of its own,
/// comes only after a time-out of its own.
fn patience(timeout: Duration) -> Duration {
    timeout + (timeout / 2).min(Duration::from_secs(5))
}

fn collect(followers: &mut [Control], own: Answer, timeout: Duration) -> Result<Vec<Answer>> {
    let deadline = Instant::now() + patience(timeout);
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

fn judge(answers: &[Answer]) -> Result<Vec<usize>> {
    let faults: Vec<&str> =
        answers.iter().filter_map(|answer| answer.link_fault.as_deref()).collect();
    if !faults.is_empty() {
        let cuts = cuts(answers);
        return Err(Error::Link(if cuts.is_empty() { faults.join("; ") } else { cuts.join("; ") }));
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

/// The links on which data was lost. Only a rank that has failed has taken in all that came.
fn cuts(answers: &[Answer]) -> Vec<String> {
    let links = (0..answers.len()).map(|from| (from, (from + 1) % answers.len()));
    let is_cut = |&(from, to): &(usize, usize)| {
        answers[to].link_fault.is_some()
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
    // After a failed transfer, rank 0 may need a whole time-out of its own to notice.
    let wait = if answer.link_fault.is_some() { 2 * timeout } else { patience(timeout) };
    let mut deadline = Instant::now() + wait;
    // Even if rank 0 has gone, its last verdict may be waiting to be read, and says more than this error would.
    let _ = leader.send(answer, deadline);
    loop {
        match leader.receive(deadline)? {
            Notice::Present => deadline = Instant::now() + 2 * timeout,
            Notice::Verdict(verdict) => return Ok(verdict),
        }
    }
}
