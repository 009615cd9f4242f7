//! The tags that say how a step runs. Each is one row of the table below.

use std::collections::BTreeMap;

use kale_pod::quantity;
use serde::Serialize;

mod merge;
mod read;

use merge::Setting;

/// How one option is written.
pub(crate) struct OptionTag {
    pub key: &'static str,
    /// The expected syntax, for the error about a malformed tag.
    pub form: &'static str,
    /// Parses the text after the key. Returns `None` if the text is malformed.
    pub read: fn(&str) -> Option<Options>,
}

/// A row is `field: Type = key, how to read it, how joined steps merge it, its form;`.
macro_rules! options {
    ($($(#[$doc:meta])* $field:ident: $kind:ty = $key:literal, $read:expr, $join:expr, $form:literal;)*) => {
        /// What tags say about how a step runs. All text is the user's, checked but not escaped.
        #[derive(Clone, Debug, Default, PartialEq, Serialize)]
        pub struct Options {
            $($(#[$doc])* pub $field: $kind,)*
        }

        pub(crate) const TAGS: &[OptionTag] = &[$(OptionTag {
            key: $key,
            form: $form,
            read: |text| Some(Options { $field: Setting::of($read(text)?), ..Options::default() }),
        },)*];

        impl Options {
            /// These options, with unset values taken from `defaults`.
            pub(crate) fn over(&self, defaults: &Options) -> Options {
                Options { $($field: self.$field.over(&defaults.$field),)* }
            }

            fn merge_fields(&self, other: &Options) -> Result<Options, String> {
                Ok(Options { $($field: $join(&self.$field, &other.$field)?,)* })
            }
        }
    };
}

options! {
    /// Kubernetes quantities by resource, such as `memory` or `nvidia.com/gpu`.
    limits: BTreeMap<String, String> = "limit", read::resource, merge::largest_amounts,
        "`limit:RESOURCE:AMOUNT`, as in `limit:memory:2Gi`";
    /// Like `limits`.
    requests: BTreeMap<String, String> = "request", read::resource, merge::largest_amounts,
        "`request:RESOURCE:AMOUNT`, as in `request:cpu:500m`";
    /// The pod's labels.
    labels: BTreeMap<String, String> = "label", read::label, merge::first,
        "`label:KEY:VALUE`, each up to 63 letters, digits, `-`, `_` or `.`";
    /// The pod's annotations.
    annotations: BTreeMap<String, String> = "annotation", read::pair, merge::first,
        "`annotation:KEY:VALUE`, with a key such as `example.com/owner`";
    /// Secrets, by the environment variable that they set.
    secrets: BTreeMap<String, SecretKey> = "secret", read::secret, merge::all_secrets,
        "`secret:NAME:KEY:VARIABLE`, as in `secret:hub:token:HF_TOKEN`";
    /// The base image.
    image: Option<String> = "image", read::image, merge::same("images"),
        "`image:REFERENCE`, as in `image:debian:12`";
    /// Whether an earlier run's result may be used.
    cache: Option<bool> = "cache", read::switch, merge::unanimous,
        "`cache:enabled` or `cache:disabled`";
    /// Whether the user asserts that the step shares no files, servers or other crates' state with
    /// another step.
    independent: Option<bool> = "independent", read::switch, merge::unanimous, "`independent`";
    /// Whether the step gets a page of its own.
    report: Option<bool> = "report", read::switch, merge::largest,
        "`report:enabled` or `report:disabled`";
    /// How many times to retry after a failure.
    retries: Option<u32> = "retry", read::retries, merge::largest,
        "`retry:COUNT`, with a count from 0 to 100";
    /// The seconds that one attempt may take.
    timeout: Option<u64> = "timeout", read::seconds, merge::sum,
        "`timeout:SECONDS`, with a whole number above 0";
    /// The name of a compute profile.
    compute: Option<String> = "compute", read::word, merge::same("compute profiles"),
        "`compute:PROFILE`";
}

/// One entry of a Kubernetes secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SecretKey {
    /// The secret's name.
    pub secret: String,
    /// The entry's key.
    pub key: String,
}

impl Options {
    /// Whether `self` and `other` set the same option to different values.
    pub(crate) fn contradicts(&self, other: &Options) -> bool {
        self.over(other) != other.over(self)
    }

    /// The options of a process that runs both steps, or a description of their conflict.
    pub(crate) fn joined(&self, other: &Options) -> Result<Options, String> {
        let mut joined = self.merge_fields(other)?;
        // One step's limit must not fall below another's request.
        let raised = merge::largest_amounts(&joined.limits, &joined.requests)?;
        joined.limits.iter_mut().for_each(|(resource, limit)| limit.clone_from(&raised[resource]));
        Ok(joined)
    }

    /// Raises each request for a device to its limit, since Kubernetes requires the two to be
    /// equal.
    pub(crate) fn request_whole_devices(&mut self) {
        for (resource, request) in &mut self.requests {
            if let Some(limit) =
                self.limits.get(resource).filter(|_| quantity::is_exclusive(resource))
            {
                request.clone_from(limit);
            }
        }
    }

    /// A resource whose request exceeds its limit.
    pub(crate) fn overdrawn(&self) -> Option<&str> {
        let exceeds = |(resource, request): &(&String, &String)| {
            let limit = self.limits.get(*resource);
            limit.is_some_and(|limit| quantity::parse(request) > quantity::parse(limit))
        };
        self.requests.iter().find(exceeds).map(|(resource, _)| resource.as_str())
    }
}
