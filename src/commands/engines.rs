//! `kale-rs engines`, which lists the values of `--on` for the kernel and the panel.

use kale_engines::kinds;
use serde_json::json;

use crate::output::{self, Result};

pub fn main() -> Result {
    let engines = kinds::all().map(|(name, title)| json!({"name": name, "title": title}));
    output::print_json(&json!({"engines": Vec::from_iter(engines)}))
}
