//! The types that a pipeline parameter can have, and how each is read from text.

/// A type that a `pipeline-parameters` cell can give a parameter.
#[diagnostic::on_unimplemented(
    message = "a parameter cannot have the type `{Self}`",
    label = "use an integer, a float, a `bool` or a string"
)]
pub trait Parameter: Sized + 'static {
    /// The type as a user writes it.
    const TYPE: &'static str;

    /// Reads a value. The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        impl Parameter for $type {
            const TYPE: &'static str = stringify!($type);

            fn parse(text: &str) -> Result<Self, String> {
                // Kubeflow carries integers as doubles, and may write 10 as `10.0`.
                let text = text.trim();
                text.strip_suffix(".0").unwrap_or(text).replace('_', "").parse().map_err(|_| {
                    format!("an integer from {} to {} ({})", Self::MIN, Self::MAX, Self::TYPE)
                })
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

macro_rules! floats {
    ($($type:ident)*) => {$(
        impl Parameter for $type {
            const TYPE: &'static str = stringify!($type);

            fn parse(text: &str) -> Result<Self, String> {
                match text.trim().replace('_', "").parse::<Self>() {
                    // A number that overflows parses as infinity, which the user did not ask for.
                    Ok(value) if value.is_finite() || !text.contains(char::is_numeric) => Ok(value),
                    _ => Err(format!("a number such as 0.5 or 1e-3 that fits an {}", Self::TYPE)),
                }
            }
        }
    )*};
}
floats!(f32 f64);

impl Parameter for bool {
    const TYPE: &'static str = "bool";

    fn parse(text: &str) -> Result<Self, String> {
        text.trim().to_lowercase().parse().map_err(|_| "`true` or `false`".into())
    }
}

impl Parameter for char {
    const TYPE: &'static str = "char";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "one character".into())
    }
}

impl Parameter for String {
    const TYPE: &'static str = "String";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Parameter for &'static str {
    const TYPE: &'static str = "&str";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(String::from(text).leak())
    }
}

/// Checks that `text` is a value of the type whose [`Parameter::TYPE`] is `type_name`.
/// The error says what was expected.
pub fn validate(type_name: &str, text: &str) -> Result<(), String> {
    macro_rules! by_name {
        ($($type:ident)*) => {
            match type_name {
                $(stringify!($type) => <$type as Parameter>::parse(text).map(drop),)*
                _ => Ok(()),
            }
        };
    }
    by_name!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64 bool char)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_and_orchestrators_write_them() {
        assert_eq!(i32::parse("-1"), Ok(-1));
        assert_eq!(usize::parse("10.0"), Ok(10));
        assert_eq!(u64::parse("18_446_744_073_709_551_615"), Ok(u64::MAX));
        assert_eq!(f64::parse("3"), Ok(3.0));
        assert_eq!(f32::parse("-inf"), Ok(f32::NEG_INFINITY));
        assert_eq!(bool::parse("True"), Ok(true));
        assert_eq!(String::parse(" a "), Ok(" a ".into()));
    }

    #[test]
    fn nothing_is_rounded_or_wrapped() {
        for (type_name, text) in
            [("u8", "256"), ("usize", "-1"), ("i32", "1.5"), ("f32", "1e40"), ("f64", "0,5")]
        {
            assert!(validate(type_name, text).unwrap_err().contains(type_name), "{text}");
        }
    }
}
