//! The kinds of function that a worker can be asked to call, and how it finds them.
//!
//! A worker knows only a function's name. So the generated program offers every function that the notebook uses as a
//! value to [`__function!`](crate::__function), which files it, with its types erased, under each role that it fits.

use std::fmt::Display;

use candle_core::{ModuleT, Result, Tensor};
use candle_nn::VarBuilder;
use kale_core::functions::Functions;
use kale_core::value::{self, Store};

use crate::{Worker, failure};

/// The marker under which arguments and results are stored.
pub struct Travels;

kale_core::store_candle!(Travels, candle_core);

pub(crate) fn to_bytes<T: Store<Travels>>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value::write(value, &mut bytes)?;
    Ok(bytes)
}

pub(crate) fn from_bytes<T: Store<Travels>>(mut bytes: &[u8]) -> Result<T> {
    Ok(value::read(&mut bytes)?)
}

// In each role, the last parameter is the stored argument.
pub(crate) type CreateModel =
    Box<dyn Fn(VarBuilder<'static>, &[u8]) -> Result<Box<dyn ModuleT>> + Send + Sync>;
pub(crate) type LoadData = Box<dyn Fn(&[u8]) -> Result<(Tensor, Tensor)> + Send + Sync>;
pub(crate) type Work = Box<dyn Fn(&mut Worker, &[u8]) -> Result<Vec<u8>> + Send + Sync>;

/// What a function takes beyond what its role gives it: `()` for nothing, or `(A,)` for one value.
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
    note = "it must be `fn(VarBuilder) -> Result<impl Module>`, with at most one more argument, of a type that can be stored"
)]
pub trait ModelFn<Args>: 'static {
    #[doc(hidden)]
    fn erase(self) -> CreateModel;
}

/// A function that loads inputs and their labels.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot load the data",
    note = "it must be `fn() -> Result<(Tensor, Tensor)>`, with at most one argument, of a type that can be stored"
)]
pub trait DataFn<Args>: 'static {
    #[doc(hidden)]
    fn erase(self) -> LoadData;
}

/// A function that is the whole work of one worker.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot run on a worker",
    note = "it must be `fn(&mut Worker) -> Result<T>`, with at most one more argument; that and `T` must be types that can be stored"
)]
pub trait WorkerFn<Args>: 'static {
    /// What it returns when it succeeds.
    type Output: Store<Travels>;

    #[doc(hidden)]
    fn erase(self) -> Work;
}

/// Implements the three roles for functions with the given extra argument, or with none.
macro_rules! roles {
    ($($A:ident)?) => {
        impl<F, $($A: Store<Travels>,)? M: ModuleT + 'static, E: Display> ModelFn<($($A,)?)> for F
        where
            F: Fn(VarBuilder<'static>, $($A)?) -> std::result::Result<M, E> + Send + Sync + 'static,
        {
            fn erase(self) -> CreateModel {
                Box::new(move |builder, _stored| {
                    Ok(Box::new(self(builder, $(from_bytes::<$A>(_stored)?)?).map_err(failure)?))
                })
            }
        }

        impl<F, $($A: Store<Travels>,)? E: Display> DataFn<($($A,)?)> for F
        where
            F: Fn($($A)?) -> std::result::Result<(Tensor, Tensor), E> + Send + Sync + 'static,
        {
            fn erase(self) -> LoadData {
                Box::new(move |_stored| self($(from_bytes::<$A>(_stored)?)?).map_err(failure))
            }
        }

        impl<F, $($A: Store<Travels>,)? T: Store<Travels>, E: Display> WorkerFn<($($A,)?)> for F
        where
            F: Fn(&mut Worker, $($A)?) -> std::result::Result<T, E> + Send + Sync + 'static,
        {
            type Output = T;

            fn erase(self) -> Work {
                Box::new(move |worker, _stored| to_bytes(&self(worker, $(from_bytes::<$A>(_stored)?)?).map_err(failure)?))
            }
        }
    };
}

roles!();
roles!(A);

/// The function `name` in the role `R`.
pub(crate) fn find<R: 'static>(name: &str) -> Result<&'static R> {
    Functions::installed().role(name).ok_or_else(|| {
        failure(format!("this worker's program has no function `{name}`: it was built from another version of the notebook"))
    })
}

/// What [`__function!`](crate::__function) expands to. A method is looked for on the probe before it is looked for on
/// a reference to it, so the method of [`Unfit`](probe::Unfit) is called only where the function does not fit.
pub mod probe {
    use super::{DataFn, Functions, ModelFn, WorkerFn};

    /// Wraps the function that is being tried.
    pub struct Probe<F>(pub F);

    macro_rules! probes {
        ($($Fits:ident::$method:ident for $Role:ident),*) => {
            $(
                #[doc = concat!("Files a [`", stringify!($Role), "`].")]
                pub trait $Fits<Args> {
                    /// Adds the function to the table.
                    fn $method(self, functions: &mut Functions, name: &'static str);
                }

                impl<F: $Role<Args>, Args> $Fits<Args> for Probe<F> {
                    fn $method(self, functions: &mut Functions, name: &'static str) {
                        functions.add_role(name, self.0.erase());
                    }
                }
            )*

            /// Ignores a function.
            pub trait Unfit {
                $(
                    /// Does nothing.
                    fn $method(&self, _: &mut Functions, _: &'static str) {}
                )*
            }
        };
    }

    probes!(FitsModel::add_model for ModelFn, FitsData::add_data for DataFn, FitsWorker::add_worker for WorkerFn);

    impl<F> Unfit for Probe<F> {}
}

/// Files the `fn` item `$function` in the table `$functions`, under each role that its signature fits.
#[doc(hidden)]
#[macro_export]
macro_rules! __function {
    ($functions:expr, $name:expr, $function:expr) => {{
        #[allow(unused_imports)]
        use $crate::probe::{FitsData as _, FitsModel as _, FitsWorker as _, Unfit as _};
        $crate::probe::Probe($function).add_model($functions, $name);
        $crate::probe::Probe($function).add_data($functions, $name);
        $crate::probe::Probe($function).add_worker($functions, $name);
    }};
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Module};

    use super::*;

    struct Unstorable;

    fn model(builder: VarBuilder) -> Result<impl Module> {
        candle_nn::linear(1, 1, builder)
    }
    fn wide_model(
        builder: VarBuilder,
        width: usize,
    ) -> std::result::Result<candle_nn::Linear, String> {
        candle_nn::linear(1, width, builder).map_err(|error| error.to_string())
    }
    fn data() -> Result<(Tensor, Tensor)> {
        scaled_data((Tensor::new(1f32, &Device::Cpu)?, 1.0))
    }
    fn scaled_data((inputs, scale): (Tensor, f64)) -> Result<(Tensor, Tensor)> {
        Ok(((&inputs * scale)?, inputs))
    }
    fn work(worker: &mut Worker) -> Result<usize> {
        Ok(worker.rank())
    }
    fn named_work(_: &mut Worker, name: String) -> Result<String> {
        Ok(name)
    }

    // Each of these is nearly a fit, and must still compile.
    fn not_a_module(_: VarBuilder) -> Result<u32> {
        Ok(0)
    }
    fn unstorable_argument(_: Unstorable) -> Result<(Tensor, Tensor)> {
        data()
    }
    fn borrowed_argument(_: &mut u8) -> Result<(Tensor, Tensor)> {
        data()
    }
    fn unstorable_result(_: &mut Worker) -> Result<Unstorable> {
        Ok(Unstorable)
    }
    fn unprintable_error() -> std::result::Result<(Tensor, Tensor), Unstorable> {
        Err(Unstorable)
    }
    fn unrelated(text: &str) -> &str {
        text
    }

    macro_rules! roles_of {
        ($($function:ident),*) => {[$({
            let mut table = Functions::default();
            crate::__function!(&mut table, "f", $function);
            [table.role::<CreateModel>("f").is_some(), table.role::<LoadData>("f").is_some(), table.role::<Work>("f").is_some()]
        }),*]};
    }

    #[test]
    fn a_function_is_filed_under_the_roles_that_it_fits() {
        assert_eq!(roles_of!(model, wide_model), [[true, false, false]; 2]);
        assert_eq!(roles_of!(data, scaled_data), [[false, true, false]; 2]);
        assert_eq!(roles_of!(work, named_work), [[false, false, true]; 2]);
        assert_eq!(
            roles_of!(
                not_a_module,
                unstorable_argument,
                borrowed_argument,
                unstorable_result,
                unprintable_error,
                unrelated
            ),
            [[false; 3]; 6]
        );
    }

    #[test]
    fn an_argument_arrives_with_its_tensors() -> Result<()> {
        let stored = to_bytes(&(Tensor::new(3f32, &Device::Cpu)?, 2.0))?;
        assert_eq!(DataFn::erase(scaled_data)(&stored)?.0.to_scalar::<f32>()?, 6.0);
        Ok(())
    }
}
