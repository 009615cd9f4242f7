//! Ctrl-C and SIGTERM.
//!
//! Either signal immediately ends the command and its descendant processes, unless the command has
//! asked to handle the first signal itself. A second signal always ends the command.

use std::sync::{Arc, Mutex, OnceLock};

use kale_core::lock;
use kale_executor::{Reason, Stop};
use kale_process::descendants;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

static NEXT: Mutex<Option<Arc<Stop>>> = Mutex::new(None);
static RECEIVED: OnceLock<i32> = OnceLock::new();

pub fn listen() {
    // Without a listener the signals keep their usual effect.
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return };
    std::thread::spawn(move || {
        for signal in signals.forever() {
            RECEIVED.get_or_init(|| signal);
            if let Some(stop) = lock(&NEXT).take() {
                stop.request(Reason::Cancelled);
                continue;
            }
            descendants::kill();
            std::process::exit(128 + signal);
        }
    });
}

/// Makes the next signal request the returned stop, instead of ending the command.
pub fn interrupt() -> Arc<Stop> {
    lock(&NEXT).insert(Arc::default()).clone()
}

/// The conventional exit code of a command ended by a signal, if a signal was received.
pub fn exit_code() -> Option<u8> {
    RECEIVED.get().map(|&signal| 128 + signal as u8)
}
