"""Finds what cells have left in their process that no other process can be given."""

import re
import sys
import threading
from typing import Any

from . import library
from .definitions import is_from_a_cell
from .plan import Plan

STORED = re.compile(r"""\.(\w+)\s*[-+*|]?=(?!=)|setattr\([^,]*,\s*["'](\w+)""")


def stored_attributes(sources: list[str]) -> set[str]:
    return {first or second for source in sources for first, second in STORED.findall(source)}


def patches(plan: Plan, namespace: dict[str, Any]) -> list[str]:
    """The attributes of imported modules and classes that a cell has set, and no task repeats.

    A library changes its own globals too, so only the names that some cell assigns are compared.
    """
    names = stored_attributes([cell["source"] for cell in plan["cells"]])
    names -= stored_attributes([replay["source"] for replay in plan["replays"]])
    found = []
    for owner, thing in namespace.items():
        if issubclass(type(thing), type) and library.is_importable(thing):
            found += [f"{owner}.{key}" for key, it in vars(thing).items() if is_from_a_cell(it)]
        now = library.namespace_of(thing)
        then = None if thing is sys else library.originals.get(now.get("__name__", ""))
        for name in sorted(names & now.keys()) if then else ():
            if (
                then
                and now[name] is not then.get(name, then)
                and not library.namespace_of(now[name])
            ):
                found.append(f"{owner}.{name}")
    return found


def running_threads() -> list[str]:
    """The threads that run code of the notebook."""
    frames = sys._current_frames()
    found = []
    for thread in threading.enumerate():
        frame = None if thread is threading.current_thread() else frames.get(thread.ident or 0)
        while frame and not frame.f_code.co_filename.startswith("<cell-"):
            frame = frame.f_back
        found += [f"thread {thread.name}"] if frame else []
    return found
