//! The tags that say how a step runs. Each is one row of the table below.

use kale_plan::{Options, quantity};

mod merge;
mod read;

use merge::Setting;

pub(crate) struct OptionTag {
    pub key: &'static str,
    /// The expected syntax, for the error about a malformed tag.
    pub form: &'static str,
    /// Parses the text after the key. Returns `None` if the text is malformed.
    pub read: fn(&str) -> Option<Options>,
}

/// A row is `field = key, how to read it, how joined steps merge it, its form;`.
macro_rules! options {
    ($($field:ident = $key:literal, $read:expr, $join:expr, $form:literal;)*) => {
        pub(crate) const TAGS: &[OptionTag] = &[$(OptionTag {
            key: $key,
            form: $form,
            read: |text| Some(Options { $field: Setting::of($read(text)?), ..Options::default() }),
        },)*];

        /// `own`, with unset values taken from `defaults`.
        pub(crate) fn over(own: &Options, defaults: &Options) -> Options {
            Options { $($field: own.$field.over(&defaults.$field),)* }
        }

        fn merge_fields(own: &Options, other: &Options) -> Result<Options, String> {
            Ok(Options { $($field: $join(&own.$field, &other.$field)?,)* })
        }
    };
}

options! {
    limits = "limit", read::resource, merge::largest_amounts,
        "`limit:RESOURCE:AMOUNT`, as in `limit:memory:2Gi`";
    requests = "request", read::resource, merge::largest_amounts,
        "`request:RESOURCE:AMOUNT`, as in `request:cpu:500m`";
    labels = "label", read::label, merge::first,
        "`label:KEY:VALUE`, each up to 63 letters, digits, `-`, `_` or `.`";
    annotations = "annotation", read::pair, merge::first,
        "`annotation:KEY:VALUE`, with a key such as `example.com/owner`";
    secrets = "secret", read::secret, merge::all_secrets,
        "`secret:NAME:KEY:VARIABLE`, as in `secret:hub:token:HF_TOKEN`";
    image = "image", read::image, merge::same("images"),
        "`image:REFERENCE`, as in `image:debian:12`";
    cache = "cache", read::switch, merge::unanimous,
        "`cache:enabled` or `cache:disabled`";
    independent = "independent", read::switch, merge::unanimous, "`independent`";
    report = "report", read::switch, merge::largest,
        "`report:enabled` or `report:disabled`";
    retries = "retry", read::retries, merge::largest,
        "`retry:COUNT`, with a count from 0 to 100";
    timeout = "timeout", read::seconds, merge::sum,
        "`timeout:SECONDS`, with a whole number above 0";
    compute = "compute", read::word, merge::same("compute profiles"),
        "`compute:PROFILE`";
}

/// Whether `own` and `other` set the same option to different values.
pub(crate) fn contradicts(own: &Options, other: &Options) -> bool {
    over(own, other) != over(other, own)
}

/// The options of a process that runs both steps, or a description of their conflict.
pub(crate) fn joined(own: &Options, other: &Options) -> Result<Options, String> {
    let mut joined = merge_fields(own, other)?;
    // One step's limit must not fall below another's request.
    let raised = merge::largest_amounts(&joined.limits, &joined.requests)?;
    joined.limits.iter_mut().for_each(|(resource, limit)| limit.clone_from(&raised[resource]));
    Ok(joined)
}

/// Raises each request for a device to its limit, since Kubernetes requires them to be equal.
pub(crate) fn request_whole_devices(own: &mut Options) {
    for (resource, request) in &mut own.requests {
        if let Some(limit) = own.limits.get(resource).filter(|_| quantity::is_exclusive(resource)) {
            request.clone_from(limit);
        }
    }
}

pub(crate) fn over_limit(own: &Options) -> Option<&str> {
    let exceeds = |(resource, request): &(&String, &String)| {
        let limit = own.limits.get(*resource);
        limit.is_some_and(|limit| quantity::parse(request) > quantity::parse(limit))
    };
    own.requests.iter().find(exceeds).map(|(resource, _)| resource.as_str())
}
