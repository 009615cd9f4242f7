"""Tagging cells, and the graph and diagnostics that follow."""

import re

from lab_server import ipynb
from playwright.sync_api import expect


def test_the_editor_writes_kales_tags_and_a_rename_reaches_every_cell(lab):
    cells = [
        ("block:Load other-tool", "let data = vec![1, 2];"),
        ("step:note prev:load", 'println!("hello");'),
        ("step:load", "let more = 3;"),
        ("step:train label:team:a", "let model = data.len() + more;"),
        ("", "let unused = 1;"),
        ("skip", "model"),
    ]
    lab.open("editor.ipynb", ipynb(*cells))
    lab.expect_graph(["load", "note", "train"], ["load note", "load train"])
    expect(lab.cell(1).locator(".kale-Fact")).to_have_text("outputs data, more")
    expect(lab.chip(5)).to_have_text("↳ train")

    lab.chip(4).click()
    editor = lab.cell(4).get_by_role("group", name="Pipeline tags")
    expect(editor.get_by_label("load")).to_be_disabled()
    editor.get_by_label("note").check()
    fields = {"GPUs": "2", "CPU limit": "4", "Memory limit": "8G!", "Image": "debian:12"}
    for label, value in {**fields, "Retries": "3", "Time-out (s)": "60"}.items():
        editor.get_by_label(label).fill(value)
    expect(lab.cell(4).locator(".kale-Problem").first).to_contain_text("limit:memory:8G!")
    editor.get_by_label("Memory limit").fill("8Gi")
    editor.get_by_label("GPU maker").select_option("AMD")
    editor.get_by_label("Cache").select_option("Off")
    # Switching to another cell type and back loses no setting.
    editor.get_by_label("Cell type").select_option("Imports")
    editor.get_by_label("Cell type").select_option("Step")
    lab.expect_graph(["load", "note", "train"], ["load note", "load train", "note train"])
    lab.shoot("editor")

    lab.chip(1).click()
    name = lab.cell(1).get_by_label("Step name")
    name.fill("2 fast")
    name.press("Enter")
    expect(name).to_have_attribute("aria-invalid", "true")
    lab.shoot("bad-name")
    name.fill("Read data")
    name.press("Enter")
    expect(lab.node("read_data")).to_be_visible()
    tags = lab.saved_tags()
    assert tags[:3] == [
        ["step:read_data", "other-tool"],
        ["step:note", "prev:read_data"],
        ["step:read_data"],
    ]
    assert sorted(tags[3]) == [
        *("cache:disabled", "image:debian:12", "label:team:a", "limit:amd.com/gpu:2"),
        *("limit:cpu:4", "limit:memory:8Gi", "prev:note", "retry:3", "step:train", "timeout:60"),
    ]


def test_the_graph_and_the_diagnostics_follow_unsaved_edits(lab):
    text = ipynb(("step:a", "let first = 1;"), ("step:b", "let second = 2;"), ("stpe:c", "3"))
    lab.open("edits.ipynb", text)
    lab.expect_graph(["a", "b"], [])
    expect(lab.cell(3).locator(".kale-Problem")).to_contain_text("did you mean step:c?")

    lab.write_cell(2, 'let _ = "é😀"; let second = frist + 1;')
    expect(lab.cell(2).locator(".kale-Problem")).to_contain_text("did you mean first?")
    expect(lab.cell(2).locator(".kale-Underline")).to_have_text("frist")
    lab.expect_step("b", "error")
    lab.shoot("diagnostics")

    lab.write_cell(2, "let second = first + 1;")
    lab.expect_graph(["a", "b"], ["a b"])
    expect(lab.cell(2).locator(".kale-Problem, .kale-Underline")).to_have_count(0)
    lab.node("a").click()
    expect(lab.cell(1)).to_be_focused()
    assert lab.path.read_text() == text

    lab.command("notebook:move-cell-down")
    expect(lab.chip(2)).to_have_text("a")
    expect(lab.cell(1).locator(".kale-Problem")).to_contain_text("first")


def test_the_keyboard_is_enough(lab):
    lab.open("keys.ipynb", ipynb(("", "let x = 1;"), ("", "x + 1")))
    lab.expect_graph(["cell_1", "cell_2"], ["cell_1 cell_2"])
    keyboard = lab.page.keyboard
    lab.cell(1).focus()
    keyboard.press("t")
    expect(lab.cell(1).get_by_label("Cell type")).to_be_focused()
    # Outside the editor, these keys would move to another cell, add one and delete one.
    keyboard.press("ArrowDown")
    keyboard.press("Tab")
    keyboard.type("add")
    keyboard.press("Enter")
    expect(lab.cell(1)).to_be_focused()
    lab.expect_graph(["add"], [])

    keyboard.press("p")
    expect(lab.button("Run")).to_be_focused()
    for _ in range(3):
        keyboard.press("Tab")
    expect(lab.node("add")).to_be_focused()
    keyboard.press("Enter")
    expect(lab.cell(1)).to_be_focused()
    assert lab.saved_tags() == [["step:add"], []]


def test_a_node_leads_to_a_cell_that_has_never_been_in_sight(lab):
    cells = [(f"step:s{n}", f"let v{n} = v{max(n - 1, 0)} + v0;") for n in range(1, 45)]
    lab.open("long.ipynb", ipynb(("step:s0", "let v0 = 1;"), *cells))
    lab.node("s44").click()
    expect(lab.cell(45)).to_be_focused()
    # The cell must stay in view while the cells above it are resized.
    lab.page.wait_for_timeout(1000)
    expect(lab.chip(45)).to_be_in_viewport()
    expect(lab.cell(45)).to_have_class(re.compile("jp-mod-active"))
    lab.shoot("long")


def test_other_kernels_notebooks_are_left_alone(lab):
    asked = []
    lab.page.on("request", lambda request: asked.append(request.url))
    for kernel, language in [("other", "python"), ("rust", "rust")]:
        lab.close_all()
        lab.open(f"{kernel}.ipynb", ipynb(("step:a", "1"), kernel=kernel, language=language))
        expect(lab.panel).to_contain_text("No pipeline")
        expect(lab.notebook.locator("[class*=kale-]")).to_have_count(0)
    assert [url for url in asked if "/kale-rs/" in url] == []
    lab.shoot("other-kernel")
    lab.button("Use this Rust notebook").click()
    expect(lab.chip(1)).to_have_text("a")


def test_a_python_notebook_gets_the_panel_when_it_asks(lab):
    cells = ("step:a", "total = 1"), ("step:b", "print(totl)")
    lab.open("python.ipynb", ipynb(*cells, kernel="other", language="python"))
    lab.button("Use this Python notebook").click()
    expect(lab.chip(1)).to_have_text("a")
    expect(lab.panel).to_contain_text("nothing above defines")
