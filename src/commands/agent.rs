//! `kale-rs agent`

use kale_engines::agent;
use kale_engines::settings::Architecture;

use crate::output::{self, Result};
use crate::progress::Spinner;

pub fn main() -> Result {
    let spinner = Spinner::new("Building");
    let path = agent::obtain(Architecture::HOST, &mut |notice| spinner.show(notice))?;
    output::print(&format!("{}\n", path.display()))
}
