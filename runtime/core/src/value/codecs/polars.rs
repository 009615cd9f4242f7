//! polars' frames and series, as Arrow IPC. The compiler turns on polars' feature `ipc`.

/// Implements `Store<$marker>` for polars' `DataFrame`, `Series` and `Column`.
#[macro_export]
macro_rules! store_polars {
    ($marker:ty, $polars:ident) => {
        const _: () = {
            use ::std::io::{Cursor, Error, Result};
            use ::std::prelude::rust_2024::*;
            use ::$polars::prelude::{Column, DataFrame, IpcReader, IpcWriter};
            use ::$polars::prelude::{SerReader, SerWriter, Series};
            use $crate::value::{Decoder, Encoder, Store};

            impl Store<$marker> for DataFrame {
                fn save(&self, out: &mut Encoder<'_>) -> Result<()> {
                    let mut bytes = Vec::new();
                    IpcWriter::new(&mut bytes).finish(&mut self.clone()).map_err(Error::other)?;
                    out.bytes(&bytes)
                }

                fn load(input: &mut Decoder<'_>) -> Result<Self> {
                    // Chunks stay as they were, since the order of a sum depends on them.
                    let reader = IpcReader::new(Cursor::new(input.bytes()?)).set_rechunk(false);
                    reader.finish().map_err(Error::other)
                }
            }

            $crate::__store_as!([] $marker; Series as DataFrame,
                |series| series.clone().into_frame(),
                |frame| Some(frame.select_at_idx(0)?.as_materialized_series().clone()));
            $crate::__store_as!([] $marker; Column as Series,
                |column| column.as_materialized_series().clone(), |series| Some(series.into()));
        };
    };
}
