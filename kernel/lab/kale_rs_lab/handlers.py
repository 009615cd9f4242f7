"""The routes that check, start, follow and cancel a notebook's run."""

import asyncio
from datetime import datetime, timezone
from typing import Any

from .base import POLL_SECONDS, Handler
from .command import Refusal
from .streams import Event, Stream


class Check(Handler):
    async def answer(self, *parts: str) -> bytes:
        text = self.field("text", str)
        return await self.ask("check", "--json", "--stdin", *self.parameters(), text=text)


class Engines(Handler):
    async def answer(self, *parts: str) -> bytes:
        return await self.command.ask(self.notebook().parent, "engines")


class StreamHandler(Handler):
    def stream(self, stream_id: str) -> Stream:
        stream = self.streams.find(stream_id)
        if stream is None:
            raise Refusal(410, "the server no longer follows this run")
        return stream

    async def open_stream(self, verb: str, *flags: str) -> tuple[Stream, bool]:
        notebook = self.notebook()
        arguments = (verb, "--json", "--events", *flags, "--", notebook.name)
        return await self.streams.open(
            notebook, lambda: self.command.start(notebook.parent, *arguments), verb == "run"
        )


class Run(StreamHandler):
    async def answer(self, *parts: str) -> dict[str, Any]:
        resume = ["--resume"] if self.field("resume", bool) else []
        sweep, announcement = self.sweep()
        if resumed := self.field("resumed", str, ""):
            resume, sweep = [], [f"--resume={resumed}"]
        flags = (self.engine(), *self.parameters(), *resume, *(sweep or ["--no-sweep"]))
        stream, is_new = await self.open_stream("run", *flags)
        if not is_new:
            raise Refusal(409, "this notebook is running already")
        if sweep:
            stream.add(announcement)
        return {"stream": stream.id}

    def sweep(self) -> tuple[list[str], Event]:
        """A sweep's flags, and the event by which any page can tell which runs are its trials."""
        axes, trials = self.field("axes", dict, {}), self.field("trials", str, "")
        metric, is_ascending = self.field("metric", str, ""), self.field("ascending", bool, False)
        flags = [f"--sweep={name}={values}" for name, values in axes.items()]
        if axes and metric:
            flags.append(f"--{'minimize' if is_ascending else 'maximize'}={metric}")
        if axes and trials:
            flags.append(f"--trials={trials}")
        since = datetime.now(timezone.utc).isoformat(timespec="milliseconds")  # noqa: UP017 (3.10)
        facts = {"since": since, "swept": list(axes), "metric": metric, "ascending": is_ascending}
        return flags, {"event": "sweep", **facts}


class Follow(StreamHandler):
    async def answer(self, *parts: str) -> dict[str, Any]:
        stream, _ = await self.open_stream("logs", "--follow")
        return {"stream": stream.id}


class Events(StreamHandler):
    async def answer(self, *parts: str) -> dict[str, Any]:
        stream = self.stream(*parts)
        events = await stream.after(self.field("seen", int), POLL_SECONDS)
        return {"events": events, "seen": stream.count}


class Cancel(StreamHandler):
    async def answer(self, *parts: str) -> dict[str, Any]:
        stream = self.stream(*parts)
        if not stream.run_ids:
            await stream.interrupt()
        # By now there are ids for a run that was being submitted, and for trials on a cluster.
        folder = stream.notebook.parent
        await asyncio.gather(
            *(self.command.ask(folder, "cancel", "--", it) for it in stream.run_ids)
        )
        return {}


ROUTES = [
    ("check", Check),
    ("engines", Engines),
    ("run", Run),
    ("follow", Follow),
    (r"streams/(\w+)/events", Events),
    (r"streams/(\w+)/cancel", Cancel),
]
