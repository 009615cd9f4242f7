"""The notebook's variables, as the tasks above have stored them.

Each stored value is a *piece*. A piece links to the objects that earlier pieces hold, so the pieces
form one object graph, and no object is stored twice. A task that changes an object stores its piece
again, with each piece that links to it.

A task stores two values: its pieces, and an index of them. An index refers to another task by its
position among the ancestors, and not by its name, so that it stays valid when steps are renamed.
"""

import itertools
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import frames
from .arrays import Region
from .definitions import Unstorable
from .pickling import Owners, Reader, Writer, has_identity
from .plan import Failure, members
from .store import Sink, Store

FORMAT = 1


class Piece:
    def __init__(self, task: int, number: int) -> None:
        self.task, self.number = task, number
        # Where the piece starts, and the size of its pickle.
        self.offset = self.size = 0
        self.links: list[Piece] = []
        # The arrays of other pieces that the piece's frames use, each with its index there.
        self.borrowed: list[tuple[Piece, int]] = []
        # Why the value cannot be stored.
        self.flaw: str | None = None
        # Every name that has had this value.
        self.names: set[str] = set()
        self.value: object = None
        self.objects: dict[int, object] | None = None
        self.fingerprint: object = None
        self.regions: list[Region] = []

    def first_flaw(self) -> str | None:
        return self.flaw or next((it.flaw for it in self.links if it.flaw), None)


class Binding(NamedTuple):
    # The task that has bound the name, and the last task that has stored its value.
    origin: int
    task: int
    # None if the name has been deleted.
    piece: Piece | None


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, Unstorable) else f"{type(error).__name__}: {error}"


class Heap:
    def __init__(
        self, store: Store, task: int, ancestry: list[int], values: dict[int, str]
    ) -> None:
        """`values` has each task's index in the slot `2 * task`, and its pieces in the next."""
        self.store, self.task, self.values = store, task, values
        self.ancestors = members(ancestry[task])
        self.pieces: dict[int, list[Piece]] = {}
        self.history: dict[int, dict[str, Binding]] = {}
        self.bindings: dict[str, Binding] = {}
        self.owners: Owners = {}
        self.loaded: list[Piece] = []
        self.protection: list[object] = []
        # Each loaded frame, with its use of memory and the first task that has stored some of that.
        self.frames: list[tuple[Any, dict[int, tuple[Any, int, int]], int]] = []
        for other in self.ancestors:
            self.read_index(other, [*members(ancestry[other]), other])

    def read_index(self, task: int, tasks: list[int]) -> None:
        with open(self.store.fetch(self.values[2 * task]), "rb") as file:
            index = json.load(file)
        if (index["format"], index["tasks"]) != (FORMAT, len(tasks)):
            raise Failure("its stored inputs are of another pipeline; run with `--resume` instead")
        pieces = self.pieces[task] = []
        for offset, size, links, borrowed, flaw in index["pieces"]:
            pieces.append(piece := Piece(task, len(pieces)))
            piece.offset, piece.size, piece.flaw = offset, size, flaw
            piece.links = [self.pieces[tasks[other]][number] for other, number in links]
            piece.borrowed = [(piece.links[link], number) for link, number in borrowed]
        self.history[task] = {}
        for name, (origin, place) in index["names"].items():
            held = place and self.pieces[tasks[place[0]]][place[1]]
            binding = self.history[task][name] = Binding(tasks[origin], task, held)
            if held:
                held.names.add(name)
            if name not in self.bindings or binding[:2] > self.bindings[name][:2]:
                self.bindings[name] = binding

    def load(self, piece: Piece) -> object:
        """Raises `Unstorable` if the value cannot be had."""
        needed, stack = {}, [piece]
        while stack:
            if (it := stack.pop()).objects is None and it not in needed:
                needed[it] = (it.task, it.number)
                stack += it.links
        for it in sorted(needed, key=needed.__getitem__):
            if it.flaw:
                raise Unstorable(it.flaw)
            with open(self.store.fetch(self.values[2 * it.task + 1]), "rb") as file:
                file.seek(it.offset)
                reader = Reader(
                    file, it.offset + it.size, [link.objects or {} for link in it.links]
                )
                try:
                    it.value, objects = reader.read()
                except (MemoryError, OSError, EOFError):
                    raise
                except Exception as error:
                    raise Unstorable(f"it cannot be loaded: {explain(error)}") from error
            self.adopt(it, objects)
            self.loaded.append(it)
        return piece.value

    def adopt(self, piece: Piece, objects: dict[int, object]) -> None:
        piece.objects = {index: it for index, it in objects.items() if has_identity(it)}
        for index, thing in piece.objects.items():
            self.owners.setdefault(id(thing), (piece, index))

    def fingerprints(self) -> list[object]:
        """For each loaded piece, something that changes with its content or its objects."""
        found: list[object] = []
        known: list[Region] = []
        for piece in self.loaded:
            writer = Writer(Sink(), piece, self.owners, known)
            try:
                writer.write(piece.value)
                found.append((writer.sink.hash.digest(), writer.visits, list(writer.links)))
            except Exception:
                found.append(object())
            writer.clear_memo()
            piece.regions = writer.memory.regions
            known += piece.regions
        return found

    def begin(self) -> None:
        """Call this when the inputs have been loaded."""
        objects = [it for piece in self.loaded for it in (piece.objects or {}).values()]
        others = (it for it in itertools.chain(*self.pieces.values()) if it.objects is None)
        lent = [
            owner.objects.get(at) for it in others for owner, at in it.borrowed if owner.objects
        ]
        self.protection = frames.protect(objects, lent)
        for frame in frames.of_types(objects, "DataFrame", "Series"):
            usage = frames.usage(frame)
            owners = (self.owners[key][0] for key in (id(frame), *usage) if key in self.owners)
            self.frames.append((frame, usage, min(it.task for it in owners)))
        for piece, fingerprint in zip(self.loaded, self.fingerprints(), strict=True):
            piece.fingerprint = fingerprint
            # These would keep arrays and buffers from being resized.
            piece.regions = []

    def changed(self) -> set[Piece]:
        """The pieces whose objects have changed, and those that link to one of them."""
        pairs = zip(self.loaded, self.fingerprints(), strict=True)
        changed = {piece for piece, fingerprint in pairs if fingerprint != piece.fingerprint}
        for piece in itertools.chain(*self.pieces.values()):
            if not changed.isdisjoint(piece.links):
                changed.add(piece)
        return changed

    def origin_of_written_view(self, namespace: dict[str, Any]) -> int | None:
        """The task that has stored a frame which this task wrote to, while an array is a view of it.

        Whether such a view sees the write depends on other frames, which may not have been stored.
        """
        if not self.frames:
            return None
        objects = list(namespace.values())
        for it in namespace.values():
            objects += it.values() if type(it) is dict else it if type(it) in (list, tuple) else ()
        pieces = {piece for piece, _ in self.owners.values()}.union(self.loaded)
        objects += (it for piece in pieces for it in (piece.objects or {}).values())
        viewed = frames.viewed(objects)
        for frame, before, task in self.frames:
            now = frames.usage(frame) if viewed & before.keys() else {}
            if any(
                key not in now or now[key][1:] != before[key][1:] for key in viewed & before.keys()
            ):
                return task
        return None

    def save(
        self, bound: dict[str, object], deleted: Iterable[str], changed: set[Piece], stale: set[str]
    ) -> dict[str, str]:
        """Stores the task's variables, and returns the reason for each that cannot be stored.

        `stale` has the names that the task has bound again, whether or not they are in `bound`.
        """
        new: list[Piece] = []
        names = {name: Binding(self.task, self.task, None) for name in deleted}
        again: dict[str, tuple[int, object]] = {}
        for name, (origin, _, piece) in self.bindings.items():
            if piece in changed and piece and name not in stale and name not in names:
                try:
                    again[name] = origin, self.load(piece)
                except Unstorable as error:
                    new.append(flawed := Piece(self.task, len(new)))
                    flawed.flaw, names[name] = str(error), Binding(origin, self.task, flawed)
        kept = [piece for piece in self.loaded if piece not in changed]
        self.owners = {key: it for key, it in self.owners.items() if it[0] not in changed}
        # `a is b` also holds for two names of one tuple or string.
        same = {id(piece.value): piece for piece in kept if not isinstance(piece.value, int | None)}
        known = [region for piece in kept for region in piece.regions]
        values = again | {name: (self.task, value) for name, value in bound.items()}
        with self.store.write(self.values[2 * self.task + 1]) as sink:
            for name, (origin, value) in values.items():
                if id(value) not in same:
                    new.append(same.setdefault(id(value), Piece(self.task, len(new))))
                    self.write(new[-1], value, sink, known)
                names[name] = Binding(origin, self.task, same[id(value)])
        mark_overlaps(kept, new)
        self.write_index(new, names, sink.hash.hexdigest())
        return {name: it.piece.flaw for name, it in names.items() if it.piece and it.piece.flaw}

    def write(self, piece: Piece, value: object, sink: Sink, known: list[Region]) -> None:
        piece.offset, piece.value = sink.size, value
        writer = Writer(sink, piece, self.owners, known)
        try:
            piece.size = writer.write(value)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            piece.flaw = explain(error)
        else:
            piece.links, piece.regions = list(writer.links), writer.memory.regions
            known += piece.regions
            self.adopt(piece, writer.objects())
            owners = (
                self.owners.get(id(it)) for it in frames.held([*(piece.objects or {}).values()])
            )
            piece.borrowed = [it for it in owners if it and it[0] in writer.links]
        writer.clear_memo()

    def write_index(self, pieces: list[Piece], names: dict[str, Binding], digest: str) -> None:
        position = {task: at for at, task in enumerate([*self.ancestors, self.task])}

        def place(piece: Piece | None) -> Any:
            return piece and (position[piece.task], piece.number)

        def describe(it: Piece) -> Any:
            borrowed = [(it.links.index(owner), number) for owner, number in it.borrowed]
            return it.offset, it.size, list(map(place, it.links)), borrowed, it.flaw

        index = {
            "format": FORMAT,
            "tasks": len(position),
            "objects": digest,
            "pieces": list(map(describe, pieces)),
            "names": {name: (position[it.origin], place(it.piece)) for name, it in names.items()},
        }
        with self.store.write(self.values[2 * self.task]) as sink:
            sink.write(json.dumps(index, sort_keys=True).encode())


def mark_overlaps(kept: list[Piece], new: list[Piece]) -> None:
    """Finds the memory that would be loaded twice, and so would no longer be shared."""
    regions = [(it, piece) for piece in kept + new for it in piece.regions]
    regions.sort(key=lambda pair: pair[0].start)
    last, is_new = None, set(new)
    for region, piece in regions:
        if last and region.start < last[0].end and region.owner is not last[0].owner:
            for it in (
                {piece, last[1]} & is_new if region.is_writable or last[0].is_writable else ()
            ):
                it.flaw = "it shares memory with another value, in a way that cannot be stored"
        if not last or region.end > last[0].end:
            last = region, piece
    for piece in new:
        piece.flaw = piece.first_flaw()
