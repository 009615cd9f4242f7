"""What the real kernel shows in JupyterLab, also after a reload and in an untrusted notebook."""

import json
import os
import re
import signal

import pytest
from lab_page import BUILD
from lab_server import KALE, ipynb, write
from playwright.sync_api import expect

pytestmark = pytest.mark.skipif(
    os.environ.get("KALE_TEST_FULL") != "1", reason="it runs only with KALE_TEST_FULL=1"
)

TRAIN = """fn work(_: &mut kale::train::Worker) -> std::io::Result<()> {
    for step in 0.. {
        if step < 40 { kale::log_curve("loss <&'>", step, 1.0 / (step + 1) as f64); }
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    Ok(())
}"""
START = "let job = kale::distribute_fn(work).start()?;"
# The share of an image's pixels that are light.
TONES = """image => {
    const canvas = new OffscreenCanvas(image.width, image.height).getContext('2d');
    canvas.drawImage(image, 0, 0);
    const {data} = canvas.getImageData(0, 0, image.width, image.height);
    return data.filter((value, at) => at % 4 == 1 && value > 128).length / (data.length / 4);
}"""


@pytest.fixture
def real(lab, server):
    """Opens a notebook with the real kernel, which the server otherwise replaces."""
    spec = json.loads((server.kernels / "kale-rs/kernel.json").read_text())
    spec["argv"] = [str(KALE.with_name("kale-rs-kernel")), "{connection_file}"]
    write(server.kernels / "real/kernel.json", json.dumps({**spec, "display_name": "real"}))
    lab.page.evaluate("jupyterapp.serviceManager.kernelspecs.refreshSpecs()")

    def open_notebook(name, *cells):
        lab.open(name, ipynb(*cells, kernel="real"))
        lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")

    yield open_notebook
    lab.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


def run(lab, number):
    lab.page.evaluate("at => jupyterapp.shell.currentWidget.content.activeCellIndex = at", number - 1)
    lab.command("notebook:run-cell")
    return output(lab, number)


def output(lab, number):
    return lab.cell(number).locator(".jp-OutputArea")


def expect_status(display, words):
    expect(display).to_contain_text(re.compile(f"machine: {words}"), use_inner_text=True, **BUILD)


def expect_picture(display):
    image = display.locator("img")
    expect(image).to_be_visible(**BUILD)
    expect(image).to_have_js_property("complete", True)
    assert image.evaluate("image => image.naturalWidth") > 0
    return image


def expect_expired(display):
    expect_status(display, "was running at 20")
    assert "machine: running" not in display.inner_text()


def open_untrusted(lab, name):
    """A saved notebook's signature does not hold for an edited copy."""
    lab.command("docmanager:save")
    notebook = lab.saved()
    notebook["cells"][0]["source"] = "// From a colleague"
    lab.close_all()
    lab.open(name, json.dumps(notebook))
    cells = "[...jupyterapp.shell.currentWidget.model.cells]"
    assert not lab.page.evaluate(f"{cells}.at(-1).trusted")


def lightness(lab, image):
    """The share of light pixels in the image, as the page shows it."""
    script = f"async bytes => ({TONES})(await createImageBitmap(new Blob([new Uint8Array(bytes)])))"
    return lab.page.evaluate(script, list(image.screenshot()))


def test_a_training_is_shown_as_running_only_while_its_display_is_updated(lab, real):
    real("training/nb.ipynb", ("", "!echo $PPID\n" + TRAIN), ("", START))
    pid = int(run(lab, 1).inner_text().split()[0])
    display = run(lab, 2)
    expect_picture(display)
    # Longer than a status lasts without an update, while nothing changes.
    lab.page.wait_for_timeout(16_000)
    assert "machine: running" in display.inner_text()
    lab.shoot("kernel-training")

    lab.command("docmanager:save")
    lab.page.reload()
    lab.wait_until_restored()
    lab.command("docmanager:open", path="training/nb.ipynb")
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")
    expect_expired(display)
    expect_status(run(lab, 2), "running")
    os.kill(pid, signal.SIGKILL)
    expect_expired(display)
    lab.page.get_by_role("button", name="Ok", exact=True).click()

    run(lab, 1)
    expect_picture(run(lab, 2))
    expect_status(display, "running")
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect_status(display, "(was running at|stopped: the kernel was shut down or restarted)")

    open_untrusted(lab, "training/copy.ipynb")
    assert expect_picture(output(lab, 2)).get_attribute("alt").endswith(" loss <&'>")
    assert "machine: running" not in output(lab, 2).inner_text()
    lab.shoot("kernel-training-untrusted")


def test_the_graph_follows_the_theme_and_needs_no_trust(lab, real):
    steps = [("step:make", "let x = 2;"), ("step:show", 'println!("{x}");')]
    real("graph/nb.ipynb", *steps, ("skip", ":kale graph"))
    image = expect_picture(run(lab, 3))
    for theme, is_light in [("Dark", False), ("Light", True)]:
        lab.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", str(is_light).lower())
        lab.wait_until_restored()
        assert (lightness(lab, image) > 0.5) == is_light
    lab.shoot("kernel-graph")
    open_untrusted(lab, "graph/copy.ipynb")
    expect_picture(output(lab, 3))


def test_run_all_works_twice_and_a_renamed_method_is_gone(lab, real):
    cells = ["struct A;", "impl A { fn old() -> u8 { 7 } }", "A::old()", "1"]
    real("edits/nb.ipynb", *[("", source) for source in cells])
    for last in ("[4]:", "[8]:"):
        lab.command("notebook:run-all-cells")
        expect(lab.cell(4).locator(".jp-InputPrompt")).to_have_text(last)
        expect(output(lab, 3)).to_contain_text("7")
    lab.write_cell(2, "impl A { fn new() {} }")
    lab.command("notebook:run-all-cells")
    expect(output(lab, 3)).to_contain_text("no function or associated item named `old`")
    expect(output(lab, 4)).to_contain_text("this cell has not run")
    lab.shoot("kernel-edits")
