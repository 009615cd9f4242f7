//! The store, on a real S3 server.

use std::io::{self, ErrorKind};

use kale_core::storage::Storage;
use kale_s3::{Access, Bucket, Keys};

use crate::cluster::{self, S3_ENDPOINT, S3_KEYS};

fn open(address: &str, secret: &str) -> Bucket {
    cluster::state();
    let keys = Some(Keys { id: S3_KEYS.0.into(), secret: secret.into(), token: None });
    let access = Access { endpoint: Some(S3_ENDPOINT.into()), keys, ..Access::default() };
    Bucket::open(address, &access).unwrap()
}

fn store(name: &str) -> Bucket {
    open(&format!("s3://kale/{name}-{}/deep", std::process::id()), S3_KEYS.1)
}

/// Runs inside a Tokio runtime, because a notebook's cell may do so too.
#[tokio::test]
async fn blobs_are_written_listed_read_and_removed() {
    check_small_blobs(&store("small"));
}

pub fn check_small_blobs(store: &Bucket) {
    let keys = ["a/b c+%20#?.txt", "a/deep/größe", "a/empty", "ab/other"];
    for key in keys {
        store.write_bytes(key, if key == "a/empty" { b"" } else { key.as_bytes() }).unwrap();
    }
    assert_eq!(store.list("").unwrap(), keys);
    assert_eq!(store.list("a").unwrap(), keys[..3]);
    assert_eq!(store.list("a/").unwrap(), keys[..3]);
    assert_eq!(store.read_bytes(keys[0]).unwrap().unwrap(), keys[0].as_bytes());
    assert_eq!(store.read_bytes("a/empty").unwrap().unwrap(), b"");

    for _ in 0..2 {
        store.remove(keys[1]).unwrap();
    }
    assert_eq!(store.read_bytes(keys[1]).unwrap(), None);
    assert!(store.list("absent").unwrap().is_empty());
    assert_eq!(store.write_bytes("../out", b"").unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_blob_of_several_parts_is_visible_only_when_whole() {
    check_a_large_blob(&store("large"));
}

pub fn check_a_large_blob(store: &Bucket) {
    let piece: Vec<u8> = (0..=250).cycle().take(17 << 20).collect();
    let still_old = || assert_eq!(store.read_bytes("blob").unwrap().unwrap(), b"old");
    store.write_bytes("blob", b"old").unwrap();

    let failed = store.write("blob", &mut |out| {
        out.write_all(&piece)?;
        Err(io::Error::other("the value cannot be stored"))
    });
    assert_eq!(failed.unwrap_err().to_string(), "the value cannot be stored");
    still_old();

    let written = store.write("blob", &mut |out| {
        out.write_all(&piece)?;
        still_old();
        out.write_all(&piece)
    });
    written.unwrap();
    assert!(store.read_bytes("blob").unwrap().unwrap() == piece.repeat(2));
    assert_eq!(store.list("").unwrap(), ["blob"]);
    store.remove("blob").unwrap();
}

#[test]
fn wrong_keys_or_a_wrong_bucket_are_no_missing_blob() {
    for (store, cause) in [
        (open("s3://kale", "wrong-key"), "the bucket kale: the server refused the keys"),
        (open("s3://absent", S3_KEYS.1), "the bucket absent: it does not exist"),
    ] {
        for error in [store.read_bytes("a").unwrap_err(), store.list("a").unwrap_err()] {
            assert!(error.to_string().starts_with(cause), "{error}");
        }
    }
}
