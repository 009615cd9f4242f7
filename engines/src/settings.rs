//! Settings, in order of precedence: flags, then `KALE_*` variables, then `kale.toml`, then the
//! defaults of the pod that the command runs in.
//!
//! The key `registry_ca` is the flag `--registry-ca` and the variable `KALE_REGISTRY_CA`.

mod cloud;
mod kfp;
pub(crate) mod kfp_bucket;
mod mlflow;
mod own_pod;
mod profiles;
mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub use cloud::CloudBucket;
use kale_cluster::pods::StartTimeouts;
pub use kale_jobs::{Compute, Kind as JobKind, Profiles};
use kale_plan::Plan;
use kale_plan::gpu::Capability;
pub use kfp::{Kfp, KfpLogin};
pub use mlflow::Mlflow;
pub use own_pod::OwnPod;
pub use profiles::Amounts;
use sources::{Environment, Sources};
pub use values::{Architecture, S3, S3_CA_FILE, Store, image, object_name};

use crate::{Error, Result};

/// The name of the settings file, looked for in the notebook's directory and its ancestors.
pub const FILE_NAME: &str = "kale.toml";

/// Every key, with its line of help.
pub const KEYS: &[(&str, &str)] = &[
    ("context", "The kubeconfig context"),
    ("namespace", "The namespace of runs and jobs"),
    ("service_account", "The service account of steps and workers"),
    ("architecture", "The nodes' processors: amd64 or arm64"),
    ("job_kind", "What a job is on a cluster, such as tfjob, trainjob or indexed"),
    ("mpi_image", "The base image, with Open MPI, of an MPIJob's pods"),
    ("cuda_build", "Whether to make a CUDA build, whatever the notebook asks for: true or false"),
    ("cuda_capability", "The compute capability of the cluster's GPUs, such as 9.0"),
    ("cuda_image", "The base image, with the CUDA runtime, of pods that use a GPU"),
    ("launcher", "What starts the workers of a local run, such as mpirun, srun or torchrun"),
    ("start_timeout", "How many seconds to wait for a pod that cannot start"),
    ("registry", "Where images are pushed, such as registry.example/team"),
    ("registry_plain_http", "Whether the registry is reached without TLS: true or false"),
    ("registry_ca", "A PEM file with the CA that signed the registry's certificate"),
    ("pod_image", "With no registry: the image, with a shell, in which pods unpack the program"),
    ("pull_secrets", "The secrets with which pods pull images"),
    ("store", "Where values are kept: a directory, pvc://CLAIM, or an s3://, gs:// or az:// URL"),
    ("files", "Files and folders beside the notebook to send, beyond those that its code names"),
    ("s3_endpoint", "The S3 server's URL, where it is not Amazon's"),
    ("s3_pod_endpoint", "The S3 server's URL as pods reach it, where that differs"),
    ("s3_region", "The bucket's region"),
    ("s3_ca", "A PEM file with the CA that signed the S3 server's certificate"),
    ("s3_secret", "The secret that holds the S3 keys"),
    ("s3_secret_keys", "The names, in that secret, of the access key id and of the secret key"),
    ("s3_machine_credentials", "Whether to use the pod's or machine's AWS role: true or false"),
    ("gcs_endpoint", "The URL of Google Cloud Storage, where it is not the public one"),
    ("gcs_secret", "The secret that holds a Google service account's key"),
    ("gcs_secret_key", "The name of that key in the secret"),
    ("gcs_machine_credentials", "Whether to use the pod's or your Google identity: true or false"),
    ("azure_account", "The Azure storage account"),
    ("azure_endpoint", "That account's URL, where it is not in the public cloud"),
    ("azure_secret", "The secret that holds that account's key"),
    ("azure_secret_key", "The name of that key in the secret"),
    ("azure_machine_credentials", "Whether to use the pod's or your Azure identity: true or false"),
    ("kfp_host", "The URL of Kubeflow Pipelines"),
    ("kfp_ca", "A PEM file with the CA that signed the certificate of Kubeflow Pipelines"),
    ("mlflow_uri", "The URL of the MLflow server that runs are logged to, or off"),
    ("mlflow_pod_uri", "The MLflow server's URL as pods reach it, where that differs"),
    ("mlflow_ca", "A PEM file with the CA that signed the MLflow server's certificate"),
    ("mlflow_secret", "The secret that holds the pods' credentials for MLflow"),
    ("mlflow_secret_keys", "The names, in that secret, of a token, or of a user and a password"),
];

/// The [`KEYS`] that take several values.
pub(crate) const LIST_KEYS: [&str; 4] =
    ["pull_secrets", "files", "s3_secret_keys", "mlflow_secret_keys"];

/// The error for a wrong key or value. `place` is the flag, the variable, or the file and line.
fn invalid(place: impl Display, cause: String) -> Error {
    Error::new(format!("{place}: {cause}"))
}

/// The error for a command that needs one of the [`KEYS`], which nothing sets.
pub(crate) fn missing(key: &str) -> Error {
    let (variable, flag) = (sources::variable(key), sources::flag(key));
    Error::new(format!(
        "no {key} is set: run `kale-rs init`, or give `{key}` in {FILE_NAME}, {variable} or {flag}"
    ))
}

/// The validated values of the [`KEYS`]. `None` leaves the choice to the kubeconfig or to the cluster.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The `kale.toml` that was read.
    pub file: Option<PathBuf>,
    pub context: Option<String>,
    /// The namespace. Inside a pod, the default is that pod's namespace.
    pub namespace: Option<String>,
    /// Set if this process runs in a pod, as in a Kubeflow notebook, and has no kubeconfig.
    pub own_pod: Option<OwnPod>,
    pub service_account: Option<String>,
    pub architecture: Option<Architecture>,
    pub job_kind: Option<JobKind>,
    pub mpi_image: Option<String>,
    /// Whether to make a CUDA build. By default the notebook decides.
    pub cuda_build: Option<bool>,
    pub cuda_capability: Option<Capability>,
    pub cuda_image: Option<String>,
    pub launcher: Option<String>,
    pub profiles: Profiles,
    pub start_timeout: Option<u64>,
    pub registry: Option<Registry>,
    pub pod_image: Option<PodImage>,
    pub pull_secrets: Vec<String>,
    pub store: Option<Store>,
    pub files: Vec<String>,
    pub kfp: Kfp,
    pub mlflow: Option<Mlflow>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registry {
    /// A host and an optional path. A pipeline's image is `PREFIX/NAME`.
    pub prefix: String,
    pub plain_http: bool,
    /// A CA to trust in addition to the system's.
    pub ca: Option<PathBuf>,
    /// The credentials to use if this machine has none.
    pub pull_secrets: crate::image::PullSecrets,
}

/// The image that pods start from if there is no registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodImage {
    pub name: String,
    /// What identifies the image's content, if that is known.
    pub id: Option<String>,
}

impl Registry {
    /// The host, with its port if it has one.
    pub fn host(&self) -> &str {
        self.prefix.split_once('/').map_or(&self.prefix, |(host, _)| host)
    }
}

impl Settings {
    /// Reads the settings of the notebooks in `folder`, and contacts no cluster. `flags` pairs
    /// [`KEYS`] with values.
    pub fn load(folder: &Path, flags: &[(&str, String)]) -> Result<Self> {
        Self::load_in(folder, flags, &[], &Environment::of_this_process())
    }

    fn load_in(
        folder: &Path,
        flags: &[(&str, String)],
        defaults: &[(&str, String)],
        environment: &Environment,
    ) -> Result<Self> {
        let sources = Sources::read(folder, flags, environment)?.with_defaults(defaults);
        let plain_http = sources.switch("registry_plain_http")?;
        let ca = sources.existing_file("registry_ca")?;
        let prefix = sources.parse("registry", values::registry)?;
        let own_pod = OwnPod::of(environment);
        let namespace = sources.parse("namespace", values::label)?;
        let namespace = namespace.or_else(|| Some(own_pod.as_ref()?.namespace.clone()));
        let at_home = own_pod.as_ref().filter(|own| Some(&own.namespace) == namespace.as_ref());
        let account = sources.parse("service_account", values::object_name)?;
        let architecture = sources.parse("architecture", str::parse)?;
        let pod_image = sources.parse("pod_image", values::image)?;
        Ok(Self {
            context: sources.parse("context", values::text)?,
            namespace,
            service_account: account.or_else(|| at_home?.account.clone()),
            architecture: architecture.or(own_pod.is_some().then_some(Architecture::HOST)),
            own_pod,
            job_kind: sources.parse("job_kind", str::parse)?,
            mpi_image: sources.parse("mpi_image", values::image)?,
            cuda_build: sources.parse("cuda_build", values::truth)?,
            cuda_capability: sources.parse("cuda_capability", str::parse)?,
            cuda_image: sources.parse("cuda_image", values::image)?,
            launcher: sources.parse("launcher", values::text)?,
            start_timeout: sources.parse("start_timeout", values::seconds)?,
            registry: prefix.map(|prefix| Registry {
                prefix,
                plain_http,
                ca,
                pull_secrets: <_>::default(),
            }),
            pod_image: pod_image.map(|name| PodImage { name, id: None }),
            pull_secrets: sources.list("pull_secrets", values::object_name)?,
            store: Store::read(&sources)?,
            files: sources.list("files", values::text)?,
            kfp: Kfp::read(&sources, environment)?,
            mlflow: Mlflow::read(&sources, environment)?,
            profiles: sources.profiles,
            file: sources.file,
        })
    }

    /// The variables that configure a local step's jobs. `tag` is the step's `compute:` profile.
    pub fn job_variables(&self, tag: Option<&str>) -> Vec<(&'static str, String)> {
        let launcher =
            self.launcher.clone().map(|words| (kale_jobs::local::LAUNCHER_VARIABLE, words));
        self.profiles.variables(tag).into_iter().chain(launcher).collect()
    }

    /// The profiles that a tag, the code or one of a run's `parameters` names.
    pub(crate) fn profiles_used_by(
        &self,
        plan: &Plan,
        parameters: &BTreeMap<String, String>,
    ) -> Vec<(&String, &Compute)> {
        let is_used = |name: &String| {
            let is_tagged =
                plan.tasks.iter().any(|task| task.options.compute.as_ref() == Some(name));
            let is_named = || {
                plan.hints.job_profiles.contains(name) || parameters.values().any(|it| it == name)
            };
            is_tagged || (plan.uses_jobs && is_named())
        };
        self.profiles.0.iter().filter(|(name, _)| is_used(name)).collect()
    }

    pub fn start_timeouts(&self) -> StartTimeouts {
        self.start_timeout.map_or_else(StartTimeouts::default, StartTimeouts::of)
    }

    pub fn required_registry(&self) -> Result<&Registry> {
        self.registry.as_ref().ok_or_else(|| missing("registry"))
    }

    pub fn required_store(&self) -> Result<&Store> {
        let error = || Error::new(format!("{}{}", missing("store"), self.why_no_defaults()));
        self.store.as_ref().ok_or_else(error)
    }

    pub fn required_kfp_host(&self) -> Result<&str> {
        self.kfp.host.as_deref().ok_or_else(|| missing("kfp_host"))
    }
}
