//! A Python notebook in pods, whose image is a bare Python and a layer with the notebook's packages.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use crate::cluster::{self, Namespace, REGISTRY};
use crate::kfp::with_server;
use crate::support::{Project, ipynb, is_full, of_steps, python, repository};

/// Copies the interpreter, its standard library and their shared libraries into `$1`.
pub const COPY_PYTHON: &str = r#"
import glob, os, shutil, subprocess, sys, sysconfig
root, library, program = sys.argv[1], sysconfig.get_path("stdlib"), os.path.realpath(sys.executable)
skipped = shutil.ignore_patterns("*-packages", "test", "config-*", "*.opt-?.pyc")
shutil.copytree(library, root + library, ignore=skipped)
linked = subprocess.run(["ldd", program, *glob.glob(library + "/lib-dynload/*.so")], capture_output=True, text=True)
system = [it for name in ("dl", "pthread", "rt", "stdc++") for it in glob.glob(f"/lib/*/lib{name}.so.?")]
for path in {program, *system, *(it for it in linked.stdout.split() if it[0] == "/" and it[-1] != ":")}:
    os.makedirs(root + os.path.dirname(path), exist_ok=True)
    shutil.copy(path, root + path)
os.symlink(program, root + "/bin/python3")
print(*sys.version_info[:2], sep=".", end="")
"#;

/// A stand-in for the official image, which the cluster cannot pull.
static BARE_PYTHON: LazyLock<String> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    let (base, root) = (cluster::state().join("base"), root.path());
    assert!(Command::new("cp").arg("-aT").arg(base).arg(root).status().unwrap().success());
    let version = python().args(["-c", COPY_PYTHON]).arg(root).output().unwrap();
    assert!(version.status.success(), "{}", String::from_utf8_lossy(&version.stderr));
    let name = format!("{REGISTRY}/bases/python:{}", String::from_utf8_lossy(&version.stdout));
    cluster::push_image(&name, root, "");
    cluster::push_image(&format!("{REGISTRY}/bases/server:1"), root, "");
    name
});

fn project_of(cells: &[(&str, &str)]) -> Project {
    let interpreter = python().get_program().to_owned();
    let programs = Path::new(&interpreter).parent().unwrap().display();
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    // The cluster's network has no way out, so `scripts/test` has filled uv's cache.
    (Project::empty().with_file("nb.ipynb", &ipynb(cells).replace("rust", "python")))
        .with_variables([("PATH", path), ("UV_OFFLINE", "1".into())])
}

#[test]
fn steps_get_their_packages_values_and_files_and_a_lesson_is_remembered() {
    if !is_full("a Python notebook on the cluster") {
        return;
    }
    let namespace = Namespace::new("python");
    let project = project_of(&[
        ("imports", "import operator, numpy as np, helper"),
        ("step:load", "x = np.loadtxt('data.txt')\nhalf = x[:1]\nopen('out.txt', 'w').write('a');"),
        ("step:left", "operator.iadd(half, helper.STEP);"),
        ("step:right", "print(x, open('out.txt').read(), np.__file__)"),
    ])
    .with_file("data.txt", "1 2")
    .with_file("helper.py", "STEP = 10")
    .with_variables(namespace.s3_settings());
    let run = ["run", "nb.ipynb", "--on", "kubernetes", "--base-image", &BARE_PYTHON, "--json"];
    project.kale(&run).failure(&["it changed `", "runs them in order"]);
    let second = project.kale(&[&run[..], &["--resume"]].concat()).success();
    assert!(!second.stderr.contains("packages on"), "{}", second.stderr);
    let second = second.json();
    assert_eq!(of_steps(&second, "status")[0], "cached");
    assert_eq!(second["steps"][2]["stdout"], "[11.  2.] a /kale/packages/numpy/__init__.py\n");
}

#[test]
fn argo_and_kfp_run_both_languages_with_a_store_on_a_claim() {
    if !is_full("Python steps under Argo and KFP") {
        return;
    }
    for engine in ["argo", "kfp"] {
        let namespace = Namespace::new(&format!("python-{engine}"));
        let project = project_of(&[
            ("pipeline-parameters", "word = 'a'"),
            ("step:make", "x = [1.5]\ny = {word: x}\nopen('out.txt', 'w').write(word);"),
            ("notebook:inner", ""),
            ("step:show", "print(y, y[word] is x, text)"),
            ("pipeline-metrics", "print(twice)"),
        ])
        .with_file(
            "inner.rs",
            "// %%\nlet x: Vec<f64> = x;\nlet (twice, text) = (x[0] * 2.0, std::fs::read_to_string(\"out.txt\")?);",
        )
        .with_variables(namespace.settings());
        let (project, _server) = with_server(project, &namespace, "2.16.0");
        let run = ["run", "nb.ipynb", "--on", engine, "--base-image", &BARE_PYTHON, "--json"];
        let record = project.kale(&[&run[..], &["-p", "word={{b}}"]].concat()).success().json();
        let show = record["steps"].as_array().unwrap().iter().find(|it| it["name"] == "show");
        assert_eq!(show.unwrap()["stdout"], "{'{{b}}': [1.5]} True {{b}}\n3.0\n", "{engine}");
        assert_eq!(record["metrics"]["twice"], 3.0, "{engine}");
    }
}

#[test]
fn the_example_trains_in_rust_between_python_steps() {
    if !is_full("the example with both languages on the cluster") {
        return;
    }
    let namespace = Namespace::new("python-and-rust");
    let project = project_of(&[]).with_variables(namespace.s3_settings());
    for name in ["python_and_rust.ipynb", "python_and_rust_training.ipynb", "penguins.csv"] {
        std::fs::copy(repository().join("notebooks").join(name), project.path(name)).unwrap();
    }
    let run =
        ["run", "python_and_rust.ipynb", "--on=kubernetes", "--base-image", &BARE_PYTHON, "--json"];
    let record = project.kale(&run).success().json();
    assert!(record["metrics"]["test_accuracy"].as_f64() > Some(0.9), "{record}");
    assert_eq!(record["steps"][4]["outputs"][0]["mime"], "image/png");
    let again = project.kale(&[&run[..], &["--resume"]].concat()).success().json();
    assert_eq!(of_steps(&again, "status"), json!(["cached"; 5].to_vec()));
}

#[test]
fn a_named_image_is_searched_for_the_imports_and_a_notebook_server_s_is_the_default() {
    if !is_full("the images of Python steps") {
        return;
    }
    LazyLock::force(&BARE_PYTHON);
    let (namespace, image) = (Namespace::new("python-image"), format!("{REGISTRY}/bases/server:1"));
    let project = project_of(&[("step:a", "import json, sys, numpy\nprint(numpy.__file__)")])
        .with_variables(namespace.settings());
    let run = ["run", "nb.ipynb", "--on", "kubernetes", "--json"];
    let refusal = project.kale(&[&run[..], &["--base-image", &image]].concat());
    let refusal = refusal.failure(&["server:1 has no module `numpy`", "cell 1:1:1", "`IPython`"]);
    assert_eq!(refusal.stderr.matches("has no module").count(), 2, "{}", refusal.stderr);

    let variables = json!([{"name": "NB_PREFIX", "value": "/notebook/a"}]);
    let server =
        json!({"name": "a", "image": image, "command": ["python3", "-V"], "env": variables});
    namespace.run_pod("a-0", json!({"containers": [server]}));
    // The command runs outside that pod, and its packages count as added to the pod's image.
    let project =
        project.with_variables([("NB_PREFIX", "/notebook/a".into()), ("HOSTNAME", "a-0".into())]);
    let record = project.kale(&run).success().says(&["/bases/server"]).json();
    assert_eq!(record["steps"][0]["stdout"], "/kale/packages/numpy/__init__.py\n");
}
