//! Reuse of results on a cluster, beyond the behaviour suite: jobs, directories and corrupt values.

use std::fs;

use kale_core::storage::Storage;
use serde_json::json;

use crate::behaviour::{Place, id_of, statuses_of};
use crate::cluster::{Namespace, S3_ENDPOINT, S3_KEYS};
use crate::support::{Project, is_full};

fn project() -> Project {
    let work = r#"
        fn work(_: &mut kale::train::Worker, n: i32) -> std::io::Result<i32> {
            if n < 0 { return Err(std::io::Error::other("negative")) }
            std::fs::write("weights.txt", n.to_string())?;
            Ok(n)
        }"#;
    let finish = r#"
        let folder = kale::Directory::new()?;
        std::fs::write(folder.join("result"), job.wait()?.to_string())?;
        std::fs::write(folder.join("large"), vec![7; 6 << 20])?;
        job.delete()?;"#;
    let show = r#"
        let read = |path| std::fs::read_to_string::<std::path::PathBuf>(path).unwrap();
        print!("{} {} {note}", read(folder.join("result")), read("weights.txt".into()));"#;
    Project::new(&[
        ("pipeline-parameters", "let n = 1; let note = 0;"),
        ("functions", work),
        ("step:start", "let job = kale::distribute_fn(work).arg(n).workers(1).start()?;"),
        ("step:finish", finish),
        ("step:show", show),
    ])
}

/// Runs on Argo, and returns the run's id, its steps' statuses and the last step's output.
fn run(project: &Project, more: &[&str]) -> [String; 3] {
    let run = project.kale(&[&["run", "nb.ipynb", "--on", "argo", "--json"], more].concat()).json();
    eprintln!("{run:#}");
    [id_of(&run).into(), statuses_of(&run), run["steps"][2]["stdout"].as_str().unwrap().into()]
}

fn assert_folder_is_fetched(project: &Project, id: &str) {
    project.kale(&["runs", "get", id, "folder", "-o", "got"]).success();
    assert!(fs::read(project.path("got/large")).unwrap() == vec![7; 6 << 20]);
}

#[test]
fn a_job_with_its_files_is_reused_from_s3_unless_it_has_failed() {
    if !is_full("reusing a job on a cluster") {
        return;
    }
    let namespace = Namespace::new("reuse");
    let project = project().with_variables(namespace.s3_settings());
    assert_eq!(run(&project, &[])[1..], ["rrr", "1 1 0"]);
    let [id, outcome @ ..] = run(&project, &["--cache", "-p", "note=1"]);
    assert_eq!(outcome, ["ccr", "1 1 1"]);
    assert_folder_is_fetched(&project, &id);
    assert_eq!(run(&project, &["--resume", "-p", "n=-1"])[1], "rfs");
    assert_eq!(run(&project, &["--resume"])[1], "rfs");

    let removed = project.kale(&["clean", "--older-than", "0s", "--json"]).success().json();
    assert_eq!(removed["left_bytes"], json!(0));
    let keys = kale_s3::Keys { id: S3_KEYS.0.into(), secret: S3_KEYS.1.into(), token: None };
    let (endpoint, keys) = (Some(S3_ENDPOINT.into()), Some(keys));
    let access = kale_s3::Access { endpoint, keys, ..<_>::default() };
    let bucket = kale_s3::Bucket::open(&format!("s3://kale/{}", namespace.name), &access).unwrap();
    assert_eq!([bucket.list("runs").unwrap(), bucket.list("cache/keys").unwrap()], [[""; 0]; 2]);
}

#[test]
fn a_damaged_value_on_a_claim_is_made_again() {
    if !is_full("a damaged value on a cluster") {
        return;
    }
    let namespace = Namespace::new("damaged");
    let project = project().with_variables(namespace.settings());
    let [id, ..] = run(&project, &[]);
    assert_folder_is_fetched(&project, &id);
    let value = namespace.folder_of("kale-store").join(format!("runs/{id}/values/folder_4"));
    fs::File::options().write(true).open(value).unwrap().set_len(100).unwrap();
    assert_eq!(run(&project, &["--resume"])[1..], ["crc", "1 1 0"]);
}

#[test]
fn a_run_whose_end_nobody_has_seen_is_compared_as_it_ended() {
    if !is_full("comparing a detached run") {
        return;
    }
    let namespace = Namespace::new("compare");
    let project = Place::project().with_variables(namespace.settings());
    project.kale(&["run", "nb.rs", "--on", "argo", "--detach"]).success();
    let phase = || namespace.get("workflows")["items"][0]["status"]["phase"].clone();
    namespace.wait_until("the workflow has succeeded", || phase() == "Succeeded");
    let compared = project.kale(&["runs", "compare", "nb.rs", "nb.rs", "--json"]).success().json();
    assert_eq!(compared["runs"][0]["metrics"], json!({"score": 6.0}));
}

#[test]
fn pods_keep_the_order_of_an_unnamed_file_and_are_cached_by_what_they_read() {
    let namespace = Namespace::new("effects");
    let store = r#"
        std::thread::sleep(std::time::Duration::from_secs(2));
        keep(&std::fs::read_to_string("input.txt")?);"#;
    let project = Project::new(&[
        (
            "functions",
            r#"fn keep(text: &str) { std::fs::write(["res", "ult"].concat(), text).unwrap() }"#,
        ),
        ("step:store", store),
        ("step:pure", "let n = 1;"),
        ("step:show", r#"print!("{}{n}", std::fs::read_to_string("result")?);"#),
    ]);
    let project = project.with_file("input.txt", "a").with_variables(namespace.settings());
    assert_eq!(run(&project, &[])[1..], ["rrr", "a1"]);
    assert_eq!(run(&project, &["--cache"])[1..], ["ccc", "a1"]);
    fs::write(project.path("input.txt"), "b").unwrap();
    assert_eq!(run(&project, &["--cache"])[1..], ["rcr", "b1"]);
}
