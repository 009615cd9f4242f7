//! Stores another crate's type through serde, if the notebook opts in.

use std::io;

use kale_core::value::{Decoder, Encoder};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Lets values of these types pass between steps through their `Serialize` and `Deserialize`.
///
/// Use this macro only if those implementations preserve the whole value: they may skip a field, or
/// duplicate data that an `Rc` shares.
#[macro_export]
#[expect(clippy::crate_in_macro_def, reason = "the marker belongs to the generated crate")]
macro_rules! store_with_serde {
    ($($type:ty),+ $(,)?) => {$(
        const _: () = {
            use crate::__KaleMarker as Marker;
            use $crate::__generated::value::{Decoder, Encoder};

            impl $crate::Store<Marker> for $type {
                fn save(&self, out: &mut Encoder<'_>) -> ::std::io::Result<()> {
                    $crate::__generated::with_serde::save(self, out)
                }

                fn load(input: &mut Decoder<'_>) -> ::std::io::Result<Self> {
                    $crate::__generated::with_serde::load(input)
                }
            }
        };
    )+};
}

/// Writes CBOR, which unlike JSON can represent every float, every integer and any map key.
pub fn save<T: Serialize>(value: &T, out: &mut Encoder<'_>) -> io::Result<()> {
    ciborium::into_writer(value, out).map_err(io::Error::other)
}

/// Reads what [`save`] wrote.
pub fn load<T: DeserializeOwned>(input: &mut Decoder<'_>) -> io::Result<T> {
    ciborium::de::from_reader_with_recursion_limit(input, usize::MAX).map_err(io::Error::other)
}
