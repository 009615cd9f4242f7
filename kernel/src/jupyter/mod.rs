//! Jupyter's protocol: the sockets, and the reply to each request.

mod comms;
mod control;
mod history;
mod shell;
mod sockets;
mod typing;

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jupyter_protocol::ConnectionInfo;
use tokio::sync::oneshot;

use self::shell::Shell;
use crate::Result;
use crate::cell::STACK_BYTES;
use crate::folder::Folder;
use crate::front::Front;
use crate::hub::Hub;

/// How long to wait for the last messages to be sent. The sockets do not report completion.
const LINGER: Duration = Duration::from_millis(100);

/// Serves front ends on the sockets of `connection_file`, until one of them shuts the kernel down.
pub fn serve(connection_file: &Path) -> Result {
    let info = sockets::read_connection(connection_file)
        .map_err(|error| format!("cannot read {}: {error}", connection_file.display()))?;
    let folder = Folder::create(crate::helpers::names())
        .map_err(|error| format!("cannot make a folder in TMPDIR: {error}"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(listen(&info, &folder));
    folder.remove();
    outcome
}

async fn listen(info: &ConnectionInfo, folder: &Folder) -> Result {
    let (to_shell, requests) = crossbeam_channel::unbounded();
    let (publisher, control, stdin) = sockets::bind(info, &folder.run_id(), &to_shell)
        .await
        .map_err(|error| format!("cannot listen at the ports of {}: {error}", info.ip))?;
    let hub = Hub::start(folder.clone(), Arc::new(Front::start(publisher)))
        .map_err(|error| format!("cannot serve from {}: {error}", folder.socket().display()))?;
    let mut shell = Shell::new(hub.clone(), requests, stdin);
    let (ended, shell_end) = oneshot::channel();
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = ended.send(shell.serve()))?;

    let ending = control::serve(&hub, control, &to_shell, shell_end).await;
    match &ending {
        Ok(Some(request)) => control::shut_down(&hub, request),
        _ => hub.close(),
    }
    tokio::time::sleep(LINGER).await;
    ending.map(drop)
}
