//! The backend that runs a job's workers in pods.

mod choice;
mod create;
mod job_template;
mod json;
mod kinds;
mod label;
mod listing;
mod names;
mod object;
mod owner;
mod queue;
mod ready_made;
mod security;
mod snapshot;
mod status;
mod template;
mod volumes;
mod watch;
mod workers;

use std::env;
use std::sync::{LazyLock, OnceLock};

use k8s_openapi::api::core::v1::Pod;
use kale_core::context::STORE_VARIABLE;
use kale_core::job::JOB_KIND_VARIABLE;
use kale_jobs::backend::{Backend, HostBackend, HostRank, Place, RUN_ENDED, Record, Watch};
use kale_jobs::{Compute, Error, Result};
use kale_pod::admission::Admission;
use kube::{Api, Client, Config};
use tokio::runtime::{Builder, Runtime};

pub use self::choice::{Chooser, served};
use self::kinds::Driver;
pub use self::kinds::MPI_IMAGE;
use self::label::Label;
pub use self::listing::Listed;
use self::object::Object;
use self::owner::Owner;
pub use self::queue::KUEUE_VERSIONS;
pub use self::ready_made::ReadyMade;
use self::watch::Follower;
pub use self::workers::{
    CUDA_WORKER_IMAGE_VARIABLE, MPI_WORKER_IMAGE_VARIABLE, WORKER_IMAGE_VARIABLE,
};
use crate::access::Subject;
use crate::api::{self, explain, retry};
use crate::pods::StartTimeouts;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("kale-cluster").enable_all();
    builder.build().expect("a thread can be started")
});

/// Blocks on a separate thread, because the caller may be inside another async runtime.
fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> T {
    let done = std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(work)).join());
    done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn cannot(action: impl AsRef<str>) -> impl FnOnce(kube::Error) -> Error {
    move |error| Error::new(explain(&error, action.as_ref()))
}

/// The [`Place`] of a job at `address`, with `workers` workers in `pods` pods.
fn place(driver: &dyn Driver, address: String, pods: usize, workers: usize) -> Place {
    let (kind, launcher) = (driver.facts().kind, driver.launcher(workers));
    match launcher.is_empty() {
        true => Place::new(kind, address, pods),
        false => Place { launcher, mpi_worker_pods: pods, ..Place::new(kind, address, 1) },
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A cluster on which jobs run. Its methods block, inside an async runtime or outside.
pub struct Cluster {
    /// `None` selects the in-cluster configuration of this process's pod.
    config: Option<Config>,
    client: OnceLock<Client>,
    /// The pod that this process runs in. Only a pod can start a job.
    pod: Option<String>,
    start_timeouts: StartTimeouts,
}

impl Cluster {
    pub fn new(config: Config) -> Cluster {
        let start_timeouts = StartTimeouts::from_env();
        Cluster { config: Some(config), client: OnceLock::new(), pod: None, start_timeouts }
    }

    pub fn with_start_timeouts(self, start_timeouts: StartTimeouts) -> Cluster {
        Cluster { start_timeouts, ..self }
    }

    /// The cluster of the pod that this process runs in, whose name is `pod`.
    pub fn of_pod(pod: String) -> Cluster {
        let start_timeouts = StartTimeouts::from_env();
        Cluster { config: None, client: OnceLock::new(), pod: Some(pod), start_timeouts }
    }

    /// Connects on first use, since most steps never need a connection.
    fn client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let config = self.config.clone().map_or_else(Config::incluster, Ok).map_err(|error| {
            Error::new(format!(
                "this pod cannot reach the Kubernetes API: {error}; \
                 its service account must have `automountServiceAccountToken` on"
            ))
        })?;
        let client = block_on(async { api::client(config) });
        let client = client.map_err(cannot("connect to the cluster"))?;
        Ok(self.client.get_or_init(|| client))
    }

    fn object(&self, job: &Record) -> Result<Object> {
        Object::at(self.client()?, &job.place, Some(Label::of_record(job).shape))
    }

    async fn own_pod(&self, client: &Client) -> Result<Pod> {
        let name = self.pod.as_ref().ok_or_else(|| Error::new("only a pod can start workers"))?;
        let pods = Api::<Pod>::default_namespaced(client.clone());
        retry(|| pods.get(name)).await.map_err(cannot("read the pod of this step"))
    }
}

impl Backend for Cluster {
    fn place(&self, name: &str, unique: &str, compute: &Compute) -> Result<Place> {
        if variable(STORE_VARIABLE).is_none() {
            return Err(Error::new(
                "workers on a cluster need a store, and the pipeline was compiled without one; \
                 set `store` to pvc://CLAIM or s3://BUCKET, or run `kale-rs init`",
            ));
        }
        let client = self.client()?;
        let setting = variable(JOB_KIND_VARIABLE).map(|text| {
            let error =
                |expected| Error::new(format!("{JOB_KIND_VARIABLE} is `{text}`, not {expected}"));
            text.parse().map_err(error)
        });
        let kind = compute.kind.map(Ok).or(setting).transpose()?;
        let chooser = Chooser {
            client,
            creator: Subject::Caller,
            has_mpi: compute.image.is_none() && variable(MPI_WORKER_IMAGE_VARIABLE).is_some(),
            is_restricted: Admission::from_env().is_restricted,
        };
        let kind = block_on(chooser.announce(name, &Compute { kind, ..compute.clone() }))?;
        let driver = kinds::driver(kind)?;
        let address =
            format!("{}/{}", client.default_namespace(), names::unique_name(name, unique));
        Ok(place(driver, address, compute.pods(), compute.workers()))
    }

    fn start(&self, job: &Record) -> Result<()> {
        let (client, object) = (self.client()?, self.object(job)?);
        block_on(async {
            let step = self.own_pod(client).await?;
            let owner = Owner::of(client, &step).await?;
            let job_template = workers::job_template(&step, job, &object, owner.as_ref())?;
            object.create(job_template, &Label::of_record(job), owner.as_ref()).await
        })
    }

    fn watch(&self, job: &Record, logs: bool) -> Result<Box<dyn Watch>> {
        Ok(Box::new(Follower::new(self.object(job)?, logs, self.start_timeouts)))
    }

    fn log(&self, job: &Record, host: usize) -> Result<Vec<String>> {
        let object = self.object(job)?;
        let pods = block_on(object.pods())?;
        let pod = object.pod_of(&object.members[host], &pods.items);
        pod.map_or(Ok(Vec::new()), |pod| block_on(object.log(pod)))
    }

    fn remove(&self, job: &Record) -> Result<()> {
        block_on(self.object(job)?.delete(true))
    }
}

impl HostBackend for Cluster {
    fn host_rank(&self, job: &Record) -> Result<HostRank> {
        kinds::host_rank(&job.place, &variable)
    }

    fn await_stop(&self, _: &Record) -> String {
        let (client, json) = (self.client(), variable(owner::VARIABLE).unwrap_or_default());
        block_on(async {
            match (client, serde_json::from_str::<Owner>(&json).ok()) {
                (Ok(client), Some(owner)) => owner.await_end(client).await,
                _ => std::future::pending().await,
            }
        });
        RUN_ENDED.into()
    }

    fn leave(&self, job: &Record, stopped: bool) {
        // If the deletion fails, the job's TTL removes the job.
        if let (true, Ok(object)) = (stopped, self.object(job)) {
            let _ = block_on(object.delete(false));
        }
    }
}
