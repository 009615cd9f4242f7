//! The first process of a step's pod. The cells run in a child process, so the agent survives their
//! crash and can report the cause.

mod hand_over;
mod kfp;
mod monitor;
mod page_events;
mod retry;
mod tracking;

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::{env, fs};

use kale_core::context::{
    OWNER_VARIABLE, POD_NAME_VARIABLE, RUN_ID_VARIABLE, Run, STORE_VARIABLE, run_key,
};
use kale_core::storage::{at, write_whole};
use kale_core::task::Task;
use kale_core::{agent, files, gpu, lock};
use kale_executor::attempt::Attempt;
use kale_executor::cache::{Policy, TaskCache};
use kale_executor::{Spool, Stop};
use kale_jobs::Jobs;
use kale_plan::text::unprotect;
use kale_plan::{Bundle, Event};
use kale_pod::launch::Launch;
use kale_pod::transcript::{self, Writer};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use signal_hook::consts::SIGTERM;

use self::page_events::PageEvents;
use crate::{own_cluster, pod_name};

pub(crate) fn main(args: &[String]) -> ExitCode {
    let launch = match Launch::from_args(args) {
        Ok(launch) => launch,
        Err(error) => {
            eprintln!("error: {error}; compile the notebook again");
            return ExitCode::from(2);
        }
    };
    // A container's PID 1 ignores SIGTERM unless handled. The cells' process exits with this one.
    let always = Arc::new(AtomicBool::new(true));
    let _ = signal_hook::flag::register_conditional_shutdown(SIGTERM, 128 + SIGTERM, always);
    let (writer, log) = (RefCell::new(Writer::default()), Mutex::new(Spool::default()));
    let print = |line: String| {
        let line = line + "\n";
        let _ = io::stdout().write_all(line.as_bytes());
        lock(&log).push(&line);
    };
    let for_page = Mutex::new(PageEvents::default());
    let report = |line: String, event: Event| {
        print(line);
        if launch.page.is_some() {
            lock(&for_page).add(event);
        }
    };
    let observer = |event: Event| report(writer.borrow_mut().line(&event), event);

    print(Writer::first_line());
    if let Err(error) = make_claims_writable(&launch) {
        observer(Event::Note { text: format!("warning: a volume stays read-only: {error}") });
    }
    if let Err(error) = crate::schedule_index::add_own_run(launch.run.clone()) {
        observer(Event::Note { text: format!("warning: the store cannot list this run: {error}") });
    }
    let reports_run = launch.name == kale_mlflow::pod::TASK;
    let work = || match &launch.jobs {
        Some(verb) => finish_jobs(&launch, verb, &observer).map(|()| {
            // No step event reports this task's success, which the run's outcome depends on.
            observer(Event::Stored {
                task: launch.name.clone(),
                values: Vec::new(),
                writes_again: false,
            });
            true
        }),
        None if reports_run => Ok(true),
        None => retry::run(&launch, || run_cells(&launch, &observer)),
    };
    let outcome = monitor::with_jobs(&launch, &|it| report(Writer::default().line(&it), it), work);
    let succeeded = outcome.unwrap_or_else(|error| {
        observer(Event::Error { message: error.to_string() });
        false
    });
    if reports_run {
        let notes = tracking::report(&launch, &lock(&log));
        notes.into_iter().for_each(|text| observer(Event::Note { text }));
    }
    if let Err(error) = write_page(&launch, &lock(&for_page)) {
        observer(Event::Note { text: format!("warning: the step has no page: {error}") });
    }
    print(Writer::last_line());
    if let Err(error) = keep(&launch, &lock(&log)) {
        eprintln!("warning: this log cannot be kept in the store: {error}");
    }
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Many new volumes belong to root, and KFP cannot set the pod's `fsGroup` to change the ownership.
fn make_claims_writable(launch: &Launch) -> io::Result<()> {
    let paths = launch.claims.iter().filter_map(|path| unprotect(path));
    let is_denied = |path: &String| access(path, Access::WRITE_OK) == Err(Errno::ACCESS);
    let denied = Vec::from_iter(paths.filter(is_denied));
    if denied.is_empty() {
        return Ok(());
    }
    own_cluster().map_or(Ok(()), |cluster| cluster.make_volumes_writable(&denied))?;
    match denied.into_iter().find(is_denied) {
        None => Ok(()),
        Some(path) => Err(io::Error::other(format!(
            "root owns {path}, and Kubernetes has not changed its group, as for an NFS volume or a \
             `local` one that is mounted already; use a claim that exists before the run, another \
             storage class, or `--on argo`"
        ))),
    }
}

fn run_cells(launch: &Launch, observer: &dyn Fn(Event)) -> bool {
    let (stop, events) = (&Stop::default(), RefCell::new(Vec::new()));
    let observer = &|event: Event| {
        let is_result = match &event {
            Event::Displayed { output, .. } => output.mime == kale_core::model::MIME,
            other => matches!(other, Event::Metric { .. } | Event::Kept { .. }),
        };
        events.borrow_mut().extend(is_result.then(|| event.clone()));
        observer(event);
    };
    let attempt = Attempt { task: &launch.task, timeout: launch.timeout, stop, observer };
    let run = |task: Task| -> io::Result<bool> {
        if !run_or_reuse(launch, &Attempt { task: &task, ..attempt })? {
            return Ok(false);
        }
        let events = events.borrow();
        let output = |input: &String| kfp::write_output(input, &task, &events);
        (hand_over::exports(launch, &task).and_then(|()| hand_over::files(launch, &events)))
            .and_then(|()| launch.kfp.iter().try_for_each(output))
            .map_err(|it| {
                io::Error::other(format!("its results cannot be handed to Kubeflow: {it}"))
            })?;
        Ok(true)
    };
    let outcome = launch.decoded_task().and_then(|task| run(task).map_err(|e| e.to_string()));
    outcome.unwrap_or_else(|message| {
        attempt.fail(message);
        false
    })
}

fn run_or_reuse(launch: &Launch, attempt: &Attempt<'_>) -> io::Result<bool> {
    let cuda = env::var_os(gpu::STEP_VARIABLE).map(|_| gpu::program()).transpose()?;
    let path = &cuda.clone().map_or_else(|| beside_agent("program"), Ok)?;
    let execute = |attempt: &Attempt<'_>, program| {
        if cuda.is_some() && !attempt.finds_gpu(path) {
            return None;
        }
        let mut tree = None;
        let report = attempt.run(program, |started| tree = Some(started));
        tree.inspect(|tree| tree.kill());
        report
    };
    let done = with_results(launch, |results| {
        let foreign = || io::Error::other("the image is of another notebook; compile again");
        let fingerprint = results.cache_keys.fingerprint(&launch.name).ok_or_else(foreign)?;
        let mut program = command(path, launch)?;
        files::pull_for(&mut program)?;
        let element = launch.element().map_err(io::Error::other)?;
        let is_done = results.attempt(fingerprint, element, attempt, |it| execute(it, program));
        if is_done {
            hand_over::decisions(launch, results)?;
        }
        Ok(is_done)
    })?;
    done.map_or_else(|| Ok(execute(attempt, command(path, launch)?).is_some()), Ok)
}

/// Calls `work` if the run has a store or an id. With only an id, the store is the pod's own.
fn with_results<T>(
    launch: &Launch,
    work: impl FnOnce(TaskCache<'_>) -> io::Result<T>,
) -> io::Result<Option<T>> {
    if env::var_os(STORE_VARIABLE).is_none() && launch.run.is_none() {
        return Ok(None);
    }
    let (run, cache_keys) = (Run::current_or_named(launch.run.clone())?, &bundle()?.cache_keys);
    let policy = &Policy::from_env();
    let folder = &env::current_dir()?;
    work(TaskCache { store: &*run.store, run: &run.id, cache_keys, policy, folder }).map(Some)
}

fn jobs_of_run(launch: &Launch) -> io::Result<Jobs> {
    let run = Run::current_or_named(launch.run.clone())?;
    let jobs = Jobs::new(run.store.clone(), &run.id);
    Ok(own_cluster().into_iter().fold(jobs, |jobs, it| jobs.with_cluster(Arc::new(it))))
}

/// Waits for the run's jobs if `verb` is `wait`, and otherwise ends them.
fn finish_jobs(launch: &Launch, verb: &str, observer: &dyn Fn(Event)) -> io::Result<()> {
    let jobs = jobs_of_run(launch)?;
    let note = &mut |job: &str, event: &str| {
        observer(Event::Note { text: format!("job `{job}`: {event}") })
    };
    let done = if verb == "wait" { jobs.wait_all(note) } else { jobs.end_all() };
    let kept = RefCell::new(Vec::new());
    let _ = with_results(launch, |results| {
        results.settle_jobs();
        results.report_jobs(&|event| kept.borrow_mut().push(event));
        Ok(())
    });
    kept.borrow().iter().cloned().for_each(observer);
    done?;
    hand_over::files(launch, &kept.take())
}

/// A file of the bundle. In an image, as in the output of `compile`, those are beside the agent.
fn beside_agent(name: &str) -> io::Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

fn bundle() -> io::Result<Bundle> {
    let path = beside_agent(Bundle::FILE)?;
    let parse = |json: Vec<u8>| Bundle::from_json(&json).map_err(io::Error::other);
    fs::read(&path).and_then(parse).map_err(|error| at(&path, error))
}

fn command(program: &Path, launch: &Launch) -> io::Result<Command> {
    let mut command = Command::new(program);
    command.env(agent::VARIABLE, env::current_exe()?);
    command.envs(launch.run.iter().map(|id| (RUN_ID_VARIABLE, id)));
    command.envs(pod_name().map(|name| (POD_NAME_VARIABLE, name)));
    // Outside a pod, workers must outlive this process, and exit with this process's parent.
    if let (None, Some(parent)) = (env::var_os(OWNER_VARIABLE), rustix::process::getppid()) {
        command.env(OWNER_VARIABLE, parent.as_raw_nonzero().to_string());
    }
    Ok(command)
}

/// Writes the page of a task that has ended, if its manifest asks for one.
fn write_page(launch: &Launch, events: &PageEvents) -> io::Result<()> {
    let Some(path) = &launch.page else { return Ok(()) };
    let parameters = launch.decoded_task().unwrap_or_default().parameters;
    let page = events.page(&bundle()?, &parameters);
    write_whole(path.as_ref(), &mut |out| out.write_all(page.as_bytes()))
}

/// Stores the transcript, since the pod and its log may be deleted before anybody reads the log.
fn keep(launch: &Launch, log: &Spool) -> io::Result<()> {
    let id = launch.run.clone().or_else(|| env::var(RUN_ID_VARIABLE).ok());
    let (Some(id), Some(pod), Some(_)) = (id, pod_name(), env::var_os(STORE_VARIABLE)) else {
        return Ok(());
    };
    let key = run_key(&id, &format!("{}/{pod}", transcript::FOLDER));
    Run::current()?.store.write(&key, &mut |out| io::copy(&mut log.reader(), out).map(drop))
}
