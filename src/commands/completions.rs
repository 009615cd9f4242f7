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
    // Buffer the script, since the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Command::command(), "kale-rs", &mut script);
    // For bash, the generator encodes the name's hyphen in two ways, which breaks flag completion.
    output::print(&String::from_utf8(script)?.replace("kale__subcmd__rs", "kale__rs"))
}
