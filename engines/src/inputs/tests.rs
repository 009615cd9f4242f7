use std::fs;
use std::os::unix::fs::symlink;

use kale_plan::{FileUse, Parameter, ParameterKind, Step, Volume};

use super::*;

/// A notebook's directory, with a store next to it.
struct Project {
    root: TempDir,
    plan: Plan,
    settings: Settings,
    parameters: BTreeMap<String, String>,
}

impl Project {
    fn with(files: &[&str]) -> Project {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("notebook")).unwrap();
        for name in files {
            let path = root.path().join("notebook").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("content of {name}")).unwrap();
        }
        Project { root, plan: <_>::default(), settings: <_>::default(), parameters: <_>::default() }
    }

    fn folder(&self) -> std::path::PathBuf {
        self.root.path().join("notebook")
    }

    fn store(&self) -> Directory {
        Directory::new(self.root.path().join("store")).unwrap()
    }

    fn step(&mut self, name: &str, reads: &[&str], writes: &[&str]) -> &mut Step {
        let uses = |paths: &[&str], may_write| -> Vec<_> {
            paths.iter().map(|path| FileUse { path: path.to_string(), may_write }).collect()
        };
        let files = [uses(reads, false), uses(writes, true)].concat();
        self.plan.steps.push(Step { name: name.into(), files, ..Step::default() });
        self.plan.steps.last_mut().unwrap()
    }

    fn stage(&self) -> io::Result<Staged> {
        stage(&self.plan, &self.folder(), &self.settings, &self.parameters, Some(&self.store()))
    }
}

fn listing(staged: &Staged) -> BTreeMap<String, Entry> {
    Listing::read(File::open(staged.folder.path().join(INPUTS_KEY)).unwrap()).unwrap().entries
}

fn names(staged: &Staged) -> Vec<String> {
    listing(staged).into_keys().collect()
}

fn content(staged: &Staged, name: &str, store: &dyn Storage) -> String {
    let Entry::File { key, .. } = &listing(staged)[name] else { panic!("{name} is no file") };
    String::from_utf8(store.read_bytes(key).unwrap().unwrap()).unwrap()
}

#[test]
fn only_what_the_notebook_names_is_sent() -> io::Result<()> {
    let mut project =
        Project::with(&["a.csv", "unused", "data/b", "data/.env", "out/old", "log", "../far"]);
    symlink("../far", project.folder().join("link"))?;
    project.step("one", &["a.csv", "data", "link", "absent"], &["out/new", "log"]);
    let staged = project.stage()?;
    assert_eq!(names(&staged), ["a.csv", "data", "data/b", "link", "log", "out"]);
    assert_eq!(content(&staged, "link", &project.store()), "content of ../far");
    assert!(staged.notes[0].contains("such as `data/.env`, are not sent"), "{:?}", staged.notes);
    assert!(!staged.folder.path().join("content").exists());
    Ok(())
}

#[test]
fn content_is_uploaded_once_and_again_when_it_changes() -> io::Result<()> {
    let mut project = Project::with(&["a"]);
    project.step("one", &["a"], &[]);
    project.stage()?;
    let [key] = &project.store().list("content")?[..] else { panic!("not one blob") };
    project.store().write_bytes(key, b"left alone")?;
    assert_eq!(content(&project.stage()?, "a", &project.store()), "left alone");
    fs::write(project.folder().join("a"), "new")?;
    assert_eq!(content(&project.stage()?, "a", &project.store()), "new");
    Ok(())
}

#[test]
fn without_a_store_the_image_holds_the_content() -> io::Result<()> {
    let mut project = Project::with(&["a"]);
    project.step("one", &["a"], &[]);
    let Project { plan, settings, parameters, .. } = &project;
    let staged = stage(plan, &project.folder(), settings, parameters, None)?;
    assert_eq!(content(&staged, "a", &Directory::new(staged.folder.path())?), "content of a");
    Ok(())
}

#[test]
fn a_path_that_is_not_known_comes_from_a_parameter_or_the_settings() -> io::Result<()> {
    let mut project = Project::with(&["default.csv", "given.csv", "parts/1", ".token"]);
    project.step("one", &[], &[]).unknown_files = true;
    project.plan.parameters = [("input", "default.csv"), ("suffix", "")]
        .map(|(name, default)| Parameter {
            name: name.into(),
            type_name: "&str".into(),
            kind: ParameterKind::String,
            default: default.into(),
        })
        .into();
    let staged = project.stage()?;
    assert_eq!(names(&staged), ["default.csv"]);
    assert!(staged.notes[0].contains("files = [\"data\"]"), "{:?}", staged.notes);

    project.parameters.insert("input".into(), "given.csv".into());
    project.settings.files = vec!["parts".into(), ".token".into()];
    assert_eq!(names(&project.stage()?), [".token", "given.csv", "parts", "parts/1"]);
    Ok(())
}

#[test]
fn a_file_that_pods_cannot_share_stops_the_run() {
    let mut project = Project::with(&["../far"]);
    project.step("write", &[], &["/scratch/parts/1", "/dev/null"]);
    project.step("read", &["/scratch/parts", "../far"], &["/dev/null"]);
    let error = project.stage().unwrap_err().to_string();
    assert_eq!(error.lines().count(), 2, "{error}");
    assert!(error.contains("`write` and `read` would each have a `/scratch/parts/1`"), "{error}");
    assert!(error.contains("step `read` reads `../far`, which is outside"), "{error}");

    project.plan.steps[1].files.retain(|file| file.path != "../far");
    project.plan.metadata.volumes.push(Volume {
        name: "claim".into(),
        mount_point: "/scratch".into(),
        new_size: None,
        variable: None,
    });
    assert_eq!(project.stage().unwrap().notes, [""; 0]);
}

#[test]
fn a_link_that_loops_is_refused() -> io::Result<()> {
    let mut project = Project::with(&["data/a"]);
    symlink(".", project.folder().join("data/again"))?;
    project.step("one", &["data"], &[]);
    let error = project.stage().unwrap_err().to_string();
    assert!(error.contains("data/again: this link leads to a folder that holds it"), "{error}");
    Ok(())
}
