//! `kale-rs install`

mod panel;
mod places;
pub mod rust_source;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use kale_core::storage::{at, write_whole};
use serde_json::{Value, json};

use self::places::Places;
use crate::output::{self, Exit, Result};

pub const KERNEL: &str = "kale-rs-kernel";
const LOGO: &str = include_str!("logo.svg");
/// The file that lists the installed paths.
const LIST: &str = "installed.json";
/// The format version of that list.
const VERSION: u64 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// Install for the active Python environment, and not for the user
    #[arg(long, conflicts_with = "prefix")]
    sys_prefix: bool,
    /// Install under this prefix, in share/jupyter and etc/jupyter
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Install for the user, in JUPYTER_DATA_DIR if that is set (the default)
    #[arg(long, conflicts_with_all = ["prefix", "sys_prefix"])]
    user: bool,
    /// Remove what an install with the same flags has added
    #[arg(long, alias = "undo")]
    uninstall: bool,
}

pub fn main(args: Args) -> Result {
    let places = Places::choose(args.prefix.as_deref(), args.sys_prefix)?;
    let mut installation = Installation::open(places);
    if args.uninstall {
        return installation.remove();
    }
    let command = env::current_exe()?;
    let kernel = command.with_file_name(KERNEL);
    if !kernel.exists() {
        return Err(Exit::Error(format!(
            "there is no {}; in a checkout, build it with `cargo build --release --workspace`, \
             or install it with `cargo install --git URL kale-rs-kernel`",
            kernel.display()
        )));
    }
    let cannot = |error: io::Error| {
        Exit::Error(format!(
            "cannot install: {error}; `--prefix` or JUPYTER_DATA_DIR chooses another place"
        ))
    };
    installation.add_kernel(&command, &kernel).map_err(cannot)?;
    panel::install(&mut installation).map_err(cannot)
}

/// The paths installed in one location, recorded so that they can be uninstalled.
struct Installation {
    places: Places,
    /// kale-rs's own directory, which holds the list of installed paths.
    home: PathBuf,
    paths: BTreeSet<PathBuf>,
}

impl Installation {
    fn open(places: Places) -> Installation {
        let home = places.data.join("kale-rs");
        let list = fs::read(home.join(LIST)).unwrap_or_default();
        let list: Value = serde_json::from_slice(&list).unwrap_or_default();
        let paths = serde_json::from_value(list["paths"].clone()).unwrap_or_default();
        Installation { places, home, paths }
    }

    /// Adds `path` to the list. Call this before writing anything there.
    fn claim(&mut self, path: &Path) -> io::Result<()> {
        self.paths.insert(path.into());
        write_json(&self.home.join(LIST), &json!({"version": VERSION, "paths": self.paths}))
    }

    fn add_kernel(&mut self, command: &Path, kernel: &Path) -> io::Result<()> {
        let folder = self.places.data.join("kernels/kale-rs");
        self.claim(&folder)?;
        let (command, kernel) = (self.keep(command)?, self.keep(kernel)?);
        let sources =
            rust_source::provide(&self.home).map(|path| ("RUST_SRC_PATH".into(), json!(path)));
        let specification = json!({
            "argv": [kernel, "{connection_file}"],
            "display_name": "Rust (kale-rs)",
            "language": "rust",
            "interrupt_mode": "message",
            "env": serde_json::Map::from_iter(sources),
            "metadata": {"kale_rs": {"command": command}},
        });
        write_whole(&folder.join("logo-svg.svg"), &mut |out| out.write_all(LOGO.as_bytes()))?;
        write_json(&folder.join("kernel.json"), &specification)?;
        output::status("Installed", format_args!("the kernel `kale-rs` in {}", folder.display()));
        Ok(())
    }

    /// A program in cargo's build directory is copied, since that may be cleaned or deleted.
    fn keep(&self, program: &Path) -> io::Result<PathBuf> {
        if !program.with_file_name(".cargo-lock").exists() {
            return Ok(program.into());
        }
        let copy = self.home.join("bin").join(program.file_name().unwrap_or_default());
        // Create a new file, since the old one cannot be overwritten while a kernel runs it.
        let fresh = copy.with_extension("new");
        fs::create_dir_all(self.home.join("bin"))
            .and_then(|()| fs::copy(program, &fresh))
            .and_then(|_| fs::rename(&fresh, &copy))
            .map_err(|error| at(&copy, error))?;
        Ok(copy)
    }

    fn remove(self) -> Result {
        if !self.home.exists() {
            let data = self.places.data.display();
            output::note(format_args!(
                "kale-rs is not installed in {data}; give the flags that installed it"
            ));
            return Ok(());
        }
        // The list is untrusted input, so only paths with kale-rs's own names are removed.
        let names = ["kale-rs", "kale-rs.json", panel::PACKAGE, panel::EXTENSION];
        let own = self.paths.iter().filter(|path| names.iter().any(|name| path.ends_with(name)));
        for path in own.chain([&self.home]).filter(|path| path.exists()) {
            let removed =
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            removed.map_err(|error| at(path, error))?;
            output::status("Removed", path.display());
        }
        Ok(())
    }
}

fn write_json(path: &Path, document: &Value) -> io::Result<()> {
    write_whole(path, &mut |out| writeln!(out, "{document:#}"))
}
