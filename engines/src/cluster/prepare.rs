//! Turns a bundle into images and inputs that a cluster can use.

use std::io::Read;
use std::path::Path;

use kale_cluster::CUDA_WORKER_IMAGE_VARIABLE;
use kale_cluster::pods::START_TIMEOUT_VARIABLE;
use kale_core::files::IMAGE_STORE;
use kale_core::gpu;
use kale_core::job::JOB_KIND_VARIABLE;
use kale_plan::{Bundle, Plan, SecretKey};
use kale_pod::conventions::{AGENT, PROGRAM};
use kale_pod::layers;

use super::ClusterFacts;
use crate::engine::{Notice, Notify, Parameters};
use crate::image::{Image, Repository};
use crate::manifest::{self, Target};
use crate::settings::{Architecture, S3_CA_FILE, Settings, Store};
use crate::{Error, Result, agent, connect, inputs};

/// Where an image on a base image holds the CUDA build.
const CUDA_PROGRAM: &str = "/kale/program.cuda";

/// Makes the images of a bundle, and returns the target for its manifests.
///
/// With `push`, the images are published and the notebook's inputs go to the store. Without
/// `push`, nothing leaves this machine. `parameters` are the run's values, which may name files.
pub async fn prepare(
    bundle: &Bundle,
    facts: &ClusterFacts,
    settings: &Settings,
    parameters: &Parameters,
    push: bool,
    notify: Notify<'_>,
) -> Result<Target> {
    let (Bundle { plan, files, .. }, architecture) = (bundle, facts.architecture);
    architecture.check_program(&files.program)?;
    let agent = files.agent.clone().map_or_else(|| agent::obtain(architecture, notify), Ok)?;
    let note: &mut dyn FnMut(String) = &mut |text| notify(Notice::Note(text));
    let repository = if push { Some(Repository::open(settings).await?) } else { None };
    let loader_variables = repository.as_ref().map(Repository::pod_variables).transpose()?;
    let store = if push { super::open_store(settings).await? } else { None };
    // Without `push` only the image's name is needed, so data sets are not downloaded.
    let sent = Plan { datasets: if push { plan.datasets.clone() } else { vec![] }, ..plan.clone() };
    let staged = inputs::stage(&sent, &files.folder, settings, parameters, store.as_deref());
    let staged = staged.map_err(Error::new)?;
    staged.notes.iter().cloned().for_each(&mut *note);

    let json = tempfile::NamedTempFile::new().map_err(Error::new)?;
    std::fs::write(&json, bundle.to_json()).map_err(Error::at(json.path()))?;
    let mut plain = Image::new(&plan.name, architecture);
    if let Some(Store::S3(s3)) = &settings.store
        && s3.pods_use_tls()
    {
        let own = s3.ca.as_deref().map(connect::read_certificates).transpose()?;
        plain = plain.ca_bundle(S3_CA_FILE, own.unwrap_or_default());
    } else if let Some(Store::Cloud(_)) = &settings.store {
        plain = plain.ca_bundle(S3_CA_FILE, Vec::new());
    }
    // Hashing the agent would be most of the time of `compile`, so its version stands for it.
    let version = tempfile::NamedTempFile::new().map_err(Error::new)?;
    std::fs::write(&version, kale_sources::AGENT_VERSION).map_err(Error::at(version.path()))?;
    let agent = if push { agent.as_path() } else { version.path() };
    let plain = plain
        .data(IMAGE_STORE, staged.folder.path())
        .data(&format!("/kale/{}", Bundle::FILE), json.path())
        .file(AGENT, agent)
        .file(PROGRAM, &files.program);
    let mut publish = async |image: Image| {
        let Some(repository) = &repository else { return image.local_reference() };
        let pushed = repository.publish(&image).await?;
        let [size, uploaded] = [pushed.size, pushed.uploaded].map(|bytes| bytes as f64 / 1e6);
        let what = match layers::split(&pushed.reference) {
            (base, Some(_)) => format!("the program to {repository}, for pods of {base}"),
            (reference, None) => reference.into(),
        };
        note(format!("pushed {what} ({size:.1} MB, {uploaded:.1} MB new)"));
        Ok(pushed.reference)
    };
    let mut target = Target { image: publish(plain.clone()).await?, ..base_target(settings) };
    let loader_variables = loader_variables.into_iter().flatten();
    target.variables.extend(loader_variables.map(|(name, value)| (name.into(), value)));
    let mut bases = super::profiles::bases(plan, settings, parameters);
    bases.extend(plan.tasks.iter().filter_map(|task| task.options.image.as_ref()));
    let cuda_base =
        bundle.cuda_runtime_image.as_ref().map(|it| settings.cuda_image.as_ref().unwrap_or(it));
    // Any base image may have the CUDA runtime, so each gets both programs. The plain image stays
    // small, and starts on every node.
    let both = files.cuda_program.iter().fold(plain, |image, it| image.file(CUDA_PROGRAM, it));
    bases.extend(cuda_base);
    for base in bases {
        target.images.insert(base.clone(), publish(both.clone().base(base)).await?);
    }
    if let Some(base) = cuda_base {
        let image = target.images[base].clone();
        target.variables.insert(gpu::PROGRAM_VARIABLE.into(), CUDA_PROGRAM.into());
        target.variables.insert(CUDA_WORKER_IMAGE_VARIABLE.into(), image.clone());
        target.cuda_image = Some(image);
    }
    super::profiles::add_to(&mut target, plan, settings, note);
    crate::tracking::add_to(&mut target, settings, note);
    facts.complete(&mut target);
    facts.place(&mut target, plan, settings, note).await;
    Ok(target)
}

/// The fields of a target that come from the settings.
pub(super) fn base_target(settings: &Settings) -> Target {
    let mut target = Target {
        service_account: settings.service_account.clone(),
        pull_secrets: settings.pull_secrets.clone(),
        ..Target::default()
    };
    target.variables.extend(settings.job_kind.map(|k| (JOB_KIND_VARIABLE.into(), k.key().into())));
    let start_timeout = settings.start_timeout.map(|seconds| seconds.to_string());
    target.variables.extend(start_timeout.map(|seconds| (START_TIMEOUT_VARIABLE.into(), seconds)));
    target.store = settings.store.as_ref().map(|store| match store {
        Store::Directory(path) => manifest::Store::Directory(path.display().to_string()),
        Store::Volume { claim } => manifest::Store::Volume(claim.clone()),
        Store::S3(s3) => manifest::Store::Url(s3.url.clone()),
        Store::Cloud(bucket) => manifest::Store::Url(bucket.url.clone()),
    });
    if let Some(Store::Cloud(bucket)) = &settings.store {
        target.variables.extend(bucket.pod_variables().map(|(name, value)| (name.into(), value)));
        if let Some(secret) = bucket.secret.clone() {
            let key = SecretKey { secret, key: bucket.secret_key.clone() };
            target.secrets.insert(kale_s3::CloudAccess::KEY_VARIABLE.into(), key);
        }
    }
    if let Some(Store::S3(s3)) = &settings.store {
        let variables = s3.pod_variables().into_iter();
        target.variables.extend(variables.map(|(name, value)| (name.into(), value)));
        for (name, secret, key) in s3.pod_secret_variables() {
            let key = SecretKey { secret: secret.into(), key: key.into() };
            target.secrets.insert(name.into(), key);
        }
    }
    target
}

impl Architecture {
    /// Fails if the ELF header of `program` shows that it was built for the other architecture.
    pub(crate) fn check_program(self, program: &Path) -> Result<()> {
        let mut header = [0; 20];
        let read = std::fs::File::open(program).and_then(|mut file| file.read_exact(&mut header));
        read.map_err(Error::at(program))?;
        let built_for = match header {
            [0x7f, b'E', b'L', b'F', .., 62, 0] => Architecture::Amd64,
            [0x7f, b'E', b'L', b'F', .., 183, 0] => Architecture::Arm64,
            _ => self,
        };
        if built_for == self {
            return Ok(());
        }
        Err(Error::new(format!(
            "{} is built for {built_for}, but would run on {self}; compile the notebook again \
             with `--architecture {self}`",
            program.display()
        )))
    }
}
