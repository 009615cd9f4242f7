//! `kale-rs completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::output::{self, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn main(args: Args) -> Result {
    // The generator would panic if its reader had gone.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Command::command(), "kale-rs", &mut script);
    // For bash it spells a program's hyphen in two ways, and would then complete no flag.
    output::print(&String::from_utf8(script)?.replace("kale__subcmd__rs", "kale__rs"))
}
