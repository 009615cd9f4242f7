//! Turns a notebook into images and inputs that a cluster can use.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use kale_cluster::CUDA_WORKER_IMAGE_VARIABLE;
use kale_cluster::pods::START_TIMEOUT_VARIABLE;
use kale_compiler::manifest::{self, CUDA_PROGRAM, PROGRAM, Target};
use kale_compiler::plan::{Plan, SecretKey};
use kale_compiler::{BuildOptions, Linking, Pipeline, Program};
use kale_core::files::IMAGE_STORE;
use kale_core::gpu;
use kale_pod::conventions::JOB_KIND_VARIABLE;

use crate::engine::Engine;
use crate::image::{self, Image};
use crate::settings::{Architecture, S3_CA_FILE, Settings, Store};
use crate::{Error, Result, connect, inputs};

/// How to build the program that pods run.
pub fn build_options(
    plan: &Plan,
    settings: &Settings,
    engine: Option<&dyn Engine>,
    architecture: Architecture,
) -> BuildOptions {
    // Under KFP, a step starts a Job to make a claim writable. `compile` writes for KFP too.
    let has_claims =
        matches!(settings.store, Some(Store::Volume { .. })) || !plan.metadata.volumes.is_empty();
    let tends_claims = has_claims && engine.is_none_or(|engine| !engine.sets_volume_group());
    let features = [
        ("kubernetes", plan.uses_jobs || tends_claims),
        ("s3", matches!(settings.store, Some(Store::S3(_)))),
    ];
    let features = features.into_iter().filter(|(_, wanted)| *wanted).map(|(name, _)| name);
    let of_engine = engine.into_iter().flat_map(|engine| engine.features()).copied();
    BuildOptions {
        features: features.chain(of_engine).map(Into::into).collect(),
        linking: Linking::Static,
        target: (!architecture.is_native()).then(|| architecture.target().into()),
        cuda: None,
    }
}

/// Makes the images of a built notebook, and returns the target for its manifests.
///
/// With `push`, the images go to the registry and the notebook's inputs to the store. Without
/// `push`, nothing leaves this machine. `parameters` are the run's values, which may name files.
pub async fn prepare(
    pipeline: &Pipeline,
    program: &Program,
    settings: &Settings,
    parameters: &BTreeMap<String, String>,
    push: bool,
    note: &mut dyn FnMut(String),
) -> Result<Target> {
    let plan = pipeline.plan();
    let registry = if push { Some(image::registry_of(settings).await?) } else { None };
    let store = if push { super::open_store(settings).await? } else { None };
    // Without `push` only the image's name is needed, so data sets are not downloaded.
    let sent = Plan { datasets: if push { plan.datasets.clone() } else { vec![] }, ..plan.clone() };
    let staged = inputs::stage(&sent, pipeline.folder(), settings, parameters, store.as_deref());
    let staged = staged.map_err(Error::new)?;
    staged.notes.iter().cloned().for_each(&mut *note);

    let architecture = architecture_of_program(&program.executable)?;
    let cache_keys = tempfile::NamedTempFile::new().map_err(Error::new)?;
    let fingerprints = serde_json::to_vec(pipeline.cache_keys()).map_err(Error::new)?;
    std::fs::write(&cache_keys, fingerprints).map_err(Error::at(cache_keys.path()))?;
    let mut plain = Image::new(&plan.name, architecture);
    if let Some(Store::S3(s3)) = &settings.store
        && s3.pods_use_tls()
    {
        let own = s3.ca.as_deref().map(connect::read_certificates).transpose()?;
        plain = plain.ca_bundle(S3_CA_FILE, own.unwrap_or_default());
    }
    let plain = plain
        .data(IMAGE_STORE, staged.folder.path())
        .file(PROGRAM, &program.executable)
        .file(kale_tasks::reuse::CACHE_KEYS_FILE, cache_keys.path());
    let mut publish = async |image: Image| {
        let Some(registry) = &registry else { return image.local_reference().map_err(Error::new) };
        let pushed = image.push(registry).await.map_err(Error::new)?;
        let [size, uploaded] = [pushed.size, pushed.uploaded].map(|bytes| bytes as f64 / 1e6);
        note(format!("pushed {} ({size:.1} MB, {uploaded:.1} MB new)", pushed.reference));
        Ok(pushed.reference)
    };
    let mut target = Target { image: publish(plain.clone()).await?, ..surroundings(settings) };
    let mut bases = super::profiles::bases(pipeline, settings, parameters);
    bases.extend(plan.tasks.iter().filter_map(|task| task.options.image.as_ref()));
    let cuda = program.cuda.as_ref();
    let cuda_base = cuda.map(|it| settings.cuda_image.as_ref().unwrap_or(&it.runtime_image));
    // Any base image may have the CUDA runtime, so each gets both programs. The plain image stays
    // small, and starts on every node.
    let both = cuda.iter().fold(plain, |image, it| image.file(CUDA_PROGRAM, &it.executable));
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
    Ok(target)
}

/// The fields of a target that come from the settings.
pub(super) fn surroundings(settings: &Settings) -> Target {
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
    });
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

/// Reads the architecture from the ELF header, so that an image always declares its program's.
fn architecture_of_program(path: &Path) -> Result<Architecture> {
    let mut header = [0; 20];
    let read = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut header));
    read.map_err(Error::at(path))?;
    match header {
        [0x7f, b'E', b'L', b'F', .., 62, 0] => Ok(Architecture::Amd64),
        [0x7f, b'E', b'L', b'F', .., 183, 0] => Ok(Architecture::Arm64),
        _ => Err(Error::new(format!("{} is no program for amd64 or arm64 Linux", path.display()))),
    }
}
