use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

/// A store, an image and any number of working directories.
struct Cluster(tempfile::TempDir);

impl Cluster {
    fn new() -> Self {
        Cluster(tempfile::tempdir().unwrap())
    }

    fn part(&self, name: &str) -> Directory {
        Directory::new(self.0.path().join(name)).unwrap()
    }

    /// Starts a pod, runs `step` in its working directory, and ends it.
    fn pod(&self, step: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<SharedFolder> {
        let root = tempfile::tempdir_in(&self.0)?.keep();
        let mut folder = SharedFolder::new(
            root.clone(),
            self.part("image"),
            Arc::new(self.part("store")),
            "run",
        );
        folder.pull()?;
        step(&root)?;
        folder.push()?;
        Ok(folder)
    }

    fn provide(&self, files: &[(&str, &str)]) -> io::Result<()> {
        let entry = |key: &str| Entry::File { key: key.into(), executable: false };
        let entries = files.iter().map(|(name, key)| (name.to_string(), entry(key))).collect();
        self.part("image").write_bytes(INPUTS_KEY, &Listing { entries }.to_bytes()?)
    }
}

#[test]
fn inputs_come_from_the_store_or_the_image_and_are_not_stored_again() -> io::Result<()> {
    let cluster = Cluster::new();
    cluster.provide(&[("a.csv", "content/1"), ("b.csv", "content/2")])?;
    cluster.part("store").write_bytes("content/1", b"one")?;
    assert!(
        cluster
            .pod(|_| Ok(()))
            .err()
            .unwrap()
            .to_string()
            .contains("b.csv: the store has no `content/2`")
    );

    cluster.part("image").write_bytes("content/2", b"two")?;
    let pod = cluster.pod(|_| Ok(()))?;
    assert_eq!(
        [fs::read(pod.root.join("a.csv"))?, fs::read(pod.root.join("b.csv"))?],
        [b"one", b"two"]
    );
    assert!(cluster.part("store").list("runs")?.is_empty());
    Ok(())
}

#[test]
fn every_kind_of_change_reaches_the_next_pod() -> io::Result<()> {
    let cluster = Cluster::new();
    cluster.pod(|root| {
        fs::create_dir_all(root.join("old/deep"))?;
        ["same length", "removed", "old/deep/file", "becomes a folder"]
            .iter()
            .try_for_each(|name| fs::write(root.join(name), "1"))
    })?;
    let writer = cluster.pod(|root| {
        fs::write(root.join("same length"), "2")?;
        fs::remove_file(root.join("removed"))?;
        fs::remove_dir_all(root.join("old"))?;
        fs::write(root.join("old"), "was a folder")?;
        fs::set_permissions(root.join("old"), fs::Permissions::from_mode(0o755))?;
        fs::remove_file(root.join("becomes a folder"))?;
        fs::create_dir_all(root.join("becomes a folder/empty"))?;
        symlink("same length", root.join("link"))
    })?;
    let reader = cluster.pod(|_| Ok(()))?;
    assert_eq!(fs::read_to_string(reader.root.join("link"))?, "2");
    assert!(snapshot::take(&reader.root)? == snapshot::take(&writer.root)?);
    Ok(())
}

#[test]
fn a_folder_that_moves_and_leaves_a_link_keeps_its_files() -> io::Result<()> {
    let cluster = Cluster::new();
    cluster.pod(|root| {
        fs::create_dir(root.join("latest"))?;
        fs::write(root.join("latest/weights"), "1")
    })?;
    cluster.pod(|root| {
        fs::rename(root.join("latest"), root.join("first"))?;
        symlink("first", root.join("latest"))
    })?;
    assert_eq!(fs::read_to_string(cluster.pod(|_| Ok(()))?.root.join("first/weights"))?, "1");
    Ok(())
}

#[test]
fn a_change_is_seen_in_a_file_that_ends_in_its_own_checksum() -> io::Result<()> {
    let cluster = Cluster::new();
    let content = |text: &[u8]| [text, &crc32fast::hash(text).to_le_bytes()[..]].concat();
    for text in [b"old", b"new"] {
        cluster.pod(|root| fs::write(root.join("data"), content(text)))?;
    }
    assert_eq!(fs::read(cluster.pod(|_| Ok(()))?.root.join("data"))?, content(b"new"));
    Ok(())
}

#[test]
fn the_last_of_a_long_line_of_writers_wins() -> io::Result<()> {
    let cluster = Cluster::new();
    for number in 0..12 {
        cluster.pod(|root| {
            assert_eq!(
                fs::read_to_string(root.join("count")).unwrap_or("0".into()),
                number.to_string()
            );
            fs::write(root.join("count"), (number + 1).to_string())
        })?;
    }
    Ok(())
}

#[test]
fn a_step_sees_what_its_workers_wrote_and_keeps_its_own_changes() -> io::Result<()> {
    let cluster = Cluster::new();
    let mut step = cluster.pod(|root| fs::write(root.join("settings"), "before"))?;
    cluster.pod(|root| fs::copy(root.join("settings"), root.join("checkpoint")).map(drop))?;
    fs::write(step.root.join("settings"), "after")?;
    step.pull()?;
    assert_eq!(fs::read_to_string(step.root.join("checkpoint"))?, "before");
    step.push()?;
    assert_eq!(fs::read_to_string(cluster.pod(|_| Ok(()))?.root.join("settings"))?, "after");
    Ok(())
}

#[test]
fn a_listing_that_is_newer_or_leads_outside_is_refused() {
    let refusal = |text: &str| Listing::read(text.as_bytes()).unwrap_err().to_string();
    assert!(refusal(r#"{"version": 2, "entries": []}"#).contains("has format 2"));
    assert!(refusal(r#"{"version": 1, "entries": {"../x": "removed"}}"#).contains("not inside"));
}

#[test]
fn two_pods_may_write_one_path_at_once_only_with_the_same_content() -> io::Result<()> {
    let cluster = Cluster::new();
    let both = |name: &str, theirs: &str| {
        let outcome = cluster.pod(|root| {
            cluster.pod(|other| fs::write(other.join(name), theirs))?;
            fs::write(root.join(name), "mine")
        });
        outcome.map(drop)
    };
    both("same", "mine")?;
    assert!(
        both("model", "theirs")
            .unwrap_err()
            .to_string()
            .contains("another pod has written `model`")
    );
    Ok(())
}
