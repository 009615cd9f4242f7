//! What [`__function!`](crate::__function) expands to: autoref specialisation. Method resolution
//! tries the probe before a reference to the probe, so a method of [`NoRole`](probe::Unfit) is
//! called only if the function does not fit the role.

use super::{DataFn, Functions, ModelFn, ScheduleFn, ScoreFn, WorkerFn};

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
        pub trait NoRole {
            $(
                /// Does nothing.
                fn $method(&self, _: &mut Functions, _: &'static str) {}
            )*
        }
    };
}

probes!(
    FitsModel::add_model for ModelFn,
    FitsData::add_data for DataFn,
    FitsWorker::add_worker for WorkerFn,
    FitsScore::add_score for ScoreFn,
    FitsSchedule::add_schedule for ScheduleFn
);

impl<F> NoRole for Probe<F> {}

/// Registers the `fn` item `$function` in the table `$functions`, under each role that its
/// signature fits.
#[doc(hidden)]
#[macro_export]
macro_rules! __function {
    ($functions:expr, $name:expr, $function:expr) => {{
        #[allow(unused_imports)]
        use $crate::probe::{
            FitsData as _, FitsModel as _, FitsSchedule as _, FitsScore as _, FitsWorker as _,
            NoRole as _,
        };
        $crate::probe::Probe($function).add_model($functions, $name);
        $crate::probe::Probe($function).add_data($functions, $name);
        $crate::probe::Probe($function).add_worker($functions, $name);
        $crate::probe::Probe($function).add_score($functions, $name);
        $crate::probe::Probe($function).add_schedule($functions, $name);
    }};
}
