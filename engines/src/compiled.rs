//! A bundle as a directory, which `compile` writes and `run DIR` reads.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use kale_core::storage::{at, write_whole};
use kale_plan::{Bundle, Files};

use crate::engine::{Notice, Notify};
use crate::manifest::{Target, argo, kfp, yaml};
use crate::settings::Settings;
use crate::{Error, Result, inputs};

const PROGRAM: &str = "program";
const CUDA_PROGRAM: &str = "program.cuda";
const AGENT: &str = "agent";
/// The directory in which the cells run. It starts with the files from beside the notebook.
const WORKDIR: &str = "workdir";
/// The SHA-256 of each file that `compile` has copied to [`WORKDIR`], by name, as JSON.
const COPIED: &str = ".kale-inputs.json";

/// Whether `path` is a compiled pipeline.
pub fn is_at(path: &Path) -> bool {
    path.join(Bundle::FILE).exists()
}

/// Reads the bundle in `folder`. The returned lock keeps `compile` from replacing the program.
pub fn read(folder: &Path) -> Result<(Bundle, File)> {
    let folder = &std::path::absolute(folder).map_err(Error::at(folder))?;
    let lock = File::open(folder).map_err(Error::at(folder))?;
    // Some network file systems cannot lock a directory.
    let _ = lock.lock_shared();
    let path = folder.join(Bundle::FILE);
    let parse = |json: Vec<u8>| Bundle::from_json(&json).map_err(io::Error::other);
    let bundle = fs::read(&path).and_then(parse).map_err(Error::at(&path))?;
    // An archive or a git repository drops an empty directory.
    fs::create_dir_all(folder.join(WORKDIR)).map_err(Error::at(folder))?;
    let files = Files {
        folder: folder.join(WORKDIR),
        program: folder.join(PROGRAM),
        cuda_program: bundle.cuda_runtime_image.as_ref().map(|_| folder.join(CUDA_PROGRAM)),
        agent: Some(folder.join(AGENT)),
        attachments: Vec::new(),
    };
    Ok((Bundle { files, ..bundle }, lock))
}

/// Writes `bundle`, which has its agent, and its manifests. Other files in `folder` are kept.
pub fn write(
    bundle: &Bundle,
    target: &Target,
    settings: &Settings,
    folder: &Path,
    notify: Notify<'_>,
) -> Result<kfp::Pipeline> {
    let (Bundle { plan, files, .. }, json) = (bundle, folder.join(Bundle::FILE));
    if fs::read(&json).is_ok_and(|old| !old.starts_with(br#"{"version":"#)) {
        return Err(Error::new(format!(
            "{} is not from kale-rs, and would be overwritten; choose another directory with `-o`",
            json.display()
        )));
    }
    let pipeline = kfp::Pipeline::new(plan, target, &Default::default())?;
    let texts = [
        ("pipeline.yaml", pipeline.to_yaml().into_bytes()),
        ("workflow.yaml", yaml(&argo::workflow(plan, target, None)?).into_bytes()),
        (Bundle::FILE, bundle.to_json()),
    ];
    let mut write = || {
        let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let lock = lock.map_err(|error| at(folder, error))?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            let cause = "a run is using this directory; wait for it, or choose another with `-o`";
            return Err(at(folder, io::Error::other(cause)));
        }
        copy_inputs(bundle, settings, folder, notify)?;
        // The plan is written last, so that it is never found beside another program.
        let _ = fs::remove_file(&json);
        for (name, source) in
            [(PROGRAM, Some(&files.program)), (CUDA_PROGRAM, files.cuda_program.as_ref())]
        {
            source.map_or(Ok(()), |source| copy_file(source, &folder.join(name)))?;
        }
        files.agent.iter().try_for_each(|agent| share_file(agent, &folder.join(AGENT)))?;
        texts.iter().try_for_each(|(name, text)| {
            write_whole(&folder.join(name), &mut |out| out.write_all(text))
        })
    };
    write().map(|()| pipeline).map_err(Error::new)
}

/// Updates the inputs in [`WORKDIR`], and keeps the files that runs have written there.
fn copy_inputs(
    bundle: &Bundle,
    settings: &Settings,
    folder: &Path,
    notify: Notify<'_>,
) -> io::Result<()> {
    let (source, workdir, list) = (&bundle.files.folder, folder.join(WORKDIR), folder.join(COPIED));
    let mut names = inputs::names(&bundle.plan, source, settings)?;
    // A notebook that reads its whole directory must not get copies of the compiled pipeline.
    let (real_source, real_folder) = (source.canonicalize()?, folder.canonicalize()?);
    let own = if real_source == real_folder { real_folder.join(WORKDIR) } else { real_folder };
    names.retain(|name| real_source.starts_with(&own) || !real_source.join(name).starts_with(&own));

    let digest = |path: &Path| {
        Ok::<_, io::Error>(kale_core::digest::copy(File::open(path)?, io::sink())?.sha256)
    };
    let earlier: BTreeMap<String, String> =
        serde_json::from_slice(&fs::read(&list).unwrap_or_default()).unwrap_or_default();
    for (name, copied) in &earlier {
        let path = inputs::inside(name).map(|name| workdir.join(name));
        if let Some(path) = path.filter(|path| digest(path).is_ok_and(|it| it == *copied)) {
            fs::remove_file(&path).map_err(|error| at(&path, error))?;
        }
    }
    fs::create_dir_all(&workdir)?;
    let mut copied = BTreeMap::new();
    for name in &names {
        let (from, to) = (source.join(name), workdir.join(name));
        if from.is_dir() {
            fs::create_dir_all(to)?;
            continue;
        }
        if !to.exists() {
            copy_file(&from, &to)?;
        }
        let new = digest(&from)?;
        if digest(&to)? != new {
            let to = to.display();
            notify(Notice::Note(format!(
                "a run has written {to}, so it is kept; remove it to use the file beside the notebook"
            )));
        }
        copied.insert(name, new);
    }
    write_whole(&list, &mut |out| Ok(serde_json::to_writer(out, &copied)?))
}

/// Links to a large file that is never changed in place, or else copies it unless it is there.
fn share_file(source: &Path, copy: &Path) -> io::Result<()> {
    let stamp = |path: &Path| fs::metadata(path).and_then(|it| Ok((it.len(), it.modified()?)));
    let (size, time) = stamp(source).map_err(|error| at(source, error))?;
    if stamp(copy).is_ok_and(|it| it == (size, time)) {
        return Ok(());
    }
    let _ = fs::remove_file(copy);
    if source.canonicalize().and_then(|source| fs::hard_link(source, copy)).is_ok() {
        return Ok(());
    }
    copy_file(source, copy).and_then(|()| File::open(copy)?.set_modified(time))
}

/// Copies to a new file, since a running executable cannot be overwritten.
pub(crate) fn copy_file(source: &Path, copy: &Path) -> io::Result<()> {
    let mut file = File::open(source).map_err(|error| at(source, error))?;
    let mut partial = tempfile::NamedTempFile::new_in(copy.parent().unwrap_or(copy))?;
    io::copy(&mut file, partial.as_file_mut()).map_err(|error| at(copy, error))?;
    partial.as_file().set_permissions(file.metadata()?.permissions())?;
    partial.persist(copy).map(drop).map_err(|error| at(copy, error.error))
}
