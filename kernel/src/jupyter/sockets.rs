//! The five sockets of a connection file, as channels.

use std::collections::HashSet;
use std::fs;
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender};
use jupyter_protocol::ConnectionInfo;
use jupyter_zmq_client::{self as zmq, Connection, RawMessage};
use kale_core::lock;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use zeromq::{RouterSocket, Socket, SocketRecv, SocketSend};

use crate::Result;
use crate::request::{Outbox, Request};

/// The only signature scheme that the sockets support.
const SCHEME: &str = "hmac-sha256";

pub fn read_connection(file: &Path) -> Result<ConnectionInfo> {
    let info: ConnectionInfo = serde_json::from_slice(&fs::read(file)?)?;
    let scheme = &info.signature_scheme;
    if !info.key.is_empty() && scheme != SCHEME {
        let advice = format!("set Jupyter's `Session.signature_scheme` to {SCHEME}");
        return Err(format!("this kernel cannot sign with {scheme}; {advice}").into());
    }
    Ok(info)
}

/// The socket through which the kernel requests input from a front end.
pub struct Stdin {
    pub questions: Outbox,
    pub answers: Receiver<Request>,
}

/// Returns the IOPub outbox, the control requests and stdin. Shell requests go to `shell`.
pub async fn bind(
    info: &ConnectionInfo,
    session: &str,
    shell: &Sender<Request>,
) -> Result<(Outbox, UnboundedReceiver<Request>, Stdin)> {
    let (seen, shell) = (Arc::default(), shell.clone());
    let (to_control, control) = unbounded_channel();
    let (to_stdin, answers) = crossbeam_channel::unbounded();
    let socket = zmq::create_kernel_control_connection(info, session).await?;
    exchange(socket, &seen, move |request| _ = to_control.send(request));
    let socket = zmq::create_kernel_shell_connection(info, session).await?;
    exchange(socket, &seen, move |request| _ = shell.send(request));
    let socket = zmq::create_kernel_stdin_connection(info, session).await?;
    let questions = exchange(socket, &seen, move |answer| _ = to_stdin.send(answer));
    let publisher = outbox(zmq::create_kernel_iopub_connection(info, session).await?);
    echo(&info.hb_url()).await?;
    Ok((publisher, control, Stdin { questions, answers }))
}

/// Digests of the signed messages so far. A signature alone does not prevent a replay.
type Seen = Mutex<HashSet<u64>>;

fn is_new(seen: &Seen, message: &RawMessage) -> bool {
    let mut digests = lock(seen);
    // Buffers follow the four parts that are signed.
    let digest = digests.hasher().hash_one(&message.jparts[..4]);
    digests.insert(digest)
}

/// The heartbeat. zeromq's reply socket would hang on a front end that has exited mid-message.
async fn echo(address: &str) -> Result {
    let mut socket = RouterSocket::new();
    socket.bind(address).await?;
    tokio::spawn(async move {
        while let Ok(beat) = socket.recv().await {
            _ = socket.send(beat).await;
        }
    });
    Ok(())
}

fn outbox(mut connection: Connection<impl SocketSend + Send + 'static>) -> Outbox {
    let (outbox, mut waiting) = unbounded_channel();
    tokio::spawn(async move {
        while let Some(message) = waiting.recv().await {
            _ = connection.send(message).await;
        }
    });
    outbox
}

/// Delivers each incoming message, unless it is malformed, signed with another key, or a replay.
fn exchange(
    connection: Connection<RouterSocket>,
    seen: &Arc<Seen>,
    deliver: impl Fn(Request) + Send + 'static,
) -> Outbox {
    let (sending, Connection { mut socket, mac, .. }) = connection.split();
    let outbox = outbox(sending);
    let (way_back, seen) = (outbox.clone(), seen.clone());
    tokio::spawn(async move {
        while let Ok(frames) = socket.recv().await {
            if let Ok(raw) = RawMessage::from_multipart(frames, &mac)
                && (mac.is_none() || is_new(&seen, &raw))
                && let Some(request) = Request::read(raw, way_back.clone())
            {
                deliver(request);
            }
        }
    });
    outbox
}
