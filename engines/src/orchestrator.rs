//! What a cluster engine needs from the system that schedules its pods.

use std::collections::BTreeMap;

use async_trait::async_trait;
use kale_plan::{Event, Plan};

use crate::Result;
use crate::cluster::ClusterFacts;
use crate::manifest::Target;
use crate::record::{Record, Remote, Status};

/// A built notebook whose images have been pushed.
pub struct Submission<'a> {
    /// The run's id, which is a DNS label.
    pub id: &'a str,
    /// The complete plan.
    pub plan: &'a Plan,
    /// The run's images and store.
    pub target: &'a Target,
    /// The parameters that the user has set, as they were typed.
    pub parameters: &'a BTreeMap<String, String>,
}

/// Argo, KFP, or the run controller. Every [`Record`] passed to it has `remote` set.
#[async_trait(?Send)]
pub trait Orchestrator {
    /// A short description of where the engine submits runs.
    fn place(&self) -> String;

    /// Checks whether and how `plan` can run on this engine, before the slow build starts.
    async fn check(&self, plan: &Plan) -> Result<ClusterFacts>;

    /// Starts the run and returns immediately. Messages for the user go to `note`.
    async fn submit(&self, run: &Submission<'_>, note: &mut dyn FnMut(String)) -> Result<Remote>;

    /// Whether the run has ended. The outcome may be available only from the run's logs.
    async fn has_ended(&self, run: &Record) -> Result<bool>;

    /// Passes each of the run's events to `observer` once, from the first, and returns the status.
    ///
    /// With `wait`, this returns when the run has ended. Otherwise it returns after the events so
    /// far. The caller may drop the future at any time, which must not affect the run.
    async fn follow(
        &self,
        run: &Record,
        wait: bool,
        observer: &mut dyn FnMut(Event),
    ) -> Result<Status>;

    /// Stops the run, which may have ended, and its jobs. Its status is then `Cancelled`.
    async fn cancel(&self, run: &Record) -> Result<()>;
}
