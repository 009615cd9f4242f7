//! Blocking adapters for uploads and downloads. They buffer a few parts, never the whole blob.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Write};

use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{Error, MultipartUpload, ObjectStoreExt};
use tokio::task::JoinHandle;

use crate::Bucket;

/// The part size. S3 and Google accept 10,000 parts, which limits a blob to about 156 GiB.
const PART: usize = 16 << 20;
const MOST_PARTS: usize = 10_000;
const PARTS_IN_FLIGHT: usize = 3;

/// A blob smaller than one part takes a single request. Dropping an unfinished upload aborts it.
pub(crate) struct Upload<'a> {
    bucket: &'a Bucket,
    path: Path,
    part: Vec<u8>,
    parts_sent: usize,
    multipart: Option<Box<dyn MultipartUpload>>,
    in_flight: VecDeque<JoinHandle<Result<(), Error>>>,
}

impl<'a> Upload<'a> {
    pub fn new(bucket: &'a Bucket, path: Path) -> Self {
        let in_flight = VecDeque::new();
        Self { bucket, path, part: Vec::new(), parts_sent: 0, multipart: None, in_flight }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.multipart.is_some() {
            self.send_part()?;
            self.wait_until_in_flight(0)?;
        }
        let (client, path) = (self.bucket.client.clone(), self.path.clone());
        let (multipart, whole) = (self.multipart.take(), std::mem::take(&mut self.part));
        let request = async move {
            let Some(mut multipart) = multipart else {
                return client.put(&path, whole.into()).await;
            };
            let completed = multipart.complete().await;
            if completed.is_err() {
                let _ = multipart.abort().await;
            }
            completed
        };
        self.bucket.run(request).map(drop)
    }

    fn send_part(&mut self) -> io::Result<()> {
        self.parts_sent += 1;
        if self.parts_sent > MOST_PARTS {
            let limit = (PART * MOST_PARTS) >> 30;
            return Err(io::Error::other(format!(
                "a value in a bucket can have at most {limit} GiB"
            )));
        }
        self.wait_until_in_flight(PARTS_IN_FLIGHT - 1)?;
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => {
                let (client, path) = (self.bucket.client.clone(), self.path.clone());
                none.insert(self.bucket.run(async move { client.put_multipart(&path).await })?)
            }
        };
        let request = multipart.put_part(std::mem::take(&mut self.part).into());
        self.in_flight.push_back(self.bucket.runtime.spawn(request));
        Ok(())
    }

    fn wait_until_in_flight(&mut self, most: usize) -> io::Result<()> {
        while self.in_flight.len() > most
            && let Some(part) = self.in_flight.pop_front()
        {
            self.bucket.run(async move { part.await? })?;
        }
        Ok(())
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Send a full part only when more bytes arrive, so that the last part is never empty.
        if self.part.len() == PART && !bytes.is_empty() {
            self.send_part()?;
        }
        let taken = bytes.len().min(PART - self.part.len());
        self.part.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        // The server keeps, and bills, the parts of an upload that is not aborted.
        self.in_flight.iter().for_each(JoinHandle::abort);
        if let Some(mut multipart) = self.multipart.take() {
            let _ = self.bucket.run(async move { multipart.abort().await });
        }
    }
}

type Chunks = BoxStream<'static, Result<Vec<u8>, Error>>;

pub(crate) struct Download {
    bucket: Bucket,
    /// `None` after an error, which must never be mistaken for the end of the blob.
    chunks: Option<Chunks>,
    chunk: Cursor<Vec<u8>>,
    ended: bool,
}

impl Download {
    pub fn new(bucket: Bucket, chunks: Chunks) -> Self {
        Self { bucket, chunks: Some(chunks), chunk: Cursor::default(), ended: false }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.chunk.read(buffer)?;
            if count > 0 || buffer.is_empty() || self.ended {
                return Ok(count);
            }
            let mut chunks = self.chunks.take().ok_or(io::ErrorKind::BrokenPipe)?;
            let (chunk, chunks) =
                self.bucket.run(async move { Ok((chunks.try_next().await?, chunks)) })?;
            (self.chunks, self.ended) = (Some(chunks), chunk.is_none());
            self.chunk = Cursor::new(chunk.unwrap_or_default());
        }
    }
}
