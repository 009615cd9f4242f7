//! Host name lookup for a program that is statically linked against glibc before 2.34.
//!
//! Such a glibc loads its lookup code from shared libraries, which a pod's image does not have. So
//! static programs are linked with `--wrap=getaddrinfo`, which also covers the notebook's own
//! crates.

#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "this crate replaces a function of the C library")]

mod dns;
mod lookup;

use std::ffi::{CStr, CString};
pub use std::ffi::{c_char, c_int};

pub use libc::addrinfo;

/// The signature of `getaddrinfo`.
pub type GetAddrInfo = unsafe extern "C" fn(
    *const c_char,
    *const c_char,
    *const addrinfo,
    *mut *mut addrinfo,
) -> c_int;

/// Defines the symbol that `--wrap=getaddrinfo` needs. It links only with that flag.
#[macro_export]
macro_rules! wrap_getaddrinfo {
    () => {
        const _: () = {
            use $crate::{addrinfo, c_char, c_int};

            unsafe extern "C" {
                fn __real_getaddrinfo(
                    node: *const c_char,
                    service: *const c_char,
                    hints: *const addrinfo,
                    list: *mut *mut addrinfo,
                ) -> c_int;
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn __wrap_getaddrinfo(
                node: *const c_char,
                service: *const c_char,
                hints: *const addrinfo,
                list: *mut *mut addrinfo,
            ) -> c_int {
                // SAFETY: the caller meets the contract of `getaddrinfo`.
                unsafe { $crate::getaddrinfo(__real_getaddrinfo, node, service, hints, list) }
            }
        };
    };
}

/// Calls `real`, after resolving the host name if this glibc cannot.
///
/// # Safety
///
/// `real` is glibc's `getaddrinfo`, and the other arguments meet its contract.
pub unsafe fn getaddrinfo(
    real: GetAddrInfo,
    node: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    list: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: glibc returns a static string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    // SAFETY: the arguments are passed on unchanged.
    unsafe {
        match node.is_null() || has_built_in_lookup(&version.to_string_lossy()) {
            true => real(node, service, hints, list),
            false => resolve(real, CStr::from_ptr(node), service, hints, list),
        }
    }
}

fn has_built_in_lookup(version: &str) -> bool {
    version.split('.').map_while(|part| part.parse::<u32>().ok()).ge([2, 34])
}

/// glibc builds the list from numeric addresses, so that its `freeaddrinfo` can free the list.
///
/// # Safety
///
/// As for [`getaddrinfo`].
unsafe fn resolve(
    real: GetAddrInfo,
    node: &CStr,
    service: *const c_char,
    hints: *const addrinfo,
    list: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: `hints` is null or valid, and all-zero hints restrict nothing.
    let asked = unsafe { hints.as_ref().copied().unwrap_or(std::mem::zeroed()) };
    let numeric = addrinfo { ai_flags: asked.ai_flags | libc::AI_NUMERICHOST, ..asked };
    // SAFETY: the caller guarantees that `service` and `list` are valid.
    let mut status = unsafe { real(node.as_ptr(), service, &numeric, list) };
    if status != libc::EAI_NONAME || asked.ai_flags & libc::AI_NUMERICHOST != 0 {
        return status;
    }
    let Ok(addresses) = lookup::addresses(&node.to_string_lossy()) else { return libc::EAI_AGAIN };
    let mut tail = list;
    for address in addresses {
        let address = CString::new(address.to_string()).expect("an address has no NUL");
        // SAFETY: `tail` is `list`, or the `ai_next` of the last entry that glibc has allocated.
        unsafe {
            // This fails for an address of a family that `hints` excludes.
            let mut found = std::ptr::null_mut();
            if real(address.as_ptr(), service, &numeric, &mut found) == 0 {
                (status, *tail) = (0, found);
                while !(*tail).is_null() {
                    tail = &raw mut (**tail).ai_next;
                }
            }
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_glibc_needs_help() {
        let versions = ["2.9", "2.28", "2.33", "2.34", "2.39.9000", "3.0"];
        assert_eq!(versions.map(has_built_in_lookup), [false, false, false, true, true, true]);
    }

    #[test]
    fn a_name_and_an_address_give_the_socket_address_with_its_port() {
        for node in [c"localhost", c"127.0.0.1"] {
            // SAFETY: the list is read only after a success, and an entry of `AF_INET` has a
            // `sockaddr_in`.
            let found = unsafe {
                let hints = addrinfo { ai_family: libc::AF_INET, ..std::mem::zeroed() };
                let mut list = std::ptr::null_mut();
                assert_eq!(resolve(libc::getaddrinfo, node, c"80".as_ptr(), &hints, &mut list), 0);
                let found = *(*list).ai_addr.cast::<libc::sockaddr_in>();
                libc::freeaddrinfo(list);
                found
            };
            assert_eq!(found.sin_addr.s_addr.to_ne_bytes(), [127, 0, 0, 1]);
            assert_eq!(u16::from_be(found.sin_port), 80);
        }
    }
}
