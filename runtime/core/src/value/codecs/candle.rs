//! candle's tensors, as safetensors. `Var` is deliberately unsupported, since it shares its memory.

/// Implements `Store<$marker>` for candle's `Tensor`, `Device`, `DType` and `Shape`.
///
/// A tensor on a GPU is an error, unless `leaves_gpu` is set. The tensor then loads on the CPU.
#[macro_export]
macro_rules! store_candle {
    ($marker:ty, $candle:ident) => {
        $crate::store_candle!($marker, $candle, leaves_gpu = false);
    };
    ($marker:ty, $candle:ident, leaves_gpu = $leaves_gpu:literal) => {
        const _: () = {
            use ::std::io::{Error, Result};
            use ::std::prelude::rust_2024::*;
            use ::$candle::{DType, Device, Shape, Storage, Tensor, WithDType};
            use $crate::value::codecs::safetensors;
            use $crate::value::{Decoder, Encoder, Store, TypeWalker, damaged};

    $crate::__store_as!([] $marker; DType as String,
                |dtype| dtype.as_str().into(), |name| name.parse().ok());
    $crate::__store_as!([] $marker; Shape as Vec<usize>,
                |shape| shape.dims().into(), |dims| Some(dims.into()));

            impl Store<$marker> for Device {
                fn save(&self, out: &mut Encoder<'_>) -> Result<()> {
                    if !self.is_cpu() {
                        return Err(Error::other("it is on a GPU: move it to `Device::Cpu` first"));
                    }
                    out.count(0)
                }

                fn load(input: &mut Decoder<'_>) -> Result<Self> {
                    if input.count()? == 0 { Ok(Device::Cpu) } else { Err(damaged()) }
                }
            }

            /// Writes directly from the tensor's memory, since a copy would double peak memory.
            fn save_elements<T>(tensor: &Tensor, out: &mut Encoder<'_>) -> Result<()>
            where
                T: WithDType + Store<$marker>,
            {
                let tensor = tensor.contiguous().map_err(Error::other)?;
                let (storage, layout) = tensor.storage_and_layout();
                let Storage::Cpu(storage) = &*storage else { return Err(damaged()) };
                let elements = storage.as_slice::<T>().map_err(Error::other)?;
                T::save_all(&elements[layout.start_offset()..][..tensor.elem_count()], out)
            }

            fn load_elements<T>(shape: Vec<usize>, input: &mut Decoder<'_>) -> Result<Tensor>
            where
                T: WithDType + Store<$marker>,
            {
                let elements = T::load_all(shape.iter().product(), input)?;
                Tensor::from_vec(elements, shape, &Device::Cpu).map_err(Error::other)
            }

            impl Store<$marker> for Tensor {
                fn walk(walker: &mut TypeWalker) {
                    walker.traits.shares_memory = true;
                }

                fn save(&self, out: &mut Encoder<'_>) -> Result<()> {
                    if $leaves_gpu && !self.device().is_cpu() {
                        let copy = self.detach().to_device(&Device::Cpu).map_err(Error::other)?;
                        return <Tensor as Store<$marker>>::save(&copy, out);
                    }
                    <Device as Store<$marker>>::save(self.device(), out)?;
                    let dtype = self.dtype();
                    let name = dtype.as_str().to_uppercase();
                    safetensors::write_header(&name, dtype.size_in_bytes(), self.dims(), out)?;
                    match dtype {
                        DType::U8 => save_elements::<u8>(self, out),
                        DType::U32 => save_elements::<u32>(self, out),
                        DType::I64 => save_elements::<i64>(self, out),
                        DType::F32 => save_elements::<f32>(self, out),
                        DType::F64 => save_elements::<f64>(self, out),
                        _ => self.write_bytes(out).map_err(Error::other),
                    }
                }

                fn load(input: &mut Decoder<'_>) -> Result<Self> {
                    let device = <Device as Store<$marker>>::load(input)?;
                    let (name, shape, size) = safetensors::read_header(input)?;
                    match name.to_lowercase().parse().map_err(|_| damaged())? {
                        DType::U8 => load_elements::<u8>(shape, input),
                        DType::U32 => load_elements::<u32>(shape, input),
                        DType::I64 => load_elements::<i64>(shape, input),
                        DType::F32 => load_elements::<f32>(shape, input),
                        DType::F64 => load_elements::<f64>(shape, input),
                        dtype => {
                            let bytes = <u8 as Store<$marker>>::load_all(size, input)?;
                            Tensor::from_raw_buffer(&bytes, dtype, &shape, &device)
                                .map_err(Error::other)
                        }
                    }
                }
            }
        };
    };
}
