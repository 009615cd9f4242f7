//! Integrates the kernels with candle's autograd.
//!
//! candle's graph keeps every activation until the backward pass has ended, and accumulates
//! gradients on one thread. A layer therefore appears in candle's graph only as a one-element
//! placeholder tensor, its *token*, which depends on the tokens of the layer's inputs. The tokens
//! determine the order of the pass, while the real gradients move between [`GradAccumulator`]s.
//!
//! ```text
//! a tensor of candle's ─► Entry ─► Layer ─► Layer ─► Exit ─► an operation of candle's
//!                                    └─► Exit
//! ```
//!
//! Each layer's output is an `Exit` from its token. The next layer looks up the token in [`LINKS`]
//! and bypasses the `Exit`. A token's gradient counts the real gradients queued in its accumulator,
//! so stale gradients from a failed pass are never read.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::thread::{self, ThreadId};

use candle_core::{
    CpuStorage, CustomOp1, CustomOp3, DType, Device, Layout, Result, Shape, Tensor, TensorId,
};
use kale_kernels::Backward;

use crate::backward::offer;
use crate::machine::cpu;
use crate::values::values;
use crate::{failure, lock};

/// The link of each layer output that is still alive.
static LINKS: LazyLock<Mutex<HashMap<TensorId, Link>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct GradAccumulator {
    /// Flattened gradients, by thread: several threads may run backward passes on one graph at
    /// once.
    gradients: Mutex<Vec<(ThreadId, Tensor)>>,
    /// The keys in [`LINKS`] that refer to this accumulator.
    names: Mutex<Vec<TensorId>>,
}

impl GradAccumulator {
    fn post(&self, gradient: Tensor) {
        lock(&self.gradients).push((thread::current().id(), gradient));
    }

    fn collect(&self, token_gradient: &Tensor) -> Result<Tensor> {
        let (count, me) = (values(token_gradient)?[0] as usize, thread::current().id());
        let gradients: Vec<_> =
            lock(&self.gradients).extract_if(.., |gradient| gradient.0 == me).collect();
        let mut gradients = gradients.into_iter().rev().take(count).map(|gradient| gradient.1);
        let first = gradients.next().ok_or_else(|| failure("a layer has lost its gradient"))?;
        gradients.try_fold(first, |sum, gradient| {
            let both = kale_kernels::add(cpu(), &values(&sum)?, &values(&gradient)?);
            Tensor::from_vec(both, sum.shape(), &Device::Cpu)
        })
    }
}

#[derive(Clone)]
struct Link {
    token: Tensor,
    accumulator: Arc<GradAccumulator>,
}

impl Link {
    fn find(tensor: &Tensor) -> Option<Link> {
        let link = lock(&LINKS).get(&tensor.id()).cloned()?;
        // Skip the link after an in-place write, because the gradient must flow through the write.
        // Such a tensor is recognised by `detach` copying its storage.
        let address = |it: &Tensor| std::ptr::from_ref(&*it.storage_and_layout().0);
        (address(tensor) == address(&tensor.detach())).then_some(link)
    }

    fn to(tensor: &Tensor) -> Result<Link> {
        if let Some(link) = Link::find(tensor) {
            return Ok(link);
        }
        let accumulator = Arc::new(GradAccumulator::default());
        Ok(Link { token: tensor.apply_op1(Entry(accumulator.clone()))?, accumulator })
    }

    fn stands_for(self, tensor: &Tensor) {
        lock(&self.accumulator.names).push(tensor.id());
        lock(&LINKS).insert(tensor.id(), self);
    }
}

/// The arguments of a layer's backward pass.
pub(crate) struct Pass<'a> {
    /// The forward pass's output. Empty unless `Output::is_kept` was set.
    pub output: &'a [f32],
    pub gradient: &'a [f32],
    /// Which inputs need a gradient.
    pub wanted: &'a [bool],
}

/// The input and the weight of a layer, for its backward pass.
pub(crate) struct Saved(Tensor, Tensor);

impl Saved {
    pub(crate) fn new(input: &Tensor, weight: &Tensor) -> Saved {
        Saved(input.detach(), weight.detach())
    }

    pub(crate) fn tensors(&self) -> [Tensor; 2] {
        [self.0.clone(), self.1.clone()]
    }

    pub(crate) fn lend<R>(&self, pass: &Pass, kernel: impl FnOnce(Backward) -> R) -> Result<R> {
        let (input, weight) = (&*values(&self.0)?, &*values(&self.1)?);
        let Pass { output, gradient, wanted } = *pass;
        Ok(kernel(Backward { input, weight, output, gradient, wants_input: wanted[0] }))
    }
}

/// The result of a kernel's forward pass.
pub(crate) struct Output {
    pub values: Vec<f32>,
    pub shape: Shape,
    /// Whether the backward pass reads the output.
    pub is_kept: bool,
}

impl Output {
    /// Turns the output into a tensor that depends on `inputs`. `backward` returns their gradients
    /// in the same order. It should capture only detached tensors, so that outputs which no
    /// backward pass reads are freed early. `reads` lists up to two captured tensors, and modifying
    /// either before the backward pass is an error.
    pub(crate) fn record<const N: usize>(
        self,
        inputs: [Option<&Tensor>; N],
        reads: &[Tensor],
        backward: impl Fn(Pass) -> Result<[Option<Vec<f32>>; N]> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let links =
            inputs.iter().map(|input| input.filter(|it| it.track_op()).map(Link::to).transpose());
        let links = links.collect::<Result<Vec<_>>>()?;
        let tokens: Vec<&Tensor> = links.iter().flatten().map(|link| &link.token).collect();
        if tokens.is_empty() {
            return Tensor::from_vec(self.values, self.shape, &Device::Cpu);
        }
        let (accumulator, kept) = (Arc::new(GradAccumulator::default()), Arc::new(OnceLock::new()));
        let tokens = Tensor::cat(&tokens, 0)?;
        let [first, second] =
            [0, 1].map(|index| reads.get(index).map_or_else(|| tokens.detach(), Tensor::clone));
        let token = tokens.apply_op3(
            &first,
            &second,
            Layer {
                accumulator: accumulator.clone(),
                inputs: links.iter().map(|link| Some(link.as_ref()?.accumulator.clone())).collect(),
                output: kept.clone(),
                backward: Box::new(move |pass| backward(pass).map(Vec::from)),
            },
        )?;
        let exit = Exit {
            accumulator: accumulator.clone(),
            values: Mutex::new(self.values),
            shape: self.shape,
        };
        let output = token.apply_op1(exit)?;
        if self.is_kept {
            kept.get_or_init(|| output.detach());
        }
        Link { token, accumulator }.stands_for(&output);
        Ok(output)
    }
}

/// Like `tensor.reshape`, but the layers before and after the reshape stay linked.
pub(crate) fn reshape(tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let view = tensor.reshape(shape)?;
    if let Some(link) = Link::find(tensor) {
        link.stands_for(&view);
    }
    Ok(view)
}

fn token() -> Result<(CpuStorage, Shape)> {
    Ok((CpuStorage::F32(vec![0.0]), Shape::from(1)))
}

/// The gradient of `tokens`: 1 for each token, to count one queued gradient.
fn placeholder_gradient(tokens: &Tensor) -> Result<Option<Tensor>> {
    Tensor::ones(tokens.shape(), DType::F32, &Device::Cpu).map(Some)
}

struct Entry(Arc<GradAccumulator>);

impl CustomOp1 for Entry {
    fn name(&self) -> &'static str {
        "kale::nn::entry"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        token()
    }

    fn bwd(&self, input: &Tensor, _: &Tensor, count: &Tensor) -> Result<Option<Tensor>> {
        offer(input, self.0.collect(count)?.reshape(input.shape())?)
    }
}

type Kernel = dyn Fn(Pass) -> Result<Vec<Option<Vec<f32>>>> + Send + Sync;

struct Layer {
    accumulator: Arc<GradAccumulator>,
    inputs: Vec<Option<Arc<GradAccumulator>>>,
    output: Arc<OnceLock<Tensor>>,
    backward: Box<Kernel>,
}

impl CustomOp3 for Layer {
    fn name(&self) -> &'static str {
        "kale::nn::layer"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        token()
    }

    fn bwd(
        &self,
        tokens: &Tensor,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        count: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        // A detached tensor rejoins the graph only through an in-place write.
        if self.output.get().is_some_and(Tensor::track_op) {
            return Err(failure(
                "the output of a `kale::nn` layer has been changed in place, and its backward pass needs that output. \
                 Change a copy instead",
            ));
        }
        let gradient = self.accumulator.collect(count)?;
        let (gradient, output) = (values(&gradient)?, self.output.get().map(values).transpose()?);
        let wanted: Vec<bool> = self.inputs.iter().map(Option::is_some).collect();
        let pass = Pass {
            output: output.as_deref().unwrap_or_default(),
            gradient: &gradient,
            wanted: &wanted,
        };
        for (input, gradient) in self.inputs.iter().zip((self.backward)(pass)?) {
            if let Some((input, gradient)) = input.as_ref().zip(gradient) {
                let length = gradient.len();
                input.post(Tensor::from_vec(gradient, length, &Device::Cpu)?);
            }
        }
        Ok((placeholder_gradient(tokens)?, None, None))
    }
}

struct Exit {
    accumulator: Arc<GradAccumulator>,
    values: Mutex<Vec<f32>>,
    shape: Shape,
}

impl CustomOp1 for Exit {
    fn name(&self) -> &'static str {
        "kale::nn::exit"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(std::mem::take(&mut lock(&self.values))), self.shape.clone()))
    }

    fn bwd(&self, token: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        self.accumulator.post(gradient.reshape(gradient.elem_count())?);
        placeholder_gradient(token)
    }
}

/// The output owns its `Exit`, and views own the output, so all of them have been dropped by now.
impl Drop for Exit {
    fn drop(&mut self) {
        for name in std::mem::take(&mut *lock(&self.accumulator.names)) {
            // Dropping a link may drop other outputs, so the lock must be released first.
            let link = lock(&LINKS).remove(&name);
            drop(link);
        }
    }
}
