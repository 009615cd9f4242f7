//! The HTTP options that all providers share.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use object_store::{Certificate, ClientOptions};

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn options(
    endpoint: Option<&str>,
    ca: Option<&Path>,
    machine_credentials: bool,
) -> io::Result<ClientOptions> {
    // With an invalid URL, `object_store` panics on the first request.
    if endpoint.is_some_and(|url| !reqwest::Url::parse(url).is_ok_and(|url| url.has_host())) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "the store's endpoint is not a URL"));
    }
    #[allow(deprecated, reason = "the other provider, aws-lc, is slow to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let plain = endpoint.is_some_and(|url| url.starts_with("http://"));
    // The default timeout covers a whole request, and a large blob would exceed it.
    let options = ClientOptions::new()
        .with_allow_http(plain)
        .with_no_system_certificates(plain && !machine_credentials)
        .with_timeout_disabled()
        .with_read_timeout(Duration::from_secs(300));
    let roots = ca.map(roots).transpose()?.unwrap_or_default();
    Ok(roots.into_iter().fold(options, ClientOptions::with_root_certificate))
}

fn roots(file: &Path) -> io::Result<Vec<Certificate>> {
    let read = |pem: Vec<u8>| Certificate::from_pem_bundle(&pem).map_err(io::Error::other);
    std::fs::read(file).and_then(read).map_err(|error| kale_core::storage::at(file, error))
}
