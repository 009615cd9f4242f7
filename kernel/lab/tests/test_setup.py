"""Advice about the set-up, and `doctor` and `init` in the panel."""

import re

from lab_server import ipynb
from playwright.sync_api import expect

FOR_A_TERMINAL = re.compile(r" --\w|kale-rs (init|doctor)|failed to infer")


def test_an_engine_that_is_not_ready_leads_to_the_set_up(lab):
    lab.open("unset/target.ipynb", ipynb(("", "")))
    reach = lab.panel.locator(".kale-Reach")
    expect(reach).to_contain_text("Ready cargo")
    lab.shoot("empty")
    lab.write_cell(1, "1")
    lab.panel.get_by_label("Where to run").select_option("Kubeflow Pipelines")
    expect(reach).to_contain_text(re.compile("Not ready.*use “Set up”, or give kfp_host"))
    lab.button("Run").click()
    lab.expect_outcome("Not started")
    expect(lab.outcome).to_contain_text("kfp_host")
    expect(lab.panel).not_to_contain_text(FOR_A_TERMINAL)
    lab.shoot("unreachable")

    lab.panel.get_by_label("Where to run").select_option("Kubernetes")
    expect(reach).to_contain_text("the kubeconfig selects no context")
    lab.button("Set up").click()
    setup = lab.panel.get_by_role("region", name="Set-up")
    expect(setup.locator("[data-level=ok]").first).to_contain_text("toolchain")
    lab.button("Detect and save").click()
    expect(setup.get_by_role("alert")).to_contain_text("no Kubernetes cluster is configured")
    expect(setup.locator("[data-level]").last).to_be_visible()
    expect(lab.panel).not_to_contain_text(FOR_A_TERMINAL)
    lab.shoot("set-up")
    lab.button("Edit kale.toml").click()
    expect(lab.page.get_by_role("tab", name="kale.toml")).to_be_visible()
    assert lab.path.with_name("kale.toml").exists()
    lab.button("Close").click()
    expect(lab.button("Set up")).to_be_focused()


def test_advice_names_the_panels_controls(lab):
    advice = {
        "see `kale-rs doctor`, or `kale-rs init --yes`": "see “Set up”, or “Set up”",
        "use `--on argo`": "use the Argo Workflows engine",
        "add `--kfp-host https://k.example`": "set kfp_host to https://k.example",
        "a bucket with --store s3://BUCKET/PREFIX": "a bucket with store set to s3://BUCKET/PREFIX",
        "name that with --kfp-host": "name that with the setting kfp_host",
        "`kubectl create secret --from-literal=a`": "kubectl create secret --from-literal=a",
    }
    findings = [{"area": "new", "level": "warning", "message": message} for message in advice]
    lab.open("advised.ipynb", ipynb(("", "")))
    expect(lab.panel.get_by_label("Where to run")).to_contain_text("Argo Workflows")
    lab.page.route("**/doctor*", lambda call: call.fulfill(json={"findings": findings}), times=1)
    lab.button("Set up").click()
    shown = lab.panel.get_by_role("list", name="Findings").get_by_role("listitem")
    expect(shown).to_have_text([f"new {words}" for words in advice.values()])
