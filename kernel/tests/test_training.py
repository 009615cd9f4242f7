"""candle and `kale::…` in cells. The tests follow each other in one kernel, as cells would."""

import os
import re
import subprocess

import pytest
from driver import KALE, Execution, Kernel, full_only, is_alive, wait_until

MODEL = """
:dep candle-nn = "0.11"
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Init, Linear, Optimizer, SGD, VarBuilder, VarMap};
let xs = Tensor::new(&[[1f32], [2.], [3.]], &Device::Cpu)?;
let weights = VarMap::new();
let builder = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
let model = Linear::new(builder.get_with_hints((1, 1), "w", Init::Const(0.0))?, None);
let failed: Option<kale::JobError> = None;
"""
TRAIN = """
let ys = (&xs * 2.0)?;
let mut sgd = SGD::new(weights.all_vars(), 0.1)?;
for step in 0..20 {
    let loss = candle_nn::loss::mse(&model.forward(&xs)?, &ys)?;
    kale::log_curve("loss", step, loss.to_scalar::<f32>()?);
    sgd.backward_step(&loss)?;
}
println!("{:.3}", model.forward(&Tensor::new(&[[10f32]], &Device::Cpu)?)?.to_vec2::<f32>()?[0][0]);
"""
FUNCTIONS = """
#[derive(Debug)]
struct Sum { ranks: Vec<u32>, label: String }

fn work(worker: &mut kale::train::Worker, order: Sum) -> candle_core::Result<Sum> {
    println!("pid {}", std::process::id());
    while order.label == "for ever" { std::thread::sleep(std::time::Duration::from_millis(50)); }
    assert!(order.label != "wrong");
    let own = candle_core::Tensor::new(worker.rank() as u32, worker.device())?;
    Ok(Sum { ranks: worker.all_gather(&own)?.to_vec1()?, label: format!("{}{}", order.label, mark()) })
}
fn mark() -> char { '?' }
fn order(label: &str) -> Sum { Sum { ranks: vec![], label: label.into() } }

fn create_model(weights: candle_nn::VarBuilder) -> candle_core::Result<candle_nn::Linear> {
    candle_nn::linear(1, 2, weights)
}
fn load_data() -> candle_core::Result<(candle_core::Tensor, candle_core::Tensor)> {
    let inputs = candle_core::Tensor::arange(-64f32, 64., &candle_core::Device::Cpu)?;
    Ok((inputs.unsqueeze(1)?, inputs.ge(0f32)?.to_dtype(candle_core::DType::U32)?))
}
"""
FIT = """
let job = kale::distribute(create_model, load_data)
    .epochs(2).steps_per_epoch(20).batch_size(8).learning_rate(0.1).workers(2).start()?;
"""

on_cluster = pytest.mark.skipif(
    "KALE_TEST_NAMESPACE" not in os.environ, reason="it runs in `scripts/test cluster`"
)


def start(label):
    return f'let job = kale::distribute_fn(work).arg(order("{label}")).workers(2).start()?;'


def pids(execution):
    return re.findall(r"pid (\d+)", execution.printed())


def is_building_image(execution):
    return any("the workers' image" in text for text in execution.shown())


def test_a_model_from_one_cell_learns_in_another(kernel):
    kernel.run(MODEL)
    trained = kernel.run(TRAIN)
    assert trained.printed() == "20.000\n"
    assert "A chart of loss" in trained.shown("text/html")[-1]
    assert kernel.run("xs.t()?").result == "[[1., 2., 3.]]\nTensor[[1, 3], f32]"


def test_workers_get_the_items_as_they_are_now_and_own_types_travel(kernel):
    # A failed first definition must not stop the type from being passed to workers.
    kernel.fail(FUNCTIONS.replace("#[derive(Debug)]", "#[derive(Debug)] #[repr(packed)]"))
    kernel.run(FUNCTIONS)
    kernel.run("fn mark() -> char { '!' }")
    kernel.run(FIT + "let fitting = job;" + start("done"))
    assert kernel.run("job.wait()?").result == 'Sum { ranks: [0, 1], label: "done!" }'


def test_a_job_shows_its_progress_and_its_loss(kernel):
    waited = kernel.run("let trained = fitting.wait()?; trained.history.len()")
    assert waited.result == "2"
    assert "2 workers on this machine: succeeded" in waited.shown()[-1]
    html = waited.shown("text/html")[-1]
    assert '<progress value="40" max="40">' in html
    assert "A chart of loss" in html
    assert kernel.run("fitting").shown("text/html") == [html]
    assert "<svg" not in html
    for line in (":kale jobs", ":kale jobs --all", ":kale jobs list --all"):
        assert "2 workers on this machine: succeeded" in kernel.run(line).printed()


def test_an_interrupt_ends_the_workers_and_keeps_the_variables(kernel):
    cell = kernel.begin(start("for ever") + "job.stream_logs()?; job.wait()?;")
    kernel.interrupt(kernel.follow(cell, until=lambda it: len(pids(it)) == 2))
    wait_until(lambda: not any(map(is_alive, pids(cell))))
    assert "stopped: a cell that had started it or was waiting for it was interr" in cell.shown()[-1]
    assert kernel.run("xs.dims().to_vec()").result == "[3, 1]"


@full_only
def test_an_interrupt_of_another_cell_leaves_a_job_running(kernel):
    started = kernel.run(start("for ever"))
    name = f"cell_{started.reply['execution_count']}"
    assert re.search(r"machine: (running|waiting) \(as of 20", started.shown()[-1])
    kernel.manager.interrupt_kernel()
    for code in ["!echo begun; sleep 999", 'println!("begun"); loop {}']:
        other = kernel.interrupt(kernel.follow(kernel.begin(code), until=Execution.printed))
        assert f"job `{name}` continues on this machine" in other.report
    found = f'let job: kale::Job = kale::Job::find("{name}")?;'
    assert kernel.run(found + "job.status()?").result == "Running"
    kernel.run(f":kale jobs delete {name}")


@full_only
def test_workers_get_an_edited_impl_and_nothing_that_was_removed(kernel):
    kernel.run("struct Rule; fn ruled(_: &mut kale::train::Worker) -> Result<u8> { Ok(1) }", cell="a")
    kernel.run("impl Rule { fn value() -> u8 { 1 } } struct Spare(u8);", cell="b")
    kernel.run("fn broken(spare: Spare) -> u8 { spare.0 }", cell="c")
    kernel.run("impl Rule { fn value() -> u8 { 2 } }", cell="b")
    ruled = "fn ruled(_: &mut kale::train::Worker) -> Result<u8> { Ok(Rule::value()) }"
    assert kernel.run(ruled + "kale::distribute_fn(ruled).start()?.wait()?").result == "2"


def test_failures_name_their_cause_and_place(kernel):
    report = kernel.fail(start("wrong") + "job.wait()?;").report
    assert "assertion failed" in report
    assert re.search(r"cell \d+:8:5", report)
    closure = kernel.fail(
        "kale::distribute_fn(|_: &mut kale::train::Worker| Result::Ok(())).start()?;"
    )
    assert "not a closure" in closure.report
    mistyped = kernel.fail("struct Extra; let n = 1; n.nope()")
    assert f"cell {mistyped.reply['execution_count']}:1:28" in mistyped.report
    assert kernel.run("#[repr(packed)] struct Packed(u8, u32); Packed(1, 2).0").result == "1"


def test_jobs_end_with_the_kernel_and_a_restart_builds_nothing(kernel):
    cell = kernel.begin(start("for ever") + "job.stream_logs()?;")
    kernel.follow(cell, until=lambda it: len(pids(it)) == 2)
    kernel.manager.restart_kernel(now=True)
    wait_until(lambda: not any(map(is_alive, pids(cell))))
    kernel.client.wait_for_ready(timeout=300)
    assert kernel.run(MODEL).shown() == []


@full_only
def test_a_model_still_learns_after_more_dependencies(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.run(':dep candle-core = "0.11"' + MODEL.replace("kale::JobError", "u8"))
        kernel.run(':dep strsim = "0.11"\nstruct Own(Tensor); let own = Own(xs.clone());')
        assert kernel.run(TRAIN).printed() == "20.000\n"
        later = kernel.run("let failed: Option<kale::JobError> = None; own.0.elem_count()")
        assert later.result == "3"


@full_only
def test_a_shutdown_says_why_a_job_has_stopped(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.run(':dep candle-nn = "0.11"' + FUNCTIONS)
        started = kernel.run(start("for ever"))
        kernel.client.shutdown()
        reason = "stopped: the kernel was shut down or restarted"
        kernel.follow(started, until=lambda it: reason in it.shown()[-1])


@on_cluster
def test_workers_on_the_cluster(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.run(':kale workers kubernetes\n:dep candle-nn = "0.11"' + FUNCTIONS)
        # An interrupted start must leave no file beside the notebook.
        kernel.interrupt(kernel.follow(kernel.begin(FIT), until=is_building_image))
        kernel.run(FIT)
        waited = kernel.run(
            "job.stream_logs()?; let trained = job.wait()?; trained.tensors()?.len()"
        )
        assert waited.result == "2"
        assert "the workers are the TFJob" in waited.printed()
        assert "on the cluster (kubernetes): succeeded" in waited.shown()[-1]
        assert "A chart of loss" in waited.shown("text/html")[-1]
        # A node keeps only 10 MiB of a pod's log.
        kernel.run(
            "fn large(_: &mut kale::train::Worker) -> std::io::Result<Vec<u8>> {"
            " Ok((0..40_000_000).map(|n| (n % 251) as u8).collect()) }"
        )
        large = "let got = kale::distribute_fn(large).start()?.wait()?; (got.len(), got[1_000_000])"
        assert kernel.run(large).result == "(40000000, 16)"
        assert "assertion failed" in kernel.fail(start("wrong") + "job.wait()?;").report
        cell = kernel.begin(start("for ever") + "job.stream_logs()?;")
        kernel.follow(cell, until=lambda it: len(pids(it)) == 2)
    assert [path.name for path in tmp_path.iterdir()] == [".kale"]


def objects(kind):
    """The names of the objects of this kind in the test's namespace."""
    command = ["kubectl", "get", kind, "-o", "name", "-n", os.environ["KALE_TEST_NAMESPACE"]]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def follow_on_cluster(kernel):
    """Starts a job that never ends, and returns the cell that follows it once its workers run."""
    kernel.run(':kale workers kubernetes\n:dep candle-nn = "0.11"' + FUNCTIONS)
    kernel.run(start("for ever"))
    return kernel.follow(kernel.begin("job.stream_logs()?;"), until=lambda it: len(pids(it)) == 2)


@on_cluster
def test_an_interrupt_leaves_a_job_on_the_cluster_and_keeps_the_variables(tmp_path):
    with Kernel(tmp_path) as kernel:
        report = kernel.interrupt(follow_on_cluster(kernel)).report
        assert "job `cell_2` continues on the cluster" in report and "lost" not in report
        assert kernel.run("job.status()?").result == "Running"
        # The interrupt must not end a later wait, and must end only that wait.
        again = kernel.begin("job.stream_logs()?;")
        kernel.interrupt(kernel.follow(again, until=lambda it: len(pids(it)) == 2))
        assert len(objects("tfjobs")) == 1
        kernel.run(":kale jobs delete cell_2")
        assert "it was deleted" in kernel.fail("job.wait()?;").report
        wait_until(lambda: not objects("tfjobs"))


@on_cluster
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_restart_ends_a_job_on_the_cluster(tmp_path, is_killed):
    with Kernel(tmp_path) as kernel:
        follow_on_cluster(kernel)
        assert len(objects("tfjobs")) == 1
        kernel.manager.restart_kernel(now=is_killed)
        kernel.client.wait_for_ready(timeout=300)
        wait_until(lambda: not objects("tfjobs"))
        assert "Of this kernel" not in kernel.run(":kale jobs").printed()
        wait_until(lambda: "cancelled" in kernel.run(f"!{KALE} runs").printed())
