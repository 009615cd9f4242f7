use super::edges;

#[test]
fn whatever_may_mutate_is_a_write() {
    for write in [
        "x = 2;",
        "x.0[1] += 2;",
        "*x = 2;",
        "[_, (x, _)] = pair();",
        "drop(&mut x.field);",
        "x.push(1);",
        "x();",
        "match x { Some(ref mut y) => *y = 1, None => {} }",
        "let Wrapper { ref mut inner } = x;",
        "let _ = || x.clear();",
        "write!(x, \"text\");",
        "println!(\"{:?}\", x.pop());",
        "vec![x.pop(); 2];",
        "unknown!(a => x);",
        "unknown!(..x);",
        "r#x = 1;",
    ] {
        let found = edges(&["fn pair() {} let mut x = 1;", write, "drop(x);"]);
        assert_eq!(found, "1>2:x 2>3:x", "{write}");
    }
}

#[test]
fn reads_run_side_by_side() {
    for read in ["drop(&x);", "let y = x + 1;", "println!(\"{x} {0:x$}\", x[0]);", "assert!(x.0);"]
    {
        assert_eq!(edges(&["let mut x = 1;", read, "drop(x);"]), "1>2:x 1>3:x", "{read}");
    }
    assert_eq!(edges(&["let x = 1;", "x.len(); drop(unknown!(x));", "drop(x);"]), "1>2:x 1>3:x");
}

#[test]
fn an_inner_name_is_not_the_variable() {
    for inner in [
        "{ let x = 2; drop(x); }",
        "let f = |x| x;",
        "for x in 0..1 { drop(x) }",
        "if let Some(x) = None && x > 0 { drop(x) }",
        "match 1 { x if x > 0 => x, _ => 0 };",
        "fn f(x: u8) -> u8 { x }",
        "{ x(); fn x() {} }",
        "println!(\"{x} {{x}}\", x = 1);",
        "let y = Point { x: 1 }.x;",
        "let x = 2; drop(x);",
    ] {
        assert_eq!(edges(&["let x = 1;", inner]), "", "{inner}");
    }
}

#[test]
fn a_scope_ends_where_rust_ends_it() {
    for outer in [
        "let x = x;",
        "{ let x = 2; } drop(x);",
        "if let Some(x) = None {} else { drop(x) }",
        "let Some(x) = None else { panic!(\"{x}\") };",
        "for x in x {}",
        "let y = Point { x };",
        "log::info!(\"{x}\");",
    ] {
        assert_eq!(edges(&["let x = 1;", outer]), "1>2:x", "{outer}");
    }
}

#[test]
fn a_matrix_may_have_a_capital() {
    assert_eq!(edges(&["let (X, y) = (1, 2);", "drop(X);"]), "1>2:X");
}

#[test]
fn a_name_that_is_bound_again_is_another_variable() {
    assert_eq!(edges(&["let x = 1;", "drop(x);", "let x = 2;", "drop(x);"]), "1>2:x 3>4:x");
}

#[test]
fn every_use_of_a_job_is_a_write() {
    let start = "fn f() {} let job = kale::distribute(f, f).start()?;";
    assert_eq!(edges(&[start, "job.stream_logs()?;", "job.delete()?;"]), "1>2:job 2>3:job");
    let through_function =
        "fn begin() -> kale::Job { kale::distribute_fn(begin) } let job = begin();";
    assert_eq!(edges(&[through_function, "job.wait();", "job.delete();"]), "1>2:job 2>3:job");
    assert_eq!(edges(&[start, "kale::Job::find(\"a\")?.delete()?;"]), "1>2:(job)");
}

#[test]
fn steps_that_name_one_path_keep_their_order_in_a_provisional_plan() {
    let write = "std::fs::write(\"out/a.txt\", \"\")?;";
    for (read, cause) in [
        ("std::fs::File::open(\"./out/../out/a.txt\")?;", "out/a.txt"),
        ("use std::fs::*; read_dir(\"out\")?;", "out"),
        ("use std::fs::read as get; get(\"/nowhere/out/a.txt\")?;", "out/a.txt"),
        ("const P: &str = \"out/a.txt\"; fn f() { std::fs::read(P); } f();", "out/a.txt"),
        ("mod m { use std::fs::read; pub fn f() { read(\"out/a.txt\"); } } m::f();", "out/a.txt"),
        ("std::fs::DirBuilder::new().create(\"out\")?;", "out"),
        ("std::path::Path::new(\"../nowhere/out\").metadata()?;", "out"),
        ("std::fs::read(std::path::Path::new(\"\").join(\"out/a.txt\"))?;", "out/a.txt"),
        ("std::fs::read(std::path::Path::new(\"in\").join(\"/nowhere/out\"))?;", "out"),
        ("std::fs::read_dir(\".\")?;", "."),
        ("std::fs::read_dir(\"..\")?;", ".."),
        ("std::fs::read([\"out\", \"a.txt\"].join(\"/\"))?;", "(files)"),
        ("for n in 0..2 { std::fs::read(n.to_string())?; }", "(files)"),
        ("std::process::Command::new(\"ls\").status()?;", "(child process)"),
        ("!ls", "(child process)"),
    ] {
        assert_eq!(edges(&[write, read]), format!("1>2:{cause}"), "{read}");
    }
    assert_eq!(edges(&[write, "std::fs::read(\"out/b.txt\")?;", "println!(\"out/a.txt\");"]), "");
}

#[test]
fn a_path_outside_the_folder_is_one_path_however_it_is_written() {
    let write = "std::fs::write(\"../data/a.txt\", \"\")?;";
    assert_eq!(edges(&[write, "std::fs::read(\"/data/a.txt\")?;"]), "1>2:/data/a.txt");
    assert_eq!(edges(&[write, "std::fs::read(\"data/a.txt\")?;"]), "");
}

#[test]
fn what_was_read_from_a_file_is_not_the_file() {
    let read =
        "let text = std::fs::read_to_string(\"a.csv\")?; let frame = other::load_it(\"b.csv\")?;";
    let found = edges(&[read, "drop((&text, &frame));", "drop((&text, &frame));"]);
    assert_eq!(found, "1>2:frame 1>2:text 1>3:frame 1>3:text");
}

#[test]
fn the_environment_holds_below() {
    let set = "fn set() { unsafe { std::env::set_var(\"A\", \"1\") } } set();";
    assert_eq!(
        edges(&["drop(1);", set, "drop(1);", "drop(1);"]),
        "2>3:(process state) 2>4:(process state)"
    );
}

#[test]
fn a_static_that_can_change_orders_its_users() {
    let define = "static mut N: u8 = 0; struct P(u8); static FIXED: [(P, &str); 0] = []; mod m { pub fn f() { unsafe { super::N += 1 } } }";
    assert_eq!(
        edges(&[define, "m::f();", "drop(FIXED);", "drop(FIXED);", "unsafe { N };"]),
        "2>5:static N"
    );
}

#[test]
fn a_method_counts_only_where_its_type_may_be() {
    let define = "static mut N: u8 = 0; struct Node; \
                  impl Node { fn new() -> Node { unsafe { N += 1 }; Node } } \
                  impl Clone for Node { fn clone(&self) -> Node { Node::new() } }";
    let found = edges(&[define, "let all = [Node::new()];", "String::new();", "all.to_vec();"]);
    assert_eq!(found, "2>4:all 2>4:static N");
}
