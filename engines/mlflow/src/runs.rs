//! Finds or creates experiments and runs.
//!
//! The server chooses a run's id, so a repeated request would create a second run. Runs are
//! therefore found by a tag. If two senders create one at the same time, both choose the same of
//! the two runs, and delete the other.

use kale_records::Status;
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{all_pages, integer, items, text};
use crate::{Client, Error, Result};

const IDENTITY_TAG: &str = "kale.run";
/// When the request to create the run was made.
const CREATED_TAG: &str = "kale.created";
const PAGE: usize = 100;

/// A run as the server describes it.
pub(crate) struct Run(pub Value);

impl Run {
    pub fn id(&self) -> &str {
        self.info("run_id")
    }

    pub fn info(&self, field: &str) -> &str {
        text(&self.0["info"][field])
    }

    pub fn time(&self, field: &str) -> i64 {
        integer(&self.0["info"][field])
    }

    pub fn is_deleted(&self) -> bool {
        self.info("lifecycle_stage") == "deleted"
    }

    /// The entry `key` among the run's `tags`, `params` or latest `metrics`.
    pub fn entry(&self, list: &str, key: &str) -> Option<&Value> {
        items(&self.0["data"][list]).iter().find(|entry| entry["key"] == key)
    }

    pub fn tag(&self, key: &str) -> &str {
        self.entry("tags", key).map_or("", |entry| text(&entry["value"]))
    }
}

pub(crate) fn pair(key: &str, value: &str) -> Value {
    json!({"key": key, "value": value})
}

pub(crate) fn status_word(status: Status) -> &'static str {
    match status {
        Status::Running => "RUNNING",
        Status::Succeeded => "FINISHED",
        Status::Failed => "FAILED",
        Status::Cancelled => "KILLED",
    }
}

pub(crate) struct Experiment<'a> {
    pub client: &'a Client,
    pub id: String,
}

impl Client {
    pub(crate) fn experiment(&self, name: &str) -> Result<Experiment<'_>> {
        let url = self.api("experiments/get-by-name", &[("experiment_name", name)])?;
        let find = || self.call(Method::GET, url.clone(), None, self.first_timeout);
        let found = match find() {
            Err(error) if error.has_code("RESOURCE_DOES_NOT_EXIST") => {
                // This fails if another sender has just created the experiment.
                let created = self.post("experiments/create", &json!({"name": name}));
                find().map_err(|error| created.err().unwrap_or(error))?
            }
            found => found?,
        };
        let id = text(&found["experiment"]["experiment_id"]).to_owned();
        if found["experiment"]["lifecycle_stage"] == "deleted" {
            return Err(Error::new(format!(
                "the experiment `{name}` is deleted, and still holds that name; restore it with \
                 `mlflow experiments restore -x {id}`, or remove it with `mlflow gc`"
            )));
        }
        Ok(Experiment { client: self, id })
    }

    pub(crate) fn log(&self, run: &Run, list: &str, entries: &[Value]) -> Result<()> {
        // A batch holds 1,000 metrics or 100 other entries, and 1 MB. A value may take 36 kB.
        let size = if list == "metrics" { 1000 } else { 25 };
        entries.chunks(size).try_for_each(|batch| {
            self.post("runs/log-batch", &json!({"run_id": run.id(), list: batch})).map(drop)
        })
    }

    pub(crate) fn set_status(&self, run: &Run, status: Status, ended: i64) -> Result<()> {
        let mut update = json!({"run_id": run.id(), "status": status_word(status)});
        if status != Status::Running {
            update["end_time"] = ended.into();
        }
        self.post("runs/update", &update).map(drop)
    }
}

impl Experiment<'_> {
    /// The run with this `identity`, created if need be. A run that a user has deleted is returned
    /// as it is, and not created again.
    pub fn run(&self, identity: &str, name: &str, started: i64, tags: &[Value]) -> Result<Run> {
        if let Some(run) = self.find(identity)? {
            return Ok(run);
        }
        let created = format!("{:015}", kale_core::now_millis());
        let own = [pair(IDENTITY_TAG, identity), pair(CREATED_TAG, &created)];
        let tags = [tags, &own[..]].concat();
        let request = json!({"experiment_id": self.id, "run_name": name, "start_time": started, "tags": tags});
        let mut answer = self.client.post("runs/create", &request)?;
        // A search may be served by a replica that does not have the new run yet.
        let created = answer.get_mut("run").map(|run| Run(run.take()));
        self.find(identity)?.or(created).ok_or_else(|| Error::new("the server has created no run"))
    }

    pub fn find(&self, identity: &str) -> Result<Option<Run>> {
        let mut runs = self.all(&format!("tags.`{IDENTITY_TAG}` = '{identity}'"), "ALL")?;
        runs.sort_by_cached_key(|run| [run.tag(CREATED_TAG), run.id()].map(String::from));
        for duplicate in runs.iter().skip(1).filter(|run| !run.is_deleted()) {
            // A user may lack the permission to delete, or another sender may have been first.
            match self.client.post("runs/delete", &json!({"run_id": duplicate.id()})) {
                Err(error) if error.is_outage() => return Err(error),
                _ => {}
            }
        }
        Ok(runs.into_iter().next())
    }

    /// The runs that match `filter`. `view` is `ALL` or `ACTIVE_ONLY`.
    pub fn all(&self, filter: &str, view: &str) -> Result<Vec<Run>> {
        let runs = all_pages("runs", |token| self.search(filter, view, PAGE, token))?;
        Ok(runs.into_iter().map(Run).collect())
    }

    pub fn has_active(&self, filter: &str) -> Result<bool> {
        Ok(!items(&self.search(filter, "ACTIVE_ONLY", 1, "")?["runs"]).is_empty())
    }

    fn search(&self, filter: &str, view: &str, most: usize, token: &str) -> Result<Value> {
        let mut request = json!({
            "experiment_ids": [self.id], "filter": filter, "run_view_type": view, "max_results": most,
        });
        if !token.is_empty() {
            request["page_token"] = token.into();
        }
        self.client.post("runs/search", &request)
    }

    pub fn page_of(&self, run: &Run) -> String {
        let plain = |id: &str| id.replace(|c: char| !c.is_ascii_graphic(), "");
        let (uri, experiment, run) = (&self.client.server.uri, plain(&self.id), plain(run.id()));
        format!("{uri}/#/experiments/{experiment}/runs/{run}")
    }
}
