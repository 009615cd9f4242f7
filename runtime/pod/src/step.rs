//! The program's mode in a step's pod. The program runs the cells in a child process of the same
//! executable, so that it survives a crash of the cells and can report the cause.

use std::cell::RefCell;
use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use kale_core::context::{OWNER_VARIABLE, RUN_ID_VARIABLE, Run, STORE_VARIABLE, run_key};
use kale_core::program::CELLS;
use kale_core::storage::write_whole;
use kale_core::task::Task;
use kale_core::{files, gpu};
use kale_tasks::attempt::Attempt;
use kale_tasks::reuse::{CACHE_KEYS_FILE, CacheKeys, POLICY_VARIABLE, Policy, Results};
use kale_tasks::{Event, Spool, Stop};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use signal_hook::consts::SIGTERM;

use crate::conventions::{POD_NAME_VARIABLE, VOLUMES_MODE};
use crate::launch::{Launch, unprotect};
use crate::transcript::{self, Writer};
use crate::{kfp, retry};

pub(crate) fn main(args: &[String]) -> ExitCode {
    let launch = match Launch::from_args(args) {
        Ok(launch) => launch,
        Err(error) => {
            eprintln!("error: {error}; compile the notebook again");
            return ExitCode::from(2);
        }
    };
    // Without a handler, a container's PID 1 ignores SIGTERM. The cells' process exits with this
    // process.
    let always = Arc::new(AtomicBool::new(true));
    let _ = signal_hook::flag::register_conditional_shutdown(SIGTERM, 128 + SIGTERM, always);
    let (writer, log) = (RefCell::new(Writer::default()), RefCell::new(Spool::default()));
    let print = |line: String| {
        let line = line + "\n";
        let _ = io::stdout().write_all(line.as_bytes());
        log.borrow_mut().push(&line);
    };
    let for_page = RefCell::new(PageEvents::default());
    let observer = |event: Event| {
        print(writer.borrow_mut().line(&event));
        if launch.page.is_some() {
            for_page.borrow_mut().add(event);
        }
    };

    print(Writer::first_line());
    if let Err(error) = make_claims_writable(&launch) {
        observer(Event::Note { text: format!("warning: a volume stays read-only: {error}") });
    }
    let outcome = match &launch.jobs {
        Some(verb) => tend_jobs(&launch, verb, &observer).map(|()| {
            // No step event reports this task's success, which the run's outcome depends on.
            observer(Event::Stored {
                task: launch.name.clone(),
                values: Vec::new(),
                writes_again: false,
            });
            true
        }),
        None => retry::run(&launch, || run_cells(&launch, &observer)),
    };
    let succeeded = outcome.unwrap_or_else(|error| {
        observer(Event::Error { message: error.to_string() });
        false
    });
    if let Err(error) = write_page(&launch, &for_page.take().events) {
        observer(Event::Note { text: format!("warning: the step has no page: {error}") });
    }
    print(Writer::last_line());
    if let Err(error) = keep(&launch, &log.borrow()) {
        eprintln!("warning: this log cannot be kept in the store: {error}");
    }
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The events for a step's page, with as much of its output as a browser can show.
#[derive(Default)]
struct PageEvents {
    events: Vec<Event>,
    bytes: usize,
}

impl PageEvents {
    const MOST_BYTES: usize = 16 << 20;
    /// The memory that an event takes in addition to its text, in bytes.
    const OVERHEAD: usize = 200;

    fn add(&mut self, event: Event) {
        let (step, length) = match &event {
            Event::Printed { step, text, .. } => (step, text.len()),
            Event::Displayed { step, output } if !output.mime.contains("kale") => {
                (step, output.data.len())
            }
            _ => return self.events.push(event),
        };
        let was_full = self.bytes > Self::MOST_BYTES;
        self.bytes += length + Self::OVERHEAD;
        if self.bytes <= Self::MOST_BYTES {
            self.events.push(event);
        } else if !was_full {
            let text = "The rest of the output is in the log.\n".into();
            self.events.push(Event::Printed { step: step.clone(), text, stderr: true });
        }
    }
}

/// Many new volumes belong to root, and KFP cannot set the pod's `fsGroup` to change the ownership.
fn make_claims_writable(launch: &Launch) -> io::Result<()> {
    let paths = launch.claims.iter().filter_map(|path| unprotect(path));
    let is_denied = |path: &String| access(path, Access::WRITE_OK) == Err(Errno::ACCESS);
    let denied = Vec::from_iter(paths.filter(is_denied));
    if denied.is_empty() {
        return Ok(());
    }
    let output = command(&env::current_exe()?, launch).arg(VOLUMES_MODE).args(&denied).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
    }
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
            other => matches!(other, Event::Metric { .. }),
        };
        events.borrow_mut().extend(is_result.then(|| event.clone()));
        observer(event);
    };
    let attempt = Attempt { task: &launch.task, timeout: launch.timeout, stop, observer };
    let run = |task: Task| -> io::Result<bool> {
        if !run_or_reuse(launch, &Attempt { task: &task, ..attempt })? {
            return Ok(false);
        }
        if let Some(input) = &launch.kfp {
            kfp::write_output(input, &task, &events.borrow()).map_err(|error| {
                io::Error::other(format!("its results cannot be handed to Kubeflow: {error}"))
            })?;
        }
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
    let path = &cuda.clone().map_or_else(env::current_exe, Ok)?;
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
        let mut program = command(path, launch);
        files::pull_for(&mut program)?;
        Ok(results.attempt(fingerprint, attempt, |attempt| execute(attempt, program)))
    })?;
    done.map_or_else(|| Ok(execute(attempt, command(path, launch)).is_some()), Ok)
}

/// Calls `work` if this is a pod of a run that has a store.
fn with_results<T>(
    launch: &Launch,
    work: impl FnOnce(Results<'_>) -> io::Result<T>,
) -> io::Result<Option<T>> {
    let (Some(_), Ok(cache_keys)) = (env::var_os(STORE_VARIABLE), std::fs::read(CACHE_KEYS_FILE))
    else {
        return Ok(None);
    };
    let run = Run::current_or_named(launch.run.clone())?;
    let cache_keys: &CacheKeys = &serde_json::from_slice(&cache_keys)?;
    let policy = &Policy::from_text(&env::var(POLICY_VARIABLE).unwrap_or_default());
    let folder = &env::current_dir()?;
    work(Results { store: &*run.store, run: &run.id, cache_keys, policy, folder }).map(Some)
}

/// Runs the program mode `jobs`. On failure, the mode's standard error becomes the error message.
fn tend_jobs(launch: &Launch, verb: &str, observer: &dyn Fn(Event)) -> io::Result<()> {
    let mut command = command(&env::current_exe()?, launch);
    command.args([kale_core::job::RUN_MODE, verb]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let complaint = std::thread::spawn(|| stderr.and_then(|pipe| io::read_to_string(pipe).ok()));
    for line in stdout.into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n')) {
        observer(Event::Note { text: String::from_utf8_lossy(&line?).into() });
    }
    let status = child.wait()?;
    let _ = with_results(launch, |results| {
        results.settle_jobs();
        Ok(())
    });
    let complaint = complaint.join().ok().flatten().filter(|text| !text.trim().is_empty());
    let complaint = complaint.unwrap_or_else(|| format!("`jobs {verb}` ended with {status}"));
    let complaint = complaint.trim().trim_start_matches("error: ");
    if status.success() { Ok(()) } else { Err(io::Error::other(complaint)) }
}

/// `program` is a build of the running program.
fn command(program: &Path, launch: &Launch) -> Command {
    let mut command = Command::new(program);
    command.envs(launch.run.iter().map(|id| (RUN_ID_VARIABLE, id)));
    command.envs(pod_name().map(|name| (POD_NAME_VARIABLE, name)));
    // Outside a pod, workers must outlive this process, and exit with this process's parent.
    if let (None, Some(parent)) = (env::var_os(OWNER_VARIABLE), rustix::process::getppid()) {
        command.env(OWNER_VARIABLE, parent.as_raw_nonzero().to_string());
    }
    command
}

fn pod_name() -> Option<String> {
    env::var(POD_NAME_VARIABLE).or_else(|_| env::var("KFP_POD_NAME")).ok()
}

/// Writes the page of a task that has ended, if its manifest asks for one.
fn write_page(launch: &Launch, events: &[Event]) -> io::Result<()> {
    let Some(path) = &launch.page else { return Ok(()) };
    let parameters = launch.decoded_task().unwrap_or_default().parameters;
    let page = kale_page::of_task(&parameters, events, CELLS.get().copied().unwrap_or_default());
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
