//! The `kale-rs` command: arguments and terminal output.

#[macro_use]
mod output;

mod commands;
mod cuda;
mod events;
mod kale_flags;
mod notebook;
mod options;
mod ownership;
mod progress;
mod python;
mod scope;
mod signals;
mod source;
mod summary;
mod tracking;

use std::process::ExitCode;

use clap::Parser;

use crate::output::Exit;

/// Turns a tagged Rust notebook into a pipeline that runs on a laptop or on Kubeflow
#[derive(Parser)]
#[command(version, after_help = kale_flags::HELP)]
enum Command {
    /// Write a starter notebook or crate
    New(commands::new::Args),
    /// Show a notebook's steps, their data flow and any errors, without building
    Check(commands::check::Args),
    /// Draw a notebook's steps
    Graph(commands::graph::Args),
    /// Write a directory that `run` accepts, with a KFP pipeline and an Argo Workflow
    Compile(commands::compile::Args),
    /// Run a notebook or a compiled pipeline, on this machine or on a cluster
    Run(Box<commands::run::Args>),
    /// Have a cluster run a notebook at set times; list, pause, resume or delete schedules
    Schedule(commands::schedule::Args),
    /// List runs, compare two, fetch an output, or send runs to MLflow
    Runs(commands::runs::Args),
    /// Show what a run has printed
    Logs(commands::logs::Args),
    /// Write a run's report: one HTML page, or the notebook with its outputs
    Report(commands::report::Args),
    /// List training jobs, show their logs or delete them
    Jobs(commands::jobs::Args),
    /// Stop a run and its jobs
    Cancel(commands::cancel::Args),
    /// Remove old runs, to free space
    Clean(commands::clean::Args),
    /// Inspect a cluster, write kale.toml, and offer to create what runs need there
    Init(commands::init::Args),
    /// Check the toolchain, the cluster and the settings, and say how to fix each problem
    Doctor(commands::doctor::Args),
    /// Register the Jupyter kernel and the JupyterLab panel, or remove them
    Install(commands::install::Args),
    /// Print a shell completion script
    Completions(commands::completions::Args),
    /// Start the Jupyter kernel, as Jupyter does
    #[command(hide = true)]
    Kernel(commands::kernel::Args),
    /// List the engines as one JSON document, for the kernel and for editors
    #[command(hide = true)]
    Engines,
    /// Build the agent, and print its path, for the wheel
    #[command(hide = true)]
    Agent,
}

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args_os());
    if args.get(1).is_some_and(|mode| kale_agent::LOCAL_MODES.iter().any(|it| mode == it)) {
        return kale_agent::main(&Vec::from_iter(std::env::args().skip(1)));
    }
    options::restore_runtime(".".as_ref());
    let command = Command::parse_from(kale_flags::translate(args));
    signals::listen();
    let outcome = match command {
        Command::New(args) => commands::new::main(args),
        Command::Check(args) => commands::check::main(args),
        Command::Graph(args) => commands::graph::main(args),
        Command::Compile(args) => commands::compile::main(args),
        Command::Run(args) => commands::run::main(*args),
        Command::Schedule(args) => commands::schedule::main(args),
        Command::Runs(args) => commands::runs::main(args),
        Command::Logs(args) => commands::logs::main(args),
        Command::Report(args) => commands::report::main(args),
        Command::Jobs(args) => commands::jobs::main(args),
        Command::Cancel(args) => commands::cancel::main(args),
        Command::Clean(args) => commands::clean::main(args),
        Command::Init(args) => commands::init::main(args),
        Command::Doctor(args) => commands::doctor::main(args),
        Command::Install(args) => commands::install::main(args),
        Command::Completions(args) => commands::completions::main(args),
        Command::Kernel(args) => commands::kernel::main(args),
        Command::Agent => commands::agent::main(),
        Command::Engines => commands::engines::main(),
    };
    let Err(exit) = outcome else { return ExitCode::SUCCESS };
    if let Exit::Error(message) = exit {
        output::error(message);
    }
    signals::exit_code().map_or(ExitCode::FAILURE, ExitCode::from)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn all_commands_about_a_folder_take_it_in_the_same_way() {
        Command::command().debug_assert();
        let commands = "runs, runs get a, runs compare a b, logs, report, cancel, clean, jobs, \
                        jobs wait a, init, doctor, schedule, schedule list, schedule pause a";
        for command in commands.split(", ") {
            let words = ["kale-rs"].into_iter().chain(command.split(' ')).chain(["--in", "here"]);
            assert!(Command::try_parse_from(words).is_ok(), "{command}");
        }
    }

    #[test]
    fn an_empty_id_does_not_stand_for_the_newest_run() {
        assert!(Command::try_parse_from(["kale-rs", "cancel", ""]).is_err());
        assert!(Command::try_parse_from(["kale-rs", "run", "nb.rs", "--resume="]).is_err());
    }
}
