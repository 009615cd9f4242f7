"""The state of the process and of common libraries, which later tasks get as variables do.

A setting's name is its group and its key, with a space between them.
"""

import builtins
import contextlib
import hashlib
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from . import generators, hidden, library

Values = dict[str, Any]
# The value of a key that has been removed.
REMOVED = None
# These decide what an import finds, so they are restored first.
EARLY = ("environment", "directory", "search")
START = os.getcwd()

_groups: dict[str, tuple[str, Callable[[Any], Values], Callable[[Any, Values], object] | None]] = {}
_search: list[str] = []


def each(write: Callable[[Any, str, Any], object]) -> Callable[[Any, Values], object]:
    return lambda module, values: [write(module, key, value) for key, value in values.items()]


def write_variable(_: object, name: str, value: str | None) -> None:
    os.environ.pop(name, None)
    if value is not REMOVED:
        os.environ[name] = value


def read_search(_: object) -> Values:
    """Only the additions are carried, since another image has other directories."""
    last = max((at for at, path in enumerate(sys.path) if path in _search), default=0)
    added = [(at < last, path) for at, path in enumerate(sys.path) if path not in _search]
    return {"path": added}


def write_search(_: object, values: Values) -> None:
    front = [path for is_first, path in values["path"] if is_first]
    sys.path[:] = front + _search + [path for is_first, path in values["path"] if not is_first]


def write_filters(module: Any, values: Values) -> None:
    module.resetwarnings()
    module.filters[:] = values["filters"]


def read_loggers(logging: Any) -> Values:
    found: Values = {" disable": logging.root.manager.disable}
    for name, it in [("", logging.root), *logging.root.manager.loggerDict.copy().items()]:
        if isinstance(it, logging.Logger):
            state = it.level, it.propagate, it.disabled, tuple(it.handlers), tuple(it.filters)
            found |= {name: state} if state != (0, True, False, (), ()) else {}
    return found


def write_logger(logging: Any, name: str, state: Any) -> None:
    if name == " disable":
        logging.disable(state)
        return
    logger = logging.getLogger(name)
    level, logger.propagate, logger.disabled, handlers, filters = state or (0, True, False, (), ())
    logger.handlers, logger.filters = list(handlers), list(filters)
    logger.setLevel(level)


def flatten(options: Values, prefix: str = "") -> Values:
    found: Values = {}
    for key, value in options.items():
        found |= flatten(value, f"{prefix}{key}.") if type(value) is dict else {prefix + key: value}
    return found


def read_rc(matplotlib: Any) -> Values:
    # Reading `backend` would choose one.
    keys = (key for key in matplotlib.rcParams if key not in ("backend", "interactive"))
    get = getattr(matplotlib.rcParams, "_get", matplotlib.rcParams.get)
    return {key: get(key) for key in keys}


def read_figures(_: object) -> Values:
    managers = sys.modules["matplotlib._pylab_helpers"].Gcf.get_all_fig_managers()
    return {"open": tuple(manager.canvas.figure for manager in managers)}


TORCH: dict[str, tuple[Callable[[Any], object], Callable[[Any, Any], object]]] = {
    "dtype": (lambda t: t.get_default_dtype(), lambda t, it: t.set_default_dtype(it)),
    "gradients": (lambda t: t.is_grad_enabled(), lambda t, it: t.set_grad_enabled(it)),
    "threads": (lambda t: t.get_num_threads(), lambda t, it: t.set_num_threads(it)),
    "deterministic": (
        lambda t: t.are_deterministic_algorithms_enabled(),
        lambda t, it: t.use_deterministic_algorithms(it),
    ),
    "printing": (
        lambda t: dict(vars(t._tensor_str.PRINT_OPTS)),
        lambda t, it: vars(t._tensor_str.PRINT_OPTS).update(it),
    ),
    "cudnn": (
        lambda t: {
            key: getattr(t.backends.cudnn, key) for key in ("enabled", "benchmark", "deterministic")
        },
        lambda t, it: each(setattr)(t.backends.cudnn, it),
    ),
}


# Each group has its module, a function that reads it, and one that writes it if that is possible.
_groups |= {
    "environment": (
        "os",
        lambda os: {os.fsdecode(k): os.fsdecode(v) for k, v in os.environ._data.copy().items()},
        each(write_variable),
    ),
    "directory": (
        "os",
        lambda os: {"current": os.path.relpath(os.getcwd(), START)},
        lambda os, values: os.chdir(os.path.join(START, values["current"])),
    ),
    "search": ("sys", read_search, write_search),
    "recursion": (
        "sys",
        lambda sys: {"limit": sys.getrecursionlimit()},
        lambda sys, values: sys.setrecursionlimit(values["limit"]),
    ),
    "arguments": ("sys", lambda sys: {"argv": list(sys.argv)}, each(setattr)),
    "streams": ("sys", lambda sys: {"stdout": sys.stdout, "stderr": sys.stderr}, None),
    "builtins": ("builtins", lambda _: {key: id(it) for key, it in vars(builtins).items()}, None),
    "library": ("sys", hidden.read, None),
    "warnings": ("warnings", lambda it: {"filters": list(it.filters)}, write_filters),
    "logging": ("logging", read_loggers, each(write_logger)),
    "decimal": (
        "decimal",
        lambda it: {
            "traps": dict(it.getcontext().traps),
            **{key: getattr(it.getcontext(), key) for key in ("prec", "rounding", "Emin", "Emax")},
        },
        each(lambda it, key, value: setattr(it.getcontext(), key, value)),
    ),
    "numpy.printing": (
        "numpy",
        lambda np: dict(np.get_printoptions()),
        lambda np, values: np.set_printoptions(**np.get_printoptions() | values),
    ),
    "numpy.errors": ("numpy", lambda np: np.geterr(), lambda np, values: np.seterr(**values)),
    "pandas": (
        "pandas",
        lambda pd: flatten(pd.options.d),
        each(lambda pd, *it: pd.set_option(*it)),
    ),
    "sklearn": ("sklearn", lambda it: it.get_config(), lambda it, values: it.set_config(**values)),
    "matplotlib": ("matplotlib", read_rc, lambda it, values: it.rcParams.update(values)),
    "figures": (
        "matplotlib.pyplot",
        read_figures,
        lambda plt, it: list(map(plt.figure, it["open"])),
    ),
    "torch": (
        "torch",
        lambda torch: {key: read(torch) for key, (read, _) in TORCH.items()},
        each(lambda torch, key, value: TORCH[key][1](torch, value)),
    ),
    "random": generators.group("random", "getstate", "setstate"),
    "numpy.random": generators.group("numpy.random", "get_state", "set_state"),
    "torch.random": ("torch", generators.read_torch, generators.write_torch),
}


def group(name: str) -> str:
    return name.partition(" ")[0]


def can_carry(name: str) -> bool:
    return group(name) in _groups and _groups[group(name)][2] is not None


def snapshot(with_generators: bool) -> Values:
    found: Values = {}
    for name, (module, read, _) in _groups.items():
        if module in sys.modules and (with_generators or name not in generators.NAMES):
            # A module that is partly imported, or only has a known name, has nothing to read.
            with contextlib.suppress(AttributeError, KeyError):
                found |= {f"{name} {key}": it for key, it in read(sys.modules[module]).items()}
    return found


def differences(old: Values, new: Values) -> Values:
    def is_same(name: str) -> bool:
        try:
            return (
                name in old and name in new and (old[name] is new[name] or old[name] == new[name])
            )
        except Exception:
            return False

    return {name: new.get(name, REMOVED) for name in old | new if not is_same(name)}


def digest_of(module: Any) -> bytes:
    """Changes with the variables and class attributes of a module of the user's."""
    digest, values = hashlib.sha256(), list(vars(module).items())
    for name, value in values:
        if isinstance(value, type) and value.__module__ == module.__name__ and "." not in name:
            values += [(f"{name}.{key}", it) for key, it in vars(value).items()]
        elif "__" not in name and not isinstance(value, type(sys)):
            try:
                digest.update(pickle.dumps((name, value)))
            except Exception:
                digest.update(repr((name, id(value))).encode())
    return digest.digest()


class Settings:
    def __init__(self) -> None:
        _search[:] = sys.path
        self.baseline: Values | None = None
        self.modules: dict[str, bytes] = {}
        library.watch(self.importing, generators.note_seeding)

    def restore(self, values: Values) -> None:
        for name, (module, _, write) in _groups.items():
            own = {key.partition(" ")[2]: it for key, it in values.items() if group(key) == name}
            # A step whose image lacks a library does not need its settings.
            with (
                contextlib.suppress(ImportError),
                warnings.catch_warnings() if name == "pandas" else contextlib.nullcontext(),
            ):
                if own and write:
                    write(import_module(module), own)

    def begin(self) -> None:
        self.baseline = snapshot(True)
        self.note_modules()

    def note_modules(self) -> None:
        for name, module in library.own_modules().items():
            if name not in self.modules:
                self.modules[name] = digest_of(module)

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """What an import changes is no change of the task's, since later tasks import it too."""
        if self.baseline is None:
            yield
            return
        before = snapshot(False)
        yield
        after, changed = snapshot(False), differences(self.baseline, before)
        for name in differences(before, after).keys() - changed.keys():
            self.baseline.pop(name, None)
            self.baseline |= {name: after[name]} if name in after else {}
        self.note_modules()

    def finish(self) -> Values:
        """The settings that the task has changed."""
        baseline, self.baseline = self.baseline or {}, None
        changed = differences(baseline, snapshot(True))
        for name in [it for it in changed if group(it) == "library"]:
            if hidden.is_repeated(name, changed[name]):
                del changed[name]
        for name, digest in self.modules.items():
            if name in sys.modules and digest_of(sys.modules[name]) != digest:
                changed[f"module {name}"] = None
        return changed
