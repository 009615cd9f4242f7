use serde_json::json;

use super::{messages, open_text};
use crate::notebook::Notebook;

fn plan(name: &str, text: &str) -> serde_json::Value {
    let pipeline = open_text(name, text);
    assert_eq!(messages(&pipeline), [""; 0]);
    serde_json::to_value(pipeline.plan()).unwrap()
}

fn refusal(text: &str) -> String {
    Notebook::at("nb.ipynb".as_ref()).parse(text).unwrap_err().message
}

#[test]
fn a_notebook_means_the_same_however_it_was_saved() {
    let clean = json!({"nbformat": 4, "nbformat_minor": 5, "cells": [
        {"cell_type": "code", "id": "a", "metadata": {"tags": ["step:make"]}, "source": ["let x = 1;\n", "x"], "outputs": []},
        {"cell_type": "markdown", "id": "b", "metadata": {}, "source": []},
        {"cell_type": "code", "id": "c", "metadata": {"tags": ["step:größe", "prev:make"]}, "source": ["x;"], "outputs": []},
    ]});
    let untidy = json!({"nbformat": 4, "nbformat_minor": 9, "metadata": {"colab": {}}, "cells": [
        {"cell_type": "code", "metadata": {"tags": [" Step: Make "], "scrolled": "auto"}, "source": "let x = 1;\r\nx"},
        {"cell_type": "raw", "source": "let y ="},
        {"cell_type": "code", "metadata": {"tags": ["STEP:Größe", "prev:make", ""]}, "source": "x;"},
        {"cell_type": "code", "source": ""},
    ]});
    let untidy = format!("\u{feff}{untidy:#}").replace('\n', "\r\n");
    let script = "// %% tags=[\"step:make\"]\r\nlet x = 1;\r\nx\r\n// %% [markdown]\r\n// Text\r\n\
                  // %% tags=['step:größe', 'prev:make']\r\nx;\r\n";
    let expected = plan("nb.ipynb", &clean.to_string());
    assert_eq!(plan("nb.ipynb", &untidy), expected);
    assert_eq!(plan("nb.rs", script), expected);
}

#[test]
fn what_is_no_rust_notebook_is_named() {
    let julia = json!({"nbformat": 4, "cells": [], "metadata": {"kernelspec": {"language": "julia", "name": "julia"}}});
    assert!(refusal(&julia.to_string()).contains("is in julia"));
    assert!(refusal("version https://git-lfs.github.com/spec/v1\n").contains("Git LFS"));
    assert!(refusal("{\n<<<<<<< HEAD\n").contains("conflict marker on line 2"));
    for text in ["", "a,b\n1,2", "[]", "{}", &"[".repeat(100_000)] {
        assert!(refusal(text).contains("notebook"), "{}", refusal(text));
    }
}

#[test]
fn kales_metadata_reaches_the_plan() {
    let with = |metadata| {
        let cells = json!([{"cell_type": "code", "source": "1;"}]);
        open_text(
            "nb.ipynb",
            &json!({"nbformat": 4, "cells": cells, "metadata": {"kubeflow_notebook": metadata}})
                .to_string(),
        )
    };
    let pipeline = with(json!({
        "pipeline_name": "My Pipeline", "experiment": {"id": "new", "name": "trials"}, "docker_image": "debian:12",
        "steps_defaults": ["label:team:ml"], "katib_run": false, "autosnapshot": true,
        "volumes": [{"name": "data", "mount_point": "/data", "type": "new_pvc", "size": 2, "size_type": "Gi"}],
    }));
    let plan = pipeline.plan();
    assert_eq!(
        (&*plan.name, plan.metadata.experiment_name.as_deref()),
        ("my-pipeline", Some("trials"))
    );
    assert_eq!(plan.metadata.volumes[0].new_size.as_deref(), Some("2Gi"));
    assert_eq!(plan.tasks[0].options.image.as_deref(), Some("debian:12"));
    assert_eq!(plan.tasks[0].options.labels["team"], "ml");
    assert!(matches!(&messages(&pipeline)[..], [only] if only.contains("`autosnapshot`")));
    assert!(with(json!({"timeout": "soon"})).has_errors());
    let over_limit = with(json!({"steps_defaults": ["request:memory:4Gi", "limit:memory:2Gi"]}));
    assert!(messages(&over_limit).concat().contains("requests more memory than its limit"));
}

#[test]
fn a_script_never_loses_a_tag_or_gains_a_command() {
    for marker in ["// %% tag=[\"step:a\"]", "// %% step:a"] {
        let error = Notebook::at("nb.rs".as_ref()).parse(marker).unwrap_err();
        assert_eq!(error.message, "cannot read the tags on line 1");
    }
    let script = "//%%tags=[\"step:a\"]\n1;\n// :t is the time\n// %% Count tags: first\n2;";
    assert_eq!(plan("nb.rs", script)["steps"][0]["cells"], json!([1, 2]));
    let nested = "// %% tags=[\"step:a\"]\n1;\n// %%%%%%\n// %%% Part tags=[\"skip\"]\n2;";
    assert_eq!(plan("nb.rs", nested)["steps"][0]["cells"], json!([1]));
}
