//! A schedule's ConfigMaps. Each belongs to one revision, which earlier runs may still need.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kale_cluster::api::{explain, retry, unless_gone};
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::{REVISION_LABEL, SCHEDULE_LABEL, Summary};
use crate::{Error, Result};

const KEPT_REVISIONS: usize = 20;

pub(crate) struct ConfigMaps(Api<ConfigMap>);

fn refused(verb: &str) -> impl Fn(kube::Error) -> Error {
    move |error| Error::new(explain(&error, &format!("{verb} ConfigMaps")))
}

/// The labels of a revision's runs and ConfigMaps.
pub(crate) fn labels(summary: &Summary) -> Value {
    json!({SCHEDULE_LABEL: summary.id, REVISION_LABEL: summary.revision})
}

impl ConfigMaps {
    pub fn of(client: &Client) -> ConfigMaps {
        ConfigMaps(Api::default_namespaced(client.clone()))
    }

    pub async fn create(&self, object: Value) -> Result<()> {
        let object = serde_json::from_value(object).map_err(Error::new)?;
        let params = PostParams::default();
        match retry(|| self.0.create(&params, &object)).await {
            // The name is unique to the revision, so an earlier request's response was lost.
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            created => created.map(drop).map_err(refused("create")),
        }
    }

    pub async fn get(&self, name: &str) -> Result<Option<ConfigMap>> {
        retry(|| self.0.get_opt(name)).await.map_err(refused("read"))
    }

    /// Those of the schedule `id`, or of one of its revisions, newest first.
    async fn list(&self, id: &str, revision: Option<&str>) -> Result<Vec<ObjectMeta>> {
        let only = revision.map(|it| format!(",{REVISION_LABEL}={it}")).unwrap_or_default();
        let params = ListParams::default().labels(&format!("{SCHEDULE_LABEL}={id}{only}"));
        let mut all = retry(|| self.0.list_metadata(&params)).await.map_err(refused("list"))?.items;
        all.sort_by_key(|it| std::cmp::Reverse(it.creation_timestamp()));
        Ok(all.into_iter().map(|it| it.metadata).collect())
    }

    /// Applies a merge patch to the metadata of a revision's ConfigMaps.
    pub async fn change(&self, id: &str, revision: &str, metadata: Value) -> Result<()> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"metadata": metadata})));
        for name in self.list(id, Some(revision)).await?.into_iter().filter_map(|it| it.name) {
            let patched = retry(|| self.0.patch_metadata(&name, &params, &patch)).await;
            unless_gone(patched).map_err(refused("patch"))?;
        }
        Ok(())
    }

    /// Deletes those of the schedule `id`, or of one of its revisions.
    pub async fn delete(&self, id: &str, revision: Option<&str>) -> Result<()> {
        self.delete_each(self.list(id, revision).await?).await
    }

    /// Deletes those of all but the newest revisions.
    pub async fn prune(&self, id: &str) -> Result<()> {
        let (mut old, mut revisions) = (self.list(id, None).await?, BTreeSet::new());
        old.retain(|it| {
            revisions.insert(it.labels.as_ref().and_then(|it| it.get(REVISION_LABEL).cloned()));
            revisions.len() > KEPT_REVISIONS
        });
        self.delete_each(old).await
    }

    async fn delete_each(&self, all: Vec<ObjectMeta>) -> Result<()> {
        let params = DeleteParams::default();
        for name in all.into_iter().filter_map(|it| it.name) {
            unless_gone(retry(|| self.0.delete(&name, &params)).await)
                .map_err(refused("delete"))?;
        }
        Ok(())
    }
}
