//! `new` and `completions`.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Project, of_steps, python};

#[test]
fn a_new_notebook_has_the_same_steps_in_both_formats_and_no_fault() {
    let project = Project::empty();
    for (args, file) in [
        (&["new"][..], "pipeline.ipynb"),
        (&["new", "my first"], "my first.ipynb"),
        (&["new", "plain.rs"], "plain.rs"),
    ] {
        project.kale(args).success().says(&[file]);
        let plan = project.kale(&["check", file, "--json"]).success().json();
        assert_eq!(plan["diagnostics"], json!([]));
        assert_eq!(of_steps(&plan, "name"), json!(["load", "average", "maximum", "metrics"]));
        assert_eq!(plan["parameters"][0]["name"], "count");
    }
    let validate = "import json, nbformat; nbformat.validate(json.load(open('pipeline.ipynb')))";
    assert!(
        python().args(["-c", validate]).current_dir(project.path("")).status().unwrap().success()
    );
}

#[test]
fn new_replaces_nothing_and_explains_a_bad_name() {
    let project = Project::empty().with_file("mine.ipynb", "my work");
    std::os::unix::fs::symlink("elsewhere.rs", project.path("link.rs")).unwrap();
    for (name, cause) in [
        ("mine.ipynb", "it exists"),
        ("mine", "it exists"),
        ("link.rs", "it exists"),
        ("notes.txt", "ends in .ipynb or .rs"),
        ("absent/nb.rs", "folder does not exist"),
        ("absent/", "is a folder"),
        (".", "is a folder"),
    ] {
        project.kale(&["new", name]).failure(&[name, cause]);
    }
    assert_eq!(fs::read_to_string(project.path("mine.ipynb")).unwrap(), "my work");
    assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 2);
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let project = Project::empty();
    fs::write(project.path("script"), project.kale(&["completions", "bash"]).success().stdout)
        .unwrap();
    // This calls the function that the script registers, as bash does on Tab.
    let press_tab = r#"source ./script
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "$(complete -p kale-rs | sed 's/.*-F \([^ ]*\).*/\1/')" "$1" "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("kale-rs doc", "doctor\n"),
        ("kale-rs run nb.rs --resu", "--resume\n"),
        ("kale-rs runs comp", "compare\n"),
        ("kale-rs graph --format mer", "mermaid\n"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", press_tab, "bash"]).args(typed.split(' ')).current_dir(project.path(""));
        assert_eq!(String::from_utf8_lossy(&bash.output().unwrap().stdout), offered, "{typed}");
    }
}

#[test]
fn the_other_shells_get_a_script_too() {
    let project = Project::empty();
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        let script = project.kale(&["completions", shell]).success().stdout;
        assert!(script.contains("kale-rs") && script.contains("parallel-trials"), "{shell}");
    }
    project.kale(&["completions", "csh"]).failure(&["bash"]);
}
