//! The supervisor's side: a child process, its output, and its descendants.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use crate::descendants;

/// How often [`Child::wait`] checks for an exit. The child's own children may keep its pipes open.
const EXIT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output, or both streams if they are merged.
    Stdout,
    Stderr,
}

#[derive(Clone, Copy)]
pub enum Streams {
    Separate,
    /// Through one pipe, which keeps the order of all lines.
    Merged,
}

pub enum Activity<'a> {
    Output(Stream, &'a [u8]),
    /// The child has sent this line on its [lifeline](crate::lifeline), and waits. All of its
    /// earlier output has been passed on.
    Request(&'a [u8]),
}

pub struct Child {
    process: std::process::Child,
    tree: ProcessTree,
    pipes: Vec<(Stream, File)>,
    lifeline: Option<BufReader<UnixStream>>,
}

/// A child that leads a process group, with its descendants. After the child exits, the tree covers
/// only that group.
#[derive(Clone)]
pub struct ProcessTree {
    group: Pid,
    /// Whether the group is empty. The group's id may then be reused by an unrelated process.
    empty: Arc<AtomicBool>,
    /// Whether the child has been reaped. Its id then no longer leads to its descendants.
    ended: Arc<AtomicBool>,
}

impl ProcessTree {
    /// Kills the whole tree. After the child has exited, kills the processes that it left running.
    pub fn kill(&self) {
        if !self.ended.load(Ordering::SeqCst) {
            let _ = kill_process_group(self.group, Signal::STOP);
            descendants::kill_of_step(self.group);
        }
        if !self.empty.load(Ordering::SeqCst) {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
    }

    /// Sends SIGTERM to the process group.
    pub fn terminate(&self) {
        if !self.empty.load(Ordering::SeqCst) {
            let _ = kill_process_group(self.group, Signal::TERM);
        }
    }
}

impl Child {
    /// Starts `command` in a new process group, with a lifeline as its standard input. The child
    /// first receives `greeting`.
    pub fn with_lifeline(
        mut command: Command,
        streams: Streams,
        greeting: &str,
    ) -> io::Result<Child> {
        let (mut lifeline, theirs) = UnixStream::pair()?;
        command.process_group(0).stdin(OwnedFd::from(theirs));
        let child = Child::spawn(command, streams)?;
        // The write fails if the child has exited, and its exit status then gives the cause.
        let _ = lifeline.write_all(greeting.as_bytes());
        Ok(Child { lifeline: Some(BufReader::new(lifeline)), ..child })
    }

    /// Starts `command`, with the standard input and process group that it names.
    pub fn spawn(mut command: Command, streams: Streams) -> io::Result<Child> {
        let mut pipes = Vec::new();
        let mut pipe = |stream| {
            let (reader, writer) = io::pipe()?;
            rustix::io::ioctl_fionbio(&reader, true)?;
            pipes.push((stream, File::from(OwnedFd::from(reader))));
            io::Result::Ok(writer)
        };
        let stdout = pipe(Stream::Stdout)?;
        let stderr = match streams {
            Streams::Separate => pipe(Stream::Stderr)?,
            Streams::Merged => stdout.try_clone()?,
        };
        let process = command.stdout(stdout).stderr(stderr).spawn()?;
        let (empty, ended) = Default::default();
        let tree = ProcessTree { group: Pid::from_child(&process), empty, ended };
        Ok(Child { process, tree, pipes, lifeline: None })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// A handle with which another thread can end the child.
    pub fn tree(&self) -> ProcessTree {
        self.tree.clone()
    }

    /// Passes all activity to `observer` until the child exits.
    pub fn wait(&mut self, observer: &mut dyn FnMut(Activity<'_>)) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.poll(EXIT_INTERVAL, observer)? {
                return Ok(status);
            }
        }
    }

    /// Waits up to `timeout` for activity, and passes it to `observer`. Returns the exit status
    /// once the child has exited and its output has been passed on.
    pub fn poll(
        &mut self,
        timeout: Duration,
        observer: &mut dyn FnMut(Activity<'_>),
    ) -> io::Result<Option<ExitStatus>> {
        let lifeline = self.lifeline.iter().map(|it| PollFd::new(it.get_ref(), PollFlags::IN));
        let pipes = self.pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN));
        let mut watched = Vec::from_iter(lifeline.chain(pipes));
        // With everything closed, the child is about to exit, and no event would announce that.
        let timeout =
            if watched.is_empty() { timeout.min(Duration::from_millis(1)) } else { timeout };
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&timeout)))?;
        let has_request = self.lifeline.is_some() && !watched[0].revents().is_empty();
        self.drain(observer)?;
        if has_request && !self.answer(observer) {
            // The child is about to exit, or has called `exec` and may still print.
            std::thread::sleep(Duration::from_micros(500));
        }
        let status = self.process.try_wait()?;
        if status.is_some() && !self.tree.ended.swap(true, Ordering::SeqCst) {
            let is_empty = test_kill_process_group(self.tree.group).is_err();
            self.tree.empty.store(is_empty, Ordering::SeqCst);
            self.drain(observer)?;
        }
        Ok(status)
    }

    /// Handles one request. Returns `false` if the lifeline has closed.
    fn answer(&mut self, observer: &mut dyn FnMut(Activity<'_>)) -> bool {
        let (Some(lifeline), mut line) = (&mut self.lifeline, Vec::new()) else { return false };
        // A process that is killed resets the socket, or leaves half a line.
        if lifeline.read_until(b'\n', &mut line).is_err() || !line.ends_with(b"\n") {
            return false;
        }
        observer(Activity::Request(&line));
        let _ = lifeline.get_ref().write_all(&[0]);
        true
    }

    /// Reads only the bytes that the pipes hold now, since the child may print indefinitely.
    fn drain(&mut self, observer: &mut dyn FnMut(Activity<'_>)) -> io::Result<()> {
        let mut open = Vec::new();
        for (stream, mut pipe) in self.pipes.drain(..) {
            let mut bytes = vec![0; (rustix::io::ioctl_fionread(&pipe)? as usize).max(1)];
            match pipe.read(&mut bytes) {
                Ok(0) => continue,
                Ok(count) => observer(Activity::Output(stream, &bytes[..count])),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            open.push((stream, pipe));
        }
        self.pipes = open;
        Ok(())
    }
}
