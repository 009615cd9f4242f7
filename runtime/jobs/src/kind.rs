//! The names of the job kinds. `kale-cluster` defines the Kubernetes objects of each kind.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Invokes the macro `$then` with the cluster job kinds, each with its key and its title, in order
/// of preference for a job that names no kind. `kale-cluster` generates its drivers from this list.
#[doc(hidden)]
#[macro_export]
macro_rules! cluster_kinds {
    ($then:ident) => {
        $then! {
            /// A TFJob of Kubeflow's Training Operator.
            TfJob = "tfjob", "TFJob";
            /// A PyTorchJob of Kubeflow's Training Operator.
            PyTorchJob = "pytorchjob", "PyTorchJob";
            /// A TrainJob of Kubeflow Trainer.
            TrainJob = "trainjob", "TrainJob";
            /// An MPIJob of mpi-operator, or [`Kind::MpiJobV1`] if the cluster has only that
            /// version.
            MpiJob = "mpijob", "MPIJob";
            /// An MPIJob of Kubeflow's Training Operator.
            MpiJobV1 = "mpijob-v1", "MPIJob (v1)";
            /// An Indexed Job, which every Kubernetes cluster supports.
            Indexed = "indexed", "Indexed Job";
        }
    };
}

macro_rules! one_of {
    ($first:literal $($other:literal)*) => {
        concat!("one of ", $first $(, ", ", $other)*)
    };
}

macro_rules! define {
    ($($(#[$doc:meta])* $kind:ident = $key:literal, $title:literal;)*) => {
        /// What runs a job's workers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Kind {
            /// Processes on the machine of the step.
            #[serde(rename = "local")]
            Local,
            $($(#[$doc])* #[serde(rename = $key)] $kind,)*
        }

        impl Kind {
            const ON_CLUSTERS: &[Kind] = &[$(Kind::$kind),*];
            /// The keys that a user may choose from, as a phrase for messages.
            #[doc(hidden)]
            pub const CHOICES: &str = one_of!($($key)*);

            /// The kind's name in settings and in JSON, such as `tfjob`.
            pub fn key(self) -> &'static str {
                match self {
                    Kind::Local => "local",
                    $(Kind::$kind => $key,)*
                }
            }
        }

        impl fmt::Display for Kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    Kind::Local => "local job",
                    $(Kind::$kind => $title,)*
                })
            }
        }
    };
}

cluster_kinds!(define);

impl Kind {
    /// Whether the kind is one of the two versions of MPIJob.
    #[doc(hidden)]
    pub fn is_mpi(self) -> bool {
        matches!(self, Kind::MpiJob | Kind::MpiJobV1)
    }
}

/// Parses the key of a cluster job kind. The error lists the valid keys.
impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Kind, &'static str> {
        let found = Kind::ON_CLUSTERS.iter().find(|kind| kind.key().eq_ignore_ascii_case(text));
        found.copied().ok_or(Kind::CHOICES)
    }
}
