//! Requests from a notebook's program to the agent, which has the S3 and Kubernetes clients.
//!
//! The program starts the agent as a child process, with a socket as its standard input. For each
//! request it passes a new socket through that one. So requests can overlap, no other process can
//! make one, and closing a socket cancels its request.

mod connection;
mod store;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::connection::Connection;
pub(crate) use self::store::RemoteStore;
pub use self::store::{STORE_MODE, serve_store};
use crate::storage::at;

/// The variable that holds the agent's path, where the agent is not beside the program.
pub const VARIABLE: &str = "KALE_AGENT";

pub fn path() -> io::Result<PathBuf> {
    let beside = || Ok(env::current_exe()?.with_file_name("agent"));
    env::var_os(VARIABLE).map_or_else(beside, |path| Ok(path.into()))
}

/// An agent that serves this process until the value is dropped.
pub struct Service {
    child: Child,
    socket: UnixStream,
}

impl Service {
    /// Starts the agent with `args`, in this process's environment and with its standard error.
    pub fn start(args: &[&str]) -> io::Result<Service> {
        let (path, (socket, theirs)) = (path()?, UnixStream::pair()?);
        let child = Command::new(&path)
            .args(args)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn();
        Ok(Service { child: child.map_err(|error| at(&path, error))?, socket })
    }

    /// Sends `request`, and returns the connection on which the agent replies.
    pub fn request(&self, request: &impl Serialize) -> io::Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [theirs.as_fd()]);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let byte = [IoSlice::new(&[0])];
        retry_on_intr(|| sendmsg(&self.socket, &byte, &mut control, SendFlags::NOSIGNAL))
            .map_err(|_| connection::lost())?;
        let mut connection = Connection::new(ours);
        connection.send(request).map(|()| connection)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// The agent's side of a [`Service`]. Handles each request on a thread of its own, and returns when
/// the program has gone.
pub fn serve<R: DeserializeOwned>(
    handle: impl Fn(R, Connection) -> io::Result<()> + Sync,
) -> io::Result<()> {
    thread::scope(|scope| {
        while let Some(mut connection) = accept()? {
            let handle = &handle;
            // An error here means that the program has cancelled the request.
            scope.spawn(move || handle(connection.receive()?, connection));
        }
        Ok(())
    })
}

fn accept() -> io::Result<Option<Connection>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let mut byte = [IoSliceMut::new(&mut byte)];
    retry_on_intr(|| recvmsg(io::stdin(), &mut byte, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok(descriptor.map(|it| Connection::new(it.into())))
}
