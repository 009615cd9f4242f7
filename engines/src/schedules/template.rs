//! The record that each run of one revision starts from: its steps, parameters and notebook.
//!
//! Every machine needs the template to list the runs. So it is kept in the store or, since writing
//! to a claim would take a pod, in a ConfigMap. A machine keeps a copy of each that it has used.

use std::io::{BufReader, Read};
use std::path::PathBuf;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use kale_plan::names;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::config_maps::{ConfigMaps, labels};
use super::{Summary, known};
use crate::cluster::open_store;
use crate::record::{History, Record};
use crate::settings::Settings;
use crate::{Error, Result, connect};

const VERSION: u32 = 1;
const FILE: &str = "record.json.gz";
/// Just below the size limit of a ConfigMap.
const LARGEST_CONFIG_MAP: usize = 1_000_000;
const LARGEST_UNPACKED: u64 = 1 << 29;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    record: Record,
    attachments: Vec<(String, String)>,
}

/// The template of one revision.
pub(super) struct Template<'a> {
    pub id: &'a str,
    pub revision: &'a str,
}

impl<'a> Template<'a> {
    pub fn of(summary: &'a Summary) -> Template<'a> {
        Template { id: &summary.id, revision: &summary.revision }
    }

    fn key(&self) -> String {
        format!("schedules/templates/{}/{}", self.id, self.revision)
    }

    fn config_map(&self) -> String {
        format!("kale-{}-{}-record", self.id, self.revision)
    }

    fn copy(&self, history: &History) -> PathBuf {
        known::folder(history).join(self.id).join(format!("{}.json.gz", self.revision))
    }

    /// Stores `record` as the template of `summary` where other machines find it.
    pub async fn publish(
        summary: &Summary,
        record: &Record,
        settings: &Settings,
        note: &mut dyn FnMut(String),
    ) -> Result<()> {
        let (template, mut bytes) = (Template::of(summary), pack(record, &record.attachments)?);
        if let Some(store) = open_store(settings).await? {
            return store.write_bytes(&template.key(), &bytes).map_err(Error::new);
        }
        if bytes.len() > LARGEST_CONFIG_MAP {
            bytes = pack(record, &[])?;
            note(
                "warning: the notebook is too large for a ConfigMap, so reports on other machines \
                 will have no cells; clear its outputs, or use a bucket as the store"
                    .into(),
            );
        }
        let object = json!({
            "metadata": {"name": template.config_map(), "labels": labels(summary)},
            "immutable": true,
            "binaryData": {FILE: ByteString(bytes)},
        });
        ConfigMaps::of(&connect::kubernetes(settings).await?).create(object).await
    }

    /// Keeps a copy on this machine.
    pub fn keep(&self, record: &Record, history: &History) -> Result<()> {
        match self.copy(history) {
            path if path.exists() => Ok(()),
            path => known::write(history, &path, &pack(record, &record.attachments)?),
        }
    }

    /// Returns `None` if neither this machine, the store nor the namespace has the template.
    pub async fn load(&self, history: &History, settings: &Settings) -> Result<Option<Record>> {
        let mut bytes = std::fs::read(self.copy(history)).ok();
        if bytes.is_none() {
            bytes = match open_store(settings).await? {
                Some(store) => store.read_bytes(&self.key()).map_err(Error::new)?,
                None => {
                    let maps = ConfigMaps::of(&connect::kubernetes(settings).await?);
                    let found = maps.get(&self.config_map()).await?;
                    found.and_then(|it| it.binary_data?.remove(FILE)).map(|it| it.0)
                }
            };
        }
        bytes.map(|bytes| unpack(&bytes)).transpose()
    }
}

fn pack(record: &Record, attachments: &[(String, String)]) -> Result<Vec<u8>> {
    let stored = json!({"version": VERSION, "record": record, "attachments": attachments});
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    std::io::Write::write_all(&mut packer, stored.to_string().as_bytes()).map_err(Error::new)?;
    packer.finish().map_err(Error::new)
}

fn unpack(bytes: &[u8]) -> Result<Record> {
    let text = BufReader::new(GzDecoder::new(bytes).take(LARGEST_UNPACKED));
    let stored = serde_json::from_reader(text).ok().filter(|it: &Stored| it.version == VERSION);
    let Stored { mut record, mut attachments, .. } = stored.ok_or_else(|| {
        Error::new("its template is damaged, or a newer kale-rs wrote it; upgrade kale-rs")
    })?;
    // The names become files beside a run's record.
    attachments.retain(|(name, _)| {
        names::is_word(name) && (name.starts_with("notebook.") || name == "Cargo.lock")
    });
    record.attachments = attachments;
    Ok(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_brings_only_the_files_of_a_record() {
        let record = Record::new(&Default::default(), "nb.rs", "argo", &Default::default());
        let files = ["notebook.rs", "../notebook.rs", "notebook./../x", "run.json", "Cargo.lock"];
        let bytes = pack(&record, &files.map(|name| (name.into(), String::new()))).unwrap();
        let kept = unpack(&bytes).unwrap().attachments;
        assert_eq!(Vec::from_iter(kept.iter().map(|it| &it.0)), ["notebook.rs", "Cargo.lock"]);
        assert!(unpack(&bytes[..bytes.len() / 2]).is_err());
    }
}
