//! The library that every cell links. The kernel compiles it once, with the user's rustc.

use std::collections::BTreeMap;
use std::io::Write;
use std::panic::Location;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The address of the running cell's source file name. Each earlier cell has a different address.
static SOURCE: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());
/// The shape of each variable's type at the time when the variable was last stored.
static SHAPES: Mutex<BTreeMap<&str, &str>> = Mutex::new(BTreeMap::new());

/// Sends the kernel a block of content.
pub fn send(kind: &str, data: &str) {
    let block = format!("EVCXR_BEGIN_CONTENT kale/{kind}\n{data}\nEVCXR_END_CONTENT\n");
    _ = std::io::stdout().write_all(block.as_bytes());
}

/// Called before a cell's code.
#[track_caller]
pub fn enter() {
    SOURCE.store(Location::caller().file().as_ptr().cast_mut(), Ordering::Relaxed);
    export_statics(Location::caller().file().as_ptr());
    let cells = std::thread::current().id();
    std::panic::set_hook(Box::new(move |panic| {
        let (thread, message) =
            (std::thread::current(), panic.payload_as_str().unwrap_or("no text"));
        if thread.id() != cells {
            eprintln!("thread '{}' panicked: {message}", thread.name().unwrap_or("<unnamed>"));
        }
        report(if thread.id() == cells { "panic" } else { "thread" }, panic.location(), message);
    }));
    send("started", "");
}

/// Puts the library that holds `address` in the global scope, so that later cells use its statics.
#[expect(unsafe_code, reason = "std has no way to ask the dynamic linker")]
fn export_statics(address: *const u8) {
    const RTLD_LAZY_NOLOAD_GLOBAL: i32 = 0x105;
    unsafe extern "C" {
        fn dladdr(address: *const u8, info: *mut [*const u8; 4]) -> i32;
        fn dlopen(file: *const u8, flags: i32) -> *mut u8;
    }
    let mut info = [std::ptr::null(); 4];
    // SAFETY: `Dl_info` is four pointers, and the first is the path of a library that is loaded.
    unsafe {
        if dladdr(address, &mut info) != 0 {
            dlopen(info[0], RTLD_LAZY_NOLOAD_GLOBAL);
        }
    }
}

/// Called after a cell's code.
pub fn leave() {
    _ = std::io::stdout().flush();
}

/// Called after evcxr has stored a variable.
pub fn note_shape(variable: &'static str, shape: &'static str) {
    SHAPES.lock().unwrap().insert(variable, shape);
}

/// Makes evcxr drop a variable that was stored with another shape.
pub fn has_shape(variable: &str, shape: &str) -> bool {
    SHAPES.lock().unwrap().get(variable).is_none_or(|kept| *kept == shape) || discard(variable)
}

/// Makes evcxr drop a variable, and fails evcxr's check. The messages match evcxr's.
pub fn discard(variable: &str) -> bool {
    eprintln!("The type of the variable {variable} was redefined, so was lost.");
    println!("EVCXR_VARIABLE_CHANGED_TYPE:{variable}");
    false
}

/// Reports an error that `?` has propagated.
#[track_caller]
pub fn fail(message: std::fmt::Arguments<'_>) {
    report("error", Some(Location::caller()), &message.to_string());
}

fn report(kind: &str, place: Option<&Location<'_>>, message: &str) {
    let place = place.filter(|it| it.file().as_ptr() == SOURCE.load(Ordering::Relaxed));
    let position = place.map(|it| format!("{}:{}", it.line(), it.column())).unwrap_or_default();
    send(kind, &format!("{position}\n{message}"));
}
