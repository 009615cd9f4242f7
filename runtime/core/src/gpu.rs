//! How a process that needs a GPU switches to the notebook's CUDA build.
//!
//! The CUDA build cannot even be loaded without a driver. So the parent process first checks that
//! the build can start, and reports what is missing.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

/// The variable that holds the path of the CUDA build, if one was made.
pub const PROGRAM_VARIABLE: &str = "KALE_CUDA_PROGRAM";
/// The variable that is set in a pod whose cells run in the CUDA build.
pub const STEP_VARIABLE: &str = "KALE_STEP_USES_GPU";
/// The mode in which the CUDA build only checks the driver and the first GPU.
pub const CHECK_MODE: &str = "check-gpu";

pub fn program() -> io::Result<PathBuf> {
    env::var_os(PROGRAM_VARIABLE).map(PathBuf::from).ok_or_else(|| {
        io::Error::other(
            "a GPU is asked for, but the notebook has no CUDA build. kale-rs makes one only if it \
             can tell from the code and the parameters that one is needed: run or compile the \
             notebook again with `--cuda-build true`",
        )
    })
}

/// Checks that the CUDA build `program` can use a GPU on this machine. The error gives the cause.
pub fn check(program: &Path) -> io::Result<()> {
    let output = Command::new(program).arg(CHECK_MODE).stdin(Stdio::null()).output();
    let output = output.map_err(|error| {
        let program = program.display();
        io::Error::other(format!("the CUDA build {program} cannot be started: {error}. {IMAGE}"))
    })?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(()),
        "" => Err(io::Error::other(format!("the CUDA build does not start ({})", output.status))),
        said => Err(io::Error::other(explain_start(said))),
    }
}

const IMAGE: &str = "In a pod, the image needs the CUDA runtime of the toolkit that built the \
                     program, and a glibc that is no older than that machine's: see `cuda_image`";

/// `said` is the error output of the dynamic loader, or else of the program itself.
fn explain_start(said: &str) -> String {
    if said.contains("libcuda.so.1: cannot open") {
        return "this machine has no NVIDIA driver: libcuda.so.1 is missing. Install the driver; \
                in a pod, the node needs it and NVIDIA's container runtime"
            .into();
    }
    match said.contains("error while loading shared libraries") || said.contains("' not found") {
        true => format!("the CUDA build lacks a library: {said}. {IMAGE}"),
        false => said.into(),
    }
}

/// Advice for an error `message`, if the error comes from a GPU and has a known cause.
pub fn advice(message: &str) -> Option<&'static str> {
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if says(&["CUDA_ERROR_OUT_OF_MEMORY", "_STATUS_ALLOC_FAILED", "_STATUS_ALLOCATION_FAILED"]) {
        return Some(
            "the GPU has run out of memory: lower the batch size, give each worker a GPU of its \
             own, or see in `nvidia-smi` what else is using it",
        );
    }
    says(&["has not been built with cuda support"]).then_some(
        "only a step that is tagged `limit:nvidia.com/gpu:1`, or a job with `.cuda(true)`, \
         runs in the CUDA build",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_complaints_become_causes() {
        let missing = |file| {
            format!(
                "p: error while loading shared libraries: {file}: cannot open shared object file: \
                 No such file or directory"
            )
        };
        for (said, words) in [
            (missing("libcuda.so.1"), "this machine has no NVIDIA driver"),
            (missing("libcublas.so.13"), "see `cuda_image`"),
            ("p: libc.so.6: version `GLIBC_2.41' not found (required by p)".into(), "a glibc that"),
        ] {
            assert!(explain_start(&said).contains(words), "{said}");
        }
        assert_eq!(explain_start("the driver is too old"), "the driver is too old");
    }

    #[test]
    fn running_out_of_memory_has_advice() {
        let message = r#"DriverError(CUDA_ERROR_OUT_OF_MEMORY, "out of memory")"#;
        assert!(advice(message).unwrap().contains("lower the batch size"));
        assert_eq!(advice("the loss is NaN"), None);
    }
}
