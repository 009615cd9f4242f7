//! The layer that adds Python packages to an image.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kale_compiler::{Environment, PACKAGES};
use kale_engines::image::{Image, Repository};
use kale_engines::settings::{Architecture, Settings};
use kale_engines::{Error, block_on};
use kale_plan::digest::digest;

use crate::output::{self, Exit, Result};
use crate::progress::Spinner;

pub struct Layer<'a> {
    pub environment: &'a Environment,
    /// `NAME==VERSION` for each package.
    pub lock: &'a [String],
    /// The version of Python in the image, as in `3.12`.
    pub version: String,
    pub nodes: Architecture,
}

impl Layer<'_> {
    /// The image that adds the packages to `base`. It is built once for each lock.
    pub fn on(&self, base: &str, settings: &Settings) -> Result<String> {
        let Layer { environment, lock, version, nodes } = self;
        if let Some(entry) = environment.unpublished.iter().find(|it| lock.contains(it)) {
            return Err(Exit::Error(format!(
                "the package `{entry}` was installed from a directory or a repository, so no lock can \
             name it; put its source beside the notebook, or set `base_image` to an image that has it"
            )));
        }
        let registry = block_on(Repository::open(settings))?;
        let key = digest(lock.iter().chain([version, &nodes.to_string()]));
        let folder = kale_core::cache_directory().join("packages").join(key);
        let memo = folder.join(digest([base, &registry.to_string()]));
        let image = || Image::new("python-packages", *nodes);
        // A push on top of the known image shows that the registry still has it.
        if let Ok(known) = fs::read_to_string(&memo)
            && block_on(registry.publish(&image().base(&known))).is_ok()
        {
            return Ok(known);
        }
        let _spinner = Spinner::new("Packing");
        let packages = self.install(&folder)?;
        let pushed = block_on(registry.publish(&image().base(base).data(PACKAGES, packages)))?;
        let (count, size) = (lock.len(), output::size(pushed.uploaded));
        output::status("Pushed", format_args!("{count} packages on {base}, {size} new"));
        fs::write(&memo, &pushed.reference).map_err(Error::at(&memo))?;
        Ok(pushed.reference)
    }

    fn install(&self, folder: &Path) -> Result<PathBuf> {
        let Layer { environment, version, nodes, .. } = self;
        let (target, partial) = (folder.join("site"), folder.join("partial"));
        fs::create_dir_all(folder).map_err(Error::at(folder))?;
        let lock = fs::File::create(folder.join("lock")).map_err(Error::at(folder))?;
        lock.lock().map_err(Error::at(folder))?;
        if target.exists() {
            return Ok(target);
        }
        let _ = fs::remove_dir_all(&partial);
        let processor = nodes.target().split('-').next().unwrap_or_default();
        let run = |uv: &mut Command| {
            uv.args(["pip", "install", "--quiet", "--no-deps", "--python-version", version]);
            uv.arg(format!("--python-platform={processor}-manylinux_2_31"));
            uv.arg("--python").arg(&environment.executable).arg("--target").arg(&partial);
            // A layer's files have no times, against which Python could check its bytecode.
            uv.args((*version == environment.version).then_some("--compile-bytecode"));
            uv.env("PYC_INVALIDATION_MODE", "UNCHECKED_HASH").stdin(Stdio::null());
            uv.args(self.lock).output()
        };
        let output = run(&mut Command::new("uv"))
            .or_else(|_| run(Command::new(&environment.executable).args(["-m", "uv"])))
            .map_err(Error::new)?;
        if !output.status.success() {
            return Err(Exit::Error(format!(
                "uv cannot install the notebook's packages for the cluster: {}\n\
             If uv is missing, run `pip install uv`. Or set `base_image` to an image that has them.",
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
        fs::rename(&partial, &target).map_err(Error::at(&target))?;
        Ok(target)
    }
}
