//! polars' frames and series. The compiler turns on polars' features `ipc` and `dtype-categorical`.
//!
//! Arrow IPC preserves a series' name, type and values. The rest is stored separately: the chunks,
//! which determine the order of summation; the sorted flag, which selects algorithms; the category
//! codes; and whether a column is one repeated value.

#[macro_export]
macro_rules! store_polars {
    ($marker:ty, $polars:ident) => {
        const _: () = {
            use ::std::io::{Cursor, Error, Result};
            use ::std::prelude::rust_2024::*;
            use ::$polars::prelude::{ArrowDataType, ArrowField, Column, CompatLevel, DataFrame};
            use ::$polars::prelude::{DataType, IpcReader, IpcWriter, SerReader, SerWriter, Series};
            use ::$polars::series::IsSorted;
            use $crate::value::{Decoder, Encoder, Store, damaged};

            const ORDERS: [IsSorted; 3] = [IsSorted::Not, IsSorted::Ascending, IsSorted::Descending];

            /// The chunk lengths, the index into `ORDERS`, and each categorical's categories.
            type Layout = (Vec<usize>, usize, Vec<Vec<String>>);

            /// The categorical types at any depth. polars' own type for structs needs a feature.
            fn categoricals(field: &ArrowField) -> Vec<DataType> {
                match field.dtype() {
                    ArrowDataType::Struct(fields) => fields.iter().flat_map(categoricals).collect(),
                    ArrowDataType::LargeList(item) | ArrowDataType::FixedSizeList(item, _) => {
                        categoricals(item)
                    }
                    _ => Some(DataType::from_arrow_field(field))
                        .into_iter()
                        .filter(DataType::is_categorical)
                        .collect(),
                }
            }

            fn categories(dtype: &DataType) -> Result<Vec<String>> {
                let mapping = dtype.cat_mapping().map_err(Error::other)?;
                let codes = 0..mapping.num_cats_upper_bound() as u32;
                Ok(codes.filter_map(|code| mapping.cat_to_str(code)).map(String::from).collect())
            }

            /// Registers categories in their stored order. polars assigns codes on first use, so
            /// reading alone would assign them in row order.
            fn register(name: &str, dtype: &DataType, categories: &[String]) -> Result<()> {
                let mapping = dtype.cat_mapping().map_err(Error::other)?;
                let mut is_same = true;
                for (code, category) in categories.iter().enumerate() {
                    is_same &= mapping.insert_cat(category).map_err(Error::other)? as usize == code;
                }
                if !is_same {
                    ::std::eprintln!(
                        "warning: the categories of `{name}` have other codes here than in the \
                         step that made it, since another step has numbered some too. Their text \
                         is the same. For fixed codes, use an `Enum`"
                    );
                }
                Ok(())
            }

            impl Store<$marker> for Series {
                fn save(&self, out: &mut Encoder<'_>) -> Result<()> {
                    let mut bytes = Vec::new();
                    let whole = &mut self.rechunk().into_frame();
                    IpcWriter::new(&mut bytes).finish(whole).map_err(Error::other)?;
                    out.bytes(&bytes)?;
                    let order = self.get_flags().is_sorted();
                    let types = categoricals(&self.field().to_arrow(CompatLevel::newest()));
                    let layout: Layout = (
                        self.chunk_lengths().collect(),
                        ORDERS.iter().position(|each| *each == order).unwrap_or(0),
                        types.iter().map(categories).collect::<Result<_>>()?,
                    );
                    Store::<$marker>::save(&layout, out)
                }

                fn load(input: &mut Decoder<'_>) -> Result<Self> {
                    let mut reader = IpcReader::new(Cursor::new(input.bytes()?));
                    let (lengths, order, known) = <Layout as Store<$marker>>::load(input)?;
                    let schema = reader.schema().map_err(Error::other)?;
                    let field = schema.iter_values().next().ok_or_else(damaged)?;
                    // Keep the types alive: polars discards the codes once no type refers to them.
                    let types = categoricals(field);
                    for (dtype, categories) in types.iter().zip(&known) {
                        register(&field.name, dtype, categories)?;
                    }
                    let frame = reader.finish().map_err(Error::other)?;
                    let whole = frame.select_at_idx(0).ok_or_else(damaged)?.as_materialized_series();
                    let (mut series, mut start) = (whole.clear(), 0);
                    for length in lengths {
                        series.append(&whole.slice(start, length)).map_err(Error::other)?;
                        start += length as i64;
                    }
                    series.set_sorted_flag(*ORDERS.get(order).ok_or_else(damaged)?);
                    Ok(series)
                }
            }

            $crate::__store_as!([] $marker; Column as (Series, Option<usize>),
                |column| match column.as_scalar_column().filter(|_| !column.is_empty()) {
                    Some(scalar) => (scalar.as_single_value_series(), Some(column.len())),
                    None => (column.as_materialized_series().clone(), None),
                },
                |(series, repeats)| Some(match repeats {
                    Some(count) => Column::from(series).new_from_index(0, count),
                    None => Column::Series(series.into()),
                }));
            $crate::__store_as!([] $marker; DataFrame as (usize, Vec<Column>),
                |frame| (frame.height(), (0..).map_while(|at| frame.select_at_idx(at)).cloned().collect()),
                |(height, columns)| DataFrame::empty_with_height(height).hstack(&columns).ok());
        };
    };
}
