"""The server side of the kale-rs panel. It runs the `kale-rs` command and passes on its answers."""

from typing import Any

from .app import KaleRs


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    return [{"module": __name__, "app": KaleRs}]
