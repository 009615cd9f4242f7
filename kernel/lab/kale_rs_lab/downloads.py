"""Outputs on their way to a browser. Each is a temporary file, and is never all in memory.

An output is fetched completely before its download starts, so the panel can report any error, and
a browser never saves half an output.
"""

import asyncio
import json
import secrets
import shutil
import tempfile
import zipfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from .command import Refusal

# How long a file is kept for a browser that does not ask for it.
KEPT_SECONDS = 300

# Writes an output to the path, and returns the JSON with the output's file name.
Fetch = Callable[[Path], Awaitable[bytes]]


class Download:
    def __init__(self, fetch: Fetch) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="kale-rs-download-"))
        # Gives the file, and the name under which the browser saves it.
        self.fetching = asyncio.create_task(self._fetch(fetch))

    async def _fetch(self, fetch: Fetch) -> tuple[Path, str]:
        output = self.folder / "output"
        name = json.loads(await fetch(output))["name"] or "output"
        if not output.is_dir():
            return output, name
        archive = self.folder / "output.zip"
        try:
            await asyncio.to_thread(_pack, output, archive)
        except OSError as error:
            raise Refusal(507, f"{name} cannot be packed in {self.folder}: {error}") from error
        return archive, f"{name}.zip"


def _pack(folder: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
        for path in sorted(folder.rglob("*")):
            if not path.is_symlink():
                packed.write(path, path.relative_to(folder))


class Downloads:
    def __init__(self) -> None:
        self._open: dict[str, Download] = {}

    def start(self, fetch: Fetch) -> str:
        """Returns the download's ticket."""
        ticket, loop = secrets.token_hex(16), asyncio.get_running_loop()
        download = self._open[ticket] = Download(fetch)
        download.fetching.add_done_callback(
            lambda _: loop.call_later(KEPT_SECONDS, self.remove, ticket)
        )
        return ticket

    def find(self, ticket: str) -> Download:
        if ticket not in self._open:
            raise Refusal(410, "the server no longer has this download; start it again")
        return self._open[ticket]

    def remove(self, ticket: str) -> None:
        """A file that is open can still be read to its end."""
        if download := self._open.pop(ticket, None):
            shutil.rmtree(download.folder, ignore_errors=True)

    async def stop(self) -> None:
        tasks = [download.fetching for download in self._open.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for ticket in list(self._open):
            self.remove(ticket)
