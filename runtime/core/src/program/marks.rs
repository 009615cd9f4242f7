//! Markers that generated code calls, so that the compiler can analyse the object files.
//!
//! The compiler recognises these functions by name. None of them changes a cell's behaviour.

use std::hint::black_box;

/// Makes the calling function refer to a static called `$name`, which identifies the function.
#[doc(hidden)]
#[macro_export]
macro_rules! __mark {
    ($name:ident) => {{
        static $name: u8 = 0;
        $crate::program::marks::refer(&$name);
    }};
}

/// Defines and calls a function `$name` that refers to the destructor of `$variable`.
#[doc(hidden)]
#[macro_export]
macro_rules! __mark_destructor {
    ($name:ident, $number:literal, $variable:expr) => {{
        #[inline(never)]
        fn $name<T>() {
            // The number keeps LLVM from merging the functions of two variables.
            let destructor = ::core::ptr::drop_in_place::<T> as unsafe fn(*mut T);
            ::core::hint::black_box(($number, destructor));
        }
        #[inline(always)]
        fn __kale_mark<T>(_: &T) {
            if const { ::core::mem::needs_drop::<T>() } {
                $name::<T>();
            }
        }
        __kale_mark(&$variable);
    }};
}

/// Makes the caller refer to `marker`.
#[inline(never)]
pub fn refer(marker: &'static u8) {
    black_box(marker);
}

/// Returns `written`. Compiles only if `written` and `_expected` are the same function.
#[inline(always)]
pub fn same<F>(written: F, _expected: F) -> F {
    written
}

/// Compiles only if `value` is a `T` or a plain pointer to one.
#[inline(always)]
pub fn receiver<T>(value: &impl std::borrow::Borrow<T>) -> &T {
    value.borrow()
}

/// Wraps a file function whose path the compiler has read from the source.
#[inline(always)]
pub fn file_call_1<A, R>(function: impl FnOnce(A) -> R) -> impl FnOnce(A) -> R {
    move |first| file_call(move || function(first))
}

/// Like [`file_call_1`], for a function of two arguments.
#[inline(always)]
pub fn file_call_2<A, B, R>(function: impl FnOnce(A, B) -> R) -> impl FnOnce(A, B) -> R {
    move |first, second| file_call(move || function(first, second))
}

/// The compiler's call-graph analysis stops at this function.
#[inline(never)]
fn file_call<R>(call: impl FnOnce() -> R) -> R {
    call()
}

/// Declares that the workers of the calling cell's job read files.
#[inline(never)]
pub fn workers_read_files() {
    black_box(0u8);
}

/// Declares that the workers of the calling cell's job write files.
#[inline(never)]
pub fn workers_write_files() {
    black_box(1u8);
}
