"""Verifies the analysis against what a task did, and records the difference for the next analysis."""

import json
import os
from collections.abc import Iterable
from typing import Any

from .plan import Effects, Failure, Plan
from .store import Store

# As in `compiler/src/python/lessons.rs`.
MIME = "application/vnd.kale.lesson+json"
FOLDER = "lessons"
ANY_PATH = ""
MOST_PATHS = 20


def merge(one: Effects, other: Effects) -> Effects:
    merged = dict(one)
    for key, value in other.items():
        if isinstance(value, bool):
            merged[key] = value or merged.get(key, False)
        else:
            merged[key] = sorted({*value, *merged.get(key, ())})
    return merged


def is_within(path: str, folder: str) -> bool:
    return folder in (ANY_PATH, path) or path.startswith(folder + "/")


def undeclared(paths: set[str], declared: list[str]) -> list[str]:
    new = sorted(path for path in paths if not any(is_within(path, it) for it in declared))
    return new if len(new) <= MOST_PATHS else [ANY_PATH]


def common_path(paths: Iterable[str], others: list[str]) -> str | None:
    shared = (it for it in paths if any(is_within(it, o) or is_within(o, it) for o in others))
    return next((f"the file `{path}`" if path else "files" for path in shared), None)


class Lessons:
    def __init__(self, plan: Plan, index: int, ancestry: list[int], store: Store) -> None:
        self.tasks, self.index, self.store = plan["tasks"], index, store
        self.own = self.tasks[index]
        self.beside = [
            other
            for other in range(len(self.tasks))
            if other != index and not (ancestry[index] >> other | ancestry[other] >> index) & 1
        ]
        # Only the store beside the notebook is read by the next analysis.
        is_beside = store.root and os.path.realpath(store.root) == os.path.realpath(".kale")
        self.root = store.root if is_beside and not store.is_pod else None
        self.recorded: dict[str, Effects] = {}

    def read(self, task: int) -> Effects:
        try:
            with open(f"{self.root}/{FOLDER}/{self.tasks[task]['lesson']}.json", "rb") as file:
                return dict(json.load(file))
        except (OSError, ValueError, TypeError):
            return {}

    def record(self, task: int, lesson: Effects) -> None:
        lesson, digest = {key: it for key, it in lesson.items() if it}, self.tasks[task]["lesson"]
        self.recorded[digest] = merge(self.recorded.get(digest, {}), lesson)
        if self.root and (merged := merge(known := self.read(task), lesson)) != known:
            with self.store.create(f"{self.root}/{FOLDER}/{digest}.json") as file:
                file.write(json.dumps(merged).encode())

    def note_effects(self, has_written: bool, is_outside: bool) -> None:
        """Tells the command which tasks could give another result if they ran again."""
        if self.root and (has_written or is_outside):
            name = "files" if has_written else self.index
            with self.store.create(f"{self.root}/{self.store.prefix}/effects/{name}"):
                pass

    def failure(self, problem: str, remedy: str, by_hand: str, place: Any = None) -> Failure:
        if self.store.is_pod:
            self.store.supervisor.display(MIME, json.dumps(self.recorded))
        if not self.root and not self.store.is_pod:
            return Failure(f"{problem}; {by_hand}, and compile again", place)
        return Failure(
            f"{problem}. The next `kale-rs run` of the notebook {remedy}; or {by_hand}", place
        )

    def unstorable(self, name: str, reason: str, task: int) -> Failure:
        step = self.tasks[task]["steps"][-1]
        problem = f"`{name}` cannot pass from `{step}` to another process ({reason})"
        return self.failure(problem, "joins the steps that use it", "put their cells in one step")

    def verify(self, lesson: Effects, rebound: set[str], setting: str) -> None:
        """Fails if a task that does not wait for this one, nor this for it, has needed to.

        `lesson` is what the task did beyond its declared effects. Of two tasks that finish at the
        same time, at least one sees the other's lesson.
        """
        self.record(self.index, lesson)
        for index in self.beside:
            other = self.tasks[index]
            theirs = merge(other["effects"], self.read(index))
            # Without a common directory for lessons, the other task may have done anything.
            if not self.root:
                theirs["draws"] = True
                theirs["read"] = [ANY_PATH] if lesson["written"] else theirs["read"]
            is_later, paths = index > self.index, theirs["read"] + theirs["written"]
            names = [it for it in lesson["changes"] if is_later or it not in rebound]
            used = [it for it in names if theirs["reads_all"] or it in other["reads"]]
            problems = [
                used and f"it changed `{used[0]}`",
                lesson["configures"] and is_later and f"it changed the setting `{setting}`",
                lesson["draws"] and theirs["draws"] and "it drew from a seeded random generator",
            ]
            if not (self.own["is_independent"] or other["is_independent"]):
                written, read = (
                    common_path(lesson["written"], paths),
                    common_path(lesson["read"], theirs["written"]),
                )
                problems += [
                    written and f"it wrote {written}",
                    read and f"it read {read}",
                    lesson["outside"] and theirs["outside"] and "it used the network or a process",
                ]
            if problem := next(filter(None, problems), None):
                step = other["steps"][0]
                first, last = (self.own, other) if is_later else (other, self.own)
                raise self.failure(
                    f"{problem}, which its code does not show and `{step}` may use too",
                    "runs them in order",
                    f"tag `{last['steps'][0]}` with `prev:{first['steps'][-1]}`",
                )
