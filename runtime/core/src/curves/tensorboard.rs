//! TensorBoard's event files: TFRecords that each hold a protobuf `Event`.
//!
//! Scalars need only five fields of `Event`, too few to justify building a protobuf library.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::Curve;
use crate::storage::write_whole;

/// TensorBoard reads the files that have `tfevents` in their names.
const FILE_NAME: &str = "events.out.tfevents.0.kale-rs";
/// The directory for the curves that cells log. Generated job names never start with `_`.
const NOTEBOOK: &str = "_notebook";

/// Writes the input of `tensorboard --logdir FOLDER`: a directory with an event file for each job.
pub fn save_tensorboard(folder: impl AsRef<Path>, curves: &[Curve]) -> io::Result<()> {
    let mut by_job = BTreeMap::<_, Vec<Curve>>::new();
    for curve in curves {
        let name = curve.job.as_deref().map_or(NOTEBOOK.into(), folder_name);
        by_job.entry(name).or_default().push(curve.clone());
    }
    by_job.iter().try_for_each(|(name, curves)| {
        let path = folder.as_ref().join(name).join(FILE_NAME);
        write_whole(&path, &mut |out| out.write_all(&event_file(curves)))
    })
}

/// Sanitises a job's name, which is user input and must not escape the directory.
fn folder_name(job: &str) -> String {
    let fit = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
    job.chars().take(60).map(fit).collect()
}

/// The content of an event file that holds `curves` as scalars.
fn event_file(curves: &[Curve]) -> Vec<u8> {
    let mut file = Vec::new();
    let first = curves.iter().flat_map(|curve| &curve.points).next();
    let mut version = event(first.map_or(0.0, |point| point.time), 0);
    nested(&mut version, 3, b"brain.Event:2");
    record(&mut file, &version);
    for (curve, point) in curves.iter().flat_map(|c| c.points.iter().map(move |point| (c, point))) {
        let (mut value, mut summary) = (Vec::new(), Vec::new());
        nested(&mut value, 1, curve.name.as_bytes());
        value.push(2 << 3 | 5);
        value.extend(point.value.map_or(f32::NAN, |value| value as f32).to_le_bytes());
        nested(&mut summary, 1, &value);
        let mut scalar = event(point.time, point.step);
        nested(&mut scalar, 5, &summary);
        record(&mut file, &scalar);
    }
    file
}

/// An `Event` with its fields `wall_time` and `step`.
fn event(time: f64, step: u64) -> Vec<u8> {
    let mut event = vec![1 << 3 | 1];
    event.extend(time.to_le_bytes());
    event.push(2 << 3);
    varint(&mut event, step);
    event
}

fn nested(message: &mut Vec<u8>, field: u8, content: &[u8]) {
    message.push(field << 3 | 2);
    varint(message, content.len() as u64);
    message.extend(content);
}

fn varint(message: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        message.push(number as u8 | 0x80);
        number >>= 7;
    }
    message.push(number as u8);
}

fn record(file: &mut Vec<u8>, content: &[u8]) {
    for part in [&(content.len() as u64).to_le_bytes(), content] {
        file.extend(part);
        file.extend(crc32c(part).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes());
    }
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), shift))
}
