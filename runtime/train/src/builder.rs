//! Describing a training job, and starting it.

use std::any::type_name;
use std::fmt::Display;
use std::marker::PhantomData;
use std::time::Duration;

use candle_core::Result;
use kale_core::functions::Functions;
use kale_core::value::Store;
use kale_jobs::{Job, Spec};

use crate::fit::Recipe;
use crate::order::{Call, Order, Task};
use crate::roles::to_bytes;
use crate::{Arguments, DataFn, ModelFn, Trained, Travels, WorkerFn, failure};

/// Keeps a deadline within what a clock can count.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Trains a classifier on several workers, with Adam on the cross-entropy.
///
/// Every worker calls both functions, which must be `fn` items of the notebook. `load_data` returns all the inputs,
/// and the number of each one's class. The model turns a batch of inputs into a score for each class.
pub fn distribute<ModelArgs: Arguments, DataArgs: Arguments>(
    create_model: impl ModelFn<ModelArgs>,
    load_data: impl DataFn<DataArgs>,
) -> JobBuilder<Fit<ModelArgs, DataArgs>> {
    let mut faults = Vec::new();
    let (model, data) = (call(&create_model, &mut faults), call(&load_data, &mut faults));
    JobBuilder::new(Fit { model, data, recipe: Recipe::default(), types: PhantomData }, faults)
}

/// Runs `function`, a `fn` item of the notebook, on several workers. What it returns on rank 0 is the job's result.
pub fn distribute_fn<F: WorkerFn<Args>, Args: Arguments>(
    function: F,
) -> JobBuilder<Function<Args, F::Output>> {
    let mut faults = Vec::new();
    JobBuilder::new(Function { call: call(&function, &mut faults), types: PhantomData }, faults)
}

/// A job that has not been started. Counts may be of any integer type. Bad values are reported by `start`.
#[must_use = "nothing runs until `start` is called"]
pub struct JobBuilder<Form> {
    form: Form,
    spec: Spec,
    seed: u64,
    timeout: Duration,
    cuda: bool,
    faults: Vec<String>,
}

/// The form of [`JobBuilder`] that [`distribute`] makes.
pub struct Fit<ModelArgs, DataArgs> {
    model: Call,
    data: Call,
    recipe: Recipe,
    types: PhantomData<(ModelArgs, DataArgs)>,
}

/// The form of [`JobBuilder`] that [`distribute_fn`] makes.
pub struct Function<Args, Output> {
    call: Call,
    types: PhantomData<(Args, Output)>,
}

impl<Form> JobBuilder<Form> {
    fn new(form: Form, faults: Vec<String>) -> Self {
        let timeout = Duration::from_secs(600);
        JobBuilder { form, spec: Spec::default(), seed: 0, timeout, cuda: false, faults }
    }

    kale_jobs::spec_methods!();

    /// Whether to train on GPUs. This version has no CUDA build, so `true` is an error.
    pub fn cuda(self, cuda: bool) -> Self {
        JobBuilder { cuda, ..self }
    }

    /// Fixes the starting weights and the order of the examples. The default is 0.
    pub fn seed(mut self, seed: impl TryInto<u64> + Display) -> Self {
        let fault = format!("`.seed({seed})` must be from 0 to {}", u64::MAX);
        match seed.try_into() {
            Ok(seed) => self.seed = seed,
            Err(_) => self.faults.push(fault),
        }
        self
    }

    /// How long a worker waits for another in a collective call. The default is ten minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        if timeout.is_zero() {
            self.faults.push("`.timeout(…)` must be longer than zero".into());
        }
        JobBuilder { timeout: timeout.min(LONGEST_TIMEOUT), ..self }
    }

    fn store(&mut self, argument: &impl Store<Travels>) -> Option<Vec<u8>> {
        let stored = to_bytes(argument).inspect_err(|error| {
            self.faults.push(format!("an argument cannot be stored: {error}"))
        });
        Some(stored.unwrap_or_default())
    }

    fn launch<T, M>(mut self, task: impl FnOnce(Form) -> Task) -> Result<Job<T, M>> {
        if self.cuda {
            self.faults.push("`.cuda(true)` needs a CUDA build, which this kale-rs cannot make: use `.cuda(false)`".into());
        }
        if !self.faults.is_empty() {
            return Err(failure(format!("cannot start the job: {}", self.faults.join("; "))));
        }
        let payload =
            to_bytes(&Order { seed: self.seed, timeout: self.timeout, task: task(self.form) })?;
        kale_jobs::start(Spec { payload, ..self.spec }).map_err(failure)
    }
}

impl<ModelArgs: Arguments, DataArgs: Arguments> JobBuilder<Fit<ModelArgs, DataArgs>> {
    /// How many epochs to train for. The default is 1.
    pub fn epochs(mut self, epochs: impl TryInto<usize> + Display) -> Self {
        self.form.recipe.epochs = self.count("epochs", epochs);
        self
    }

    /// How many steps make an epoch. Each epoch goes on in the data where the last stopped. The default is one pass.
    pub fn steps_per_epoch(mut self, steps: impl TryInto<usize> + Display) -> Self {
        self.form.recipe.steps_per_epoch = Some(self.count("steps_per_epoch", steps));
        self
    }

    /// How many examples each worker takes in a step. The default is 128.
    pub fn batch_size(mut self, batch_size: impl TryInto<usize> + Display) -> Self {
        self.form.recipe.batch_size = self.count("batch_size", batch_size);
        self
    }

    /// Adam's learning rate, which is not scaled by the number of workers. The default is 0.001.
    pub fn learning_rate(mut self, rate: impl Into<f64>) -> Self {
        let rate = rate.into();
        if !(rate.is_finite() && rate > 0.0) {
            self.faults.push(format!("`.learning_rate({rate})` must be a finite number above 0"));
        }
        self.form.recipe.learning_rate = rate;
        self
    }

    /// Starts the workers, and returns at once.
    pub fn start(mut self) -> Result<Job<Trained>> {
        self.faults.extend(lacks_argument::<ModelArgs>(&self.form.model, "model_arg"));
        self.faults.extend(lacks_argument::<DataArgs>(&self.form.data, "data_arg"));
        self.launch(|form| Task::Fit { model: form.model, data: form.data, recipe: form.recipe })
    }
}

impl<A: Store<Travels>, DataArgs> JobBuilder<Fit<(A,), DataArgs>> {
    /// The second argument of the function that makes the model. Several values go in a tuple or a struct.
    pub fn model_arg(mut self, argument: A) -> Self {
        self.form.model.argument = self.store(&argument);
        self
    }
}

impl<ModelArgs, A: Store<Travels>> JobBuilder<Fit<ModelArgs, (A,)>> {
    /// The argument of the function that loads the data. Several values go in a tuple or a struct.
    pub fn data_arg(mut self, argument: A) -> Self {
        self.form.data.argument = self.store(&argument);
        self
    }
}

impl<Args: Arguments, Output> JobBuilder<Function<Args, Output>> {
    /// Starts the workers, and returns at once.
    pub fn start(mut self) -> Result<Job<Output, Travels>> {
        self.faults.extend(lacks_argument::<Args>(&self.form.call, "arg"));
        self.launch(|form| Task::Function(form.call))
    }
}

impl<A: Store<Travels>, Output> JobBuilder<Function<(A,), Output>> {
    /// The function's second argument. Several values go in a tuple or a struct.
    pub fn arg(mut self, argument: A) -> Self {
        self.form.call.argument = self.store(&argument);
        self
    }
}

fn call<F: 'static>(_function: &F, faults: &mut Vec<String>) -> Call {
    let name = Functions::installed().name_of::<F>().unwrap_or_else(|| {
        faults.push(format!(
            "workers cannot find `{}`. Pass a `fn` that is defined at the top level of a cell and is not generic, \
             not a closure or a function pointer",
            type_name::<F>()
        ));
        type_name::<F>()
    });
    Call { function: name.into(), argument: None }
}

fn lacks_argument<Args: Arguments>(call: &Call, method: &str) -> Option<String> {
    (Args::NEEDS_VALUE && call.argument.is_none())
        .then(|| format!("`{}` takes an argument: give it with `.{method}(…)`", call.function))
}

#[cfg(test)]
mod tests {
    use candle_core::Tensor;
    use candle_nn::{Linear, VarBuilder};

    use super::*;

    fn model(builder: VarBuilder, width: usize) -> Result<Linear> {
        candle_nn::linear(1, width, builder)
    }

    #[test]
    fn start_reports_every_bad_setting() {
        let closure = || Err::<(Tensor, Tensor), _>("never called");
        let builder = distribute(model, closure)
            .epochs(-4)
            .steps_per_epoch(0u8)
            .batch_size(u64::MAX)
            .workers(2i64);
        let error =
            builder.learning_rate(f32::NAN).seed(-1).cuda(true).start().err().unwrap().to_string();
        for fault in [
            "{{closure}}`. Pass a `fn`",
            "`.epochs(-4)` must be from 1 to 4294967295",
            "`.steps_per_epoch(0)`",
            "`.batch_size(18446744073709551615)`",
            "`.learning_rate(NaN)`",
            "`.seed(-1)`",
            "model` takes an argument: give it with `.model_arg(…)`",
            "`.cuda(true)` needs a CUDA build",
        ] {
            assert!(error.contains(fault), "{fault} is not in: {error}");
        }
        assert!(!error.contains(".workers"), "{error}");
    }
}
