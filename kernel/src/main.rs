//! The Jupyter kernel.
//!
//! [`jupyter`] implements the protocol, and [`cell`] evaluates cells with evcxr. All long-running
//! work happens in [`helpers`]: processes of this same program, which report to the [`hub`] over a
//! [`link`], and end when that link is closed.

mod analysis;
mod cell;
mod commands;
mod failure;
mod folder;
mod front;
mod gpu;
mod helpers;
mod hub;
mod includes;
mod jobs;
mod jupyter;
mod link;
mod notebook;
mod pictures;
mod prepared;
mod progress;
mod request;
mod text;
mod types;

use std::path::Path;
use std::process::ExitCode;

/// Errors in this crate are only displayed, so they need no structure.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "This is the Jupyter kernel of kale-rs. Jupyter starts it, as \
                     `kale-rs-kernel CONNECTION_FILE`, once `kale-rs install` has registered it.";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args_os().map(|it| it.to_string_lossy().into()).collect();
    let outcome = helpers::run(&args).unwrap_or_else(|| {
        evcxr::runtime_hook();
        match &args[1..] {
            [flag] if flag == "--version" => {
                println!("kale-rs-kernel {}", env!("CARGO_PKG_VERSION"))
            }
            [flag] if flag == "--help" => println!("{USAGE}"),
            [file, ..] if !file.starts_with('-') => {
                notebook::remember();
                jupyter::serve(Path::new(file))?
            }
            _ => return Err(USAGE.into()),
        }
        Ok(())
    });
    if let Err(error) = outcome {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
