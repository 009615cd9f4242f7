//! The scheduler, which decides when each task of the DAG starts. A [`Launcher`] starts the tasks.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Stop;

/// The delay before the first retry. The delay doubles with each further retry.
pub const FIRST_PAUSE: Duration = Duration::from_secs(1);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How often to poll a launcher that had no capacity.
const ROOM_INTERVAL: Duration = Duration::from_millis(250);

/// A task as a node of the DAG.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// The indices of the tasks that must succeed first.
    pub needs: Vec<usize>,
    pub retries: u32,
}

/// Starts tasks. Each running task has a thread of its own.
pub trait Launcher: Sync {
    /// Runs a task once, and returns whether it succeeded. `number` counts the attempts from 1.
    fn attempt(&self, task: usize, number: u32) -> bool;

    /// Whether another task may start while `running` tasks are running. `running` is at least 1.
    fn has_room(&self, running: usize) -> bool;

    /// Announces that a task will be tried again after `pause`.
    fn retrying(&self, task: usize, pause: Duration);
}

/// Runs every task whose dependencies succeed, and returns whether all tasks succeeded.
///
/// A failure blocks only the tasks that depend on the failed task, so which tasks run does not
/// depend on timing. Once `stop` is requested, no task starts; `launcher` must stop the running
/// tasks.
pub fn run(nodes: &[Node], launcher: &dyn Launcher, stop: &Stop) -> bool {
    let mut waits_for: Vec<usize> = nodes.iter().map(|node| node.needs.len()).collect();
    let mut dependants = vec![Vec::new(); nodes.len()];
    for (task, node) in nodes.iter().enumerate() {
        node.needs.iter().for_each(|&need| dependants[need].push(task));
    }
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&i| waits_for[i] == 0).collect();
    let (ended, ends) = mpsc::channel();
    let (mut running, mut successes) = (0, 0);
    std::thread::scope(|scope| {
        loop {
            while let Some(&task) = ready.first()
                && stop.reason().is_none()
                && (running == 0 || launcher.has_room(running))
            {
                ready.remove(&task);
                running += 1;
                let ended = ended.clone();
                scope.spawn(move || {
                    let attempts = || attempts(task, nodes[task].retries, launcher, stop);
                    ended.send((task, catch_unwind(AssertUnwindSafe(attempts)).unwrap_or(false)))
                });
            }
            if running == 0 {
                return successes == nodes.len();
            }
            let Ok((task, succeeded)) = ends.recv_timeout(ROOM_INTERVAL) else { continue };
            running -= 1;
            if succeeded {
                successes += 1;
                for &dependant in &dependants[task] {
                    waits_for[dependant] -= 1;
                    ready.extend((waits_for[dependant] == 0).then_some(dependant));
                }
            }
        }
    })
}

fn attempts(task: usize, retries: u32, launcher: &dyn Launcher, stop: &Stop) -> bool {
    let mut number = 1;
    while !launcher.attempt(task, number) {
        if number > retries || stop.reason().is_some() {
            return false;
        }
        launcher.retrying(task, pause_after(number));
        stop.sleep(pause_after(number));
        if stop.reason().is_some() {
            return false;
        }
        number += 1;
    }
    true
}

/// The pause that follows the failed attempt `number`, counting from 1.
pub fn pause_after(number: u32) -> Duration {
    LONGEST_PAUSE.min(FIRST_PAUSE.saturating_mul(2u32.saturating_pow(number - 1)))
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::Reason;

    /// Runs one task at a time, so that the order is fixed.
    struct Scripted<F>(F, Mutex<Vec<(usize, u32)>>);

    impl<F: Fn(usize, u32) -> bool + Sync> Launcher for Scripted<F> {
        fn attempt(&self, task: usize, number: u32) -> bool {
            self.1.lock().unwrap().push((task, number));
            self.0(task, number)
        }

        fn has_room(&self, _running: usize) -> bool {
            false
        }

        fn retrying(&self, _task: usize, _pause: Duration) {}
    }

    fn diamond(
        retries: u32,
        stop: &Stop,
        script: impl Fn(usize, u32) -> bool + Sync,
    ) -> (bool, Vec<(usize, u32)>) {
        let nodes = [vec![], vec![0], vec![0], vec![1, 2]].map(|needs| Node { needs, retries });
        let launcher = Scripted(script, Mutex::default());
        (run(&nodes, &launcher, stop), launcher.1.into_inner().unwrap())
    }

    #[test]
    fn a_failure_holds_back_only_its_dependants() {
        let outcome = diamond(0, &Stop::default(), |task, _| task != 1);
        assert_eq!(outcome, (false, vec![(0, 1), (1, 1), (2, 1)]));
    }

    #[test]
    fn a_retry_that_succeeds_lets_the_run_go_on() {
        let outcome = diamond(1, &Stop::default(), |task, number| task != 2 || number == 2);
        assert_eq!(outcome, (true, vec![(0, 1), (1, 1), (2, 1), (2, 2), (3, 1)]));
    }

    #[test]
    fn nothing_starts_or_is_retried_after_a_stop() {
        let stop = Stop::default();
        let outcome = diamond(5, &stop, |task, _| {
            (task == 1).then(|| stop.request(Reason::Cancelled)).is_none()
        });
        assert_eq!(outcome, (false, vec![(0, 1), (1, 1)]));
    }
}
