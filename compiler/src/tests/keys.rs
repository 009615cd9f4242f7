//! Which edits make the step `train` rerun, as far as can be tested without a build.

use kale_plan::cache_keys::{DependencyKind, TaskFingerprint};

use super::{messages, open};
use crate::Program;

#[track_caller]
fn fingerprint(cells: &[(&str, &str)]) -> TaskFingerprint {
    let pipeline = open(cells);
    let program = Program {
        executable: "/nowhere/program".into(),
        source: "/nowhere/crate".into(),
        cuda: None,
    };
    let cache_keys = pipeline.write_cache_keys(&Default::default(), &program);
    let cache_keys = cache_keys.unwrap_or_else(|| panic!("{:?}", messages(&pipeline)));
    cache_keys.fingerprints.into_iter().find(|it| it.steps.contains(&"train".into())).unwrap()
}

/// Whether replacing `@` by 1 and by 2 gives different cache keys. The cells are the one above
/// `train`, `train` itself, and the one below.
#[track_caller]
fn repeats(cells: [&str; 3]) -> bool {
    let [one, two] = ["1", "2"].map(|digit| {
        let [above, own, below] = cells.map(|cell| cell.replace('@', digit));
        fingerprint(&[("functions", &above), ("step:train", &own), ("step:late", &below)]).key_parts
    });
    one != two
}

#[test]
fn whatever_a_step_can_reach_counts() {
    for cells in [
        ["", "let x = @;", ""],
        ["", "println!(\"a // @\");", ""],
        ["fn g() -> u8 { @ } fn f() -> u8 { g() }", "f();", ""],
        ["fn f(_: u8) -> u8 { @ }", "[1].map(f);", ""],
        ["const N: u8 = @;", "println!(\"{N}\");", ""],
        ["const N: usize = @;", "println!(\"{:N$}\", 1);", ""],
        ["static N: u8 = @; macro_rules! m { () => { N } }", "m!();", ""],
        ["fn f() -> u8 { @ } macro_rules! m { () => { f() } } fn g() { m!(); }", "g();", ""],
        ["macro_rules! make { ($n:ident) => { fn $n() -> u8 { @ } } } make!(f);", "f();", ""],
        ["struct S; impl S { fn m(&self) -> u8 { @ } } fn s() -> S { S }", "s().m();", ""],
        [
            "struct S; impl std::ops::Neg for S { type Output = u8; fn neg(self) -> u8 { @ } }",
            "-S;",
            "",
        ],
        [
            "struct S; impl Drop for S { fn drop(&mut self) { @; } } struct W(S); fn w() -> W { todo!() }",
            "w();",
            "",
        ],
        [
            "struct S; impl From<S> for u8 { fn from(_: S) -> u8 { @ } }",
            "let n: u8 = S.into();",
            "",
        ],
        ["struct S; type A = S; impl A { fn m(&self) { @; } }", "S.m();", ""],
        ["trait T { fn m(&self) -> u8 { @ } } impl T for f64 {}", "1.0.m();", ""],
        ["trait T { fn m(&self); } impl<X> T for X { fn m(&self) { @; } }", "1.0.m();", ""],
        [
            "trait T { fn evcxr_display(&self); } impl T for i32 { fn evcxr_display(&self) { @; } }",
            "7",
            "",
        ],
        ["trait T { const N: u8; } impl T for u8 { const N: u8 = @; }", "u8::N;", ""],
        [
            "type V = Vec<u8>; trait T { fn m(&self); } impl T for V { fn m(&self) { @; } }",
            "vec![1].m();",
            "",
        ],
        ["enum E { A = @ } use E::*;", "A as u8;", ""],
        ["mod m { pub fn f() -> u8 { @ } } use m::f as g;", "g();", ""],
        ["mod m { pub fn f() -> u8 { @ } } use m::*;", "f();", ""],
        ["use other::Ext@;", "1.m();", ""],
        ["use std::f3@::consts::PI;", "PI;", ""],
        ["struct S; fn unused() { impl S { fn m(&self) { @; } } }", "S.m();", ""],
        ["struct S; const _: () = { impl S { fn m(&self) { @; } } };", "S.m();", ""],
        [
            "fn d() -> u8 { @ } #[derive(Deserialize)] struct S { #[serde(default = \"d\")] n: u8 }",
            "size_of::<S>();",
            "",
        ],
        [
            "#[derive(Builder)] struct S { #[builder(default = \"@\")] n: u8 }",
            "SBuilder::default();",
            "",
        ],
        ["/// Error @\n#[derive(displaydoc::Display)] struct S;", "S.to_string();", ""],
        ["thread_local!(static N: u8 = @);", "N.with(|n| *n);", ""],
        ["fn f() -> u8 { 0 }", "fn f() -> u8 { @ } f();", ""],
        [
            "struct S;",
            "S.to_string();",
            "impl ToString for S { fn to_string(&self) -> String { @ } }",
        ],
        [
            "struct S;",
            "S.to_string();",
            "fn w() -> String { @ } impl ToString for S { fn to_string(&self) -> String { w() } }",
        ],
        ["struct S;", "S.m();", "{ impl S { fn m(&self) { @; } } }"],
        [":dep rand = \"0.@\"", "rand::random::<u8>();", ""],
        [":dep md-5 = \"0.@\"", "md5::Md5::new();", ""],
        [":dep rand = \"0.@\"\nuse rand::random;", "random::<u8>();", ""],
        [":build_env FLAG=@", "1;", ""],
        ["env_logger::builder().filter_level(Level@).init();", "1;", ""],
        [":fmt {:@?}", "1", ""],
        ["", "!echo @", ""],
    ] {
        assert!(repeats(cells), "{cells:?}");
    }
}

#[test]
fn comments_and_what_a_step_cannot_reach_do_not_count() {
    for cells in [
        ["", "let x = 0; // @\n/* @ */", ""],
        ["/// Takes @.\nfn f() { /* @ */ }", "f();", ""],
        ["#[derive(Debug)]\nstruct S {\n/// Number @\nn: u8 }", "S { n: 0 };", ""],
        ["fn f() {} fn g() -> u8 { @ }", "f();", "g();"],
        ["fn f() {}", "f();", "fn f() { @; } f();"],
        ["struct S; struct R; impl Default for R { fn default() -> R { @; R } }", "S;", ""],
        ["struct S;", "S;", "impl S { fn report(&self) { @; } }"],
        ["use std::collections::Map@;", "1;", ""],
        ["", "let x = 0;", "println!(\"{x} @\");"],
        ["", "let x = 0;", ":dep plotters = \"0.@\"\nuse plotters::prelude::*; fn x() { @; }"],
        [":dep plotters = \"0.@\"", "1;", "plotters::draw();"],
        ["thread_local!(static N: u8 = @);", "1;", ""],
    ] {
        assert!(!repeats(cells), "{cells:?}");
    }
}

#[test]
fn layout_and_place_do_not_count_but_operators_do() {
    let of = |cells: &[(&str, &str)]| fingerprint(cells).key_parts;
    let plain = of(&[("functions", "fn f() {}"), ("step:train", "let a=-1;f();")]);
    let moved = [("skip", "1"), ("step:train", "fn f() {\n}\n\nlet a = -1;\nf( );")];
    assert_eq!(plain, of(&moved));
    assert_ne!(of(&[("step:train", "true && true;")]), of(&[("step:train", "true & &true;")]));
    let duplicates = [("step:first", "let x = 1;"), ("step:train", "let x = 1;")];
    assert_ne!(of(&duplicates), of(&duplicates[1..]));
}

#[test]
fn the_variables_that_a_step_sets_count() {
    let of = |code| fingerprint(&[("step:train", code)]);
    assert_eq!(of("unsafe { std::env::set_var(\"A\", \"b c\") };").variables, ["A"]);
    assert_eq!(of(":env A=b\n:restart\n1").variables, ["A"]);
}

#[test]
fn a_step_that_must_not_be_cached_repeats_those_that_only_wait_for_it() {
    let tie = |tags| {
        fingerprint(&[(tags, "other::insert();"), ("step:train prev:fill", "other::query();")])
            .after[0]
            .1
    };
    assert_eq!(
        [tie("step:fill"), tie("step:fill cache:disabled")],
        [DependencyKind::Work, DependencyKind::Execution]
    );
}
