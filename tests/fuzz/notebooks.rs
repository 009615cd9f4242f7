use std::path::Path;

use kale_compiler::Pipeline;
use kale_plan::Bundle;
use kale_plan::cache_keys::TaskFingerprint;

use crate::{cases, mutate_text};

const SCRIPT: &str = r##"// ---
// jupyter:
//   kubeflow_notebook:
//     pipeline_name: größe
// ---

// %% tags=["imports"]
// :dep rand = "0.9"
use std::fs;

// %% tags=["pipeline-parameters"]
let rate = 0.5;

// %% [markdown]
// # Title

// %% tags=["step:a", "retry:2", "limit:memory:1Gi"]
let text = r#"
// %% in a string
"#;
fs::write("é.txt", format!("{text:>5}{rate}"))?;

// %% {"tags": ['step:b', 'prev:a']}
/* comment */ let size = text.len();

// %% tags=["pipeline-metrics"]
println!("{size}");
"##;

#[test]
fn any_percent_file_gives_a_plan_or_an_error_that_can_be_shown() {
    let tokens = [
        "\n// %%",
        "\n// %% tags=[",
        "\n// ---\n",
        "tags",
        "\"step:c\"",
        "\"prev:b\",",
        "]",
        "[",
        "\"",
        "'",
        "r#\"",
        "/*",
        "*/",
        "\r\n",
        "\r",
        "\n",
        "\t",
        "é",
        "\u{feff}",
        "\u{2028}",
        "{",
        "}",
        ":",
        "\\",
        "\n:dep ",
        "\n!",
        "\0",
        "👩‍💻",
        "99999999999999999999",
    ];
    let folder = tempfile::tempdir().unwrap();
    let read = |text: &str| {
        Pipeline::read(&folder.path().join("nb.rs"), Some(text), serde_json::Map::new())
    };
    assert_eq!(read(SCRIPT).plan().steps.len(), 2);
    cases(1000, |rng| {
        let text = mutate_text(rng, SCRIPT, &tokens);
        let pipeline = read(&text);
        let has_error = pipeline.diagnostics().iter().any(|it| it.is_error());
        assert!(has_error || !pipeline.plan().tasks.is_empty());
        for diagnostic in pipeline.diagnostics() {
            assert!(!pipeline.render(diagnostic, false).is_empty());
        }
    });
}

#[test]
fn a_damaged_plan_is_refused_or_consistent() {
    let pipeline = Pipeline::read(Path::new("nb.rs"), Some(SCRIPT), serde_json::Map::new());
    let mut bundle =
        Bundle { version: Bundle::VERSION, plan: pipeline.plan().clone(), ..Bundle::default() };
    for task in &bundle.plan.tasks {
        let fingerprint = TaskFingerprint { task: task.name.clone(), ..Default::default() };
        bundle.cache_keys.fingerprints.push(fingerprint);
    }
    let json = String::from_utf8(bundle.to_json()).unwrap();
    Bundle::from_json(json.as_bytes()).unwrap();
    cases(2000, |rng| {
        let text = mutate_text(rng, &json, &["0", "1", "7", "-1", "null", "[]", "\"a\"", "[3]"]);
        match Bundle::from_json(text.as_bytes()) {
            Ok(Bundle { plan, .. }) => {
                let mut tasks = plan.tasks.iter().enumerate();
                assert!(tasks.all(|(index, task)| task.needs.iter().all(|&need| need < index)));
            }
            Err(error) => assert!(error.contains("compile") || error.contains("upgrade")),
        }
    });
}
