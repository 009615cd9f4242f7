//! Real training workloads, on the job kinds that they were written for.

use std::collections::BTreeSet;

use super::kinds::{INDEXED, Kind, MPIJOB, PYTORCHJOB, TRAINJOB, cluster_script};
use super::notebook::Bench;
use crate::cluster::{MPI_IMAGE, repository};
use crate::support::{Done, is_full};

/// Runs a shipped notebook as it is, until its job has shown `pods`.
fn train(bench: &Bench, notebook: &str, parameters: &[&str], pods: usize) -> Done {
    std::fs::copy(repository().join("notebooks").join(notebook), bench.project.path(notebook))
        .unwrap();
    let mut run = bench
        .project
        .start(&[&["run", notebook, "--json", "--on", "kubernetes"], parameters].concat());
    run.wait_for("[rank 0] ");
    assert_eq!(bench.objects(bench.kind.resource).len(), 1);
    let names = bench.objects("pods").into_iter().map(|pod| pod["metadata"]["name"].to_string());
    assert_eq!(BTreeSet::from_iter(names).len(), pods);
    let done = run.wait().success();
    println!("{}", done.stderr);
    bench.await_no_job();
    done
}

#[test]
fn custom_loop_mpi_runs_under_mpirun_across_pods() {
    if !is_full("custom_loop_mpi.ipynb as an MPIJob") {
        return;
    }
    MPIJOB.serve();
    let bench = Bench::new(MPIJOB, "loop", &[("KALE_JOB_KIND", ""), ("KALE_MPI_IMAGE", "")]);
    std::fs::write(
        bench.project.path("kale.toml"),
        format!("[compute.mpi]\nimage = '{MPI_IMAGE}'"),
    )
    .unwrap();
    let done = train(&bench, "custom_loop_mpi.ipynb", &["-p", "steps=60"], 3);
    assert!(done.json()["metrics"]["test_accuracy"].as_f64().unwrap() > 0.8);
    let sums = done.stderr.split_once("workers' weights: [").unwrap().1.split_once(']').unwrap().0;
    let [first, second] = Vec::from_iter(sums.split(", "))[..] else { panic!("{sums}") };
    assert_eq!(first, second);
}

#[test]
fn train_function_runs_as_a_pytorchjob_of_three() {
    if is_full("train_function.ipynb as a PyTorchJob") {
        let bench = Bench::new(PYTORCHJOB, "function", &[("KALE_JOB_KIND", "")]);
        let done = train(&bench, "train_function.ipynb", &["-p", "epochs=1"], 3);
        assert!(done.json()["metrics"]["test_accuracy"].as_f64().unwrap() > 0.4);
    }
}

/// Each rank has one point of a line, so the ranks can learn the line only together.
const DDP: &str = r#"
import torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimiser = torch.optim.SGD(model.parameters(), lr=0.3)
x = torch.tensor([[2.0 * dist.get_rank() - 1]])
for _ in range(40):
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
    optimiser.step()
line = f"{model.module.weight.item():.2f} x + {model.module.bias.item():.2f}"
print(f"{dist.get_rank()} of {dist.get_world_size()} has learnt {line}\n", end="", flush=True)
dist.destroy_process_group()
"#;

fn run_ddp(kind: Kind, flags: &[&str], launcher: &[&str]) {
    if !is_full("a DDP script in an image with PyTorch") {
        return;
    }
    cluster_script(&["torch"]);
    let bench = Bench::new(kind, "ddp", &[]);
    let create = ["jobs", "create", "ddp", "--image", "localhost/pytorch:test", "--workers", "2"];
    bench
        .project
        .kale(&[&create[..], flags, &["--"], launcher, &["python", "-c", DDP]].concat())
        .success();
    let log = bench.project.kale(&["jobs", "logs", "ddp", "--follow"]).success().stdout;
    for rank in 0..2 {
        assert!(log.contains(&format!("] {rank} of 2 has learnt 3.00 x + 1.00")), "{log}");
    }
    bench.project.kale(&["jobs", "wait", "ddp"]).success();
}

#[test]
fn pytorch_runs_ddp_as_a_pytorchjob() {
    run_ddp(PYTORCHJOB, &[], &[]);
}

#[test]
fn pytorch_runs_ddp_under_torchrun_as_a_trainjob() {
    run_ddp(TRAINJOB, &[], &["torchrun", "--no-python"]);
}

#[test]
fn pytorch_runs_ddp_under_torchrun_in_one_pod_of_an_indexed_job() {
    run_ddp(INDEXED, &["--workers-per-pod", "2"], &["torchrun", "--no-python"]);
}
