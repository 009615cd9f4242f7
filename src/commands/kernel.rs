//! `kale-rs kernel`, which the wheel's kernelspec starts.
//!
//! pip runs no code when it installs a wheel, so this command finds or installs rust-src.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use super::install::{KERNEL, rust_source};
use crate::output::{Exit, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Jupyter's connection file, and whatever else the front end adds
    #[arg(required = true, trailing_var_arg = true)]
    arguments: Vec<PathBuf>,
}

pub fn main(args: Args) -> Result {
    let kernel = env::current_exe()?.with_file_name(KERNEL);
    let sources = rust_source::provide(&kale_core::cache_directory());
    let sources = sources.map(|path| ("RUST_SRC_PATH", path));
    let error = Command::new(&kernel).args(args.arguments).envs(sources).exec();
    Err(Exit::Error(format!("cannot start {}: {error}; install kale-rs again", kernel.display())))
}
