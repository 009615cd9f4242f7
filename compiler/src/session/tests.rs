use super::*;

fn session(cells: &[&str]) -> Session {
    Session::of(Path::new("/nowhere"), &Vec::from_iter(cells.iter().map(|it| it.to_string())))
}

#[test]
fn a_shape_changes_with_all_that_a_value_holds_and_with_nothing_else() {
    let first = "use std::vec::Vec as List; const N: usize = 2; struct Inner([i32; N]);
                 struct Outer { all: List<Inner> } struct Other(u8); trait Speak { fn a(&self); }
                 mod m { pub struct Deep(pub i32); } use m::Deep;";
    for (written, second, changes) in [
        ("Inner", "struct Inner([f32; N]);", true),
        ("Option<crate::Outer>", "struct Inner([f32; N]);", true),
        ("Outer", "const N: usize = 3;", true),
        ("Outer", "use std::collections::VecDeque as List;", true),
        ("Other", "#[repr(align(64))] struct Other(u8);", true),
        ("Box<dyn Speak + 'static>", "trait Speak { fn b(&self); fn a(&self); }", true),
        ("Deep", "mod m { pub struct Deep(pub f32); }", true),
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
        let Session { notebook, mut flow } = session(&[code]);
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
