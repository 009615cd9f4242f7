//! Installs the panel: a JupyterLab front-end extension and a server extension.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use kale_core::storage::at;
use serde_json::json;

use super::{Installation, write_json};
use crate::output;

/// The Python package that holds both extensions.
pub const PACKAGE: &str = "kale_rs_lab";
pub const EXTENSION: &str = "kale-rs-lab";
const PREBUILT: &str = "labextension";

pub(super) fn install(installation: &mut Installation) -> io::Result<()> {
    // A later install uses this copy if the checkout has been deleted.
    let package = installation.home.join(PACKAGE);
    if let Some(source) = in_a_checkout() {
        replace(&source, &package, &[])?;
    }
    if !package.exists() {
        output::note(
            "the panel is not installed: the sources that this program was built from have gone; `pip install git+URL`, with kale-rs's repository, gives the kernel and the panel",
        );
        return Ok(());
    }
    match installation.places.packages() {
        Some(packages) => {
            let settings = installation.places.config.join("jupyter_server_config.d/kale-rs.json");
            let folder = packages.join(PACKAGE);
            installation.claim(&folder).and_then(|()| installation.claim(&settings))?;
            replace(&package, &folder, &[PREBUILT])?;
            write_json(&settings, &json!({"ServerApp": {"jpserver_extensions": {PACKAGE: true}}}))?;
            output::status(
                "Installed",
                format_args!("the panel's server extension in {}", folder.display()),
            );
        }
        None => output::note(
            "no Python on PATH has JupyterLab; for the panel, run `pip install jupyterlab`, then `kale-rs install` again",
        ),
    }
    if package.join(PREBUILT).join("package.json").exists() {
        let folder = installation.places.data.join("labextensions").join(EXTENSION);
        installation.claim(&folder)?;
        replace(&package.join(PREBUILT), &folder, &[])?;
        output::status("Installed", format_args!("the panel in {}", folder.display()));
    } else {
        let source = in_a_checkout().unwrap_or_else(|| Path::new("kernel/lab").join(PACKAGE));
        output::note(format_args!(
            "the panel has not been built; with Node.js 20.19 or later, run `npm ci && npm run build` in {}, then `kale-rs install` again",
            source.parent().unwrap_or(&source).display()
        ));
    }
    Ok(())
}

/// The panel's package in the checkout that built this program, even if the checkout has since been
/// moved with the program.
fn in_a_checkout() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let built_from = Path::new(env!("CARGO_MANIFEST_DIR"));
    let own = program.ancestors().nth(3).filter(|root| program.starts_with(root.join("target")));
    let mut packages =
        [built_from].into_iter().chain(own).map(|root| root.join("kernel/lab").join(PACKAGE));
    packages.find(|package| package.join("__init__.py").exists())
}

/// Replaces `to` with a copy of the directory `from`, excluding the entries in `without`.
fn replace(from: &Path, to: &Path, without: &[&str]) -> io::Result<()> {
    if to.exists() {
        fs::remove_dir_all(to).map_err(|error| at(to, error))?;
    }
    fs::create_dir_all(to).map_err(|error| at(to, error))?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        match (from.join(&name), to.join(&name)) {
            _ if name == "__pycache__" || without.iter().any(|left| name == *left) => {}
            (from, to) if from.is_dir() => replace(&from, &to, &[])?,
            (from, to) => _ = fs::copy(from, &to).map_err(|error| at(&to, error))?,
        }
    }
    Ok(())
}
