//! Where a run's images go: to the registry if one is set, and otherwise to the store.

use std::fmt;
use std::path::Path;

use kale_plan::Plan;
use kale_pod::layers::{self, ROOT};

use super::stored::LayerStore;
use super::{Image, Pushed, registry_of};
use crate::settings::{PodImage, Registry, S3, Settings, Store, missing};
use crate::{Error, Result, cluster};

pub enum Repository {
    Registry(Registry),
    Store(Box<LayerStore>),
}

impl Repository {
    /// Fails if the settings give the pods of `plan` no way to get their program.
    pub fn check(plan: &Plan, settings: &Settings) -> Result<()> {
        if settings.registry.is_some() {
            return Ok(());
        }
        without_registry(settings)?;
        // The working directory would be root's, and a retry could not tell it from the volume.
        let volumes = &plan.metadata.volumes;
        match volumes.iter().find(|it| Path::new(&it.mount_point).starts_with(ROOT)) {
            None => Ok(()),
            Some(volume) => Err(Error::new(format!(
                "the volume `{}` is mounted in {ROOT}, where pods unpack the program if no \
                 registry is set; change its `mount_point`, or set `registry`",
                volume.name
            ))),
        }
    }

    pub async fn open(settings: &Settings) -> Result<Repository> {
        if settings.registry.is_some() {
            return registry_of(settings).await.map(Repository::Registry);
        }
        let (s3, pod_image) = without_registry(settings)?;
        let storage = cluster::open_store(settings).await?.expect("the store is a bucket");
        let store = LayerStore { storage, s3: s3.clone(), pod_image: pod_image.clone() };
        Ok(Repository::Store(store.into()))
    }

    /// Uploads the parts of `image` that the repository lacks.
    pub async fn publish(&self, image: &Image) -> Result<Pushed> {
        let has_stored_base = image.base.iter().any(|base| layers::split(base).1.is_some());
        match self {
            Repository::Registry(_) if has_stored_base => Err(Error::new(
                "this pipeline was compiled with no `registry`, and its packages are in the store; \
                 compile it again",
            )),
            Repository::Registry(registry) => image.push(registry).await,
            Repository::Store(store) => store.put(image),
        }
    }

    /// The variables that a pod needs in order to start from a published image.
    pub fn pod_variables(&self) -> Result<Vec<(&'static str, String)>> {
        match self {
            Repository::Registry(_) => Ok(Vec::new()),
            Repository::Store(store) => store.pod_variables(),
        }
    }
}

/// The value of the setting `registry` or `store`.
impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Repository::Registry(registry) => registry.prefix.fmt(f),
            Repository::Store(store) => store.s3.url.fmt(f),
        }
    }
}

/// The bucket and the image that stand in for a registry.
pub(crate) fn without_registry(settings: &Settings) -> Result<(&S3, &PodImage)> {
    let bucket = match &settings.store {
        Some(Store::S3(s3)) if s3.url.starts_with("s3://") => Some(s3),
        _ => None,
    };
    let lack = match (bucket, &settings.pod_image) {
        (Some(s3), Some(image)) if s3.secret.is_some() => return Ok((s3, image)),
        (Some(s3), _) if s3.secret.is_none() => "name the bucket's keys in `s3_secret`",
        (Some(_), _) => "set `pod_image` to an image that the cluster can pull, such as debian:12",
        (None, Some(_)) => "set `store` to s3://BUCKET/PREFIX",
        (None, None) => "set `store` to s3://BUCKET/PREFIX, and set `pod_image`",
    };
    Err(Error::new(format!(
        "{}. For pods to fetch the program from the store instead, {lack}{}",
        missing("registry"),
        settings.why_no_defaults()
    )))
}

#[cfg(test)]
mod tests {
    use kale_plan::Volume;

    use super::*;

    fn refusal(flags: &str, mount_point: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let flags = flags.split(' ').filter_map(|flag| flag.split_once('='));
        let flags = Vec::from_iter(flags.map(|(key, value)| (key, value.to_owned())));
        let (name, mount_point) = ("v".into(), mount_point.into());
        let mut plan = Plan::default();
        plan.metadata.volumes.push(Volume { name, mount_point, new_size: None, variable: None });
        let checked = Repository::check(&plan, &Settings::load(folder.path(), &flags).unwrap());
        checked.err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn each_refusal_names_what_is_lacking() {
        let all = "store=s3://b s3_secret=s pod_image=debian:12";
        assert_eq!(refusal(all, "/kaleidoscope"), "");
        assert_eq!(refusal("registry=r.example/a", "/kale/work/data"), "");
        assert!(refusal(all, "/kale/work/data").contains("change its `mount_point`"));
        for (flags, words) in [
            ("store=s3://b s3_secret=s", "set `pod_image` to"),
            ("store=s3://b s3_machine_credentials=true pod_image=a", "keys in `s3_secret`"),
            ("store=pvc://c pod_image=a", "set `store` to s3://"),
        ] {
            let error = refusal(flags, "/data");
            assert!(error.starts_with("no registry is set") && error.contains(words), "{error}");
        }
    }
}
