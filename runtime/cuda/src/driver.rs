//! The calls to the driver, through candle's cudarc.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::{Arc, LazyLock};

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::sys::{self, CUdevice_attribute, CUmemPool_attribute};
use candle_core::cuda::cudarc::driver::{
    CudaContext, CudaStream, DevicePtr, DriverError, LaunchConfig, PushKernelArg, result,
};
use candle_core::cuda::cudarc::nvrtc;
use candle_core::op::BackpropOp;
use candle_core::{CudaStorage, Device, Error, Result, Storage, Tensor};

use crate::placement::{Machine, Version};

/// The target compute capability, such as `90`. The same variable configures candle's kernels.
const BUILT_FOR: u32 = match u32::from_str_radix(env!("CUDA_COMPUTE_CAP"), 10) {
    Ok(number) => number,
    Err(_) => panic!("CUDA_COMPUTE_CAP must be a number, such as 90"),
};

/// The same mask as `kale_kernels::Mask`, so that a seed drops the same elements on any device.
const DROPOUT: &str = r#"
__device__ unsigned scramble(unsigned bits) {
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bu;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
    return bits ^ (bits >> 16);
}

extern "C" __global__ void dropout_factors(
    float *factors, unsigned count, unsigned long long key, unsigned threshold, float scale
) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) {
        unsigned random = scramble(scramble((unsigned)key + index) ^ (unsigned)(key >> 32));
        factors[index] = random < threshold ? 0.0f : scale;
    }
}"#;

static DROPOUT_PTX: LazyLock<std::result::Result<String, nvrtc::CompileError>> =
    LazyLock::new(|| nvrtc::compile_ptx(DROPOUT).map(|ptx| ptx.to_src()));

pub(crate) fn detect() -> Result<Machine> {
    let version = |number: u32| (number / 1000, number % 1000 / 10);
    let mut driver = 0;
    // SAFETY: the call writes one integer. If it fails, `cards` fails too, with a better error.
    unsafe { sys::cuDriverGetVersion(&mut driver) };
    Ok(Machine {
        toolkit: version(sys::CUDA_VERSION),
        built_for: (BUILT_FOR / 10, BUILT_FOR % 10),
        driver: version(driver as u32),
        cards: cards().map_err(|error| format!("{:?}", error.0)),
    })
}

/// Lists the GPUs without creating a context, which would use memory on other workers' GPUs.
fn cards() -> std::result::Result<Vec<(String, String, Version)>, DriverError> {
    let card = |ordinal| {
        let device = result::device::get(ordinal)?;
        // SAFETY: the driver has just returned this device handle.
        let attribute = |which| unsafe { result::device::get_attribute(device, which) };
        let major = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let id = format!("{:02x?}", result::device::get_uuid(device)?.bytes);
        Ok((result::device::get_name(device)?, id, (major as u32, minor as u32)))
    };
    (0..CudaContext::device_count()?).map(card).collect()
}

pub(crate) fn open(ordinal: usize) -> Result<Device> {
    // `new_cuda` would give each thread its own stream, with no synchronisation between them.
    let device = Device::new_cuda_with_stream(ordinal)?;
    let cuda = device.as_cuda_device()?;
    // SAFETY: all of candle's work on this device runs in one stream. The only other stream is a
    // `SideStream`, which waits for candle's stream and synchronises before it releases a tensor.
    unsafe { cuda.disable_event_tracking() };
    let stream = cuda.cuda_stream();
    if stream.context().has_async_alloc() {
        // By default the pool releases its free memory to the system at every synchronisation.
        let (threshold, mut most) =
            (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: the context keeps its device valid, and this attribute is a `u64`.
        unsafe {
            let pool = result::device::get_mem_pool(stream.context().cu_device()).w()?;
            result::mem_pool::set_attribute(pool, threshold, (&raw mut most).cast()).w()?;
        }
    }
    Ok(device)
}

/// Returns dropout's factors for `count` elements: 0 where the hash of `key` and the element's
/// index is below `threshold`, and otherwise `scale`.
pub fn dropout_factors(
    device: &Device,
    count: usize,
    key: u64,
    threshold: u32,
    scale: f32,
) -> Result<Tensor> {
    let cuda = device.as_cuda_device()?;
    let threads = u32::try_from(count).ok().filter(|&count| count > 0).ok_or_else(|| {
        Error::Msg(format!("on a GPU, dropout takes 1 to {} elements, not {count}", u32::MAX))
    })?;
    let ptx = DROPOUT_PTX.as_ref().map_err(Clone::clone).w()?;
    let kernel = cuda.get_or_load_custom_func("dropout_factors", "kale", ptx)?;
    // SAFETY: the kernel writes every element before anything reads one.
    let mut factors = unsafe { cuda.alloc::<f32>(count) }?;
    let mut launch = kernel.builder();
    launch.arg(&mut factors).arg(&threads).arg(&key).arg(&threshold).arg(&scale);
    // SAFETY: the arguments match the kernel's parameters, and it writes only indices below
    // `count`.
    unsafe { launch.launch(LaunchConfig::for_num_elems(threads)) }.w()?;
    let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(factors, cuda.clone()));
    Ok(Tensor::from_storage(storage, count, BackpropOp::none(), false))
}

/// A stream whose work overlaps candle's.
pub(crate) struct SideStream(Arc<CudaStream>);

impl SideStream {
    /// Creates the stream, and makes its GPU the current device of this thread.
    pub fn new(device: &Device) -> Result<SideStream> {
        device.as_cuda_device()?.cuda_stream().context().new_stream().w().map(SideStream)
    }

    /// Calls `queue` with the address of the contiguous `f32` tensor `values`, and with this
    /// stream. The queued work starts once `values` is computed, and finishes before this method
    /// returns.
    pub fn change(
        &self,
        values: &Tensor,
        queue: impl FnOnce(*mut c_void, *mut c_void) -> Result<()>,
    ) -> Result<()> {
        let (storage, layout) = values.storage_and_layout();
        let (Storage::Cuda(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets())
        else {
            return Err(Error::Msg(format!("{values:?} is no contiguous tensor on a GPU")));
        };
        self.0.join(&storage.device.cuda_stream()).w()?;
        let view = storage.as_cuda_slice::<f32>()?.slice(start..end);
        let (address, _in_use) = view.device_ptr(&self.0);
        let queued = queue(address as *mut c_void, self.0.cu_stream().cast());
        queued.and(self.0.synchronize().w())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_toolkit_compiles_the_dropout_kernel() {
        assert!(super::DROPOUT_PTX.as_ref().unwrap().contains(".entry dropout_factors("));
    }
}
