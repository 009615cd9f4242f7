//! The one suite that every kind of job passes.

use std::process::Command;

use crate::cluster::{repository, state};
use crate::support::is_full;

/// The names of a job kind.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    /// The name in the settings.
    pub key: &'static str,
    /// The resource name for kubectl.
    pub resource: &'static str,
}

pub const TFJOB: Kind = Kind { key: "tfjob", resource: "tfjobs" };
pub const PYTORCHJOB: Kind = Kind { key: "pytorchjob", resource: "pytorchjobs" };
pub const TRAINJOB: Kind = Kind { key: "trainjob", resource: "trainjobs" };
pub const MPIJOB: Kind = Kind { key: "mpijob", resource: "mpijobs" };
pub const MPIJOB_V1: Kind = Kind { key: "mpijob-v1", resource: "mpijobs" };
pub const INDEXED: Kind = Kind { key: "indexed", resource: "jobs" };

impl Kind {
    pub fn is_mpi(self) -> bool {
        self.resource == "mpijobs"
    }

    /// Makes the cluster serve this kind. The cluster has only one MPIJob version at a time.
    pub fn serve(self) {
        if self.is_mpi() {
            cluster_script(&["mpi", if self == MPIJOB { "v2beta1" } else { "v1" }]);
        }
    }
}

pub fn cluster_script(args: &[&str]) {
    let lock = std::fs::File::create(state().join("script.lock")).unwrap();
    lock.lock().unwrap();
    let script = repository().join("tests/cluster/cluster.sh");
    assert!(Command::new(script).args(args).status().unwrap().success());
}

/// Runs `test` if `kind` is in `in_ci`, or if the full suite is running.
fn run(name: &str, test: fn(Kind), kind: Kind, in_ci: &[Kind]) {
    if in_ci.contains(&kind) || is_full(&format!("`{name}` with the kind {}", kind.key)) {
        kind.serve();
        test(kind);
    }
}

macro_rules! tests {
    ($kind:ident $attributes:tt $($file:ident::$test:ident: $in_ci:expr,)*) => {
        $(tests!(@one $kind $attributes $file $test $in_ci);)*
    };
    (@one $kind:ident [$($attribute:meta)?] $file:ident $test:ident $in_ci:expr) => {
        #[test]
        $(#[$attribute])?
        fn $test() {
            run(stringify!($test), crate::jobs::$file::$test, $kind, &$in_ci);
        }
    };
}

macro_rules! suite {
    ($module:ident, $kind:ident $(, $attribute:meta)?) => {
        mod $module {
            use super::*;

            tests! { $kind [$($attribute)?]
                life::a_job_is_started_followed_and_deleted: [$kind],
                life::a_job_that_is_deleted_by_command_fails_its_run: [TFJOB],
                life::a_cell_starts_a_ready_made_image: [],
                faults::a_worker_panics: [TFJOB],
                faults::a_worker_runs_out_of_memory: [],
                faults::a_worker_is_evicted: [TFJOB],
                faults::the_workers_image_cannot_be_pulled: [],
                faults::no_node_has_room_for_a_worker: [],
                faults::the_permission_to_create_the_job_is_missing: [],
                faults::watches_expire_and_log_streams_break: [TFJOB],
                faults::a_step_fails_between_the_start_and_the_deletion: [TFJOB],
                faults::a_step_is_retried_after_it_has_created_its_job: [TFJOB],
                faults::workers_stop_when_their_run_is_terminated_from_outside: [],
                shell::a_ready_made_image_runs_to_its_end: [PYTORCHJOB],
                shell::a_ready_made_image_fails: [],
                shell::a_queued_job_waits_with_its_reason: [INDEXED],
            }
        }
    };
}

suite!(tfjob, TFJOB);
suite!(pytorchjob, PYTORCHJOB);
suite!(trainjob, TRAINJOB);
suite!(mpijob, MPIJOB);
suite!(mpijob_v1, MPIJOB_V1, ignore = "it takes the MPIJob of v2beta1 away from every other test");
suite!(indexed, INDEXED);
