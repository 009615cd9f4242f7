//! The `[compute.NAME]` tables of `kale.toml`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use kale_jobs::{Compute, Profiles, Resources};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml::Spanned;

use super::values;

pub(super) const KEY: &str = "compute";
const GPU: &str = kale_plan::gpu::RESOURCE;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    compute: BTreeMap<Spanned<String>, Profile>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, as in [compute.NAME]")]
struct Profile {
    kind: Option<String>,
    workers: Option<usize>,
    #[serde(alias = "slots_per_worker")]
    workers_per_pod: Option<usize>,
    cpu: Option<Amount>,
    memory: Option<Amount>,
    gpus: Option<Amount>,
    limits: BTreeMap<String, Amount>,
    requests: BTreeMap<String, Amount>,
    launcher: Launcher,
    image: Option<String>,
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Map<String, Value>>,
    service_account: Option<String>,
    shared_memory: Option<Amount>,
    queue: Option<String>,
    runtime: Option<String>,
    patch: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Launcher {
    cpu: Option<Amount>,
    memory: Option<Amount>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an amount, such as 2 or \"4Gi\"")]
enum Amount {
    Text(String),
    Number(f64),
}

impl From<Amount> for String {
    fn from(amount: Amount) -> String {
        match amount {
            Amount::Text(text) => text,
            Amount::Number(number) => number.to_string(),
        }
    }
}

/// A pod's CPU, memory and GPU amounts. Each amount is both the request and the limit.
#[derive(Default)]
pub struct Amounts {
    /// The number of cores.
    pub cpu: Option<String>,
    /// The memory, as in `4Gi`.
    pub memory: Option<String>,
    /// The number of NVIDIA GPUs.
    pub gpus: Option<String>,
}

impl From<Amounts> for Resources {
    fn from(Amounts { cpu, memory, gpus }: Amounts) -> Resources {
        let all = [("cpu", cpu), ("memory", memory), (GPU, gpus)].into_iter();
        let limits =
            BTreeMap::from_iter(all.filter_map(|(name, amount)| Some((name.into(), amount?))));
        Resources { requests: limits.clone(), limits }
    }
}

/// Parses the profiles in the text of a `kale.toml`. An error has a byte offset and a cause.
pub(super) fn read(source: &str) -> Result<Profiles, (usize, String)> {
    let file: File = toml::from_str(source).map_err(|error| {
        let cause = format!("this does not fit a compute profile: {}", error.message());
        (error.span().map_or(0, |span| span.start), cause)
    })?;
    let checked = file.compute.into_iter().map(|(name, profile)| match profile.checked() {
        Ok(compute) => Ok((name.into_inner(), compute)),
        Err(cause) => Err((name.span().start, format!("in [{KEY}.{name}], {cause}"))),
    });
    checked.collect::<Result<_, _>>().map(Profiles)
}

impl Profile {
    fn checked(self) -> Result<Compute, String> {
        fn parse<T>(
            key: &str,
            text: Option<String>,
            parse: fn(&str) -> Result<T, &'static str>,
        ) -> Result<Option<T>, String> {
            text.as_deref()
                .map(parse)
                .transpose()
                .map_err(|expected| format!("`{key}` must be {expected}"))
        }
        let amounts = |all: [Option<Amount>; 3]| {
            let [cpu, memory, gpus] = all.map(|amount| amount.map(String::from));
            Resources::from(Amounts { cpu, memory, gpus })
        };
        let mut resources = amounts([self.cpu, self.memory, self.gpus]);
        let as_text = |(name, amount): (String, Amount)| (name, String::from(amount));
        resources.limits.extend(self.limits.into_iter().map(as_text));
        resources.requests.extend(self.requests.into_iter().map(as_text));
        let compute = Compute {
            kind: parse("kind", self.kind, str::parse)?,
            workers: self.workers,
            workers_per_pod: self.workers_per_pod,
            resources,
            launcher: amounts([self.launcher.cpu, self.launcher.memory, None]),
            image: parse("image", self.image, values::image)?,
            program_image: None,
            node_selector: self.node_selector,
            tolerations: self.tolerations.into_iter().map(toleration).collect::<Result<_, _>>()?,
            service_account: parse("service_account", self.service_account, values::object_name)?,
            shared_memory: self.shared_memory.map(String::from),
            queue: parse("queue", self.queue, values::object_name)?,
            runtime: parse("runtime", self.runtime, values::object_name)?,
            patch: self.patch.map(Value::from),
        };
        compute.check().map(|()| compute).map_err(|error| error.to_string())
    }
}

/// Rejects unknown fields. Kubernetes would drop them, which makes the toleration too broad.
fn toleration(fields: Map<String, Value>) -> Result<Value, String> {
    let given = Value::from(fields);
    let known = serde_json::from_value::<Toleration>(given.clone()).ok().map(|known| json!(known));
    known.filter(|known| *known == given).ok_or_else(|| {
        "a toleration has only `key`, `operator`, `value`, `effect` and `tolerationSeconds`".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_gives_each_amount_as_request_and_limit() {
        let text = "store = 'x'\n[compute.big]\nkind = 'MPIJob'\nworkers = 4\nslots_per_worker = 2\n\
                    cpu = 0.5\ngpus = 2\nrequests.cpu = '100m'\nlauncher.memory = '1Gi'";
        let big = json!(read(text).unwrap().0["big"]);
        assert_eq!(
            json!([big["kind"], big["workers"], big["workers_per_pod"]]),
            json!(["mpijob", 4, 2])
        );
        assert_eq!(big["resources"]["limits"], json!({"cpu": "0.5", GPU: "2"}));
        assert_eq!(big["resources"]["requests"], json!({"cpu": "100m", GPU: "2"}));
        assert_eq!(big["launcher"]["limits"], json!({"memory": "1Gi"}));
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (text, line, words) in [
            ("wokers = 2", 3, "unknown field `wokers`"),
            ("workers = -1", 3, "-1"),
            ("cpu = true", 3, "expected an amount"),
            ("workers = 0", 2, "in [compute.a], a job has 1 to 1024 workers, not 0"),
            ("memory = '4 GB'", 2, "`4 GB` is no amount of memory"),
            ("kind = 'local'", 2, "`kind` must be one of tfjob"),
            ("image = 'A B'", 2, "`image` must be the name of an image"),
            ("tolerations = [{kee = 'a'}]", 2, "a toleration has only"),
        ] {
            let source = format!("\n[compute.a]\n{text}");
            let (offset, cause) = read(&source).unwrap_err();
            assert!(cause.contains(words), "{cause}");
            assert_eq!(source[..offset].matches('\n').count() + 1, line, "{text}");
        }
    }
}
