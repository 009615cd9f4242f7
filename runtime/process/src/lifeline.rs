//! The child's end of the socket to its supervisor. The socket closes however the supervisor ends,
//! and the child then ends too.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};

use rustix::process::{Signal, getpid, kill_current_process_group};

use crate::descendants;

/// Takes the socket from standard input, and leaves an empty standard input.
pub fn take_stdin() -> io::Result<UnixStream> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket)
}

/// A socket on which the supervisor acknowledges each request with one byte.
pub struct Lifeline {
    socket: UnixStream,
    acknowledgements: Receiver<()>,
}

impl Lifeline {
    /// Starts a thread that kills this process, its group and its descendants when `socket` closes.
    pub fn hold(socket: UnixStream) -> io::Result<Lifeline> {
        let (mut incoming, (sender, acknowledgements)) = (socket.try_clone()?, mpsc::channel());
        std::thread::Builder::new().name("kale-lifeline".into()).spawn(move || {
            while incoming.read_exact(&mut [0]).is_ok() {
                let _ = sender.send(());
            }
            descendants::kill_of_step(getpid());
            let _ = kill_current_process_group(Signal::KILL);
        })?;
        Ok(Lifeline { socket, acknowledgements })
    }

    /// Sends one line. Errors are ignored, since a closed socket is about to end this process.
    pub fn send(&self, line: &str) {
        let _ = (&self.socket).write_all(format!("{line}\n").as_bytes());
    }

    /// Sends one line, and waits until the supervisor has handled it.
    pub fn request(&self, line: &str) {
        self.send(line);
        let _ = self.acknowledgements.recv();
    }
}
