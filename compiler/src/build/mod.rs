//! Builds a notebook's program, or finds it in the cache.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::codegen::{self, Repair};
use crate::diagnostic::{Code, Diagnostic};
use crate::flow::Flow;
use crate::names;
use crate::notebook::Notebook;
use crate::schedule::Findings;
use crate::syntax::with_deep_stack;

mod cache;
mod cargo;
mod cuda;
mod libraries;
mod package;
mod rustc;
mod sources;

pub(crate) use cache::Cache;
use cargo::Cargo;
pub use cuda::{Capability, Cuda, CudaProgram};
pub use libraries::{LOCK_FILE, Libraries, RUNTIME_VERSION};
use package::Package;
pub(crate) use package::complete_dependencies;
pub use package::write_runtime;
use rustc::Interpreter;

/// Where a crate in the cache finds the runtime, and where an exported one does.
const CACHED_RUNTIME: &str = "../../runtime";
const EXPORTED_RUNTIME: &str = "kale";
/// The macros by which a program depends on more than its source.
const READS_AT_BUILD: &[&str] = &["include", "include_str", "include_bytes", "env", "option_env"];
const MOST_LOG_LINES: usize = 30;

/// Which build of a notebook to make.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BuildOptions {
    /// Features of the `kale` crate, beyond those that the notebook's code calls for.
    pub features: Vec<String>,
    /// How to link it.
    pub linking: Linking,
    /// The triple of another kind of machine.
    pub target: Option<String>,
    /// A second build, for GPUs.
    pub cuda: Option<Cuda>,
}

/// How a program finds the C library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linking {
    /// On the machine.
    #[default]
    Dynamic,
    /// In itself, so that it runs in an empty image.
    Static,
}

/// What a build is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuildProgress {
    /// Another build holds the cache.
    Waiting,
    /// It has started on this crate.
    Compiling(String),
}

/// A built notebook. Its files never change.
#[derive(Clone, Debug)]
pub struct Program {
    /// The program.
    pub executable: PathBuf,
    /// The folder of its crate, less the runtime.
    pub source: PathBuf,
    /// Its build for GPUs, if one was asked for.
    pub cuda: Option<CudaProgram>,
}

impl Program {
    fn at(folder: &Path) -> Program {
        Program { executable: folder.join("program"), source: folder.join("crate"), cuda: None }
    }

    /// The versions of its crates.
    pub fn lock_file(&self) -> PathBuf {
        self.source.join("Cargo.lock")
    }

    /// A digest of the user's other files that it was compiled from, if that is known.
    pub(crate) fn sources(&self) -> Option<String> {
        fs::read_to_string(self.source.with_file_name(sources::FILE)).ok()
    }

    /// Writes a crate that cargo can build without kale-rs.
    pub fn export_source(&self, folder: &Path) -> io::Result<()> {
        for file in ["Cargo.toml", "Cargo.lock", "src/main.rs"] {
            cache::update(&folder.join(file), &fs::read_to_string(self.source.join(file))?)?;
        }
        package::write_runtime(&folder.join(EXPORTED_RUNTIME))
    }
}

/// What identifies a notebook's code, and so its findings.
pub(crate) fn key_of(notebook: &Notebook, flow: &Flow) -> String {
    let cells = flow.units.iter().map(|unit| {
        let cell = notebook.cell(unit.cell);
        format!("{} {:?} {} {}", cell.number, cell.tags, unit.section, cell.source)
    });
    let crates = flow.dependencies.crates.iter().map(|(name, it)| format!("{name} {}", it.source));
    names::digest(cells.chain(crates).chain([env!("KALE_COMPILER_HASH").into()]), 32)
}

pub(crate) struct Build<'a> {
    pub notebook: &'a Notebook,
    pub flow: &'a Flow,
    pub key: &'a str,
    pub progress: &'a mut dyn FnMut(BuildProgress),
    pub cache: Cache,
}

type Failure = Vec<Diagnostic>;

fn cannot_build(error: io::Error) -> Failure {
    let error = Diagnostic::error(Code::BuildFailed, format!("cannot build the notebook: {error}"));
    vec![error.help("builds need a folder with free space, which `KALE_CACHE_DIR` can name")]
}

impl Build<'_> {
    pub fn run(&mut self, options: &BuildOptions) -> Result<(Program, Findings), Failure> {
        let (mut program, findings) = self.make(&BuildOptions { cuda: None, ..options.clone() })?;
        if let Some(cuda) = &options.cuda {
            // NVIDIA's driver is a shared library.
            let options = BuildOptions { linking: Linking::Dynamic, ..options.clone() };
            program.cuda = Some(cuda.program(self.make(&options)?.0.executable));
        }
        Ok((program, findings))
    }

    /// One executable, which is the one for GPUs if `options` has `cuda`.
    fn make(&mut self, options: &BuildOptions) -> Result<(Program, Findings), Failure> {
        let folder = self.cache.program(&names::digest([self.key, &format!("{options:?}")], 32));
        if let Some(cached) = self.cached(&folder) {
            return Ok(cached);
        }
        // Only a build that runs here can tell its types.
        let is_foreign = options.target.is_some() || options.cuda.is_some();
        let described = is_foreign.then(|| self.make(&BuildOptions::default())).transpose()?;
        let _lock = self
            .cache
            .lock(&mut || (self.progress)(BuildProgress::Waiting))
            .map_err(cannot_build)?;
        if let Some(cached) = self.cached(&folder) {
            return Ok(cached);
        }
        let package = Package::new(self.flow, options, CACHED_RUNTIME);
        let workshop = self.cache.0.join("crates").join(&package.name);
        self.prepare(&workshop, &package).map_err(cannot_build)?;
        let began = std::time::SystemTime::now();
        let (executable, repairs) = self.compile(&workshop, options)?;
        let program = self.shelve(&executable, &workshop, folder, options).map_err(cannot_build)?;
        if self.is_volatile()
            && let Some(digest) = sources::digest(&executable, &self.cache.0, began)
        {
            let path = program.source.with_file_name(sources::FILE);
            kale_core::storage::write_whole(&path, &mut |out| out.write_all(digest.as_bytes()))
                .map_err(cannot_build)?;
        }
        let findings = match described {
            Some((_, findings)) => findings,
            None => self.describe(&program, &repairs).map_err(cannot_build)?,
        };
        Ok((program, findings))
    }

    /// Whether the program can change while the notebook does not.
    fn is_volatile(&self) -> bool {
        let mut items = self.flow.scopes.items.iter();
        self.flow.dependencies.crates.values().any(|it| it.source.contains_key("path"))
            || READS_AT_BUILD.iter().any(|name| self.flow.words.contains(&format!("{name}!")))
            || items.any(|item| item.fingerprint.starts_with("# [path"))
    }

    fn cached(&self, folder: &Path) -> Option<(Program, Findings)> {
        cache::touch(folder).ok().filter(|()| !self.is_volatile())?;
        Some((Program::at(folder), self.cache.findings(self.key)?))
    }

    fn prepare(&self, workshop: &Path, package: &Package) -> io::Result<()> {
        self.cache.prune();
        package::write_runtime(&workshop.join(CACHED_RUNTIME))?;
        cache::update(&workshop.join("Cargo.toml"), &package.manifest)?;
        // Starting from the versions that kale-rs was tested with, all notebooks share their builds.
        let lock = workshop.join("Cargo.lock");
        if lock.exists() { Ok(()) } else { cache::update(&lock, package::embedded("Cargo.lock")) }
    }

    /// Builds the program, repairing it for as long as that can help.
    fn compile(
        &mut self,
        workshop: &Path,
        options: &BuildOptions,
    ) -> Result<(PathBuf, BTreeSet<Repair>), Failure> {
        let (notebook, flow) = (self.notebook, self.flow);
        let target_directory = &self.cache.0.join("target");
        let cargo =
            Cargo { folder: workshop, target_directory, dependencies: &flow.dependencies, options };
        let (mut repairs, mut errors) = (BTreeSet::new(), Failure::new());
        loop {
            let source = with_deep_stack(|| codegen::program(notebook, flow, &repairs));
            cache::update(&workshop.join("src/main.rs"), &source.text).map_err(cannot_build)?;
            let is_first = repairs.is_empty();
            let mut progress = |progress| {
                if is_first {
                    (self.progress)(progress)
                }
            };
            let outcome = cargo.build(&names::digest([&source.text], 32), &mut progress);
            let outcome = outcome.map_err(|error| missing(cargo.program(), error))?;
            if let Some(executable) = outcome.executable {
                return Ok((executable, repairs));
            }
            let interpreter = Interpreter { notebook, flow, source: &source };
            let found = outcome.errors.iter().flat_map(|it| interpreter.repairs(it, &repairs));
            let found: Vec<Repair> = with_deep_stack(|| found.collect());
            if !rustc::blame_a_repair(&outcome.errors) {
                errors.clear();
                for error in outcome.errors.iter().filter_map(|it| interpreter.diagnostic(it)) {
                    errors.extend(Some(error).filter(|error| !errors.contains(error)));
                }
            }
            if found.iter().all(|repair| repairs.contains(repair)) {
                return Err(if errors.is_empty() {
                    vec![self.cargo_failed(&outcome.log)]
                } else {
                    errors
                });
            }
            repairs.extend(found);
        }
    }

    fn cargo_failed(&self, log: &str) -> Diagnostic {
        let is_ours = |line: &&str| !line.trim().is_empty() && !line.contains("`notebook-");
        let lines: Vec<&str> = log.lines().filter(is_ours).take(MOST_LOG_LINES).collect();
        let error =
            Diagnostic::error(Code::BuildFailed, "cargo cannot build the notebook's dependencies");
        let error = error.note(lines.join("\n"));
        let mut crates = self.flow.dependencies.crates.iter();
        let culprit = crates.find(|(name, _)| {
            log.contains(&format!("`{name}`")) || log.contains(&format!("`{name} "))
        });
        match culprit.and_then(|(_, dependency)| dependency.span.as_ref()) {
            Some(span) => error.at(span).help("correct the crate's name, version or features"),
            None => error
                .help("check the `:dep` lines, and that `cargo` works and reaches its registry"),
        }
    }

    /// Copies the build to where no later one will overwrite it.
    fn shelve(
        &self,
        executable: &Path,
        workshop: &Path,
        mut folder: PathBuf,
        options: &BuildOptions,
    ) -> io::Result<Program> {
        if self.is_volatile() {
            folder = self.cache.program(&names::digest([fs::read(executable)?], 32));
        }
        if cache::touch(&folder).is_err() {
            let staging = self.cache.program("unfinished");
            let program = Program::at(&staging);
            let manifest = Package::new(self.flow, options, EXPORTED_RUNTIME).manifest;
            cache::update(&program.source.join("Cargo.toml"), &manifest)?;
            for file in ["Cargo.lock", "src/main.rs"] {
                cache::update(
                    &program.source.join(file),
                    &fs::read_to_string(workshop.join(file))?,
                )?;
            }
            fs::copy(executable, &program.executable)?;
            fs::rename(&staging, &folder)?;
        }
        Ok(Program::at(&folder))
    }

    fn describe(&self, program: &Program, repairs: &BTreeSet<Repair>) -> io::Result<Findings> {
        let moved = repairs.iter().filter_map(|repair| match *repair {
            Repair::Moved { variable, .. } => Some(variable),
            _ => None,
        });
        let findings =
            Findings { description: cargo::describe(&program.executable)?, moved: moved.collect() };
        self.cache.keep_findings(self.key, &findings)?;
        Ok(findings)
    }
}

fn missing(program: &str, error: io::Error) -> Failure {
    if error.kind() != io::ErrorKind::NotFound {
        return cannot_build(error);
    }
    let help = match program {
        "cargo" => "install Rust with rustup, and put `~/.cargo/bin` on `PATH`",
        _ => {
            "a build for another kind of machine needs `pip install cargo-zigbuild`, and `rustup target add`"
        }
    };
    vec![
        Diagnostic::error(
            Code::NoCargo,
            format!("cannot build the notebook: `{program}` is not on `PATH`"),
        )
        .help(help),
    ]
}
