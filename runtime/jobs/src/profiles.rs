//! The compute profiles of `kale.toml`, and how they are passed to a step.

use std::collections::BTreeMap;
use std::env;

use kale_core::job::{PROFILE_VARIABLE, PROFILES_VARIABLE};
use kale_plan::text::{protect, unprotect};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Compute, Error, Result};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profiles(pub BTreeMap<String, Compute>);

impl Profiles {
    /// The profiles in this process's environment.
    pub fn of_this_process() -> Result<Profiles> {
        let text = env::var(PROFILES_VARIABLE).unwrap_or_default();
        if text.is_empty() {
            return Ok(Profiles::default());
        }
        match unprotect(&text).and_then(|text| serde_json::from_str(&text).ok()) {
            Some((VERSION, profiles)) => Ok(profiles),
            _ => Err(Error::new(format!(
                "{PROFILES_VARIABLE} cannot be read; compile the notebook again"
            ))),
        }
    }

    /// The environment variables that pass these profiles to a step, along with the profile name in
    /// the step's `tag`.
    pub fn variables(&self, tag: Option<&str>) -> Vec<(&'static str, String)> {
        let text = serde_json::to_string(&(VERSION, self)).expect("it is plain data");
        let all = (!self.0.is_empty()).then(|| (PROFILES_VARIABLE, protect(&text).into()));
        all.into_iter().chain(tag.map(|name| (PROFILE_VARIABLE, name.into()))).collect()
    }

    /// A digest of the settings that can change a result: worker counts, images, devices, patches.
    pub fn digest(&self) -> Option<String> {
        let part = |(name, it): (&String, &Compute)| {
            let amounts = it.resources.limits.iter().chain(&it.resources.requests);
            let devices = Vec::from_iter(amounts.filter(|(resource, _)| resource.contains('/')));
            json!([name, it.workers, it.workers_per_pod, it.image, devices, it.patch]).to_string()
        };
        (!self.0.is_empty()).then(|| kale_plan::digest::digest(self.0.iter().map(part)))
    }

    pub fn get(&self, name: &str) -> Result<&Compute> {
        self.0.get(name).ok_or_else(|| {
            let names = Vec::from_iter(self.0.keys().map(String::as_str)).join(", ");
            let known = if names.is_empty() { names } else { format!(", or choose from {names}") };
            Error::new(format!(
                "there is no compute profile `{name}`: add [compute.{name}] to kale.toml{known}"
            ))
        })
    }
}
