use super::{messages, open};

#[track_caller]
fn assert_says(cells: &[(&str, &str)], expected: &[&[&str]]) {
    let found = messages(&open(cells));
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (message, parts) in found.iter().zip(expected) {
        assert!(
            parts.iter().all(|part| message.contains(part)),
            "{message} lacks one of {parts:?}"
        );
    }
}

#[test]
fn all_faults_are_reported_at_once() {
    assert_says(
        &[
            ("step:load", "let total = 1;"),
            ("stpe:x", "let broken = ;"),
            ("step:show prev:laod retry:many", "\n  println!(\"é {totl} {broken}\");"),
        ],
        &[
            &["cell 2:", "`stpe:x`", "`step:x`"],
            &["cell 2:1:14", "syntax error"],
            &["cell 3:", "`retry:many`"],
            &["cell 3:", "`prev:laod`", "`prev:load`"],
            &["nb.ipynb: cell 3:2:16", "cannot find `totl`", "`total`"],
        ],
    );
}

#[test]
fn a_missing_variable_is_looked_for_elsewhere() {
    assert_says(&[("", "drop(late);"), ("", "let late = 1;")], &[&["cell 2 defines it"]]);
    assert_says(&[("skip", "let gone = 1;"), ("", "drop(gone);")], &[&["cell 1 has it"]]);
    assert_says(&[("", "let gone = 1;"), ("", ":clear\ndrop(gone);")], &[&["cannot find `gone`"]]);
}

#[test]
fn names_that_may_exist_are_left_to_rustc() {
    assert_says(&[("", "use other::*; drop(anything);")], &[]);
    assert_says(&[("", "{ use other::*; drop(anything); } { use a::b; b(); }")], &[]);
    assert_says(&[("", "input! { n: usize } drop(n);")], &[]);
    assert_says(&[("", "later(); fn later() {}")], &[]);
}

#[test]
fn a_cycle_names_its_steps_and_reasons() {
    assert_says(
        &[("step:a prev:b", "let x = 1;"), ("step:b", "x;")],
        &[&["cycle: a → b → a", "`prev:`"]],
    );
    assert_says(&[("step:a prev:a", "1;")], &[&["cycle: a → a"]]);
    assert_says(
        &[("step:a", "let x = 1;"), ("step:b", "let y = x;"), ("step:a", "y;")],
        &[&["cycle", "split"]],
    );
    assert_says(&[("step:a prev:b", "1;"), ("step:b", "1;")], &[&["names a step below"]]);
}

#[test]
fn an_old_definition_is_never_reached_by_its_path() {
    assert_says(
        &[("", "fn f() {}"), ("", "fn f() { 1; }"), ("", "crate::f();")],
        &[&["`f` is defined anew"]],
    );
}

#[test]
fn commands_are_honoured_or_explained() {
    assert_says(
        &[("", ":timing\n:dpe a\n:dep b = 1\n1;")],
        &[&["ignored"], &["`:dep`"], &["needs quotes"]],
    );
    assert_says(&[("", "1;\n:dep a = \"1\"")], &[&["move the command above"]]);
}

#[test]
fn options_that_take_effect_get_no_warning() {
    assert_says(&[("step:a cache:enabled compute:big", "1;")], &[]);
    assert_says(&[("step:a cache:disabled report:disabled", "1;")], &[]);
}

#[test]
fn a_late_glob_that_would_change_a_cell_above_is_refused() {
    let module = "mod m { pub trait Long { fn len(self) -> u8; } pub fn drop() {} }";
    let with = |above| [("", module), ("", above), ("", "use m::*;")];
    assert_says(&with("[1].len();"), &[&["cell 3", "which use `len`"]]);
    assert_says(&with("drop(1);"), &[&["cell 3", "which use `drop`"]]);
    assert_says(&with("[1].first();"), &[]);
}

#[test]
fn deep_nesting_is_refused_with_its_limit() {
    for code in [
        "(".repeat(50_000) + &")".repeat(50_000),
        "1+".repeat(50_000) + "1",
        "&".repeat(50_000) + "1",
    ] {
        assert_says(&[("", &code)], &[&["nested too deeply", "128 levels"]]);
    }
    assert_says(&[("", &("1+".repeat(4_000) + "1"))], &[]);
}

#[test]
fn a_bad_parameter_says_what_would_do() {
    let pipeline = open(&[("pipeline-parameters", "let epochs: u8 = 1;"), ("step:a", "epochs;")]);
    let check =
        |name: &str, text: &str| pipeline.check_parameters(&[(name.into(), text.into())].into());
    assert_eq!(check("epochs", "255"), []);
    assert_eq!(check("epochs", "256")[0].help, ["give it an integer from 0 to 255 (u8)"]);
    assert_eq!(check("epoch", "1")[0].help, ["did you mean `epochs`?"]);
}

#[test]
fn a_diagnostic_is_drawn_with_its_excerpt() {
    let pipeline = open(&[("", "let total = 1;"), ("", "let half = totl / 2;")]);
    let drawn = pipeline.render(&pipeline.diagnostics()[0], false);
    let expected = "\
error[K304]: cannot find `totl`
 --> nb.ipynb: cell 2:1:12
  |
1 | let half = totl / 2;
  |            ^^^^ not defined above
  |
  = help: did you mean `total`?";
    assert_eq!(drawn, expected);
}

#[test]
fn an_impl_that_may_take_over_a_call_above_gets_a_warning() {
    let name = |target| format!("impl Name for {target} {{ fn name(&self) {{}} }}");
    let says = |first, call, late, expected: &[&[&str]]| {
        let types = "trait Name { fn name(&self); } struct A; struct B(A); struct C;
            impl std::ops::Deref for B { type Target = A; fn deref(&self) -> &A { &self.0 } }";
        assert_says(&[("", types), ("", &name(first)), ("", call), ("", &name(late))], expected);
    };
    let warning: &[&[&str]] = &[&["cell 4:1:1", "cells above it", "move it to cell 2"]];
    says("u8", "5.name();", "i32", warning);
    says("f32", "0.5.name();", "f64", warning);
    says("str", "String::new().name();", "String", warning);
    says("[u8]", "[1u8].name();", "[u8; 1]", warning);
    says("A", "B(A).name();", "B", warning);
    says("&C", "C.name();", "C", warning);
    says("A", "A.name();", "C", &[]);
    says("i32", "5.name();", "u8", &[]);
    says("u8", "fn no_code_has_run() {}", "i32", &[]);
}
