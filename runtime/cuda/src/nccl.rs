//! The five NCCL functions that a sum all-reduce needs.
//!
//! The library is loaded at run time. candle's cudarc would link it, and then the program could not
//! start on a machine without NCCL.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use candle_core::{Device, Error, Result, Tensor};
use libloading::Library;

use crate::driver::SideStream;

const FILE: &str = "libnccl.so.2";
/// `ncclFloat32` and `ncclSum`.
const F32: c_int = 7;
const SUM: c_int = 0;

#[repr(C)]
struct Id([u8; 128]);

type Pointer = *mut c_void;

pub struct Nccl {
    get_unique_id: unsafe extern "C" fn(*mut Id) -> c_int,
    init_rank: unsafe extern "C" fn(*mut Pointer, c_int, Id, c_int) -> c_int,
    all_reduce:
        unsafe extern "C" fn(Pointer, Pointer, usize, c_int, c_int, Pointer, Pointer) -> c_int,
    abort: unsafe extern "C" fn(Pointer) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    _library: Library,
}

impl Nccl {
    /// Returns the library, or the reason why it is unavailable.
    pub fn get() -> std::result::Result<&'static Nccl, String> {
        static LOADED: LazyLock<Option<Nccl>> = LazyLock::new(|| Nccl::load().ok());
        LOADED.as_ref().ok_or_else(|| format!("{FILE} cannot be loaded"))
    }

    fn load() -> std::result::Result<Nccl, libloading::Error> {
        // SAFETY: the signatures match nccl.h, and the library stays loaded for as long as the
        // function pointers exist.
        unsafe {
            let library = Library::new(FILE)?;
            Ok(Nccl {
                get_unique_id: *library.get("ncclGetUniqueId")?,
                init_rank: *library.get("ncclCommInitRank")?,
                all_reduce: *library.get("ncclAllReduce")?,
                abort: *library.get("ncclCommAbort")?,
                error_string: *library.get("ncclGetErrorString")?,
                _library: library,
            })
        }
    }

    /// Creates the rendezvous id of a new group. Only one rank calls this.
    pub fn new_id(&self) -> Result<Vec<u8>> {
        let mut id = Id([0; _]);
        // SAFETY: the call writes one id.
        self.check(unsafe { (self.get_unique_id)(&mut id) }).map(|()| id.0.into())
    }

    /// Blocks, with no timeout, until all `size` ranks have joined.
    pub fn join(&'static self, id: &[u8], rank: usize, size: usize, on: &Device) -> Result<Group> {
        let id = Id(id.try_into().map_err(Error::wrap)?);
        let (stream, mut handle) = (SideStream::new(on)?, std::ptr::null_mut());
        // SAFETY: the call writes one handle, for the GPU that `SideStream::new` has made current.
        self.check(unsafe { (self.init_rank)(&mut handle, size as c_int, id, rank as c_int) })?;
        Ok(Group { nccl: self, handle, stream, is_aborted: AtomicBool::new(false) })
    }

    fn check(&self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: NCCL returns a static string for any code.
        let words = unsafe { CStr::from_ptr((self.error_string)(code)) };
        Err(Error::Msg(words.to_string_lossy().into()))
    }
}

/// One rank's communicator. It lives until it is aborted or the process exits, because destroying a
/// communicator waits for peers that may have exited.
pub struct Group {
    nccl: &'static Nccl,
    handle: Pointer,
    stream: SideStream,
    is_aborted: AtomicBool,
}

// SAFETY: NCCL lets any thread use a communicator.
unsafe impl Send for Group {}
// SAFETY: a worker runs one all-reduce at a time, and NCCL lets another thread abort it.
unsafe impl Sync for Group {}

impl Group {
    /// Replaces the contiguous `f32` tensor `values` with its sum over all ranks. Blocks until all
    /// ranks have taken part or [`Group::abort`] is called.
    pub fn sum(&self, values: &Tensor) -> Result<()> {
        let (nccl, count) = (self.nccl, values.elem_count());
        self.stream.change(values, |address, stream| {
            if self.is_aborted.load(Ordering::SeqCst) {
                return Err(Error::Msg("the communicator has been aborted".into()));
            }
            // SAFETY: the handle is valid, and the `count` values at `address` stay allocated until
            // the stream has finished.
            nccl.check(unsafe {
                (nccl.all_reduce)(address, address, count, F32, SUM, self.handle, stream)
            })
        })
    }

    /// Cancels any sum that another thread is blocked in, and makes all later sums fail.
    pub fn abort(&self) {
        if !self.is_aborted.swap(true, Ordering::SeqCst) {
            // SAFETY: the handle is valid, and is freed only here, once.
            unsafe { (self.nccl.abort)(self.handle) };
        }
    }
}

#[cfg(all(test, cuda))]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_library_has_these_functions_and_makes_ids() -> Result<()> {
        let nccl = match Nccl::get() {
            Ok(nccl) => nccl,
            Err(why) => return Ok(writeln!(std::io::stderr(), "skipped: NCCL's ids: {why}")?),
        };
        assert_ne!(nccl.new_id()?, nccl.new_id()?);
        assert!(nccl.check(4).unwrap_err().to_string().starts_with("invalid argument"));
        if std::env::var_os("KALE_TEST_GPU").is_some() {
            let (device, _) = crate::open(0)?;
            let values = Tensor::new(&[1f32, 2.0], &device)?;
            nccl.join(&nccl.new_id()?, 0, 1, &device)?.sum(&values)?;
            assert_eq!(values.to_vec1::<f32>()?, [1.0, 2.0]);
        }
        Ok(())
    }
}
