import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class Embedded:
    """Imports the runtime from the last line of this program, which also holds the plan."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name.partition(".")[0] != "kale_runtime":
            return None
        return ModuleSpec(name, self, is_package="." not in name)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__.partition(".")[2] or "__init__"]
        exec(compile(source, f"<{module.__name__}>", "exec"), vars(module))


def boot() -> None:
    program, arguments = os.path.abspath(sys.argv[0]), sys.argv[1:]
    if arguments and arguments[0] != "describe":
        # So an orchestrator needs only the program's path to run a pipeline outside its image.
        agent = os.path.join(os.path.dirname(program), "agent")
        os.execv(agent, [agent, *arguments])
    if not arguments and "KALE_SUPERVISED" not in os.environ:
        sys.exit("This is a compiled notebook. Start it with `kale-rs run`.")
    if sys.version_info[:2] < (3, 10):  # noqa: UP036
        sys.exit(
            f"{sys.executable} is Python {sys.version.split()[0]}; kale-rs needs 3.10 or later"
        )
    with open(program, "rb") as file:
        # After a Rust program, an offset follows the payload.
        payload, _ = json.JSONDecoder().raw_decode(file.read().rpartition(b"\n# ")[2].decode())
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.realpath(program))]
    sys.meta_path.insert(0, Embedded(payload["modules"]))
    entry = __import__("kale_runtime." + ("packages" if arguments else "task"), fromlist=["main"])
    entry.main(payload["plan"], *arguments[1:])


if __name__ == "__main__":
    boot()
