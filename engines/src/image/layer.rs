//! Writes reproducible layers: compressed archives with fixed timestamps, owners and entry order.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use kale_core::files::WORKING_DIRECTORY;
use oci_client::manifest::{IMAGE_LAYER_GZIP_MEDIA_TYPE, OciDescriptor};
use sha2::{Digest, Sha256};

use super::{USER, errors};
use crate::Result;

pub(super) enum Content {
    Folder { mode: u32 },
    Text(String),
    File(PathBuf),
    Program(PathBuf),
}

/// A layer's entries, by their absolute paths.
pub(super) type Entries = BTreeMap<String, Content>;

pub(super) struct Layer {
    /// The compressed archive, in an anonymous temporary file.
    pub file: File,
    pub descriptor: OciDescriptor,
    /// The digest of the archive before compression.
    pub diff_id: String,
}

/// The directories and system files that a program needs. A base image has its own users and CAs.
pub(super) fn foundation(from_nothing: bool) -> Entries {
    // Some clusters assign each namespace its own user, so these directories are world-writable.
    let mut entries = Entries::from([("/tmp".into(), Content::Folder { mode: 0o1777 })]);
    // Older launchers of Kubeflow Pipelines put artifacts in the last three, and mount nothing.
    for path in [WORKING_DIRECTORY, "/gcs", "/minio", "/s3"] {
        entries.insert(path.into(), Content::Folder { mode: 0o777 });
    }
    if from_nothing {
        let passwd = format!("root:x:0:0::/:\nkale:x:{USER}:{USER}::{WORKING_DIRECTORY}:\n");
        let files = [
            ("/etc/passwd", passwd),
            ("/etc/group", format!("root:x:0:\nkale:x:{USER}:\n")),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
            ("/etc/ssl/certs/ca-certificates.crt", ca_roots(&[])),
        ];
        entries.extend(files.map(|(path, text)| (path.into(), Content::Text(text))));
    }
    entries
}

/// The public root certificates followed by the `own` certificates, as PEM.
pub(super) fn ca_roots(own: &[Vec<u8>]) -> String {
    let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| &der[..]);
    pem(public.chain(own.iter().map(Vec::as_slice)))
}

pub(super) fn pem<'a>(certificates: impl Iterator<Item = &'a [u8]>) -> String {
    let mut pem = String::new();
    for certificate in certificates {
        pem += "-----BEGIN CERTIFICATE-----\n";
        // 48 bytes make a line of 64 characters.
        pem.extend(certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n"));
        pem += "-----END CERTIFICATE-----\n";
    }
    pem
}

/// The file or directory `source`, placed at `path`. Symbolic links are followed.
pub(super) fn tree(path: &str, source: &Path) -> Result<Entries> {
    let unreadable = |cause| errors::unreadable(source, cause);
    let metadata = fs::metadata(source).map_err(unreadable)?;
    if metadata.is_file() {
        let executable = metadata.permissions().mode() & 0o100 != 0;
        let content = if executable { Content::Program } else { Content::File };
        return Ok([(path.to_owned(), content(source.to_owned()))].into());
    }
    let mut entries = Entries::from([(path.to_owned(), Content::Folder { mode: 0o777 })]);
    for child in fs::read_dir(source).map_err(unreadable)? {
        let child = child.map_err(unreadable)?;
        let name = child.file_name().into_string();
        let name = name.map_err(|_| unreadable(io::Error::other("a name in it is not UTF-8")))?;
        entries.append(&mut tree(&format!("{path}/{name}"), &child.path())?);
    }
    Ok(entries)
}

impl Layer {
    pub fn write(mut entries: Entries, compression: Compression) -> Result<Self> {
        let paths: Vec<_> = entries.keys().map(PathBuf::from).collect();
        for above in paths.iter().flat_map(|path| path.ancestors().skip(1)) {
            // A directory gets its mode from the last layer that contains it.
            let mode = if above.starts_with(WORKING_DIRECTORY) { 0o777 } else { 0o755 };
            entries.entry(above.display().to_string()).or_insert(Content::Folder { mode });
        }
        entries.remove("/");

        let file = tempfile::tempfile().map_err(errors::temporary)?;
        let gzip = GzEncoder::new(Hashed::new(BufWriter::new(&file)), compression);
        let mut archive = tar::Builder::new(Hashed::new(gzip));
        for (path, content) in &entries {
            append(&mut archive, path, content).map_err(|cause| match content {
                Content::File(path) | Content::Program(path) => errors::unreadable(path, cause),
                _ => errors::temporary(cause),
            })?;
        }
        let finish = || {
            let plain = archive.into_inner()?;
            let mut compressed = plain.out.finish()?;
            compressed.flush()?;
            let descriptor = OciDescriptor {
                media_type: IMAGE_LAYER_GZIP_MEDIA_TYPE.into(),
                digest: name_of(compressed.hash),
                size: file.metadata()?.len() as i64,
                ..OciDescriptor::default()
            };
            Ok((descriptor, name_of(plain.hash)))
        };
        let (descriptor, diff_id) = finish().map_err(errors::temporary)?;
        Ok(Self { file, descriptor, diff_id })
    }
}

fn append(archive: &mut tar::Builder<impl Write>, path: &str, content: &Content) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    let (mode, size, data): (_, _, Box<dyn Read>) = match content {
        Content::Folder { mode } => {
            header.set_entry_type(tar::EntryType::Directory);
            (*mode, 0, Box::new(io::empty()))
        }
        Content::Text(text) => (0o644, text.len() as u64, Box::new(text.as_bytes())),
        Content::File(source) | Content::Program(source) => {
            let file = File::open(source)?;
            let size = file.metadata()?.len();
            let mode = if matches!(content, Content::Program(_)) { 0o755 } else { 0o666 };
            (mode, size, Box::new(file.take(size)))
        }
    };
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    archive.append_data(&mut header, path.trim_start_matches('/'), data)
}

pub(super) fn digest(bytes: &[u8]) -> String {
    name_of(Sha256::new_with_prefix(bytes))
}

fn name_of(hash: Sha256) -> String {
    format!("sha256:{}", kale_plan::digest::hex(&hash.finalize()))
}

/// A writer that hashes the bytes written to it.
struct Hashed<W> {
    out: W,
    hash: Sha256,
}

impl<W> Hashed<W> {
    fn new(out: W) -> Self {
        Self { out, hash: Sha256::new() }
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.hash.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
