//! A client for one repository of a registry.

use std::fs::File;
use std::io::{Read, Seek};
use std::time::Duration;

use backon::Retryable;
use futures::stream;
use kale_cluster::api::BACKOFF;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError as Error;
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciManifest};
use oci_client::{Client, Reference, RegistryOperation};
use reqwest::header::HeaderValue;
use tokio::io::AsyncWriteExt;

use super::login::Login;
use super::manifest::{Assembled, Base};
use super::{errors, layer};
use crate::Result;
use crate::connect::{self, with_causes};
use crate::settings::{Architecture, Registry};

pub(super) struct Session {
    client: Client,
    reference: Reference,
    login: Login,
}

impl Session {
    /// `settings` apply only if `reference` is on their host, but their CA is always trusted.
    pub fn open(reference: &str, settings: &Registry) -> Result<Self> {
        // The read timeout also limits the wait for an upload's response, and so the whole upload.
        Self::with_retries(reference, settings, Duration::from_secs(3600))
    }

    /// Like [`Session::open`], but only for downloads, so that a stalled request is retried sooner.
    pub fn open_base(reference: &str, settings: &Registry) -> Result<Self> {
        Self::with_retries(reference, settings, Duration::from_secs(120))
    }

    fn with_retries(reference: &str, settings: &Registry, silence: Duration) -> Result<Self> {
        let reference: Reference = reference.parse().map_err(|error| {
            let cause = format!("{error}; names look like registry.example/team/image:tag");
            errors::unusable(reference, cause)
        })?;
        let host = reference.resolve_registry();
        let no_client = |cause: &dyn std::error::Error| {
            let cause = with_causes(cause);
            crate::Error::new(format!("the registry {host} cannot be reached: {cause}"))
        };
        let ca = settings.ca.as_deref().map(connect::read_certificates).transpose();
        let ca = ca.map_err(|error| no_client(&error))?.into_iter().flatten();
        let plain = settings.plain_http.then(|| settings.host().to_owned());
        connect::choose_tls_provider();
        let client = Client::try_from(ClientConfig {
            protocol: ClientProtocol::HttpsExcept(plain.into_iter().collect()),
            extra_root_certificates: ca
                .map(|data| Certificate { encoding: CertificateEncoding::Der, data })
                .collect(),
            // Google's and Amazon's registries refuse, or limit, uploads in chunks.
            use_monolithic_push: true,
            connect_timeout: Some(connect::CONNECT_TIMEOUT),
            read_timeout: Some(silence),
            ..ClientConfig::default()
        });
        let login = Login::find(host, &settings.pull_secrets);
        let client = client.map_err(|error| no_client(&error))?;
        Ok(Self { client, reference, login })
    }

    pub async fn log_in_to_push(&self) -> Result<()> {
        self.log_in(RegistryOperation::Push).await
    }

    /// Sends the first request, whose timeout detects a host that connects but never responds.
    async fn log_in(&self, operation: RegistryOperation) -> Result<()> {
        let auth = self.login.auth();
        let reply = self.retry(|| self.client.auth(&self.reference, &auth, operation));
        match tokio::time::timeout(Duration::from_secs(60), reply).await {
            Ok(reply) => reply.map(drop),
            Err(_) => Err(errors::unreachable(self.reference.resolve_registry(), "timed out")),
        }
    }

    pub async fn pull_base(&self, architecture: Architecture) -> Result<Base> {
        self.log_in(RegistryOperation::Pull).await?;
        let architecture = architecture.to_string();
        let wrong_platform = || {
            self.unusable(format!(
                "it is not built for linux/{architecture}; \
                 choose another image, or correct the `architecture` setting"
            ))
        };
        let manifest = match self.pull_manifest(&self.reference).await? {
            OciManifest::ImageIndex(index) => {
                let entry = index.manifests.into_iter().find(|entry| {
                    entry.platform.as_ref().is_some_and(|platform| {
                        platform.os.to_string() == "linux"
                            && platform.architecture.to_string() == architecture
                    })
                });
                let digest = entry.ok_or_else(wrong_platform)?.digest;
                self.pull_manifest(&self.reference.clone_with_digest(digest)).await?
            }
            image => image,
        };
        let OciManifest::Image(manifest) = manifest else { return Err(wrong_platform()) };
        let config = self.retry(|| async {
            let mut config = Vec::new();
            self.client.pull_blob(&self.reference, &manifest.config, &mut config).await?;
            Ok(config)
        });
        let mut base: Base = serde_json::from_slice(&config.await?)
            .map_err(|error| self.unusable(format!("it is not a container image ({error})")))?;
        if base.os != "linux" || base.architecture != architecture {
            return Err(wrong_platform());
        }
        base.layers = manifest.layers;
        Ok(base)
    }

    async fn pull_manifest(&self, reference: &Reference) -> Result<OciManifest> {
        let auth = self.login.auth();
        Ok(self.retry(|| self.client.pull_manifest(reference, &auth)).await?.0)
    }

    /// Copies a layer from `source`, and returns the number of bytes uploaded.
    pub async fn copy_blob(&self, source: &Self, blob: &OciDescriptor) -> Result<u64> {
        let (to, from) = (&self.reference, &source.reference);
        if self.has(blob).await?
            || to.registry() == from.registry()
                && self.client.mount_blob(to, from, &blob.digest).await.is_ok()
        {
            return Ok(0);
        }
        self.push_blob(blob, &source.download(blob).await?).await
    }

    /// Downloads a layer to a temporary file.
    pub async fn download(&self, blob: &OciDescriptor) -> Result<File> {
        self.retry(|| async {
            let mut file = tempfile::tempfile()?;
            let mut out = tokio::fs::File::from_std(file.try_clone()?);
            self.client.pull_blob(&self.reference, blob, &mut out).await?;
            out.flush().await?;
            file.rewind()?;
            Ok(file)
        })
        .await
    }

    /// Uploads a layer unless the repository has it, and returns the number of bytes uploaded.
    pub async fn push_blob(&self, blob: &OciDescriptor, file: &File) -> Result<u64> {
        if self.has(blob).await? {
            return Ok(0);
        }
        let size = blob.size as u64;
        let upload = self.retry(|| async {
            let mut file = file.try_clone()?;
            file.rewind()?;
            let chunks = stream::iter(std::iter::from_fn(move || {
                let mut chunk = Vec::new();
                match (&mut file).take(1 << 20).read_to_end(&mut chunk) {
                    Ok(0) => None,
                    Ok(_) => Some(Ok(chunk.into())),
                    Err(error) => Some(Err(error.into())),
                }
            }));
            self.client.push_blob_stream(&self.reference, chunks, &blob.digest, Some(size)).await
        });
        upload.await.and(Ok(size))
    }

    pub async fn push_manifest(&self, tag: &str, image: &Assembled) -> Result<()> {
        let (host, repository) = (self.reference.registry(), self.reference.repository());
        let tagged = Reference::with_tag(host.into(), repository.into(), tag.into());
        // A repository with immutable tags refuses even the same manifest a second time.
        let present = self.client.fetch_manifest_digest(&tagged, &self.login.auth()).await;
        if present.is_ok_and(|digest| digest == image.digest()) {
            return Ok(());
        }
        self.push_bytes(&image.config).await?;
        let kind = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        let push = || self.client.push_manifest_raw(&tagged, image.manifest.clone(), kind.clone());
        self.retry(push).await.map(drop)
    }

    pub async fn push_bytes(&self, bytes: &[u8]) -> Result<()> {
        let digest = layer::digest(bytes);
        let push = || self.client.push_blob(&self.reference, bytes.to_vec(), &digest);
        self.retry(push).await.map(drop)
    }

    async fn has(&self, blob: &OciDescriptor) -> Result<bool> {
        self.retry(|| async {
            match self.client.blob_exists(&self.reference, &blob.digest).await {
                // Some registries deny reading a repository that does not exist yet.
                Err(error) if matches!(errors::status(&error), Some(401 | 403)) => Ok(false),
                answer => answer,
            }
        })
        .await
    }

    async fn retry<T, F>(&self, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, Error>>,
    {
        let (backoff, mut attempts) = (BACKOFF.with_min_delay(Duration::from_secs(1)), 0);
        let may_pass = |error: &Error| {
            attempts += 1;
            attempts < errors::attempts(error)
        };
        let answer = request.retry(backoff).when(may_pass).await;
        answer.map_err(|error| errors::explain(error, &self.reference, &self.login))
    }

    fn unusable(&self, cause: String) -> crate::Error {
        errors::unusable(&self.reference.whole(), cause)
    }
}
