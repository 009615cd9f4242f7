//! NVIDIA GPUs as a resource.

use std::fmt;
use std::str::FromStr;

/// The Kubernetes resource name of NVIDIA GPUs.
pub const RESOURCE: &str = "nvidia.com/gpu";

/// A compute capability, such as 9.0: the generation of GPU that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability(u32);

impl Capability {
    /// The oldest capability with bf16. A build for this capability also runs on every later GPU.
    pub const USUAL: Capability = Capability(80);
}

impl FromStr for Capability {
    type Err = &'static str;

    /// Accepts `9.0`, and the forms `90` and `sm_90` that NVIDIA's tools use.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = match text.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => text.trim_start_matches("sm_").into(),
        };
        let number = digits.parse().ok().filter(|number| (50..300).contains(number));
        number
            .map(Capability)
            .ok_or("a compute capability, such as 7.5 for a T4 or 9.0 for an H100")
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 10, self.0 % 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_is_read_as_people_write_it() {
        let read = |text: &str| text.parse::<Capability>().ok().map(|it| it.to_string());
        for (text, expected) in [("9.0", "9.0"), ("75", "7.5"), ("sm_86", "8.6"), ("12.0", "12.0")]
        {
            assert_eq!(read(text).as_deref(), Some(expected));
        }
        assert_eq!(["9", "12", "8.10", "H100", ""].map(read), [const { None }; 5]);
    }
}
