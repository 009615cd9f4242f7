//! Compatibility with Kale's command line, which has flags where kale-rs has subcommands.

use std::ffi::OsString;

pub const HELP: &str = "\
Kale's flags work too: `kale-rs --nb NOTEBOOK` compiles, with --upload_pipeline it also uploads,
and with --run_pipeline it runs on Kubeflow Pipelines.";

/// Inserts the subcommand that Kale's flags stand for, if `args` has no subcommand.
pub fn translate(mut args: Vec<OsString>) -> Vec<OsString> {
    let is_nb = |arg: &OsString| arg == "--nb" || arg.as_encoded_bytes().starts_with(b"--nb=");
    let lacks_command = args.get(1).is_some_and(|arg| arg.as_encoded_bytes().starts_with(b"-"));
    if lacks_command && args.iter().any(is_nb) {
        let runs = args.iter().any(|arg| arg == "--run_pipeline");
        args.insert(1, if runs { "run" } else { "compile" }.into());
    }
    args
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::Command;

    fn parse(line: &str) -> Command {
        Command::try_parse_from(translate(line.split(' ').map(Into::into).collect())).unwrap()
    }

    #[test]
    fn kale_s_flags_choose_the_command() {
        let names = "--pipeline_name p --experiment_name e --pipeline_description d \
                     --docker_image i --kfp_host http://kfp.example --output_path out";
        let compile = parse(&format!("kale --nb a.ipynb --upload_pipeline {names}"));
        assert!(matches!(compile, Command::Compile(args) if args.upload));
        let run = parse(&format!("kale --run_pipeline --upload_pipeline --nb=a.ipynb {names}"));
        assert!(matches!(run, Command::Run(args) if args.engine() == Some("kfp")));
        assert!(matches!(parse("kale check --nb a.ipynb"), Command::Check(_)));
    }
}
