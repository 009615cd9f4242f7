//! Kale's `metadata.kubeflow_notebook`, as any version of Kale writes it.

use kale_plan::{Metadata, Options, SecurityContext, Volume, names, quantity};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::diagnostic::{Code, Diagnostic, closest};
use crate::notebook::Notebook;
use crate::options;
use crate::tags::{self, Tag};

/// The metadata, without the keys that only Kale's own panel needs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub name: String,
    pub metadata: Metadata,
    pub step_defaults: Options,
}

/// Keys that have no effect here, each with the reason that a warning gives if the key is set. An
/// empty reason means no warning.
const IGNORED: &[(&str, &str)] = &[
    ("autosnapshot", "snapshots of volumes are not supported"),
    ("snapshot_volumes", "snapshots of volumes are not supported"),
    ("output_path", "use `kale-rs compile -o`"),
    ("abs_working_dir", ""),
    ("marshal_path", ""),
    ("marshal_volume", ""),
];

const KEYS: &[&str] = &[
    "pipeline_name",
    "pipeline_description",
    "experiment",
    "experiment_name",
    "base_image",
    "docker_image",
    "enable_caching",
    "steps_defaults",
    "volumes",
    "storage_class_name",
    "volume_access_mode",
    "kfp_host",
    "timeout",
    "security_context",
    "katib_run",
    "katib_metadata",
];

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with `id` and `name`")]
struct RawExperiment {
    id: Option<String>,
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `name`, `mount_point` and `type`")]
struct RawVolume {
    name: String,
    mount_point: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    size: Value,
    size_type: Option<String>,
    expose_as_env_var: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `run_as_user`, `run_as_group` and `run_as_non_root`")]
struct RawSecurityContext {
    enabled: Option<bool>,
    run_as_user: Option<u32>,
    run_as_group: Option<u32>,
    run_as_non_root: Option<bool>,
}

pub(crate) fn read(notebook: &Notebook, diagnostics: &mut Vec<Diagnostic>) -> Settings {
    let empty = Map::new();
    let keys = notebook.kale_metadata.as_object().unwrap_or(&empty);
    let mut reader = Reader { keys, diagnostics };
    if !notebook.kale_metadata.is_object() && is_set(&notebook.kale_metadata) {
        reader.invalid("kubeflow_notebook", "it is not an object");
    }
    reader.warn_of_unused_keys();
    let stem = notebook.path.file_stem().unwrap_or_default().to_string_lossy();
    let name = reader.get::<String>("pipeline_name").unwrap_or_else(|| stem.into());
    let experiment: RawExperiment = reader.get("experiment").unwrap_or_default();
    let volumes: Vec<RawVolume> = reader.get("volumes").unwrap_or_default();
    let security = reader.get::<RawSecurityContext>("security_context");
    let metadata = Metadata {
        description: reader.get("pipeline_description"),
        experiment_name: reader
            .get("experiment_name")
            .or(experiment.name)
            .filter(|n| !n.is_empty()),
        // Kale's panel writes `new` for an experiment that has yet to be made.
        experiment_id: experiment.id.filter(|id| !id.is_empty() && id != "new"),
        kfp_host: reader.get("kfp_host"),
        timeout: reader.get::<std::num::NonZeroU64>("timeout").map(Into::into),
        volumes: volumes.into_iter().filter_map(|volume| reader.volume(volume)).collect(),
        storage_class: reader.storage_class(),
        claims_serve_one_node: reader.claims_serve_one_node(),
        security_context: security.filter(|raw| raw.enabled != Some(false)).map_or_else(
            SecurityContext::default,
            |raw| SecurityContext {
                run_as_user: raw.run_as_user.map(Into::into),
                run_as_group: raw.run_as_group.map(Into::into),
                run_as_non_root: raw.run_as_non_root,
            },
        ),
    };
    let name = names::label(&name, "notebook", 40);
    let defaults = reader.step_defaults().into_iter();
    let step_defaults = defaults.fold(Options::default(), |all, (_, it)| options::over(&it, &all));
    Settings { name, metadata, step_defaults }
}

/// The metadata's defaults for the steps, as tags. A later tag replaces an earlier one.
pub(crate) fn step_tags(notebook: &Notebook, diagnostics: &mut Vec<Diagnostic>) -> Vec<String> {
    let Some(keys) = notebook.kale_metadata.as_object() else { return Vec::new() };
    Reader { keys, diagnostics }.step_defaults().into_iter().map(|(tag, _)| tag).collect()
}

/// Replaces keys of the metadata, as Kale's flags do.
pub(crate) fn replace(notebook: &mut Notebook, overrides: Map<String, Value>) {
    if notebook.kale_metadata.is_null() {
        notebook.kale_metadata = Map::new().into();
    }
    let Some(keys) = notebook.kale_metadata.as_object_mut() else { return };
    // The id would still lead to the old experiment.
    if overrides.contains_key("experiment_name") {
        keys.remove("experiment");
    }
    keys.extend(overrides);
}

/// Kale's panel writes every key, and leaves the unused ones empty.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.trim().is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(keys) => !keys.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
    }
}

struct Reader<'a> {
    keys: &'a Map<String, Value>,
    diagnostics: &'a mut Vec<Diagnostic>,
}

impl Reader<'_> {
    fn get<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        let value = self.keys.get(key).filter(|value| is_set(value))?;
        T::deserialize(value).map_err(|error| self.invalid(key, error)).ok()
    }

    fn invalid(&mut self, key: &str, cause: impl std::fmt::Display) {
        let error = Diagnostic::error(Code::BadMetadata, format!("cannot use `{key}`: {cause}"));
        self.diagnostics.push(error.help("correct it in the metadata, under `kubeflow_notebook`"));
    }

    fn warn_of_unused_keys(&mut self) {
        for (key, value) in self.keys {
            if KEYS.contains(&key.as_str()) || !is_set(value) || *value == false {
                continue;
            }
            let message = format!("`{key}` in the metadata is ignored");
            let warning = Diagnostic::warning(Code::Unsupported, message);
            let ignored = IGNORED.iter().find(|(name, _)| name == key);
            self.diagnostics.push(match (ignored, closest(key, KEYS.iter().copied())) {
                (Some((_, "")), _) => continue,
                (Some((_, reason)), _) => warning.note(*reason),
                (None, Some(known)) => warning.help(format!("did you mean `{known}`?")),
                (None, None) => warning.note("kale-rs does not know this key"),
            });
        }
    }

    /// The defaults of the steps, each with its tag. A later one replaces an earlier one.
    fn step_defaults(&mut self) -> Vec<(String, Options)> {
        let image: Option<String> = self.get("base_image").or_else(|| self.get("docker_image"));
        let cache = self.get("enable_caching").map(|on| if on { "enabled" } else { "disabled" });
        let given = [cache.map(|it| format!("cache:{it}")), image.map(|it| format!("image:{it}"))];
        let listed: Vec<String> = self.get("steps_defaults").unwrap_or_default();
        let mut defaults = Vec::new();
        for text in given.into_iter().flatten().chain(listed) {
            match tags::parse(&text) {
                Ok(Some(Tag::Options(options))) => defaults.push((text, *options)),
                Ok(_) => self.invalid("steps_defaults", format!("`{text}` is not a step's option")),
                Err(diagnostic) => {
                    self.diagnostics.push(diagnostic.note("it comes from the notebook's metadata"));
                }
            }
        }
        defaults
    }

    fn storage_class(&mut self) -> Option<String> {
        let class: String = self.get("storage_class_name")?;
        if !names::is_subdomain(class.trim()) {
            self.invalid("storage_class_name", format!("no storage class can be called `{class}`"));
        }
        Some(class.trim().into())
    }

    fn claims_serve_one_node(&mut self) -> Option<bool> {
        match self.get::<String>("volume_access_mode").as_deref() {
            Some("rwo" | "ReadWriteOnce") => return Some(true),
            Some("rwm" | "ReadWriteMany") => return Some(false),
            None => {}
            Some(other) => {
                let message = format!("`volume_access_mode` is ignored: it is `{other}`");
                let warning = Diagnostic::warning(Code::Unsupported, message);
                self.diagnostics
                    .push(warning.help("steps write to a new volume: use `rwm` or `rwo`"));
            }
        }
        None
    }

    fn volume(&mut self, raw: RawVolume) -> Option<Volume> {
        let RawVolume { name, mount_point, .. } = raw;
        let kind = raw.kind.as_deref().unwrap_or("pvc");
        if !["pvc", "new_pvc"].contains(&kind) {
            let message = format!("the volume `{name}` is not mounted: its type is `{kind}`");
            let warning = Diagnostic::warning(Code::Unsupported, message);
            self.diagnostics.push(warning.help("use the type `pvc` or `new_pvc`"));
            return None;
        }
        let number = raw.size.as_str().map_or_else(|| raw.size.to_string(), String::from);
        let size = format!("{number}{}", raw.size_type.unwrap_or_default());
        let problem = if !names::is_subdomain(&name) {
            "is not named with lower-case letters, digits, `-` and `.` alone"
        } else if !mount_point.starts_with('/') {
            "has a `mount_point` that does not start with `/`"
        } else if kind == "new_pvc" && quantity::parse(&size).is_none_or(|bytes| bytes == 0.0) {
            "needs a `size` and a `size_type`, such as 10 and `Gi`"
        } else {
            let variable = format!("KALE_VOLUME_{}", name.to_uppercase().replace(['-', '.'], "_"));
            let variable = (raw.expose_as_env_var == Some(true)).then_some(variable);
            let new_size = (kind == "new_pvc").then_some(size);
            return Some(Volume { name, mount_point, new_size, variable });
        };
        self.invalid("volumes", format!("`{name}` {problem}"));
        None
    }
}
