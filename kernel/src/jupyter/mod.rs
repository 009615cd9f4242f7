//! Jupyter's protocol: the sockets, and the answer to each request.

mod history;
mod shell;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use jupyter_protocol::{ConnectionInfo, JupyterMessage};
use jupyter_zmq_client as zmq;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use zeromq::{SocketRecv, SocketSend};

use self::shell::Shell;
use crate::Result;
use crate::cell::STACK_BYTES;
use crate::folder::Folder;
use crate::front::Front;
use crate::hub::Hub;
use crate::request::Request;

fn kernel_info() -> Value {
    let version = env!("CARGO_PKG_VERSION");
    json!({
        "status": "ok",
        "protocol_version": "5.3",
        "implementation": "kale-rs",
        "implementation_version": version,
        "language_info": {
            "name": "rust",
            "version": "2024",
            "mimetype": "text/rust",
            "file_extension": ".rs",
            "pygments_lexer": "rust",
            "codemirror_mode": "rust",
        },
        "banner": format!("kale-rs {version}: Rust, with kale::… built in. Try :help and :kale help."),
        "help_links": [{"text": "Rust's standard library", "url": "https://doc.rust-lang.org/std/"}],
    })
}

/// Serves the front ends that `connection_file` lets in, until one of them ends the kernel.
pub fn serve(connection_file: &Path) -> Result {
    let read =
        || -> Result<ConnectionInfo> { Ok(serde_json::from_slice(&fs::read(connection_file)?)?) };
    let info =
        read().map_err(|error| format!("cannot read {}: {error}", connection_file.display()))?;
    let folder = Folder::create(crate::helpers::names())
        .map_err(|error| format!("cannot make a folder in TMPDIR: {error}"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(listen(&info, &folder));
    folder.remove();
    outcome
}

async fn listen(info: &ConnectionInfo, folder: &Folder) -> Result {
    let session = &folder.run_id();
    let mut control = zmq::create_kernel_control_connection(info, session).await?;
    let shell = zmq::create_kernel_shell_connection(info, session).await?;
    let stdin = zmq::create_kernel_stdin_connection(info, session).await?;
    let mut iopub = zmq::create_kernel_iopub_connection(info, session).await?;
    let mut heart = zmq::create_kernel_heartbeat_connection(info).await?.socket;
    let (publisher, mut published) = unbounded_channel();
    tokio::spawn(async move {
        while let Some(message) = published.recv().await {
            _ = iopub.send(message).await;
        }
    });
    tokio::spawn(async move {
        while let Ok(beat) = heart.recv().await {
            _ = heart.send(beat).await;
        }
    });
    let ((replier, replies), (asker, questions)) = (unbounded_channel(), unbounded_channel());
    let (requests, answers) = (exchange(shell, replies), exchange(stdin, questions));

    let front = Arc::new(Front::new(publisher));
    let hub = Hub::start(folder.clone(), front.clone())?;
    let shell = Shell::new(hub.clone(), requests, replier, asker, answers);
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || shell.serve())?;

    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    // Jupyter names itself if the kernel is not meant to outlive it.
    let parent = rustix::process::getppid().filter(|_| env::var_os("JPY_PARENT_PID").is_some());
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        let frames = tokio::select! {
            frames = control.socket.recv() => frames,
            _ = interrupts.recv() => { hub.interrupt(); continue }
            _ = terminations.recv() => break,
            _ = seconds.tick() => if parent.is_none_or(|it| rustix::process::getppid() == Some(it)) { continue } else { break },
        };
        let Some(request) = Request::read(frames, &control) else { continue };
        let content = match request.kind() {
            "kernel_info_request" => kernel_info(),
            "interrupt_request" => {
                hub.interrupt();
                json!({"status": "ok"})
            }
            "shutdown_request" => {
                json!({"status": "ok", "restart": request.flag("restart", false)})
            }
            _ => continue,
        };
        _ = control.send(request.reply(content)).await;
        if request.kind() == "shutdown_request" {
            break;
        }
    }
    hub.close();
    Ok(())
}

/// Sends `outgoing` through the socket, and gives what comes in.
fn exchange(
    connection: zmq::KernelShellConnection,
    mut outgoing: UnboundedReceiver<JupyterMessage>,
) -> crossbeam_channel::Receiver<Request> {
    let (mut sending, mut receiving) = connection.split();
    let (received, incoming) = crossbeam_channel::unbounded();
    tokio::spawn(async move {
        while let Some(message) = outgoing.recv().await {
            _ = sending.send(message).await;
        }
    });
    tokio::spawn(async move {
        loop {
            let frames = receiving.socket.recv().await;
            if let Some(request) = Request::read(frames, &receiving) {
                _ = received.send(request);
            }
        }
    });
    incoming
}
