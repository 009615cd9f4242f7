//! Finds the raw value of each key, and records its source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::{FILE_NAME, KEYS, LIST_KEYS, Profiles, invalid, profiles};

const LARGEST_FILE: u64 = 1 << 20;

pub(super) fn variable(key: &str) -> String {
    format!("KALE_{}", key.to_uppercase())
}

pub(super) fn flag(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

/// The process's environment, and the directory in which Kubernetes mounts a pod's credentials.
pub(super) struct Environment {
    pub variables: BTreeMap<String, String>,
    pub secrets: PathBuf,
}

impl Environment {
    pub fn of_this_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Self { variables: variables.collect(), secrets: "/var/run/secrets".into() }
    }

    /// An empty variable counts as unset, as is usual in shells.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The namespace of the pod that this process is in, unless there is a kubeconfig.
    pub fn pod_namespace(&self) -> Option<String> {
        let kubeconfig_at_home =
            self.get("HOME").is_some_and(|home| Path::new(home).join(".kube/config").exists());
        if kubeconfig_at_home || self.get("KUBECONFIG").is_some() {
            return None;
        }
        self.get("KUBERNETES_SERVICE_HOST")?;
        let file = self.secrets.join("kubernetes.io/serviceaccount/namespace");
        Some(std::fs::read_to_string(file).ok()?.trim().to_owned())
    }
}

/// A value before validation.
struct Given {
    /// In a list, commas separate the items.
    text: String,
    /// The items of an array in `kale.toml`, which may themselves hold commas.
    items: Option<Vec<String>>,
    place: String,
    /// The base directory for a relative path.
    folder: PathBuf,
}

pub(super) struct Sources {
    pub file: Option<PathBuf>,
    pub profiles: Profiles,
    given: BTreeMap<String, Given>,
}

impl Sources {
    pub fn read(
        folder: &Path,
        flags: &[(&str, String)],
        environment: &Environment,
    ) -> crate::Result<Self> {
        let here = std::env::current_dir().unwrap_or_default();
        let folder = here.join(folder);
        let folder = folder.canonicalize().unwrap_or(folder);
        let file = folder.ancestors().map(|above| above.join(FILE_NAME)).find(|file| file.exists());
        let (mut given, profiles) = file.as_deref().map(read_file).transpose()?.unwrap_or_default();

        let mut set = |key: &str, text: &str, place| {
            let value = Given { text: text.to_owned(), items: None, place, folder: here.clone() };
            given.insert(key.to_owned(), value);
        };
        for (key, _) in KEYS {
            if let Some(text) = environment.get(&variable(key)) {
                set(key, text, variable(key));
            }
        }
        for (key, text) in flags {
            check_key(key).map_err(|cause| invalid(flag(key), cause))?;
            set(key, text, flag(key));
        }
        Ok(Self { file, profiles, given })
    }

    /// Adds the values that the cluster has given, for the keys that have none.
    pub fn with_defaults(mut self, defaults: &[(&str, String)]) -> Self {
        for (key, text) in defaults {
            let place = "the namespace's artifact repository".into();
            let value = Given { text: text.clone(), items: None, place, folder: PathBuf::new() };
            self.given.entry(key.to_string()).or_insert(value);
        }
        self
    }

    /// Parses the value of `key`. The error of `parse` is what it expects, as in "a URL".
    pub fn parse<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> crate::Result<Option<T>> {
        let Some(given) = self.given.get(key) else { return Ok(None) };
        // The message omits the value, since a URL may contain a password.
        let explain = |expected| invalid(&given.place, format!("`{key}` must be {expected}"));
        parse(&given.text).map(Some).map_err(explain)
    }

    pub fn list<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> crate::Result<Vec<T>> {
        let array = self.given.get(key).and_then(|given| given.items.as_ref());
        let parse_all = |text: &str| {
            let items: Vec<&str> = match array {
                Some(items) => items.iter().map(String::as_str).collect(),
                None => text.split(',').map(str::trim).collect(),
            };
            items.into_iter().filter(|item| !item.is_empty()).map(&parse).collect()
        };
        Ok(self.parse(key, parse_all)?.unwrap_or_default())
    }

    pub fn switch(&self, key: &str) -> crate::Result<bool> {
        Ok(self.parse(key, super::values::truth)?.unwrap_or(false))
    }

    /// The key's value as a path, which in `kale.toml` is relative to that file.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.given.get(key).map(|given| given.folder.join(&given.text))
    }

    pub fn existing_file(&self, key: &str) -> crate::Result<Option<PathBuf>> {
        let path = self.path(key).filter(|path| path.is_file());
        self.parse(key, |_| path.clone().ok_or("the path of a file that exists"))
    }
}

fn check_key(key: &str) -> Result<(), String> {
    let keys = || KEYS.iter().map(|(key, _)| *key);
    if keys().any(|known| known == key) {
        return Ok(());
    }
    let distance = |known: &&str| strsim::damerau_levenshtein(known, key);
    Err(match keys().min_by_key(distance).filter(|nearest| distance(nearest) <= 2) {
        Some(nearest) => format!("there is no setting `{key}`; did you mean `{nearest}`?"),
        None => {
            let known = keys().collect::<Vec<_>>().join(", ");
            format!("there is no setting `{key}`; the settings are {known}")
        }
    })
}

fn read_file(file: &Path) -> crate::Result<(BTreeMap<String, Given>, Profiles)> {
    let whole = |cause: String| invalid(file.display(), cause);
    if file.metadata().is_ok_and(|metadata| metadata.len() > LARGEST_FILE) {
        return Err(whole("it is larger than the limit of 1 MiB".into()));
    }
    let source = std::fs::read_to_string(file)
        .map_err(|error| whole(format!("it cannot be read: {error}")))?;
    let place = |offset: usize| {
        let line = source.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        format!("{}:{line}", file.display())
    };
    let table = DeTable::parse(&source).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        invalid(place(offset), format!("this is not TOML: {}", error.message()))
    })?;

    let mut given = BTreeMap::new();
    for (key, value) in table.get_ref().iter().filter(|(key, _)| key.get_ref() != profiles::KEY) {
        let (place, key) = (place(key.span().start), key.get_ref());
        check_key(key).map_err(|cause| invalid(&place, cause))?;
        let is_list = LIST_KEYS.contains(&key.as_ref());
        let items = as_items(value.get_ref()).filter(|_| is_list);
        let text = items.as_ref().map(|items| items.join(",")).or_else(|| as_text(value.get_ref()));
        let text = text.ok_or_else(|| {
            let expected =
                if is_list { "a list of strings" } else { "one string, number or boolean" };
            invalid(&place, format!("`{key}` must be {expected}"))
        })?;
        let folder = file.parent().unwrap_or(file).to_owned();
        given.insert(key.to_string(), Given { text, items, place, folder });
    }
    let profiles = profiles::read(&source).map_err(|(offset, cause)| invalid(place(offset), cause));
    Ok((given, profiles?))
}

fn as_text(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(value) => Some(value.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        _ => None,
    }
}

fn as_items(value: &DeValue) -> Option<Vec<String>> {
    let DeValue::Array(items) = value else { return None };
    items.iter().map(|item| item.get_ref().as_str().map(String::from)).collect()
}
