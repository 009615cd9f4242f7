// kale-rs's side of the rows on images. `bench/training.py` puts `networks.rs` and `timing.rs` before
// this file to make one notebook.

use candle_core::{DType, Device};
use kale::datasets::Split;
use kale::train::{Data, Reduction, Worker};
use std::time::{SystemTime, UNIX_EPOCH};

const BATCH: usize = 128;

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn measure_steps(name: &str, method: &str, count: usize) -> Result<()> {
    let (images, labels) = kale::datasets::fashion_mnist(Split::Test)?;
    let batch = |number: usize| {
        let start = number * BATCH % (78 * BATCH);
        Ok((shaped_for(name, images.narrow(0, start, BATCH)?)?, labels.narrow(0, start, BATCH)?))
    };
    let batches = (0..count + 3).map(batch).collect::<Result<Vec<_>>>()?;
    let weights = candle_nn::VarMap::new();
    let model = network(name, nn::glorot(nn::seeded_builder(&weights, 0, &Device::Cpu)))?;
    let (method, rate) = optimiser(method)?;
    let mut optimiser = kale::optim::Optimizer::new(&weights, method, rate)?;
    let step = |number: usize| {
        let (images, labels) = &batches[number];
        optimiser.backward_step(&nn::loss::cross_entropy(&model.forward_t(images, true)?, labels)?)
    };
    measurement("seconds", median(count, step)?);
    Ok(())
}

fn measure_all_reduce(worker: &mut Worker, sizes: Vec<(usize, usize)>) -> Result<()> {
    for (bytes, count) in sizes {
        let tensor = Tensor::ones(bytes / 4, DType::F32, &Device::Cpu)?;
        let seconds = median(count, |_| worker.all_reduce_in_place(&tensor, Reduction::Sum))?;
        measurement(&bytes.to_string(), seconds);
    }
    Ok(())
}

/// A model that notes when its first step has ended, and at last the worker's peak memory.
struct Watched(Box<dyn ModuleT>, std::cell::Cell<usize>);

impl ModuleT for Watched {
    fn forward_t(&self, images: &Tensor, train: bool) -> Result<Tensor> {
        if train && self.1.replace(self.1.get() + 1) == 1 {
            measurement("stepped", now());
        }
        self.0.forward_t(images, train)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        measure_peak_memory();
    }
}

fn create_model(weights: VarBuilder, name: String) -> Result<Watched> {
    Ok(Watched(network(&name, nn::glorot(weights))?, Default::default()))
}

fn load_data() -> Result<Data> {
    kale::datasets::compact::fashion_mnist(Split::Train)
}

fn blank_data() -> Result<(Tensor, Tensor)> {
    let images = Tensor::zeros((2 * BATCH, 1, 28, 28), DType::F32, &Device::Cpu)?;
    Ok((images, Tensor::zeros(2 * BATCH, DType::U32, &Device::Cpu)?))
}

// %% tags=["pipeline-parameters"]
let task = "nothing";
let name = "A";
let method = "Adam";
let count: usize = 1;
// Bytes and repeats, as in "4096 300 8192 100".
let sizes = "";

// %% tags=["step:measure"]
let (method_of, rate) = optimiser(method)?;
measurement("started", now());
match task {
    "steps" => measure_steps(name, method, count)?,
    "all-reduce" => {
        let numbers: Vec<usize> = sizes.split(' ').flat_map(str::parse).collect();
        let sizes: Vec<_> = numbers.chunks(2).map(|pair| (pair[0], pair[1])).collect();
        let job = kale::distribute_fn(measure_all_reduce).arg(sizes).workers(2).start()?;
        job.stream_logs()?;
        job.wait()?;
    }
    "start" => {
        let builder = kale::distribute(create_model, blank_data).model_arg(name.to_string());
        let job = builder.steps_per_epoch(2).workers(2).start()?;
        job.stream_logs()?;
        job.wait()?;
    }
    "workers" => {
        let builder = kale::distribute(create_model, load_data).model_arg(name.to_string());
        let builder = builder.optimizer(method_of).learning_rate(rate);
        let job = builder.epochs(2).steps_per_epoch(count).workers(2).start()?;
        job.stream_logs()?;
        let trained = job.wait()?;
        measurement("rate", trained.history[1].examples as f64 / trained.history[1].seconds);
    }
    _ => {}
}
