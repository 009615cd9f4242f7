//! What the analysis finds beside the notebook: the lessons of earlier runs, and modules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use kale_core::storage::write_whole;
use kale_python::{Effects, Surroundings};

/// A directory's modules are searched to this depth.
const MAX_DEPTH: usize = 8;

/// The notebook's directory.
pub(crate) struct Folder<'a>(pub &'a Path);

impl Surroundings for Folder<'_> {
    /// A lesson that cannot be read is learnt again.
    fn lesson(&self, digest: &str) -> Effects {
        let json = fs::read(self.lesson_path(digest)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    fn has_module(&self, name: &str) -> bool {
        !self.module_files(name).is_empty()
    }
}

impl Folder<'_> {
    fn lesson_path(&self, digest: &str) -> PathBuf {
        self.0.join(format!(".kale/lessons/{digest}.json"))
    }

    /// The source files that `import name` can reach, relative to the directory.
    fn module_files(&self, name: &str) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(Some(format!("{name}.py").into()));
        let mut folders = Vec::from_iter((!name.is_empty()).then(|| (PathBuf::from(name), 1)));
        files.retain(|file| self.0.join(file).is_file());
        while let Some((folder, depth)) = folders.pop() {
            for entry in fs::read_dir(self.0.join(&folder)).into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                if path.extension().is_some_and(|end| end == "py") {
                    files.push(path);
                } else if depth < MAX_DEPTH && entry.file_type().is_ok_and(|it| it.is_dir()) {
                    folders.push((path, depth + 1));
                }
            }
        }
        files
    }

    /// The files that importing `modules` can reach, and the other modules that those import.
    pub fn imports(&self, modules: BTreeSet<&str>) -> (BTreeSet<String>, BTreeSet<String>) {
        let top = |path: &str| path.split('.').next().unwrap_or_default().to_owned();
        let mut wanted = Vec::from_iter(modules.into_iter().map(top));
        let (mut seen, mut files, mut others) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        while let Some(name) = wanted.pop() {
            if !seen.insert(name.clone()) {
                continue;
            }
            let own = self.module_files(&name);
            others.extend((own.is_empty() && !name.is_empty()).then_some(name));
            for file in own {
                let source = fs::read_to_string(self.0.join(&file)).unwrap_or_default();
                let imported = crate::syntax::with_deep_stack(|| kale_python::imports(&source));
                wanted.extend(imported.iter().map(|it| top(it)));
                files.insert(file.display().to_string());
            }
        }
        (files, others)
    }
}

/// Records the lessons that a pod has reported, as JSON by the digest of each step.
pub(crate) fn learn(folder: &Folder<'_>, json: &str) -> io::Result<()> {
    let lessons: BTreeMap<String, Effects> = serde_json::from_str(json)?;
    let is_digest = |text: &str| text.chars().all(|c| c.is_ascii_hexdigit());
    for (digest, mut lesson) in lessons.into_iter().filter(|(digest, _)| is_digest(digest)) {
        lesson.add(&folder.lesson(&digest));
        write_whole(&folder.lesson_path(&digest), &mut |out| {
            Ok(serde_json::to_writer(out, &lesson)?)
        })?;
    }
    Ok(())
}
