//! The hashes that identify values and files. Stored hashes are SHA-256.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use kale_plan::digest::{Content, hex};
use sha2::{Digest, Sha256};

/// Beyond this many bytes, hashing moves to a thread, since it takes about as long as writing.
const LARGE: u64 = 8 << 20;
const BUFFER: usize = 1 << 18;

/// A writer that hashes the bytes that it forwards.
pub struct Hashing<W> {
    out: W,
    hash: Sha256,
    bytes: u64,
    helper: Option<(SyncSender<Vec<u8>>, JoinHandle<Sha256>)>,
}

impl<W: Write> Hashing<W> {
    pub fn new(out: W) -> Self {
        Hashing { out, hash: Sha256::new(), bytes: 0, helper: None }
    }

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

/// Copies all of `input` to `out`, and returns the size and hash of the bytes.
pub fn copy(input: impl Read, out: impl Write) -> io::Result<Content> {
    let mut out = Hashing::new(out);
    io::copy(&mut BufReader::with_capacity(BUFFER, input), &mut out)?;
    Ok(out.finish())
}

/// A fast hash of `input`, guaranteed to be stable only within one build of a program.
///
/// A CRC is unsuitable: all files of one length that end in their own CRC have the same CRC.
pub fn quick(input: impl Read) -> io::Result<u64> {
    let (mut input, mut hash) = (BufReader::with_capacity(BUFFER, input), DefaultHasher::new());
    while let piece @ [_, ..] = input.fill_buf()? {
        hash.write(piece);
        let count = piece.len();
        input.consume(count);
    }
    Ok(hash.finish())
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
