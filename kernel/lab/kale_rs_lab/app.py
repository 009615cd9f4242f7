"""The server extension: its one setting, its routes and its shutdown."""

from jupyter_server.extension.application import ExtensionApp
from traitlets import Unicode

from . import handlers, history, settings
from .base import Services
from .command import Command
from .downloads import Downloads
from .streams import Streams


class KaleRs(ExtensionApp):
    name = "kale_rs_lab"

    command = Unicode(
        help="The kale-rs command. By default the one that installed the kernel, or else PATH's."
    ).tag(config=True)

    def initialize_handlers(self) -> None:
        command = Command(self.command, self.settings["kernel_spec_manager"])
        self.services = Services(command, Streams(), Downloads())
        routes = [*handlers.ROUTES, *history.ROUTES, *settings.ROUTES]
        self.handlers = [
            (f"/kale-rs/{at}", kind, {"services": self.services}) for at, kind in routes
        ]

    async def stop_extension(self) -> None:
        await self.services.downloads.stop()
        await self.services.streams.stop()
