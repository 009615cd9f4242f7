"""Cells that are edited and run again. The tests share a kernel, and so use distinct names."""

import json

import pytest
from driver import Kernel, full_only


@pytest.fixture(params=["with ids", pytest.param("without ids", marks=full_only)])
def cell(request, kernel):
    """The options that name a cell as JupyterLab does, or as jupyter_client does not."""
    kernel.run(":clear")
    return lambda name: {"cell": name} if request.param == "with ids" else {}


def number(execution):
    return execution.reply["execution_count"]


def warnings(execution):
    return [line for line in execution.printed("stderr").splitlines() if "warning" in line]


def test_a_cell_with_only_impls_runs_again_and_can_be_edited(kernel, cell):
    kernel.run("struct Dog; let dog = Dog;", **cell("type"))
    impls = """/// Speaks.
impl Dog { fn age(&self) -> u8 { 1 } } impl std::fmt::Display for Dog {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result { write!(f, "woof") } }"""
    kernel.run(impls, **cell("impls"))
    assert warnings(kernel.run(impls, **cell("impls"))) == []
    edited = impls.replace("u8 { 1 }", "f32 { 2.5 }").replace("std::fmt::D", "core::fmt::D")
    assert warnings(kernel.run(edited.replace("woof", "wuff"), **cell("impls"))) == []
    assert kernel.run('let age = dog.age(); format!("{dog} {age}")').result == '"wuff 2.5"'


def test_a_struct_changes_under_its_users_and_the_cells_are_named(kernel, cell):
    kernel.run("struct P { x: i32 } fn apart() -> u8 { 7 }", **cell("type"))
    user = kernel.run("fn area(p: &P) -> i32 { p.x }", **cell("user"))
    caller = kernel.run("fn twice(p: &P) -> i32 { 2 * area(p) }", **cell("caller"))
    maker = kernel.run("let p = P { x: 3 }; let kept = 1;", **cell("maker"))
    edit = kernel.run("struct P { w: i32 } fn apart() -> u8 { 7 }", **cell("type"))
    named = [(user, "`fn area`"), (caller, "`fn twice`"), (maker, "the variable `p`")]
    assert len(warnings(edit)) == 3, warnings(edit)
    for line, (execution, what) in zip(warnings(edit), named, strict=True):
        assert line.startswith(f"warning: cell {number(execution)} must run again: {what}")
    assert "no field `x`" in warnings(edit)[0]
    assert f"note: cell {number(user)} must run again" in kernel.fail("area(&P { w: 1 })").report
    again = kernel.run("fn area(p: &P) -> i32 { p.w } area(&P { w: 4 }) + kept", **cell("user"))
    assert (again.result, warnings(again)) == ("5", [])


@full_only
def test_the_user_may_run_before_the_signature_that_it_needs(kernel, cell):
    kernel.run("fn scale(x: i32) -> i32 { x }", **cell("callee"))
    user = kernel.run("fn apply() -> i32 { scale(2) }", **cell("user"))
    edited = "fn apply() -> i32 { scale(2, 5) }"
    early = kernel.fail(edited, **cell("user"))
    edit = kernel.run("fn scale(x: i32, by: i32) -> i32 { x * by }", **cell("callee"))
    # The front end shows the failed execution's number beside the cell.
    assert f"cell {number(early if cell('user') else user)} must run again" in warnings(edit)[0]
    assert "takes 2 arguments but 1 argument" in kernel.fail("scale(2)").report
    assert kernel.run(edited + " apply()", **cell("user")).result == "10"


@full_only
def test_enums_traits_generics_and_macros_change_under_their_users(kernel, cell):
    for index, (old, user, new, label) in enumerate(
        [
            ("enum E { A }", "fn e(e: E) { match e { E::A => {} } }", "enum E { A, B }", "fn e"),
            ("trait T {}", "impl T for u8 {}", "trait T { fn t(); }", "impl T for u8"),
            ("struct G;", "let g = vec![G];", "struct G<X>(X);", "g"),
            ("#[derive(Debug)] struct I;", "#[derive(Debug)] struct O(I);", "struct I;", "struct O"),
            (
                "macro_rules! m { () => { 1 } }",
                "fn uses() -> u8 { m!() }",
                "macro_rules! m { () => { () } }",
                "fn uses",
            ),
        ]
    ):
        kernel.run(old, **cell(f"old {index}"))
        used = kernel.run(user, **cell(f"user {index}"))
        (line,) = warnings(kernel.run(new, **cell(f"old {index}")))
        assert f"cell {number(used)} must run again" in line and f"`{label}`" in line


@full_only
def test_an_edit_that_fails_changes_nothing(kernel, cell):
    kernel.run("struct Q(u8);", **cell("type"))
    kernel.run("fn get(q: &Q) -> u8 { q.0 } let q = Q(4);", **cell("user"))
    failed = kernel.fail("struct Q<T> { t: T } get(&Q { t: 1 }); nope();", **cell("type"))
    assert "`fn get` is undefined, because it no longer compiles" in failed.report
    assert kernel.run("get(&q)").result == "4"
    kernel.run("#[derive(Clone)] struct C;", **cell("derived"))
    assert "E0119" in kernel.fail("impl Clone for C { fn clone(&self) -> C { C } }").report
    kernel.run("C.clone();")


def test_what_an_edit_removes_is_gone(kernel):
    kernel.run(":clear")
    everything = """use std::collections::{BTreeMap, hash_map::*}; use std::fmt::Write as _;
        struct Old; impl Old { fn f() {} } macro_rules! gone { () => {} } fn r#try() {}"""
    kernel.run(everything, cell="all")
    kernel.run("let old = Old; let map = BTreeMap::from([(1, 2)]);", cell="values")
    assert "the variable `old`" in warnings(kernel.run("// Nothing is left.", cell="all"))[0]
    uses = ["BTreeMap::new()", "HashMap::new()", "Old::f()", "gone!()", "r#try()", "old"]
    report = kernel.fail("".join(f"{it};" for it in uses)).report
    assert report.count("error") == len(uses), report
    assert "write_str" in kernel.fail('String::new().write_str("");').report
    assert kernel.run("let size = map.len(); (size, map[&1])").result == "(1, 2)"


@full_only
def test_removed_items_return_and_shared_imports_stay(kernel):
    imports = "use std::collections::*; use std::rc::Rc;"
    kernel.run(":clear\n" + imports, cell="first")
    kernel.run("use std::rc::Rc;", cell="second")
    kernel.run("", cell="first")
    assert "HashSet" in kernel.fail("Rc::new(HashSet::from([1]))").reply["evalue"]
    kernel.run(imports, cell="first")
    assert kernel.run("Rc::new(HashSet::from([1]))").result == "{1}"


@full_only
def test_without_ids_cells_add_up_unless_the_saved_notebook_identifies_them(tmp_path):
    def saved(source):
        cells = [{"cell_type": "code", "id": "a", "metadata": {}, "source": source}]
        (tmp_path / "nb.ipynb").write_text(json.dumps({"nbformat": 4, "cells": cells}))
        return source

    with Kernel(tmp_path) as kernel:
        kernel.run("struct S; fn a() {} fn b() {}")
        for code in ["fn a() {}", "impl S { fn c() {} }", "impl S { fn d() {} }"]:
            kernel.run(code)
        kernel.run("a(); b(); S::c(); S::d();")
        kernel.run(saved("fn before() {}"))
        kernel.run(saved("fn after() {}"))
        assert "`before`" in kernel.fail("after(); before();").reply["evalue"]


@full_only
def test_old_code_is_never_used_silently(kernel):
    kernel.run(":clear\ntrait Name { fn name(&self) -> u8 { 0 } } struct N(u8);", cell="types")
    kernel.run("impl Name for N {}", cell="trait")
    own = kernel.run("impl N { fn name(&self) -> u8 { self.0 } }", cell="own")
    boxed = kernel.run("let boxed: Box<dyn Name> = Box::new(N(1));", cell="boxed")
    (line,) = warnings(kernel.run("impl Name for N { fn name(&self) -> u8 { 9 } }", cell="trait"))
    assert f"cell {number(boxed)} must run again: the variable `boxed` may still run" in line
    kernel.run("trait Name { fn name(&self) -> u8 { 0 } } struct N(i8);", cell="types")
    # The trait's method now stands in for the type's own.
    (line,) = warnings(kernel.run("N(1).name()"))
    assert f"cell {number(own)} must run again: `impl N`" in line
    kernel.run("impl N { fn name(&self) {} }", cell="own")
    (line,) = warnings(kernel.run("impl N { fn name(&self) -> u8 { 1 } }", cell="copy"))
    assert "a pipeline accepts only one" in line


@full_only
def test_every_item_sees_a_macro_and_errors_keep_their_place(kernel):
    kernel.run("macro_rules! one { () => { 1 } }")
    kernel.run("".join(f"fn f{n}() -> u8 {{ one!() }}" for n in range(30)))
    failed = kernel.fail('struct Z; impl Z {} impl Z { fn z() -> u8 { "" } }')
    assert f"cell {number(failed)}:1:45" in failed.report
    kernel.run("#![allow(unused)]\nimpl From<Y> for u8 { fn from(_: Y) -> u8 { 1 } } struct Y;")


def test_a_final_expression_without_debug_is_explained(kernel):
    failed = kernel.fail("struct Plain;\nvec![Plain]")
    assert "final expression cannot be shown: `Plain` doesn't implement `Debug`" in failed.report
    assert f"cell {number(failed)}:2:1" in failed.report
    assert "evcxr" not in failed.report


@full_only
def test_an_error_in_showing_a_result_is_not_blamed_on_another_cell(kernel):
    kernel.run("struct Mute; let mute = Mute;")
    for code in [":types\n&mute", ":fmt {}\n&mute", "|| 1"]:
        report = kernel.fail(code).report
        assert "final expression cannot be shown" in report
        assert "lib.rs" not in report and "evcxr" not in report and "undefined" not in report
