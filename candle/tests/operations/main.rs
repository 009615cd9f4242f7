//! Each operation of the corrected candle, on random shapes and layouts.
//!
//! A result is compared with a plain definition on [`array::Array`], and a gradient with finite
//! differences of that definition. With `KALE_TEST_FULL`, both are compared with PyTorch's too.

mod array;
mod attention;
mod check;
mod coverage;
mod edges;
mod elements;
mod layers;
mod pytorch;
mod random;
mod shapes;
mod windows;

use std::env;

use array::Array;
use candle_core::{Result, Tensor};
use random::Random;

/// The names in candle that it tests, and a generator of cases.
type Operation = (&'static str, fn(&mut Random) -> Case);

fn operations() -> impl Iterator<Item = &'static Operation> {
    [elements::ALL, shapes::ALL, windows::ALL, layers::ALL, attention::ALL].into_iter().flatten()
}

type Function<T, Output> = Box<dyn Fn(&[T]) -> Output>;

struct Case {
    inputs: Vec<Array>,
    /// A Python expression in `x`, the list of the inputs.
    torch: String,
    candle: Function<Tensor, Result<Tensor>>,
    plain: Function<Array, Array>,
    has_f64: bool,
    runs_on_gpu: bool,
}

fn case(
    inputs: impl Into<Vec<Array>>,
    torch: impl Into<String>,
    candle: impl Fn(&[Tensor]) -> Result<Tensor> + 'static,
    plain: impl Fn(&[Array]) -> Array + 'static,
) -> Case {
    let (candle, plain) = (Box::new(candle), Box::new(plain));
    Case {
        inputs: inputs.into(),
        torch: torch.into(),
        candle,
        plain,
        has_f64: true,
        runs_on_gpu: true,
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..if env::var_os("KALE_TEST_FULL").is_some() { 400 } else { 40 }
}

#[test]
fn results_and_gradients_match_the_definitions() {
    let first_failure = |(name, generate): &Operation| {
        seeds().find_map(|seed| {
            let random = &mut Random::new(seed);
            let case = generate(random);
            let error = check::against_definition(&case, random).err()?;
            let shapes = Vec::from_iter(case.inputs.iter().map(|input| &input.dims));
            Some(format!("{name}, seed {seed}, `{}` on {shapes:?}: {error}", case.torch))
        })
    };
    let failures = Vec::from_iter(operations().filter_map(first_failure));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
