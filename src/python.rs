//! What a Python notebook needs around a run: its packages before, and its lessons after.

mod layer;

use std::collections::BTreeMap;
use std::fs;

use kale_compiler::Environment;
use kale_engines::record::{History, Record, Status, StepStatus};
use kale_engines::settings::{Architecture, Settings};
use kale_engines::{block_on, image};
use kale_plan::{Bundle, Task};

use self::layer::Layer;
use crate::cuda::Destination;
use crate::notebook::Notebook;
use crate::output::{self, Exit, Result};
use crate::progress::Spinner;

/// The media type and the words with which the runtime reports that the plan was wrong.
const LESSON: (&str, &str) = ("application/vnd.kale.lesson+json", "The next `kale-rs run`");

/// Checks the imports and, for a cluster, gives each Python task an image with its packages.
pub fn prepare(
    notebook: &mut Notebook,
    bundle: &mut Bundle,
    settings: &Settings,
    destination: Destination,
) -> Result {
    match destination {
        _ if !notebook.pipeline.is_python() => return Ok(()),
        Destination::Here => _ = notebook.pipeline.python_environment(false),
        Destination::Files(_) => {}
        Destination::Cluster(nodes) => {
            check_images(notebook, bundle, settings, nodes);
            notebook.review(Vec::new())?;
            if lacks_packages(bundle)
                && let Some(environment) = notebook.pipeline.python_environment(true)
            {
                add_packages(bundle, &environment, settings, nodes)?;
            }
        }
    }
    notebook.review(Vec::new())
}

/// Looks for the imports in the images that the user has named.
fn check_images(
    notebook: &mut Notebook,
    bundle: &Bundle,
    settings: &Settings,
    nodes: Architecture,
) {
    let mut cells = BTreeMap::<&str, Vec<usize>>::new();
    let tasks = bundle.plan.tasks.iter().zip(&bundle.cache_keys.fingerprints);
    for (task, fingerprint) in tasks.filter(|(task, _)| is_python(task)) {
        if let Some(image) = task.options.image.as_deref().filter(|it| !is_bare(it)) {
            cells.entry(image).or_default().extend(&fingerprint.cells);
        }
    }
    for (image, cells) in cells {
        notebook.pipeline.check_imports(&cells, image, |modules| {
            let _spinner = Spinner::new("Checking");
            block_on(image::missing_modules(image, nodes, settings, modules)).unwrap_or_else(
                |error| {
                    output::warning(format_args!(
                        "the imports were not looked for in {image}: {error}"
                    ));
                    Default::default()
                },
            )
        });
    }
}

fn add_packages(
    bundle: &mut Bundle,
    environment: &Environment,
    settings: &Settings,
    nodes: Architecture,
) -> Result {
    let Environment { lock, version, added, .. } = environment;
    let own =
        added.as_ref().and_then(|added| Some((block_on(image::of_notebook_pod(settings))?, added)));
    let mut images = BTreeMap::<Option<String>, String>::new();
    for task in bundle.plan.tasks.iter_mut().filter(|it| lacks_image(it)) {
        let (base, version, lock) = match (&task.options.image, &own) {
            (Some(base), _) => (base.clone(), version_of(base, version)?, lock),
            (None, Some((image, added))) => (image.clone(), version.clone(), *added),
            (None, None) => (format!("python:{version}-slim"), version.clone(), lock),
        };
        let image = match images.get(&task.options.image) {
            Some(known) => known.clone(),
            None if lock.is_empty() => base,
            None => Layer { environment, lock, version, nodes }.on(&base, settings)?,
        };
        images.insert(task.options.image.replace(image.clone()), image);
    }
    bundle.files.attachments.push(("requirements.txt".into(), lock.join("\n") + "\n"));
    Ok(())
}

/// Refuses to send a compiled Python notebook to a cluster if its images have no packages.
pub fn check_compiled(bundle: &Bundle, destination: Destination) -> Result {
    match destination != Destination::Here && lacks_packages(bundle) {
        true => Err(Exit::Error(
            "this pipeline has no image with its packages; compile it with --push".into(),
        )),
        false => Ok(()),
    }
}

fn is_python(task: &Task) -> bool {
    task.outputs.iter().any(|it| it.type_name == "Python")
}

/// Whether the task is Python's, and its image is not one with packages.
fn lacks_image(task: &Task) -> bool {
    is_python(task) && task.options.image.as_deref().is_none_or(is_bare)
}

fn lacks_packages(bundle: &Bundle) -> bool {
    bundle.plan.tasks.iter().any(lacks_image)
}

/// The repository's last part and the tag of an image.
fn name_and_tag(image: &str) -> (&str, &str) {
    let last = image.split('@').next().and_then(|it| it.rsplit('/').next()).unwrap_or(image);
    last.split_once(':').unwrap_or((last, ""))
}

/// Whether `image` is the official Python image or a mirror of it, which has no packages.
fn is_bare(image: &str) -> bool {
    // After `#`, a reference names layers in the store.
    name_and_tag(image).0 == "python" && !image.contains('#')
}

/// The version of Python in the bare image `base`. `own` is that of this machine.
fn version_of(base: &str, own: &str) -> Result<String> {
    let mut numbers = name_and_tag(base).1.split(['.', '-']).map_while(|it| it.parse::<u32>().ok());
    match (numbers.next(), numbers.next(), base.contains("alpine")) {
        (Some(major), Some(minor), false) => Ok(format!("{major}.{minor}")),
        _ => Err(Exit::Error(format!(
            "packages cannot be chosen for the image `{base}`; name one such as `python:{own}-slim`"
        ))),
    }
}

/// Records the lessons of a run's pods. Returns whether the run has failed only because its plan was
/// wrong, and a corrected plan can run on from it without repeating an effect.
pub fn learn_from(run: &Record, notebook: &Notebook) -> bool {
    let outputs = run.steps.iter().flat_map(|step| &step.shown.outputs);
    for lesson in outputs.filter(|it| it.mime == LESSON.0) {
        notebook.pipeline.learn(&lesson.data.to_string()).unwrap_or_else(output::warning);
    }
    let mut failures = run.steps.iter().filter_map(|step| step.failure.as_ref()).peekable();
    let is_local_failure =
        run.status == Status::Failed && run.remote.is_none() && failures.peek().is_some();
    if !is_local_failure || !failures.all(|it| it.message.contains(LESSON.1)) {
        return false;
    }
    let has_run = |name: &str| {
        run.steps.iter().any(|it| it.name == name && it.status == StepStatus::Succeeded)
    };
    let Some(first) = notebook.pipeline.first_outdated_task(has_run) else { return false };
    // Each file is named after the index of a task that has had effects, or else for a written file.
    let effects =
        History::of(notebook.pipeline.folder()).root().join(format!("runs/{}/effects", run.id));
    let mut tasks = fs::read_dir(effects).into_iter().flatten().flatten();
    tasks.all(|it| it.file_name().to_string_lossy().parse().is_ok_and(|task: usize| task < first))
}
