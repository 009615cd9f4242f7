//! serde_json's values. A round trip through JSON text would round some floats.

#[macro_export]
macro_rules! store_serde_json {
    ($marker:ty, $json:ident) => {
        const _: () = {
            use ::std::io::Result;
            use ::std::prelude::rust_2024::*;
            use ::$json::{Map, Number, Value};
            use $crate::value::{Decoder, Encoder, Store, damaged};

            $crate::__store_as!([] $marker; Number as ::std::result::Result<f64, String>,
                |number| {
                    let is_exact = |&float: &f64| Number::from_f64(float).as_ref() == Some(number);
                    number.as_f64().filter(is_exact).ok_or_else(|| number.to_string())
                },
                |stored| stored.map_or_else(|digits| digits.parse().ok(), Number::from_f64));

            impl Store<$marker> for Map<String, Value> {
                fn save(&self, out: &mut Encoder<'_>) -> Result<()> {
                    out.count(self.len())?;
                    self.iter().try_for_each(|(key, value)| out.text(key).and(save(value, out)))
                }

                fn load(input: &mut Decoder<'_>) -> Result<Self> {
                    (0..input.count()?).map(|_| Ok((input.text()?, load(input)?))).collect()
                }
            }

            fn save<T: Store<$marker>>(part: &T, out: &mut Encoder<'_>) -> Result<()> {
                part.save(out)
            }

            fn load<T: Store<$marker>>(input: &mut Decoder<'_>) -> Result<T> {
                T::load(input)
            }

            impl Store<$marker> for Value {
                fn save(&self, out: &mut Encoder<'_>) -> Result<()> {
                    match self {
                        Value::Null => out.count(0),
                        Value::Bool(flag) => out.count(1).and(save(flag, out)),
                        Value::Number(number) => out.count(2).and(save(number, out)),
                        Value::String(text) => out.count(3).and(save(text, out)),
                        Value::Array(items) => out.count(4).and(save(items, out)),
                        Value::Object(entries) => out.count(5).and(save(entries, out)),
                    }
                }

                fn load(input: &mut Decoder<'_>) -> Result<Self> {
                    match input.count()? {
                        0 => Ok(Value::Null),
                        1 => load(input).map(Value::Bool),
                        2 => load(input).map(Value::Number),
                        3 => load(input).map(Value::String),
                        4 => load(input).map(Value::Array),
                        5 => load(input).map(Value::Object),
                        _ => Err(damaged()),
                    }
                }
            }
        };
    };
}
