//! Whether two cells may conflict over a file, a server or a child process.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use kale_plan::Cause;
use kale_plan::cache_keys::HOLE;

use super::footprint::Footprint;
use crate::flow::files::normalise;
use crate::reach::Effect;
use crate::scan::file_calls::Usage;

/// The most symbolic links that are followed in one path, as in Linux.
const MOST_LINKS: usize = 40;

/// A file or directory that the source names.
struct Place {
    name: String,
    usage: Usage,
    /// The path, with every symbolic link resolved.
    path: PathBuf,
    /// The device and inode of a file that has several hard links.
    inode: Option<(u64, u64)>,
}

/// What one cell uses outside its process.
#[derive(Default)]
pub(super) struct Resources {
    places: Vec<Place>,
    reads_any: bool,
    /// The reason, if the cell may change any external resource.
    changes_any: Option<Cause>,
    /// Whether the user asserts that the cell conflicts with others only through `places`.
    is_independent: bool,
}

impl Resources {
    /// `may_be_linked` means that an earlier cell may create links, which do not exist yet.
    pub fn of(
        footprint: &Footprint,
        folder: &Path,
        may_be_linked: bool,
        is_independent: bool,
    ) -> Resources {
        let causes = [
            (Effect::StartsProcess, Cause::Process),
            (Effect::Network, Cause::Network),
            (Effect::CallsSharedLibrary, Cause::SharedLibrary),
            (Effect::WritesFiles, Cause::UnknownFile),
        ];
        let changes_any =
            causes.into_iter().find_map(|(effect, cause)| footprint.has(effect).then_some(cause));
        let reads_any = footprint.has(Effect::ReadsFiles);
        let mut resources =
            Resources { places: Vec::new(), reads_any, changes_any, is_independent };
        for (name, usage) in &footprint.paths {
            if may_be_linked || name.contains(HOLE) {
                resources.reads_any = true;
                resources.changes_any =
                    resources.changes_any.or((*usage != Usage::Read).then_some(Cause::UnknownFile));
            }
            let path = resolve(&folder.join(name));
            let linked = fs::metadata(&path).ok().filter(|it| it.is_file() && it.nlink() > 1);
            let (name, inode) = (normalise(name, folder), linked.map(|it| (it.dev(), it.ino())));
            resources.places.push(Place { name, usage: *usage, path, inode });
        }
        resources
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && !self.reads_any && self.changes_any.is_none()
    }

    /// Why this cell and `other` must keep their order.
    pub fn conflict(&self, other: &Resources, folder: &Path) -> Option<Cause> {
        let meets = |own: &&Place| {
            other
                .places
                .iter()
                .any(|it| Self::meets(own, other, it, folder) || Self::meets(it, self, own, folder))
        };
        if let Some(place) = self.places.iter().find(meets) {
            let parts = place.name.split(HOLE).enumerate();
            return Some(Cause::File(
                parts
                    .map(|(at, it)| if at % 2 == 0 { it.into() } else { format!("{{{it}}}") })
                    .collect(),
            ));
        }
        if self.is_independent || other.is_independent || self.is_empty() || other.is_empty() {
            return None;
        }
        let may_read = |reader: &Resources, writer: &Resources| {
            reader.reads_any && writer.places.iter().any(|it| it.usage != Usage::Read)
        };
        let unknown =
            (may_read(self, other) || may_read(other, self)).then_some(Cause::UnknownFile);
        self.changes_any.clone().max(other.changes_any.clone()).or(unknown)
    }

    /// Whether a cell's use of `own` can affect the use of `theirs` by the cell `other`.
    fn meets(own: &Place, other: &Resources, theirs: &Place, folder: &Path) -> bool {
        let is_nested = own.path.starts_with(&theirs.path) || theirs.path.starts_with(&own.path);
        match (own.usage, theirs.usage) {
            (Usage::Read, _) | (Usage::Write | Usage::CreateFolders, Usage::CreateFolders) => false,
            (Usage::Write, _) => is_nested || own.inode.is_some() && own.inode == theirs.inode,
            (Usage::CreateFolders, usage) => {
                let above = theirs.path.parent().unwrap_or(&theirs.path);
                let is_made =
                    |it: &Place| it.usage == Usage::CreateFolders && it.path.starts_with(above);
                // The notebook's directory and its ancestors always exist.
                let mut shared = own.path.ancestors().filter(|it| !folder.starts_with(it));
                let needs_folder = usage == Usage::Write
                    && !other.places.iter().any(is_made)
                    && shared.any(|it| above.starts_with(it));
                own.path.starts_with(&theirs.path) || needs_folder
            }
        }
    }
}

/// Like `canonicalize`, for a path that need not exist.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let (mut resolved, mut links) = (PathBuf::new(), 0);
    let mut rest = path.to_owned();
    while let Some(first) = rest.components().next() {
        let tail = PathBuf::from_iter(rest.components().skip(1));
        match first {
            Component::CurDir => {}
            Component::ParentDir => _ = resolved.pop(),
            part => resolved.push(part),
        }
        rest = tail;
        if let Some(target) = fs::read_link(&resolved).ok().filter(|_| links < MOST_LINKS) {
            resolved.pop();
            (rest, links) = (target.join(rest), links + 1);
        }
    }
    resolved
}
