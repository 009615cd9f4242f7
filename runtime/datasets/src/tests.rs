use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use flate2::{Compression, write::GzEncoder};
use kale_core::storage::Directory;

use super::*;

const PIXELS: &[u8] = b"pixels";
const PART: Part = Part {
    images: DataFile {
        name: "images",
        length: 6,
        sha256: "6ec9c2b0eb14010746c8bce8939303b382344b296206612eb8a907a37b2b2f37",
    },
    labels: DataFile {
        name: "labels",
        length: 0,
        sha256: "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    },
};
static TINY: Dataset = Dataset { name: "tiny", mirrors: &[], train: PART, test: PART };

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

/// A mock publisher that gives every request the same response. Returns its address and a request
/// counter.
fn serve(status: &'static str, body: Vec<u8>) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<String> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            assert_eq!(head[0], "GET /tiny/images.gz HTTP/1.1");
            counter.fetch_add(1, Ordering::SeqCst);
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    (address, requests)
}

fn places(root: &Path, mirror: Option<String>) -> Places {
    Places { folders: vec![root.join("data")], cache: root.join("cache"), store: None, mirror }
}

fn provide(root: &Path, name: &str, content: &[u8]) {
    fs::create_dir_all(root.join("data/tiny")).unwrap();
    fs::write(root.join("data/tiny").join(name), content).unwrap();
}

fn read(places: &Places) -> Result<Vec<u8>, String> {
    places.read(&TINY, &TINY.train.images).map_err(|error| error.to_string())
}

#[test]
fn workers_that_ask_at_once_download_once() {
    let root = tempfile::tempdir().unwrap();
    let (mirror, requests) = serve("200 OK", gzip(PIXELS));
    let places = places(root.path(), Some(mirror));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(read(&places).unwrap(), PIXELS));
        }
    });
    assert_eq!(requests.load(Ordering::SeqCst), 1);

    fs::write(root.path().join("cache/tiny/images"), "pixelz").unwrap();
    assert_eq!(read(&places).unwrap(), PIXELS, "a damaged copy is fetched again");
    assert_eq!(requests.load(Ordering::SeqCst), 2);
}

#[test]
fn a_failed_download_says_where_to_put_the_files() {
    for (status, body, cause) in [
        ("200 OK", gzip(b"pixelz"), "not the published one"),
        ("200 OK", b"<html>Please log in</html>".to_vec(), "gzip"),
        ("404 Not Found", Vec::new(), "404"),
    ] {
        let root = tempfile::tempdir().unwrap();
        let error = read(&places(root.path(), Some(serve(status, body).0))).unwrap_err();
        assert!(
            error.contains(cause) && error.contains("folder named `tiny`, and set KALE_DATA_DIR"),
            "{error}"
        );
        assert!(!root.path().join("cache/tiny/images").exists());
    }
}

#[test]
fn the_next_mirror_serves_when_one_fails() {
    let root = tempfile::tempdir().unwrap();
    let mirrors = [serve("503 Busy", Vec::new()), serve("200 OK", gzip(PIXELS))]
        .map(|(address, _)| address + "/tiny");
    assert_eq!(
        download::download_once(&PART.images, &mirrors, &root.path().join("images")).unwrap(),
        PIXELS
    );
}

#[test]
fn provided_files_are_used_gzipped_or_not() {
    for (name, content) in [("images", PIXELS.to_vec()), ("images.gz", gzip(PIXELS))] {
        let root = tempfile::tempdir().unwrap();
        provide(root.path(), name, &content);
        assert_eq!(read(&places(root.path(), None)).unwrap(), PIXELS);
    }
}

#[test]
fn a_wrong_provided_file_is_named() {
    let root = tempfile::tempdir().unwrap();
    provide(root.path(), "images", b"pixels of another set");
    let error = read(&places(root.path(), None)).unwrap_err();
    assert!(
        error.contains("data/tiny/images as part of tiny: its content is not the published one"),
        "{error}"
    );
}

#[test]
fn a_pod_reads_what_was_uploaded() {
    let (laptop, pod) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    provide(laptop.path(), "images.gz", &gzip(PIXELS));
    provide(laptop.path(), "labels", b"");
    let store = Arc::new(Directory::new(laptop.path().join("store")).unwrap());
    places(laptop.path(), None).upload(&TINY, &*store).unwrap();

    // These places have no files, so an attempt to upload again would fail.
    places(pod.path(), None).upload(&TINY, &*store).unwrap();
    assert_eq!(read(&Places { store: Some(store), ..places(pod.path(), None) }).unwrap(), PIXELS);
}

#[test]
fn data_sets_are_found_by_their_function() {
    assert_eq!(find("fashion_mnist").unwrap().name, "fashion-mnist");
    assert!(find("imagenet").is_none());
}
