//! The kinds of function (*roles*) that a worker can call, and how the worker looks them up.
//!
//! A worker knows only a function's name. The generated program therefore passes every function
//! that the notebook uses as a value to [`__function!`](crate::__function). That macro registers
//! the function, type-erased, under each role that its signature fits.

pub mod probe;
mod score;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::{self, Read};

use candle_core::Result;
use candle_nn::VarBuilder;
use kale_core::functions::Functions;
use kale_core::value::{self, Store};
use kale_macros::RuntimeStore;

pub(crate) use self::score::{Averaging, LOSSES};
pub use self::score::{LossOutput, Score, ScoreFn};
use crate::stored::Argument;
use crate::{BatchModel, Data, IntoData, Travels, Worker, failure};

// In the first three roles, the last parameter is the serialised argument.
pub(crate) type CreateModel =
    Box<dyn Fn(VarBuilder<'static>, &mut dyn Read) -> Result<Box<dyn BatchModel>> + Send + Sync>;
pub(crate) type LoadData = Box<dyn Fn(&mut dyn Read) -> Result<Data> + Send + Sync>;
pub(crate) type Work = Box<dyn Fn(&mut Worker, &mut dyn Read) -> Result<Vec<u8>> + Send + Sync>;
pub(crate) type Rate = Box<dyn Fn(f64) -> f64 + Send + Sync>;

/// A function's extra argument beyond those of its role: `()` for none, or `(A,)` for one value.
pub trait Arguments {
    /// Whether the builder must be given a value.
    const NEEDS_VALUE: bool;
}

impl Arguments for () {
    const NEEDS_VALUE: bool = false;
}

impl<A> Arguments for (A,) {
    const NEEDS_VALUE: bool = true;
}

/// A function that makes a model from a `VarBuilder`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot make the model",
    note = "it must be `fn(VarBuilder) -> Result<impl Module>`, or give a `kale::train::BatchModel`, with at most one more argument, of a type that can be stored"
)]
pub trait ModelFn<Args>: 'static {
    #[doc(hidden)]
    fn erase(self) -> CreateModel;
}

/// A function that loads inputs and their targets.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot load the data",
    note = "it must be `fn() -> Result<(Tensor, Tensor)>`, or give a `Batch` or a `Data` of `kale::train`, with at most one argument, of a type that can be stored"
)]
pub trait DataFn<Args>: 'static {
    #[doc(hidden)]
    fn erase(self) -> LoadData;
}

/// A function that each worker runs as its whole task.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot run on a worker",
    note = "it must be `fn(&mut Worker) -> Result<T>`, with at most one more argument; that and `T` must be types that can be stored"
)]
pub trait WorkerFn<Args>: 'static {
    /// The function's result on success.
    type Output: Store<Travels>;

    #[doc(hidden)]
    fn erase(self) -> Work;
}

/// Implements the three roles for functions with the given extra argument, or with none.
macro_rules! roles {
    ($($A:ident)?) => {
        impl<F, $($A: Store<Travels>,)? M: BatchModel + 'static, E: Display> ModelFn<($($A,)?)> for F
        where
            F: Fn(VarBuilder<'static>, $($A)?) -> std::result::Result<M, E> + Send + Sync + 'static,
        {
            fn erase(self) -> CreateModel {
                Box::new(move |builder, _stored| {
                    Ok(Box::new(self(builder, $(value::read::<$A, Travels>(_stored)?)?).map_err(failure)?))
                })
            }
        }

        impl<F, $($A: Store<Travels>,)? D: IntoData, E: Display> DataFn<($($A,)?)> for F
        where
            F: Fn($($A)?) -> std::result::Result<D, E> + Send + Sync + 'static,
        {
            fn erase(self) -> LoadData {
                Box::new(move |_stored| self($(value::read::<$A, Travels>(_stored)?)?).map_err(failure)?.into_data())
            }
        }

        impl<F, $($A: Store<Travels>,)? T: Store<Travels>, E: Display> WorkerFn<($($A,)?)> for F
        where
            F: Fn(&mut Worker, $($A)?) -> std::result::Result<T, E> + Send + Sync + 'static,
        {
            type Output = T;

            fn erase(self) -> Work {
                Box::new(move |worker, _stored| {
                    let load = || Ok(($(value::read::<$A, Travels>(_stored)?,)?));
                    #[allow(non_snake_case)]
                    worker.call(load, |worker, ($($A,)?)| self(worker, $($A)?).map_err(failure))
                })
            }
        }
    };
}

roles!();
roles!(A);

/// A learning-rate schedule, which maps the fractional number of completed epochs to a factor for
/// the rate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no schedule",
    note = "it must be `fn(epochs: f64) -> f64`"
)]
pub trait ScheduleFn<Args>: 'static {
    #[doc(hidden)]
    fn erase(self) -> Rate;
}

impl<F: Fn(f64) -> f64 + Send + Sync + 'static> ScheduleFn<()> for F {
    fn erase(self) -> Rate {
        Box::new(self)
    }
}

/// A function of the notebook, with its argument if it takes one.
#[derive(Clone, RuntimeStore)]
pub(crate) struct Call {
    pub(crate) function: String,
    pub(crate) argument: Option<Argument>,
}

impl Call {
    /// The serialised argument, which is empty if the function takes none.
    pub fn input(&self, worker: &Worker) -> Result<Box<dyn Read + Send>> {
        self.argument.as_ref().map_or(Ok(Box::new(io::empty())), |argument| argument.open(worker))
    }

    /// Looks up the function in the role `R`, and passes it to `invoke` with `input`.
    pub fn with<R: 'static, T>(
        &self,
        mut input: Box<dyn Read + Send>,
        invoke: impl FnOnce(&R, &mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        invoke(find(&self.function)?, &mut input)
            .map_err(|error| failure(format!("`{}` failed: {error}", self.function)))
    }
}

/// The function `name` in the role `R`.
pub(crate) fn find<R: 'static>(name: &str) -> Result<&'static R> {
    Functions::installed().role(name).or_else(|| LOSSES.role(name)).ok_or_else(|| {
        failure(format!("this worker's program has no function `{name}`: it was built from another version of the notebook"))
    })
}
