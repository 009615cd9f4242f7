//! An array of numbers, as safetensors describes one.

use std::io;

use super::Object;

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// As in `F32`.
    pub dtype: String,
    pub shape: Vec<usize>,
    /// The elements, in row-major order.
    pub bytes: Vec<u8>,
}

/// A type that an [`Array`] can hold.
pub trait Element {
    const DTYPE: &'static str;

    fn append_to(&self, bytes: &mut Vec<u8>);
}

impl Element for bool {
    const DTYPE: &'static str = "BOOL";

    fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.push((*self).into());
    }
}

/// The size of an element, and a function that reads one.
type Reader = (usize, fn(&[u8]) -> Object);

macro_rules! elements {
    ($($type:ident $dtype:literal $variant:ident),*) => {
        $(impl Element for $type {
            const DTYPE: &'static str = $dtype;

            fn append_to(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        })*

        fn reader(dtype: &str) -> Option<Reader> {
            Some(match dtype {
                "BOOL" => (1, |bytes| Object::Bool(bytes[0] != 0)),
                $($dtype => (size_of::<$type>(), |bytes| {
                    Object::$variant(bytemuck::pod_read_unaligned::<$type>(bytes).into())
                }),)*
                _ => return None,
            })
        }
    };
}
elements!(
    u8 "U8" Int, u16 "U16" Int, u32 "U32" Int, u64 "U64" Int, i8 "I8" Int, i16 "I16" Int,
    i32 "I32" Int, i64 "I64" Int, f32 "F32" Float, f64 "F64" Float
);

impl Element for usize {
    const DTYPE: &'static str = "U64";

    fn append_to(&self, bytes: &mut Vec<u8>) {
        (*self as u64).append_to(bytes);
    }
}

impl Array {
    pub fn new<'a, T: Element + 'a>(shape: &[usize], all: impl Iterator<Item = &'a T>) -> Array {
        let mut bytes = Vec::new();
        all.for_each(|element| element.append_to(&mut bytes));
        Array { dtype: T::DTYPE.into(), shape: shape.into(), bytes }
    }

    /// All elements, in row-major order.
    pub fn elements(self) -> io::Result<impl ExactSizeIterator<Item = Object>> {
        let Array { dtype, bytes, .. } = self;
        let (size, read) = reader(&dtype).ok_or_else(|| {
            io::Error::other(format!("only a tensor can hold {dtype}; convert the array to F32"))
        })?;
        Ok((0..bytes.len() / size).map(move |at| read(&bytes[at * size..][..size])))
    }

    /// The parts along the first dimension, which must exist.
    pub(super) fn rows(self) -> impl ExactSizeIterator<Item = Object> {
        let Array { dtype, shape, bytes } = self;
        let size = bytes.len() / shape[0].max(1);
        (0..shape[0]).map(move |row| {
            let (shape, bytes) = (shape[1..].into(), bytes[row * size..][..size].into());
            Object::Array(Box::new(Array { dtype: dtype.clone(), shape, bytes }))
        })
    }
}
