//! The hashes by which values and files are known to be the same. What is stored has SHA-256.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use sha2::{Digest, Sha256};

/// Beyond so many bytes a thread does the hashing, which takes about as long as the writing.
const LARGE: u64 = 8 << 20;
const BUFFER: usize = 1 << 18;

/// Two lower-case digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Passes on what is written, and hashes it.
pub struct Hashing<W> {
    out: W,
    hash: Sha256,
    bytes: u64,
    helper: Option<(SyncSender<Vec<u8>>, JoinHandle<Sha256>)>,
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
        Hashing { out, hash: Sha256::new(), bytes: 0, helper: None }
    }

    /// What has been written.
    pub fn finish(self) -> Content {
        let hash = self.helper.map_or(self.hash, |(pieces, thread)| {
            drop(pieces);
            thread.join().expect("hashing does not panic")
        });
        let sha256 = hex(&hash.finalize());
        Content { bytes: self.bytes, sha256 }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        match &self.helper {
            Some((pieces, _)) => _ = pieces.send(bytes[..written].into()),
            None => self.hash.update(&bytes[..written]),
        }
        self.bytes += written as u64;
        if self.bytes > LARGE && self.helper.is_none() {
            let ((pieces, arriving), mut hash) = (sync_channel::<Vec<u8>>(16), self.hash.clone());
            let thread = std::thread::Builder::new().spawn(move || {
                arriving.iter().for_each(|piece| hash.update(piece));
                hash
            });
            self.helper = thread.ok().map(|thread| (pieces, thread));
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Copies `input` to its end, and tells what that was.
pub fn copy(input: impl Read, out: impl Write) -> io::Result<Content> {
    let mut out = Hashing::new(out);
    io::copy(&mut BufReader::with_capacity(BUFFER, input), &mut out)?;
    Ok(out.finish())
}

/// A fast hash of `input`, which only the same build of a program is sure to repeat.
///
/// A CRC would not do: it is the same for all files of one length that end in their own.
pub fn quick(input: impl Read) -> io::Result<u64> {
    let (mut input, mut hash) = (BufReader::with_capacity(BUFFER, input), DefaultHasher::new());
    while let piece @ [_, ..] = input.fill_buf()? {
        hash.write(piece);
        let count = piece.len();
        input.consume(count);
    }
    Ok(hash.finish())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thread_gives_the_same_hash() {
        let bytes: Vec<u8> = (0..LARGE + (1 << 20)).map(|index| (index % 251) as u8).collect();
        let mut out = Hashing::new(io::sink());
        bytes.chunks(100_000).for_each(|piece| out.write_all(piece).unwrap());
        assert!(out.helper.is_some());
        let direct: String = hex(&Sha256::digest(&bytes));
        assert_eq!(out.finish(), Content { bytes: bytes.len() as u64, sha256: direct });
    }
}
