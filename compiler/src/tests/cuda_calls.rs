use super::open;

fn is_true(before: &str, argument: &str, given: &[(&str, &str)]) -> bool {
    let parameters = r#"let cuda = false; let gpus = 0; let device = "cpu";"#;
    let call = format!("let job = kale::distribute_fn(work).cuda({argument}).start()?;");
    let pipeline = open(&[("pipeline-parameters", parameters), ("", before), ("", &call)]);
    let given = given.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    pipeline.cell_that_asks_for_cuda(&given).is_some()
}

#[test]
fn the_argument_is_judged_with_the_runs_parameters() {
    for (before, argument, given) in [
        ("", "cuda", ("cuda", "true")),
        ("", "cuda", ("cuda", "True")),
        ("", "gpus > 0", ("gpus", "2")),
        ("", r#"device != "cpu" && !(gpus < 0)"#, ("device", "gpu")),
        ("let wanted: bool = cuda || gpus >= 1;", "wanted", ("gpus", "1")),
        ("", "cuda || unknown()", ("cuda", "true")),
        ("fn go(cuda: bool) { kale::distribute_fn(work).cuda(cuda); }", "false", ("cuda", "true")),
    ] {
        assert!(is_true(before, argument, &[given]), "{argument}");
        assert!(!is_true(before, argument, &[]), "{argument}");
    }
    assert!(is_true("", "true", &[]) && is_true("const GPU: bool = true;", "GPU", &[]));
}

#[test]
fn what_cannot_be_followed_asks_for_nothing() {
    for (before, argument) in [
        ("", "unknown()"),
        ("", "true && unknown()"),
        ("let a = 1; let a = a > 0;", "a"),
        ("// .cuda(true)\nlet text = \".cuda(true)\";", "false"),
    ] {
        assert!(!is_true(before, argument, &[]), "{argument}");
    }
}
