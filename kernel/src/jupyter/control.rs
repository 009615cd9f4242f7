//! Events that do not wait for a running cell: control requests, signals and shutdown.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use rustix::process::getppid;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;

use crate::Result;
use crate::hub::Hub;
use crate::request::Request;

/// Returns when the kernel should shut down, with the shutdown request if there is one.
///
/// Both sockets accept every request. Requests that must run in order are forwarded to the shell,
/// and a shutdown request on the shell socket comes back through `shell_end`.
pub async fn serve(
    hub: &Arc<Hub>,
    mut requests: UnboundedReceiver<Request>,
    shell: &Sender<Request>,
    mut shell_end: oneshot::Receiver<Option<Request>>,
) -> Result<Option<Request>> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    // Jupyter sets `JPY_PARENT_PID` if the kernel must not outlive it.
    let parent = getppid().filter(|_| env::var_os("JPY_PARENT_PID").is_some());
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        tokio::select! {
            Some(request) = requests.recv() => match request.kind() {
                "shutdown_request" => return Ok(Some(request)),
                "interrupt_request" => hub.front.serve(&request, || Some(interrupt(hub))),
                "kernel_info_request" => hub.front.serve(&request, || Some(kernel_info())),
                _ => _ = shell.send(request),
            },
            // A kernel whose shell thread has died would seem busy for ever.
            end = &mut shell_end => return end.map_err(|_| "the kernel has crashed".into()),
            _ = interrupts.recv() => hub.interrupt(),
            _ = terminations.recv() => return Ok(None),
            _ = seconds.tick() => if parent.is_some() && getppid() != parent {
                return Ok(None);
            },
        }
    }
}

pub fn kernel_info() -> Value {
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

pub fn interrupt(hub: &Arc<Hub>) -> Value {
    hub.interrupt();
    json!({"status": "ok"})
}

/// Shuts down, and replies last, since a front end takes the reply to mean that all has stopped.
pub fn shut_down(hub: &Hub, request: &Request) {
    hub.front.serve(request, || {
        hub.close();
        let reply = json!({"status": "ok", "restart": request.flag("restart", false)});
        // The broadcast notifies the other front ends of the shutdown.
        hub.front.publish("shutdown_reply", reply.clone(), Some(request));
        Some(reply)
    });
}
