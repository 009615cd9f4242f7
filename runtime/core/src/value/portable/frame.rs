//! A table for a Rust notebook that has no polars.

use std::{fmt, io};

use super::{Object, Portable, file};
use crate::value::{Decoder, Encoder, Store, damaged};

/// Named columns of one length. A Python step gives and gets it as a pandas `DataFrame`.
#[derive(Clone, Default, PartialEq)]
pub struct Frame(Vec<(String, Object)>);

fn length(column: &Object) -> usize {
    match column {
        Object::Array(array) => array.shape.first().copied().unwrap_or(0),
        Object::List(items) => items.len(),
        _ => 0,
    }
}

impl Frame {
    /// A frame with no columns.
    pub fn new() -> Frame {
        Frame::default()
    }

    /// The names of the columns, in order.
    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.0.first().map_or(0, |(_, column)| length(column))
    }

    /// A copy of the column `name`. A column with missing values needs an `Option`.
    pub fn column<T: Portable<()>>(&self, name: &str) -> io::Result<Vec<T>> {
        let Some((_, column)) = self.0.iter().find(|(other, _)| other == name) else {
            let names = self.names().join(", ");
            return Err(io::Error::other(format!("the frame has no `{name}`; it has {names}")));
        };
        Vec::from_object(column.clone())
            .map_err(|error| io::Error::other(format!("in the column `{name}`, {error}")))
    }

    /// The frame with `values` as the column `name`, which is added at the end or replaced.
    pub fn with<T: Portable<()>>(mut self, name: &str, values: Vec<T>) -> io::Result<Frame> {
        if !self.0.is_empty() && values.len() != self.height() {
            let (given, height) = (values.len(), self.height());
            let message = format!("`{name}` has {given} values, but the frame has {height} rows");
            return Err(io::Error::other(message));
        }
        let column = values.to_object()?;
        match self.0.iter_mut().find(|(other, _)| other == name) {
            Some((_, old)) => *old = column,
            None => self.0.push((name.into(), column)),
        }
        Ok(self)
    }

    pub(super) fn into_entries(self) -> Vec<(Object, Object)> {
        self.0.into_iter().map(|(name, column)| (Object::Text(name), column)).collect()
    }

    pub(super) fn of_entries(entries: Vec<(Object, Object)>) -> Option<Frame> {
        let named = |entry| match entry {
            (Object::Text(name), column) => Some((name, column)),
            _ => None,
        };
        entries.into_iter().map(named).collect::<Option<_>>().map(Frame)
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("names", &self.names())
            .field("height", &self.height())
            .finish()
    }
}

impl<M> Portable<M> for Frame {
    fn to_object(&self) -> io::Result<Object> {
        Ok(Object::Frame(self.clone()))
    }

    fn from_object(object: Object) -> io::Result<Frame> {
        if let Object::Frame(frame) = object { Ok(frame) } else { Err(object.is_no::<Frame>()) }
    }
}

impl<M> Store<M> for Frame {
    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        file::write(Object::Frame(self.clone()), out)
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Frame> {
        if let Object::Frame(frame) = file::read(input)? { Ok(frame) } else { Err(damaged()) }
    }
}
