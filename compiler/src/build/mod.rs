//! Builds a notebook's program, or finds it in the cache.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use kale_core::storage::update_file;
use kale_plan::digest::digest;
use kale_sources::{COMPILER_VERSION, write_runtime};

use crate::codegen::{self, Repair};
use crate::diagnostic::Diagnostic;
use crate::findings::Findings;
use crate::flow::Flow;
use crate::notebook::Notebook;
use crate::reach::Reaches;
use crate::syntax::with_deep_stack;

mod cache;
mod candle;
mod cargo;
mod cuda;
mod failure;
mod libraries;
pub(crate) mod mirror;
mod objects;
mod package;
mod program;
mod rustc;
mod sources;
mod toolkit;

pub(crate) use cache::Cache;
pub use candle::Candle;
pub(crate) use candle::refusal;
use cargo::{Cargo, Outcome};
pub use cuda::{Cuda, CudaProgram};
use failure::{Failure, cannot_build, cannot_correct, cargo_failed, missing};
pub use libraries::Libraries;
pub(crate) use package::complete_dependencies;
use package::{CACHED, EXPORTED, Package};
pub use program::Program;
use rustc::{Interpreter, Message};

/// Which build of a notebook to make.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BuildOptions {
    /// Features of the `kale` crate, in addition to those that the notebook's code needs.
    pub features: Vec<String>,
    pub linking: Linking,
    /// The target triple, for cross-compilation.
    pub target: Option<String>,
    /// A second build, for GPUs.
    pub cuda: Option<Cuda>,
}

impl BuildOptions {
    /// Only a build that runs on this machine can report its types and effects.
    fn runs_here(&self) -> bool {
        self.target.is_none() && self.cuda.is_none()
    }

    /// A cross-compiled build uses musl instead.
    fn links_glibc_statically(&self) -> bool {
        self.linking == Linking::Static && self.target.is_none() && cfg!(target_env = "gnu")
    }
}

/// How a program links the C library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linking {
    /// The program loads the machine's C library.
    #[default]
    Dynamic,
    /// The program contains the C library, so it runs in an empty image.
    Static,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuildProgress {
    /// Another build holds the cache lock.
    Waiting,
    /// Cargo has started to compile this crate.
    Compiling(String),
}

/// The cache key for a notebook's code, and therefore for its findings.
pub(crate) fn key_of(notebook: &Notebook, flow: &Flow) -> String {
    let cells = flow.units.iter().map(|unit| {
        let cell = notebook.cell(unit.cell);
        format!("{} {:?} {} {}", cell.number, cell.tags, unit.section, cell.source)
    });
    let crates = flow.dependencies.crates.iter().map(|(name, it)| format!("{name} {}", it.source));
    let of_crate = notebook.layout.as_ref().map(|it| format!("{it:?}")).unwrap_or_default();
    let rest = [
        format!("{:?} {:?}", flow.dependencies.build_variables, notebook.borders),
        of_crate,
        COMPILER_VERSION.into(),
    ];
    digest(cells.chain(crates).chain(rest).chain(notebook.cell_names().into_values()))
}

pub(crate) struct Build<'a> {
    pub notebook: &'a Notebook,
    pub flow: &'a Flow,
    pub key: &'a str,
    pub progress: &'a mut dyn FnMut(BuildProgress),
    pub cache: Cache,
}

impl Build<'_> {
    pub fn run(&mut self, options: &BuildOptions) -> Result<(Program, Findings), Failure> {
        let (mut program, findings) = self.make(&BuildOptions { cuda: None, ..options.clone() })?;
        if let Some(cuda) = &options.cuda {
            // NVIDIA's driver is a shared library.
            let mut options = BuildOptions { linking: Linking::Dynamic, ..options.clone() };
            options.cuda = Some(cuda.for_code(self.flow));
            program.cuda = Some(cuda.program(self.make(&options)?.0.executable));
        }
        Ok((program, findings))
    }

    /// Builds one executable: the CUDA build if `options.cuda` is set.
    fn make(&mut self, options: &BuildOptions) -> Result<(Program, Findings), Failure> {
        // If rustc is missing, the build below reports the error.
        let compiler = cargo::ask_rustc(&std::env::temp_dir(), "-V").unwrap_or_default();
        let folder = self.cache.program(&digest([self.key, &compiler, &format!("{options:?}")]));
        if let Some(cached) = self.cached(&folder, &compiler) {
            return Ok(cached);
        }
        let described =
            (!options.runs_here()).then(|| self.make(&BuildOptions::default())).transpose()?;
        let _lock = self.lock()?;
        if let Some(cached) = self.cached(&folder, &compiler) {
            return Ok(cached);
        }
        let (build_directory, uncorrected) = self.prepare(options)?;
        if let Some(error) = candle::refusal(self.flow, &uncorrected) {
            return Err(vec![error]);
        }
        let began = std::time::SystemTime::now();
        let (target_directory, dependencies) = (&self.cache.target(), &self.flow.dependencies);
        let cargo = &Cargo { folder: &build_directory, target_directory, dependencies, options };
        let mut repairs = BTreeSet::new();
        let mut outcome = self.compile(cargo, &mut repairs, "")?;
        let executable = outcome.executable.clone().expect("the build has succeeded");
        if self.flow.is_volatile()
            && sources::were_restored(&executable, self.cache.root()).map_err(cannot_build)?
        {
            cargo.clean(&outcome.local).map_err(cannot_build)?;
            outcome = self.compile(cargo, &mut repairs, &format!("{began:?}"))?;
        }
        let program = self
            .add_to_cache(&executable, &build_directory, folder, options)
            .map_err(cannot_build)?;
        if self.flow.is_volatile()
            && let Some(sum) = sources::digest_of(&executable, self.cache.root(), began)
        {
            let path = program.source.with_file_name(sources::FILE);
            kale_core::storage::write_whole(&path, &mut |out| out.write_all(sum.as_bytes()))
                .map_err(cannot_build)?;
        }
        if let Some((_, findings)) = described {
            return Ok((program, findings));
        }
        let reaches = objects::analyse(cargo, &outcome).map_err(cannot_build)?;
        let findings =
            self.describe(&program, &repairs, reaches, compiler).map_err(cannot_build)?;
        Ok((program, findings))
    }

    fn lock(&mut self) -> Result<fs::File, Failure> {
        self.cache.lock(&mut || (self.progress)(BuildProgress::Waiting)).map_err(cannot_build)
    }

    fn cached(&self, folder: &Path, compiler: &str) -> Option<(Program, Findings)> {
        cache::touch(folder).ok().filter(|()| !self.flow.is_volatile())?;
        Some((
            Program::at(folder),
            self.cache.findings(self.key).filter(|it| it.compiler == compiler)?,
        ))
    }

    /// Writes the crate, except for its code. Returns the crate's directory, and the candle crates
    /// that stay uncorrected.
    fn prepare(&self, options: &BuildOptions) -> Result<(PathBuf, Vec<Candle>), Failure> {
        let (dependencies, mut package) =
            (&self.flow.dependencies, Package::new(self.flow, options, CACHED));
        let folder = &self.cache.build_directory(&package.name);
        let (lock, corrected) = (folder.join("Cargo.lock"), folder.join(CACHED.candle));
        self.cache.prune();
        write_runtime(&folder.join(CACHED.runtime)).map_err(cannot_build)?;
        options.cuda.iter().try_for_each(|it| it.prepare(&corrected, dependencies.offline))?;
        CACHED.use_mirrors(folder, &mut package.manifest).map_err(cannot_build)?;
        let cargo = Cargo { folder, target_directory: &self.cache.target(), dependencies, options };
        let resolve = |is_patched: bool| {
            if is_patched {
                CACHED.write_candle(folder, dependencies.offline).map_err(cannot_correct)?;
            }
            update_file(&folder.join("Cargo.toml"), package.manifest(is_patched))
                .map_err(cannot_build)?;
            if !lock.exists() {
                update_file(&lock, package::first_lock(dependencies)).map_err(cannot_build)?;
            }
            match dependencies.crates.is_empty() {
                true => Ok(Vec::new()),
                false => cargo.tree().map(|tree| Candle::all_in(&tree)),
            }
        };
        let names_candle = dependencies.name_of_package("candle-core").is_some();
        let mut candles = resolve(names_candle || package::is_patched(folder))?;
        // Only dependency resolution shows that another crate depends on candle.
        if candles.iter().any(Candle::can_be_patched) {
            candles = resolve(true)?;
        }
        candles.retain(|candle| !candle.is_in(&corrected));
        Ok((folder.clone(), candles))
    }

    /// Builds the program, and retries for as long as the errors suggest new repairs. A new `salt`
    /// makes cargo recompile the notebook's own crate.
    fn compile(
        &mut self,
        cargo: &Cargo<'_>,
        repairs: &mut BTreeSet<Repair>,
        salt: &str,
    ) -> Result<Outcome, Failure> {
        let (notebook, flow) = (self.notebook, self.flow);
        let mut errors = Failure::new();
        loop {
            let source = with_deep_stack(|| codegen::program(notebook, flow, repairs));
            update_file(&cargo.folder.join("src/main.rs"), &source.text).map_err(cannot_build)?;
            let is_first = repairs.is_empty();
            let mut progress = |progress| {
                if is_first {
                    (self.progress)(progress)
                }
            };
            let outcome = cargo.build(&digest([&source.text, salt]), &mut progress);
            let outcome = outcome.map_err(|error| missing(cargo.program(), error))?;
            if outcome.executable.is_some() {
                return Ok(outcome);
            }
            let interpreter = Interpreter { notebook, flow, source: &source };
            let found = outcome.errors.iter().flat_map(|it| interpreter.repairs(it, repairs));
            let found: Vec<Repair> = with_deep_stack(|| found.collect());
            if !outcome.errors.iter().any(Message::is_caused_by_repair) {
                errors.clear();
                for error in outcome.errors.iter().filter_map(|it| interpreter.diagnostic(it)) {
                    errors.extend(Some(error).filter(|error| !errors.contains(error)));
                }
                // A crate's files have the pipeline function itself, and its cells repeat the errors.
                let is_in_file = |error: &Diagnostic| {
                    notebook
                        .layout
                        .as_ref()
                        .zip(error.cell)
                        .is_some_and(|(it, cell)| it.is_file(cell))
                };
                if errors.iter().any(is_in_file) {
                    errors.retain(is_in_file);
                }
            }
            if found.iter().all(|repair| repairs.contains(repair)) {
                return Err(if errors.is_empty() {
                    vec![cargo_failed(&flow.dependencies, &outcome.log)]
                } else {
                    errors
                });
            }
            repairs.extend(found);
        }
    }

    /// Copies the build to a directory where no later build will overwrite it.
    fn add_to_cache(
        &self,
        executable: &Path,
        build_directory: &Path,
        mut folder: PathBuf,
        options: &BuildOptions,
    ) -> io::Result<Program> {
        if self.flow.is_volatile() {
            folder = self.cache.program(&digest([fs::read(executable)?]));
        }
        if cache::touch(&folder).is_err() {
            let staging = self.cache.program("unfinished");
            let program = Program::at(&staging);
            let package = Package::new(self.flow, options, EXPORTED);
            let manifest = package.manifest(package::is_patched(build_directory));
            update_file(&program.source.join("Cargo.toml"), &manifest)?;
            for file in ["Cargo.lock", "src/main.rs"] {
                update_file(
                    &program.source.join(file),
                    &fs::read_to_string(build_directory.join(file))?,
                )?;
            }
            fs::copy(executable, &program.executable)?;
            fs::rename(&staging, &folder)?;
        }
        Ok(Program::at(&folder))
    }

    fn describe(
        &self,
        program: &Program,
        repairs: &BTreeSet<Repair>,
        reaches: Reaches,
        compiler: String,
    ) -> io::Result<Findings> {
        let moved = repairs.iter().filter_map(|repair| match *repair {
            Repair::Moved { variable, .. } => Some(variable),
            _ => None,
        });
        let findings = Findings {
            description: cargo::describe(&program.executable)?,
            moved: moved.collect(),
            reaches,
            compiler,
        };
        self.cache.keep_findings(self.key, &findings)?;
        Ok(findings)
    }
}
