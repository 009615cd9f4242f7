//! The agent does all orchestration, so that a notebook's program only runs the user's code.
//!
//! It is one static executable, the same for every notebook, and every container of a run starts
//! it. In a local run, the `kale-rs` command acts as the agent.

mod controller;
mod exchange;
pub mod export;
pub mod run_spec;
pub mod schedule_index;
mod step;
pub mod store;
mod supervisor;
pub mod sweep;
mod wait_for_dns;

use std::process::ExitCode;

use kale_cluster::Cluster;
use kale_core::context::POD_NAME_VARIABLE;
use kale_core::{agent, storage};
use kale_jobs::{Error, Result, remote};
use kale_pod::conventions::{EXIT_MODE, WAIT_FOR_DNS_MODE};
use kale_process::descendants::JOB_HOST_MODE;

use crate::supervisor::launch::rank;

/// The modes that a local run needs.
pub const LOCAL_MODES: [&str; 2] = [JOB_HOST_MODE, rank::MODE];

/// Runs the mode that the first of `args` names.
pub fn main(args: &[String]) -> ExitCode {
    storage::set_url_opener(kale_s3::open_in_pod);
    run(args).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run(args: &[String]) -> Result<ExitCode> {
    match &Vec::from_iter(args.iter().map(String::as_str))[..] {
        [kale_pod::launch::MODE, ..] => return Ok(step::main(&args[1..])),
        [run_spec::MODE, path] => return Ok(controller::main(path)),
        [sweep::spec::MODE, path] => return Ok(sweep::main(path)),
        [JOB_HOST_MODE, program, id] => return supervisor::main(program.as_ref(), id),
        [rank::MODE, arguments] => rank::main(arguments)?,
        [store::MODE, rest @ ..] => store::main(rest)?,
        [agent::STORE_MODE, address] => agent::serve_store(&*storage::open(address)?)?,
        [exchange::MODE] => exchange::main()?,
        [remote::MODE] => {
            remote::serve(&own_cluster().ok_or(Error::new("the agent serves jobs only in a pod"))?)?
        }
        [WAIT_FOR_DNS_MODE, name] => wait_for_dns::main(name)?,
        [EXIT_MODE] => {}
        _ => {
            return Err(Error::new(
                "this is the kale-rs agent; start a pipeline with `kale-rs run`",
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn pod_name() -> Option<String> {
    std::env::var(POD_NAME_VARIABLE).or_else(|_| std::env::var("KFP_POD_NAME")).ok()
}

fn own_cluster() -> Option<Cluster> {
    pod_name().map(Cluster::of_pod)
}
