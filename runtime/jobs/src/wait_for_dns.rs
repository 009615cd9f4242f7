//! The program mode that delays a pod's start until another pod's name resolves.

use std::net::ToSocketAddrs;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use signal_hook::consts::SIGTERM;
use signal_hook::flag::register_conditional_shutdown;

use crate::backend::REPLACE_ME;
use crate::{Error, Result};

/// The mode's argument is the name to resolve. There is no timeout, since the process that follows
/// the job diagnoses why the other pod is late.
pub const WAIT_FOR_DNS_MODE: &str = "job-lookout";
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) fn main(args: &[String]) -> ExitCode {
    crate::error::exit_code(await_name(args))
}

fn await_name(args: &[String]) -> Result<()> {
    let [name] = args else { return Err(Error::new("this mode takes the host name to wait for")) };
    // A container's PID 1 receives only the signals for which it has a handler.
    register_conditional_shutdown(SIGTERM, REPLACE_ME.into(), Arc::new(true.into()))?;
    while (name.as_str(), 0).to_socket_addrs().is_err() {
        thread::sleep(PAUSE);
    }
    Ok(())
}
