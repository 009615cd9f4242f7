"""The routes that check and make the set-up: `doctor`, `init` and `kale.toml`."""

from typing import Any

from .base import Handler
from .command import Refusal

FILE_NAME = "kale.toml"
# What the panel's form has. The other settings are edited in the file.
FIELDS = ("namespace", "registry", "store", "storage_class", "kfp_host")
# `doctor` waits 90 s for each server that does not answer.
SETUP_SECONDS = 600


class Doctor(Handler):
    """Whether the request's engine is ready or, without one, all findings."""

    async def answer(self, *parts: str) -> bytes:
        engine = [self.engine()] if self.field("engine", str, "") else []
        return await self.ask("doctor", "--json", *engine, limit=SETUP_SECONDS)


class Init(Handler):
    async def answer(self, *parts: str) -> bytes:
        given = self.field("settings", dict)
        if unknown := [key for key in given if key not in FIELDS]:
            raise Refusal(400, f"the panel cannot set `{unknown[0]}`; edit {FILE_NAME}")
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
        create = ["--yes"] if self.field("create", bool) else []
        return await self.ask("init", "--json", *flags, *create, limit=SETUP_SECONDS)


class SettingsFile(Handler):
    """The path of the file with the notebook's settings, which this creates if there is none."""

    async def answer(self, *parts: str) -> dict[str, Any]:
        folder = self.notebook().parent.resolve()
        files = [above / FILE_NAME for above in (folder, *folder.parents)]
        file = next((it for it in files if it.exists()), files[0])
        if not file.resolve().is_relative_to(self.root()):
            raise Refusal(403, f"the settings are in {file}, outside the server's folder")
        try:
            if not file.exists():
                file.touch()
        except OSError as error:
            raise Refusal(403, f"{file} cannot be created: {error.strerror}") from error
        return {"path": file.relative_to(self.root()).as_posix()}


ROUTES = [("doctor", Doctor), ("init", Init), ("settings-file", SettingsFile)]
