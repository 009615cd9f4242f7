"""pandas copies shared memory before it writes, but a loaded frame does not know what it shares."""

import collections
import sys
import zlib
from collections.abc import Iterable
from typing import Any

from .arrays import flat, root_of


def memory(values: Any) -> object:
    values = getattr(values, "_ndarray", getattr(values, "_data", values))
    return root_of(values) if isinstance(values, sys.modules["numpy"].ndarray) else values


def of_types(objects: Iterable[Any], *names: str) -> list[Any]:
    pandas = sys.modules.get("pandas")
    kinds = tuple(getattr(pandas, name) for name in names if hasattr(pandas, name))
    return list({id(it): it for it in objects if issubclass(type(it), kinds)}.values())


def blocks(objects: Iterable[Any]) -> list[Any]:
    frames = of_types(objects, "DataFrame", "Series")
    return [block for frame in frames for block in getattr(frame._mgr, "blocks", ())]


def held(objects: list[Any]) -> list[object]:
    """The arrays that the frames and indexes among `objects` use, once for each use."""
    indexes = [vars(it).get("_data") for it in of_types(objects, "Index")]
    return [memory(it) for it in [block.values for block in blocks(objects)] + indexes]


def usage(frame: Any) -> dict[int, tuple[Any, int, int]]:
    """For each array that `frame` uses: the array, how many elements it uses, and a checksum."""
    found: dict[int, tuple[Any, int, int]] = {}
    for block in blocks([frame]):
        root: Any = memory(block.values)
        if id(root) not in found and type(root).__name__ == "ndarray" and root.size:
            is_plain = flat(root) is not None and not root.dtype.hasobject
            found[id(root)] = (
                root,
                0,
                zlib.crc32(flat(root).view("u1") if is_plain else root.tobytes()),
            )
        if id(root) in found:
            _, size, checksum = found[id(root)]
            found[id(root)] = root, size + block.values.size, checksum
    return found


def viewed(objects: Iterable[Any]) -> set[int]:
    """The arrays of which `objects` has views as `to_numpy` gives them, which are read-only."""
    arrays = (it for it in objects if type(it).__name__ == "ndarray")
    return {id(root_of(it)) for it in arrays if not it.flags.writeable}


def protect(objects: list[Any], elsewhere: list[object]) -> list[object]:
    """Returns shallow copies of the shared blocks, which make pandas copy them while they live.

    `elsewhere` has the arrays that frames which are not loaded use. An array that only one frame
    has stays writable in place, as `to_numpy` can show.
    """
    holders = collections.Counter(map(id, held(objects) + elsewhere))
    return [
        block.copy(deep=False)
        for block in blocks(objects)
        if type(block.values).__name__ != "ndarray" or holders[id(memory(block.values))] > 1
    ]
