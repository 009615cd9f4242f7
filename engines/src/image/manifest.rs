//! An image's configuration and manifest.

use kale_core::files::WORKING_DIRECTORY;
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE, IMAGE_DOCKER_LAYER_TAR_MEDIA_TYPE,
    IMAGE_LAYER_GZIP_MEDIA_TYPE, IMAGE_LAYER_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor,
    OciImageManifest,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::layer::{Layer, digest};
use super::{Image, USER};

/// What an image inherits from its base image, read from the base image's configuration.
#[derive(Default, Deserialize)]
pub(super) struct Base {
    pub os: String,
    pub architecture: String,
    /// Environment variables, labels and similar settings.
    pub config: Option<Map<String, Value>>,
    rootfs: RootFs,
    #[serde(skip)]
    pub layers: Vec<OciDescriptor>,
}

#[derive(Default, Deserialize)]
struct RootFs {
    diff_ids: Vec<String>,
}

pub(super) struct Assembled {
    pub config: Vec<u8>,
    pub manifest: Vec<u8>,
    pub size: u64,
}

impl Assembled {
    pub fn new(image: &Image, base: Base, own: &[Layer]) -> Self {
        let mut process = base.config.unwrap_or_default();
        if !base.rootfs.diff_ids.is_empty() {
            let content = digest(json!([process, base.rootfs.diff_ids]).to_string().as_bytes());
            let mut variables =
                process.get("Env").and_then(Value::as_array).cloned().unwrap_or_default();
            variables.push(format!("{}={content}", kale_plan::cache_keys::BASE_VARIABLE).into());
            process.insert("Env".into(), variables.into());
        }
        let user = process.get("User").and_then(Value::as_str).unwrap_or_default();
        // Replace only root: a base image's own user may be the only one who can read its files.
        if matches!(user.split(':').next(), Some("" | "0" | "root")) {
            process.insert("User".into(), format!("{USER}:{USER}").into());
        }
        process.insert("WorkingDir".into(), WORKING_DIRECTORY.into());
        // The kubelet would send the base image's stop signal, but the agent expects SIGTERM.
        process.remove("StopSignal");
        if let Some((program, _)) = image.programs.first() {
            process.insert("Entrypoint".into(), json!([program]));
            process.remove("Cmd");
        }
        let mut diff_ids = base.rootfs.diff_ids;
        diff_ids.extend(own.iter().map(|layer| layer.diff_id.clone()));
        // History is optional, but Artifactory and Quay need an entry for each layer.
        let entry = json!({"created": "1970-01-01T00:00:00Z", "created_by": "kale-rs"});
        let history = vec![entry; diff_ids.len()];
        let config = json!({
            "architecture": image.architecture.to_string(),
            "config": process,
            "history": history,
            "os": "linux",
            "rootfs": {"diff_ids": diff_ids, "type": "layers"},
        });
        let config = config.to_string().into_bytes();

        let layers = base.layers.into_iter().map(with_oci_media_type);
        let layers: Vec<_> = layers.chain(own.iter().map(|own| own.descriptor.clone())).collect();
        let size = layers.iter().map(|layer| layer.size as u64).sum();
        let manifest = OciImageManifest {
            media_type: Some(OCI_IMAGE_MEDIA_TYPE.into()),
            config: OciDescriptor {
                media_type: IMAGE_CONFIG_MEDIA_TYPE.into(),
                digest: digest(&config),
                size: config.len() as i64,
                ..OciDescriptor::default()
            },
            layers,
            ..OciImageManifest::default()
        };
        let manifest = serde_json::to_vec(&manifest).expect("a manifest is plain data");
        Self { config, manifest, size }
    }

    pub fn digest(&self) -> String {
        digest(&self.manifest)
    }
}

/// Docker and OCI layers differ only in media type, but Podman and CRI-O reject a mixture.
fn with_oci_media_type(layer: OciDescriptor) -> OciDescriptor {
    let media_type = match &*layer.media_type {
        IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE => IMAGE_LAYER_GZIP_MEDIA_TYPE,
        IMAGE_DOCKER_LAYER_TAR_MEDIA_TYPE => IMAGE_LAYER_MEDIA_TYPE,
        other => other,
    };
    OciDescriptor { media_type: media_type.into(), ..layer }
}
