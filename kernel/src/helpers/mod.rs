//! What this program does when it is started under another name.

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
mod workers;

use std::path::Path;

use crate::Result;
use crate::folder::Folder;

/// It gets all its arguments, the first too.
type Helper = fn(&Folder, &[String]) -> Result;

const HELPERS: [(&str, Helper); 7] = [
    ("cargo", cargo::main),
    ("carrier", remote_job_proxy::main),
    ("libraries", libraries::main),
    ("recorder", libraries::record),
    ("relay", relay::main),
    ("rustup", cargo::rustup),
    ("workers", workers::main),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    HELPERS.iter().map(|(name, _)| *name)
}

/// `None` if the process is no helper.
pub fn run(args: &[String]) -> Option<Result> {
    let name = Path::new(args.first()?).file_name()?;
    let (_, helper) = HELPERS.iter().find(|(known, _)| name == *known)?;
    Some(Folder::of_kernel().map_err(Into::into).and_then(|folder| helper(&folder, args)))
}
