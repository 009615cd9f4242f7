//! A job's status, for a machine that cannot read the supervisors' reports in the store.

use kale_jobs::backend::{Host, INTERRUPTED};
use kale_jobs::{Failure, Status};
use kube::ResourceExt;

use super::look::Look;
use super::object::{Object, outcome};
use crate::pods::exit_code;

/// The number of log lines that a failure shows.
const LAST_LINES: usize = 12;

/// Each member's index and rank, in the order in which members are searched for a reason.
fn ranked<'a>(object: &'a Object, look: &'a Look) -> impl Iterator<Item = (usize, usize)> + Clone {
    let each = object.shape.as_ref().map_or(1, |shape| shape.workers_per_pod);
    let launchers = usize::from(object.is_launched() && look.members[0].0.leads());
    let workers = (launchers..look.members.len()).map(move |at| (at, (at - launchers) * each));
    workers.chain((0..launchers).map(|at| (at, 0)))
}

/// The job's status. The caller fills in a failure's last lines.
pub(super) fn status(object: &Object, look: &Look) -> Status {
    let Some(job) = &look.job else { return Status::Stopped("it was deleted".into()) };
    let pod = |at: usize| object.pod_of(&look.members[at].0, &look.pods);
    let about = |at: usize, words: &str| match pod(at) {
        Some(pod) if object.shape.is_none() => format!("(the pod {}) {words}", pod.name_any()),
        Some(_) if object.is_launched() && at == 0 => format!("has a launcher that {words}"),
        _ => words.into(),
    };
    let failed = |rank, cause| Status::Failed(Failure { rank, cause, last_lines: vec![] });
    // If kale-rs did not create the job, the controller may remove pods for other reasons, such as
    // a deadline.
    let can_tell = |at| {
        object.shape.is_some() || pod(at).is_some_and(|it| it.metadata.deletion_timestamp.is_none())
    };
    let failures = ranked(object, look).filter_map(|(at, rank)| match &look.members[at].1 {
        Host::Failed(cause) if can_tell(at) => Some((at, failed(rank, about(at, cause)))),
        _ => None,
    });
    let is_victim = |at| {
        pod(at).is_some_and(|pod| exit_code(pod, object.container(pod)) == Some(INTERRUPTED.into()))
    };
    let failure = failures.min_by_key(|&(at, _)| is_victim(at)).map(|(_, failure)| failure);
    let states = || look.members.iter().map(|(_, state)| state);
    // A job that kale-rs did not create may restart its pods, or finish before they do. Only its
    // controller knows the outcome.
    match (outcome(job), failure) {
        (Some(Ok(())), _) if object.shape.is_none() => return Status::Succeeded,
        _ if object.shape.is_some()
            && states().take(object.hosts).all(|it| *it == Host::Succeeded) =>
        {
            return Status::Succeeded;
        }
        (Some(Err(_)), Some(failure)) => return failure,
        (Some(Err(why)), None) => {
            return failed(0, format!("failed, says its {}: {why}", object.facts.kind));
        }
        (_, Some(failure)) if object.shape.is_some() => return failure,
        _ => {}
    }
    let waiting = ranked(object, look).filter_map(|(at, rank)| match &look.members[at].1 {
        Host::Waiting(why) => {
            Some(why.as_ref().map(|why| format!("rank {rank} {}", about(at, why))))
        }
        _ => None,
    });
    waiting.reduce(Option::or).map_or(Status::Running, Status::Waiting)
}

/// An unavailable log must not hide the failure.
pub(super) async fn last_lines(object: &Object, look: &Look, rank: usize) -> Vec<String> {
    let at = ranked(object, look).find(|it| it.1 == rank).filter(|_| !object.is_launched());
    let Some(pod) = object.pod_of(&look.members[at.map_or(0, |it| it.0)].0, &look.pods) else {
        return Vec::new();
    };
    let mut lines = object.log(pod).await.unwrap_or_default();
    lines.split_off(lines.len().saturating_sub(LAST_LINES))
}
