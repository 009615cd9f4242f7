//! Brings a run on the server into line with its report.

use kale_records::Status;

use crate::keys::{self, LONGEST_TAG};
use crate::report::ERROR_TAG;
use crate::runs::{Run, pair, status_word};
use crate::{Blobs, Client, Error, Report, Result};

/// The tag that says which artifacts are missing, and why.
const OMITTED_TAG: &str = "kale.omitted";

pub struct Sent {
    /// The address of the run's page.
    pub url: String,
    /// A sentence for each part of the run that the server will never take.
    pub omitted: Vec<String>,
}

impl Client {
    /// Sends what the server lacks of `report`. `on_page` gets the address of the run's page as
    /// soon as the run exists.
    pub fn send(&self, report: &Report, blobs: Blobs<'_>, on_page: &dyn Fn(&str)) -> Result<Sent> {
        let attempt = || self.attempt(report, blobs, on_page);
        // Another sender may have deleted a run as a duplicate, or added the same entry just then.
        let again = |error: Error| if error.has_status(&[400]) { attempt() } else { Err(error) };
        attempt().or_else(again).or_else(again)
    }

    fn attempt(&self, report: &Report, blobs: Blobs<'_>, on_page: &dyn Fn(&str)) -> Result<Sent> {
        let experiment = self.experiment(&report.experiment)?;
        let tags = report.sweep.as_ref().map(|sweep| experiment.child_tags(sweep, report));
        let tags = tags.transpose()?.unwrap_or_default();
        let run = experiment.run(&report.identity, &report.name, report.started, &tags)?;
        let url = experiment.page_of(&run);
        on_page(&url);
        if run.is_deleted() {
            return Ok(Sent { url, omitted: vec!["the run has been deleted in MLflow".into()] });
        }
        self.fill(&run, report)?;
        report.sweep.iter().try_for_each(|sweep| experiment.update_parent(sweep, report))?;

        // Artifacts are last, so that a failing artifact store holds back nothing else.
        let omitted = self.send_artifacts(&run, report, blobs)?;
        let text = keys::value(&omitted.join("\n"), LONGEST_TAG);
        if report.status != Status::Running && run.tag(OMITTED_TAG) != text {
            self.log(&run, "tags", &[pair(OMITTED_TAG, &text)])?;
        }
        Ok(Sent { url, omitted })
    }

    fn fill(&self, run: &Run, report: &Report) -> Result<()> {
        // A parameter cannot be changed, and an orchestrator may have respelt a number.
        let new = report.parameters.iter().filter(|(key, _)| run.entry("params", key).is_none());
        self.log(run, "params", &Vec::from_iter(new.map(|(key, value)| pair(key, value))))?;
        let changed = report.tags.iter().filter(|(key, value)| run.tag(key) != *value);
        self.log(run, "tags", &Vec::from_iter(changed.map(|(key, value)| pair(key, value))))?;
        if report.status == Status::Succeeded && !run.tag(ERROR_TAG).is_empty() {
            self.log(run, "tags", &[pair(ERROR_TAG, "")])?;
        }
        self.send_numbers(run, report)?;
        // A pod cannot tell a cancelled run from a failed one, and KFP can retry a failed run.
        let is_open = !matches!(run.info("status"), "FINISHED" | "KILLED");
        let is_news =
            report.status != Status::Running && run.info("status") != status_word(report.status);
        if is_open && is_news {
            self.set_status(run, report.status, report.ended)?;
        }
        Ok(())
    }
}
