//! Uploads the artifacts that a run lacks.

use std::io::{self, Cursor, Read};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, RequestBuilder};

use crate::client::{REQUEST_TIMEOUT, block_on, exchange, integer, items, silence};
use crate::report::Artifact;
use crate::runs::Run;
use crate::{Client, Error, Report, Result};

/// Opens a blob of the run's store by its key, or returns `None` if the blob does not exist.
pub type Blobs<'a> = &'a dyn Fn(&str) -> io::Result<Option<Box<dyn Read + Send>>>;

const PROXY: &str = "api/2.0/mlflow-artifacts/artifacts";
/// The endpoint through which MLflow's UI writes to any artifact store that the server can reach.
const SMALL_UPLOAD: &str = "ajax-api/2.0/mlflow/upload-artifact";
const LARGEST_SMALL_UPLOAD: u64 = 10 << 20;
/// The statuses with which a server, or a gateway before it, refuses an upload for good.
const FINAL_REFUSALS: [u16; 5] = [400, 404, 405, 413, 501];
const CHUNK: u64 = 256 << 10;
/// The least rate, in bytes per second, at which a server passes an upload on to its own store.
const SLOWEST_STORE: u64 = 10 << 20;

impl Client {
    /// Returns a sentence for each artifact that no later attempt could upload either.
    pub(crate) fn send_artifacts(
        &self,
        run: &Run,
        report: &Report,
        blobs: Blobs<'_>,
    ) -> Result<Vec<String>> {
        let mut omitted = Vec::new();
        for (path, artifact) in &report.artifacts {
            let cause = self.send_artifact(run, path, artifact, blobs)?;
            omitted.extend(cause.map(|cause| format!("{path} is not in MLflow: {cause}")));
        }
        Ok(omitted)
    }

    /// Returns why the artifact is left out, if it is.
    fn send_artifact(
        &self,
        run: &Run,
        path: &str,
        artifact: &Artifact,
        blobs: Blobs<'_>,
    ) -> Result<Option<String>> {
        let root = proxied(run.info("artifact_uri"), &self.server.uri);
        // Without the proxy, an internal error means that the server cannot use the artifact store.
        let is_final = |error: &Error| {
            error.has_status(&FINAL_REFUSALS) || (root.is_none() && error.has_status(&[500]))
        };
        let bytes = match artifact {
            Artifact::Text(text) => text.len() as u64,
            Artifact::Blob { bytes, .. } => *bytes,
        };
        if root.is_none() && bytes > LARGEST_SMALL_UPLOAD {
            let cause = "the experiment's artifacts are not proxied by the server, which then takes \
                         at most 10 MiB";
            return Ok(Some(cause.into()));
        }
        match self.size_of(run, path) {
            Ok(size) if size == Some(bytes) => return Ok(None),
            Err(error) if !is_final(&error) => return Err(error),
            _ => {}
        }
        let content: Option<Box<dyn Read + Send>> = match artifact {
            Artifact::Text(text) => Some(Box::new(Cursor::new(text.clone()))),
            Artifact::Blob { key, .. } => key.as_deref().map(blobs).transpose()?.flatten(),
        };
        let Some(content) = content else { return Ok(Some("the store has no copy".into())) };
        let request = match root {
            Some(root) => self.http.put(self.url(&format!("{PROXY}/{root}/{path}"), &[])?),
            None => {
                self.http.post(self.url(SMALL_UPLOAD, &[("run_uuid", run.id()), ("path", path)])?)
            }
        };
        match upload(request, content, bytes) {
            Err(error) if is_final(&error) => Ok(Some(error.to_string())),
            uploaded => uploaded.map(|()| None),
        }
    }

    /// An interrupted upload may leave a shorter file.
    fn size_of(&self, run: &Run, path: &str) -> Result<Option<u64>> {
        let mut query = vec![("run_id", run.id())];
        query.extend(path.rsplit_once('/').map(|(folder, _)| ("path", folder)));
        let listing = self.get("artifacts/list", &query)?;
        let file = items(&listing["files"]).iter().find(|file| file["path"] == path);
        Ok(file.map(|file| integer(&file["file_size"]) as u64))
    }
}

/// The run's directory within the server's own artifact proxy. The proxy of another host is not
/// used, since that host must not see the credentials.
fn proxied<'a>(artifact_uri: &'a str, server: &str) -> Option<&'a str> {
    let host = server.split('/').nth(2)?;
    let (of_host, in_full) = (format!("mlflow-artifacts://{host}/"), format!("{server}/{PROXY}/"));
    let starts = [&*of_host, &*in_full, "mlflow-artifacts:///", "mlflow-artifacts:/"];
    let root = starts.into_iter().find_map(|start: &str| artifact_uri.strip_prefix(start))?;
    Some(root.trim_end_matches('/')).filter(|root| !root.starts_with('/'))
}

/// An upload may take any time, as long as it advances.
fn upload(request: RequestBuilder, content: Box<dyn Read + Send>, bytes: u64) -> Result<()> {
    let left = Arc::new(AtomicU64::new(bytes));
    let body = Body::wrap(Content { reader: Mutex::new(content), left: left.clone() });
    let request = request.header(CONTENT_TYPE, "application/octet-stream").body(body);
    let patience = REQUEST_TIMEOUT + Duration::from_secs(bytes / SLOWEST_STORE);
    block_on(async {
        let mut reply = pin!(exchange(request));
        loop {
            let before = left.load(Ordering::Relaxed);
            match tokio::time::timeout(patience, &mut reply).await {
                Ok(reply) => return reply?.accepted().map(drop),
                Err(_) if left.load(Ordering::Relaxed) == before => return Err(silence(patience)),
                Err(_) => {}
            }
        }
    })
}

/// A body of known length, since some WSGI servers read a chunked body as empty.
struct Content {
    reader: Mutex<Box<dyn Read + Send>>,
    left: Arc<AtomicU64>,
}

impl http_body::Body for Content {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let length = self.left.load(Ordering::Relaxed).min(CHUNK);
        let mut chunk = vec![0; length as usize];
        // The runtime serves only this request, so the read may block.
        let read = kale_core::lock(&self.reader).read_exact(&mut chunk);
        self.left.fetch_sub(length, Ordering::Relaxed);
        Poll::Ready((length > 0).then(|| read.map(|()| Frame::data(chunk.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left.load(Ordering::Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::proxied;

    #[test]
    fn only_the_servers_own_proxy_is_used() {
        let root = |uri| proxied(uri, "https://ml:8/prefix");
        for own in [
            "mlflow-artifacts:/1/a",
            "mlflow-artifacts:///1/a/",
            "mlflow-artifacts://ml:8/1/a",
            "https://ml:8/prefix/api/2.0/mlflow-artifacts/artifacts/1/a",
        ] {
            assert_eq!(root(own), Some("1/a"), "{own}");
        }
        for other in ["mlflow-artifacts://other/1/a", "https://other/1/a", "s3://b/1/a", "/1/a"] {
            assert_eq!(root(other), None, "{other}");
        }
    }
}
