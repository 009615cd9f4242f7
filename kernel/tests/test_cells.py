"""Cells, their output and their failures."""

import json
import os
import signal
from pathlib import Path

from driver import Execution, Kernel, full_only, is_alive, wait_until

START_CHILD = 'println!("{}", std::process::Command::new("sleep").arg("999").spawn()?.id());'


def wait_for(name):
    pause = "std::thread::sleep(std::time::Duration::from_millis(10));"
    return f'while !std::path::Path::new("{name}").exists() {{ {pause} }}'


def save(notebook, *cells):
    cells = [
        {"cell_type": "code", "metadata": {"tags": tags}, "source": source}
        for tags, source in cells
    ]
    notebook.write_text(json.dumps({"nbformat": 4, "cells": cells}))


def slow_crate(crate, manifest=""):
    """Creates a crate whose build script writes the file `pid`, then waits for the file `go`."""
    (crate / "src").mkdir(parents=True)
    package = f'[package]\nname = "{crate.name}"\nedition = "2024"\n'
    (crate / "Cargo.toml").write_text(package + manifest)
    (crate / "src/lib.rs").write_text("pub const ANSWER: u8 = 42;")
    write_pid = 'std::fs::write("pid", std::process::id().to_string()).unwrap();'
    (crate / "build.rs").write_text(f"fn main() {{ {write_pid} {wait_for('go')} }}")
    return crate


def test_variables_need_no_types_and_output_needs_no_line_break(kernel):
    kernel.run("let v = vec![1.5f32]; fn twice(x: f32) -> f32 { 2.0 * x }")
    done = kernel.run('print!("é{}", v.len()); twice(v[0])')
    assert (done.printed(), done.result) == ("é1", "3.0")
    assert kernel.run("for _ in 0..1 {}").result is None


def test_output_arrives_while_the_cell_runs_and_updates_in_place(kernel):
    show = r'println!("EVCXR_BEGIN_CONTENT text/html bar\n{}\nEVCXR_END_CONTENT", '
    flush = "std::io::Write::flush(&mut std::io::stdout())?;"
    cell = kernel.begin(f'{show}1); print!("1%\\r"); {flush} {wait_for("go")} {show}2);')
    kernel.follow(cell, until=lambda it: it.printed() == "1%\r")
    (kernel.folder / "go").touch()
    kernel.finish(cell)
    (first,), (second,) = cell.of("display_data"), cell.of("update_display_data")
    assert first["transient"] == second["transient"]
    assert cell.shown("text/html") == ["1", "2"]


def test_a_flood_arrives_whole_in_few_messages(kernel):
    done = kernel.run('for i in 0..100_000 { println!("{i}"); }')
    assert done.printed() == "".join(f"{i}\n" for i in range(100_000))
    assert len(done.messages) < 10_000


def test_a_panic_is_an_error_at_its_place_and_keeps_the_variables(kernel):
    number = kernel.run("let kept = 7;\nfn first(v: &[u8]) -> u8 {\n    v[0]\n}").reply[
        "execution_count"
    ]
    failed = kernel.fail('println!("before"); first(&[]);')
    assert (failed.reply["ename"], failed.printed()) == ("Panic", "before\n")
    assert "index out of bounds" in failed.reply["evalue"]
    assert f"cell {number}:3:5" in failed.report
    caught = kernel.run('std::panic::catch_unwind(|| panic!("caught")).ok(); kept')
    assert (caught.result, caught.printed("stderr")) == ("7", "panicked: caught\n")


def test_a_failed_question_mark_is_an_error_and_aborts_the_cells_behind_it(kernel):
    first, second = kernel.begin('let a = 1;\nlet n: u8 = "x".parse()?;'), kernel.begin("1")
    assert kernel.finish(first).reply["evalue"] == "invalid digit found in string"
    assert f"cell {first.reply['execution_count']}:2:13" in first.report
    aborted = kernel.finish(second).reply
    assert (aborted["status"], aborted["ename"]) == ("error", "ExecutionAborted")
    assert aborted["execution_count"] == first.reply["execution_count"]
    assert second.result is None and "has not run" in second.printed("stderr")


def test_a_compile_error_is_underlined(kernel):
    failed = kernel.fail('// é\nlet é: u8 = "é";')
    assert "error[E0308]: mismatched types" in failed.report
    assert f"cell {failed.reply['execution_count']}:2:13" in failed.report
    assert "^^^ expected `u8`, found `&str`" in failed.report


def test_rustc_tells_the_types_that_rust_analyzer_cannot(kernel):
    kernel.run("fn boxed() -> Box<dyn std::fmt::Debug> { Box::new(1) }")
    kernel.run('let (mut b, c) = (boxed(), vec![(boxed(), 2)]); "1".parse::<u8>()?')
    assert kernel.run("b = boxed(); (&b, &c)").result == "(1, [(1, 2)])"


def test_a_value_is_never_read_as_a_type_that_was_redefined(kernel):
    kernel.run("struct Inner(i32); struct Outer(Inner); struct Apart(u8);")
    kernel.run("let (inner, outer, apart) = (Inner(1), Outer(Inner(1)), Apart(5));")
    changed = kernel.run("struct Inner(f32); let inner = Inner(0.5);")
    assert "variable outer was redefined" in changed.printed("stderr")
    assert "cannot find value `outer`" in kernel.fail("outer.0.0").report
    shown = kernel.run("#[derive(Debug)] struct Apart(u8); (inner.0, &apart)")
    assert shown.result == "(0.5, Apart(5))"


def test_statics_exist_once_for_all_cells(kernel):
    kernel.run("""
        use std::{cell::Cell, sync::atomic::{AtomicU32, Ordering::SeqCst}};
        static CALLS: AtomicU32 = AtomicU32::new(1);
        mod own { thread_local!(pub static N: super::Cell<u32> = super::Cell::new(1)); }
        fn inner() -> u32 { static N: AtomicU32 = AtomicU32::new(1); N.fetch_add(1, SeqCst) }
        fn count() -> [u32; 3] {
            [CALLS.fetch_add(1, SeqCst), own::N.replace(own::N.get() + 1), inner()]
        }
    """)
    assert kernel.run("(count(), count())").result == "([1, 1, 1], [2, 2, 2])"
    assert kernel.run("count()").result == "[3, 3, 3]"
    kernel.run("static CALLS: AtomicU32 = AtomicU32::new(1);")
    assert kernel.run("count()").result == "[1, 4, 4]"


def test_statics_in_files_beside_the_notebook_exist_once(tmp_path):
    counter = """pub fn count() -> u32 {
        static N: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(1);
        N.fetch_add(1, std::sync::atomic::Ordering::SeqCst)
    }"""
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers.rs").write_text('pub mod inner; pub const A: &str = include_str!("a.txt");')
    (tmp_path / "helpers/inner.rs").write_text(counter)
    (tmp_path / "a.txt").write_text("a")
    with Kernel(tmp_path) as kernel:
        kernel.run("mod helpers;\nuse helpers::inner::count;")
        assert kernel.run("(count(), count(), helpers::A)").result == '(1, 2, "a")'
        assert kernel.run("count()").result == "3"


def test_files_beside_the_notebook_are_found_and_a_crates_new_type_is_not_misread(tmp_path):
    (tmp_path / "helpers.rs").write_text("pub fn double(n: i32) -> i32 { n * 2 }")
    (tmp_path / "shapes/src").mkdir(parents=True)
    manifest = '[package]\nname = "shapes"\nversion = "0.1.0"\nedition = "2024"\n'
    (tmp_path / "shapes/Cargo.toml").write_text(manifest)
    library = tmp_path / "shapes/src/lib.rs"
    library.write_text("pub struct Size(pub i32);")
    with Kernel(tmp_path) as kernel:
        kernel.run(':dep shapes = { path = "shapes" }\nmod helpers;')
        kernel.run("let size = shapes::Size(helpers::double(21));")
        library.write_text("pub struct Size(pub i32); pub fn other() {}")
        assert kernel.run("size.0").result == "42"
        library.write_text("pub struct Size(pub f32);")
        assert "was redefined, so was lost" in kernel.fail("size.0").printed("stderr")


def test_kale_run_names_the_saved_file_and_follows_a_rename(tmp_path):
    save(tmp_path / "old.ipynb", (["step:mine"], 'println!("mine");'))
    with Kernel(tmp_path, JPY_SESSION_NAME="old.ipynb") as kernel:
        (tmp_path / "old.ipynb").rename(tmp_path / "new.ipynb")
        save(tmp_path / "old.ipynb", (["step:other"], 'println!("other");'))
        done = kernel.run(":kale run")
        assert "Using new.ipynb as it was saved" in done.printed("stderr")
        assert "mine | mine" in done.printed()


def test_evcxrs_restart_forgets_the_variables_and_applies_the_environment(kernel):
    kernel.run("let forgotten = 1;")
    kernel.run(":env SET_IN_A_CELL=yes\n:restart")
    assert kernel.run('std::env::var("SET_IN_A_CELL")?').result == '"yes"'
    assert "forgotten" not in kernel.run(":vars").result


def test_a_cell_that_ends_its_process_says_so_and_leaves_no_child(kernel):
    failed = kernel.fail(f'{START_CHILD} eprintln!("last words"); std::process::exit(3);')
    wait_until(lambda: not is_alive(int(failed.printed())))
    assert "exit status: 3" in failed.report
    assert failed.printed("stderr") == "last words\n"
    assert kernel.run("1 + 1").result == "2"


def test_input(kernel):
    ask = """println!("EVCXR_INPUT_REQUEST_PASSWORD:Who"); let mut name = String::new();
             std::io::stdin().read_line(&mut name)?; println!("hello {}", name.trim());"""
    cell = kernel.begin(ask, allow_stdin=True)
    assert kernel.client.get_stdin_msg(timeout=600)["content"] == {
        "prompt": "Who",
        "password": True,
    }
    kernel.client.input("you")
    assert kernel.finish(cell).printed() == "hello you\n"
    refused = kernel.fail(ask, allow_stdin=False)
    assert "asked for input" in refused.report
    assert refused.printed() == ""


def test_silence_and_expressions(kernel):
    count = kernel.run("let base = 20;").reply["execution_count"]
    done = kernel.run(
        'println!("hidden");', silent=True, user_expressions={"a": "base + 1", "b": "nope"}
    )
    assert [message["msg_type"] for message in done.messages] == ["status", "status"]
    assert done.reply["execution_count"] == count
    assert done.reply["user_expressions"]["a"]["data"] == {"text/plain": "21"}
    assert done.reply["user_expressions"]["b"]["status"] == "error"


def test_completion_and_inspection_count_characters(kernel):
    # evcxr drops the comments above a cell's first line of code.
    kernel.run("fn first() {}\n/// Says hello.\nfn greeting() {}")
    code = '"😀é"; greet; 1'
    reply = kernel.reply(kernel.client.complete(code, 11))
    assert (reply["matches"], reply["cursor_start"], reply["cursor_end"]) == (["greeting()"], 6, 11)
    assert (
        "Says hello"
        in kernel.reply(kernel.client.inspect('"é"; greeting()', 7))["data"]["text/plain"]
    )
    assert kernel.reply(kernel.client.complete(":kale gr"))["matches"] == [":kale graph"]


def test_comms(kernel):
    def send(kind, **content):
        message = kernel.client.session.msg(kind, {"data": {}, **content})
        kernel.client.shell_channel.send(message)
        return kernel.follow(Execution(message["header"]["msg_id"]))

    assert (
        send("comm_open", comm_id="a", target_name="unknown").of("comm_close")[0]["comm_id"] == "a"
    )
    assert send("comm_open", comm_id="b", target_name="kale-rs.jobs").of("comm_msg")[0]["data"] == {
        "jobs": []
    }
    assert kernel.reply(kernel.client.comm_info())["comms"] == {
        "b": {"target_name": "kale-rs.jobs"}
    }
    send("comm_close", comm_id="b")
    assert kernel.reply(kernel.client.comm_info())["comms"] == {}


def test_an_interrupt_ends_a_cell_with_what_it_has_started(kernel):
    kernel.run("fn survives() -> u8 { 5 }")
    cell = kernel.begin(START_CHILD + "loop {}")
    kernel.interrupt(kernel.follow(cell, until=Execution.printed))
    assert "variables are lost" in cell.report
    wait_until(lambda: not is_alive(int(cell.printed())))
    assert kernel.run("survives()").result == "5"


def test_shell_lines_stream_fail_and_are_interrupted(kernel):
    assert "exit status: 2" in kernel.fail('!exit 2\nprintln!("not run");').report
    cell = kernel.follow(kernel.begin("!echo $$; sleep 999"), until=Execution.printed)
    kernel.interrupt(cell)
    assert not is_alive(int(cell.printed()))


def test_kale_commands_find_the_notebook(kernel):
    assert ":kale graph" in kernel.run(":kale help").printed()
    assert "cannot tell which notebook" in kernel.fail(":kale check").report
    steps = [(["step:make"], "let x = 2;"), (["step:show"], 'println!("{}", x * 21);')]
    commands = [(["skip"], ":kale check"), (["skip"], ":kale graph")]
    save(kernel.folder / "my notebook.ipynb", *steps, *commands)
    save(kernel.folder / "other.ipynb", ([], "let y = z;"))
    assert "show" in kernel.run(":kale check").printed()
    assert "make" in kernel.run(":kale graph").shown("image/svg+xml")[0]
    assert "`z`" in kernel.fail(":kale check other.ipynb").printed()
    assert "show | 42" in kernel.run(":kale run 'my notebook.ipynb'").printed()
    kernel.run(":kale compile 'my notebook.ipynb' -o out\n:kale jobs")
    assert (kernel.folder / "out/pipeline.yaml").exists()
    assert "there is no `:kale grph`" in kernel.fail(":kale grph").report
    assert "one of local, kubernetes" in kernel.fail(":kale workers moon").report


def test_an_interrupt_ends_a_build_and_keeps_the_variables(kernel):
    crate = slow_crate(kernel.folder / "slow")
    kernel.run("let precious = 1u8;")
    cell = kernel.begin(":dep ./slow\nslow::ANSWER + precious")
    kernel.follow(cell, until=lambda it: any("compiling slow" in text for text in it.shown()))
    wait_until(lambda: (crate / "pid").exists() and (crate / "pid").read_text())
    kernel.interrupt(cell)
    wait_until(lambda: not is_alive(int((crate / "pid").read_text())))
    (crate / "go").touch()
    assert kernel.run(":dep ./slow\nslow::ANSWER + precious").result == "43"
    (crate / "src/lib.rs").write_text("pub const ANSWER: u8 = 1;")
    assert kernel.run("slow::ANSWER").result == "1"


def test_a_second_kernel_is_on_its_own_and_leaves_nothing_behind(kernel, tmp_path):
    whereabouts = 'println!("{} {}", std::process::id(), std::env::var("KALE_KERNEL_FOLDER")?);'
    busy = kernel.begin(f"let mine = 1; {wait_for('done')}")
    with Kernel(tmp_path) as other:
        pid, folder = other.run(f"let mine = 2; {whereabouts}").printed().split()
        (kernel.folder / "done").touch()
        assert kernel.finish(busy).reply["status"] == "ok"
        assert (kernel.run("mine").result, other.run("mine").result) == ("1", "2")
    wait_until(lambda: not is_alive(pid) and not Path(folder).exists())


@full_only
def test_a_restart_forgets_all_and_a_killed_kernel_takes_its_cell_along(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.run("let old = 1;")
        kernel.restart()
        assert kernel.fail("old").reply["execution_count"] == 1
        cell = kernel.follow(
            kernel.begin('println!("{}", std::process::id()); loop {}'), until=Execution.printed
        )
        os.kill(kernel.manager.provisioner.pid, signal.SIGKILL)
        wait_until(lambda: not is_alive(int(cell.printed())))


@full_only
def test_a_build_that_began_with_the_kernel_shows_under_the_first_cell(tmp_path):
    lower = slow_crate(tmp_path / "lower")
    upper = slow_crate(tmp_path / "upper", '[build-dependencies]\nlower = { path = "../lower" }')
    (upper / "go").touch()
    (tmp_path / "evcxr.toml").write_text(f'[dependencies]\nupper = {{ path = "{upper}" }}')
    with Kernel(tmp_path) as kernel:
        wait_until((lower / "pid").exists)
        cell = kernel.follow(kernel.begin("upper::ANSWER"), until=lambda it: it.of("execute_input"))
        (lower / "go").touch()
        assert kernel.finish(cell).result == "42"
    assert "Building dependencies" in cell.of("display_data")[0]["data"]["text/plain"]


@full_only
def test_a_detached_run_outlives_the_kernel(tmp_path):
    save(tmp_path / "long.ipynb", ([], wait_for("go") + 'std::fs::write("done", "")?;'))
    with Kernel(tmp_path) as kernel:
        kernel.run(":kale run --detach")
    (tmp_path / "go").touch()
    wait_until((tmp_path / "done").exists)
