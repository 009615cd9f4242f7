//! A job's status, for a machine that cannot read the supervisors' reports in the store.
//!
//! The pods' exit codes replace those reports, and [`derive_status`] decides as for a step.

use kale_jobs::backend::{Host, INTERRUPTED};
use kale_jobs::derive::{Evidence, derive_status};
use kale_jobs::ending::{Ending, Report};
use kale_jobs::log::LAST_LINES;
use kale_jobs::{Failure, Status};
use kube::ResourceExt;

use super::object::{Object, outcome};
use super::snapshot::Snapshot;
use crate::pods::exit_code;

/// Each member's index and rank, in the order in which members are searched for a reason.
fn ranked<'a>(
    object: &'a Object,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = (usize, usize)> + Clone {
    let each = object.shape.as_ref().map_or(1, |shape| shape.workers_per_pod);
    let launchers = usize::from(object.is_launched() && snapshot.members[0].0.leads());
    let workers = (launchers..snapshot.members.len()).map(move |at| (at, (at - launchers) * each));
    workers.chain((0..launchers).map(|at| (at, 0)))
}

/// The job's status. The caller fills in a failure's last lines.
pub(super) fn status(object: &Object, snapshot: &Snapshot) -> Status {
    let Some(job) = &snapshot.job else { return Status::Stopped("it was deleted".into()) };
    let pod = |at: usize| object.pod_of(&snapshot.members[at].0, &snapshot.pods);
    let about = |at: usize, words: &str| match pod(at) {
        Some(pod) if object.shape.is_none() => format!("(the pod {}) {words}", pod.name_any()),
        Some(_) if object.is_launched() && at == 0 => format!("has a launcher that {words}"),
        _ => words.into(),
    };
    let (is_own, outcome) = (object.shape.is_some(), outcome(job));
    let hosts_succeeded =
        || snapshot.members.iter().take(object.hosts).all(|it| it.1 == Host::Succeeded);
    // A job that kale-rs did not create may restart its pods, or finish before they do. Only its
    // controller knows the outcome, and it may remove pods for other reasons, such as a deadline.
    if (is_own && hosts_succeeded()) || (!is_own && outcome == Some(Ok(()))) {
        return Status::Succeeded;
    }
    let counts = |at| {
        let is_present = pod(at).is_some_and(|it| it.metadata.deletion_timestamp.is_none());
        is_own || (outcome.is_some() && is_present)
    };
    let evidence = ranked(object, snapshot).map(|(at, rank)| {
        let host = match &snapshot.members[at].1 {
            Host::Failed(cause) if counts(at) => Host::Failed(about(at, cause)),
            Host::Waiting(why) => Host::Waiting(why.as_ref().map(|why| about(at, why))),
            _ => Host::Running,
        };
        let code = pod(at).and_then(|pod| exit_code(pod, object.container(pod)));
        let report = match (&host, code == Some(INTERRUPTED.into())) {
            (Host::Failed(cause), true) => {
                Some(Report { ending: Ending::Interrupted { rank, cause: cause.clone() }, at: 0 })
            }
            _ => None,
        };
        Evidence { first_rank: rank, host, report }
    });
    match (derive_status(&Vec::from_iter(evidence), u64::MAX), outcome) {
        (status, Some(Err(why))) if !status.has_ended() => {
            let cause = format!("failed, says its {}: {why}", object.facts.kind);
            Status::Failed(Failure { rank: 0, cause, last_lines: Vec::new() })
        }
        (status, _) => status,
    }
}

/// An unavailable log must not hide the failure.
pub(super) async fn last_lines(object: &Object, snapshot: &Snapshot, rank: usize) -> Vec<String> {
    let at = ranked(object, snapshot).find(|it| it.1 == rank).filter(|_| !object.is_launched());
    let Some(pod) = object.pod_of(&snapshot.members[at.map_or(0, |it| it.0)].0, &snapshot.pods)
    else {
        return Vec::new();
    };
    let mut lines = object.log(pod).await.unwrap_or_default();
    lines.split_off(lines.len().saturating_sub(LAST_LINES))
}
