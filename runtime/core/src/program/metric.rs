//! The types that can be a run's metric.

pub(super) type Reader = Box<dyn Fn() -> Result<f64, String>>;

/// A value that a `pipeline-metrics` cell can report. `M` is as in [`crate::value::Store`].
pub trait Metric<M> {
    fn number(&self) -> Result<f64, String>;
}

/// Going through decimal text makes `0.79f32` the metric 0.79, not 0.7900000214576721.
macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl<M> Metric<M> for $type {
            fn number(&self) -> Result<f64, String> {
                self.to_string().parse().map_err(|_| format!("{self} is not a number"))
            }
        }
    )*};
}
numbers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, f32, f64);

impl<M> Metric<M> for bool {
    fn number(&self) -> Result<f64, String> {
        Ok(f64::from(*self))
    }
}

impl<M> Metric<M> for std::time::Duration {
    fn number(&self) -> Result<f64, String> {
        Ok(self.as_secs_f64())
    }
}
