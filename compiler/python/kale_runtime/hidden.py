"""Watches the state that installed libraries keep in their modules, which no later task gets.

A package that is not trusted is watched whole, if a cell imports it. Of the others, only the
collections and colour maps that a cell names are.
"""

import collections
import pickle
import re
import sys
import types
from typing import Any

from . import library
from .plan import Plan

# Apart from their settings, these keep only caches and registries, which change no result.
TRUSTED = sys.stdlib_module_names | set(
    """IPython PIL bs4 catboost cv2 datasets dateutil huggingface_hub ipykernel ipywidgets jax joblib
    keras kfp lightgbm matplotlib matplotlib_inline mpl_toolkits networkx numba numpy pandas plotly
    polars pyarrow pylab pytz requests safetensors scipy seaborn skimage sklearn statsmodels sympy
    tensorflow torch torchvision tqdm transformers urllib3 xgboost yaml""".split()
)
# Their collections are settings that are carried, or change by themselves.
UNWATCHED = ("sys", "warnings", "builtins", "linecache")
ATOMS = (type(None), bool, int, float, str, bytes)
# These show their state only when they are pickled.
OPAQUE = ("Random", "RandomState", "Generator", "ndarray", "bytearray")
MOST_LEVELS = 4

_words: set[str] = set()
_imported: set[str] = set()
_packages: set[str] = set()
# The statements of this task, other than imports, that later tasks repeat.
_repeated: list[str] = []


def prepare(plan: Plan, cells: set[int]) -> None:
    _words.update(word for cell in plan["cells"] for word in re.findall(r"\w+", cell["source"]))
    _imported.update(it["module"] for it in plan["imports"])
    _packages.update(module.partition(".")[0] for module in _imported)
    replays = (it["source"] for it in plan["replays"] if it["cell"] in cells and not it["names"])
    _repeated.extend(replays)


def fingerprint(value: Any, package: str, depth: int = 0) -> object:
    kind = type(value)
    if kind in ATOMS:
        return value if value == value else "nan"
    if kind.__name__ in OPAQUE:
        return hash(pickle.dumps(value))
    if kind.__name__ == "count":
        return repr(value)
    owner = value if issubclass(kind, type) else kind
    if depth == MOST_LEVELS:
        parts = None
    elif issubclass(kind, dict):
        parts = [part for entry in list(dict.items(value)) for part in entry]
    elif kind in (list, tuple, set, collections.deque):
        parts = list(value)
    elif str(owner.__module__).partition(".")[0] == package or kind is types.SimpleNamespace:
        attributes = list(getattr(value, "__dict__", {}).items())
        parts = [part for it in attributes if is_state(*it) for part in it]
    else:
        parts = None
    return id(value) if parts is None else [fingerprint(it, package, depth + 1) for it in parts]


def is_state(name: object, value: object) -> bool:
    is_own = not str(name).endswith("__") and "cache" not in str(name).lower()
    return is_own and not issubclass(type(value), types.ModuleType)


def read(_: object) -> dict[str, object]:
    found: dict[str, object] = {}
    colours = getattr(sys.modules.get("matplotlib.colors"), "Colormap", ())
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package not in _packages or package in UNWATCHED:
            continue
        namespace = library.namespace_of(module)
        if package not in TRUSTED and library.is_library_file(str(namespace.get("__file__"))):
            watched = [it for it in list(namespace.items()) if is_state(*it)]
        elif package in TRUSTED and (name in _imported or name.rpartition(".")[2] in _words):
            watched = []
            for key, value in ((key, namespace[key]) for key in _words & namespace.keys()):
                if issubclass(type(value), colours):
                    watched += [(key, [it for at, it in vars(value).items() if "_rgba" in at])]
                elif type(value) in (list, set, dict, bytearray) and is_state(key, value):
                    watched += [(key, value)]
        else:
            continue
        for key, value in watched:
            try:
                found[f"{name}.{key}"] = fingerprint(value, package)
            except Exception:
                found[f"{name}.{key}"] = id(value)
    return found


def is_repeated(path: str, state: object) -> bool:
    """Whether a statement that later tasks repeat explains the new `state` of an attribute."""
    is_literal = type(state) in ATOMS and state is not None
    sign = rf"[(,=]\s*['\"]?{re.escape(str(state))}['\"]?\s*([,)]|$)" if is_literal else r"(?!)"
    pattern = rf"\b{re.escape(path.rpartition('.')[2])}\b|{sign}"
    return any(re.search(pattern, source) for source in _repeated)
