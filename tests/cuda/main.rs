//! Real CUDA builds, on a machine with the toolkit in `CUDA_HOME`. The device tests are in `kit.sh`.

#[path = "../support/mod.rs"]
mod support;

use std::process::Command;
use std::{env, fs};

use support::{Project, repository, skipped};

const NOTEBOOK: &str = "fashion_mnist.ipynb";

fn project() -> Project {
    let notebook = fs::read_to_string(repository().join("notebooks").join(NOTEBOOK)).unwrap();
    let capability = env::var("CUDA_COMPUTE_CAP").expect("`scripts/test cuda` sets it");
    Project::empty()
        .with_file(NOTEBOOK, &notebook)
        .with_variables([("KALE_CUDA_CAPABILITY", capability)])
}

#[test]
fn without_a_driver_the_build_is_made_and_the_job_says_what_is_missing() {
    if Command::new("nvidia-smi").output().is_ok() {
        return skipped("the message for a missing driver: this machine has one");
    }
    let (project, args) = (project(), ["run", NOTEBOOK, "-p", "cuda=true"]);
    project.kale(&args).failure(&["no NVIDIA driver: libcuda.so.1 is missing"]);

    // With the toolkit's stub for a driver, the program is loaded, and asks that.
    let stubs = env::var("KALE_TEST_DRIVER_STUB").unwrap();
    let project = project.with_variables([("LD_LIBRARY_PATH", stubs)]);
    project.kale(&args).failure(&["no NVIDIA driver", "the toolkit's stub"]);
    project.assert_no_process_is_left();
}

#[test]
fn compiling_for_a_cluster_gives_two_programs_and_two_images() {
    let project = project();
    project.kale(&["compile", NOTEBOOK, "--cuda-build", "true", "-o", "out"]).success();
    let needs_driver = |name: &str| {
        let output = Command::new("ldd").arg(project.path(name)).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains("libcuda.so.1")
    };
    assert!(needs_driver("out/program.cuda") && !needs_driver("out/program"));

    let workflow = fs::read_to_string(project.path("out/workflow.yaml")).unwrap();
    let workflow: serde_json::Value = serde_saphyr::from_str(&workflow).unwrap();
    let templates = workflow["spec"]["templates"].as_array().unwrap().iter();
    let containers = Vec::from_iter(templates.filter_map(|template| template.get("container")));
    assert!(containers.len() >= 3);
    for container in containers {
        let mut variables = container["env"].as_array().unwrap().iter();
        let for_workers = variables.find(|it| it["name"] == "KALE_CUDA_WORKER_IMAGE").unwrap();
        assert_ne!(container["image"], for_workers["value"]);
    }
}
