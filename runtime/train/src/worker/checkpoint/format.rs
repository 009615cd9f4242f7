//! A checkpoint's file, in the safetensors format.
//!
//! The weights keep their own names. The tensor [`STATE`] holds a serialised state, and the last
//! tensor, [`CHECKSUM`], is a CRC-32 of all bytes before it, so that the file can be written in one
//! pass. In formats 1 and 2 the metadata has a CRC-32 of all tensors' names and bytes, in the order
//! of their names. Format 1 has no job id.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};

use candle_core::{Error, Result};
use crc32fast::Hasher;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::worker::buckets::Held;
use crate::{Worker, failure};

const VERSION: u32 = 3;
const VERSION_KEY: &str = "kale_checkpoint";
const JOB_KEY: &str = "job";
const DATA_KEY: &str = "data";
const WORKERS_KEY: &str = "workers";
const HELD_KEY: &str = "held_buckets";
const PARENT_KEY: &str = "resumed_from";
const OLD_CHECKSUM_KEY: &str = "crc32";
pub(super) const STATE: &str = "kale/state";
pub(super) const CHECKSUM: &str = "kale/crc32";
/// The same limit on the header's length as in the safetensors crate.
const LONGEST_HEADER: u64 = 100_000_000;

/// The job that has written a checkpoint, and the checkpoint's position.
pub(crate) type Origin = (String, usize);

pub(super) struct Header {
    pub format: u32,
    /// Empty in format 1.
    pub job: String,
    /// The checksum of the job's examples. Empty in formats 1 and 2, and for a loop of the user's.
    pub data: String,
    /// The job's number of workers. Absent in formats 1 and 2.
    pub workers: Option<usize>,
    pub held: Held,
    /// The checkpoint that the job has resumed from.
    pub parent: Option<Origin>,
    /// The tensors, in the file's order.
    pub tensors: Vec<(String, TensorInfo)>,
    old_checksum: Option<String>,
    /// The header as it stands in the file.
    pub bytes: Vec<u8>,
}

/// The header of a file with these tensors, which are followed by [`STATE`] and [`CHECKSUM`].
pub(super) fn header(
    tensors: impl Iterator<Item = (String, Dtype, Vec<usize>)>,
    state_bytes: usize,
    worker: &Worker,
) -> Result<Vec<u8>> {
    let last = [(STATE, state_bytes), (CHECKSUM, size_of::<u32>())];
    let mut end = 0;
    let tensors = tensors.chain(last.map(|(name, length)| (name.into(), Dtype::U8, vec![length])));
    let tensors = Vec::from_iter(tensors.map(|(name, dtype, shape)| {
        let start = end;
        end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        (name, TensorInfo { dtype, shape, data_offsets: (start, end) })
    }));
    let fields = [
        (VERSION_KEY, VERSION.to_string()),
        (JOB_KEY, worker.job_id.clone()),
        (DATA_KEY, worker.data_checksum.clone()),
        (WORKERS_KEY, worker.size().to_string()),
        (HELD_KEY, serde_json::to_string(&worker.held).map_err(failure)?),
    ];
    let parent =
        worker.parent.as_ref().map(|(job, position)| (PARENT_KEY, format!("{job} {position}")));
    let fields = fields.into_iter().chain(parent).map(|(key, value)| (key.into(), value));
    let metadata = Metadata::new(Some(fields.collect()), tensors)?;
    let mut json = serde_json::to_vec(&metadata).map_err(failure)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

impl Header {
    pub fn read(file: &mut dyn Read) -> Result<Header> {
        let mut length = [0; 8];
        file.read_exact(&mut length).map_err(unreadable)?;
        let mut bytes = length.to_vec();
        let json_length = u64::from_le_bytes(length).min(LONGEST_HEADER);
        file.take(json_length).read_to_end(&mut bytes).map_err(unreadable)?;
        let metadata: Metadata = serde_json::from_slice(&bytes[8..]).map_err(|_| damaged())?;
        let field = |key: &str| metadata.metadata().as_ref()?.get(key).cloned();
        let format = match field(VERSION_KEY).and_then(|version| version.parse::<u32>().ok()) {
            Some(format @ 1..=VERSION) => format,
            Some(version) => {
                return Err(failure(format!(
                    "it has format {version}, and this kale-rs reads format {VERSION}: upgrade kale-rs"
                )));
            }
            None => return Err(failure("it holds tensors, but is no checkpoint")),
        };
        let mut tensors =
            Vec::from_iter(metadata.tensors().into_iter().map(|(name, it)| (name, it.clone())));
        tensors.sort_by_key(|(name, info)| (info.data_offsets, name.clone()));
        let parent = field(PARENT_KEY).and_then(|text| {
            let (job, position) = text.rsplit_once(' ')?;
            Some((job.into(), position.parse().ok()?))
        });
        let [job, data] = [JOB_KEY, DATA_KEY].map(|key| field(key).unwrap_or_default());
        Ok(Header {
            format,
            job,
            data,
            workers: field(WORKERS_KEY).and_then(|it| it.parse().ok()),
            held: field(HELD_KEY).and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default(),
            parent,
            tensors,
            old_checksum: field(OLD_CHECKSUM_KEY),
            bytes,
        })
    }
}

/// Reads the tensors after a header, in the file's order, and verifies the checksum.
pub(super) struct Body<'a> {
    file: &'a mut dyn Read,
    header: &'a Header,
    /// The checksum of each tensor's name and bytes, for the older formats.
    by_name: BTreeMap<String, Hasher>,
    whole: Hasher,
}

impl<'a> Body<'a> {
    pub fn new(header: &'a Header, file: &'a mut dyn Read) -> Body<'a> {
        let mut body = Body { file, header, by_name: BTreeMap::new(), whole: Hasher::new() };
        body.whole.update(&header.bytes);
        for (name, _) in header.tensors.iter().filter(|_| header.old_checksum.is_some()) {
            body.by_name.entry(name.clone()).or_default().update(name.as_bytes());
        }
        body
    }

    /// The next `length` bytes, which belong to the tensor `name`.
    pub fn read(&mut self, name: &str, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact(&mut bytes).map_err(unreadable)?;
        self.by_name.get_mut(name).unwrap_or(&mut self.whole).update(&bytes);
        Ok(bytes)
    }

    /// Fails unless all that has been read was intact, and was the whole file.
    pub fn finish(self) -> Result<()> {
        /// The CRC-32 of any bytes that end in their own CRC-32.
        const RESIDUE: u32 = 0x2144_df1c;
        let is_intact = match &self.header.old_checksum {
            None => self.whole.finalize() == RESIDUE,
            Some(expected) => {
                let mut sum = Hasher::new();
                self.by_name.values().for_each(|own| sum.combine(own));
                format!("{:08x}", sum.finalize()) == *expected
            }
        };
        let has_ended = self.file.read(&mut [0]).map_err(unreadable)? == 0;
        if is_intact && has_ended { Ok(()) } else { Err(damaged()) }
    }
}

pub(super) fn damaged() -> Error {
    failure("it is damaged or cut short; use an earlier one, or start from the beginning")
}

fn unreadable(error: io::Error) -> Error {
    if error.kind() == ErrorKind::UnexpectedEof { damaged() } else { failure(error) }
}
