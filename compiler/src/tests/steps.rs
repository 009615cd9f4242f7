use kale_plan::ParameterKind;

use super::{messages, open};

fn steps(cells: &[(&str, &str)]) -> String {
    let pipeline = open(cells);
    assert_eq!(messages(&pipeline), [""; 0]);
    let steps =
        pipeline.plan().steps.iter().map(|it| format!("{}{:?}{:?}", it.name, it.cells, it.needs));
    steps.collect::<Vec<_>>().join(" ").replace('"', "")
}

#[test]
fn untagged_cells_continue_the_step_above() {
    let cells = [
        ("", "let a = 1;"),
        ("block:one", "let b = a;"),
        ("skip", "!?"),
        ("", "b;"),
        ("step:two prev:one", ""),
    ];
    assert_eq!(steps(&cells), "cell_1[1][] one[2, 4][cell_1] two[5][one]");
}

#[test]
fn definitions_are_a_step_only_if_they_run_something() {
    let cells = [("imports", "use std::fs;"), ("functions", "let k = 1;"), ("step:a", "k;")];
    assert_eq!(steps(&cells), "functions[2][] a[3][functions]");
}

#[test]
fn metrics_go_with_the_step_above_unless_that_would_wait_for_more() {
    let with_metrics = |metrics| {
        steps(&[("step:a", "let x = 1;"), ("step:b", "let y = 1;"), ("pipeline-metrics", metrics)])
    };
    assert_eq!(with_metrics("y"), "a[1][] b[2, 3][]");
    assert_eq!(with_metrics("(x, y)"), "a[1][] b[2][] metrics[3][a, b]");
}

#[test]
fn parameters_keep_their_types() {
    let declared = "let a: u8 = 0xff; let b = -1_000i64; let c = 1e-3; let d = true; let e = \"é\\n\".to_string();";
    let pipeline = open(&[("pipeline-parameters", declared), ("step:s", "drop((a, e));")]);
    let found = pipeline.plan().parameters.iter().map(|it| (&*it.type_name, it.kind, &*it.default));
    use ParameterKind::*;
    let expected = [
        ("u8", Integer, "255"),
        ("i64", Integer, "-1000"),
        ("f64", Float, "1e-3"),
        ("bool", Bool, "true"),
        ("String", String, "é\n"),
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    assert_eq!(pipeline.plan().tasks[0].parameters, ["a", "e"]);
}

#[test]
fn joined_steps_get_the_largest_limit_and_one_image() {
    let with = |second| {
        let define = "static mut N: u8 = 0; unsafe { N += 1 };";
        open(&[("step:a limit:memory:2Gi image:one", define), (second, "unsafe { N };")])
    };
    let pipeline = with("step:b limit:memory:900Mi limit:cpu:2 retry:3");
    let [task] = &pipeline.plan().tasks[..] else { panic!("the steps are not joined") };
    assert_eq!((&*task.options.limits["memory"], &*task.options.limits["cpu"]), ("2Gi", "2"));
    assert_eq!(task.options.retries, Some(3));
    assert!(messages(&with("step:b image:two")).concat().contains("the images `one` and `two`"));
}

#[test]
fn a_device_is_requested_as_it_is_limited() {
    let define = "static mut N: u8 = 0; unsafe { N += 1 };";
    let pipeline = open(&[
        ("step:a limit:nvidia.com/gpu:2 limit:cpu:2", define),
        ("step:b request:nvidia.com/gpu:1 request:cpu:1", "unsafe { N };"),
    ]);
    let requests = &pipeline.plan().tasks[0].options.requests;
    assert_eq!((&*requests["nvidia.com/gpu"], &*requests["cpu"]), ("2", "1"));
}

#[test]
fn any_step_name_gives_a_distinct_task_name() {
    let pipeline =
        open(&[("step:a_b", "1;"), ("step:a__b", "1;"), ("step:Größe", "1;"), ("step:学习", "1;")]);
    let names: std::collections::BTreeSet<_> =
        pipeline.plan().tasks.iter().map(|it| &it.name).collect();
    assert_eq!(names.len(), 4);
    assert!(names.iter().all(|name| kale_plan::names::is_subdomain(name)), "{names:?}");
}
