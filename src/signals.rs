//! Ctrl-C and SIGTERM.
//!
//! They end the command at once, with all that it has started, unless it has asked to hear of the
//! first one. The second always ends it.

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

/// Like [`on_interrupt`], as a future. It hears of signals from now on, polled or not.
pub fn interrupt() -> impl Future<Output = ()> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    on_interrupt(move || _ = sender.send(()));
    async { _ = receiver.await }
}

/// What a shell expects of a command that a signal has ended, if one has come.
pub fn exit_code() -> Option<u8> {
    RECEIVED.get().map(|&signal| 128 + signal as u8)
}
