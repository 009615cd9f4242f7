//! What the code generated around a cell calls.

use std::any::type_name;
use std::fmt;

use crate::task::control::{self, Message};

/// Lets a variable that no later cell uses live on, as it would in a notebook. Its destructor
/// might delete a temporary directory, or close a channel, that later cells still need.
pub fn keep<T>(variable: T) {
    std::mem::forget(variable);
}

/// Shows a cell's final expression, unless it is `()`.
pub fn display<T: ?Sized>(_value: &T, text: fmt::Arguments<'_>) {
    if type_name::<T>() != type_name::<()>() {
        control::send(&Message::Display { mime: "text/plain".into(), data: fmt::format(text) });
    }
}
