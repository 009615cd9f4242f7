//! The object files of a build, from which [`crate::linked`] finds what each cell can do.
//!
//! rustc removes the object files after linking, but keeps copies for its next incremental build.

use std::io;
use std::path::{Path, PathBuf};

use super::cargo::{self, Cargo, Outcome};
use crate::flow::files::entries;
use crate::linked;
use crate::reach::Reaches;

/// The libraries shipped with `std` that no notebook links. They redefine some symbols of `std`.
const UNLINKED: &[&str] = &["libtest-", "libproc_macro-", "libprofiler", "libpanic_abort-"];

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The object files of the last compilation, in `CRATE/SESSION/`.
fn own(incremental: &Path) -> Vec<PathBuf> {
    let sessions = entries(incremental).flat_map(|krate| entries(&krate));
    let finished = sessions.filter(|it| it.is_dir() && !name_of(it).ends_with("-working"));
    let last = finished.max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok());
    last.iter().flat_map(|it| entries(it)).filter(|it| name_of(it).ends_with(".o")).collect()
}

pub(super) fn analyse(cargo: &Cargo<'_>, outcome: &Outcome) -> io::Result<Reaches> {
    let objects = own(&cargo.incremental_folder());
    if objects.is_empty() {
        let folder = cargo.folder.display();
        return Err(io::Error::other(format!("rustc has kept no object files; remove {folder}")));
    }
    let standard = entries(cargo::ask_rustc(cargo.folder, "--print=target-libdir")?.as_ref());
    let is_linked = |path: &PathBuf| {
        name_of(path).ends_with(".rlib") && !UNLINKED.iter().any(|it| name_of(path).starts_with(it))
    };
    let libraries =
        Vec::from_iter(standard.filter(is_linked).chain(outcome.libraries.iter().cloned()));
    let local_crates = Vec::from_iter(outcome.local.iter().map(|(_, krate)| krate.clone()));
    linked::analyse(&objects, &libraries, &local_crates)
}
