use super::*;

fn session(cells: &[&str]) -> Session {
    Session::of(Path::new("/nowhere"), &Vec::from_iter(cells.iter().map(|it| it.to_string())))
}

#[test]
fn a_shape_changes_with_all_that_a_value_holds_and_with_nothing_else() {
    let first = "use std::vec::Vec as List; const N: usize = 2; struct Inner([i32; N]);
                 struct Outer { all: List<Inner> } struct Other(u8); trait Speak { fn a(&self); }
                 mod m { pub struct Deep(pub i32); } use m::Deep;
                 trait Has { type Out; } impl Has for u8 { type Out = i32; }
                 struct Via(<u8 as Has>::Out); const fn size() -> usize { 1 }
                 struct Sized([u8; size()]); struct Failed(std::fmt::Error);
                 mod g { pub struct Globbed(pub i32); } use g::*;";
    for (written, second, changes) in [
        ("Inner", "struct Inner([f32; N]);", true),
        ("Option<crate::Outer>", "struct Inner([f32; N]);", true),
        ("Outer", "const N: usize = 3;", true),
        ("Outer", "use std::collections::VecDeque as List;", true),
        ("Other", "#[repr(align(64))] struct Other(u8);", true),
        ("Box<dyn Speak + 'static>", "trait Speak { fn b(&self); fn a(&self); }", true),
        ("Deep", "mod m { pub struct Deep(pub f32); }", true),
        ("Via", "trait Has { type Out; } impl Has for u8 { type Out = f32; }", true),
        ("Globbed", "mod g { pub struct Globbed(pub f32); }", true),
        ("Tensor", "mod h { pub struct Holder(Tensor); } use h::*;", false),
        ("Sized", "const fn size() -> usize { 2 }", true),
        ("Failed", "impl TryFrom<u8> for Other { type Error = (); }", false),
        ("Outer", "/// Words.\n#[derive(Debug)] struct Inner([i32; N]);", false),
        ("Outer", "struct Other(u16); fn all() {} impl Outer { fn f() {} }", false),
        ("elsewhere::Inner", "struct Inner([f32; N]);", false),
        ("HashSet<Other>", "use std::collections::HashSet;", false),
    ] {
        let (old, new) = (session(&[first]), session(&[first, second]));
        let has_changed = old.shape_of(written) != new.shape_of(written);
        assert_eq!(has_changed, changes, "{written} after {second}");
    }
}

#[test]
fn a_program_is_built_again_for_all_that_goes_into_it() {
    for (code, is_volatile) in [
        ("/// Helpers.\n#[path = \"/a.rs\"] mod a;", true),
        ("{ #[allow(unused)] #[path = \"/a.rs\"] mod a; }", true),
        ("include_str!(\"/a.txt\");", true),
        ("let path = [1]; let env = [path];", false),
    ] {
        assert_eq!(session(&[code]).flow.is_volatile(), is_volatile, "{code}");
    }
    let [one, two] = [":build_env A=1", ":build_env A=2"].map(|code| {
        let Session { notebook, mut flow, .. } = session(&[code]);
        // A program for workers has no cells.
        flow.units.clear();
        build::key_of(&notebook, &flow)
    });
    assert_ne!(one, two);
}

#[test]
fn with_candle_the_runtime_is_whole_from_its_first_use() {
    let (candle, curve) = (":dep candle-nn = '0.11'", "kale::log_curve(\"a\", 0, 1.0);");
    assert_eq!(session(&[candle]).runtime_features(), None);
    assert_eq!(session(&[curve]).runtime_features(), Some(vec![]));
    assert_eq!(session(&[candle, curve]).runtime_features(), Some(vec!["train"]));
}

/// The items of the workers' program after these executions, each with its cell's id if it has one.
fn items_after(executions: &[(&str, &str)]) -> Vec<String> {
    let mut ledger = Ledger::default();
    for (number, (id, code)) in executions.iter().enumerate() {
        let cell = Origin { id: Some(id.to_string()).filter(|it| !it.is_empty()), number };
        Revision::new(&ledger, &cell, code, 0).commit(&mut ledger, "", &[]);
    }
    let session = session(&Vec::from_iter(executions.iter().map(|it| it.1)));
    let session = session.with(ledger.in_force());
    session.items().map(|(_, item)| item.fingerprint.replace(' ', "")).collect()
}

#[test]
fn workers_get_what_the_cells_define_now() {
    let all = "use a::*; use a::B as _; use a::C; macro_rules! m { () => { fn made() {} } } m!(); \
               fn r#try() {} impl C {}";
    assert_eq!(items_after(&[("a", all)]).len(), 7);
    assert_eq!(items_after(&[("a", all), ("a", all)]).len(), 7);
    assert_eq!(items_after(&[("a", all), ("a", "fn new() {}")]), ["fnnew(){}"]);
    assert_eq!(items_after(&[("a", all), ("a", ""), ("a", all)]).len(), 7);
    assert_eq!(items_after(&[("", "fn a() {} fn b() {}"), ("", "fn a() {1}")]).len(), 2);
    assert_eq!(items_after(&[("a", "use a::C;"), ("b", "use a::C;"), ("b", "")]), ["usea::C;"]);
    assert_eq!(items_after(&[("a", "fn f() {1}"), ("b", "fn f() {2}"), ("b", "")]), [""; 0]);
    assert_eq!(items_after(&[("a", "struct S; impl S {}"), ("b", "struct S();")]), ["structS();"]);
}
