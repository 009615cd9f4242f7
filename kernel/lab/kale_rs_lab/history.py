"""The routes that read a notebook's earlier runs: their list, details, reports and outputs."""

import asyncio
import contextlib
import hashlib
import json
import os
from collections.abc import Awaitable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tornado import iostream, web

from .base import POLL_SECONDS, Handler
from .command import Refusal

SUMMARY = ("id", "status", "engine", "started", "seconds", "parameters", "metrics", "sweep", "objective", "stopped")
# A change to an older record is noticed only with the next change to a newer one.
WATCHED_RECORDS = 200
CHUNK_BYTES = 1 << 20


def stamp_of(notebook: Path) -> str:
    """A text that changes when a run in the notebook's directory starts, ends or is removed."""
    runs = notebook.parent / ".kale/runs"
    facts: list[object] = [notebook.name]
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(runs))
        facts.append(len(names))
        for name in names[-WATCHED_RECORDS:]:
            with contextlib.suppress(OSError):
                record = (runs / name / "run.json").stat()
                facts.append((name, record.st_mtime_ns, record.st_size))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


class Runs(Handler):
    """The list of runs, unless `stamp` shows that the page has it already."""

    # An open page asks every few seconds, which must not keep an idle server from being culled.
    _track_activity = False

    async def answer(self, *parts: str) -> dict[str, Any]:
        stamp = await asyncio.to_thread(stamp_of, self.notebook())
        if stamp == self.field("stamp", str):
            return {"stamp": stamp}
        offline = [] if self.field("refresh", bool) else ["--offline"]
        limit = f"--limit={self.field('limit', int)}"
        listing = json.loads(await self.ask("runs", "--json", limit, *offline))
        runs = [{key: run.get(key) for key in SUMMARY} for run in listing["runs"]]
        return {"stamp": stamp, "runs": runs, "total": listing["total"]}


class Details(Handler):
    async def answer(self, *parts: str) -> bytes:
        return await self.command.ask(self.notebook().parent, "runs", "show", "--", self.run_id())


class Report(Handler):
    async def answer(self, *parts: str) -> dict[str, Any]:
        run, folder = self.run_id(), self.notebook().parent
        page = await self.command.ask(folder, "report", "--output=-", "--", run)
        return {"page": page.decode()}


class Cells(Handler):
    """The id and source of each cell, as the notebook was when it ran."""

    async def answer(self, *parts: str) -> dict[str, Any]:
        run = self.run_id()
        copy = self.notebook().parent / ".kale/runs" / run / "notebook.ipynb"
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            if copy.resolve().is_relative_to(self.root()):
                cells = json.loads(await asyncio.to_thread(copy.read_bytes))["cells"]
                found = [{"id": it.get("id"), "source": "".join(it["source"])} for it in cells]
                return {"cells": found}
        raise Refusal(404, f"the run {run} has no readable copy of its notebook")


class Output(Handler):
    """Starts to fetch an output from the run's store."""

    async def answer(self, *parts: str) -> dict[str, Any]:
        run, folder, output = self.run_id(), self.notebook().parent, self.field("output", str)

        def fetch(path: Path) -> Awaitable[bytes]:
            arguments = ("runs", "get", "--download", f"--output={path}", "--", run, output)
            return self.command.ask(folder, *arguments, limit=None)

        return {"ticket": self.downloads.start(fetch)}


class Download(Handler):
    """A POST waits for the output to be fetched. A GET then sends it, once."""

    async def answer(self, *parts: str) -> dict[str, Any]:
        fetching = self.downloads.find(*parts).fetching
        await asyncio.wait([fetching], timeout=POLL_SECONDS)
        if fetching.done() and (error := fetching.exception()):
            self.downloads.remove(*parts)
            raise error
        return {"ready": fetching.done()}

    @web.authenticated
    async def get(self, ticket: str) -> None:
        await self.authorise()
        try:
            path, name = await self.downloads.find(ticket).fetching
        except Refusal as refusal:
            raise web.HTTPError(refusal.status, "%s", str(refusal)) from refusal
        with path.open("rb") as file:
            self.downloads.remove(ticket)
            self.set_header("Content-Type", "application/octet-stream")
            self.set_header("Content-Length", os.fstat(file.fileno()).st_size)
            self.set_header(
                "Content-Disposition", f"attachment; filename*=UTF-8''{quote(name, '')}"
            )
            with contextlib.suppress(iostream.StreamClosedError):
                await self.flush()
                while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                    self.write(chunk)
                    await self.flush()


ROUTES = [
    ("runs", Runs),
    ("details", Details),
    ("report", Report),
    ("cells", Cells),
    ("output", Output),
    (r"downloads/(\w+)", Download),
]
