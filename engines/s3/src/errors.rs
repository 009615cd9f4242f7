//! Translates a server's errors into messages for the user.
//!
//! The library's message holds the whole reply, in which S3 repeats key ids and session tokens.
//! So only a reply's code and message are passed on.

use std::io::{self, ErrorKind};

use object_store::Error;

use crate::Cloud;

pub(crate) fn explain(bucket: &str, cloud: Option<Cloud>, error: &Error) -> io::Error {
    let all = error.to_string();
    // The library gives no status for a list request, so use the error code in the reply.
    let (kind, cause) = match element(&all, "Code") {
        Some(code) if NO_BUCKET.contains(&code) => {
            (ErrorKind::NotFound, "it does not exist; create it, or correct `store`".into())
        }
        Some(code) if REFUSED.contains(&code) => (
            ErrorKind::PermissionDenied,
            format!(
                "the server refused the keys ({code}); \
                 check them, and that they may list, get, put and delete"
            ),
        ),
        Some(code @ ("ExpiredToken" | "InvalidToken")) => (
            ErrorKind::PermissionDenied,
            format!("the server refused the keys' session token ({code}); renew it"),
        ),
        Some(code) => {
            let message = element(&all, "Message").unwrap_or("no reason is given");
            (ErrorKind::Other, format!("the server answered with {code}: {message}"))
        }
        None if matches!(error, Error::Generic { .. }) => {
            let causes =
                std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
            let root = causes.last().unwrap_or(error);
            let advice = match cloud {
                Some(Cloud::Google) => "check `gcs_endpoint`, and the machine's credentials",
                Some(Cloud::Azure) => "check `azure_account`, and the machine's credentials",
                None if root.to_string().contains("peer certificate") => {
                    "set `s3_ca` to the PEM file of the server's CA"
                }
                None => "check `s3_endpoint` and `s3_region`",
            };
            (ErrorKind::Other, format!("{all} ({root}); {advice}"))
        }
        None => (ErrorKind::Other, all.clone()),
    };
    io::Error::new(kind, format!("the bucket {bucket}: {cause}"))
}

const NO_BUCKET: [&str; 2] = ["NoSuchBucket", "ContainerNotFound"];
const REFUSED: [&str; 7] = [
    "AccessDenied",
    "AuthenticationFailed",
    "AuthenticationRequired",
    "AuthorizationFailure",
    "AuthorizationPermissionMismatch",
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
];

/// Maps a missing blob to `None`. A missing bucket has the same status, but remains an error.
pub(crate) fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    let has_bucket = |reply: String| !NO_BUCKET.iter().any(|code| reply.contains(code));
    match result {
        Err(Error::NotFound { source, .. }) if has_bucket(source.to_string()) => Ok(None),
        result => result.map(Some),
    }
}

/// The text of the first element with this name in the XML within `message`.
fn element<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    Some(message.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_credential_in_a_reply_is_repeated() {
        for (code, words) in [
            ("ExpiredToken", "session token (ExpiredToken); renew it"),
            ("SignatureDoesNotMatch", "refused the keys (SignatureDoesNotMatch)"),
            ("RequestTimeTooSkewed", "answered with RequestTimeTooSkewed: Why."),
        ] {
            let reply = format!(
                "400 Bad Request: <Error><Code>{code}</Code><Message>Why.</Message>\
                 <Token-0>secret</Token-0></Error>"
            );
            let error = Error::Generic { store: "S3", source: reply.into() };
            let message = explain("data", None, &error).to_string();
            assert!(message.contains(words) && !message.contains("secret"), "{message}");
        }
    }
}
