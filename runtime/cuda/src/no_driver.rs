//! The stub that replaces `driver.rs` in a build without the CUDA toolkit.

use std::ffi::c_void;

use candle_core::{Device, Error, Result, Tensor};

use crate::placement::Machine;

fn refuse<T>() -> Result<T> {
    Err(Error::Msg("this is no CUDA build, so it cannot use a GPU".into()))
}

pub(crate) fn detect() -> Result<Machine> {
    refuse()
}

pub(crate) fn open(_: usize) -> Result<Device> {
    refuse()
}

/// Fails, since no tensor of this build is on a GPU.
pub fn dropout_factors(_: &Device, _: usize, _: u64, _: u32, _: f32) -> Result<Tensor> {
    refuse()
}

pub(crate) struct SideStream;

impl SideStream {
    pub fn new(_: &Device) -> Result<SideStream> {
        refuse()
    }

    pub fn change(
        &self,
        _: &Tensor,
        _: impl FnOnce(*mut c_void, *mut c_void) -> Result<()>,
    ) -> Result<()> {
        refuse()
    }
}
