//! Finds the Python that runs a notebook on this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::Deserialize;

use crate::notebook::Notebook;

#[derive(Debug, Default)]
pub(super) struct Interpreter {
    pub path: PathBuf,
    /// The environment variables that its kernel specification sets.
    pub variables: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct KernelSpec {
    argv: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

fn on_path(name: &str) -> Option<PathBuf> {
    let paths = env::var_os("PATH")?;
    let found = env::split_paths(&paths).map(|it| it.join(name)).find(|it| it.is_file())?;
    std::path::absolute(found).ok()
}

impl Interpreter {
    /// The interpreter of the notebook's Jupyter kernel, or else `python3`.
    pub(super) fn of(notebook: &Notebook) -> Interpreter {
        let name = notebook.python_kernel.as_deref().unwrap_or_default();
        let default = on_path("python3").unwrap_or_default();
        let variable = |name| env::var_os(name).filter(|it| !it.is_empty());
        let data = |program: &Path| Some(program.ancestors().nth(2)?.join("share/jupyter"));
        let home = env::home_dir().unwrap_or_default();
        let user = variable("XDG_DATA_HOME").map_or(home.join(".local/share"), PathBuf::from);
        let folders = (variable("JUPYTER_PATH").iter().flat_map(env::split_paths))
            .chain(data(&default).filter(|it| !it.starts_with("/usr")))
            .chain([variable("JUPYTER_DATA_DIR").map_or(user.join("jupyter"), PathBuf::from)])
            .chain([home.join("Library/Jupyter")])
            .chain(env::current_exe().ok().and_then(|it| data(&it)))
            .chain(["/usr/local/share/jupyter", "/usr/share/jupyter"].map(PathBuf::from))
            .collect::<Vec<_>>();
        let found = folders.iter().find_map(|folder| Self::of_spec(folder, &name.to_lowercase()));
        found.unwrap_or(Interpreter { path: default, variables: BTreeMap::new() })
    }

    fn of_spec(data: &Path, name: &str) -> Option<Interpreter> {
        let json = fs::read(data.join("kernels").join(name).join("kernel.json")).ok()?;
        let KernelSpec { argv, env } = serde_json::from_slice(&json).ok()?;
        let program = argv
            .first()
            .filter(|it| it.rsplit('/').next().is_some_and(|it| it.starts_with("python")))?;
        // A bare `python` is the one of the environment that has the specification.
        let own = data.ancestors().nth(2).map(|prefix| prefix.join("bin").join(program));
        let path = own.filter(|it| it.is_file()).or_else(|| on_path(program))?;
        let expand = |(name, value): (String, String)| {
            let inherited = env::vars().filter(|(name, _)| value.contains(&format!("${{{name}}}")));
            (
                name,
                inherited
                    .fold(value.clone(), |text, (k, v)| text.replace(&format!("${{{k}}}"), &v)),
            )
        };
        Some(Interpreter { path, variables: env.into_iter().map(expand).collect() })
    }
}
