"""The output of `kale-rs report`, checked in a browser and with `nbformat`."""

import json
import os
import random
import re
import shutil
import subprocess
import time

import nbformat
import pytest
from lab_server import KALE, TIMEOUT, ipynb, write
from playwright.sync_api import expect

MARKUP = "<u id=escaped>text</u>"
# Without a sandbox, this HTML's script would change the table, and its style would change the page.
TABLE = (
    "<style>h1 { display: none }</style><table><tr><th>name<th>count<tr><td id=own>inert<td>2"
    "</table><script>own.textContent = 'ran'</script>"
)
PLOT = (
    "<svg xmlns='http://www.w3.org/2000/svg' width='300' height='80'>"
    "<path d='M0 70L100 20L200 50L300 10' fill='none' stroke='teal'/></svg>"
)
SHOW = """fn show(mime: &str, data: &str) {
    println!("EVCXR_BEGIN_CONTENT {mime}\\n{data}\\nEVCXR_END_CONTENT");
}"""
FIT = """let loss = 1.0 / 50.0;
for step in 1..=50 {
    kale::log_curve("loss", step, 1.0 / step as f64);
}
println!("{label}");"""
PARAMETERS = """let label = "plain";
let rate: f64 = 0.1;
let folds: u64 = 12;
let hang = false;"""
# This cell logs `loss` from step 0 again, in the same step as the cell above it.
REFIT = """for step in 0..=50u64 {
    kale::log_curve("loss", step, (-rate * step as f64).exp());
    kale::log_curve("tokens", 123_456_700 + step, 987_654_321.0 + step as f64);
    kale::log_curve("flops", step * 10_000_000, step as f64 * 1.7e7);
}
for percent in 0..=100 {
    print!("\\r{percent}% done");
}
println!();
while hang {
    std::thread::sleep(std::time::Duration::from_secs(1));
}
let error = (rate.log10() + 1.3).powi(2);"""
FOLDS = """let scores: Vec<f64> = (0..folds).map(|fold| {
    for step in 0..40 {
        kale::log_curve("fold_loss", step, 1.0 / (1.0 + step as f64 / (fold + 2) as f64));
    }
    fold as f64
}).collect();"""
# For each chart, the labels that leave the picture or touch another label.
BAD_LABELS = """charts => charts.flatMap(chart => {
    const frame = chart.getBoundingClientRect();
    const texts = [...chart.querySelectorAll("text")];
    return texts.filter(text => {
        const a = text.getBoundingClientRect();
        const meets = b => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
        const meetsAny = texts.some(other => other !== text && meets(other.getBoundingClientRect()));
        return meetsAny || a.left < frame.left || a.right > frame.right;
    }).map(text => text.textContent);
})"""
full = pytest.mark.skipif(not os.environ.get("KALE_TEST_FULL"), reason="only in `scripts/test full`")


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1100, "height": 800})
    page.set_default_timeout(180_000)
    yield page
    page.close()


def notebook_in(server, name):
    cells = [
        ("pipeline-parameters", PARAMETERS),
        ("functions", SHOW),
        ("step:fit", FIT),
        ("", REFIT),
        ("step:draw", f'show("text/html", "{TABLE}");\nshow("image/svg+xml", "{PLOT}");\nloss'),
        ("pipeline-metrics", "let _ = (loss, error);"),
        ("step:tune", 'for step in 0..20 { kale::log_curve("loss", step, 0.3); }'),
        ("step:folds foreach", FOLDS),
        ("step:broken", 'let is_plain = label == "plain";\nassert!(is_plain, "{label}");'),
    ]
    notebook = json.loads(ipynb(*cells))
    prose = {"cell_type": "markdown", "id": "m", "metadata": {}, "source": f"# Fit\n\n{MARKUP}"}
    notebook["cells"].insert(0, prose)
    return write(server.root / name / "fit.ipynb", json.dumps(notebook))


def report(server, path, *words, name="report.html"):
    """Writes the report beside the notebook at `path`."""
    file = path.with_name(name)
    done = server.kale("report", *words, "--in", str(path.parent), "-o", str(file))
    assert done.returncode == 0, done.stderr
    return file


def shoot(page, name):
    if shots := os.environ.get("KALE_TEST_SCREENSHOTS"):
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=f"{shots}/{name}-{scheme}.png", full_page=True)


def chart(page, title):
    return page.locator("figure").filter(has=page.locator(f"figcaption:text-is('{title}')"))


def curves(figure):
    """The label of each line of a chart. Checks that no stroke leads back to an earlier step."""
    for path in figure.locator(".curve path:first-of-type").evaluate_all(
        "paths => paths.map(path => path.getAttribute('d'))"
    ):
        across = [float(x) for x in re.findall(r"[ML](\S+) ", path)]
        assert across and across == sorted(across)
    return sorted(figure.locator(".curve title").all_text_contents())


@pytest.fixture(scope="module")
def folder(server):
    path = notebook_in(server, "report")
    run = server.kale("run", str(path), "-p", f"label={MARKUP}")
    assert "step `broken` failed" in run.stderr, run.stderr
    for name in ("report.html", "report.ipynb"):
        report(server, path, name=name)
    return path.parent


def test_the_page_needs_nothing_else_and_keeps_a_cells_html_apart(page, folder):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto((folder / "report.html").as_uri())
    assert [url for url in fetched if not url.startswith("data:")] == [page.url]
    expect(page.locator("header h1")).to_be_visible()
    sections = "Metrics Parameters Graph Timeline Curves Elements Outputs Notebook Run"
    expect(page.locator("section > h2")).to_have_text(sections.split())
    expect(page.frame_locator("iframe").locator("#own")).to_have_text("inert")
    expect(page.locator("#escaped")).to_have_count(0)
    for place in (".prose", "#cell-4 .stdout", "#cell-10 .failure", ".facts code >> nth=2"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("#cell-6 img").evaluate("picture => picture.naturalWidth") == 300
    shoot(page, "page")
    page.locator(".graph a.failed").click()
    expect(page.locator("#cell-10")).to_be_in_viewport()


def test_curves_of_one_name_are_apart_and_every_label_is_whole(page, folder):
    page.goto((folder / "report.html").as_uri())
    assert curves(chart(page, "loss")) == ["fit, cell 4", "fit, cell 5", "tune"]
    assert len(set(curves(chart(page, "fold_loss")))) == 12
    expect(chart(page, "tokens")).to_contain_text(re.compile("987654340.*123456700"))
    assert page.locator("figure svg").evaluate_all(BAD_LABELS) == []


def test_progress_takes_one_line_and_a_failure_leads_to_its_numbered_line(page, folder):
    page.goto((folder / "report.html").as_uri())
    assert page.locator("#cell-5 .stdout").inner_text() == "100% done\n"
    page.get_by_role("link", name="broken failed at cell 10:2:1").first.click()
    line = page.locator(".line.failed:target")
    expect(line).to_be_in_viewport()
    expect(line).to_have_text('assert!(is_plain, "{label}");')
    assert line.evaluate("line => getComputedStyle(line, '::before').content") == "counter(line)"


def test_the_executed_notebook_is_valid(folder):
    notebook = nbformat.read(folder / "report.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert notebook.cells[2].metadata.tags == ["injected-parameters", "skip"]
    assert notebook.cells[4].outputs[0].text == MARKUP + "\n"
    assert notebook.cells[4].outputs[1].data["text/plain"] == "fit, cell 4: loss, last 0.02\n"
    assert notebook.cells[5].outputs[0].text == "100% done\n"
    assert notebook.cells[6].outputs[-1].data == {"text/plain": "0.02"}
    assert notebook.metadata.papermill.exception


def test_the_executed_notebook_shows_its_curves_although_it_is_not_trusted(lab, folder):
    lab.open("report/untrusted.ipynb", (folder / "report.ipynb").read_text())
    picture = lab.cell(5).get_by_alt_text("A chart of loss")
    expect(picture).to_be_visible()
    expect(picture).not_to_have_js_property("naturalWidth", 0)
    assert not lab.page.evaluate("jupyterapp.shell.currentWidget.content.model.cells.get(4).trusted")
    picture.evaluate("picture => picture.scrollIntoView()")
    lab.shoot("executed")


@pytest.mark.parametrize("ending", ["cancelled", pytest.param("failed", marks=full)])
def test_unfinished_training_has_its_curves(server, page, ending):
    path = notebook_in(server, f"report-{ending}")
    command = [KALE, "run", str(path), "-p", "hang=true", "-p", "folds=0"]
    with subprocess.Popen(command, env=server.environment, stderr=subprocess.DEVNULL) as run:
        try:
            deadline = time.monotonic() + TIMEOUT
            while "flops, last" not in server.kale("report", str(path), "-o", "-").stdout:
                assert run.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            page.goto(report(server, path).as_uri())
            expect(page.locator("#cell-5 .badge")).to_have_text("running")
        finally:
            run.terminate() if ending == "cancelled" else run.kill()
    page.goto(report(server, path).as_uri())
    assert "fit, cell 5" in curves(chart(page, "loss"))
    expect(page.locator("#cell-5 .badge")).to_have_text(ending)
    assert (page.locator(".failed, .failure").count() == 0) == (ending == "cancelled")
    shoot(page, ending)
    notebook = nbformat.read(report(server, path, name="report.ipynb"), as_version=4)
    assert notebook.cells[5].metadata.papermill.status == ending
    assert any("<img" in it.get("data", {}).get("text/html", "") for it in notebook.cells[5].outputs)


@pytest.fixture(scope="module")
def sweep(server):
    """The notebook of a sweep in which the trials with a `label` have failed, and the sweep's id."""
    path = notebook_in(server, "report-sweep")
    axes = ["--sweep", "rate=0.001,0.05,1", "--sweep", f"label=plain,{MARKUP}"]
    done = server.kale("run", str(path), *axes, "-p", "folds=0", "--maximize", "error", "--json")
    return path, json.loads(done.stdout)["id"]


def test_a_sweep_has_a_report_of_its_own(server, page, sweep):
    path, sweep_id = sweep
    newest = report(server, path).read_text()
    assert report(server, path, sweep_id).read_text() == newest
    page.goto(path.with_name("report.html").as_uri())
    expect(page.locator("header .badge")).to_have_text(["3 succeeded", "3 failed"])
    best = page.locator("section", has_text="Best trial")
    expect(best).to_contain_text(re.compile("largest error.*rate0.001", re.S))
    rates = page.locator(".trials td:nth-child(4)")
    expect(rates).to_have_text(["0.001", "1", "0.05"] * 2)
    expect(page.locator(".trials tr").last).to_contain_text(f"broken: panicked: {MARKUP}")
    expect(page.locator("#escaped")).to_have_count(0)
    assert len(set(curves(chart(page, "fit #2: loss")))) == 6
    assert page.locator("figure svg:visible").evaluate_all(BAD_LABELS) == []
    shoot(page, "sweep")
    dots = page.locator("figure:visible", has_text="against rate").locator("a")
    expect(dots).to_have_count(6)
    dots.last.dispatch_event("click")
    expect(page.locator("tr:has(:target) td").first).to_have_text("1")

    best_id = page.locator(":target").get_attribute("id")
    assert "<h2>Timeline</h2>" in report(server, path, best_id).read_text()
    executed = json.loads(report(server, path, name="best.ipynb").read_text())
    assert executed["metadata"]["kale_run"]["id"] == best_id


@full
def test_a_thousand_trials_stay_readable(server, page, sweep):
    """The trials are edited copies of a real trial's record."""
    real = min(sweep[0].parent.glob(".kale/runs/*"))
    path, chance = notebook_in(server, "report-thousand"), random.Random(0)
    for index in range(1000):
        copy = path.parent / f".kale/runs/20260101-120000-{index:04x}"
        copy.mkdir(parents=True)
        record, rate = json.loads((real / "run.json").read_text()), 10 ** chance.uniform(-4, 0)
        is_stopped = index % 3 == 0
        record["parameters"] |= {"rate": repr(rate), "label": f"label-{chance.random()}"}
        record["status"] = "cancelled" if is_stopped else "succeeded"
        record["metrics"] = {} if is_stopped else {"error": rate**0.2 + chance.random() / 9}
        points = [[at, (1 + rate) ** -at, at] for at in range(60 if is_stopped else 300)]
        data = json.dumps([{"job": None, "name": "loss", "points": points}])
        output = {"cell": 4, "mime": "application/vnd.kale.curves+json", "data": data}
        write(copy / "events.jsonl", json.dumps({"event": "displayed", "step": "fit", "output": output}) + "\n")
        write(copy / "run.json", json.dumps(record))
    file = report(server, path)
    assert file.stat().st_size < 3 << 20
    page.goto(file.as_uri())
    expect(page.locator(".trials tr")).to_have_count(1001)
    assert len(set(curves(chart(page, "loss")))) == 1000
    assert page.locator("figure svg").evaluate_all(BAD_LABELS) == []
    assert page.evaluate("document.documentElement.scrollHeight") < 2200
    shoot(page, "thousand")
    shutil.rmtree(path.parent)


@full
def test_thirty_parallel_steps_fit_the_page(server, page):
    scores = [f"score_{index}" for index in range(30)]
    cells = [(f"step:model_{it}", f"let {it} = data + 1;") for it in scores]
    cells = [("step:load", "let data = 1;"), *cells, ("step:gather", " + ".join(scores))]
    path = write(server.root / "report-wide/wide.ipynb", ipynb(*cells))
    assert server.kale("run", str(path)).returncode == 0
    page.goto(report(server, path).as_uri())
    graph = page.locator(".graph svg")
    # The graph is not scaled down.
    assert graph.bounding_box()["width"] == int(graph.get_attribute("width")) < 1000
    expect(graph.locator(".name")).to_have_count(32)
    assert graph.evaluate_all(BAD_LABELS) == []
    shoot(page, "wide")


def test_the_graph_brings_no_white_background_and_backs_each_text(server, page, folder):
    svg = server.kale("graph", str(folder / "fit.ipynb"), "--format", "svg").stdout
    page.set_content(f"<style>:root {{ color-scheme: light dark }}</style>{svg}")
    behind_texts = """texts => texts.map(text => {
        const { x, y, width, height } = text.getBoundingClientRect();
        const under = document.elementsFromPoint(x + width / 2, y + height / 2);
        return [text, under.find(it => it.tagName === "rect")].map(it => getComputedStyle(it).fill);
    })"""
    for text, backing in page.locator("text").evaluate_all(behind_texts):
        assert text == "rgb(255, 255, 255)" and max(map(int, re.findall(r"\d+", backing))) < 140
    corner = page.locator("svg").bounding_box()
    assert page.evaluate("({ x, y }) => document.elementFromPoint(x + 2, y + 2).tagName", corner) == "svg"
    shoot(page, "graph")
