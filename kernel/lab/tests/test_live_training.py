"""Training from the panel, on this machine and, through `tests/cluster/panel.rs`, on a cluster."""

import json
import os
import re
import struct

import pytest
from lab_page import BUILD
from lab_server import REPOSITORY, full, ipynb
from playwright.sync_api import expect

FIT = """fn fit(worker: &mut kale::train::Worker, steps: usize) -> Result<f64, String> {
    for step in 0..steps {
        kale::log_curve("loss", step, 10.0 / (10 + step) as f64);
        worker.report_progress(step + 1, steps);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Ok(steps as f64)
}"""
JOB = ipynb(
    ("pipeline-parameters", "let length: usize = 6000;"),
    ("functions", FIT),
    ("step:prepare", 'let workers = 2;\nstd::fs::write("notes.txt", "two workers")?;'),
    ("step:start", "let job = kale::distribute_fn(fit).arg(length).workers(workers).start()?;"),
    ("step:finish output:trained", "let trained: f64 = job.wait()?;"),
    ("pipeline-metrics", "trained"),
)
SETTINGS = json.loads(os.environ.get("KALE_TEST_SETTINGS", "{}"))
ENGINE = os.environ.get("KALE_TEST_ENGINE", "local")
on_a_cluster = pytest.mark.skipif(
    not SETTINGS, reason="the panel on a cluster runs in the cluster tier of `scripts/test full`"
)


def open_for_engine(lab, name, text):
    lab.open(name, text)
    lab.panel.get_by_label("Where to run").select_option(ENGINE)


def wait_for_job(lab):
    """Fails at once if the run ends first."""
    job = lab.outcome.get_by_role("group", name="Job")
    expect(job.get_by_role("progressbar").or_(lab.button("Dismiss"))).to_be_visible(**BUILD)
    assert not lab.button("Dismiss").is_visible(), lab.outcome.inner_text()
    return job


@full
def test_a_job_is_watched_cancelled_and_resumed(lab):
    open_for_engine(lab, "job/job.ipynb", JOB)
    expect(lab.panel.locator(".kale-Reach b")).to_have_text("Ready")
    lab.button("Run").click()
    job = wait_for_job(lab)
    expect(job).to_contain_text(re.compile(r"2 workers.*\d+ of 6000 steps"))
    if SETTINGS:
        workers = job.get_by_role("list", name="Workers")
        expect(workers.get_by_role("img", name="running")).to_have_count(2)
    for is_reloaded in (False, True):
        if is_reloaded:
            lab.reload()
        chart = lab.expect_curve("loss", r"^step \d+: loss")
        expect(chart).to_have_attribute("aria-valuemin", "0")
        expect(chart).not_to_have_attribute("aria-valuemax", chart.get_attribute("aria-valuemax"))
    expect(job).to_contain_text("left")
    lab.shoot(f"job-{ENGINE}")

    lab.button("Cancel").click()
    lab.expect_outcome("Cancelled")
    expect(job.get_by_role("img", name="stopped")).to_be_visible()
    lab.expect_curve("loss", r"^step \d+: loss")
    expect(lab.outcome).to_contain_text("2 of 3 steps")
    lab.shoot(f"job-{ENGINE}-cancelled")

    lab.panel.get_by_role("textbox", name="length").fill("11")
    lab.button("Resume").click()
    lab.expect_outcome("Succeeded")
    lab.expect_step("prepare", "cached")
    lab.expect_curve("loss", "^step 10: loss 0.5$")
    expect(job.get_by_role("img", name="succeeded")).to_be_visible()
    name, file = lab.download("trained")
    assert (name, json.loads(file.read_text())) == ("trained.json", 11)
    assert lab.download("notes.txt")[1].read_text() == "two workers"
    lab.shoot(f"job-{ENGINE}-resumed")
    lab.button("Compare runs").click()
    expect(lab.runs.locator("[data-curve=loss] .kale-Line")).to_have_count(2)


@on_a_cluster
def test_cancelling_a_sweep_cancels_its_trials(lab):
    open_for_engine(lab, "jobs/job.ipynb", JOB)
    lab.start_sweep(length="6000,7000")
    trials = lab.outcome.get_by_role("table", name="Trials")
    expect(trials.get_by_role("img", name="running").first).to_be_visible(**BUILD)
    lab.button("Cancel").click()
    lab.expect_outcome("Cancelled")
    expect(trials.get_by_role("img", name="running")).to_have_count(0)
    expect(trials.get_by_role("img", name="cancelled").first).to_be_visible()


@on_a_cluster
def test_the_set_up_makes_an_empty_namespace_ready(lab):
    open_for_engine(lab, "new/job.ipynb", JOB)
    reach = lab.panel.locator(".kale-Reach b")
    expect(reach).to_have_text("Not ready")
    lab.button("Set up").click()
    setup = lab.panel.get_by_role("region", name="Set-up")
    setup.get_by_label("Registry").fill(os.environ["KALE_TEST_REGISTRY"])
    setup.get_by_label("Storage class").fill("shared")
    lab.button("Detect and save").click()
    expect(setup).to_contain_text("Runs need the service account kale")
    expect(setup.locator("[data-level=fault]").first).to_be_visible()
    expect(setup).not_to_contain_text(re.compile(r" --\w|kale-rs init"))
    lab.shoot("set-up-offers")
    lab.button("Create on the cluster").click()
    expect(setup).to_contain_text("Created the claim kale-store")
    expect(reach).to_have_text("Ready")
    expect(setup.locator("[data-level=ok]", has_text="takes your uploads")).to_be_visible()
    expect(setup.locator("[data-level=fault]")).to_have_count(0)
    assert 'store = "pvc://kale-store"' in lab.path.with_name("kale.toml").read_text()
    lab.shoot("set-up-done")


@on_a_cluster
def test_one_click_trains_fashion_mnist(lab):
    notebook = (REPOSITORY / "notebooks/fashion_mnist.ipynb").read_text()
    open_for_engine(lab, "fashion_mnist.ipynb", notebook)
    lab.node("monitor").click()
    lab.button("Run").click()
    wait_for_job(lab)
    lab.expect_curve("loss", r"^step (1[2-9]|2\d)\d: loss")
    lab.shoot("cluster-running")
    lab.expect_outcome("Succeeded")
    accuracy = lab.outcome.locator("dl > div", has_text="test_accuracy").locator("dd")
    assert float(accuracy.inner_text()) >= 0.78
    name, file = lab.download("trained")
    weights = file.read_bytes()
    header = json.loads(weights[8 : 8 + struct.unpack_from("<Q", weights)[0]])
    assert (name, header["scores.weight"]["shape"]) == ("trained.safetensors", [10, 64])
    lab.shoot("cluster-succeeded")
    lab.button("Report").click()
    report = lab.page.frame_locator(".kale-Report iframe")
    expect(report.locator("figcaption").first).to_contain_text("loss")
    expect(report.locator(".model")).to_contain_text("Parameters")
