//! Serialisation of arguments, results and checkpoints.

use candle_core::Result;
use kale_core::value::{self, Store};

/// The marker type under which arguments and results are serialised.
pub struct Travels;

kale_core::store_candle!(Travels, candle_core, leaves_gpu = true);

pub(crate) fn to_bytes<T: Store<Travels>>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value::write(value, &mut bytes)?;
    Ok(bytes)
}

pub(crate) fn from_bytes<T: Store<Travels>>(mut bytes: &[u8]) -> Result<T> {
    Ok(value::read(&mut bytes)?)
}

/// Implements field-by-field serialisation for a struct.
macro_rules! stored {
    ($type:ident { $($field:ident),* $(,)? }) => {
        impl kale_core::value::Store<$crate::Travels> for $type {
            fn save(&self, out: &mut kale_core::value::Encoder<'_>) -> std::io::Result<()> {
                $(kale_core::value::Store::<$crate::Travels>::save(&self.$field, out)?;)*
                Ok(())
            }

            fn load(input: &mut kale_core::value::Decoder<'_>) -> std::io::Result<Self> {
                Ok($type { $($field: kale_core::value::Store::<$crate::Travels>::load(input)?),* })
            }
        }
    };
}

pub(crate) use stored;
