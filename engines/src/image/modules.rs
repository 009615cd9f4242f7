//! Finds the Python modules of an image, from the names of its files.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};

use flate2::read::GzDecoder;
use kale_core::cache_directory;
use kale_core::storage::write_whole;
use kale_plan::digest::digest;

use super::registry::Session;
use super::registry_of;
use crate::settings::{Architecture, Settings};
use crate::{Error, Result};

/// Those of the top-level `modules` that no file of `image` can provide. Each layer is downloaded
/// at most once for a machine, and only while a module is still missing.
pub async fn missing_modules(
    image: &str,
    architecture: Architecture,
    settings: &Settings,
    mut modules: BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let source = Session::open_base(image, &registry_of(settings).await?)?;
    let mut layers = source.pull_base(architecture).await?.layers;
    let listing = |layer: &str| cache_directory().join("modules").join(digest([layer]));
    layers.sort_by_cached_key(|it| (!listing(&it.digest).exists(), it.size));
    for layer in &layers {
        if modules.is_empty() {
            break;
        }
        let path = listing(&layer.digest);
        if !path.exists() {
            let file = source.download(layer).await?;
            let names = match layer.media_type.ends_with("gzip") {
                true => modules_in(GzDecoder::new(file)),
                false => modules_in(file),
            };
            let unreadable = |error| Error::new(format!("a layer cannot be read: {error}"));
            let text = Vec::from_iter(names.map_err(unreadable)?).join("\n");
            write_whole(&path, &mut |out| out.write_all(text.as_bytes())).map_err(Error::new)?;
        }
        let names = fs::read_to_string(&path).map_err(Error::at(&path))?;
        names.lines().for_each(|name| _ = modules.remove(name));
    }
    Ok(modules)
}

fn modules_in(layer: impl Read) -> io::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in tar::Archive::new(layer).entries()? {
        let entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let is_code = [".py", ".pyc", ".so"].iter().any(|end| path.ends_with(end));
        if is_code || entry.header().entry_type().is_symlink() {
            names.extend(provided_by(&path).map(String::from));
        }
    }
    Ok(names)
}

/// Outside a directory of packages, any directory above a file may be on Python's search path. A
/// package's own subdirectory is there only if a `.pth` file or a finder puts it there.
fn provided_by(path: &str) -> impl Iterator<Item = &str> {
    let installed = path.rsplit_once("-packages/").map(|(_, rest)| rest);
    let is_nested = installed.is_some_and(|it| it.contains(".egg/") || it.contains("/python"));
    let count = if installed.is_some() && !is_nested { 1 } else { usize::MAX };
    installed.unwrap_or(path).split('/').take(count).filter_map(|part| part.split('.').next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_provides_its_own_name_and_not_what_it_vendors() {
        let names = |path| Vec::from_iter(provided_by(path));
        assert_eq!(names("usr/lib/python3/dist-packages/pip/_vendor/requests/api.py"), ["pip"]);
        assert_eq!(names("opt/lib/site-packages/ujson.cpython-312-x86_64-linux-gnu.so"), ["ujson"]);
        assert_eq!(names("app/src/tools.py"), ["app", "src", "tools"]);
    }
}
