"""Executes a task's actions, as `plan/src/action.rs` defines them."""

import atexit
import contextlib
import gc
import io
import math
import os
import signal
import sys
import traceback
from typing import Any

from . import values
from .crossings import Crossings
from .heap import Heap
from .lessons import Lessons
from .plan import Failure, Plan, ancestry
from .store import Store
from .supervisor import Supervisor, flush
from .trace import WRITE, Trace

EXIT_SECONDS = 30


class Task:
    def __init__(self, plan: Plan, supervisor: Supervisor) -> None:
        self.plan, self.supervisor = plan, supervisor
        self.actions = [word.split(":", 1) for word in supervisor.arguments]
        supervisor.send("Step", self.words("step")[0])
        self.actions.remove(["step", self.words("step")[0]])
        self.given = dict(word.split("=", 1) for word in self.words("param"))
        self.store = Store(supervisor, dict(word.split("=", 1) for word in self.words("file")))
        slots = (word.split(":", 1) for word in self.words("load") + self.words("save"))
        self.slots = {int(slot): value for slot, value in slots}
        index, masks = int(self.words("save")[-1].split(":")[0]) // 2, ancestry(plan)
        self.lessons = Lessons(plan, index, masks, self.store)
        self.heap = Heap(self.store, index, masks, self.slots)

    def words(self, verb: str) -> list[str]:
        return [rest for other, rest in self.actions if other == verb]

    def run(self) -> dict[str, object]:
        """Returns the task's accesses."""
        try:
            from . import shell
        except ImportError as error:
            raise Failure(
                f"{sys.executable} cannot import IPython, which runs the cells ({error})"
            ) from None
        from .session import Session

        plan, own = self.plan, self.lessons.own
        self.shell, self.trace = shell.start(self.supervisor, plan["cells"]), Trace()
        self.literals = values.literals(plan["parameters"], self.given)
        self.session = Session(plan, self.shell, self.heap, self.lessons, self.trace)
        crossings = Crossings(plan, own, self.store, self.shell.user_ns)
        with self.supervisor.muted():
            self.session.restore(self.literals)
        texts = [
            self.given.get(it["name"], it["default"])
            for it in plan["parameters"]
            if it["name"] in own["parameters"]
        ]
        for text in own["texts"] + texts:
            self.trace.expect(text, may_be_new=text in own["effects"]["written"])
        try:
            for verb, rest in self.actions:
                if verb == "step":
                    self.supervisor.send("Step", rest)
                elif verb == "run":
                    self.run_cell(int(rest))
                elif verb == "metric":
                    self.report(plan["metrics"][int(rest)][0])
                elif verb == "load":
                    crossings.load(rest.split(":")[1])
                elif verb == "save":
                    crossings.save(rest.split(":")[1])
                    self.export(int(rest.split(":")[0]))
            self.session.store(crossings)
        finally:
            self.trace.finish()
            has_written = any(access & WRITE for access in self.trace.files.values())
            self.lessons.note_effects(has_written, self.trace.network or self.trace.commands)
        self.shut_down(has_written)
        return self.trace.accesses(self.store.is_pod)

    def run_cell(self, number: int) -> None:
        count, cell = next(
            it for it in enumerate(self.plan["cells"], 1) if it[1]["number"] == number
        )
        self.supervisor.send("Cell", number)
        self.trace.is_on = True
        error = self.shell.execute(cell, values.with_parameters(cell, self.literals), count)
        self.trace.is_on = False
        if os.getpid() != self.supervisor.process:
            os._exit(0)
        if error and (name := self.session.missing_name(error)):
            self.lessons.record(self.heap.task, {"reads_all": True})
            problem = f"it uses `{name}` in a way that its code does not show"
            remedy, by_hand = "passes it all variables", f"mention `{name}` in the cell"
            raise self.lessons.failure(problem, remedy, by_hand, self.shell.place(error))
        if error:
            message = type(error).__name__ + (f": {error}" if str(error) else "")
            raise Failure(message, self.shell.place(error))
        self.supervisor.send("Cell", None)

    def report(self, name: str) -> None:
        value = self.shell.user_ns.get(name)
        number = values.number(value)
        if number is None:
            print(
                f"warning: `{name}` is a `{type(value).__name__}`, and so is no metric",
                file=sys.stderr,
            )
            return
        if not math.isfinite(number):
            print(f"warning: the metric `{name}` is {number}", file=sys.stderr)
        self.supervisor.send(
            "Metric", {"name": name, "value": number if math.isfinite(number) else None}
        )

    def export(self, slot: int) -> None:
        """The slots after the tasks' own are those of the outputs."""
        if 0 <= (index := slot - 2 * len(self.plan["tasks"])) < len(self.plan["outputs"]):
            from .outputs import encode

            value = encode(self.plan["outputs"][index][0], self.shell.user_ns)
            with self.store.write(self.slots[slot]) as sink:
                sink.write(value)

    def shut_down(self, has_written: bool) -> None:
        """Ends the work of libraries as an exit would, without the time that freeing objects takes."""
        with self.supervisor.muted():
            # A pool or a child process that never ends must not keep the task from ending.
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, EXIT_SECONDS, EXIT_SECONDS)
            pools: Any = sys.modules["threading"]
            for stop in (*reversed(pools._threading_atexits), atexit._run_exitfuncs):
                with contextlib.suppress(KeyboardInterrupt, Exception):
                    stop()
            signal.setitimer(signal.ITIMER_REAL, 0)
            files = (
                [it for it in gc.get_objects() if issubclass(type(it), io.IOBase)]
                if has_written
                else []
            )
            # A compressed or text file writes its end to the file below it.
            files.sort(
                key=lambda it: (
                    not isinstance(it, io.TextIOBase),
                    type(it).__module__ == "_io",
                    isinstance(it, io.RawIOBase),
                )
            )
            agent = self.store.agent
            own = {self.supervisor.socket, *((agent.stdin, agent.stdout) if agent else ())}
            kept = {0, 1, 2, *(it.fileno() for it in own if it)}
            for file in files:
                with contextlib.suppress(Exception):
                    if file.fileno() not in kept:
                        file.close()
        self.store.close()


def main(plan: Plan) -> None:
    supervisor, status = Supervisor(), 1
    try:
        supervisor.send("Done", Task(plan, supervisor).run())
        status = 0
    except Failure as failure:
        supervisor.send("Failed", {"message": str(failure), "place": failure.place})
    except (OSError, MemoryError, EOFError) as error:
        supervisor.send(
            "Failed",
            {"message": f"its values cannot be loaded or stored: {error!r}", "place": None},
        )
    except BaseException as error:
        traceback.print_exc()
        supervisor.send(
            "Failed", {"message": f"the runtime of kale-rs has failed: {error!r}", "place": None}
        )
    flush()
    os._exit(status)
