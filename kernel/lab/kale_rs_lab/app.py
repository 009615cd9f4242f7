"""The server extension: its one setting, its routes and its shutdown."""

from jupyter_server.extension.application import ExtensionApp
from traitlets import Unicode

from . import handlers
from .command import Command
from .streams import Streams


class KaleRs(ExtensionApp):
    name = "kale_rs_lab"

    command = Unicode(
        help="The kale-rs command. By default the one that installed the kernel, or else PATH's."
    ).tag(config=True)

    def initialize_handlers(self) -> None:
        command = Command(self.command, self.settings["kernel_spec_manager"])
        self.streams = Streams()
        services = {"command": command, "streams": self.streams}
        self.handlers = [(f"/kale-rs/{path}", kind, services) for path, kind in handlers.ROUTES]

    async def stop_extension(self) -> None:
        await self.streams.stop()
