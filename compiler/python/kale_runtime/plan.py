"""The analysis of the notebook, as `src/lib.rs` and `src/effects.rs` define it."""

from typing import Any, TypedDict

# The fields of `Effects`: each is a flag, or a list of names or paths.
Effects = dict[str, Any]


class Cell(TypedDict):
    number: int
    source: str
    digest: str
    parameters: list[tuple[str, dict[str, int]]]
    injects: bool


class Replay(TypedDict):
    cell: int
    source: str
    names: list[str]
    is_parameter: bool


class Import(TypedDict):
    module: str
    cell: int
    is_required: bool


class Parameter(TypedDict):
    name: str
    type: str
    default: str


class Task(TypedDict):
    steps: list[str]
    cells: list[tuple[int, str]]
    needs: list[int]
    lesson: str
    reads: list[str]
    binds: list[str]
    passes: list[str]
    parameters: list[str]
    effects: Effects
    texts: list[str]
    binds_any: bool
    has_star_import: bool
    is_independent: bool


class Crossing(TypedDict):
    name: str
    value: str
    rust_type: str


Copied = TypedDict("Copied", {"name": str, "from": int, "to": int})


class Plan(TypedDict):
    cells: list[Cell]
    replays: list[Replay]
    parameters: list[Parameter]
    metrics: list[tuple[str, int]]
    outputs: list[tuple[str, int]]
    tasks: list[Task]
    imports: list[Import]
    crossings: list[Crossing]
    copies: list[Copied]


class Failure(Exception):
    """Ends the task. `place` is a cell, with a line and a column if they are known."""

    def __init__(self, message: str, place: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.place = place


def ancestry(plan: Plan) -> list[int]:
    """For each task, a bit for each task that it waits for, directly or not."""
    masks: list[int] = []
    for task in plan["tasks"]:
        mask = 0
        for need in task["needs"]:
            mask |= masks[need] | 1 << need
        masks.append(mask)
    return masks


def members(mask: int) -> list[int]:
    return [index for index in range(mask.bit_length()) if mask >> index & 1]
