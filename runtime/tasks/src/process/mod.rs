//! Starts and monitors a task's process, and kills the process with its descendants.

mod recorder;
mod rich;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kale_core::digest::Content;
use kale_core::task::{Failure, Task, control, descendants};
use kale_core::trace::Accesses;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use self::recorder::{Recorder, Stream};
use crate::Event;

/// A running task.
pub(crate) struct Process<'a> {
    child: Child,
    tree: ProcessTree,
    control: BufReader<UnixStream>,
    pipes: Vec<(Stream, File)>,
    recorder: Recorder<'a>,
}

/// How a task's process has ended.
pub(crate) enum Ending {
    Succeeded(Report),
    /// `seconds` is the duration of the failed step.
    Failed {
        failure: Failure,
        seconds: f64,
    },
}

/// The results of a successful task.
#[derive(Debug, Default)]
pub struct Report {
    /// `None` stands for NaN or an infinity, which JSON lacks.
    pub(crate) metrics: BTreeMap<String, Option<f64>>,
    /// The values that the task stored, by name.
    pub(crate) values: BTreeMap<String, Content>,
    /// The resources that the cells used, if the program can trace them.
    pub(crate) accesses: Option<Accesses>,
}

/// A task's process with its descendants. After the process exits, the tree covers only its process
/// group.
#[derive(Clone)]
pub struct ProcessTree {
    group: Pid,
    /// Whether the group is empty. The group's id may then be reused by an unrelated process.
    empty: Arc<AtomicBool>,
    /// Whether the process has been reaped. Its id then no longer leads to its descendants.
    ended: Arc<AtomicBool>,
}

impl ProcessTree {
    /// Kills the whole tree. After the task has ended, kills the processes that its cells left
    /// running.
    pub fn kill(&self) {
        if !self.ended.load(Ordering::SeqCst) {
            let _ = kill_process_group(self.group, Signal::STOP);
            descendants::kill_of_step(self.group);
        }
        if !self.empty.load(Ordering::SeqCst) {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
    }
}

impl<'a> Process<'a> {
    /// Starts `task`. The new process exits by itself if the calling process is killed.
    pub fn start(
        mut program: Command,
        task: &Task,
        observer: &'a dyn Fn(Event),
    ) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        program.env(control::VARIABLE, "1").process_group(0);
        program.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = program.spawn()?;
        // Close this process's copy of the child's socket, so that the write fails if the child has
        // exited. `follow` reports the cause.
        drop(program);
        let _ = (&control)
            .write_all(format!("{}\n", serde_json::to_string(&task.to_args())?).as_bytes());
        let stdout = child.stdout.take().map(|pipe| (Stream::Stdout, OwnedFd::from(pipe)));
        let stderr = child.stderr.take().map(|pipe| (Stream::Stderr, OwnedFd::from(pipe)));
        let mut pipes = Vec::new();
        for (stream, pipe) in stdout.into_iter().chain(stderr) {
            rustix::io::ioctl_fionbio(&pipe, true)?;
            pipes.push((stream, File::from(pipe)));
        }
        let (empty, ended) = Default::default();
        let tree = ProcessTree { group: Pid::from_child(&child), empty, ended };
        let (control, recorder) = (BufReader::new(control), Recorder::new(task, observer));
        Ok(Process { child, tree, control, pipes, recorder })
    }

    /// A handle with which another thread can end the task.
    pub fn tree(&self) -> ProcessTree {
        self.tree.clone()
    }

    /// Waits for the task to end, and sends events to the observer meanwhile.
    pub fn follow(mut self) -> io::Result<Ending> {
        let relayed = self.relay();
        if relayed.is_err() {
            self.tree.kill();
        }
        let status = self.child.wait()?;
        self.tree.ended.store(true, Ordering::SeqCst);
        kale_core::value::remove_directories_of(self.child.id());
        self.tree.empty.store(test_kill_process_group(self.tree.group).is_err(), Ordering::SeqCst);
        relayed?;
        self.drain()?;
        Ok(self.recorder.finish(status))
    }

    /// Returns when the control socket closes. The pipes may stay open in a cell's child.
    fn relay(&mut self) -> io::Result<()> {
        loop {
            let mut watched = vec![PollFd::new(self.control.get_ref(), PollFlags::IN)];
            watched.extend(self.pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)));
            match poll(&mut watched, None) {
                Err(Errno::INTR) => continue,
                result => result?,
            };
            let has_message = !watched[0].revents().is_empty();
            self.drain()?;
            if has_message {
                let mut line = Vec::new();
                // A process that is killed resets the socket, or leaves half a line.
                if self.control.read_until(b'\n', &mut line).is_err() || !line.ends_with(b"\n") {
                    return Ok(());
                }
                self.recorder.message(serde_json::from_slice(&line)?);
                let _ = self.control.get_ref().write_all(&[0]);
            }
        }
    }

    /// Reads only the bytes that the pipes hold now, since a cell's thread may print indefinitely.
    fn drain(&mut self) -> io::Result<()> {
        let mut open = Vec::new();
        for (stream, mut pipe) in self.pipes.drain(..) {
            let mut bytes = vec![0; (rustix::io::ioctl_fionread(&pipe)? as usize).max(1)];
            match pipe.read(&mut bytes) {
                Ok(0) => continue,
                Ok(count) => self.recorder.printed(stream, &bytes[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            open.push((stream, pipe));
        }
        self.pipes = open;
        Ok(())
    }
}
