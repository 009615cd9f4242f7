//! A store on a claim, which this machine reaches only through a pod that mounts it.

use std::io::{self, Write};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kale_cluster::api::{explain, once};
use kale_cluster::pods::StartTimeouts;
use kale_compiler::manifest::{CONTAINER, PROGRAM, STORE_MOUNT, Target};
use kale_core::context::STORE_VARIABLE;
use kale_pod::store::{HEADER, MODE};
use kube::api::AttachParams;
use kube::{Api, Client, ResourceExt};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::timeout;

use super::helper::{Helper, Until, claim_source};
use super::prepare::surroundings;
use super::{ClusterFacts, claims};
use crate::record::Record;
use crate::settings::Settings;
use crate::{Error, Result, connect};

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
    /// Connects to `claim`. Helper pods use the image of `run`, and the namespace in `settings`.
    pub async fn connect(claim: &str, run: &Record, settings: &Settings) -> Result<Volume> {
        // A record is untrusted input, so its image must come from the configured registry.
        let host = settings.required_registry()?.host();
        let image = run.image.clone().filter(|image| image.split('/').next() == Some(host));
        let image = image.ok_or_else(|| {
            Error::new(format!(
                "the run {} has no image in {host} that could read its claim",
                run.id
            ))
        })?;
        let client = connect::kubernetes(settings).await?;
        let mut target = Target { image, ..surroundings(settings) };
        ClusterFacts::of_nodes(&client, settings).await.complete(&mut target);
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
        // The program may be from an earlier release, which has no mode that just waits. So the
        // pod's store is its root directory, and its main process blocks on reading standard input.
        let helper =
            Helper { has_input: true, ..self.helper(&[MODE, "read", "dev/stdin", "0"], "/") };
        let pods = Api::default_namespaced(self.client.clone());
        self.run(helper, Until::Running, async |pod| {
            work(Reader { pods, pod: pod.name_any() }).await
        })
        .await
    }

    pub async fn remove(&self, runs: &[String]) -> Result<()> {
        let args =
            Vec::from_iter([MODE, "remove"].into_iter().chain(runs.iter().map(String::as_str)));
        self.run(self.helper(&args, STORE_MOUNT), Until::Succeeded, async |_| Ok(())).await
    }

    fn helper<'a>(&'a self, args: &'a [&'a str], store: &'a str) -> Helper<'a> {
        Helper {
            args,
            variable: Some((STORE_VARIABLE, store)),
            volumes: vec![(STORE_MOUNT.into(), claim_source(&self.claim))],
            colocation: self.target.colocation.as_ref(),
            ..Helper::default()
        }
    }

    async fn run<T>(
        &self,
        helper: Helper<'_>,
        until: Until,
        work: impl AsyncFnOnce(Pod) -> Result<T>,
    ) -> Result<T> {
        let outcome = match self.is_gone().await {
            true => Err(Error::new("it has been deleted")),
            false => {
                helper.run((&self.client, &self.target, self.start_timeouts), until, work).await
            }
        };
        outcome.map_err(|why| Error::new(format!("the claim {} cannot be used: {why}", self.claim)))
    }
}

impl Reader {
    /// Streams a blob to `out`, and resumes the transfer if the connection breaks.
    pub async fn copy(&self, key: &str, out: &mut dyn Write) -> Result<()> {
        let (path, mut offset, mut failures) = (path_of(key), 0, 0);
        loop {
            let start = offset;
            let write = |bytes: &[u8]| out.write_all(bytes).map(|()| offset += bytes.len());
            let args = ["read", &path, &start.to_string()];
            match self.execute(&args, async |input| receive(input, write).await).await {
                Ok(is_complete) if is_complete || offset == start => return Ok(()),
                _ if offset > start => failures = 0,
                Err(error) if failures + 1 == ATTEMPTS => return Err(error),
                _ => failures += 1,
            }
        }
    }

    /// The keys of the blobs below `prefix`.
    pub async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let (args, mut text) = (["list", &path_of(prefix)], String::new());
        match self.execute(&args, async |input| input.read_to_string(&mut text).await).await {
            // An image from release 0.1 has no `store list`.
            Err(error) if error.to_string().starts_with("`store` takes") => {}
            listed => drop(listed?),
        }
        let root = path_of("");
        Ok(text.lines().filter_map(|line| line.strip_prefix(&root)).map(String::from).collect())
    }

    async fn execute<T>(
        &self,
        args: &[&str],
        read: impl AsyncFnOnce(&mut (dyn AsyncBufRead + Unpin)) -> io::Result<T>,
    ) -> Result<T> {
        let command = [PROGRAM, MODE].into_iter().chain(args.iter().copied());
        let params = AttachParams::default().container(CONTAINER).max_stdout_buf_size(BUFFER);
        let params = params.max_stderr_buf_size(BUFFER);
        let mut process =
            once(self.pods.exec(&self.pod, command, &params)).await.map_err(|error| {
                let why = explain(&error, "run a command in the pod that reads it");
                Error::new(format!("{why}; that takes the verbs `create` and `get` on `pods/exec`"))
            })?;
        let (stdout, status) = process.stdout().zip(process.take_status()).expect("both are new");
        let mut stdout = BufReader::with_capacity(BUFFER, stdout);
        let answer = read(&mut stdout).await.map_err(Error::new)?;
        let status = timeout(SILENCE, status).await.ok().flatten();
        if status.as_ref().is_some_and(|it| it.status.as_deref() == Some("Success")) {
            return Ok(answer);
        }
        let (mut stderr, mut said) = (process.stderr().expect("it is new"), String::new());
        let _ = timeout(Duration::from_secs(5), stderr.read_to_string(&mut said)).await;
        let why = Some(said.trim().to_owned()).filter(|said| !said.is_empty());
        let why = why.or(status.and_then(|it| it.message));
        Err(Error::new(why.unwrap_or_else(|| "the connection to its pod has broken".into())))
    }
}

fn path_of(key: &str) -> String {
    format!("{}/{key}", STORE_MOUNT.trim_start_matches('/'))
}

/// Reads the output of `store read`, and returns whether that output reached the end of the blob.
async fn receive(
    input: &mut (dyn AsyncBufRead + Unpin),
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<bool> {
    let (mut line, mut chunk) = (String::new(), Vec::new());
    while timeout(SILENCE, input.read_line(&mut line)).await?? > 0 {
        if line == HEADER {
            loop {
                chunk.resize(timeout(SILENCE, input.read_u32()).await?? as usize, 0);
                if timeout(SILENCE, input.read_exact(&mut chunk)).await?? == 0 {
                    return Ok(true);
                }
                write(&chunk)?;
            }
        }
        // An image from release 0.1 prints the next 5 MiB as lines of Base64.
        let text = line.strip_suffix('\n').ok_or(io::ErrorKind::UnexpectedEof)?;
        write(&BASE64_STANDARD.decode(text).map_err(io::Error::other)?)?;
        line.clear();
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use kale_core::storage::{Directory, Storage};

    use super::*;

    async fn received(mut sent: &[u8]) -> (Option<bool>, Vec<u8>) {
        let mut bytes = Vec::new();
        (receive(&mut sent, |chunk| bytes.write_all(chunk)).await.ok(), bytes)
    }

    #[tokio::test]
    async fn a_stream_that_breaks_off_is_never_taken_for_the_whole_blob() {
        let folder = tempfile::tempdir().unwrap();
        let store = Directory::new(folder.path()).unwrap();
        let (blob, mut sent) = (Vec::from_iter((0..3_000_000).map(|n| n as u8)), Vec::new());
        store.write_bytes("a", &blob).unwrap();
        kale_pod::store::send(&store, "a", 7, &mut sent).unwrap();
        assert!(received(&sent).await == (Some(true), blob[7..].into()));
        for end in [sent.len() - 1, sent.len() - 4, sent.len() / 2, 3] {
            let (outcome, bytes) = received(&sent[..end]).await;
            assert!(outcome.is_none() && blob[7..].starts_with(&bytes), "{end}");
        }
    }

    #[tokio::test]
    async fn the_image_of_an_earlier_release_is_still_understood() {
        assert_eq!(received(b"YWJj\nZA==\n").await, (Some(false), b"abcd".into()));
        assert_eq!(received(b"YWJj\nZGVm").await, (None, b"abc".into()));
    }
}
