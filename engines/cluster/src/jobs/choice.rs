//! Finds the job kinds that a cluster supports, and chooses a kind for a job.

use kale_jobs::{Compute, Error, Kind, Result};
use kube::Client;

use super::cannot;
use super::kinds::{DRIVERS, Facts, TrainerApi, driver};
use crate::access::{Permission, Subject};
use crate::api::{code, retry};

/// Whether the cluster serves this kind. Kubeflow Notebooks share an API group with some kinds, so
/// checking for the group is not enough.
async fn is_served(client: &Client, facts: Facts) -> Result<bool> {
    let wanted = facts.resource();
    match retry(|| client.list_api_group_resources(&wanted.api_version)).await {
        Ok(list) => Ok(list.resources.iter().any(|served| served.name == wanted.plural)),
        Err(error) if code(&error) == Some(404) => Ok(false),
        Err(error) => Err(cannot(format!("ask whether the cluster has {}", facts.one()))(error)),
    }
}

/// The kinds that the cluster serves, in order of preference.
pub async fn served(client: &Client) -> Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    for facts in DRIVERS.iter().map(|driver| driver.facts()) {
        kinds.extend(is_served(client, facts).await?.then_some(facts.kind));
    }
    Ok(kinds)
}

/// The kinds that a job may use, in order of preference. An explicit choice is never overridden.
/// Without one, a job can be an MPIJob only if it has an image with MPI.
fn candidates(asked: Option<Kind>, served: &[Kind], has_mpi: bool) -> Result<Vec<Kind>> {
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

/// Chooses kinds for the jobs that one account creates.
pub struct Chooser<'a> {
    pub client: &'a Client,
    pub creator: Subject<'a>,
    /// Whether there is an image with MPI.
    pub has_mpi: bool,
    /// Whether the namespace enforces Pod Security `restricted`.
    pub is_restricted: bool,
}

impl Chooser<'_> {
    /// The kind that `compute` asks for or, by default, the most preferred kind that the creator
    /// may create. Returns an error if no job of that kind can run.
    pub async fn choose(&self, compute: &Compute) -> Result<Kind> {
        let kinds = candidates(compute.kind, &served(self.client).await?, self.has_mpi)?;
        if compute.kind == Some(Kind::TrainJob) {
            self.check_runtime(compute).await?;
        }
        for &kind in kinds.iter().filter(|_| compute.kind.is_none()) {
            if self.lacks(kind, compute).await?.is_empty() {
                return Ok(kind);
            }
        }
        // Creating the job then names the permission that is missing.
        Ok(kinds[0])
    }

    /// As [`Self::choose`], but prints a note if the job `name` falls back from the default kind.
    pub(super) async fn announce(&self, name: &str, compute: &Compute) -> Result<Kind> {
        let chosen = self.choose(compute).await?;
        if compute.kind.is_none() && chosen != Kind::TfJob {
            let why = match is_served(self.client, driver(Kind::TfJob)?.facts()).await? {
                true => "this account may not create TFJobs",
                false => "this cluster has no TFJobs",
            };
            eprintln!("note: {why}, so job `{name}` is {}", driver(chosen)?.facts().one());
        }
        Ok(chosen)
    }

    /// The permissions for a job of `kind` that the creator is known to lack.
    pub async fn lacks(&self, kind: Kind, compute: &Compute) -> Result<Vec<Permission>> {
        let (driver, own) = driver(kind).map(|driver| (driver, driver.facts().resource()))?;
        let mut needs = vec![Permission::new(&own.group, &own.plural, "create")];
        needs.extend(driver.also_needs(compute));
        Ok(self.creator.lacks(self.client, needs).await.unwrap_or_default())
    }

    /// A TrainJob that may not create a runtime uses the stock runtime, which is not hardened.
    async fn check_runtime(&self, compute: &Compute) -> Result<()> {
        let lacked = self.lacks(Kind::TrainJob, compute).await?;
        let uses_stock = lacked.iter().any(|it| it.resource == "trainingruntimes");
        if !uses_stock && compute.runtime.is_none() {
            return Ok(());
        }
        match TrainerApi::of(self.client).await? {
            TrainerApi::PodTemplateOverrides if uses_stock && self.is_restricted => {
                Err(Error::new(format!(
                    "a TrainJob cannot run in the namespace {}, which enforces Pod Security \
                     `restricted`: Trainer 2.1 lets no job set a security context, and the account \
                     may not create a runtime that has one; leave the job's kind open, or name a \
                     hardened `runtime` in its profile",
                    self.client.default_namespace()
                )))
            }
            _ => Ok(()),
        }
    }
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
