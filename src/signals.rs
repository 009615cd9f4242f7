//! Ctrl-C and SIGTERM.
//!
//! Either signal immediately ends the command and its descendant processes, unless the command has
//! registered a handler for the first signal. A second signal always ends the command.

use std::sync::{Mutex, OnceLock};

use kale_core::lock;
use kale_engines::local::descendants;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

type Handler = Box<dyn FnOnce() + Send>;

static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);
static RECEIVED: OnceLock<i32> = OnceLock::new();

pub fn listen() {
    // Without a listener the signals keep their usual effect.
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return };
    std::thread::spawn(move || {
        for signal in signals.forever() {
            RECEIVED.get_or_init(|| signal);
            let handler = lock(&HANDLER).take();
            if let Some(handler) = handler {
                handler();
                continue;
            }
            descendants::kill();
            std::process::exit(128 + signal);
        }
    });
}

/// Calls `handler` on the next signal, instead of ending the command.
pub fn on_interrupt(handler: impl FnOnce() + Send + 'static) {
    *lock(&HANDLER) = Some(Box::new(handler));
}

/// Like [`on_interrupt`], as a future. The handler is registered now, before the future is polled.
pub fn interrupt() -> impl Future<Output = ()> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    on_interrupt(move || _ = sender.send(()));
    async { _ = receiver.await }
}

/// The conventional exit code of a command ended by a signal, if a signal was received.
pub fn exit_code() -> Option<u8> {
    RECEIVED.get().map(|&signal| 128 + signal as u8)
}
