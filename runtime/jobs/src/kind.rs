//! The kinds of job, by name. What each one is on a cluster is `kale-cluster`'s business.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $key:literal, $title:literal;)*) => {
        /// What runs a job's workers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$doc])* #[serde(rename = $key)] $kind,)*
        }

        const NAMES: &[(Kind, &str, &str)] = &[$((Kind::$kind, $key, $title)),*];
    };
}

kinds! {
    /// Processes on the machine of the step.
    Local = "local", "local job";
    /// A TFJob of Kubeflow's Training Operator.
    TfJob = "tfjob", "TFJob";
    /// A PyTorchJob of Kubeflow's Training Operator.
    PyTorchJob = "pytorchjob", "PyTorchJob";
    /// An MPIJob of mpi-operator or, where the cluster has that one instead, [`Kind::MpiJobV1`].
    MpiJob = "mpijob", "MPIJob";
    /// An MPIJob of Kubeflow's Training Operator.
    MpiJobV1 = "mpijob-v1", "MPIJob (v1)";
    /// A TrainJob of Kubeflow Trainer.
    TrainJob = "trainjob", "TrainJob";
    /// An Indexed Job, which every Kubernetes has.
    Indexed = "indexed", "Indexed Job";
}

impl Kind {
    /// Its name in settings and in JSON, such as `tfjob`.
    pub fn key(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// Whether it is one of the two versions of the MPIJob.
    #[doc(hidden)]
    pub fn is_mpi(self) -> bool {
        matches!(self, Kind::MpiJob | Kind::MpiJobV1)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].2)
    }
}

/// Reads the key of a kind that a cluster can have. The error lists those.
impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Kind, &'static str> {
        static KEYS: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
            format!("one of {}", Vec::from_iter(NAMES[1..].iter().map(|it| it.1)).join(", "))
        });
        let found = NAMES[1..].iter().find(|(_, key, _)| key.eq_ignore_ascii_case(text));
        found.map(|(kind, ..)| *kind).ok_or_else(|| KEYS.as_str())
    }
}
