//! What a way of running a plan on a cluster must do.

use std::collections::BTreeMap;

use async_trait::async_trait;
use kale_compiler::manifest::Target;
use kale_compiler::plan::Plan;
use kale_tasks::Event;

use crate::Result;
use crate::cluster::ClusterFacts;
use crate::record::{Record, Remote, Status};

/// A built notebook whose images have been pushed.
pub struct Submission<'a> {
    /// The run's id, which is a DNS label.
    pub id: &'a str,
    /// The complete plan.
    pub plan: &'a Plan,
    /// Its images and its store.
    pub target: &'a Target,
    /// The parameters that the user has set, as they were typed.
    pub parameters: &'a BTreeMap<String, String>,
}

/// One way of running a plan on a cluster. Every `run` here has its `remote`.
#[async_trait(?Send)]
pub trait Engine {
    /// Where its runs go, in a few words.
    fn place(&self) -> String;

    /// The features of the `kale` crate that its pods need.
    fn features(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether its pods get the `fsGroup` that makes a new volume writable.
    fn sets_volume_group(&self) -> bool {
        true
    }

    /// Finds out, before minutes go into a build, whether and how `plan` can run here.
    async fn check(&self, plan: &Plan) -> Result<ClusterFacts>;

    /// Starts the run and returns at once. `note` hears what the user should know.
    async fn submit(&self, run: &Submission<'_>, note: &mut dyn FnMut(String)) -> Result<Remote>;

    /// Whether the run has ended. How it has ended may be known only from its logs.
    async fn has_ended(&self, run: &Record) -> Result<bool>;

    /// Tells `observer` each of the run's events once, from the first, and gives the run's status.
    ///
    /// With `wait`, this returns when the run has ended; without, when all that has happened so far
    /// is told. The caller may drop the future at any time, which must not disturb the run.
    async fn follow(
        &self,
        run: &Record,
        wait: bool,
        observer: &mut dyn FnMut(Event),
    ) -> Result<Status>;

    /// Stops the run with its jobs, after which its status is `Cancelled`. It may have ended already.
    async fn cancel(&self, run: &Record) -> Result<()>;
}
