//! What does not wait for a cell: the control socket, signals, and the end of the kernel.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use rustix::process::getppid;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;

use super::info::kernel_info;
use crate::Result;
use crate::hub::Hub;
use crate::request::Request;

/// Returns once the kernel should end, with the request for that if there is one.
///
/// Either socket takes every request. So the shell gets those that need its turn, and ends with a
/// request to shut down.
pub async fn serve(
    hub: &Arc<Hub>,
    mut requests: UnboundedReceiver<Request>,
    shell: &Sender<Request>,
    mut shell_end: oneshot::Receiver<Option<Request>>,
) -> Result<Option<Request>> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    // Jupyter names itself if the kernel is not meant to outlive it.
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
            // A kernel that lived on without its shell would seem busy for ever.
            end = &mut shell_end => return end.map_err(|_| "the kernel has crashed".into()),
            _ = interrupts.recv() => hub.interrupt(),
            _ = terminations.recv() => return Ok(None),
            _ = seconds.tick() => if parent.is_some() && getppid() != parent {
                return Ok(None);
            },
        }
    }
}

pub fn interrupt(hub: &Arc<Hub>) -> Value {
    hub.interrupt();
    json!({"status": "ok"})
}

/// The reply comes last, since a front end takes it to mean that all has ended.
pub fn shut_down(hub: &Hub, request: &Request) {
    hub.front.serve(request, || {
        hub.close();
        let reply = json!({"status": "ok", "restart": request.flag("restart", false)});
        // This is how the other front ends learn of it.
        hub.front.publish("shutdown_reply", reply.clone(), Some(request));
        Some(reply)
    });
}
