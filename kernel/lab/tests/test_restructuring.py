"""Tags after cells are split, pasted, merged and skipped, and the editor in a narrow notebook."""

from lab_server import ipynb
from playwright.sync_api import expect

CELLS = [
    ("step:load retry:2", "let a = 1;\nlet b = 2;"),
    ("step:train prev:load retry:1 mine", "let c = a + b;"),
    ("step:send prev:train", "let d = 4;"),
    ("pipeline-metrics", "c"),
]
TAGS = "() => [...jupyterapp.shell.currentWidget.model.cells].map(it => it.getMetadata('tags'))"
ACTIVATE = "at => { jupyterapp.shell.currentWidget.content.activeCellIndex = at }"
NARROWEST = "fields => Math.min(...fields.map(it => it.offsetWidth))"


def tags(lab):
    return [" ".join(sorted(own or [])) for own in lab.page.evaluate(TAGS)]


def at_cell(lab, number, *commands):
    lab.page.evaluate(ACTIVATE, number - 1)
    for command in commands:
        lab.command(command if ":" in command else f"notebook:{command}")


def field(lab, number, label):
    """Opens the cell's editor, unless it is open."""
    at_cell(lab, number, "kale-rs:edit-cell")
    return lab.cell(number).get_by_label(label)


def rename(lab, number, name):
    field(lab, number, "Step name").fill(name)
    lab.page.keyboard.press("Enter")


def test_a_merge_of_cells_that_are_not_adjacent_keeps_all_tags(lab):
    cells = [CELLS[0], ("", "let more = 1;"), ("step:other", "1"), ("step:b timeout:9 mine", "2")]
    lab.open("apart.ipynb", ipynb(*cells, ("step:last prev:b", "3")))
    expect(lab.node("last")).to_be_visible()
    select = """at => {
        const notebook = jupyterapp.shell.currentWidget.content;
        notebook.select(notebook.widgets[at]);
    }"""
    original = tags(lab)
    merged = "mine retry:2 step:load timeout:9"
    # The merged cell takes the active cell's place, and the untagged cell stays in its step.
    for active, other, expected in [
        (1, 4, [merged, "", "step:other", "prev:load step:last"]),
        (4, 1, ["step:load", "step:other", merged, "prev:load step:last"]),
    ]:
        at_cell(lab, active)
        lab.page.evaluate(select, other - 1)
        lab.command("notebook:merge-cells")
        assert tags(lab) == expected
        lab.command("notebook:undo-cell-action")
        assert tags(lab) == original


def test_edits_keep_the_tags_right_and_the_editor_wraps(lab):
    lab.open("restructured.ipynb", ipynb(*CELLS))
    lab.expect_graph(["load", "train", "send"], ["load train", "train send"])
    original = tags(lab)

    lab.cell(1).locator(".cm-line").last.click()
    lab.page.keyboard.press("Home")
    lab.command("notebook:split-cell-at-cursor")
    field(lab, 2, "Retries").fill("3")
    assert tags(lab)[:2] == ["retry:3 step:load"] * 2
    halves = tags(lab)
    rename(lab, 2, "more")
    train = "mine prev:load prev:more retry:1 step:train"
    assert tags(lab)[:3] == ["retry:3 step:load", "retry:3 step:more", train]
    lab.page.keyboard.press("z")
    assert tags(lab) == halves
    lab.page.keyboard.press("Shift+Z")
    assert tags(lab)[1:3] == ["retry:3 step:more", train]

    # The lower cell is the active one here, and the upper cell in the next merge.
    at_cell(lab, 2, "merge-cell-above")
    merged = ["retry:3 step:load", *original[1:]]
    assert tags(lab) == merged
    at_cell(lab, 1, "merge-cell-below")
    assert tags(lab)[:2] == ["mine retry:1 retry:3 step:load", "prev:load step:send"]
    expect(lab.cell(1).locator(".kale-Problem")).to_contain_text("retry")
    lab.command("notebook:undo-cell-action")
    assert tags(lab) == merged
    at_cell(lab, 3, "merge-cell-below")
    expect(lab.page.get_by_text("not merged: their types are Step and Metrics")).to_be_visible()
    assert tags(lab) == merged

    at_cell(lab, 3, "copy-cell", "paste-cell-above")
    field(lab, 3, "Step name").fill("mail")
    lab.cell(3).get_by_text("Rename all 2 cells").click()
    lab.page.keyboard.press("Enter")
    assert tags(lab)[2:4] == ["prev:train step:mail", "prev:train step:send"]

    field(lab, 2, "Cell type").select_option("Skip")
    assert sorted(lab.saved_tags()[1]) == sorted(["skip", *original[1].split()])
    lab.close_all()
    lab.open("restructured.ipynb", lab.path.read_text())
    field(lab, 2, "Cell type").select_option("Step")
    assert tags(lab)[1] == original[1]

    field(lab, 2, "Step name").fill("2 fast")
    lab.cell(2).get_by_label("Image").focus()
    expect(lab.cell(2).locator(".kale-Hint")).to_contain_text("no digit first")
    lab.command("application:toggle-left-area")
    try:
        for width in (1024, 500):
            lab.page.set_viewport_size({"width": width, "height": 768})
            editor = lab.cell(2).get_by_role("group", name="Pipeline tags")
            if width == 500:
                lab.command("application:toggle-left-area")
                lab.command("application:toggle-right-area")
            lab.page.wait_for_function(
                "width => document.querySelector('#main').offsetWidth === width", arg=width
            )
            lab.shoot(f"editor-{width}")
            assert editor.locator(".kale-Input").evaluate_all(NARROWEST) >= 100
            assert editor.evaluate("it => it.scrollWidth <= it.clientWidth")
    finally:
        lab.page.set_viewport_size({"width": 1280, "height": 860})
    lab.cell(2).get_by_role("button", name="Done").click()
    expect(lab.page.get_by_text("The step is still named train")).to_be_visible()
    lab.command("apputils:dismiss-notification")
