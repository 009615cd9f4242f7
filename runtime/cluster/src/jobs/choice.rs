//! Which kinds of job a cluster has, and which of them a job gets.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kale_jobs::{Error, Kind, Result};
use kube::{Api, Client};

use super::cannot;
use super::kinds::{DRIVERS, Facts, driver};
use crate::api::{code, retry};

/// Whether the cluster has this kind. Kubeflow's notebooks share a group with some, so the group
/// alone proves nothing.
async fn is_served(client: &Client, facts: Facts) -> Result<bool> {
    let wanted = facts.resource();
    match retry(|| client.list_api_group_resources(&wanted.api_version)).await {
        Ok(list) => Ok(list.resources.iter().any(|served| served.name == wanted.plural)),
        Err(error) if code(&error) == Some(404) => Ok(false),
        Err(error) => Err(cannot(format!("ask whether the cluster has {}", facts.one()))(error)),
    }
}

/// The kinds that the cluster has, the preferred first.
pub async fn served(client: &Client) -> Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    for facts in DRIVERS.iter().map(|driver| driver.facts()) {
        kinds.extend(is_served(client, facts).await?.then_some(facts.kind));
    }
    Ok(kinds)
}

/// The kinds that a job may get, the preferred first. A choice is never overridden. Left open, a
/// job is an MPIJob only if it has an image with MPI.
pub fn candidates(asked: Option<Kind>, served: &[Kind], has_mpi: bool) -> Result<Vec<Kind>> {
    let fits = |kind: &Kind| match asked {
        Some(Kind::MpiJob) => kind.is_mpi(),
        Some(asked) => *kind == asked,
        None => has_mpi || !kind.is_mpi(),
    };
    let kinds = Vec::from_iter(served.iter().copied().filter(fits));
    if kinds.is_empty() {
        let facts = driver(asked.unwrap_or(Kind::Indexed))?.facts();
        let (resource, others) =
            (facts.resource(), Vec::from_iter(served.iter().map(|it| it.key())));
        return Err(Error::new(format!(
            "{} was asked for, but this cluster has no `{}.{}`; install {}, leave the job's kind \
             open, or choose from {}",
            facts.one(),
            resource.plural,
            resource.group,
            facts.operator,
            others.join(", ")
        )));
    }
    Ok(kinds)
}

/// The kind of the job `name`, with a note if that is not the usual one.
pub(super) async fn choose(
    client: &Client,
    name: &str,
    asked: Option<Kind>,
    has_mpi: bool,
) -> Result<Kind> {
    let kinds = candidates(asked, &served(client).await?, has_mpi)?;
    if asked.is_some() || kinds[0] == Kind::TfJob {
        return Ok(kinds[0]);
    }
    // A role that was made before the cluster got its operator still allows Indexed Jobs.
    let mut chosen = Kind::Indexed;
    for kind in kinds {
        if may_create(client, kind).await {
            chosen = kind;
            break;
        }
    }
    eprintln!(
        "note: this cluster has no TFJobs, so job `{name}` is {}",
        driver(chosen)?.facts().one()
    );
    Ok(chosen)
}

async fn may_create(client: &Client, kind: Kind) -> bool {
    let Ok(resource) = driver(kind).map(|driver| driver.facts().resource()) else { return false };
    let resource_attributes = Some(ResourceAttributes {
        namespace: Some(client.default_namespace().into()),
        group: Some(resource.group),
        resource: Some(resource.plural),
        verb: Some("create".into()),
        ..<_>::default()
    });
    let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..<_>::default() };
    let (review, params) = (SelfSubjectAccessReview { spec, ..<_>::default() }, <_>::default());
    let api = Api::all(client.clone());
    let answer = retry(|| api.create(&params, &review)).await;
    answer.is_ok_and(|answer| answer.status.is_some_and(|status| status.allowed))
}

#[cfg(test)]
mod tests {
    use Kind::*;

    use super::*;

    #[test]
    fn only_an_open_choice_falls_back() {
        let first =
            |asked, served: &[Kind], has_mpi| candidates(asked, served, has_mpi).unwrap()[0];
        assert_eq!(first(None, &[TfJob, TrainJob, Indexed], true), TfJob);
        assert_eq!(first(None, &[TrainJob, MpiJob, Indexed], true), TrainJob);
        assert_eq!(first(None, &[MpiJob, Indexed], true), MpiJob);
        assert_eq!(first(None, &[MpiJob, Indexed], false), Indexed);
        assert_eq!(first(Some(Indexed), &[TfJob, Indexed], false), Indexed);
        assert_eq!(first(Some(MpiJob), &[TfJob, MpiJobV1, Indexed], false), MpiJobV1);
        let refused = candidates(Some(TfJob), &[TrainJob, Indexed], true).unwrap_err().to_string();
        assert!(refused.contains("install Kubeflow's Training Operator"), "{refused}");
        assert!(refused.ends_with("choose from trainjob, indexed"), "{refused}");
    }
}
