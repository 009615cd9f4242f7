"""What all routes share: authorisation, and the checks of a request's fields."""

import inspect
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from jupyter_core.paths import is_hidden
from jupyter_server.base.handlers import APIHandler
from tornado import web

from .command import TIMEOUT, Command, Refusal
from .downloads import Downloads
from .streams import Streams

# Shorter than the usual idle timeout of a proxy.
POLL_SECONDS = 20

T = TypeVar("T")


@dataclass
class Services:
    command: Command
    streams: Streams
    downloads: Downloads


class Handler(APIHandler):
    def initialize(self, services: Services) -> None:
        self.command = services.command
        self.streams = services.streams
        self.downloads = services.downloads

    async def authorise(self) -> None:
        # A run executes the notebook's code, so it needs the same permission as a kernel.
        allowed = self.authorizer.is_authorized(self, self.current_user, "execute", "kernels")
        if not (await allowed if inspect.isawaitable(allowed) else allowed):
            raise web.HTTPError(403, "you may not run code on this server")

    @web.authenticated
    async def post(self, *parts: str) -> None:
        """Every route that starts a command is a POST, so that Jupyter's XSRF check covers it."""
        await self.authorise()
        self.body: object = self.get_json_body()
        try:
            answer = await self.answer(*parts)
        except Refusal as refusal:
            self.set_status(refusal.status)
            answer = {"message": str(refusal)}
        await self.finish(answer)

    async def answer(self, *parts: str) -> bytes | dict[str, Any]:
        raise NotImplementedError

    def field(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self.body.get(name, default) if isinstance(self.body, dict) else None
        if not isinstance(value, kind):
            raise Refusal(400, f"the request needs `{name}`, of the type {kind.__name__}")
        return value

    def root(self) -> Path:
        return Path(self.contents_manager.root_dir).resolve()

    def notebook(self) -> Path:
        """The request's notebook, if Jupyter serves it and no symlink leads out of the root."""
        name, root = self.field("path", str), self.root()
        path = Path(os.path.normpath(root / name.lstrip("/")))
        try:
            places = (path, path.resolve(), path.parent.resolve())
            served = all(place.is_relative_to(root) for place in places) and path.is_file()
        except (OSError, ValueError, RuntimeError):
            served = False
        if served and not self.contents_manager.allow_hidden:
            served = not is_hidden(str(path), str(root))
        if not served or path.suffix.lower() != ".ipynb":
            raise Refusal(404, f"there is no notebook {name} in the server's folder")
        return path

    def parameters(self) -> list[str]:
        given = self.field("parameters", dict)
        return [f"--parameter={name}={value}" for name, value in given.items()]

    def engine(self) -> str:
        return f"--on={self.field('engine', str)}"

    def run_id(self) -> str:
        run = self.field("run", str)
        # A command would also accept a path in place of an id, so reject paths.
        if not re.fullmatch(r"[\w-]+", run) or os.path.lexists(self.notebook().parent / run):
            raise Refusal(400, f"{run} is no id of a run")
        return run

    async def ask(self, verb: str, *flags: str, text: str = "", limit: float = TIMEOUT) -> bytes:
        notebook = self.notebook()
        arguments = (verb, *flags, "--", notebook.name)
        return await self.command.ask(notebook.parent, *arguments, text=text, limit=limit)
