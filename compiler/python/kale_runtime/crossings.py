"""Loads the variables that come from Rust steps, and stores those that Rust steps read."""

from typing import Any

from .plan import Crossing, Failure, Plan, Task
from .store import Sink, Store


class Crossings:
    def __init__(self, plan: Plan, task: Task, store: Store, namespace: dict[str, Any]) -> None:
        self.store, self.namespace = store, namespace
        self.by_value = {it["value"]: it for it in plan["crossings"]}
        last = task["cells"][-1][0]
        # The variables of which a Rust step below has a copy already.
        self.copied = {it["name"] for it in plan["copies"] if it["from"] <= last < it["to"]}
        self.digests: list[tuple[Crossing, bytes | None]] = []

    def load(self, value: str) -> None:
        if crossing := self.by_value.get(value):
            from . import portable

            name = crossing["name"]
            with open(self.store.fetch(value), "rb") as file:
                try:
                    self.namespace[name] = portable.read(file)
                except (ImportError, TypeError, ValueError) as error:
                    raise Failure(f"`{name}` cannot pass from Rust: {error}") from None
            self.digests += [(crossing, self.digest(crossing))] if name in self.copied else []

    def save(self, value: str) -> None:
        if crossing := self.by_value.get(value):
            self.copied.discard(crossing["name"])
            with self.store.write(value) as sink:
                self.write(crossing, sink)

    def write(self, crossing: Crossing, sink: Sink) -> None:
        from . import portable

        name = crossing["name"]
        if name not in self.namespace:
            raise Failure(f"a Rust cell needs `{name}`, which is not defined")
        value = self.namespace[name]
        try:
            parts = portable.Encoder(crossing["rust_type"]).file(value)
        except (ImportError, TypeError, ValueError) as error:
            raise Failure(
                f"`{name}`, of the type `{type(value).__name__}`, cannot pass to Rust ({error}); "
                "convert it to numbers, strings, lists, dicts, arrays or a frame"
            ) from None
        for part in parts:
            sink.write(part)

    def digest(self, crossing: Crossing) -> bytes | None:
        try:
            self.write(crossing, sink := Sink())
        except Failure:
            return None
        return sink.hash.digest()

    def outdated(self, changed: set[str]) -> list[str]:
        """The variables whose copies in Rust lack a change. `changed` is of the stored ones."""
        changed = changed | {it["name"] for it, old in self.digests if self.digest(it) != old}
        return sorted(changed & self.copied)
