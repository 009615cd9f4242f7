//! Builds the worker program for a job that a cell is starting. Prints the paths of the job's
//! supervisor, of the program and, if the job needs one, of the CUDA build.

use std::io::{self, Read, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs};

use kale_compiler::session::Session;
use kale_jobs::Spec;
use serde_json::Value;

use super::remote_job_proxy::{self, RUN_FILE};
use crate::folder::Folder;
use crate::link::{Link, Note, Role, read_line};
use crate::{Result, gpu};

/// The arguments are the paths of the functions that workers may call.
pub fn main(folder: &Folder, args: &[String]) -> Result {
    let mut order = Vec::new();
    io::stdin().read_to_end(&mut order)?;
    let job: Spec = read_line(&mut &order[..]).ok_or("only a job can start this")?;
    let link = Link::open(folder, Role::Builder)?;
    let session = link.kernel_state.session();
    let wants_gpus = job.cuda == Some(true);
    let programs = match &link.kernel_state.engine {
        None if job.command.is_some() => {
            return Err(
                "a ready-made image needs a cluster: run `:kale workers kubernetes` first".into()
            );
        }
        None => {
            let progress = &mut |progress| link.report("the workers' program", progress);
            let cuda = wants_gpus.then(|| gpu::for_workers(folder, &link.kernel_state.directory));
            let cuda =
                cuda.transpose().map_err(|cause| format!("`.cuda(…)` is true, but {cause}"))?;
            let built =
                session.build_workers(args[1..].iter().cloned().collect(), cuda, progress)?;
            let programs = [crate::folder::kale_rs(), built.executable];
            programs.into_iter().chain(built.cuda.map(|it| it.executable)).collect()
        }
        Some(engine) => {
            // A run gets only the functions and the profile that its code names.
            let profile = job.profile.iter().map(|name| format!("{name:?}"));
            let names: Vec<String> = args[1..].iter().cloned().chain(profile).collect();
            let mut flags = vec!["--on", engine, "--require-store"];
            flags.extend(wants_gpus.then_some("--cuda-build=true"));
            let remote_job_proxy = submit(folder, &link, &session, &flags, &names, &order)?;
            // The run has the programs, so locally the proxy replaces them all.
            vec![remote_job_proxy; 2 + usize::from(wants_gpus)]
        }
    };
    link.sync();
    programs.iter().for_each(|program| println!("{}", program.display()));
    Ok(())
}

/// Starts a run whose only step runs the job, and returns the path of the proxy that follows it.
fn submit(
    folder: &Folder,
    link: &Link,
    session: &Session,
    flags: &[&str],
    names: &[String],
    order: &[u8],
) -> Result<PathBuf> {
    // In the notebook's directory, the run gets the notebook's settings and files.
    let directory = &link.kernel_state.directory;
    let file = |suffix: &str, content: &[u8]| -> Result<_> {
        let mut file = tempfile::Builder::new()
            .prefix(".kernel-job-")
            .suffix(suffix)
            .tempfile_in(directory)?;
        link.send(&Note::Scratch(file.path().into()));
        file.write_all(content)?;
        Ok(file)
    };
    let order = file(".order", order)?;
    let name = order.path().file_name().unwrap_or_default();
    let mentions: String = names.iter().map(|name| format!("drop({name});\n")).collect();
    let code =
        format!("{mentions}::kale::__generated::kernel::execute(&::std::fs::read({name:?})?)?;");
    let step = format!("cell_{}", link.kernel_state.cells.len());
    let notebook = file(".ipynb", session.notebook_with_step(&step, &code).as_bytes())?;

    let mut command = remote_job_proxy::kale_rs(directory);
    command.arg("run").arg(notebook.path()).args(flags).args(["--detach", "--json", "--events"]);
    let mut said = tempfile::tempfile()?;
    let mut child = command
        .stderr(said.try_clone()?)
        .spawn()
        .map_err(|error| format!("cannot run kale-rs: {error}"))?;
    let mut events = io::BufReader::new(child.stdout.take().expect("it is piped"));
    let mut run = None;
    while let Some(event) = read_line::<Value>(&mut events) {
        if let (Some(verb), Some(text)) = (event["verb"].as_str(), event["text"].as_str()) {
            let doing = format!("{} {text}", verb.to_lowercase());
            link.send(&Note::Building { goal: "the workers' image".into(), doing });
        }
        run = event["run"]["id"].as_str().map(String::from).or(run);
    }
    let has_succeeded = child.wait()?.success();
    let Some(run) = run.filter(|_| has_succeeded) else {
        io::Seek::rewind(&mut said)?;
        let said = io::read_to_string(said)?;
        let lines = said.lines().filter(|line| !line.trim_start().starts_with("Compiling "));
        return Err(lines.collect::<Vec<_>>().join("\n").into());
    };
    let place = tempfile::tempdir_in(folder.join("bin"))?.keep();
    fs::write(place.join(RUN_FILE), serde_json::to_vec(&(directory, run))?)?;
    symlink(env::current_exe()?, place.join("job-proxy"))?;
    Ok(place.join("job-proxy"))
}
