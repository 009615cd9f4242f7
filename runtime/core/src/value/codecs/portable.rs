//! Macros that implement [`Portable`](crate::value::portable::Portable) for other crates' types.

#[macro_export]
macro_rules! portable_candle {
    ($marker:ty, $candle:ident) => {
        const _: () = {
            use ::std::io::{Error, Result};
            use ::std::prelude::rust_2024::*;
            use ::$candle::{Device, Tensor};
            use $crate::value::portable::{Array, Object, Portable};

            impl Portable<$marker> for Tensor {
                fn to_object(&self) -> Result<Object> {
                    let mut bytes = Vec::new();
                    let on_cpu = self.detach().to_device(&Device::Cpu);
                    on_cpu.and_then(|it| it.write_bytes(&mut bytes)).map_err(Error::other)?;
                    let (dtype, shape) = (self.dtype().as_str().to_uppercase(), self.dims().into());
                    Ok(Object::Array(Box::new(Array { dtype, shape, bytes })))
                }

                fn from_object(object: Object) -> Result<Self> {
                    let Object::Array(array) = &object else { return Err(object.is_no::<Self>()) };
                    // candle's masks are `u8`.
                    let dtype = array.dtype.replace("BOOL", "U8").to_lowercase().parse();
                    let dtype = dtype.map_err(|_| object.is_no::<Self>())?;
                    Tensor::from_raw_buffer(&array.bytes, dtype, &array.shape, &Device::Cpu)
                        .map_err(Error::other)
                }
            }
        };
    };
}

#[macro_export]
macro_rules! portable_ndarray {
    ($marker:ty, $ndarray:ident) => {
        const _: () = {
            use ::std::io::{Error, Result};
            use ::std::prelude::rust_2024::*;
            use ::$ndarray::{Array, ArrayD, Dimension};
            use $crate::value::portable::{self, Element, Object, Portable};

            impl<A: Element + Portable<$marker>, D: Dimension> Portable<$marker> for Array<A, D> {
                fn to_object(&self) -> Result<Object> {
                    Ok(Object::Array(Box::new(portable::Array::new(self.shape(), self.iter()))))
                }

                fn from_object(object: Object) -> Result<Self> {
                    let mismatch = object.is_no::<Self>();
                    let Object::Array(array) = object else { return Err(mismatch) };
                    let shape = array.shape.clone();
                    let elements = array.elements()?.map(A::from_object).collect::<Result<_>>()?;
                    let array = ArrayD::from_shape_vec(shape, elements).map_err(Error::other)?;
                    array.into_dimensionality().map_err(|_| mismatch)
                }
            }
        };
    };
}

#[macro_export]
macro_rules! portable_polars {
    ($marker:ty, $polars:ident) => {
        const _: () = {
            use ::std::io::{Cursor, Error, Result};
            use ::std::prelude::rust_2024::*;
            use ::$polars::prelude::{CompatLevel, DataFrame, IpcReader, IpcWriter};
            use ::$polars::prelude::{SerReader, SerWriter};
            use $crate::value::portable::{Object, Portable};

            impl Portable<$marker> for DataFrame {
                fn to_object(&self) -> Result<Object> {
                    let mut bytes = Vec::new();
                    // pandas cannot read all of the newer layouts.
                    (IpcWriter::new(&mut bytes).with_compat_level(CompatLevel::oldest()))
                        .finish(&mut self.clone())
                        .map_err(Error::other)?;
                    Ok(Object::Arrow(bytes))
                }

                fn from_object(object: Object) -> Result<Self> {
                    let Object::Arrow(bytes) = object else { return Err(object.is_no::<Self>()) };
                    IpcReader::new(Cursor::new(bytes)).finish().map_err(Error::other)
                }
            }
        };
    };
}
