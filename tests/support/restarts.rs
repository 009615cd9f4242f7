//! A notebook that trains in either form for as long as a test needs, and functions to kill its
//! workers.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Project, wait_until};

pub const STEPS: usize = 120;

const IMPORTS: &str = r#":dep candle-core = "0.11"
:dep candle-nn = "0.11"
use candle_core::{Device, ModuleT, Result, Tensor};
use candle_nn::{VarBuilder, VarMap, func_t};
use kale::nn::{Dropout, batch_norm, linear, loss::cross_entropy};
use kale::train::{Data, DistributedOptimizer, Tally, Trained, Worker};"#;

/// While the store has a file `hold`, training is slow, and does not end.
const FUNCTIONS: &str = r#"
fn slow_decay(epochs: f64) -> f64 {
    let hold = std::path::Path::new(&std::env::var("KALE_RUN_STORE").unwrap()).join("hold");
    while hold.exists() {
        std::thread::sleep(std::time::Duration::from_millis(15));
        if epochs < 5.9 { break }
    }
    0.9f64.powf(epochs)
}
fn load_data() -> Result<(Tensor, Tensor)> {
    let inputs = Tensor::arange(0f32, 100.0 * 64.0, &Device::Cpu)?.sqr()?.sin()?;
    Ok((inputs.reshape((100, 64))?, Tensor::from_iter((0..100u32).map(|i| i % 3), &Device::Cpu)?))
}
fn create_model(weights: VarBuilder) -> Result<impl ModuleT + use<>> {
    let (first, last) = (linear(64, 256, weights.pp("first"))?, linear(256, 3, weights.pp("last"))?);
    let norm = batch_norm(256, 1e-5, weights.pp("norm"))?;
    Ok(func_t(move |x, train| {
        x.apply(&first)?.apply_t(&norm, train)?.apply_t(&Dropout::new(0.2), train)?.apply(&last)
    }))
}
fn top_score(outputs: &Tensor, _: &Tensor) -> Result<f32> {
    outputs.max(1)?.mean_all()?.to_scalar()
}
fn own_loop(worker: &mut Worker) -> Result<Trained> {
    let ((inputs, labels), weights) = (load_data()?, VarMap::new());
    let (data, sampler) = (Data::new(inputs.clone(), labels)?, worker.sampler(100, 9)?);
    let model = create_model(worker.var_builder(&weights))?;
    let mut adam = DistributedOptimizer::new(kale::optim::Adam::new(&weights, 0.01)?);
    let steps = sampler.steps_per_epoch();
    for epoch in worker.restore_checkpoint(&weights, &adam.state())?..120 / steps {
        let mut tally = Tally::start();
        for (step, indices) in (epoch * steps + 1..).zip(sampler.batches(epoch)) {
            adam.learning_rate = 0.01 * slow_decay(step as f64 / 20.0);
            let (inputs, labels) = data.batch(&indices)?;
            let loss = adam.backward_step(worker, &cross_entropy(&model.forward_t(&inputs, true)?, &labels)?)?;
            tally.add(indices.len(), &[("loss", loss)]);
            kale::log_curve("loss", step, loss);
        }
        worker.end_epoch(tally)?;
        worker.save_checkpoint(epoch + 1, &weights, &adam.state())?;
    }
    worker.trained(&weights, &model, &inputs)
}"#;

const TRAIN: &str = r#"let timeout = std::time::Duration::from_secs(timeout);
let trained: Trained = if form == "fit" {
    let job = kale::distribute(create_model, load_data).validation(load_data)
        .loss(kale::nn::loss::cross_entropy).metric("top", top_score).schedule_fn(slow_decay)
        .epochs(6).steps_per_epoch(20).batch_size(10).checkpoint_every(3)
        .model_name("noise").model_version("2.1").model_tag("owner", "a \"test\"")
        .workers(3).request("cpu", "1m").restarts(restarts).timeout(timeout).start()?;
    job.stream_logs()?;
    let trained = job.wait()?;
    assert!(job.progress()?.is_some());
    trained
} else {
    let job = kale::distribute_fn(own_loop)
        .workers(3).request("cpu", "1m").restarts(restarts).timeout(timeout).start()?;
    job.stream_logs()?;
    job.wait()?
};
trained.save("model.safetensors")?;
kale::log_curve("from a cell", 7, 0.25);
println!("ended with {}", trained.checksums[0]);"#;

pub fn project() -> Project {
    let parameters = "let form = \"fit\";\nlet restarts = 30;\nlet timeout: u64 = 600;";
    Project::new(&[
        ("imports", IMPORTS),
        ("pipeline-parameters", parameters),
        ("functions", FUNCTIONS),
        ("step:train", TRAIN),
    ])
}

pub fn hold(store: &Path) {
    fs::create_dir_all(store).unwrap();
    fs::write(store.join("hold"), "").unwrap();
}

pub fn release(store: &Path) {
    fs::remove_file(store.join("hold")).unwrap();
}

/// The id of the run in `store` that has a job and is not `earlier`.
pub fn await_run(store: &Path, earlier: &[&Value]) -> String {
    let find = || {
        let runs = fs::read_dir(store.join("runs")).ok()?.flatten();
        let ids = runs.filter(|run| run.path().join("jobs").exists());
        let mut ids = ids.map(|run| run.file_name().into_string().unwrap());
        ids.find(|id| earlier.iter().all(|run| run["id"] != **id))
    };
    wait_until("the run has a job", || find().is_some());
    find().unwrap()
}

/// Waits for a worker of the run `id` with this rank, in `attempt` or a later attempt. Returns the
/// worker's process id and attempt.
pub fn await_worker(id: &str, rank: u64, attempt: u64) -> (Pid, u64) {
    let examine = |process: fs::DirEntry| {
        let command = fs::read_to_string(process.path().join("cmdline")).ok()?;
        let seat: Value =
            serde_json::from_str(command.split_once("\0job-worker\0")?.1.split('\0').next()?)
                .ok()?;
        let variables = fs::read_to_string(process.path().join("environ")).ok()?;
        let is_ours = variables.split('\0').any(|each| each == format!("KALE_RUN_ID={id}"));
        let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
        let own_attempt = seat["attempt"].as_u64().expect("a ticket has the attempt");
        (is_ours && seat["rank"] == rank && own_attempt >= attempt).then_some((pid, own_attempt))
    };
    let mut found = None;
    wait_until("the worker runs", || {
        found = fs::read_dir("/proc").unwrap().flatten().find_map(examine);
        found.is_some()
    });
    found.unwrap()
}

/// The age at which to kill a worker, which may then be starting, in the rendezvous or training.
pub fn random_age() -> Duration {
    Duration::from_millis(RandomState::new().hash_one(()) % 700)
}

/// Kills each of `ranks` in a separate attempt, once the worker has reached `age`. Returns the next
/// attempt's number.
pub fn kill_in_turn(id: &str, ranks: &[u64], age: impl Fn() -> Duration) -> u64 {
    ranks.iter().fold(0, |attempt, &rank| {
        let (worker, attempt) = await_worker(id, rank, attempt);
        std::thread::sleep(age());
        kill_process(worker, Signal::KILL).unwrap();
        attempt + 1
    })
}

/// Asserts that the weights, each step's loss and each epoch's metrics match in both runs.
#[track_caller]
pub fn assert_same_training(disturbed: &Value, calm: &Value) {
    let facts = |run: &Value| {
        let stdout = run["steps"][0]["stdout"].as_str().unwrap();
        let checksum = stdout.rsplit_once("ended with ").unwrap().1.to_owned();
        let loss = run["curves"].as_array().unwrap().iter().find(|curve| curve["name"] == "loss");
        let points = loss.unwrap()["points"].as_array().unwrap().iter();
        let points: Vec<_> = points.map(|point| (point[0].clone(), point[1].clone())).collect();
        assert_eq!(points.len(), STEPS);
        let mut history = run["models"][0]["history"].as_array().unwrap().clone();
        history.iter_mut().for_each(|epoch| epoch["seconds"] = Value::Null);
        (checksum, points, history)
    };
    assert_eq!(facts(disturbed), facts(calm));
}
