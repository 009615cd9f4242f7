//! SHA-256, by which values and files are known to be the same.

use std::io::{self, BufReader, Read, Write};

use sha2::{Digest, Sha256};

/// Passes on what is written, and hashes it.
pub struct Hashing<W> {
    out: W,
    hash: Sha256,
    bytes: u64,
}

/// What identifies some bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Content {
    /// Their number.
    pub bytes: u64,
    /// Their hash, in hexadecimal.
    pub sha256: String,
}

impl<W: Write> Hashing<W> {
    /// Starts with nothing written.
    pub fn new(out: W) -> Self {
        Hashing { out, hash: Sha256::new(), bytes: 0 }
    }

    /// What has been written.
    pub fn finish(self) -> Content {
        let sha256 = self.hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        Content { bytes: self.bytes, sha256 }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.hash.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Copies `input` to its end, and tells what that was.
pub fn copy(input: impl Read, out: impl Write) -> io::Result<Content> {
    let mut out = Hashing::new(out);
    io::copy(&mut BufReader::with_capacity(1 << 18, input), &mut out)?;
    Ok(out.finish())
}

/// 32 digits of a hash of `parts`. Where one part ends and the next begins counts too.
pub fn of_parts<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut out = Hashing::new(io::sink());
    for part in parts {
        out.hash.update((part.as_ref().len() as u64).to_le_bytes());
        out.hash.update(part);
    }
    out.finish().sha256[..32].into()
}
