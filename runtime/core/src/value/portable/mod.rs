//! The values that pass between Rust and Python steps.

mod array;
mod file;
mod frame;
mod standard;
#[cfg(test)]
mod tests;

use std::io;

pub use array::{Array, Element};
pub use file::{read, write};
pub use frame::Frame;

use super::short_type_name;

/// A type that has a counterpart in Python. `M` is a marker, as for [`Store`](super::Store).
#[diagnostic::on_unimplemented(
    message = "a value of the type `{Self}` cannot pass to or from Python"
)]
pub trait Portable<M>: Sized {
    fn to_object(&self) -> io::Result<Object>;

    fn from_object(object: Object) -> io::Result<Self>;
}

/// A value as Python sees it.
#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<Object>),
    Tuple(Vec<Object>),
    Dict(Vec<(Object, Object)>),
    Array(Box<Array>),
    Frame(Frame),
    /// A frame as an Arrow IPC file.
    Arrow(Vec<u8>),
    /// A model's weights and card, as a safetensors file.
    Model(Vec<u8>),
}

impl Object {
    /// The error for an object that cannot become a `T`.
    pub fn is_no<T>(&self) -> io::Error {
        let found = match self {
            Object::None => "`None`".into(),
            Object::Bool(_) => "a `bool`".into(),
            Object::Int(number) => format!("the `int` {number}"),
            Object::Float(number) => format!("the `float` {number:?}"),
            Object::Text(_) => "a `str`".into(),
            Object::List(items) => format!("a `list` of length {}", items.len()),
            Object::Tuple(items) => format!("a `tuple` of length {}", items.len()),
            Object::Dict(_) => "a `dict`".into(),
            Object::Array(it) => format!("an array of {} with the shape {:?}", it.dtype, it.shape),
            Object::Frame(_) | Object::Arrow(_) => "a frame".into(),
            Object::Model(_) => "a model".into(),
        };
        let wanted = short_type_name(std::any::type_name::<T>());
        io::Error::other(format!("Python gives {found} where Rust needs `{wanted}`"))
    }

    /// The number in an array with no dimensions, or else the object itself.
    fn into_scalar(self) -> io::Result<Object> {
        match self {
            Object::Array(array) if array.shape.is_empty() => {
                array.elements()?.next().ok_or_else(super::damaged)
            }
            other => Ok(other),
        }
    }

    /// The items of a list or a tuple, or the rows of an array, for a `T`.
    fn into_items<T>(self) -> io::Result<Box<dyn ExactSizeIterator<Item = Object>>> {
        match self {
            Object::List(items) | Object::Tuple(items) => Ok(Box::new(items.into_iter())),
            Object::Array(array) if array.shape.len() == 1 => Ok(Box::new(array.elements()?)),
            Object::Array(array) if array.shape.len() > 1 => Ok(Box::new(array.rows())),
            other => Err(other.is_no::<T>()),
        }
    }
}
