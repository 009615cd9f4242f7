//! Images that need no registry: a base that the cluster can pull, and layers in the store.
//!
//! Such an image's reference is `BASE#INDEX`. The index and each layer are blobs named by their
//! SHA-256. The index's first line identifies the base, and each other line names a layer: a
//! compressed archive of files below [`ROOT`]. A pod runs the base, and its command starts with
//! [`loader`], since neither KFP nor an installed Trainer runtime allows an init container.

/// The directory, in the store, of all layers and indexes. `kale-rs clean` leaves it alone.
pub const FOLDER: &str = "layers";
/// Where a pod mounts the empty volume that gets the layers.
pub const ROOT: &str = "/kale";
pub const VOLUME: &str = "kale-layers";
/// The variable that holds the index's digest.
pub const INDEX_VARIABLE: &str = "KALE_LAYERS";
/// The variable that holds the URL of [`FOLDER`].
pub const URL_VARIABLE: &str = "KALE_LAYERS_URL";
/// The variable that holds the PEM text of the server's private CA.
pub const CA_VARIABLE: &str = "KALE_LAYERS_CA";
pub const SHELL: &str = "/bin/sh";

pub fn reference(base: &str, index: &str) -> String {
    format!("{base}#{index}")
}

/// The image that a node pulls for `reference`, and the index if there is one.
pub fn split(reference: &str) -> (&str, Option<&str>) {
    reference.split_once('#').map_or((reference, None), |(base, index)| (base, Some(index)))
}

/// Whether the [`loader`] may read the variable `name`.
pub fn is_read_by_loader(name: &str) -> bool {
    name.starts_with(INDEX_VARIABLE) || name.starts_with("KALE_S3_")
}

/// The start of a command that unpacks the layers in `root`, and then runs the command's other words.
pub fn loader(root: &str) -> Vec<String> {
    // Each task's manifest has a copy.
    let lines = include_str!("loader.sh").lines().map(str::trim);
    let script = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
    vec![SHELL.into(), "-c".into(), script.join("\n"), root.into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_orchestrator_expands_a_part_of_the_loader() {
        let script = &loader(ROOT)[2];
        assert!(["$$", "{{", "[["].iter().all(|mark| !script.contains(mark)));
        // Kubernetes replaces `$(NAME)` if the container has a variable of that name.
        for substitution in script.split("$(").skip(1) {
            assert!(substitution.split(')').next().unwrap().contains(' '), "{substitution}");
        }
    }

    #[test]
    fn the_loader_sets_what_an_image_would() {
        let script = &loader(ROOT)[2];
        assert!(script.contains(&format!("export {}\n", kale_plan::cache_keys::BASE_VARIABLE)));
        assert_eq!(kale_core::files::WORKING_DIRECTORY, format!("{ROOT}/work"));
    }

    #[test]
    fn a_pinned_base_keeps_its_digest() {
        assert_eq!(split(&reference("a/b@sha256:1", "2")), ("a/b@sha256:1", Some("2")));
        assert_eq!(split("a/b@sha256:1"), ("a/b@sha256:1", None));
    }
}
