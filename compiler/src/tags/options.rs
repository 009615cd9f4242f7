//! Combining options: those of one step, those of joined steps, and the notebook's defaults.

use std::collections::BTreeMap;

use super::quantity;
use crate::plan::Options;

impl Options {
    /// These options, with `defaults` wherever they are silent.
    pub(crate) fn over(&self, defaults: &Options) -> Options {
        fn union<V: Clone>(
            own: &BTreeMap<String, V>,
            defaults: &BTreeMap<String, V>,
        ) -> BTreeMap<String, V> {
            defaults.iter().chain(own).map(|(key, value)| (key.clone(), value.clone())).collect()
        }
        Options {
            limits: union(&self.limits, &defaults.limits),
            requests: union(&self.requests, &defaults.requests),
            labels: union(&self.labels, &defaults.labels),
            annotations: union(&self.annotations, &defaults.annotations),
            secrets: union(&self.secrets, &defaults.secrets),
            image: self.image.clone().or_else(|| defaults.image.clone()),
            cache: self.cache.or(defaults.cache),
            report: self.report.or(defaults.report),
            retries: self.retries.or(defaults.retries),
            timeout: self.timeout.or(defaults.timeout),
            compute: self.compute.clone().or_else(|| defaults.compute.clone()),
        }
    }

    /// Whether both set the same option to different values.
    pub(crate) fn contradicts(&self, other: &Options) -> bool {
        self.over(other) != other.over(self)
    }

    /// The options of a process that runs both steps, or what they cannot agree on.
    pub(crate) fn joined(&self, other: &Options) -> Result<Options, String> {
        let exclusive = [
            ("images", &self.image, &other.image),
            ("compute profiles", &self.compute, &other.compute),
        ];
        for (what, own, theirs) in exclusive {
            if let (Some(own), Some(theirs)) = (own, theirs)
                && own != theirs
            {
                return Err(format!("the {what} `{own}` and `{theirs}`"));
            }
        }
        let differs = |(variable, secret): &(&String, _)| {
            other.secrets.get(*variable).is_some_and(|theirs| theirs != *secret)
        };
        if let Some((variable, _)) = self.secrets.iter().find(differs) {
            return Err(format!("two secrets for `{variable}`"));
        }
        let requests = largest(&self.requests, &other.requests);
        let mut limits = largest(&self.limits, &other.limits);
        // One step's limit must not fall below another's request.
        let raised = largest(&limits, &requests);
        limits.iter_mut().for_each(|(resource, limit)| limit.clone_from(&raised[resource]));
        Ok(Options {
            limits,
            requests,
            // It is cached only if both ask for that, and never if one forbids it.
            cache: if self.cache == other.cache {
                self.cache
            } else {
                self.cache.into_iter().chain(other.cache).find(|on| !on)
            },
            report: self.report.max(other.report),
            retries: self.retries.max(other.retries),
            // A step with no time-out may take any time, and so may a process that runs it.
            timeout: self.timeout.zip(other.timeout).map(|(own, theirs)| own + theirs),
            ..self.over(other)
        })
    }

    /// A resource of which more is requested than its limit allows.
    pub(crate) fn overdrawn(&self) -> Option<&str> {
        let exceeds = |(resource, request): &(&String, &String)| {
            let limit = self.limits.get(*resource);
            limit.is_some_and(|limit| quantity::parse(request) > quantity::parse(limit))
        };
        self.requests.iter().find(exceeds).map(|(resource, _)| resource.as_str())
    }
}

fn largest(a: &BTreeMap<String, String>, b: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut largest = a.clone();
    for (resource, amount) in b {
        if quantity::parse(amount) > largest.get(resource).and_then(|own| quantity::parse(own)) {
            largest.insert(resource.clone(), amount.clone());
        }
    }
    largest
}
