//! A store on a claim, which this machine reaches only through a pod that mounts it.

use std::io::{self, Write};
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kale_agent::store::MODE;
use kale_cluster::api::{explain, once};
use kale_cluster::helper::{self, Until};
use kale_cluster::pod_builder::typed;
use kale_cluster::pods::StartTimeouts;
use kale_core::context::STORE_VARIABLE;
use kale_plan::names;
use kale_pod::conventions::{AGENT, CONTAINER};
use kube::api::AttachParams;
use kube::{Api, Client, ResourceExt};
use tokio::io::{AsyncBufRead, AsyncReadExt, BufReader};
use tokio::time::timeout;

use super::prepare::base_target;
use super::{ClusterFacts, claims};
use crate::engine::Notify;
use crate::manifest::{STORE_MOUNT, Target};
use crate::record::Record;
use crate::settings::Settings;
use crate::{Error, Result, agent, connect, image};

/// The number of attempts for a transfer that makes no progress.
const ATTEMPTS: u32 = 3;
/// The idle timeout after which a transfer is resumed, since a connection can drop with no error.
const SILENCE: Duration = Duration::from_secs(120);
const BUFFER: usize = 1 << 20;

pub(crate) struct Volume {
    client: Client,
    claim: String,
    target: Target,
    start_timeouts: StartTimeouts,
}

/// A running pod that mounts the claim. Each request executes a command in that pod.
pub(crate) struct Reader {
    pods: Api<Pod>,
    pod: String,
}

impl Volume {
    /// Connects to `claim`. Helper pods use the namespace in `settings`, and the image of `run` or
    /// else a new image that holds only the agent.
    pub async fn connect(
        claim: &str,
        run: &Record,
        settings: &Settings,
        notify: Notify<'_>,
    ) -> Result<Volume> {
        let client = connect::kubernetes(settings).await?;
        let facts = ClusterFacts::of_nodes(&client, settings).await;
        // A record is untrusted input, so its image must come from the configured registry.
        let host = settings.required_registry()?.host();
        let own =
            run.image.clone().filter(|it| run.has_agent && it.split('/').next() == Some(host));
        let image = match own {
            Some(image) => image,
            None => {
                let agent = agent::obtain(facts.architecture, notify)?;
                let name = names::label(&run.pipeline, "notebook", 40);
                let image = image::Image::new(&name, facts.architecture).file(AGENT, agent);
                image.push(&image::registry_of(settings).await?).await?.reference
            }
        };
        let mut target = Target { image, ..base_target(settings) };
        facts.complete(&mut target);
        target.colocation = claims::where_attached(&client, claim).await;
        Ok(Volume {
            client,
            claim: claim.into(),
            target,
            start_timeouts: settings.start_timeouts(),
        })
    }

    /// Whether the claim is known to have been deleted.
    pub async fn is_gone(&self) -> bool {
        let claims = Api::<PersistentVolumeClaim>::default_namespaced(self.client.clone());
        matches!(once(claims.get_metadata_opt(&self.claim)).await, Ok(None))
    }

    /// Lets `work` read any number of blobs, through one pod.
    pub async fn read<T>(&self, work: impl AsyncFnOnce(Reader) -> Result<T>) -> Result<T> {
        let pods = Api::default_namespaced(self.client.clone());
        self.run(&[MODE, "wait"], Until::Running, async |pod| {
            work(Reader { pods, pod: pod.name_any() }).await
        })
        .await
    }

    pub async fn remove(&self, runs: &[String]) -> Result<()> {
        let args =
            Vec::from_iter([MODE, "remove"].into_iter().chain(runs.iter().map(String::as_str)));
        self.run(&args, Until::Succeeded, async |_| Ok(())).await
    }

    async fn run<T>(
        &self,
        args: &[&str],
        until: Until,
        work: impl AsyncFnOnce(Pod) -> Result<T>,
    ) -> Result<T> {
        let mut pod = self.target.helper_pod(args);
        pod.variable(STORE_VARIABLE, STORE_MOUNT);
        pod.claim("store", &self.claim);
        pod.mount("store", STORE_MOUNT);
        if let Some(colocation) = &self.target.colocation {
            pod.spec.affinity = Some(typed(colocation.affinity()));
            pod.tolerate(colocation.tolerations());
        }
        let outcome = match self.is_gone().await {
            true => Err(kale_jobs::Error::new("it has been deleted")),
            false => helper::run(&self.client, pod, self.start_timeouts, until, work).await,
        };
        outcome.map_err(|why| Error::new(format!("the claim {} cannot be used: {why}", self.claim)))
    }
}

impl Reader {
    /// Streams a blob to `out`, and resumes the transfer if the connection breaks.
    pub async fn copy(&self, key: &str, out: &mut dyn Write) -> Result<()> {
        let (mut offset, mut failures) = (0, 0);
        loop {
            let start = offset;
            let write = |bytes: &[u8]| out.write_all(bytes).map(|()| offset += bytes.len());
            let args = ["read", key, &start.to_string()];
            match self.execute(&args, async |input| receive(input, write).await).await {
                Ok(()) => return Ok(()),
                _ if offset > start => failures = 0,
                Err(error) if failures + 1 == ATTEMPTS => return Err(error),
                _ => failures += 1,
            }
        }
    }

    /// The keys of the blobs below `prefix`.
    pub async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let mut text = String::new();
        self.execute(&["list", prefix], async |input| input.read_to_string(&mut text).await)
            .await?;
        Ok(text.lines().map(String::from).collect())
    }

    async fn execute<T>(
        &self,
        args: &[&str],
        read: impl AsyncFnOnce(&mut (dyn AsyncBufRead + Unpin)) -> io::Result<T>,
    ) -> Result<T> {
        let command = [AGENT, MODE].into_iter().chain(args.iter().copied());
        let params = AttachParams::default().container(CONTAINER).max_stdout_buf_size(BUFFER);
        let params = params.max_stderr_buf_size(BUFFER);
        let mut process =
            once(self.pods.exec(&self.pod, command, &params)).await.map_err(|error| {
                let why = explain(&error, "run a command in the pod that reads it");
                Error::new(format!("{why}; that takes the verbs `create` and `get` on `pods/exec`"))
            })?;
        let (stdout, status) = process.stdout().zip(process.take_status()).expect("both are new");
        let mut stdout = BufReader::with_capacity(BUFFER, stdout);
        let answer = match read(&mut stdout).await {
            // The process has ended early, and its own error gives the cause.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
            answer => Some(answer.map_err(Error::new)?),
        };
        let status = timeout(SILENCE, status).await.ok().flatten();
        if let Some(answer) = answer
            && status.as_ref().is_some_and(|it| it.status.as_deref() == Some("Success"))
        {
            return Ok(answer);
        }
        let (mut stderr, mut said) = (process.stderr().expect("it is new"), String::new());
        let _ = timeout(Duration::from_secs(5), stderr.read_to_string(&mut said)).await;
        let why = Some(said.trim().trim_start_matches("error: ").to_owned())
            .filter(|said| !said.is_empty());
        let why = why.or(status.and_then(|it| it.message));
        Err(Error::new(why.unwrap_or_else(|| "the connection to its pod has broken".into())))
    }
}

/// Reads the output of `store read`. An output that ends before the blob does is an error.
async fn receive(
    input: &mut (dyn AsyncBufRead + Unpin),
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        let mut chunk = vec![0; timeout(SILENCE, input.read_u32()).await?? as usize];
        if timeout(SILENCE, input.read_exact(&mut chunk)).await?? == 0 {
            return Ok(());
        }
        write(&chunk)?;
    }
}

#[cfg(test)]
mod tests {
    use kale_core::storage::{Directory, Storage};

    use super::*;

    async fn received(mut sent: &[u8]) -> (Option<()>, Vec<u8>) {
        let mut bytes = Vec::new();
        (receive(&mut sent, |chunk| bytes.write_all(chunk)).await.ok(), bytes)
    }

    #[tokio::test]
    async fn a_stream_that_breaks_off_is_never_taken_for_the_whole_blob() {
        let folder = tempfile::tempdir().unwrap();
        let store = Directory::new(folder.path()).unwrap();
        let (blob, mut sent) = (Vec::from_iter((0..3_000_000).map(|n| n as u8)), Vec::new());
        store.write_bytes("a", &blob).unwrap();
        kale_agent::store::send(&store, "a", 7, &mut sent).unwrap();
        assert!(received(&sent).await == (Some(()), blob[7..].into()));
        for end in [sent.len() - 1, sent.len() - 4, sent.len() / 2, 3] {
            let (outcome, bytes) = received(&sent[..end]).await;
            assert!(outcome.is_none() && blob[7..].starts_with(&bytes), "{end}");
        }
    }
}
