// kale-rs's side of `bench/gpu.py`. With `networks.rs` before it, it is one notebook.

use kale::datasets::Split;
use kale::train::{Data, Worker};

const BATCH: usize = 128;
const STEPS: usize = 300;

/// The seconds of a step, on a batch that is on the device. The device is waited for only at the ends.
fn time_steps(worker: &mut Worker, (name, method): (String, String)) -> Result<f64> {
    let (images, labels) = kale::datasets::fashion_mnist(Split::Test)?;
    let batch = |all: Tensor| all.narrow(0, 0, BATCH)?.force_contiguous()?.to_device(worker.device());
    let (images, labels, weights) = (batch(images)?, batch(labels)?, candle_nn::VarMap::new());
    let model = network(&name, nn::glorot(worker.var_builder(&weights)))?;
    let (method, rate) = optimiser(&method)?;
    let mut optimiser = kale::optim::Optimizer::new(&weights, method, rate)?;
    let mut time = |count: usize| -> Result<f64> {
        let start = std::time::Instant::now();
        for _ in 0..count {
            optimiser.backward_step(&nn::loss::cross_entropy(&model.forward_t(&images, true)?, &labels)?)?;
        }
        worker.device().synchronize()?;
        Ok(start.elapsed().as_secs_f64() / count as f64)
    };
    time(STEPS / 10).and_then(|_| time(STEPS))
}

fn create_b(weights: VarBuilder) -> Result<impl ModuleT + use<>> {
    network_b(nn::glorot(weights))
}

fn load_data() -> Result<Data> {
    kale::datasets::compact::fashion_mnist(Split::Train)
}

// %% tags=["pipeline-parameters"]
let cuda = true;

// %% tags=["step:measure"]
let mut steps = Vec::new();
for (name, method) in [("A", "Adam"), ("B", "Adadelta"), ("C", "SGD")] {
    let builder = kale::distribute_fn(time_steps).arg((name.to_string(), method.to_string()));
    steps.push(builder.cuda(cuda).start()?.wait()?);
}
let (a, b, c): (f64, f64, f64) = (steps[0], steps[1], steps[2]);
let (method, rate) = optimiser("Adadelta")?;
let builder = kale::distribute(create_b, load_data).optimizer(method).learning_rate(rate);
let history = builder.epochs(5).cuda(cuda).start()?.wait()?.history;
let five_epochs: f64 = history.iter().map(|epoch| epoch.seconds).sum();

// %% tags=["pipeline-metrics"]
println!("{a} {b} {c} {five_epochs}");
