"""Drives a kernel through jupyter_client."""

import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from jupyter_client.manager import KernelManager

REPOSITORY = Path(__file__).resolve().parents[2]
KALE = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).resolve() / "debug/kale-rs"
FULL = os.environ.get("KALE_TEST_FULL") == "1"
# A first run builds candle, on a machine that may be busy.
TIMEOUT = 3600

full_only = pytest.mark.skipif(not FULL, reason="it runs only with KALE_TEST_FULL=1")


@dataclass
class Execution:
    """What a request has published, and its reply."""

    id: str
    messages: list = field(default_factory=list)
    reply: dict = field(default_factory=dict)

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def printed(self, stream="stdout"):
        return "".join(
            content["text"] for content in self.of("stream") if content["name"] == stream
        )

    def shown(self, mime="text/plain"):
        contents = self.of("display_data", "update_display_data")
        return [content["data"][mime] for content in contents if mime in content["data"]]

    @property
    def result(self):
        return next((content["data"]["text/plain"] for content in self.of("execute_result")), None)

    @property
    def report(self):
        return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(self.reply.get("traceback", [])))


class Kernel:
    def __init__(self, folder, name="kale-rs", **variables):
        self.folder = folder
        self.manager = KernelManager(kernel_name=name)
        self.manager.start_kernel(cwd=str(folder), env={**os.environ, **variables})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=300)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel()

    def restart(self):
        self.manager.restart_kernel()
        self.client.wait_for_ready(timeout=300)

    def begin(self, code, cell=None, **options):
        """With a `cell`, the request has that cell id, as JupyterLab's requests have."""
        if cell is None:
            return Execution(self.client.execute(code, **options))
        content = {"code": code, **options}
        message = self.client.session.msg("execute_request", content, metadata={"cellId": cell})
        self.client.shell_channel.send(message)
        return Execution(message["header"]["msg_id"])

    def follow(self, execution, until=None):
        """Collects what is published, until a condition holds or the kernel is idle."""
        while not (until and until(execution)):
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            if message["parent_header"].get("msg_id") == execution.id:
                execution.messages.append(message)
                if message["content"].get("execution_state") == "idle":
                    assert until is None, f"it ended too soon: {execution.messages}"
                    break
        return execution

    def finish(self, execution):
        self.follow(execution).reply = self.reply(execution.id)
        return execution

    def reply(self, request):
        while True:
            message = self.client.get_shell_msg(timeout=TIMEOUT)
            if message["parent_header"]["msg_id"] == request:
                return message["content"]

    def attempt(self, code, **options):
        return self.finish(self.begin(code, **options))

    def run(self, code, **options):
        execution = self.attempt(code, **options)
        assert execution.reply["status"] == "ok", execution.report
        return execution

    def fail(self, code, **options):
        execution = self.attempt(code, **options)
        assert execution.reply["status"] == "error", execution.messages
        assert execution.of("error")[0]["ename"] == execution.reply["ename"]
        return execution

    def interrupt(self, execution):
        self.manager.interrupt_kernel()
        assert self.finish(execution).reply.get("ename") == "KeyboardInterrupt", execution.reply
        return execution


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
