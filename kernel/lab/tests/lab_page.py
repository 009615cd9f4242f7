"""A page object for JupyterLab in Chromium, which locates the panel's parts as a user would."""

import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

from lab_server import TIMEOUT, write
from playwright.sync_api import expect

expect.set_options(timeout=120_000)
BUILD = {"timeout": TIMEOUT * 1000}


class Lab:
    def __init__(self, browser, server):
        self.server = server
        self.page = browser.new_page(viewport={"width": 1280, "height": 860}, color_scheme="null")
        self.page.set_default_timeout(180_000)
        self.page_errors = []
        self.page.on("pageerror", lambda error: self.page_errors.append(error.stack or error.message))
        self.page.goto(f"{server.url}lab?token={server.token}")
        self.wait_until_restored()
        self.command("application:toggle-left-area")
        self.panel = self.page.get_by_role("region", name="Pipeline", exact=True)
        self.outcome = self.panel.get_by_role("region", name="Run")
        self.runs = self.page.locator(".kale-Runs")
        self.notebook = self.page.locator(".jp-NotebookPanel:visible")

    def wait_until_restored(self):
        self.page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def reload(self):
        """JupyterLab may first restore an older layout, and only then open the file in the URL."""
        name = self.path.relative_to(self.server.root).as_posix()
        self.page.wait_for_url(re.compile(f"/tree/{re.escape(name)}"))
        self.page.reload()
        self.wait_until_restored()
        is_current = "name => jupyterapp.shell.currentWidget?.context?.path === name"
        self.page.wait_for_function(is_current, arg=name)

    def command(self, name, **arguments):
        script = (
            "([name, arguments_]) => jupyterapp.commands.execute(name, arguments_).then(() => 0)"
        )
        self.page.evaluate(script, [name, arguments])

    def open(self, name, text):
        self.path = write(self.server.root / name, text)
        self.command("docmanager:open", path=name)
        expect(self.cell(1)).to_be_visible()
        self.page.evaluate("jupyterapp.shell.activateById('kale-rs-panel')")

    def close_all(self):
        self.page.evaluate("[...jupyterapp.shell.widgets('main')].forEach(it => it.dispose())")

    def cell(self, number):
        return self.notebook.locator(f".jp-Cell[data-windowed-list-index='{number - 1}']")

    def chip(self, number):
        return self.cell(number).locator(".kale-Chip")

    def node(self, step):
        return self.panel.locator(f".kale-Node[data-step='{step}']")

    def button(self, name):
        return self.panel.get_by_role("button", name=name, exact=True)

    def write_cell(self, number, source):
        self.cell(number).locator(".cm-content").click()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(source)

    def expect_graph(self, steps, arrows):
        expect(self.panel.locator(".kale-Node")).to_have_text(steps)
        for arrow in arrows:
            expect(self.panel.locator(f"[data-arrow='{arrow}']")).to_have_count(1)
        expect(self.panel.locator("[data-arrow]")).to_have_count(len(arrows))

    def expect_step(self, step, status):
        expect(self.node(step)).to_have_class(re.compile(f"kale-is-{status}"))

    def wait_until_running(self, step):
        """Fails at once if the run ends before the step is running."""
        running = self.node(step).and_(self.panel.locator(".kale-is-running"))
        expect(running.or_(self.button("Dismiss"))).to_be_visible(**BUILD)
        assert running.is_visible(), self.outcome.inner_text()

    def expect_outcome(self, words):
        """Fails at once if the run ends with another outcome."""
        status = self.outcome.get_by_role("status")
        expect(status).to_have_text(re.compile("^(?!Preparing|Running)"), **BUILD)
        assert status.inner_text() == words, self.outcome.inner_text()

    def expect_curve(self, name, words):
        """Waits until a screen reader would read `words` from the side panel's chart."""
        chart = self.outcome.get_by_role("slider", name=f"Curve {name}")
        expect(chart).to_have_attribute("aria-valuetext", re.compile(words), **BUILD)
        return chart

    def download(self, name, within=None):
        """Returns the name under which the browser saves an output, and its path."""
        with self.page.expect_download() as started:
            (within or self.outcome).get_by_role("button", name=f"Download {name},").click()
        return started.value.suggested_filename, Path(started.value.path())

    def start_sweep(self, **values):
        self.panel.locator("summary", has_text="Sweep").click()
        for name, text in values.items():
            self.panel.get_by_label(f"Values of {name}").fill(text)
        self.shoot("sweep-form")
        self.button("Run sweep").click()

    def column(self, table, name):
        """The cells of a table's column, other than the first."""
        heads = table.get_by_role("columnheader")
        expect(heads.filter(has_text=name)).to_have_count(1)
        return table.locator(f"tbody td:nth-child({heads.all_inner_texts().index(name) + 1})")

    @contextmanager
    def narrowed(self, width):
        """With a narrow window and no side panel."""
        self.command("application:toggle-right-area")
        self.page.set_viewport_size({"width": width, "height": 860})
        try:
            has_width = "width => document.querySelector('#main').offsetWidth === width"
            self.page.wait_for_function(has_width, arg=width)
            yield
        finally:
            self.page.set_viewport_size({"width": 1280, "height": 860})
            self.command("application:toggle-right-area")

    @contextmanager
    def without(self, route, when=lambda body: True):
        """Intercepts the route and returns 404, as a server without the extension does."""

        def answer(call):
            is_refused = when(call.request.post_data_json)
            return call.fulfill(status=404) if is_refused else call.continue_()

        address = re.compile(f"/kale-rs/{route}")
        self.page.route(address, answer)
        try:
            yield
        finally:
            self.page.unroute(address)

    def saved(self):
        return json.loads(self.path.read_text())

    def saved_tags(self):
        self.command("docmanager:save")
        return [cell["metadata"].get("tags", []) for cell in self.saved()["cells"]]

    def shoot(self, state):
        """With KALE_TEST_SCREENSHOTS, saves a screenshot of this state in both themes."""
        if folder := os.environ.get("KALE_TEST_SCREENSHOTS"):
            focused = self.page.evaluate_handle("document.activeElement")
            for theme, next_theme in [("light", "Dark"), ("dark", "Light")]:
                self.page.screenshot(path=Path(folder, f"{state}-{theme}.png"))
                self.command("apputils:change-theme", theme=f"JupyterLab {next_theme}")
                body = self.page.locator("body")
                expect(body).to_have_attribute("data-jp-theme-name", f"JupyterLab {next_theme}")
                self.wait_until_restored()
                focused.evaluate("element => element.focus({preventScroll: true})")
