//! Receives the helper processes' messages, forwards them to front ends, and interrupts helpers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{env, fs, thread};

use kale_core::lock;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::failure::Failure;
use crate::folder::Folder;
use crate::front::{Bundle, Front};
use crate::jobs::{self, JobMonitor};
use crate::link::{CellFailure, KernelState, Note, Role, read_line, write_line};
use crate::progress::BuildLine;

/// How long an interrupted cell that waits for a job has to return, and so keep its variables.
const GRACE: Duration = Duration::from_secs(5);

pub struct Hub {
    pub folder: Folder,
    pub front: Arc<Front>,
    pub jobs: Arc<JobMonitor>,
    /// The kernel state that is sent to each helper when it connects.
    pub kernel_state: Mutex<KernelState>,
    state: Mutex<State>,
    stopped_running: Condvar,
}

#[derive(Default)]
pub struct Outcome {
    pub result: Option<Bundle>,
    pub error: Option<CellFailure>,
    /// How the cell's process ended, if it has ended.
    pub ended: Option<String>,
    /// Whether evcxr has dropped a variable, so that the cell must be evaluated again.
    lost_variable: bool,
}

#[derive(Default)]
struct State {
    helpers: BTreeMap<usize, (Role, UnixStream)>,
    /// The number of the request that is being served, or was served last.
    request: usize,
    is_busy: bool,
    /// Whether the kernel is shutting down, and so starts no new work.
    is_closed: bool,
    interrupts: usize,
    /// Whether a cell's code is running, and not only being compiled.
    is_running: bool,
    /// The process group of a `!` or `:kale` line.
    command: Option<Pid>,
    /// The jobs that this request has started, waited for or shown.
    jobs: BTreeSet<String>,
    /// The variables that evcxr has dropped during this request.
    lost_variables: Vec<String>,
    outcome: Outcome,
}

impl State {
    /// Disconnects the helpers with this role, which ends them. Returns whether there were any.
    fn end_helpers(&self, role: Role) -> bool {
        let chosen = Vec::from_iter(self.helpers.values().filter(|(it, _)| *it == role));
        chosen.iter().for_each(|(_, socket)| _ = socket.shutdown(Shutdown::Both));
        !chosen.is_empty()
    }
}

impl Hub {
    pub fn start(folder: Folder, front: Arc<Front>) -> io::Result<Arc<Hub>> {
        let listener = UnixListener::bind(folder.socket())?;
        let kernel_state =
            KernelState { directory: env::current_dir()?, ..KernelState::default() }.into();
        let jobs = JobMonitor::start(&folder, front.clone())?;
        let (state, stopped_running) = Default::default();
        let hub = Arc::new(Hub { folder, front, jobs, kernel_state, state, stopped_running });
        let shared = hub.clone();
        thread::spawn(move || {
            for (id, socket) in listener.incoming().flatten().enumerate() {
                let hub = shared.clone();
                thread::spawn(move || {
                    hub.handle_message(id, &socket);
                    lock(&hub.state).helpers.remove(&id);
                });
            }
        });
        Ok(hub)
    }

    /// Runs the work of one request. An interrupt turns the result into a failure.
    pub fn run_request<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Err(Failure::interrupted(None));
        }
        let (helpers, request) = (std::mem::take(&mut state.helpers), state.request + 1);
        *state = State { helpers, request, is_busy: true, ..State::default() };
        drop(state);
        self.jobs.forget_interrupt();
        let outcome = work();
        self.jobs.refresh();
        let mut state = lock(&self.state);
        (state.is_busy, state.is_running) = (false, false);
        if std::mem::take(&mut state.interrupts) == 0 {
            return outcome;
        }
        let jobs = state.jobs.clone();
        drop(state);
        let mut failure = Failure::interrupted(outcome.err());
        // The cell may have started a job, or have been ended, since the interrupt was handled.
        self.jobs.interrupt(&jobs);
        failure.add_notes(self.jobs.survivors());
        Err(failure)
    }

    pub fn take_outcome(&self) -> Outcome {
        std::mem::take(&mut lock(&self.state).outcome)
    }

    pub fn has_lost_variable(&self) -> bool {
        lock(&self.state).outcome.lost_variable
    }

    pub fn take_lost_variables(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.state).lost_variables)
    }

    pub fn is_interrupted(&self) -> bool {
        lock(&self.state).interrupts > 0
    }

    /// Sets the process group that an interrupt signals.
    pub fn set_command(&self, group: Option<Pid>) {
        lock(&self.state).command = group;
    }

    /// Ends the process in which cells run. evcxr starts another.
    pub fn end_runner(&self, why: &str) {
        let mut state = lock(&self.state);
        state.outcome.ended = Some(why.into());
        state.end_helpers(Role::Runner);
    }

    /// Ends the running cell's builds, commands and local jobs, and the cell if it does not return.
    pub fn interrupt(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if !state.is_busy {
            return;
        }
        state.interrupts += 1;
        let was_building = state.end_helpers(Role::Builder);
        if let Some(group) = state.command {
            let signal = if state.interrupts > 1 { Signal::KILL } else { Signal::INT };
            _ = kill_process_group(group, signal);
        }
        let (hub, request, jobs) = (self.clone(), state.request, state.jobs.clone());
        let may_return = state.interrupts == 1 && (was_building || !state.jobs.is_empty());
        thread::spawn(move || {
            hub.jobs.interrupt(&jobs);
            let state = lock(&hub.state);
            if state.request == request && state.is_busy {
                hub.jobs.end_waits(&jobs);
            }
            let is_active = |state: &mut State| state.request == request && state.is_running;
            let time_limit = if may_return { GRACE } else { Duration::ZERO };
            let waited = hub.stopped_running.wait_timeout_while(state, time_limit, is_active);
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if state.interrupts > 0 && is_active(&mut state) {
                state.end_helpers(Role::Runner);
            }
        });
    }

    /// Stops every process and job that the kernel has started.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        state.interrupts += 1;
        state.end_helpers(Role::Builder);
        state.end_helpers(Role::Runner);
        state.command.inspect(|&group| _ = kill_process_group(group, Signal::TERM));
        drop(state);
        self.jobs.stop_all();
    }

    fn handle_message(&self, id: usize, socket: &UnixStream) -> Option<()> {
        let mut incoming = BufReader::new(socket);
        let (role, group): (Role, i32) = read_line(&mut incoming)?;
        let mut state = lock(&self.state);
        // Refuse evcxr's own retry, which would also drop a new variable with the lost one's name.
        if role == Role::Builder && (state.interrupts > 0 || state.outcome.lost_variable) {
            return None;
        }
        state.helpers.insert(id, (role, socket.try_clone().ok()?));
        drop(state);
        let mut kernel_state = lock(&self.kernel_state).clone();
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        kernel_state.variables =
            env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
        write_line(socket, &kernel_state).ok()?;

        let (mut build, mut scratch) = (None::<BuildLine>, Vec::new());
        while let Some(note) = read_line(&mut incoming) {
            match note {
                Note::Sync => {
                    if let Some(line) = build.take() {
                        line.end(&self.front, "Finished building");
                    }
                    _ = (&*socket).write_all(b"\n");
                }
                Note::Building { goal, doing } => {
                    // The build of `evcxr.toml`'s crates begins before there is a cell to show it.
                    let request = lock(&self.state).request;
                    let id = format!("{}-build-{id}-{request}", self.folder.run_id());
                    build.get_or_insert_with(|| BuildLine::new(goal)).show(&self.front, id, &doing);
                }
                Note::Scratch(file) => scratch.push(file),
                other => self.note(other),
            }
        }
        if let Some(line) = build {
            line.end(&self.front, "Stopped building");
        }
        scratch.iter().for_each(|file| _ = fs::remove_file(file));
        // After a crash or a `:clear`, nothing else would end what the cells have started.
        if role == Role::Runner {
            _ = kill_process_group(Pid::from_raw(group)?, Signal::KILL);
        }
        None
    }

    fn note(&self, note: Note) {
        let mut state = lock(&self.state);
        match note {
            Note::Started if state.interrupts > 0 => _ = state.end_helpers(Role::Runner),
            Note::Started => state.is_running = true,
            Note::Finished => {
                state.is_running = false;
                self.stopped_running.notify_all();
            }
            Note::Text { stderr, text } => self.front.print(stderr, &text),
            Note::Display { name: None, data } => self.front.display(None, data.into()),
            Note::Display { name: Some(name), data } => {
                let id = format!("{}-{}-{name}", self.folder.run_id(), state.request);
                self.front.display_or_update(&id, data.into());
            }
            Note::Result(data) => state.outcome.result = Some(data),
            Note::Failed(error) => state.outcome.error = Some(error),
            Note::LostVariable(name) => {
                state.outcome.lost_variable = true;
                state.lost_variables.push(name);
            }
            Note::Ended(how) => state.outcome.ended = Some(how),
            Note::Job(id) if state.jobs.insert(id.clone()) => {
                drop(state);
                let engine = lock(&self.kernel_state).engine.clone();
                self.jobs.show(&id, engine);
            }
            Note::Curves(curves) => self.front.display(None, jobs::draw_curves(&curves)),
            Note::Job(_) | Note::Building { .. } | Note::Scratch(_) | Note::Sync => {}
        }
    }
}
