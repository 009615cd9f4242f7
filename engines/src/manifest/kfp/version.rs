//! What each version of Kubeflow Pipelines can do.

use std::fmt;

use kale_plan::{Plan, SecurityContext};

use crate::Error;

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// Represents any release before 2.15, since those releases do not report their version.
    pub const UNTAGGED: Version = Version(2, 4);
    /// The first version that reads resources as Kubernetes quantities.
    pub const RESOURCES: Version = Version(2, 4);
    /// The first version that fills in the run's id.
    pub(super) const RUN_ID: Version = Version(2, 5);
    /// The first version shipped with Kubeflow whose driver applies a node affinity.
    pub(super) const NODE_AFFINITY: Version = Version(2, 15);
    /// The first version that hardens its pods, and lets a task choose its user.
    pub const SECURITY_CONTEXT: Version = Version(2, 16);
    const TIMEOUT: Version = Version(2, 17);

    /// Parses a release tag, such as `2.5.0` or `v2.16.0-rc.1`. A development build gives `None`.
    pub fn of_tag(tag: &str) -> Option<Version> {
        let mut numbers = tag.trim_start_matches('v').split('.').map(str::parse);
        Some(Version(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    /// Fails if `plan` needs a later version.
    pub fn check(self, plan: &Plan) -> Result<(), Error> {
        let has_resources = plan.tasks.iter().map(|task| &task.options).any(|options| {
            !options.limits.is_empty() || !options.requests.is_empty() || options.compute.is_some()
        });
        let has_user = plan.metadata.security_context != SecurityContext::default();
        let needs = [
            (has_resources, Version::RESOURCES, "a `limit:`, `request:` or `compute:` tag"),
            (has_user, Version::SECURITY_CONTEXT, "`security_context` in the notebook's metadata"),
            (
                plan.metadata.timeout.is_some(),
                Version::TIMEOUT,
                "`timeout` in the notebook's metadata",
            ),
        ];
        match needs.into_iter().find(|&(is_used, least, _)| is_used && self < least) {
            None => Ok(()),
            Some((_, least, feature)) => Err(Error::new(format!(
                "{feature} needs Kubeflow Pipelines {least}, and the server has {self}; \
                 remove it, or run with `--on argo`"
            ))),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Version::UNTAGGED => f.write_str("2.4 to 2.14"),
            _ => write!(f, "{}.{}", self.0, self.1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_compared_as_numbers() {
        assert!(Version::of_tag("2.5.0") < Version::of_tag("v2.16.0-rc.1"));
        assert_eq!(["unknown", "master", ""].map(Version::of_tag), [None; 3]);
    }

    #[test]
    fn a_feature_is_refused_only_before_its_version() {
        let mut plan = Plan::default();
        plan.metadata.security_context.run_as_user = Some(1000);
        let error = Version(2, 15).check(&plan).unwrap_err().to_string();
        assert!(
            error.contains("needs Kubeflow Pipelines 2.16, and the server has 2.15"),
            "{error}"
        );
        Version(2, 16).check(&plan).unwrap();
        plan.metadata.timeout = Some(60);
        assert!(Version(2, 16).check(&plan).is_err() && Version(2, 17).check(&plan).is_ok());
    }
}
