//! The `launcher` setting, which starts a local job's workers through `mpirun` or a similar tool.

use std::path::Path;

use crate::Compute;

/// The variable that holds the setting.
pub const LAUNCHER_VARIABLE: &str = "KALE_LAUNCHER";

/// The arguments that pass the number of workers to each known launcher.
const COUNTS: [(&str, &str); 4] = [
    ("mpirun", "-np {workers} --bind-to none"),
    ("mpiexec", "-np {workers}"),
    ("srun", "--ntasks {workers}"),
    ("torchrun", "--standalone --nproc-per-node {workers} --no-python"),
];

/// The launcher's command line, which precedes the program and its arguments.
pub(super) fn command(setting: &str, compute: &Compute) -> Vec<String> {
    let mut words = Vec::from_iter(setting.split_whitespace());
    let program = words.first().and_then(|word| Path::new(word).file_name());
    let known = COUNTS.iter().find(|(name, _)| program.is_some_and(|program| program == *name));
    if let Some((_, count)) = known.filter(|_| !setting.contains('{')) {
        words.splice(1..1, count.split(' '));
    }
    let counts = [
        ("{workers}", compute.workers()),
        ("{workers_per_pod}", compute.workers_per_pod()),
        ("{pods}", compute.pods()),
    ];
    let fill = |word: &str| {
        counts
            .iter()
            .fold(word.to_owned(), |word, (name, count)| word.replace(name, &count.to_string()))
    };
    words.into_iter().map(fill).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_launcher_is_told_the_count_unless_the_setting_does_that() {
        let compute = Compute { workers: Some(6), workers_per_pod: Some(2), ..Compute::default() };
        let words = |setting| command(setting, &compute).join(" ");
        assert_eq!(words("/usr/bin/srun -p gpu"), "/usr/bin/srun --ntasks 6 -p gpu");
        assert_eq!(words("srun -N {pods} --ntasks={workers}"), "srun -N 3 --ntasks=6");
        assert_eq!(words(" "), "");
    }
}
