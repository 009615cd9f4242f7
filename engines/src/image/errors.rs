//! The errors of images and registries: whether to retry, and what to tell the user.

use std::io;
use std::path::Path;

use oci_client::Reference;
use oci_client::errors::{OciDistributionError as Error, OciErrorCode};

use super::login::Login;
use crate::connect::with_causes;

/// The total number of attempts for a request that fails with `error`.
pub(super) fn attempts(error: &Error) -> u32 {
    // While another run pushes the same layer, a registry can briefly report that layer as missing.
    let lacks_layer = match error {
        Error::ServerError { message, .. } => message.contains("BLOB_UNKNOWN"),
        Error::RegistryError { envelope, .. } => {
            envelope.errors.iter().any(|each| each.code == OciErrorCode::ManifestBlobUnknown)
        }
        _ => false,
    };
    match status(error) {
        _ if lacks_layer => 3,
        Some(408 | 429 | 500..) => 3,
        None if matches!(error, Error::RequestError(_) | Error::DigestError(_)) => 3,
        // The library also gives 401 if a token expires in transit or its server briefly fails.
        Some(401) => 2,
        _ => 1,
    }
}

/// Converts `error`, from a request about `image`, to a user-facing error.
pub(super) fn explain(error: Error, image: &Reference, login: &Login) -> crate::Error {
    let (host, repository) = (image.resolve_registry(), image.repository());
    let detail = with_causes(&error);
    let log_in =
        format!("run `docker login {host}`, or name a secret with a login in `pull_secrets`");
    let cause = match (status(&error), error) {
        // Docker Hub and GitHub's registry do not reveal whether a repository exists.
        (Some(401 | 403), _) => match login {
            Login::Stored { .. } => format!(
                "refused your login for {repository}; check that name and that the account may \
                 use it, or {log_in}"
            ),
            Login::Absent => format!(
                "wants a login for {repository}, or has no such repository; \
                 check that name, or {log_in}"
            ),
            Login::Unreadable(cause) => format!(
                "wants a login for {repository} ({cause}), or has no such repository; \
                 check that name, or {log_in}"
            ),
        },
        (Some(404), _) => {
            return unusable(
                &image.whole(),
                format!("{host} does not have it; check the name, and that the repository exists"),
            );
        }
        (Some(413), _) => {
            "refuses a layer for its size; raise its limit, or that of a proxy before it".into()
        }
        (_, Error::IoError(cause)) => return temporary(cause),
        (_, Error::UnsupportedSchemaVersionError(_) | Error::UnsupportedMediaTypeError(_)) => {
            return unusable(
                &image.whole(),
                format!("it is in neither OCI's format nor Docker's second ({detail})"),
            );
        }
        (None, Error::RequestError(_)) if detail.contains("peer certificate") => {
            format!("is not trusted: {detail}; set `registry_ca` to its CA's PEM file")
        }
        // rustls reports this for a response that is not TLS at all.
        (None, Error::RequestError(_)) if detail.contains("InvalidContentType") => {
            "does not speak TLS; if that is intended, set `registry_plain_http = true`".into()
        }
        (None, Error::RequestError(_)) => return unreachable(host, &detail),
        _ => format!("answered with an error: {detail}"),
    };
    crate::Error::new(format!("the registry {host} {cause}"))
}

pub(super) fn unreachable(host: &str, cause: &str) -> crate::Error {
    crate::Error::new(format!(
        "the registry {host} cannot be reached: {cause}; check its name and your network"
    ))
}

pub(super) fn unusable(reference: &str, cause: String) -> crate::Error {
    crate::Error::new(format!("the image `{reference}` cannot be used: {cause}"))
}

pub(super) fn unreadable(path: &Path, cause: io::Error) -> crate::Error {
    crate::Error::new(format!("{} cannot be put in an image: {cause}", path.display()))
}

pub(super) fn temporary(cause: io::Error) -> crate::Error {
    crate::Error::new(format!(
        "a layer cannot be written in {}: {cause}; TMPDIR chooses the folder",
        std::env::temp_dir().display()
    ))
}

/// The HTTP status behind an error, which the library reports in several ways.
pub(super) fn status(error: &Error) -> Option<u16> {
    match error {
        Error::AuthenticationFailure(_) | Error::UnauthorizedError { .. } => Some(401),
        Error::ImageManifestNotFoundError(_) => Some(404),
        Error::ServerError { code, .. } => Some(*code),
        Error::RequestError(error) => error.status().map(u16::from),
        Error::RegistryError { envelope, .. } => Some(match envelope.errors.first()?.code {
            OciErrorCode::Unauthorized | OciErrorCode::Denied => 403,
            OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound => {
                404
            }
            OciErrorCode::Toomanyrequests => 429,
            _ => 400,
        }),
        _ => None,
    }
}
