//! A pod's image, environment, volumes and placement, whichever orchestrator starts the pod.

use std::collections::BTreeMap;

use kale_core::context::STORE_VARIABLE;
use kale_core::gpu;
use kale_pod::admission;
use kale_pod::conventions::{
    COLOCATION_LABEL, METADATA_KEYS_VARIABLE, PROFILE_VARIABLE, SHARED_MEMORY_VOLUME,
};
use kale_pod::launch::{Launch, escape};
use kale_pod::quantity::has_gpus;

use super::{Colocation, Error, Placement, STORE_MOUNT, Store, Target, Work};
use crate::plan::{Options, Plan};

/// The name of the store's volume. The notebook's volumes are named by their number.
pub(super) const STORE_VOLUME: &str = "kale-store";

pub(super) struct Setup {
    pub image: String,
    /// The values are escaped for Kubernetes, with each `$` doubled.
    pub variables: BTreeMap<String, String>,
    /// The task's options, with the target's additions.
    pub options: Options,
    pub mounts: Vec<Mount>,
    pub placement: Placement,
}

pub(super) struct Mount {
    /// The volume's name within the pod.
    pub name: String,
    pub path: String,
    pub source: Source,
}

pub(super) enum Source {
    Claim(String),
    /// A claim that the run creates for itself, named after this string.
    NewClaim(String),
    Node(String),
    /// An in-memory volume of this size.
    Memory(String),
}

impl Setup {
    pub fn new(plan: &Plan, target: &Target, work: Work) -> Result<Setup, Error> {
        let mut options = work.task(plan).map(|task| task.options.clone()).unwrap_or_default();
        // If a step starts jobs, its profile applies to the jobs. The step itself needs no GPUs.
        let starts_jobs = work.task(plan).is_some_and(|task| task.starts_jobs);
        let profile = options.compute.as_ref().and_then(|name| target.profiles.get(name));
        let mut profile = profile.filter(|_| !starts_jobs).cloned().unwrap_or_default();
        options = profile.under(&options);
        let has_gpus = has_gpus(&options.limits, &options.requests);
        if has_gpus {
            profile.suit_gpus();
        }
        let cuda_image = target.cuda_image.as_ref().filter(|_| has_gpus);
        let image = match &options.image {
            Some(base) => target.images.get(base).ok_or_else(|| {
                Error(format!("no image was made on `{base}`, which `{}` needs", work.name(plan)))
            })?,
            None => cuda_image.unwrap_or(&target.image),
        };
        for (variable, secret) in &target.secrets {
            options.secrets.entry(variable.clone()).or_insert_with(|| secret.clone());
        }
        let admission = target.admission.clone().unwrap_or_default();
        admission.complete(&mut options.limits, &mut options.requests);

        let (mut variables, mut mounts) = (target.variables.clone(), Vec::new());
        variables.extend(cuda_image.map(|_| (gpu::STEP_VARIABLE.into(), "1".into())));
        if let Some(store) = &target.store {
            let (address, source) = match store {
                Store::Directory(path) => (STORE_MOUNT, Some(Source::Node(path.clone()))),
                Store::Volume(claim) => (STORE_MOUNT, Some(Source::Claim(claim.clone()))),
                Store::Url(url) => (url.as_str(), None),
            };
            variables.insert(STORE_VARIABLE.into(), address.into());
            mounts.extend(source.map(Mount::of_store));
        }
        for (index, volume) in plan.metadata.volumes.iter().enumerate() {
            let path = volume.mount_point.clone();
            variables.extend(volume.variable.clone().map(|variable| (variable, path.clone())));
            let source = match volume.new_size {
                Some(_) => Source::NewClaim(volume.name.clone()),
                None => Source::Claim(volume.name.clone()),
            };
            mounts.push(Mount { name: format!("volume-{index}"), path, source });
        }
        mounts.extend(profile.shared_memory.map(|size| Mount {
            name: SHARED_MEMORY_VOLUME.into(),
            path: "/dev/shm".into(),
            source: Source::Memory(size),
        }));
        let tagged = options.compute.clone().filter(|_| plan.uses_jobs);
        variables.extend(tagged.map(|name| (PROFILE_VARIABLE.into(), name)));
        // Workers copy these labels and annotations from their step's pod, which also carries those
        // of its Kubernetes controllers.
        let keys: Vec<_> =
            options.labels.keys().chain(options.annotations.keys()).cloned().collect();
        if plan.uses_jobs && !keys.is_empty() {
            variables.insert(METADATA_KEYS_VARIABLE.into(), keys.join(","));
        }
        if plan.uses_jobs && target.admission.is_some() {
            variables.insert(admission::VARIABLE.into(), admission.to_text());
        }
        variables.retain(|variable, _| !options.secrets.contains_key(variable));
        variables.values_mut().for_each(|value| *value = escape(value));
        let mut placement = profile.placement;
        for (label, value) in &target.node_selector {
            if let Some(other) = placement.node_selector.insert(label.clone(), value.clone())
                && other != *value
            {
                return Err(Error(format!(
                    "the profile of `{}` wants nodes whose `{label}` is `{other}`, but its program \
                     is built for `{value}`; change the profile, or the setting `architecture`",
                    work.name(plan)
                )));
            }
        }
        let tolerations = target.colocation.iter().flat_map(Colocation::tolerations);
        let new = Vec::from_iter(tolerations.filter(|it| !placement.tolerations.contains(it)));
        placement.tolerations.extend(new.into_iter().cloned());
        Ok(Setup { image: image.clone(), variables, options, mounts, placement })
    }

    /// Keeps the pod on the same node as the other pods that mount its ReadWriteOnce claims.
    pub fn colocate(&mut self, plan: &Plan, target: &Target, run_id: &str) {
        let has_new = self.mounts.iter().any(|mount| matches!(mount.source, Source::NewClaim(_)));
        let own = has_new && target.creates_single_node_claims(plan);
        let own = own.then(|| Colocation::Together(run_id.into()));
        let Some(colocation) = target.colocation.clone().or(own) else { return };
        self.placement.affinity = Some(colocation.affinity());
        if let Colocation::Together(group) = colocation {
            self.options.labels.insert(COLOCATION_LABEL.into(), group);
        }
    }

    /// The mounts of claims, whether they exist or are new.
    pub fn claims(&self) -> impl Iterator<Item = &Mount> {
        let is_claim = |it: &&Mount| matches!(it.source, Source::Claim(_) | Source::NewClaim(_));
        self.mounts.iter().filter(is_claim)
    }

    /// Argo, which also runs KFP's pipelines, reads `{{` as the start of a template tag, and has no
    /// escape for it.
    pub fn refuse_tags(self) -> Result<Setup, Error> {
        let annotations = self.options.annotations.iter().map(|(key, text)| (&**key, text));
        let variables = self.variables.iter().map(|(name, text)| (&**name, text));
        let paths = self.mounts.iter().flat_map(|mount| {
            let on_node = if let Source::Node(path) = &mount.source { Some(path) } else { None };
            on_node.into_iter().chain([&mount.path]).map(|path| (&**path, path))
        });
        let tagged = annotations.chain(variables).chain(paths).find(|(_, t)| t.contains("{{"));
        match tagged.map(|(name, _)| name.to_owned()) {
            None => Ok(self),
            Some(name) => Err(Error(format!(
                "`{name}` holds `{{{{`, which Argo and Kubeflow would expand; \
                 change it, or run with `--on kubernetes`"
            ))),
        }
    }
}

impl Mount {
    pub fn of_store(source: Source) -> Mount {
        Mount { name: STORE_VOLUME.into(), path: STORE_MOUNT.into(), source }
    }
}

/// The command line of `work`. `value` maps a parameter's name to its value or placeholder.
pub(super) fn launch(plan: &Plan, work: Work, value: impl Fn(&str) -> Option<String>) -> Launch {
    let mut launch = Launch { name: work.name(plan).into(), ..Launch::default() };
    match work {
        Work::Task(index) => {
            let task = &plan.tasks[index];
            launch.task.actions.clone_from(&task.actions);
            let pair = |name: &String| Some((name.clone(), value(name)?));
            launch.task.parameters = task.parameters.iter().filter_map(pair).collect();
            launch.timeout = task.options.timeout;
        }
        Work::WaitForJobs => launch.jobs = Some("wait".into()),
        Work::EndJobs => launch.jobs = Some("end".into()),
    }
    launch
}
