//! Compares one case with its definition.

use std::sync::LazyLock;

use candle_core::{DType, Device, Result, Tensor, Var, bail};

use crate::array::with;
use crate::{Array, Case, Random};

/// The CPU, or with `KALE_TEST_GPU` set the first GPU.
static DEVICE: LazyLock<Device> = LazyLock::new(|| match std::env::var_os("KALE_TEST_GPU") {
    Some(_) => kale_cuda::open(0).unwrap().0,
    None => Device::Cpu,
});

pub fn tensor(array: &Array, dtype: DType, device: &Device) -> Result<Tensor> {
    let values = Tensor::from_slice(&array.values, &array.dims[..], &Device::Cpu)?;
    values.to_dtype(dtype)?.to_device(device)
}

/// `array` as indexes for `beside`.
pub fn indexes(array: &Array, beside: &Tensor) -> Result<Tensor> {
    tensor(array, DType::U32, beside.device())
}

pub fn array(tensor: &Tensor) -> Result<Array> {
    let values = tensor.detach().to_dtype(DType::F64)?.flatten_all()?.to_vec1()?;
    Ok(Array { dims: tensor.dims().into(), values })
}

/// `tolerance` is relative to the largest value, or to 1.
pub fn close(what: &str, found: &Array, expected: &Array, tolerance: f64) -> Result<()> {
    let scale = expected.values.iter().fold(1.0, |scale, value| value.abs().max(scale));
    let is_close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= tolerance * scale;
    if found.dims != expected.dims || !found.values.iter().zip(&expected.values).all(is_close) {
        bail!("{what} is {found:.4?}, not {expected:.4?}");
    }
    Ok(())
}

/// How an input lies in memory.
#[derive(Debug)]
enum Layout {
    Contiguous,
    Permuted(Vec<usize>),
    /// Part of a larger tensor along this dimension.
    Narrowed(usize),
    Broadcast(usize),
}

impl Layout {
    fn random(random: &mut Random, rank: usize) -> Layout {
        match if rank == 0 { 0 } else { random.below(5) } {
            0 | 1 => Layout::Contiguous,
            2 => Layout::Permuted(random.order(rank)),
            3 => Layout::Narrowed(random.below(rank)),
            _ => Layout::Broadcast(random.below(rank)),
        }
    }

    /// The values of the variable behind `input`.
    fn base(&self, input: &Array) -> Array {
        match *self {
            Layout::Broadcast(dim) => Array::of(&with(&input.dims, dim, 1), |at| input.at(at)),
            _ => input.clone(),
        }
    }

    fn view(&self, base: &Tensor, dims: &[usize]) -> Result<Tensor> {
        match *self {
            Layout::Contiguous => Ok(base.clone()),
            Layout::Permuted(ref order) => {
                let mut inverse = Vec::from_iter(0..order.len());
                inverse.sort_by_key(|&dim| order[dim]);
                base.permute(&order[..])?.contiguous()?.permute(inverse)
            }
            Layout::Narrowed(dim) => base.pad_with_zeros(dim, 2, 1)?.narrow(dim, 2, dims[dim]),
            Layout::Broadcast(_) => base.broadcast_as(dims),
        }
    }
}

/// The loss is a weighted sum of the output, and of each input by a second path.
pub fn against_definition(case: &Case, random: &mut Random) -> Result<()> {
    const STEP: f64 = 1e-7;
    let layouts =
        Vec::from_iter(case.inputs.iter().map(|it| Layout::random(random, it.dims.len())));
    let bases =
        Vec::from_iter(layouts.iter().zip(&case.inputs).map(|(layout, it)| layout.base(it)));
    let expand = |bases: &[Array]| {
        Vec::from_iter(
            bases.iter().zip(&case.inputs).map(|(base, it)| it.zip(base, |_, value| value)),
        )
    };
    let expected = (case.plain)(&expand(&bases));
    let output_weights = random.array(&expected.dims);
    let input_weights = Vec::from_iter(case.inputs.iter().map(|input| random.array(&input.dims)));
    let plain_loss = |bases: &[Array]| {
        let inputs = expand(bases);
        let second: f64 =
            inputs.iter().zip(&input_weights).map(|(it, weights)| it.dot(weights)).sum();
        (case.plain)(&inputs).dot(&output_weights) + second
    };
    let slopes = Vec::from_iter(bases.iter().enumerate().map(|(index, base)| {
        let direction = random.array(&base.dims);
        let moved = |step: f64| {
            let mut bases = bases.clone();
            bases[index] = base.zip(&direction, |value, change| value + step * change);
            plain_loss(&bases)
        };
        let slope = (moved(STEP) - moved(-STEP)) / (2.0 * STEP);
        (direction, slope)
    }));

    let device = if case.runs_on_gpu { &DEVICE } else { &Device::Cpu };
    let variants = [(DType::F32, true), (DType::F32, false), (DType::F64, random.flip())];
    for (dtype, is_operation_first) in variants.into_iter().take(2 + usize::from(case.has_f64)) {
        let what = |what: &str| format!("in {dtype:?} and {layouts:?}, {what}");
        let variables = bases.iter().map(|base| Var::from_tensor(&tensor(base, dtype, device)?));
        let variables = variables.collect::<Result<Vec<_>>>()?;
        let views =
            (0..bases.len()).map(|at| layouts[at].view(&variables[at], &case.inputs[at].dims));
        let views = views.collect::<Result<Vec<_>>>()?;
        let run =
            |inputs: &[Tensor]| (case.candle)(inputs).map_err(|it| it.context(what("it fails")));

        let tolerance = if dtype == DType::F32 { 1e-4 } else { 1e-6 };
        let constants = Vec::from_iter(views.iter().map(Tensor::detach));
        let (inferred, output) = (run(&constants)?, run(&views)?);
        close(&what("the result of constants"), &array(&inferred)?, &expected, tolerance)?;
        close(&what("the result"), &array(&output)?, &expected, tolerance)?;
        assert!(!inferred.track_op(), "`{}` records a graph for constants", case.torch);

        let term = |(values, weights): (&Tensor, &Array)| {
            (values.to_dtype(dtype)? * tensor(weights, dtype, device)?)?.sum_all()
        };
        let mut terms = vec![(&output, &output_weights)];
        terms.extend(views.iter().zip(&input_weights));
        if !is_operation_first {
            terms.reverse();
        }
        let mut terms = terms.into_iter().map(term);
        let first = terms.next().unwrap()?;
        let gradients = terms.try_fold(first, |sum, term| sum + term?)?.backward();
        let gradients = gradients.map_err(|it| it.context(what("backward fails")))?;
        for (index, (direction, slope)) in slopes.iter().enumerate() {
            let gradient = array(gradients.get(&variables[index]).unwrap())?;
            let size = gradient.map(f64::abs).dot(&direction.map(f64::abs)).max(1.0);
            let (found, slope) =
                (Array::scalar(gradient.dot(direction) / size), Array::scalar(slope / size));
            close(&what(&format!("the slope of input {index}")), &found, &slope, 1e-4)?;
        }
    }
    Ok(())
}
