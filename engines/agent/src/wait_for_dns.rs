//! Delays a pod's start until another pod's name resolves.

use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use kale_jobs::backend::REPLACE_ME;
use signal_hook::consts::SIGTERM;
use signal_hook::flag::register_conditional_shutdown;

const PAUSE: Duration = Duration::from_millis(500);

/// There is no timeout, since the process that follows the job diagnoses why the other pod is late.
pub(crate) fn main(name: &str) -> io::Result<()> {
    // A container's PID 1 receives only the signals for which it has a handler.
    register_conditional_shutdown(SIGTERM, REPLACE_ME.into(), Arc::new(true.into()))?;
    while (name, 0).to_socket_addrs().is_err() {
        thread::sleep(PAUSE);
    }
    Ok(())
}
