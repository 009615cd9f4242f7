"""A notebook's runs: their list, comparison and outputs, and sweeps."""

import json
import re
import zipfile

from lab_page import BUILD
from lab_server import REPOSITORY, full, ipynb, write
from playwright.sync_api import expect

FIT = """let mut weights = vec![];
for step in 0..=40 {
    let loss = 1.0 / (1.0 + rate * step as f64);
    kale::log_curve("loss", step, loss);
    if step % 10 == 0 {
        kale::log_curve("validation_loss", step, loss + 0.1);
        kale::log_curve("accuracy", step, 1.0 - loss);
    }
    while step == 20 && hold && !std::path::Path::new("go").exists() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    weights = vec![rate, loss];
}"""
SAVE = """let loss = weights[1];
std::fs::create_dir_all("shards")?;
for shard in 0..6 {
    std::fs::write(format!("shards/{shard}"), rate.to_string())?;
}
std::fs::write("notes é.txt", format!("rate {rate}"))?;"""
# The tests share these cells, so that they are built once.
NOTEBOOK = ipynb(
    ("pipeline-parameters", "let rate: f64 = 0.1;\nlet hold = false;"),
    ("step:fit output:weights", FIT),
    ("step:save", SAVE),
    ("pipeline-metrics", "loss"),
)


def test_runs_from_anywhere_are_followed_compared_and_downloaded(lab):
    lab.open("history/fit.ipynb", NOTEBOOK)
    lab.button("Runs").click()
    expect(lab.runs).to_contain_text("This notebook has not been run yet")
    lab.shoot("runs-empty")
    detached = lab.server.kale("run", "history/fit.ipynb", "-p", "hold=true", "--detach")
    assert detached.returncode == 0, detached.stderr
    try:
        lab.expect_curve("loss", "^step 20: loss 0.33333, validation 0.43333$")
        expect(lab.outcome.get_by_role("status")).to_have_text("Running")
        expect(lab.outcome.get_by_role("listitem").first).to_have_text("rate 0.1")
        expect(lab.runs.get_by_role("slider")).to_have_count(2)
        lab.shoot("from-a-terminal")
    finally:
        write(lab.path.with_name("go"), "")
    lab.expect_outcome("Succeeded")
    chart = lab.expect_curve("loss", "^step 40: loss 0.2,")
    for key in ("Home", "ArrowRight"):
        chart.press(key)
    lab.expect_curve("loss", "^step 1: loss 0.90909,")
    lab.outcome.get_by_label("Which curve").select_option("accuracy")
    lab.outcome.get_by_label("Which curve").focus()
    lab.expect_curve("accuracy", "^step 40: accuracy 0.8$")

    lab.panel.get_by_role("textbox", name="rate").fill("0.6")
    lab.button("Run").click()
    expect(lab.outcome.locator("dd")).to_have_text("0.04", **BUILD)
    given = lab.outcome.get_by_role("list", name="Parameters of the run").get_by_role("listitem")
    expect(given).to_have_text(["rate 0.6", "hold false"])
    name, file = lab.download("weights")
    assert (name, json.loads(file.read_text())) == ("weights.json", [0.6, 0.04])
    name, file = lab.download("shards/")
    with zipfile.ZipFile(file) as shards:
        assert (name, shards.namelist(), shards.read("5")) == ("shards.zip", [*"012345"], b"0.6")

    lab.button("Compare runs").click()
    table = lab.runs.get_by_role("table", name="Runs")
    expect(lab.column(table, "rate")).to_have_text(["0.6", "0.1"])
    expect(lab.column(table, "loss")).to_have_text(["0.04", "0.2"])
    overlaid = lab.runs.locator("[data-curve=loss]")
    expect(overlaid.locator(".kale-Line")).to_have_count(4)
    values = re.compile("rate=0.6 hold=false 0.04, .*rate=0.1 hold=true 0.2, ")
    expect(overlaid.get_by_role("slider")).to_have_attribute("aria-valuetext", values)
    details = lab.runs.get_by_role("table", name="Details")
    expect(details.locator("mark")).to_have_text(["0.6", "0.1", "false", "true"])
    lab.shoot("comparison")
    # The later run has overwritten this file.
    name, file = lab.download("notes é.txt", details.get_by_role("list", name="Outputs").last)
    assert (name, file.read_text()) == ("notes é.txt", "rate 0.1")
    lab.runs.get_by_label("Logarithmic").check()
    with lab.narrowed(500):
        assert lab.runs.evaluate("it => it.scrollWidth <= it.clientWidth")
        lab.shoot("comparison-500")
    details.get_by_role("button", name="Use these parameters").click()
    expect(lab.panel.get_by_role("checkbox", name="hold")).to_be_checked()
    table.get_by_role("checkbox").first.uncheck()
    expect(overlaid.locator(".kale-Line")).to_have_count(2)


def test_a_sweep_is_started_and_shown_as_a_table(lab):
    lab.open("sweep/fit.ipynb", NOTEBOOK)
    # A swept parameter's own value is not sent.
    lab.panel.get_by_role("textbox", name="rate").fill("9")
    lab.start_sweep(rate="0.1,0.6,0.225")
    lab.expect_outcome("Succeeded")
    trials = lab.outcome.get_by_role("table", name="Trials")
    expect(lab.column(trials, "loss")).to_have_text(["0.04", "0.1", "0.2"])
    expect(lab.outcome).to_contain_text("3 of 3 trials succeeded")
    lab.shoot("swept")
    trials.get_by_role("button", name="rate").click()
    expect(lab.column(trials, "rate")).to_have_text(["0.1", "0.225", "0.6"])
    lab.button("Compare trials").click()
    expect(lab.runs.locator("[data-curve=accuracy] .kale-Line")).to_have_count(3)
    lab.shoot("sweep-compared")

    lab.panel.get_by_label("Values of rate").fill("log(1e-4, 1e-1)")
    lab.panel.get_by_label("Best trial").select_option("Highest loss")
    lab.panel.get_by_label("Number of trials").fill("7")
    with lab.without(r"run\b"), lab.page.expect_request(re.compile(r"/kale-rs/run\b")) as asked:
        lab.button("Run sweep").click()
        lab.expect_outcome("Not started")
    sent = {"axes": {"rate": "log(1e-4, 1e-1)"}, "trials": "7", "metric": "loss", "ascending": False}
    assert sent.items() <= asked.value.post_data_json.items()


@full
def test_a_sweep_survives_a_reload_and_can_be_cancelled_and_resumed(lab):
    lab.open("held-sweep/fit.ipynb", NOTEBOOK)
    lab.start_sweep(hold="false,false")
    lab.expect_outcome("Not started")
    expect(lab.outcome).to_contain_text("with each value once")
    lab.panel.get_by_label("Values of hold").fill("false,true")
    lab.button("Run sweep").click()
    trials = lab.outcome.get_by_role("table", name="Trials")
    expect(trials.get_by_role("img", name="succeeded")).to_be_visible(**BUILD)
    lab.reload()
    expect(trials.get_by_role("img", name="running")).to_be_visible()
    expect(lab.outcome).to_contain_text("1 of 2 trials succeeded")
    lab.shoot("sweeping")
    lab.button("Cancel").click()
    lab.expect_outcome("Cancelled")
    expect(trials.get_by_role("img", name="cancelled")).to_be_visible()
    write(lab.path.with_name("go"), "")
    lab.button("Resume").click()
    lab.expect_outcome("Succeeded")
    expect(trials.get_by_role("img", name="succeeded")).to_have_count(2)

    lab.close_all()
    lab.open("held-sweep/fit.ipynb", lab.path.read_text())
    expect(lab.column(trials, "hold")).to_have_count(2)
    lab.shoot("trial-found")


@full
def test_many_runs_and_odd_numbers_stay_readable(lab):
    record = json.loads((REPOSITORY / "tests/support/failed_run.json").read_text())
    record.update(notebook="many.ipynb", engine="local", remote=None)
    curves = {
        "loss": lambda run, step: None if step == 5000 else 1 / (1 + step * (run % 9 + 1) / 500),
        "huge": lambda run, step: 1e12 * step - run * 1e15,
        "flat": lambda run, step: 1e-7,
        "diverged": lambda run, step: None,
    }
    for run in range(130):
        record.update(started=f"2026-01-01T{10 + run // 60}:{run % 60:02}:00Z", ended=None)
        record["parameters"] = {"rate": str(run / 100), "note": "<b>long</b> " * 30}
        folder = lab.server.root / f"many/.kale/runs/20260101-100000-{run:04x}"
        write(folder / "run.json", json.dumps(record))
        shown = [
            {"job": None, "name": name, "points": [[it, value(run, it), it] for it in range(10_000)]}
            for name, value in curves.items()
            if run >= 122
        ]
        output = {"cell": 1, "mime": "application/vnd.kale.curves+json", "data": json.dumps(shown)}
        event = {"event": "displayed", "step": "train", "output": output}
        write(folder / "events.jsonl", json.dumps(event) + "\n")
    lab.open("many/many.ipynb", NOTEBOOK)
    lab.button("Runs").click()
    boxes = lab.runs.get_by_role("table", name="Runs").get_by_role("checkbox")
    expect(boxes).to_have_count(100)
    lab.runs.get_by_role("button", name="Show older runs").click()
    expect(boxes).to_have_count(130)
    for at in range(8):
        boxes.nth(at).check()
    expect(boxes.nth(8)).to_be_disabled()
    expect(lab.runs.locator(".kale-Line")).to_have_count(8 * len(curves))
    assert "NaN" not in lab.runs.inner_html()
    expect(lab.runs.locator("td b")).to_have_count(0)
    lab.shoot("many-runs")
