"""The server side of the kale-rs panel. It runs the `kale-rs` command and returns the output."""

from typing import Any

from .app import KaleRs


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    return [{"module": __name__, "app": KaleRs}]
