//! Finds the notebook file that a cell belongs to. Jupyter's protocol has no request for that.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;
use std::{env, fs};

use percent_encoding::percent_decode_str;
use serde_json::Value;

const VS_CODE: &str = "vscode-notebook-cell:";

/// The file for which the kernel was started.
static FIRST_FILE: LazyLock<Option<(u64, Option<SystemTime>)>> =
    LazyLock::new(|| file_id(&announced_name(None)?));

/// Records the identity of the notebook's file. Call this when the kernel starts.
pub fn remember() {
    LazyLock::force(&FIRST_FILE);
}

/// A file's inode and creation time, which survive a rename.
fn file_id(path: &Path) -> Option<(u64, Option<SystemTime>)> {
    fs::metadata(path).ok().map(|it| (it.ino(), it.created().ok()))
}

/// A notice that names the file that a command uses, and warns that unsaved edits are ignored.
pub fn describe(notebook: &Path) -> String {
    let age =
        fs::metadata(notebook).and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
    let age = match age.unwrap_or_default().as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds => format!("{} min", seconds / 60),
    };
    format!("Using {} as it was saved {age} ago, without any later edits\n", notebook.display())
}

/// The notebook of the cell with this source and id, as an argument for a command.
pub fn of_cell(source: &str, id: Option<&str>) -> Option<PathBuf> {
    let files = fs::read_dir(".").ok()?.flatten().map(|entry| PathBuf::from(entry.file_name()));
    let mut notebooks: Vec<_> =
        files.filter(|name| name.extension().is_some_and(|end| end == "ipynb")).collect();
    // Jupyter does not notify a running kernel when its notebook is renamed.
    let is_first = |name: &&PathBuf| FIRST_FILE.is_some() && file_id(name) == *FIRST_FILE;
    let renamed = notebooks
        .iter()
        .find(is_first)
        .filter(|_| !id.is_some_and(|it| it.starts_with(VS_CODE)))
        .cloned();
    match renamed.or(announced_name(id)).filter(|name| notebooks.contains(name)) {
        Some(name) => notebooks = vec![name],
        None if notebooks.len() > 1 => {
            notebooks.retain(|name| cells_like(name, source).is_some_and(|it| !it.is_empty()))
        }
        None => {}
    }
    let [only] = &notebooks[..] else { return None };
    let is_like_flag = only.to_string_lossy().starts_with('-');
    Some(if is_like_flag { Path::new(".").join(only) } else { only.clone() })
}

/// For a front end that sends no ids: the id of the only saved cell that has this source.
pub fn saved_id(source: &str) -> Option<String> {
    let path = of_cell(source, None)?;
    let [cell] = &cells_like(&path, source)?[..] else { return None };
    Some(format!("{}#{}", path.display(), cell["id"].as_str()?))
}

/// The notebook's file name, from a VS Code cell id or else from `JPY_SESSION_NAME`.
fn announced_name(id: Option<&str>) -> Option<PathBuf> {
    let address = id.and_then(|id| id.strip_prefix(VS_CODE)?.split('#').next());
    let of_vs_code = address.map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
    let path = of_vs_code.or_else(|| env::var("JPY_SESSION_NAME").ok())?;
    // A kernel starts in its notebook's directory, so only the file name is needed.
    Path::new(&path).file_name().map(PathBuf::from)
}

fn cells_like(notebook: &Path, source: &str) -> Option<Vec<Value>> {
    let notebook: Value = serde_json::from_slice(&fs::read(notebook).ok()?).ok()?;
    let cells = notebook["cells"].as_array()?.iter();
    Some(cells.filter(|cell| text_of(cell).trim() == source.trim()).cloned().collect())
}

/// The source of a cell of an `.ipynb` file.
pub fn text_of(cell: &Value) -> String {
    match &cell["source"] {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        whole => whole.as_str().unwrap_or_default().to_owned(),
    }
}
