//! Derives the name of a job's objects from the job's user-facing name.

/// The longest name that leaves room for any controller's suffix in a 63-character host name.
const LONGEST_NAME: usize = 39;

/// An object name that is derived from `job` and ends in `unique`.
pub(super) fn unique_name(job: &str, unique: &str) -> String {
    let lower = job.to_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-");
    if !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
        stem.insert_str(0, "job-");
    }
    stem.truncate(LONGEST_NAME - 9);
    format!("{}-{unique}", stem.trim_end_matches('-'))
}

/// Returns `job` if that name is valid for every kind. Otherwise returns a valid name that ends in
/// a hash of `job`, to keep different jobs apart.
pub(super) fn fixed_name(job: &str) -> String {
    let is_fit = job.len() <= LONGEST_NAME
        && job.starts_with(|c: char| c.is_ascii_lowercase())
        && !job.ends_with('-')
        && job.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    if is_fit {
        job.into()
    } else {
        unique_name(job, &format!("{:08x}", crc32fast::hash(job.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_of_a_job_gives_a_name_of_a_host() {
        assert_eq!(unique_name("model_training", "01"), "model-training-01");
        assert_eq!(unique_name("2nd Try!", "01"), "job-2nd-try-01");
        assert_eq!(unique_name("训练", "01"), "job-01");
        assert_eq!(unique_name(&"ab_".repeat(40), "01"), "ab-".repeat(10) + "01");
    }

    #[test]
    fn names_that_are_shortened_stay_apart() {
        assert_eq!(fixed_name("mnist-2"), "mnist-2");
        let [first, second] = ["1", "2"].map(|end| fixed_name(&("a".repeat(70) + end)));
        assert_ne!(first, second);
        assert_eq!(first.len(), LONGEST_NAME);
        assert_ne!(fixed_name("a_b"), fixed_name("a.b"));
    }
}
