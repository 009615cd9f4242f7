//! A host's log in the store.
//!
//! The first line is `kale-log VERSION`. Each other line is a time in milliseconds, a space, and
//! the line as the host printed it. The times let several hosts' lines be replayed in order.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};

use kale_core::job::VERSION;

use crate::Result;
use crate::folder::{Blob, Folder};

const HEADER: &str = "kale-log ";
/// The number of log lines that a failure shows.
pub const LAST_LINES: usize = 12;

/// The prefix of each line that a worker prints.
pub fn mark(rank: usize) -> String {
    format!("[rank {rank}] ")
}

pub fn write_header(out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{HEADER}{VERSION}")
}

/// Writes a line that was printed at the time `at`.
pub fn write_line(out: &mut dyn Write, at: u64, line: &str) -> io::Result<()> {
    writeln!(out, "{at} {line}")
}

/// The lines of a log, each with its time.
type Lines = Box<dyn Iterator<Item = Result<(u64, String)>>>;

/// A host's stored log, if it has one yet.
pub(crate) fn open(folder: &Folder, host: usize) -> Result<Option<Lines>> {
    for blob in [Blob::Log(host), Blob::SavedLog(host)] {
        let Some(input) = folder.open(blob)? else { continue };
        let mut lines = BufReader::new(input).lines();
        let header = lines.next().transpose()?.unwrap_or_default();
        folder.check_version(blob, header.strip_prefix(HEADER).and_then(|n| n.parse().ok()))?;
        let folder = folder.clone();
        return Ok(Some(Box::new(lines.map(move |line| {
            let line = line?;
            let parse = |(at, text): (&str, &str)| Some((at.parse().ok()?, text.into()));
            line.split_once(' ').and_then(parse).ok_or_else(|| folder.damaged(blob))
        }))));
    }
    Ok(None)
}

/// The last of `lines` that come from `rank`, or from its supervisor.
pub(crate) fn last_of(
    rank: usize,
    lines: &mut dyn Iterator<Item = Result<String>>,
) -> Result<Vec<String>> {
    let (mark, mut last) = (mark(rank), VecDeque::new());
    for line in lines {
        let line = line?;
        let unmarked = (!line.starts_with("[rank ")).then_some(&*line);
        last.extend(line.strip_prefix(&mark).or(unmarked).map(String::from));
        if last.len() > LAST_LINES {
            last.pop_front();
        }
    }
    Ok(last.into())
}

/// How much of a host's log has been shown while it ran.
#[derive(Clone, Default)]
pub(crate) struct Shown {
    count: usize,
    last: String,
}

impl Shown {
    pub fn add(&mut self, line: String) {
        self.count += 1;
        self.last = line;
    }

    /// The number of stored lines to skip on replay. This exceeds the number shown if the backend
    /// had already dropped the start of the log, as the kubelet does with a long log.
    fn covers(&self, folder: &Folder, host: usize) -> Result<usize> {
        let Some(before) = self.count.checked_sub(1) else { return Ok(0) };
        for (index, line) in open(folder, host)?.into_iter().flatten().enumerate().skip(before) {
            if line?.1 == self.last {
                return Ok(index + 1);
            }
        }
        Ok(self.count)
    }
}

/// Passes the stored lines of all hosts that have not been shown to `show`, in timestamp order.
pub(crate) fn replay(folder: &Folder, shown: &[Shown], show: &mut dyn FnMut(&str)) -> Result<()> {
    let mut logs = Vec::new();
    for (host, shown) in shown.iter().enumerate() {
        let covered = shown.covers(folder, host)?;
        logs.extend(open(folder, host)?.map(|lines| lines.skip(covered).peekable()));
    }
    loop {
        let time = |line: &Result<(u64, String)>| line.as_ref().map_or(0, |line| line.0);
        let heads = logs.iter_mut().filter_map(|log| Some((time(log.peek()?), log)));
        let earliest = heads.min_by_key(|(at, _)| *at).and_then(|(_, log)| log.next());
        let Some(line) = earliest else { return Ok(()) };
        show(&line?.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replayed(live: [&[&str]; 2]) -> String {
        let (_root, folder) = crate::folder::tests::temporary();
        folder.write_bytes(Blob::Log(0), b"kale-log 1\n1 a\n3 a\n5 b\n7 c\n").unwrap();
        folder.write_bytes(Blob::SavedLog(0), b"kale-log 1\n1 a\n").unwrap();
        folder.write_bytes(Blob::SavedLog(1), b"kale-log 1\n2 x\n6 y\n").unwrap();
        let mut shown = [Shown::default(), Shown::default()];
        for (shown, lines) in shown.iter_mut().zip(live) {
            lines.iter().for_each(|line| shown.add(line.to_string()));
        }
        let mut rest = String::new();
        replay(&folder, &shown, &mut |line| rest += line).unwrap();
        rest
    }

    #[test]
    fn a_replay_gives_what_was_not_shown_in_order() {
        assert_eq!(replayed([&[], &[]]), "axabyc");
        assert_eq!(replayed([&["a"], &["x", "y"]]), "abc");
        assert_eq!(replayed([&["a", "a"], &["x"]]), "byc");
    }

    #[test]
    fn a_live_log_that_lacked_its_start_is_not_repeated() {
        assert_eq!(replayed([&["b"], &["x", "y"]]), "c");
    }
}
