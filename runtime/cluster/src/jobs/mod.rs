//! The backend that runs a job's workers as pods, one in each.

mod kinds;
mod listing;
mod object;
mod owner;
mod template;
mod watch;

use std::env;
use std::sync::{LazyLock, OnceLock};

use k8s_openapi::api::core::v1::Pod;
use kale_core::context::STORE_VARIABLE;
use kale_jobs::backend::{Backend, Place, RUN_ENDED, Record, Seat, Watch};
use kale_jobs::{Error, Kind, Result};
use kube::{Api, Client, Config};
use tokio::runtime::{Builder, Runtime};

pub use self::listing::Listed;
use self::object::Object;
use self::owner::Owner;
use self::watch::Follower;
use crate::api::{explain, retry};
use crate::pods::Patience;

/// The variable that holds the `job_kind` setting.
pub const JOB_KIND_VARIABLE: &str = "KALE_JOB_KIND";
/// The variable that names the workers' image, where it is not their step's.
pub const WORKER_IMAGE_VARIABLE: &str = "KALE_WORKER_IMAGE";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("kale-cluster").enable_all();
    builder.build().expect("a thread can be started")
});

/// Waits on a thread of its own, because the calling cell may be inside another runtime.
fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> T {
    let done = std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(work)).join());
    done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Turns the error of a call into the user's words.
fn cannot(action: impl AsRef<str>) -> impl FnOnce(kube::Error) -> Error {
    move |error| Error::new(explain(&error, action.as_ref()))
}

/// A cluster on which jobs run. Its methods block, inside an async runtime or outside.
pub struct Cluster {
    /// `None` stands for the identity of this process's pod.
    config: Option<Config>,
    client: OnceLock<Client>,
    /// The pod that this process runs in. Only a pod can start a job.
    pod: Option<String>,
    patience: Patience,
}

impl Cluster {
    /// A cluster as seen from outside, where jobs can be followed and deleted.
    pub fn new(config: Config) -> Cluster {
        let patience = Patience::from_env();
        Cluster { config: Some(config), client: OnceLock::new(), pod: None, patience }
    }

    pub(crate) fn of_pod(pod: String) -> Cluster {
        let patience = Patience::from_env();
        Cluster { config: None, client: OnceLock::new(), pod: Some(pod), patience }
    }

    /// Connects on first use, since most steps and all workers' processes never need to.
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
        let client = block_on(async {
            // rustls panics if a notebook's crates bring a second provider and none is chosen.
            #[allow(deprecated, reason = "the other provider would need CMake to cross-build")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            Client::try_from(config).map_err(cannot("connect to the cluster"))
        })?;
        Ok(self.client.get_or_init(|| client))
    }

    fn object(&self, job: &Record) -> Result<Object> {
        Object::at(self.client()?, &job.place)
    }

    async fn own_pod(&self, client: &Client) -> Result<Pod> {
        let name = self.pod.as_ref().ok_or_else(|| Error::new("only a pod can start workers"))?;
        let pods = Api::<Pod>::default_namespaced(client.clone());
        retry(|| pods.get(name)).await.map_err(cannot("read the pod of this step"))
    }
}

impl Backend for Cluster {
    fn place(&self, name: &str, unique: &str, compute: &kale_jobs::Compute) -> Result<Place> {
        let (kind, workers) = (compute.kind, compute.pods());
        if env::var_os(STORE_VARIABLE).is_none_or(|store| store.is_empty()) {
            return Err(Error::new(
                "workers on a cluster need a store, and the pipeline was compiled without one; \
                 set `store` to pvc://CLAIM or s3://BUCKET, or run `kale-rs init`",
            ));
        }
        let client = self.client()?;
        let setting = env::var(JOB_KIND_VARIABLE).ok();
        let asked = kind.map_or_else(|| kinds::parse(setting.as_deref()), |kind| Ok(Some(kind)))?;
        let kind = match asked {
            Some(Kind::Indexed) => Kind::Indexed,
            _ => kinds::choose(asked, block_on(kinds::has_tfjobs(client))?)?,
        };
        if (asked, kind) == (None, Kind::Indexed) {
            eprintln!("note: this cluster has no TFJobs, so job `{name}` is an Indexed Job");
        }
        let address = format!("{}/{}", client.default_namespace(), object::name(name, unique));
        Ok(Place::new(kind, address, workers))
    }

    fn start(&self, job: &Record) -> Result<()> {
        let (client, object) = (self.client()?, self.object(job)?);
        block_on(async {
            let step = self.own_pod(client).await?;
            let owner = Owner::of(client, &step).await?;
            let template = template::workers(&step, job, &object, owner.as_ref())?;
            object.create(job, template, owner.as_ref()).await
        })
    }

    fn watch(&self, job: &Record, logs: bool) -> Result<Box<dyn Watch>> {
        Ok(Box::new(Follower::new(self.object(job)?, logs, self.patience)))
    }

    fn log(&self, job: &Record, host: usize) -> Result<Vec<String>> {
        block_on(self.object(job)?.log(host))
    }

    fn remove(&self, job: &Record) -> Result<()> {
        block_on(self.object(job)?.delete(true))
    }

    fn seat(&self, job: &Record) -> Result<Seat> {
        kinds::seat(&job.place, |name| env::var(name).ok())
    }

    fn await_stop(&self, _: &Record) -> String {
        let (client, owner) = (self.client(), Owner::of_this_worker());
        block_on(async {
            match (client, owner) {
                (Ok(client), Some(owner)) => owner.await_end(client).await,
                _ => std::future::pending().await,
            }
        });
        RUN_ENDED.into()
    }

    fn leave(&self, job: &Record, stopped: bool) {
        // If this fails, the job's time to live removes it.
        if let (true, Ok(object)) = (stopped, self.object(job)) {
            let _ = block_on(object.delete(false));
        }
    }
}
