//! Matches runs to a notebook, which may have been renamed or replaced since they ran.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kale_compiler::Pipeline;
use kale_engines::record::{History, Record, file_id};
use kale_plan::Document;

/// A notebook, as the owner of runs.
pub struct Owner<'a> {
    history: &'a History,
    path: PathBuf,
    /// This notebook and the others in its directory, by [`file_id`].
    files: BTreeMap<String, PathBuf>,
    document: OnceCell<Document>,
}

impl<'a> Owner<'a> {
    /// The notebook `name` in `folder`, whose runs `history` holds.
    pub fn new(history: &'a History, folder: &Path, name: &str) -> Owner<'a> {
        let path = folder.join(name);
        let beside = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        // The notebook's own path comes last, so that it overrides any link to the same file.
        let notebooks =
            beside.filter(|it| it.extension() == path.extension()).chain([path.clone()]);
        let files = notebooks.filter_map(|path| Some((file_id(&path)?, path))).collect();
        Owner { history, path, files, document: OnceCell::new() }
    }

    /// Whether `run` is a run of this notebook.
    pub fn owns(&self, run: &Record) -> bool {
        if let Some(file) = run.file_id.as_ref().and_then(|id| self.files.get(id)) {
            return *file == self.path;
        }
        // Many editors, and git, replace a file to change it. Then only its content identifies it.
        let then = self.path.with_file_name(&run.notebook);
        let now = || self.document.get_or_init(|| Pipeline::open(&self.path).into_document());
        let steps = || &now().plan.steps;
        let keeps_steps =
            || run.steps.iter().all(|old| steps().iter().any(|it| it.name == old.name));
        let shares_a_cell = || {
            let Some(old) = self.history.notebook_of(run) else { return then == self.path };
            let is_kept = |source: &String| {
                !source.trim().is_empty() && now().cells.iter().any(|it| it.source == *source)
            };
            Pipeline::open(&old).into_document().cells.iter().any(|cell| is_kept(&cell.source))
        };
        match then == self.path {
            true => {
                let has_same_steps = steps().len() == run.steps.len() && keeps_steps();
                steps().is_empty() || has_same_steps || shares_a_cell()
            }
            false => !then.exists() && keeps_steps() && shares_a_cell(),
        }
    }
}
