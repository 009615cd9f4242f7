//! The functions of libc that are traced, and what each call means.

#![expect(unsafe_code, reason = "these functions stand between the program and libc")]

pub use libc;

/// Calls `$each!` with each traced function's signature and the statement that reports a call.
#[doc(hidden)]
#[macro_export]
macro_rules! __traced_functions {
    ($($each:tt)+) => {
        $($each)+! { result;
            open(path: Text, flags: c_int, mode: c_uint) -> c_int { open(AT_FDCWD, path, flags, result >= 0) }
            openat(base: c_int, path: Text, flags: c_int, mode: c_uint) -> c_int { open(base, path, flags, result >= 0) }
            fopen(path: Text, mode: Text) -> Pointer { fopen(path, mode, !result.is_null()) }
            opendir(path: Text) -> Pointer { note_lookup(AT_FDCWD, path, Access::READ, !result.is_null()) }
            stat(path: Text, found: Pointer) -> c_int { note_lookup(AT_FDCWD, path, Access::STAT, result == 0) }
            lstat(path: Text, found: Pointer) -> c_int { note_lookup(AT_FDCWD, path, Access::STAT, result == 0) }
            fstatat(base: c_int, path: Text, found: Pointer, flags: c_int) -> c_int { note_lookup(base, path, Access::STAT, result == 0) }
            access(path: Text, mode: c_int) -> c_int { note_lookup(AT_FDCWD, path, Access::STAT, result == 0) }
            readlink(path: Text, found: Pointer, size: usize) -> isize { note_lookup(AT_FDCWD, path, Access::STAT, result >= 0) }
            realpath(path: Text, found: Pointer) -> Pointer { note_lookup(AT_FDCWD, path, Access::STAT, !result.is_null()) }
            mkdir(path: Text, mode: c_uint) -> c_int { write(AT_FDCWD, path, result == 0) }
            mkdirat(base: c_int, path: Text, mode: c_uint) -> c_int { write(base, path, result == 0) }
            rmdir(path: Text) -> c_int { write(AT_FDCWD, path, result == 0) }
            unlink(path: Text) -> c_int { write(AT_FDCWD, path, result == 0) }
            unlinkat(base: c_int, path: Text, flags: c_int) -> c_int { write(base, path, result == 0) }
            chmod(path: Text, mode: c_uint) -> c_int { write(AT_FDCWD, path, result == 0) }
            symlink(target: Text, path: Text) -> c_int { write(AT_FDCWD, path, result == 0) }
            rename(from: Text, to: Text) -> c_int { rename((AT_FDCWD, from), (AT_FDCWD, to), result == 0) }
            renameat(old: c_int, from: Text, new: c_int, to: Text) -> c_int { rename((old, from), (new, to), result == 0) }
            linkat(old: c_int, from: Text, new: c_int, to: Text, flags: c_int) -> c_int { link((old, from), (new, to), result == 0) }
            chdir(path: Text) -> c_int { change_of_directory() }
            getenv(name: Text) -> Pointer { variable(name) }
            socket(family: c_int, kind: c_int, protocol: c_int) -> c_int { network() }
            posix_spawnp(id: Pointer, file: Text, actions: Pointer, options: Pointer, args: Pointer, variables: Pointer) -> c_int { process() }
        }
    };
}

/// Functions that only glibc has, or that Rust calls under these names only there.
#[doc(hidden)]
#[macro_export]
macro_rules! __traced_glibc_functions {
    ($($each:tt)+) => {
        $($each)+! { result;
            open64(path: Text, flags: c_int, mode: c_uint) -> c_int { open(AT_FDCWD, path, flags, result >= 0) }
            openat64(base: c_int, path: Text, flags: c_int, mode: c_uint) -> c_int { open(base, path, flags, result >= 0) }
            fopen64(path: Text, mode: Text) -> Pointer { fopen(path, mode, !result.is_null()) }
            stat64(path: Text, found: Pointer) -> c_int { note_lookup(AT_FDCWD, path, Access::STAT, result == 0) }
            lstat64(path: Text, found: Pointer) -> c_int { note_lookup(AT_FDCWD, path, Access::STAT, result == 0) }
            fstatat64(base: c_int, path: Text, found: Pointer, flags: c_int) -> c_int { note_lookup(base, path, Access::STAT, result == 0) }
        }
    };
}

macro_rules! names {
    ($result:ident; $($name:ident $arguments:tt -> $output:ty $report:block)*) => {
        &[$(stringify!($name)),*]
    };
}

/// The functions for the linker's `--wrap`.
pub const FUNCTIONS: [&[&str]; 3] =
    [__traced_functions!(names), __traced_glibc_functions!(names), &["statx", "fork"]];

#[doc(hidden)]
#[macro_export]
macro_rules! __define_wrappers {
    ($result:ident; $($name:ident($($argument:ident: $kind:ty),*) -> $output:ty $report:block)*) => {$(
        const _: () = {
            unsafe extern "C" {
                #[link_name = concat!("__real_", stringify!($name))]
                fn real($($argument: $kind),*) -> $output;
            }

            #[unsafe(export_name = concat!("__wrap_", stringify!($name)))]
            unsafe extern "C" fn wrapper($($argument: $kind),*) -> $output {
                // SAFETY: the caller meets the libc function's contract, so `Text`s are C strings.
                unsafe {
                    let $result = real($($argument),*);
                    keeping_errno(|| $report);
                    $result
                }
            }
        };
    )*};
}

/// Defines the symbols that `--wrap` needs for [`FUNCTIONS`]. It links only with those flags.
#[macro_export]
macro_rules! wrap_libc {
    () => {
        const _: () = {
            use $crate::trace::libc::{self, AT_FDCWD, c_int, c_uint};
            use $crate::trace::{Access, report::*};

            $crate::__traced_functions!($crate::__define_wrappers);
            #[cfg(target_env = "gnu")]
            $crate::__traced_glibc_functions!($crate::__define_wrappers);

            // Old versions of libc lack this function.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn __wrap_statx(
                base: c_int,
                path: Text,
                flags: c_int,
                mask: c_uint,
                found: Pointer,
            ) -> c_int {
                // SAFETY: the caller meets the contract of the system call.
                unsafe {
                    let result =
                        libc::syscall(libc::SYS_statx, base, path, flags, mask, found) as c_int;
                    keeping_errno(|| note_lookup(base, path, Access::STAT, result == 0));
                    result
                }
            }

            unsafe extern "C" {
                fn __real_fork() -> c_int;
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn __wrap_fork() -> c_int {
                process();
                // SAFETY: the caller meets the contract of `fork`.
                let result = unsafe { __real_fork() };
                if result == 0 {
                    stop_in_child();
                }
                result
            }
        };
    };
}

/// The functions that the wrappers call. Each `Text` argument must be null or a C string.
#[expect(clippy::missing_safety_doc)]
pub mod report {
    use std::ffi::{CStr, c_char, c_int, c_void};
    use std::io;
    use std::sync::atomic::Ordering::Relaxed;

    use crate::trace::{Access, IS_STARTED, note_change_of_directory, record};

    pub type Text = *const c_char;
    pub type Pointer = *mut c_void;

    pub fn keeping_errno(report: impl FnOnce()) {
        let before = io::Error::last_os_error().raw_os_error().unwrap_or(0);
        report();
        // SAFETY: this is the calling thread's own variable.
        unsafe { *libc::__errno_location() = before };
    }

    unsafe fn bytes<'a>(text: Text) -> &'a [u8] {
        // SAFETY: the caller has a C string.
        if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
    }

    unsafe fn add(base: c_int, path: Text, access: Access) {
        // SAFETY: the caller has a C string.
        let path = unsafe { bytes(path) };
        // With an empty path, the call refers to a file that is already open.
        if !path.is_empty() {
            record(|trace| trace.add_file((base != libc::AT_FDCWD).then_some(base), path, access));
        }
    }

    pub unsafe fn note_lookup(base: c_int, path: Text, access: Access, has_succeeded: bool) {
        let is_missing =
            !has_succeeded && io::Error::last_os_error().kind() == io::ErrorKind::NotFound;
        // SAFETY: the caller has a C string.
        unsafe { add(base, path, if is_missing { access | Access::MISSING } else { access }) }
    }

    pub unsafe fn write(base: c_int, path: Text, has_succeeded: bool) {
        // SAFETY: the caller has a C string.
        unsafe {
            if has_succeeded {
                add(base, path, Access::WRITE)
            } else {
                note_lookup(base, path, Access::STAT, false)
            }
        }
    }

    pub unsafe fn open(base: c_int, path: Text, flags: c_int, has_succeeded: bool) {
        let is_unnamed = flags & libc::O_TMPFILE == libc::O_TMPFILE;
        let writes = flags & libc::O_ACCMODE != libc::O_RDONLY && !is_unnamed;
        let replaces = flags & (libc::O_TRUNC | libc::O_EXCL) != 0;
        let only_appends = flags & libc::O_ACCMODE == libc::O_WRONLY && flags & libc::O_APPEND != 0;
        let reads = if only_appends { Access::default() } else { Access::READ };
        // SAFETY: the caller has a C string.
        unsafe {
            match (writes, has_succeeded) {
                (true, true) if !replaces => {
                    add(base, path, reads | Access::WRITE | Access::UPDATE)
                }
                (true, _) => write(base, path, has_succeeded),
                (false, _) if is_unnamed => {}
                (false, _) => note_lookup(base, path, Access::READ, has_succeeded),
            }
        }
    }

    pub unsafe fn fopen(path: Text, mode: Text, has_succeeded: bool) {
        // SAFETY: the caller has C strings.
        unsafe {
            let flags = match bytes(mode) {
                [b'w', ..] => libc::O_WRONLY | libc::O_TRUNC,
                [b'r', rest @ ..] if !rest.contains(&b'+') => libc::O_RDONLY,
                [b'a', rest @ ..] if !rest.contains(&b'+') => libc::O_WRONLY | libc::O_APPEND,
                _ => libc::O_RDWR,
            };
            open(libc::AT_FDCWD, path, flags, has_succeeded);
        }
    }

    pub unsafe fn link(from: (c_int, Text), to: (c_int, Text), has_succeeded: bool) {
        // SAFETY: the caller has C strings.
        unsafe {
            note_lookup(from.0, from.1, Access::READ, has_succeeded);
            write(to.0, to.1, has_succeeded);
        }
    }

    pub unsafe fn rename(from: (c_int, Text), to: (c_int, Text), has_succeeded: bool) {
        // SAFETY: the caller has C strings.
        unsafe {
            link(from, to, has_succeeded);
            write(from.0, from.1, has_succeeded);
        }
    }

    pub unsafe fn variable(name: Text) {
        // SAFETY: the caller has a C string.
        let name = String::from_utf8_lossy(unsafe { bytes(name) });
        record(|trace| _ = trace.accesses.variables.insert(name.into()));
    }

    pub fn change_of_directory() {
        note_change_of_directory();
    }

    pub fn network() {
        record(|trace| trace.accesses.network = true);
    }

    pub fn process() {
        record(|trace| trace.accesses.process = true);
    }

    /// Stops tracing in a forked child, where another thread's lock would never be released.
    pub fn stop_in_child() {
        IS_STARTED.store(false, Relaxed);
    }
}
