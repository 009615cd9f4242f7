//! Files in the notebook's directory, and files that steps and workers write.

use std::fs;

use crate::cluster::Namespace;
use crate::support::{Project, is_full};

#[test]
fn files_reach_steps_and_workers_and_come_back_from_them() {
    if !is_full("passing files between steps and workers") {
        return;
    }
    let work = r#"
        fn work(worker: &mut kale::train::Worker) -> std::io::Result<()> {
            let text = fs::read_to_string("data/first.txt")? + &fs::read_to_string("out/step.txt")?;
            fs::write(format!("out/worker-{}.txt", worker.rank()), text)
        }"#;
    let project = Project::new(&[
        ("imports", "use std::fs;"),
        ("pipeline-parameters", r#"let input = "absent.txt";"#),
        ("functions", work),
        (
            "step:write",
            r#"fs::write("out/step.txt", fs::read_to_string(input)? + "from a step")?;"#,
        ),
        ("step:train", "kale::distribute_fn(work).workers(2).start()?.wait()?;"),
        ("step:read", r#"println!("{}", fs::read_to_string("out/worker-1.txt")?);"#),
    ]);
    for folder in ["data", "out"] {
        fs::create_dir(project.path(folder)).unwrap();
    }
    // This machine cannot write to a store on a claim, so the files are put in the image.
    let namespace = Namespace::new("files");
    let project = project
        .with_variables(namespace.settings())
        .with_file("data/first.txt", "from a folder, ")
        .with_file("second.txt", "from a parameter, ");
    let run = project.kale(&[
        "run",
        "nb.ipynb",
        "--on",
        "kubernetes",
        "-p",
        "input=second.txt",
        "--json",
    ]);
    let run = run.success().json();
    assert_eq!(run["steps"][2]["stdout"], "from a folder, from a parameter, from a step\n");
}
