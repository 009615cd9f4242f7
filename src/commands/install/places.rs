//! Where Jupyter looks for kernels, extensions and their settings. Jupyter need not be installed.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::output::{Exit, Result};

/// Python that prints the prefix, whether Jupyter's server is installed, and the package directory.
const QUESTION: &str = "
import importlib.util, json, site, sys, sysconfig
scope = sys.argv[1]
if scope:
    packages = sysconfig.get_path('purelib', 'posix_prefix', {'base': scope})
    if scope == sys.prefix:
        packages = sysconfig.get_path('purelib')
elif site.ENABLE_USER_SITE:
    packages = site.getusersitepackages()
else:
    packages = sysconfig.get_path('purelib')
print(json.dumps([sys.prefix, importlib.util.find_spec('jupyter_server') is not None, packages]))
";

pub struct Places {
    pub data: PathBuf,
    pub config: PathBuf,
    /// `None` stands for the user's own directories.
    prefix: Option<PathBuf>,
}

struct Python {
    prefix: PathBuf,
    has_server: bool,
    packages: PathBuf,
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Places {
    pub fn choose(prefix: Option<&Path>, sys_prefix: bool) -> Result<Places> {
        let prefix = match prefix {
            Some(prefix) => Some(std::path::absolute(prefix)?),
            None if sys_prefix => Some(active_prefix()?),
            None => None,
        };
        let (data, config) = match &prefix {
            Some(path) => (path.join("share/jupyter"), path.join("etc/jupyter")),
            None => user_directories()?,
        };
        Ok(Places { data, config, prefix })
    }

    /// Where the Python that has Jupyter's server finds packages, if there is such a Python.
    pub fn packages(&self) -> Option<PathBuf> {
        let own = self.prefix.iter().map(|prefix| prefix.join("bin/python3"));
        let mut answers =
            own.chain(pythons()).filter_map(|python| ask(&python, self.prefix.as_deref()));
        answers.find(|python| python.has_server).map(|python| python.packages)
    }
}

/// The user's own directories for Jupyter's data and for its settings.
fn user_directories() -> Result<(PathBuf, PathBuf)> {
    let home = env::home_dir().unwrap_or_default();
    let usual = match cfg!(target_os = "macos") {
        true => home.join("Library/Jupyter"),
        false => variable("XDG_DATA_HOME").unwrap_or(home.join(".local/share")).join("jupyter"),
    };
    let data = variable("JUPYTER_DATA_DIR").unwrap_or(usual);
    let config = variable("JUPYTER_CONFIG_DIR").unwrap_or(home.join(".jupyter"));
    Ok((std::path::absolute(data)?, std::path::absolute(config)?))
}

fn active_prefix() -> Result<PathBuf> {
    let of_python = || Some(pythons().find_map(|python| ask(&python, None))?.prefix);
    let found = variable("VIRTUAL_ENV").or_else(of_python).or_else(|| variable("CONDA_PREFIX"));
    found.ok_or_else(|| {
        Exit::Error("--sys-prefix needs a Python on PATH; or name the folder with --prefix".into())
    })
}

/// The interpreters that may run Jupyter, the likeliest first.
fn pythons() -> impl Iterator<Item = PathBuf> {
    let folders: Vec<PathBuf> =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    // pipx and uv put only a link to the script on PATH.
    let jupyter =
        folders.iter().flat_map(|folder| ["jupyter", "jupyter-lab"].map(|name| folder.join(name)));
    let beside =
        jupyter.filter_map(|script| Some(script.canonicalize().ok()?.with_file_name("python3")));
    let first = beside.take(1).collect::<Vec<_>>();
    ["python3", "python"].map(PathBuf::from).into_iter().chain(first)
}

fn ask(python: &Path, prefix: Option<&Path>) -> Option<Python> {
    let mut command = Command::new(python);
    // Run in `/`, since a file in the current directory could shadow a module.
    command.args(["-c", QUESTION]).arg(prefix.unwrap_or("".as_ref())).current_dir("/");
    let output = command.stdin(Stdio::null()).output().ok()?;
    let (prefix, has_server, packages) = serde_json::from_slice(&output.stdout).ok()?;
    Some(Python { prefix, has_server, packages })
}
