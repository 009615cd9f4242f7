"""Records the files, environment variables, connections and processes that the cells use."""

import functools
import os
import sys
from types import FrameType
from typing import Any

from . import hidden, library

# As in `runtime/core/src/trace`.
STAT, READ, WRITE, MISSING, UPDATE = 1, 2, 4, 8, 16
MOST_FILES = 200_000

IGNORED = ("/proc/", "/sys/", "/dev/", "/usr/share/fonts", "/usr/share/zoneinfo", "<")
IGNORED_PARTS = (
    "__pycache__",
    "/.cache/matplotlib",
    "/.config/matplotlib",
    "/.matplotlib",
    "/.ipython",
)
# The arguments of these events that are paths which change.
CHANGES = {
    "os.chmod": [0],
    "os.link": [1],
    "os.remove": [0],
    "os.rename": [0, 1],
    "os.rmdir": [0],
    "os.symlink": [1],
    "os.truncate": [0],
    "shutil.rmtree": [0],
}
SPAWNS = {"os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"}
EVENTS = {
    *CHANGES,
    *SPAWNS,
    *("open", "os.listdir", "os.scandir", "os.mkdir", "sqlite3.connect"),
    *("os.putenv", "os.unsetenv", "socket.connect", "socket.sendto"),
}
# Their processes compute for the caller, or only inspect the machine.
WORKER_POOLS = ("concurrent", "ctypes", "joblib", "matplotlib", "multiprocessing", "platform")
# These read and write whole directories from compiled code.
FOLDER_USERS = {"duckdb", "polars", "pyarrow.dataset"}


def callers() -> list[FrameType]:
    frames, frame = [], sys._getframe(1).f_back
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def is_by_user() -> bool:
    """Whether the call that is being traced comes from code that is not a trusted library's."""
    names = (frame.f_globals.get("__name__", "") for frame in callers())
    skipped = ("os", "pathlib", "pathlib._local", "collections.abc", "_collections_abc", __name__)
    package = next((it for it in names if it not in skipped), "").partition(".")[0]
    return package == "__main__" or package not in hidden.TRUSTED


def stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_ctime_ns


class Trace:
    def __init__(self) -> None:
        self.start = os.getcwd()
        self.is_on = False
        self.files: dict[str, int] = {}
        self.variables: set[str] = set()
        self.network = self.process = False
        # Whether a process was started for anything but computing.
        self.commands = False
        self.gap: str | None = None
        self.named: dict[str, object] = {}
        sys.addaudithook(self.audit)
        self.stat = os.stat
        environment: Any = type(os.environ)
        get, list_all = environment.__getitem__, environment.__iter__

        # None of these raises an audit event.
        def traced(look: Any, is_for_all: bool = True) -> Any:
            @functools.wraps(look)
            def traced_look(path: Any, *rest: Any, **options: Any) -> Any:
                if self.is_on and options.get("dir_fd") is None and self.counts():
                    if is_for_all or is_by_user():
                        self.add(path, STAT)
                        # A cache entry has no permissions, and no targets of links.
                        if not is_for_all and (*rest, *options.values())[:1] != (os.F_OK,):
                            self.gap = self.gap or f"it calls `os.{look.__name__}`"
                return look(path, *rest, **options)

            supporters = os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks
            for functions in (*supporters, os.supports_effective_ids):
                if look in functions:
                    functions.add(traced_look)
            return traced_look

        def traced_get(variables: object, name: Any) -> object:
            if self.is_on and isinstance(name, str | bytes) and self.counts():
                self.variables.add(os.fsdecode(name))
            return get(variables, name)

        def traced_list(variables: object) -> object:
            if self.is_on and self.counts() and is_by_user():
                self.gap = self.gap or "it lists the environment variables"
            return list_all(variables)

        os.stat, environment.__getitem__ = traced(os.stat), traced_get
        environment.__iter__ = traced_list
        os.access, os.lstat, os.readlink = (
            traced(it, False) for it in (os.access, os.lstat, os.readlink)
        )
        # `glob` uses this for a pattern without wildcards.
        os.path.lexists = traced(os.path.lexists)

    def counts(self) -> bool:
        """What an installed package does while it is imported is the same in every run."""
        if library.depth == 0:
            return True
        for code in (frame.f_code for frame in callers()):
            if code.co_name == "<module>" or code.co_filename.startswith("<frozen importlib"):
                return code.co_filename.endswith(".py") and not library.is_library_file(
                    code.co_filename
                )
        return False

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in EVENTS or not self.is_on or not self.counts():
            return
        if event == "open":
            flags = arguments[2]
            writes = flags & (os.O_WRONLY | os.O_RDWR)
            keeps = writes and not flags & (os.O_TRUNC | os.O_EXCL)
            self.add(arguments[0], WRITE | UPDATE if keeps else WRITE if writes else READ, True)
        elif event in ("os.listdir", "os.scandir"):
            modules = [frame.f_globals.get("__name__", "") for frame in callers()[:6]]
            if not any(name.startswith(("importlib", "_frozen_importlib")) for name in modules):
                self.add(arguments[0] or ".", READ)
        elif event in ("os.putenv", "os.unsetenv"):
            # An assignment is stored only if it differs from the value that the step has found.
            self.variables.add(os.fsdecode(arguments[0]))
        elif event == "os.mkdir":
            self.add(arguments[0], WRITE, True)
        elif event == "sqlite3.connect":
            self.expect(os.fsdecode(arguments[0]), may_be_new=True)
        elif event in CHANGES:
            for index in CHANGES[event]:
                self.add(
                    arguments[index],
                    WRITE | UPDATE if event == "os.rename" and index == 0 else WRITE,
                )
        elif event in SPAWNS:
            packages = (
                frame.f_globals.get("__name__", "").partition(".")[0] for frame in callers()
            )
            self.process = True
            self.commands |= not any(package in WORKER_POOLS for package in packages)
        else:
            self.network |= isinstance(arguments[1], tuple)

    def name(self, path: str) -> str:
        whole = os.path.join(os.getcwd(), path)
        whole = os.path.realpath(whole) if ".." in whole else os.path.normpath(whole)
        inside = os.path.join(self.start, "")
        return "." if whole == self.start else whole.removeprefix(inside)

    def add(self, path: Any, access: int, is_for_files: bool = False) -> None:
        """With `is_for_files`, an existing directory only counts as found."""
        try:
            given = os.fsdecode(path)
            name = self.name(given)
        except (TypeError, ValueError, OSError):
            return
        if not given or given.startswith("<") or name.startswith(IGNORED):
            return
        if any(part in name for part in IGNORED_PARTS) or library.is_library_file(
            os.path.join(self.start, name)
        ):
            return
        try:
            is_folder = self.stat(given).st_mode & 0o170000 == 0o040000
        except (OSError, ValueError):
            access = access & ~UPDATE | MISSING
        else:
            # Compiled code that reads a file has often had Python look at it first.
            if is_folder and is_for_files or access == STAT:
                access = STAT if is_folder else READ
        if len(self.files) > MOST_FILES or not name.isprintable():
            self.gap = f"it uses more than {MOST_FILES} files, or one whose name is not text"
            return
        known = self.files.get(name, 0)
        if known & UPDATE:
            access &= READ
        elif known & WRITE:
            access = 0
        elif known:
            access = access & ~MISSING | (UPDATE if access & WRITE else 0)
        self.files[name] = known | access

    def expect(self, path: str, may_be_new: bool) -> None:
        """Watches a path that compiled code may use without an audit event."""
        was_on, self.is_on = self.is_on, False
        if (
            path
            and path != ":memory:"
            and "\0" not in path
            and (may_be_new or os.path.isfile(path))
        ):
            self.named.setdefault(self.name(path), stamp(path))
        self.is_on = was_on

    def note_folders(self, read: list[str], written: list[str]) -> None:
        """Adds the directories that compiled code may have used, such as a partitioned table."""
        if FOLDER_USERS.isdisjoint(sys.modules):
            return
        found = [name for name, access in self.files.items() if access in (STAT, READ)]
        for folder in sorted({*read, *written, *found} - {"", "."}):
            # Resolving a path looks at each directory above it.
            is_above = os.path.isabs(folder) and folder not in read + written
            inside = os.path.join(folder, "")
            if (
                not os.path.isdir(folder)
                or is_above
                and any(it.startswith(inside) for it in self.files)
            ):
                continue
            if folder in written:
                self.gap = self.gap or f"compiled code may have written to `{folder}`"
                continue
            for parent, _, names in os.walk(folder):
                for path in [parent, *(os.path.join(parent, name) for name in names)]:
                    self.add(path, READ)
                if len(self.files) > MOST_FILES:
                    return

    def finish(self) -> None:
        self.is_on = False
        os.chdir(self.start)
        for name, before in self.named.items():
            if name not in self.files and not os.path.isdir(name):
                if stamp(name) != before:
                    self.files[name] = WRITE | (UPDATE if before else MISSING)
                elif before:
                    self.files[name] = READ
        scratch = [
            name for name, access in self.files.items() if access & WRITE and access & MISSING
        ]
        for name in scratch:
            if not os.path.lexists(name):
                del self.files[name]

    def paths(self, writes: bool) -> set[str]:
        """The paths that were written, or else those that were read, without symbolic links."""
        used = (name for name, access in self.files.items() if access != STAT)
        chosen = (name for name in used if bool(self.files[name] & WRITE) == writes)
        start = os.path.join(os.path.realpath(self.start), "")
        return {
            os.path.join(os.path.realpath(name), "").removeprefix(start).rstrip("/")
            for name in chosen
        }

    def accesses(self, is_pod: bool) -> dict[str, object]:
        files = dict(self.files)
        for module in library.own_modules().values():
            files.setdefault(self.name(str(module.__file__)), READ)
        # These listings have each package's version. In a pod, the image's digest covers them.
        if not is_pod:
            files |= {
                folder.rstrip("/"): READ
                for folder in library.FOLDERS
                if folder.endswith("-packages/")
            }
            files[sys.executable] = STAT
        return {
            "files": files,
            "variables": sorted(self.variables),
            "network": self.network,
            "process": self.process,
            "gap": self.gap,
        }
