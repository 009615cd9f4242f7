//! A schedule as every engine describes it, and what an engine must do for schedules.

use async_trait::async_trait;
use jiff::Timestamp;
use kale_plan::{Plan, names};
use serde::{Deserialize, Serialize};

use super::{Cron, Zone};
use crate::Result;
use crate::manifest::Target;
use crate::orchestrator::Submission;
use crate::record::Remote;

/// The label, with a schedule's id, of its object, its runs' objects and its ConfigMaps.
pub(crate) const SCHEDULE_LABEL: &str = "kale-rs/schedule";
/// The label of those runs and ConfigMaps that holds their revision.
pub(crate) const REVISION_LABEL: &str = "kale-rs/revision";
/// The longest name that leaves room for the suffixes of a run and of its steps' Jobs.
pub const LONGEST_NAME: usize = 28;

/// What the user asks for.
pub struct Request {
    pub name: String,
    pub cron: Cron,
    pub zone: Zone,
    /// The one zone in which the KFP server reads all cron expressions.
    pub kfp_zone: Zone,
    pub may_overlap: bool,
    /// The schedule that has this name now.
    pub replaces: Option<Schedule>,
}

/// The text that a schedule's object carries. KFP's older databases hold 255 characters of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(rename = "kale-rs")]
    version: u32,
    /// The name and a random suffix. Runs' ids start with this id, and are therefore unique even
    /// in a store that several clusters share.
    pub id: String,
    /// Changes whenever the schedule is replaced.
    pub revision: String,
    pub notebook: String,
    pub cron: String,
    pub timezone: String,
}

impl Summary {
    const VERSION: u32 = 1;

    pub(crate) fn new(request: &Request, notebook: &str) -> Summary {
        let random = kale_core::random_number();
        let id = request.replaces.as_ref().map(|old| old.summary.id.clone());
        Summary {
            version: Self::VERSION,
            id: id.unwrap_or_else(|| format!("{}-{:04x}", request.name, (random >> 32) as u16)),
            revision: format!("{:08x}", random as u32),
            notebook: notebook.into(),
            cron: request.cron.to_string(),
            timezone: request.zone.name.into(),
        }
    }

    /// Returns `None` for other tools' text. The id and the revision become parts of paths.
    pub(crate) fn parse(text: &str) -> Option<Summary> {
        serde_json::from_str(text).ok().filter(Summary::is_valid)
    }

    pub(super) fn is_valid(&self) -> bool {
        self.version == Self::VERSION && names::is_word(&self.id) && names::is_word(&self.revision)
    }

    pub(crate) fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a summary is plain data")
    }

    pub fn name(&self) -> &str {
        self.id.rsplit_once('-').map_or(&self.id, |(name, _)| name)
    }

    /// Returns `None` if another tool has given the object a timing that kale-rs cannot read.
    pub fn timing(&self) -> Option<(Cron, Zone)> {
        self.cron.parse().ok().zip(self.timezone.parse().ok())
    }
}

/// A schedule that exists on a cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub summary: Summary,
    pub engine: String,
    pub remote: Remote,
    pub is_paused: bool,
    pub may_overlap: bool,
    /// Why the schedule does not work as intended, if the engine knows.
    pub problem: Option<String>,
}

impl Schedule {
    /// The next `count` starts.
    pub fn next(&self, count: usize) -> Vec<Timestamp> {
        let Some((cron, zone)) = self.summary.timing().filter(|_| !self.is_paused) else {
            return Vec::new();
        };
        cron.after(Timestamp::now(), &zone.rules).take(count).collect()
    }
}

/// A revision of a schedule that is about to be created.
pub(crate) struct Draft<'a> {
    pub summary: Summary,
    pub request: &'a Request,
    pub plan: &'a Plan,
    pub target: Target,
    pub parameters: &'a crate::engine::Parameters,
}

impl Draft<'_> {
    /// One run of the schedule. `id` is a placeholder for each run's own id.
    pub fn run<'a>(&'a self, id: &'a str) -> Submission<'a> {
        Submission { id, plan: self.plan, target: &self.target, parameters: self.parameters }
    }

    /// Replacing a paused schedule does not resume it.
    pub fn is_paused(&self) -> bool {
        self.request.replaces.as_ref().is_some_and(|old| old.is_paused)
    }
}

/// A run that a schedule has started.
#[derive(Clone, Debug)]
pub(crate) struct Firing {
    /// The run's id on the cluster and in the store.
    pub id: String,
    pub revision: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub is_active: bool,
}

/// An engine's schedules in one namespace. `id` is a [`Summary::id`].
#[async_trait(?Send)]
pub(crate) trait Scheduler {
    async fn list(&self) -> Result<Vec<Schedule>>;

    /// Checks that the schedule can be created, before the slow build starts.
    async fn check(&self, request: &Request, plan: &Plan) -> Result<()>;

    /// Creates or replaces the schedule. A failure leaves the old schedule as it was.
    async fn put(&self, draft: &Draft<'_>, note: &mut dyn FnMut(String)) -> Result<()>;

    async fn set_paused(&self, id: &str, is_paused: bool) -> Result<()>;

    /// Deletes the schedule. Its active runs continue.
    async fn delete(&self, id: &str) -> Result<()>;

    /// The recent runs that the cluster still has.
    async fn firings(&self, id: &str) -> Result<Vec<Firing>>;

    /// Whether a run that only the store lists is a run of the schedule, and can be followed.
    async fn confirms(&self, _firing: &Firing) -> Result<bool> {
        Ok(true)
    }

    /// The id of the run's record, and the URL of its page.
    fn describe(&self, _id: &str, firing: &Firing) -> (String, Option<String>) {
        (firing.id.clone(), None)
    }
}
