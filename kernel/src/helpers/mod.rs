//! The helper programs. This executable acts as one when it is started under the helper's name.

mod analyzer;
mod cargo;
mod layers;
mod libraries;
mod output_parser;
mod relay;
mod remote_job_proxy;
mod source;
#[cfg(test)]
#[allow(dead_code, unused_macros, reason = "it is compiled for cells; here it is only checked")]
mod support;
mod variables;
mod workers;

use std::path::Path;

use crate::Result;
use crate::folder::Folder;

/// A helper's entry point, which receives all arguments, including the program name.
type Helper = fn(&Folder, &[String]) -> Result;

const HELPERS: [(&str, Helper); 7] = [
    ("cargo", cargo::main),
    ("job-proxy", remote_job_proxy::main),
    ("libraries", libraries::main),
    ("recorder", libraries::record),
    ("relay", relay::main),
    ("rustup", cargo::rustup),
    ("workers", workers::main),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    HELPERS.iter().map(|(name, _)| *name)
}

/// Runs the helper that `args[0]` names. Returns `None` if there is no such helper.
pub fn run(args: &[String]) -> Option<Result> {
    let name = Path::new(args.first()?).file_name()?;
    let (_, helper) = HELPERS.iter().find(|(known, _)| name == *known)?;
    Some(Folder::of_kernel().map_err(Into::into).and_then(|folder| helper(&folder, args)))
}
