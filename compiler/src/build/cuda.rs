//! What a CUDA build requires of this machine, and how it differs from a CPU build.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use kale_plan::gpu::Capability;

use crate::syntax::dependencies::{Dependencies, add_feature};

/// The crates whose `cuda` feature enables GPU kernels.
const CANDLE: [&str; 3] = ["candle-core", "candle-nn", "candle-transformers"];

#[derive(Clone, Debug, PartialEq, Eq)]
struct Toolkit {
    root: PathBuf,
    version: (u32, u32),
}

impl Toolkit {
    /// The toolkit in `CUDA_HOME` if that variable is set. Otherwise the first toolkit on `PATH` or
    /// in a standard location.
    fn find() -> Result<Toolkit, String> {
        if let Some(root) = env::var_os("CUDA_HOME").filter(|it| !it.is_empty()) {
            let missing = format!("CUDA_HOME, {}, has no `bin/nvcc` that works", root.display());
            return Toolkit::at(root.into()).ok_or(missing);
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).filter_map(|bin| Some(bin.parent()?.into()));
        let mut roots = on_path.chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
        roots.find_map(Toolkit::at).ok_or_else(|| {
            "there is no CUDA toolkit: install one, and put its `nvcc` on PATH or its folder in CUDA_HOME".into()
        })
    }

    fn at(root: PathBuf) -> Option<Toolkit> {
        let root = std::path::absolute(root).ok()?;
        let said = output_of(root.join("bin/nvcc"), &["--version"])?;
        let (major, minor) = said.split_once("release ")?.1.split(',').next()?.split_once('.')?;
        Some(Toolkit { root, version: (major.parse().ok()?, minor.parse().ok()?) })
    }

    /// NVIDIA's image with this toolkit's libraries and NCCL, on the newest available Ubuntu.
    fn runtime_image(&self) -> String {
        let ((major, minor), is_recent) = (self.version, self.version >= (12, 6));
        let ubuntu = if is_recent { "24.04" } else { "22.04" };
        format!("nvidia/cuda:{major}.{minor}.0-runtime-ubuntu{ubuntu}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cuda {
    toolkit: Toolkit,
    /// The capability that the kernels are compiled for.
    capability: Capability,
    /// Whether the program loads the toolkit's own libraries. Otherwise an image must provide them.
    runs_here: bool,
}

/// A notebook's CUDA build, which cannot start without an NVIDIA driver.
#[derive(Clone, Debug)]
pub struct CudaProgram {
    pub executable: PathBuf,
    /// An image with the libraries that the program was linked against.
    pub runtime_image: String,
}

impl Cuda {
    /// The capability of this machine's oldest GPU.
    pub fn local_capability() -> Result<Capability, &'static str> {
        let said = output_of("nvidia-smi".into(), &["--query-gpu=compute_cap", "--format=csv"]);
        let all = said.iter().flat_map(|it| it.lines()).filter_map(|line| line.trim().parse().ok());
        all.min().ok_or(
            "`nvidia-smi` finds no NVIDIA driver and GPU here: install the driver, or run on a cluster",
        )
    }

    /// A build with this machine's toolkit. The error lists everything that is missing, including
    /// any error in `capability`.
    pub fn new(capability: Result<Capability, &str>, runs_here: bool) -> Result<Cuda, String> {
        match (Toolkit::find(), capability) {
            (Ok(toolkit), Ok(capability)) => Ok(Cuda { toolkit, capability, runs_here }),
            (Err(cause), Err(other)) => Err(format!("{cause}; and {other}")),
            (Err(cause), _) => Err(cause),
            (_, Err(cause)) => Err(cause.into()),
        }
    }

    pub(super) fn program(&self, executable: PathBuf) -> CudaProgram {
        CudaProgram { executable, runtime_image: self.toolkit.runtime_image() }
    }

    /// The environment variables for the build scripts of cudarc, candle-kernels and kale-cuda.
    pub(super) fn variables(&self) -> [(&'static str, String); 5] {
        let Toolkit { root, version: (major, minor) } = &self.toolkit;
        [
            ("CUDA_HOME", root.display().to_string()),
            ("NVCC", root.join("bin/nvcc").display().to_string()),
            ("CUDARC_CUDA_VERSION", format!("{major}0{minor}0")),
            ("CUDA_COMPUTE_CAP", self.capability.to_string().replace('.', "")),
            ("KALE_BUILD_FOR_CUDA", "1".into()),
        ]
    }

    /// Flags for rustc. They omit the `stubs` directories, which are for link time only.
    pub(super) fn link_flags(&self) -> Vec<String> {
        let folders = ["lib", "lib64"].map(|name| self.toolkit.root.join(name));
        let folders = folders.iter().filter(|it| self.runs_here && it.is_dir());
        // Unlike `DT_RUNPATH`, `DT_RPATH` also applies to the libraries' own dependencies.
        let flag =
            |it: &PathBuf| format!("-Clink-arg=-Wl,--disable-new-dtags,-rpath,{}", it.display());
        folders.map(flag).collect()
    }
}

/// Enables the GPU kernels in every candle crate that the program links.
pub(super) fn enable(dependencies: &mut Dependencies, trains: bool) {
    if trains && dependencies.name_of_package("candle-nn").is_none() {
        dependencies.require("candle-nn");
    }
    for (name, dependency) in &mut dependencies.crates {
        if CANDLE.contains(&dependency.package(name)) {
            add_feature(&mut dependency.source, "cuda");
        }
    }
}

fn output_of(program: PathBuf, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output().ok()?;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_image_is_of_the_toolkits_version() {
        let image = |version| Toolkit { root: "/".into(), version }.runtime_image();
        assert_eq!(image((13, 0)), "nvidia/cuda:13.0.0-runtime-ubuntu24.04");
        assert_eq!(image((12, 4)), "nvidia/cuda:12.4.0-runtime-ubuntu22.04");
    }
}
