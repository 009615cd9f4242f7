//! Functions called by the generated code around a cell.

use std::any::type_name;
use std::process::{Command, Stdio};
use std::{fmt, io};

use crate::task::control::{self, Message};

/// Shows a cell's final expression, unless it is `()`.
pub fn display<T: ?Sized>(_value: &T, text: fmt::Arguments<'_>) {
    if type_name::<T>() != type_name::<()>() {
        control::send(&Message::Display { mime: "text/plain".into(), data: fmt::format(text) });
    }
}

/// Runs a `!` line. As in evcxr, a command that fails ends its cell.
pub fn shell(line: &str) -> io::Result<()> {
    let mut command = Command::new("sh");
    let status = command.args(["-c", line]).stdin(Stdio::null()).status().map_err(|error| {
        io::Error::other(format!(
            "`!{line}` needs `sh`, and so on a cluster an `image:` tag: {error}"
        ))
    })?;
    if status.success() {
        Ok(())
    } else {
        Err(io::Error::other(format!("`!{line}` failed ({status})")))
    }
}
