//! Translates S3 errors into messages for the user.
//!
//! The library's message holds the whole reply, in which S3 repeats key ids and session tokens.
//! So only a reply's code and message are passed on.

use std::io::{self, ErrorKind};

use object_store::Error;

pub(crate) fn explain(bucket: &str, error: &Error) -> io::Error {
    let all = error.to_string();
    // The library gives no status for a list request, so use the error code in the reply.
    let (kind, cause) = match element(&all, "Code") {
        Some(NO_BUCKET) => {
            (ErrorKind::NotFound, "it does not exist; create it, or correct `store`".into())
        }
        Some(code @ ("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch")) => (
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
            let advice = match root.to_string().contains("peer certificate") {
                true => "set `s3_ca` to the PEM file of the server's CA",
                false => "check `s3_endpoint` and `s3_region`",
            };
            (ErrorKind::Other, format!("{all} ({root}); {advice}"))
        }
        None => (ErrorKind::Other, all.clone()),
    };
    io::Error::new(kind, format!("the bucket {bucket}: {cause}"))
}

const NO_BUCKET: &str = "NoSuchBucket";

/// Maps a missing blob to `None`. A missing bucket has the same status, but remains an error.
pub(crate) fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NotFound { source, .. }) if !source.to_string().contains(NO_BUCKET) => Ok(None),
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
            let message = explain("data", &error).to_string();
            assert!(message.contains(words) && !message.contains("secret"), "{message}");
        }
    }
}
