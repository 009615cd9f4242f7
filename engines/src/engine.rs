//! The interface that every engine implements.

use std::collections::BTreeMap;
use std::num::NonZero;

use kale_executor::Stop;
use kale_executor::cache::Policy;
use kale_plan::{Bundle, Plan};

use crate::Result;
use crate::manifest::Target;
use crate::record::{History, Observer, Record};
use crate::schedules::{self, Request, Schedule};
use crate::settings::Architecture;

/// The parameters that the user has set, as they were typed.
pub type Parameters = BTreeMap<String, String>;

/// What an engine reports before a run's first event.
pub enum Notice<'a> {
    /// The agent is being built, and cargo has started to compile this crate.
    Compiling(&'a str),
    Note(String),
    Started(&'a Record),
}

pub type Notify<'a> = &'a mut dyn FnMut(Notice<'_>);

/// One run of a bundle.
pub struct Run<'a> {
    pub bundle: &'a Bundle,
    /// The part of the bundle's plan that runs.
    pub plan: &'a Plan,
    /// The parameters that are not left at their defaults.
    pub parameters: &'a Parameters,
    /// Which earlier results the run may reuse.
    pub policy: &'a Policy,
    pub history: &'a History,
    /// The maximum number of tasks that run at once on this machine.
    pub parallel: Option<NonZero<usize>>,
    /// Whether to return as soon as a run that outlives this process has started.
    pub detach: bool,
    /// Cancels a run that this process executes. Any other run is only no longer followed.
    pub interrupt: &'a Stop,
}

/// One way of running a plan. To run a bundle, call [`check`](Engine::check), then
/// [`deploy`](Engine::deploy), and then [`run`](Engine::run) any number of times.
pub trait Engine: Sync {
    /// Checks that `plan` can run, before the slow build starts. Returns the architecture for which
    /// to make a static build, or `None` if the program runs on this machine.
    fn check(&mut self, plan: &Plan) -> Result<Option<Architecture>>;

    /// Puts `bundle` where its tasks will run, with the files that `parameters` name. Returns the
    /// target for manifests, if the engine uses any.
    fn deploy(
        &mut self,
        bundle: &Bundle,
        parameters: &Parameters,
        notify: Notify<'_>,
    ) -> Result<Option<&Target>>;

    /// Starts the run that `record` describes, and passes its events to `observer` until it ends.
    fn run(
        &self,
        run: &Run<'_>,
        record: Record,
        notify: Notify<'_>,
        observer: Observer<'_>,
    ) -> Result<Record>;

    /// Has the run that `record` describes started at the times of `request`, in place of
    /// [`run`](Engine::run).
    fn schedule(
        &self,
        _run: &Run<'_>,
        _record: Record,
        _request: &Request,
        _notify: Notify<'_>,
    ) -> Result<Schedule> {
        Err(schedules::needs_a_cluster())
    }

    /// Passes the events of an unfinished run to `observer`, from the first. With `wait`, continues
    /// until the run ends or, if another machine executes the run, until `interrupt` is requested.
    fn follow(
        &self,
        history: &History,
        run: Record,
        wait: bool,
        interrupt: &Stop,
        observer: Observer<'_>,
    ) -> Result<Record>;

    /// Stops an unfinished run and its jobs, and returns its final record.
    fn cancel(&self, history: &History, run: &Record) -> Result<Record>;
}
