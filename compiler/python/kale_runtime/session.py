"""The notebook's namespace in one task: restored before the cells run, and stored afterwards."""

import contextlib
import os
import re
import sys
import warnings
from importlib import import_module
from typing import Any

from . import generators, hidden, leftovers, settings
from .crossings import Crossings
from .definitions import Unstorable
from .heap import Heap
from .lessons import Lessons, undeclared
from .plan import Failure, Plan, Replay
from .shell import ZmqLikeShell
from .trace import Trace

IPYTHON_NAMES = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_exit_code|__\w+__")
# How pickle and `getattr` say that `__main__` lacks a name.
NOT_IN_MAIN = re.compile(
    r"(?:attribute lookup |not found as __main__\.|Can't get attribute '"
    r"|module '__main__' has no attribute ')(\w+)"
)


class Session:
    def __init__(
        self, plan: Plan, shell: ZmqLikeShell, heap: Heap, lessons: Lessons, trace: Trace
    ) -> None:
        self.plan, self.shell, self.heap, self.lessons, self.trace = (
            plan,
            shell,
            heap,
            lessons,
            trace,
        )
        self.task = lessons.own
        self.effects, self.reads = self.task["effects"], set(self.task["reads"])
        self.namespace: dict[str, Any] = shell.user_ns
        self.hidden = dict(self.namespace)
        hidden.prepare(plan, {number for number, _ in self.task["cells"]})
        self.settings = settings.Settings()
        # The last task that has bound each name with a statement which this task has repeated.
        self.replayed: dict[str, int] = {}
        self.start: dict[str, Any] = {}

    def needs(self, name: str) -> bool:
        return self.effects["reads_all"] or name in self.reads

    def restore(self, literals: dict[str, str]) -> None:
        search: dict[str, None] = {}
        above: set[int] = set()
        for index, task in enumerate(self.plan["tasks"][: self.heap.task]):
            search |= dict.fromkeys(map(os.path.abspath, sys.path))
            stored = self.heap.history.get(index, {}).items()
            early = {
                name: it.piece
                for name, it in stored
                if " " in name and settings.group(name) in settings.EARLY
            }
            self.settings.restore({name: it and self.heap.load(it) for name, it in early.items()})
            # The task may have imported a module before it changed where modules are found.
            current = list(sys.path)
            sys.path += [path for path in search if path not in current]
            cells = {number for number, _ in task["cells"]}
            above |= cells
            for replay in self.plan["replays"]:
                if replay["cell"] in cells:
                    self.repeat(replay, index, literals)
            sys.path[:] = [path for path in sys.path if path in current or path not in search]
        for it in self.plan["imports"]:
            if it["cell"] in above and it["module"].partition(".")[0] in sys.modules:
                with contextlib.suppress(Exception):
                    import_module(it["module"])
        for name in self.replayed.keys() & self.task["binds"]:
            if not self.needs(name):
                del self.namespace[name]
        self.settings.restore(self.load())
        self.start = dict(self.namespace)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.heap.begin()
        self.settings.begin()

    def repeat(self, replay: Replay, task: int, literals: dict[str, str]) -> None:
        source, names = replay["source"], replay["names"]
        if replay["is_parameter"]:
            if names[0] not in self.task["parameters"]:
                self.replayed[names[0]] = task
                self.namespace.pop(names[0], None)
                return
            source = f"{names[0]} = {literals[names[0]]}" if names[0] in literals else source
        shell: Any = self.shell
        bound: dict[str, Any] = {}
        self.trace.is_on = True
        try:
            with shell.builtin_trap:
                exec(
                    shell.compile(shell.transform_cell(source), "<replay>", "exec"),
                    self.namespace,
                    bound,
                )
        except Exception as error:
            # A step in another image need not have the packages of the steps above it.
            if self.reads.intersection(names):
                place = {"cell": replay["cell"], "position": None}
                raise Failure(f"`{source}` fails in this step: {error!r}", place) from error
        finally:
            self.trace.is_on = False
        self.namespace |= bound
        self.replayed |= dict.fromkeys(bound, task)

    def load(self) -> dict[str, Any]:
        """Loads the variables that the task needs, and returns the settings."""
        found: dict[str, Any] = {}
        failures = []
        for name, (origin, task, piece) in self.heap.bindings.items():
            is_setting = " " in name
            if not (is_setting or self.needs(name)) or origin < self.replayed.get(name, 0):
                continue
            self.replayed.pop(name, None)
            self.namespace.pop(name, None)
            try:
                if piece:
                    (found if is_setting else self.namespace)[name] = self.heap.load(piece)
            except Unstorable as error:
                self.lessons.record(
                    task, {"holds_process": True} if is_setting else {"unstorable": [name]}
                )
                failures.append((name, str(error), task))
        if failures:
            raise self.lessons.unstorable(*failures[0])
        return found

    def missing_name(self, error: BaseException | None) -> str | None:
        """A variable of an earlier task that a cell has used although its source does not show it."""
        above = self.plan["tasks"][: self.heap.task]
        for _ in range(20):
            quoted = re.search(r"'(\w+)'", str(error)) if isinstance(error, NameError) else None
            quoted = quoted or NOT_IN_MAIN.search(str(error))
            if quoted and not self.needs(quoted[1]):
                if any(it["binds_any"] or quoted[1] in it["binds"] for it in above):
                    return quoted[1]
            error = error and (error.__cause__ or error.__context__)
        return None

    def is_users(self, name: object) -> bool:
        """Whether code that the analysis has not seen may have bound `name` for later cells."""
        if not isinstance(name, str) or not name.isidentifier() or IPYTHON_NAMES.fullmatch(name):
            return False
        return self.task["binds_any"] or not (name[0] == "_" or self.task["has_star_import"])

    def check_copies(self, outdated: list[str]) -> None:
        """Fails if the task has changed something whose copy or view may not follow the change."""
        if outdated:
            self.lessons.record(self.heap.task, {"changes": outdated})
            name = outdated[0]
            problem = f"it changed `{name}`, which its code does not show and a Rust cell reads"
            raise self.lessons.failure(problem, "passes it again", f"add `{name} = {name}`")
        if (origin := self.heap.origin_of_written_view(self.namespace)) is not None:
            self.lessons.record(origin, {"holds_process": True})
            problem = "it wrote to a frame of an earlier step, of which an array is a view"
            raise self.lessons.failure(problem, "joins those steps", "use `to_numpy(copy=True)`")

    def store(self, crossings: Crossings) -> None:
        task, effects, namespace, start = self.task, self.effects, self.namespace, self.start
        changes = self.settings.finish()
        self.trace.finish()
        self.trace.note_folders(effects["read"], effects["written"])
        warnings.simplefilter("ignore")
        if not effects["configures"]:
            changes = {
                name: it for name, it in changes.items() if settings.group(name) != "warnings"
            }
        held = [name for name in changes if not settings.can_carry(name)]
        held += leftovers.running_threads() + leftovers.patches(self.plan, namespace)
        passes, binds = set(task["passes"]), set(task["binds"])
        rebound = {
            name
            for name in start | namespace
            if start.get(name, start) is not namespace.get(name, start)
        }
        unseen = {name for name in rebound - binds if self.is_users(name)}
        # A task that does not read a parameter has only its default.
        defaults = {it["name"] for it in self.plan["parameters"]} - set(task["parameters"])
        wanted = (
            passes
            | (unseen | set(effects["keeps"]) | (binds if task["binds_any"] else set())) - defaults
        )
        # The cells may have bound such a name to the same object again.
        rebound |= passes & self.replayed.keys() & namespace.keys()
        wanted &= rebound
        bound = {name: value for name, value in namespace.items() if name in wanted}
        bound |= {name: value for name, value in changes.items() if name not in held}
        changed = self.heap.changed()
        flaws = self.heap.save(
            bound, sorted(wanted - namespace.keys()), changed, rebound | changes.keys()
        )
        names = {name for piece in changed for name in piece.names}
        current = {
            name for name in names if " " in name and self.heap.bindings[name].piece in changed
        }
        held += [name for name in flaws if " " in name]
        drawn = [name for name in changes if settings.group(name) in generators.NAMES]
        # Later tasks need the first state of a generator, even if they do not seem to draw from it.
        configured = sorted(current | changes.keys() - (self.heap.bindings.keys() & drawn))
        unseen = set() if task["binds_any"] else unseen
        trace = self.trace
        lesson = {
            "changes": sorted(
                {it for it in names if " " not in it} - set(effects["changes"]) | unseen
            ),
            "unstorable": sorted(name for name in flaws if " " not in name),
            "keeps": sorted(passes),
            "read": undeclared(trace.paths(False), effects["read"] + effects["written"]),
            "written": undeclared(trace.paths(True), effects["written"]),
            "outside": trace.network or trace.commands,
            "draws": bool(drawn),
            "configures": bool(configured),
            "holds_process": bool(held),
        }
        for key in ("outside", "draws", "configures", "holds_process"):
            lesson[key] = lesson[key] and not effects[key]
        if effects["outside"]:
            lesson["read"] = lesson["written"] = []
        self.lessons.record(self.heap.task, lesson)
        self.check_copies(crossings.outdated(names | (rebound - binds)))
        for name in sorted(passes & flaws.keys())[:1]:
            raise self.lessons.unstorable(name, flaws[name], self.heap.task)
        if held and self.heap.task + 1 < len(self.plan["tasks"]):
            problem = f"it leaves `{held[0]}` in a state that cannot pass to another process"
            raise self.lessons.failure(
                problem, "joins it with the steps below", "put their cells in one step"
            )
        self.lessons.verify(lesson, unseen - names, configured[0] if configured else "")
        # A later analysis could put a task beside this one without knowing the lesson.
        if not self.lessons.root and any(
            lesson[key] for key in ("changes", "draws", "configures", "holds_process", "written")
        ):
            trace.gap = trace.gap or "it has changed something that its code does not show"
