//! Which candle a notebook gets. `candle/tests` and the shared cases test what that candle computes.

use std::process::Command;

use crate::support::{Project, is_full, of_steps};

const TRAINS: &str = "fn train(loss: &candle_core::Tensor) { loss.backward(); }";

/// A stand-in for another source of candle-core, in a git repository of its own.
fn with_own_candle(project: Project) -> Project {
    let manifest = "[package]\nname = 'candle-core'\nversion = '0.11.1'\nedition = '2024'";
    let code = "pub struct Tensor; impl Tensor { pub fn backward(&self) {} }";
    let project = project.with_file("fork/Cargo.toml", manifest).with_file("fork/src/lib.rs", code);
    let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    for args in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "Start"]] {
        let mut git = Command::new("git");
        assert!(
            git.args(identity)
                .args(args)
                .current_dir(project.path("fork"))
                .status()
                .unwrap()
                .success()
        );
    }
    project
}

#[test]
fn training_with_an_uncorrected_candle_is_refused_before_any_step() {
    let fork = with_own_candle(Project::empty());
    let folder = fork.path("fork").display().to_string();
    for (source, named) in [
        (r#""0.9""#.to_owned(), "candle-core 0.9."),
        (format!(r#"{{ git = "file://{folder}" }}"#), "from file://"),
        (format!(r#"{{ path = "{folder}" }}"#), "/fork"),
    ] {
        let dependency = format!(":dep candle-core = {source}");
        let project = Project::new(&[
            ("imports", &dependency),
            ("functions", TRAINS),
            ("step:one", "println!(\"ran\");"),
        ]);
        let run = project.kale(&["run", "nb.ipynb"]);
        let run = run.failure(&["K321", named, "cell 1:1", r#":dep candle-core = "=0.11.1""#]);
        assert!(!run.stdout.contains("ran"));
    }
}

#[test]
fn a_notebook_that_does_not_train_may_use_any_candle() {
    let cells = [
        ("imports", ":dep candle-core = { path = \"fork\" }"),
        ("step:one", "let _ = candle_core::Tensor;"),
    ];
    with_own_candle(Project::new(&cells)).kale(&["run", "nb.ipynb"]).success();
}

#[test]
fn a_crate_that_the_notebook_depends_on_gets_the_corrections() {
    if !is_full("a second build of candle, with other features below it") {
        return;
    }
    let manifest =
        "[package]\nname = 'pooling'\nedition = '2024'\n[dependencies]\ncandle-core = '0.11'";
    let code = "use candle_core::{Device, Var};
        pub fn gradient() -> candle_core::Result<Vec<f32>> {
            let image = Var::new(&[[[[1f32, 2.], [3., 4.]]]], &Device::Cpu)?;
            let gradients = image.max_pool2d(2)?.sum_all()?.backward()?;
            gradients.get(&image).unwrap().flatten_all()?.to_vec1()
        }";
    let project = Project::new(&[
        ("imports", ":dep pooling = { path = \"pooling\" }"),
        ("step:one", "print!(\"{:?}\", pooling::gradient()?);"),
    ]);
    let project =
        project.with_file("pooling/Cargo.toml", manifest).with_file("pooling/src/lib.rs", code);
    let run = project.kale(&["run", "nb.ipynb", "--json"]).success().json();
    assert_eq!(of_steps(&run, "stdout")[0], "[0.0, 0.0, 0.0, 1.0]");
}
