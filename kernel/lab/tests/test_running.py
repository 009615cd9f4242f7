"""Running a pipeline from the panel."""

import json
import re

import pytest
from lab_page import BUILD
from lab_server import REPOSITORY, ipynb, write
from playwright.sync_api import expect

MARKUP = "<img src=x><b>bold</b>"
PARAMETERS = f'let count: u8 = 4;\nlet hold = false;\nlet note = "{MARKUP}";'
LOAD = 'let numbers: Vec<i32> = (1..=count as i32).collect();\nprintln!("{note}");'
SUM = """println!("adding");
while hold && !std::path::Path::new("go").exists() {
    std::thread::sleep(std::time::Duration::from_millis(50));
}
let sum: i32 = numbers.iter().sum();"""
PICK = "let wanted = 3;\nlet fourth = numbers[wanted];"
REPORT = "let ratio = fourth as f64 / sum as f64;"
# The tests share these cells, so that they are built once.
SOURCES = [PARAMETERS, LOAD, SUM, PICK, REPORT, "(ratio, sum)"]
TAGS = ["pipeline-parameters", "step:load", "step:add", "step:pick", "step:report"]
TAGGED = ipynb(*zip([*TAGS, "pipeline-metrics"], SOURCES, strict=True))
CHANGE_DURING_SAVE = """() => {
    const { context, model } = jupyterapp.shell.currentWidget;
    const change = () => model.setMetadata("changed", true);
    context.saveState.connect((_, state) => state === "started" && queueMicrotask(change));
}"""
DIAMOND = ["load add", "load pick", "add report", "pick report"]


def tag(lab, number, kind, name=None):
    lab.chip(number).click()
    lab.cell(number).get_by_label("Cell type").select_option(kind)
    if name:
        lab.cell(number).get_by_label("Step name").fill(name)
    lab.cell(number).get_by_role("button", name="Done").click()


def test_tag_click_succeed_then_break_a_cell_and_follow_the_error(lab):
    lab.open("first/sums.ipynb", ipynb(*(("", source) for source in SOURCES)))
    expect(lab.node("cell_2")).to_be_visible()
    tag(lab, 1, "Parameters")
    for number, name in enumerate(["load", "add", "pick", "report"], 2):
        tag(lab, number, "Step", name)
    tag(lab, 6, "Metrics")
    lab.expect_graph(["load", "add", "pick", "report"], DIAMOND)
    lab.panel.get_by_label("Name", exact=True).fill("my-sums")
    lab.panel.get_by_label("Experiment").fill("trials")
    count = lab.panel.get_by_role("textbox", name="count")
    count.fill("300")
    expect(count).to_have_attribute("aria-invalid", "true")
    count.fill("5")
    expect(count).to_have_attribute("aria-invalid", "false")
    lab.shoot("ready")

    lab.button("Run").click()
    lab.expect_outcome("Succeeded")
    lab.expect_step("report", "succeeded")
    expect(lab.outcome.locator("dl > div")).to_have_text(["ratio0.26667", "sum15"])
    names = {"pipeline_name": "my-sums", "experiment_name": "trials"}
    assert lab.saved()["metadata"]["kubeflow_notebook"] == names
    lab.panel.locator(".kale-Log summary").click()
    log = lab.panel.get_by_role("log")
    expect(log).to_contain_text(MARKUP)
    lab.shoot("succeeded")
    lab.button("Report").click()
    expect(lab.page.frame_locator(".kale-Report iframe").locator("h1")).to_contain_text("my-sums")
    lab.shoot("report")
    lab.node("add").click()
    expect(lab.cell(3)).to_be_focused()
    expect(log).to_have_text("adding")
    lab.panel.locator(".kale-Log summary").click(position={"x": 20, "y": 10})

    count.fill("2")
    # The notebook changes while it is being saved, as it does when a cell is printing.
    lab.page.evaluate(CHANGE_DURING_SAVE)
    lab.notebook.get_by_role("button", name="Run pipeline").click()
    lab.expect_outcome("Failed")
    lab.expect_step("pick", "failed")
    lab.expect_step("report", "skipped")
    lab.cell(1).click(position={"x": 30, "y": 40})
    lab.command("notebook:insert-cell-above")
    lab.outcome.get_by_role("button", name="cell 5, line 2").click()
    expect(lab.cell(5).locator(".cm-content")).to_be_focused()
    expect(lab.cell(5).locator(".kale-Problem")).to_contain_text("index out of bounds")
    lab.shoot("failed")

    lab.write_cell(5, 'let fourth: i32 = "four";')
    lab.page.keyboard.press("Control+Shift+Enter")
    expect(lab.outcome).to_contain_text("mismatched types", **BUILD)
    lab.expect_outcome("Not started")
    lab.node("load").click()
    lab.outcome.get_by_role("button", name="cell 5, line 1").click()
    expect(lab.page.locator(".jp-StatusBar-Widget, #jp-main-statusbar")).to_contain_text("Col 19")
    expect(lab.cell(5).locator(".kale-Problem")).to_contain_text("expected i32, found &str")
    expect(lab.button("Resume")).to_be_visible()
    lab.shoot("build-error")

    # The newest run is the one that panicked, on a line that has since been replaced.
    lab.close_all()
    lab.open("first/sums.ipynb", lab.path.read_text())
    expect(lab.outcome).to_contain_text("index out of bounds")
    expect(lab.outcome.get_by_role("button", name="cell 5", exact=True)).to_be_visible()
    expect(lab.cell(5).locator(".kale-Problem")).to_have_count(0)
    lab.write_cell(5, PICK)
    expect(lab.cell(5).locator(".kale-Problem")).to_contain_text("index out of bounds")


def test_elements_and_a_false_condition_are_tagged_and_shown(lab):
    square = 'let all: Vec<u32> = (1..4).map(|n| { println!("{n}"); n * n }).collect();'
    cells = [("step:square", square), ("step:tell", 'if all.is_empty() { println!("none"); }')]
    lab.open("lifted/squares.ipynb", ipynb(*cells))
    lab.chip(1).click()
    lab.cell(1).get_by_label("Runs", exact=True).select_option("foreach")
    lab.cell(1).get_by_label("Elements at once").fill("2")
    lab.cell(1).get_by_label("Variables to keep").fill("all")
    lab.shoot("foreach")
    lab.cell(1).get_by_role("button", name="Done").click()
    lab.chip(2).click()
    lab.cell(2).get_by_label("Runs", exact=True).select_option("when")
    expect(lab.node("square")).to_contain_text("foreach")
    expect(lab.node("tell")).to_contain_text("when")

    lab.button("Run").click()
    lab.expect_outcome("Succeeded")
    assert lab.saved_tags() == [["step:square", "foreach:2", "output:all"], ["step:tell", "when"]]
    expect(lab.node("square")).to_contain_text("3/3")
    lab.expect_step("tell", "skipped")
    expect(lab.cell(2).locator(".kale-Status")).to_contain_text("its condition is false")
    lab.node("square").click()
    lab.panel.locator(".kale-Log summary").click(position={"x": 20, "y": 10})
    expect(lab.panel.get_by_role("log")).to_contain_text("square[2]3")
    lab.shoot("elements")


def test_a_reload_finds_the_run_which_can_be_cancelled_and_resumed(lab):
    lab.open("second/held.ipynb", TAGGED)
    lab.panel.get_by_label("hold").check()
    lab.button("Run").dblclick()
    lab.wait_until_running("add")
    with lab.without("streams/.*/events", when=lambda body: body["seen"] > 0):
        lab.reload()
        lab.expect_outcome("Connection lost")
    lab.shoot("out-of-touch")
    lab.button("Follow again").click()
    expect(lab.outcome.get_by_role("status")).to_have_text("Running")
    lab.expect_step("add", "running")
    lab.expect_step("load", "succeeded")
    expect(lab.panel.get_by_role("checkbox", name="hold")).to_be_checked()
    lab.shoot("running")

    lab.button("Cancel").click()
    lab.expect_outcome("Cancelled")
    lab.expect_step("add", "cancelled")
    runs = json.loads(lab.server.kale("runs", "second", "--json").stdout)["runs"]
    assert [run["status"] for run in runs] == ["cancelled"]
    lab.shoot("cancelled")

    write(lab.path.with_name("go"), "")
    lab.button("Resume").click()
    lab.expect_outcome("Succeeded")
    lab.expect_step("load", "cached")
    lab.shoot("resumed")


def test_resume_uses_the_values_that_the_panel_shows(lab):
    lab.open("reset/reset.ipynb", TAGGED)
    lab.panel.get_by_label("hold").check()
    lab.button("Run").click()
    lab.wait_until_running("add")
    lab.button("Cancel").click()
    lab.expect_outcome("Cancelled")
    lab.panel.get_by_role("checkbox", name="hold").uncheck()
    lab.button("Resume").click()
    lab.expect_outcome("Succeeded")
    runs = json.loads(lab.server.kale("runs", "reset", "--json").stdout)["runs"]
    assert [run["parameters"]["hold"] for run in runs] == ["false", "true"]


def test_a_run_gets_the_given_values_even_if_no_check_has_answered(lab):
    remember = """([path, choices]) => localStorage.setItem(
        `kale-rs:1:${jupyterapp.serviceManager.serverSettings.baseUrl}:${path}`, choices)"""
    lab.page.evaluate(remember, ["unchecked.ipynb", '{"parameters": {"count": "5"}}'])
    with lab.without(r"(check|run\b)"):
        lab.open("unchecked.ipynb", TAGGED)
        expect(lab.panel).to_contain_text("the server extension is not loaded")
        lab.shoot("unchecked")
        with lab.page.expect_request(re.compile(r"/kale-rs/run\b")) as asked:
            lab.button("Run").click()
        assert asked.value.post_data_json["parameters"] == {"count": "5"}
        lab.expect_outcome("Not started")
    lab.button("Try again").click()
    expect(lab.panel.get_by_role("textbox", name="count")).to_have_value("5")


def test_a_failure_in_or_after_an_included_notebook_marks_the_right_cell(lab):
    inner = ipynb(("step:one", "let a = 1;"), ("step:two", 'drop(a);\nassert!(at != 1, "inner");'))
    write(lab.server.root / "included/shared/inner.ipynb", inner)
    cells = [("pipeline-parameters", "let at = 1;"), ("notebook:sub", "// Defines `a`.")]
    cells += [("step:end prev:sub", 'assert!(at != 2, "outer");'), ("step:x", "1"), ("step:y", "2")]
    outer = json.loads(ipynb(*cells))
    outer["cells"][1]["metadata"]["notebook_path"] = "shared/inner.ipynb"
    lab.open("included/outer.ipynb", json.dumps(outer))
    expect(lab.node("sub_two")).to_be_visible()
    inside = "failed at shared/inner.ipynb: cell 2:2:1"
    for at, cell, words, link in [(1, 2, inside, "cell 2"), (2, 3, "outer", "cell 3, line 1")]:
        lab.panel.get_by_role("textbox", name="at", exact=True).fill(str(at))
        lab.button("Run").click()
        for is_found in (False, True):
            if is_found:
                lab.close_all()
                lab.open("included/outer.ipynb", lab.path.read_text())
            expect(lab.cell(cell).locator(".kale-Problem")).to_contain_text(words, **BUILD)
            expect(lab.notebook.locator(".kale-Problem")).to_have_count(1)
            expect(lab.outcome.get_by_role("button", name=link, exact=True)).to_be_visible()
        lab.shoot(f"included-{at}")


def test_a_build_can_be_cancelled(lab):
    # This dependency's build never ends.
    crate = lab.server.root / "third/slow"
    write(crate / "Cargo.toml", '[package]\nname = "slow"\nedition = "2024"\n')
    write(crate / "src/lib.rs", "")
    write(crate / "build.rs", "fn main() { loop { std::thread::park() } }")
    lab.open("third/slow.ipynb", ipynb(("step:a", ':dep slow = { path = "slow" }\n1')))
    lab.button("Run").click()
    expect(lab.outcome).to_contain_text(re.compile("Building|Compiling|Waiting"))
    lab.shoot("building")
    lab.button("Cancel").click()
    lab.expect_outcome("Cancelled")
    expect(lab.button("Run")).to_be_visible()


@pytest.mark.parametrize("url", ["https://kubeflow.example/#/runs/details/1", "javascript:void 0"])
def test_a_recorded_run_is_found_with_its_link(lab, url):
    folder = f"fourth-{url[0]}"
    record = json.loads((REPOSITORY / "tests/support/failed_run.json").read_text())
    record.update(notebook="old.ipynb", engine="kfp", remote={"id": "1", "url": url})
    write(lab.server.root / folder / ".kale/runs" / record["id"] / "run.json", json.dumps(record))
    lab.open(f"{folder}/old.ipynb", TAGGED)
    lab.expect_outcome(record["status"].capitalize())
    link = lab.outcome.get_by_role("link", name="Open in Kubeflow Pipelines")
    if url.startswith("https"):
        expect(link).to_have_attribute("href", url)
        lab.shoot("found")
    else:
        expect(link).to_have_count(0)


def test_numbers_and_logs_are_whole_and_a_declined_save_changes_nothing(lab):
    record = json.loads((REPOSITORY / "tests/support/failed_run.json").read_text())
    steps = [{**record["steps"][0], "name": name, "task": name} for name in ("load", "add")]
    metrics = {"large": 123456.789, "small": 1.23456789e-7}
    record.update(notebook="loud.ipynb", engine="local", remote=None, steps=steps, metrics=metrics)
    # The later step prints more than the page and the server keep.
    lines = [("load", "early"), *(("add", f"line {n} {'.' * 800}") for n in range(3000))]
    events = [{"event": "printed", "step": step, "text": f"{text}\n"} for step, text in lines]
    folder = lab.server.root / "fifth/.kale/runs" / record["id"]
    write(folder / "run.json", json.dumps(record))
    write(folder / "events.jsonl", "".join(f"{json.dumps(event)}\n" for event in events))
    lab.open("fifth/loud.ipynb", TAGGED)
    expect(lab.outcome.locator("dd")).to_have_text(["123456.789", "1.2346e-7"])
    expect(lab.panel.locator(".kale-Log summary")).to_contain_text("line 2999")
    lab.node("load").click()
    lab.panel.locator(".kale-Log summary").click()
    expect(lab.panel.get_by_role("log")).to_have_text("early")

    write(lab.path, f"{TAGGED}\n")
    lab.button("Run").click()
    lab.page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    lab.expect_outcome("Failed")
    expect(lab.outcome).not_to_contain_text("Cancel")
