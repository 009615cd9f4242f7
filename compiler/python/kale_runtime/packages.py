"""Describes the interpreter's packages, without importing any of them."""

import importlib.util
import json
import os
import re
import shutil
import sys
from typing import Any

from .plan import Plan

# A library imports these only when it needs them, and does not require them.
COMPANIONS = {"pandas": ("pyarrow", "openpyxl", "jinja2", "matplotlib", "numexpr", "bottleneck")}


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def is_added(package: Any) -> bool:
    """Whether a package is on a volume, or was installed after this container had started."""
    try:
        with open("/proc/stat") as machine, open("/proc/1/stat") as first:
            boot = int(machine.read().partition("\nbtime ")[2].split()[0])
            ticks = int(first.read().rpartition(")")[2].split()[19])
        status = os.stat(package._path)
    except (OSError, AttributeError):
        return True
    started = boot + ticks / os.sysconf("SC_CLK_TCK")
    return status.st_dev != os.stat("/").st_dev or status.st_mtime > started


def installed(modules: set[str]) -> dict[str, Any]:
    """What provides `modules`, and all that those packages can require, by `NAME==VERSION`."""
    from importlib import metadata

    providers = metadata.packages_distributions()
    # Before Python 3.11, that function knows only the packages that setuptools has built.
    for it in metadata.distributions() if sys.version_info[:2] == (3, 10) else ():
        for top in {file.parts[0].removesuffix(".py") for file in it.files or ()}:
            providers = {**providers, top: [*providers.get(top, ()), it.metadata["Name"]]}
    modules = modules | {more for it in modules for more in COMPANIONS.get(it, ())}
    wanted = [(name, "") for module in modules for name in providers.get(module, ())]
    found = {}
    for name, extras in wanted:
        try:
            package = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        found[f"{normalise(name)}=={package.version}"] = package
        for requirement in package.requires or ():
            parts = re.match(r"([\w.-]+)\s*(?:\[(.*?)\])?", requirement)
            extra = re.search(r"""extra\s*==\s*["']([^"']+)""", requirement)
            if parts and (not extra or extra[1] in re.split(r"\s*,\s*", extras)):
                if (more := (parts[1], parts[2] or "")) not in wanted:
                    wanted.append(more)
    return dict(sorted(found.items()))


def is_unpublished(package: Any) -> bool:
    origin = package.read_text("direct_url.json") or ""
    return '"editable": true' in origin or '"vcs_info"' in origin


def main(_: Plan, mode: str, *modules: str) -> None:
    """In the mode `lock`, the description includes a lock."""
    sys.path.append("")
    names = set(modules) - {"__main__"}
    packages = installed(names) if mode == "lock" else {}
    is_default = os.path.dirname(shutil.which("python3") or "") == os.path.dirname(sys.executable)
    description = {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:2])),
        "missing": sorted(name for name in names if importlib.util.find_spec(name) is None),
        "lock": list(packages),
        "unpublished": [entry for entry, it in packages.items() if is_unpublished(it)],
        "added": [entry for entry, it in packages.items() if is_added(it)] if is_default else None,
    }
    print(json.dumps(description))
