//! `kale-rs engines`, which lists the values of `--on` for the kernel and the panel.

use kale_engines::record::LOCAL_ENGINE;
use kale_engines::settings::Settings;
use kale_engines::{block_on, kinds, setup};
use serde_json::json;

use crate::output::{self, Result};

pub fn main() -> Result {
    let engines = kinds::all().map(|(name, title)| json!({"name": name, "title": title}));
    // `doctor` reports wrong settings, and the list must not depend on them.
    let settings = Settings::discover(".".as_ref(), &[]);
    let default = settings.map_or(LOCAL_ENGINE, |it| block_on(setup::default_engine(&it)));
    output::print_json(&json!({"engines": Vec::from_iter(engines), "default": default}))
}
