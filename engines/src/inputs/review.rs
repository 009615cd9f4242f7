//! Reports where a notebook's file access would behave differently in pods than on this machine.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use kale_plan::{Plan, Step};

use super::gather::inside;
use crate::manifest::STORE_MOUNT;
use crate::settings::{FILE_NAME, Settings, Store};

/// Directories that are private to each pod, and that nobody expects to be shared.
const SYSTEM_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// A reason why a run on a cluster may lack a file. `Display` gives the cause and the fix.
#[derive(Debug)]
pub struct Concern {
    /// Whether the run would certainly fail or give a different result, and so is refused.
    pub is_fatal: bool,
    message: String,
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The file access problems that the notebook in `folder` would have on a cluster.
pub fn review(plan: &Plan, folder: &Path, settings: &Settings) -> Vec<Concern> {
    let mut outside: BTreeMap<&str, Vec<(&Step, bool)>> = BTreeMap::new();
    for step in &plan.steps {
        for file in step.files.iter().filter(|file| is_private(&file.path, plan, settings)) {
            outside.entry(&file.path).or_default().push((step, file.may_write));
        }
    }
    let mut concerns: Vec<_> =
        outside.keys().map(|path| outside_concern(path, &outside, folder)).collect();

    for name in settings.files.iter().filter(|name| !is_beside(name, folder)) {
        let message =
            format!("the setting `files` names `{name}`, which is not beside the notebook");
        // Not fatal, since one kale.toml may serve the notebooks of several directories.
        concerns.push(Concern { is_fatal: false, message });
    }
    let unknown = plan.steps.iter().find(|step| step.unknown_files);
    if let Some(Step { name, .. }) = unknown.filter(|_| settings.files.is_empty()) {
        let message = format!(
            "step `{name}` starts a process, or uses a path that cannot be worked out. If it reads \
             files from beside the notebook, list them in {FILE_NAME} for a run on a cluster: \
             files = [\"data\"]"
        );
        concerns.push(Concern { is_fatal: false, message });
    }
    concerns
}

fn is_beside(name: &str, folder: &Path) -> bool {
    inside(name).is_some_and(|path| folder.join(path).exists())
}

/// Whether `path` is private to each pod: outside the notebook's directory, and not on a volume or
/// in a system directory.
fn is_private(path: &str, plan: &Plan, settings: &Settings) -> bool {
    let is_mounted = matches!(settings.store, Some(Store::Directory(_) | Store::Volume { .. }));
    let store = is_mounted.then_some(Path::new(STORE_MOUNT));
    let volumes = plan.metadata.volumes.iter().map(|volume| Path::new(&volume.mount_point));
    let mut served = volumes.chain(store).chain(SYSTEM_FOLDERS.map(Path::new));
    inside(path).is_none() && !served.any(|folder| Path::new(path).starts_with(folder))
}

fn outside_concern(
    path: &str,
    outside: &BTreeMap<&str, Vec<(&Step, bool)>>,
    folder: &Path,
) -> Concern {
    let writer = outside[path].iter().find(|(_, may_write)| *may_write).map(|(step, _)| step);
    // Using a directory counts as using the files in it, and vice versa.
    let overlaps =
        |other: &str| Path::new(other).starts_with(path) || Path::new(path).starts_with(other);
    let mut users = outside.iter().filter(|(other, _)| overlaps(other)).flat_map(|(_, uses)| uses);
    if let Some(writer) = writer
        && let Some((other, _)) = users
            .find(|(step, _)| step.name != writer.name && !writer.joined_with.contains(&step.name))
    {
        let message = format!(
            "on a cluster, the steps `{}` and `{}` would each have a `{path}` of their own; \
             use a path inside the notebook's folder, or one on a volume",
            writer.name, other.name
        );
        return Concern { is_fatal: true, message };
    }
    let (user, _) = outside[path][0];
    let only_reads = writer.is_none() && folder.join(path).exists();
    let message = format!(
        "step `{}` {} `{path}`, which is outside the notebook's folder and so is not {} a cluster; \
         use a path or a symbolic link beside the notebook, or a volume",
        user.name,
        if only_reads { "reads" } else { "uses" },
        if only_reads { "sent to" } else { "shared on" },
    );
    // An absolute path may be in the step's base image.
    Concern { is_fatal: only_reads && Path::new(path).is_relative(), message }
}
