"""The events of `kale-rs run` and `kale-rs logs`, buffered so that any page can replay them."""

import asyncio
import contextlib
import heapq
import json
import uuid
from asyncio.subprocess import Process
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

from .command import cause

# Only the tail of the steps' output is kept here. The run's record has all of it.
KEPT_OUTPUT_BYTES = 2 << 20
KEPT_COMPLAINT_BYTES = 4096
OUTPUT_EVENTS = ("printed", "displayed", "note")

Event = dict[str, Any]


class Entry(NamedTuple):
    number: int
    event: Event
    size: int


class Stream:
    """One `kale-rs` process and the events that it has emitted."""

    def __init__(self, notebook: Path, process: Process, starts_run: bool) -> None:
        self.id = uuid.uuid4().hex
        self.notebook = notebook
        self.process = process
        # The runs that `kale-rs cancel` must stop. A live sweep has none: it is interrupted.
        self.run_ids: list[str] = []
        # `kale-rs logs` has no live run until it has found a run in progress.
        self.has_live_run = starts_run
        self.count = 0
        self._states: list[Entry] = []
        self._output: defaultdict[str, deque[Entry]] = defaultdict(deque)
        self._output_bytes: Counter[str] = Counter()
        self._news = asyncio.Event()
        self.reading = asyncio.create_task(self._read())
        self.reading.add_done_callback(lambda _: self._news.set())

    async def after(self, seen: int, patience: float) -> list[Event]:
        """The events after the first `seen`. Waits up to `patience` seconds if there are none."""
        if seen >= self.count and not self.reading.done():
            self._news.clear()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._news.wait(), patience)
        kept = heapq.merge(self._states, *self._output.values())
        return [entry.event for entry in kept if entry.number >= seen]

    async def interrupt(self) -> None:
        """Cancels a build or a local run. A cluster run continues, but is no longer followed."""
        with contextlib.suppress(ProcessLookupError):
            self.process.terminate()
        await asyncio.shield(self.reading)

    async def _read(self) -> None:
        assert self.process.stdout and self.process.stderr
        complaint = asyncio.create_task(_end_of(self.process.stderr))
        async for line in _lines(self.process.stdout):
            # A process that is killed may leave half a line.
            with contextlib.suppress(ValueError):
                self.add(json.loads(line), len(line))
        status = await self.process.wait()
        self.add({"event": "exit", "status": status, "cause": cause(self.process, await complaint)})

    def add(self, event: Event, size: int = 0) -> None:
        if event["event"] == "end" and "trials" in event["run"]:
            # A page reads the trials from the notebook's history.
            trials = event["run"].pop("trials")
            self.run_ids = [trial["id"] for trial in trials if trial["status"] == "running"]
            self.has_live_run = False
            event = {"event": "swept", "sweep": event["run"]}
        elif event["event"] in ("run", "end"):
            self.run_ids = [event["run"]["id"]] if event["run"]["id"] else []
            self.has_live_run = event["run"]["status"] == "running"
        if event["event"] in OUTPUT_EVENTS:
            self._keep_output(Entry(self.count, event, size))
        else:
            self._states.append(Entry(self.count, event, size))
        self.count += 1
        self._news.set()

    def _keep_output(self, entry: Entry) -> None:
        """The step with the most output loses its oldest, but no step loses its last event."""
        step, sizes = entry.event.get("step", ""), self._output_bytes
        self._output[step].append(entry)
        sizes[step] += entry.size
        while sum(sizes.values()) > KEPT_OUTPUT_BYTES:
            steps = [step for step, entries in self._output.items() if len(entries) > 1]
            if not steps:
                return
            step = max(steps, key=sizes.__getitem__)
            sizes[step] -= self._output[step].popleft().size


class Streams:
    """The newest stream of each notebook."""

    def __init__(self) -> None:
        self._newest: dict[Path, Stream] = {}
        self._starting = asyncio.Lock()

    def find(self, stream_id: str) -> Stream | None:
        return next((stream for stream in self._newest.values() if stream.id == stream_id), None)

    async def open(
        self, notebook: Path, start: Callable[[], Awaitable[Process]], starts_run: bool
    ) -> tuple[Stream, bool]:
        """Returns the notebook's live stream, or else a new one, and whether the stream is new."""
        async with self._starting:
            stream = self._newest.get(notebook)
            if stream and not stream.reading.done():
                if stream.has_live_run or not starts_run:
                    return stream, False
                # The old stream's outcome would be mistaken for the new run's.
                await stream.interrupt()
            stream = self._newest[notebook] = Stream(notebook, await start(), starts_run)
            return stream, True

    async def stop(self) -> None:
        await asyncio.gather(*(stream.interrupt() for stream in self._newest.values()))


async def _lines(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Unlike `readline`, this accepts lines of any length: a line may hold an image."""
    pending = bytearray()
    while chunk := await reader.read(1 << 16):
        first, *others = chunk.split(b"\n")
        pending += first
        for other in others:
            yield bytes(pending)
            pending = bytearray(other)
        # Reading from a full buffer never yields, which would block other requests.
        await asyncio.sleep(0)


async def _end_of(reader: asyncio.StreamReader) -> bytes:
    end = b""
    while chunk := await reader.read(1 << 16):
        end = (end + chunk)[-KEPT_COMPLAINT_BYTES:]
    return end
