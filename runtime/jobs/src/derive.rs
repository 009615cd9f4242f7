//! Derives a job's status and, if the job has failed, the rank that caused the failure.

use crate::backend::Host;
use crate::ending::{Ending, Report};
use crate::{Failure, Status};

/// Milliseconds to wait for a report of the root cause once a host has been interrupted.
const GRACE: u64 = 20_000;

/// One host's state as the backend observed it, and the host's report, which was read afterwards.
pub struct Evidence {
    pub first_rank: usize,
    pub host: Host,
    pub report: Option<Report>,
}

/// The evidence for a job whose only host is a launcher. The worker pods, with `each` workers per
/// pod, have no supervisor. They affect the status only until the launcher has finished, and only
/// if they are not running.
pub(crate) fn with_mpi_worker_pods(
    mut launcher: Evidence,
    mpi_worker_pods: &[Host],
    each: usize,
) -> Vec<Evidence> {
    if launcher.report.is_some() || launcher.host == Host::Succeeded {
        return vec![launcher];
    }
    if let Host::Waiting(Some(words)) | Host::Failed(words) = &mut launcher.host {
        words.insert_str(0, "has a launcher that ");
    }
    let proxy = |(index, host): (usize, &Host)| Evidence {
        first_rank: index * each,
        host: host.clone(),
        report: None,
    };
    mpi_worker_pods.iter().enumerate().map(proxy).chain([launcher]).collect()
}

/// The status at the time `now`. The caller fills in a failure's last lines.
pub fn derive_status(hosts: &[Evidence], now: u64) -> Status {
    let failed = |rank: usize, cause: &String| {
        Status::Failed(Failure { rank, cause: cause.clone(), last_lines: Vec::new() })
    };
    let mut reports: Vec<_> = hosts.iter().filter_map(|host| host.report.as_ref()).collect();
    reports.sort_by_key(|report| report.at);
    let silent: Vec<_> = hosts.iter().filter(|host| host.report.is_none()).collect();

    for report in &reports {
        match &report.ending {
            Ending::Failed { rank, cause } => return failed(*rank, cause),
            Ending::Stopped(reason) => return Status::Stopped(reason.clone()),
            Ending::Succeeded | Ending::Interrupted { .. } => {}
        }
    }
    for Evidence { first_rank, host, .. } in &silent {
        if let Host::Failed(cause) = host {
            return failed(*first_rank, cause);
        }
    }
    let all_ended = silent.iter().all(|silent| silent.host == Host::Succeeded);
    for report in &reports {
        if let Ending::Interrupted { rank, cause } = &report.ending {
            let in_grace = !all_ended && now < report.at + GRACE;
            return if in_grace { Status::Running } else { failed(*rank, cause) };
        }
    }
    let waiting = silent.iter().filter_map(|silent| match &silent.host {
        Host::Waiting(why) => Some(why.as_ref().map(|why| (silent.first_rank, why))),
        _ => None,
    });
    match waiting.reduce(Option::or) {
        Some(why) => Status::Waiting(why.map(|(rank, why)| format!("rank {rank} {why}"))),
        None if all_ended => Status::Succeeded,
        None => Status::Running,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(hosts: &[(Host, Option<(u64, Ending)>)], now: u64, expected: &str) {
        let evidence = hosts.iter().cloned().enumerate().map(|(first_rank, (host, report))| {
            Evidence { first_rank, host, report: report.map(|(at, ending)| Report { ending, at }) }
        });
        assert_eq!(derive_status(&evidence.collect::<Vec<_>>(), now).to_string(), expected);
    }

    fn interrupted(rank: usize, at: u64) -> (Host, Option<(u64, Ending)>) {
        let ending = Ending::Interrupted { rank, cause: "was interrupted".into() };
        (Host::Failed("exited".into()), Some((at, ending)))
    }

    #[test]
    fn the_culprit_is_named_although_its_victim_ended_first() {
        let own = Ending::Failed { rank: 1, cause: "panicked".into() };
        check(&[interrupted(0, 1), (Host::Running, None)], 2, "running");
        check(&[interrupted(0, 1), (Host::Running, Some((2, own)))], 2, "failed: rank 1 panicked");
        let killed = (Host::Failed("ran out of memory".into()), None);
        check(&[interrupted(0, 1), killed], 2, "failed: rank 1 ran out of memory");
    }

    #[test]
    fn without_a_culprit_the_first_interruption_counts() {
        check(&[interrupted(0, 2), interrupted(1, 1)], 2, "failed: rank 1 was interrupted");
        let stalled = [interrupted(0, 1), (Host::Running, None)];
        check(&stalled, 1 + GRACE, "failed: rank 0 was interrupted");
    }

    #[test]
    fn success_takes_every_host_and_outlasts_them() {
        let done = || (Host::Failed("is gone".into()), Some((1, Ending::Succeeded)));
        check(&[done(), (Host::Running, None)], 2, "running");
        check(&[done(), done()], 2, "succeeded");
    }

    #[test]
    fn a_launcher_outlasts_the_pods_of_its_workers() {
        let status = |host, mpi_worker_pods: &[Host]| {
            let launcher = Evidence { first_rank: 0, host, report: None };
            derive_status(&with_mpi_worker_pods(launcher, mpi_worker_pods, 4), 0).to_string()
        };
        let gone = || Host::Failed("is gone".into());
        assert_eq!(status(Host::Succeeded, &[gone(), gone()]), "succeeded");
        assert_eq!(status(Host::Running, &[Host::Running, gone()]), "failed: rank 4 is gone");
        assert_eq!(status(Host::Running, &[Host::Succeeded]), "running");
        assert_eq!(status(gone(), &[Host::Running]), "failed: rank 0 has a launcher that is gone");
    }

    #[test]
    fn waiting_gives_the_first_reason() {
        let hosts =
            [(Host::Waiting(None), None), (Host::Waiting(Some("has no node".into())), None)];
        check(&hosts, 0, "waiting: rank 1 has no node");
    }
}
