//! The reports that wait in a cluster's store until a server has them.

use std::time::{Duration, Instant};

use kale_core::storage::Storage;
use serde::{Deserialize, Serialize};

use crate::{Client, Error, Report, Result, Sent, Server};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    version: u32,
    report: R,
}

pub struct Outbox<'a> {
    store: &'a dyn Storage,
    folder: String,
}

impl<'a> Outbox<'a> {
    /// The reports for `server`, which has the address by which pods reach it.
    pub fn new(store: &'a dyn Storage, server: &Server) -> Outbox<'a> {
        Outbox { store, folder: format!("mlflow/{}", server.digest()) }
    }

    fn key(&self, report: &Report) -> String {
        format!("{}/{}", self.folder, report.identity)
    }

    /// Sends `report`. Unless that succeeds, the report stays in the store.
    pub fn send(&self, report: &Report, client: Result<&Client>) -> Result<Sent> {
        let stored = Stored { version: VERSION, report };
        let kept = self
            .store
            .write(&self.key(report), &mut |out| Ok(serde_json::to_writer(out, &stored)?));
        let sent = client.and_then(|client| self.deliver(report, client));
        match (sent, kept) {
            (Err(error), Err(cause)) => {
                Err(Error::new(format!("{error}; and the store cannot keep the report: {cause}")))
            }
            (sent, _) => sent,
        }
    }

    /// Sends the waiting reports, and passes each one's name and outcome to `observer`. No report is
    /// begun after an outage, or after `time_limit`.
    pub fn flush(
        &self,
        client: &Client,
        time_limit: Duration,
        observer: &mut dyn FnMut(&str, Result<Sent>),
    ) -> Result<()> {
        let began = Instant::now();
        for key in self.store.list(&self.folder)? {
            // Another pod may have sent the report in the meantime.
            let Some(json) = self.store.read_bytes(&key)? else { continue };
            let sent = parse(&key, &json).and_then(|report| self.deliver(&report, client));
            let is_outage = sent.as_ref().is_err_and(Error::is_outage);
            observer(key.rsplit('/').next().unwrap_or(&key), sent);
            if is_outage || began.elapsed() > time_limit {
                break;
            }
        }
        Ok(())
    }

    fn deliver(&self, report: &Report, client: &Client) -> Result<Sent> {
        let sent = client.send(report, &|key| self.store.read(key), &|_| {})?;
        // A report that stays is only compared with the server once more.
        let _ = self.store.remove(&self.key(report));
        Ok(sent)
    }
}

fn parse(key: &str, json: &[u8]) -> Result<Report> {
    let damaged = |error| Error::new(format!("`{key}` in the store is damaged: {error}"));
    let stored: Stored<serde::de::IgnoredAny> = serde_json::from_slice(json).map_err(damaged)?;
    if stored.version > VERSION {
        return Err(Error::new(format!("a newer kale-rs wrote `{key}`; upgrade to send it")));
    }
    Ok(serde_json::from_slice::<Stored<Report>>(json).map_err(damaged)?.report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_of_a_newer_format_is_refused() {
        let error = parse("a", br#"{"version": 2, "report": []}"#).unwrap_err();
        assert!(error.to_string().contains("newer"), "{error}");
    }
}
