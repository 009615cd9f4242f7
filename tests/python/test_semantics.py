"""Each notebook of semantics.txt must print and display what it does in ipykernel.

A line `=== NAME WORD…` starts a notebook. The words:

  separate   no steps are joined
  parallel   `left` and `right` do not wait for each other
  learns     the first plan is wrong, and the command corrects it
  fails      the first plan is wrong, and only a second run can correct it
  quick      the default tests include the notebook
"""

from pathlib import Path

import pytest
from conftest import Kernel, Project, cells_of, full

HELPER = "count = 0\nTABLE = {}\ndef bump():\n    global count\n    count += 1\n    return count\n"
INSTALLED = f"""{HELPER}
mode, _cache = "slow", {{}}
class Registry:
    names = []
def set_mode(new):
    global mode
    mode = new
def note(name):
    Registry.names.append(name)
def square(n):
    return _cache.setdefault(n, n * n)
"""


def notebooks():
    for part in Path(__file__).with_name("semantics.txt").read_text().split("=== ")[1:]:
        (name, *words), cells = part.partition("\n")[0].split(), cells_of(part.rstrip())
        yield pytest.param(words, cells, id=name, marks=[] if "quick" in words else [full])


def ancestors(steps, name):
    needs = next(step["needs"] for step in steps if step["name"] == name)
    return set(needs).union(*(ancestors(steps, need) for need in needs))


@pytest.mark.parametrize(("words", "cells"), list(notebooks()))
def test_a_notebook_gives_the_results_of_a_kernel(monkeypatch, tmp_path, words, cells):
    ours, theirs = Project(tmp_path / "ours").write(cells), Project(tmp_path / "theirs")
    for project in (ours, theirs):
        (project.folder / "helper.py").write_text(HELPER)
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/installed.py").write_text(INSTALLED)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    if "torch" in words:
        pytest.importorskip("torch")
    with Kernel(theirs.folder) as kernel:
        expected = kernel.run(cells)
    assert expected != ("", [])
    if "fails" in words:
        ours.run(status=1)
        assert "The next `kale-rs run`" in ours.messages
    steps = ours.run()["steps"]
    assert ours.results() == expected
    assert ("corrected plan" in ours.messages) == ("learns" in words), ours.messages
    if "separate" in words:
        assert not any(step["joined_with"] for step in steps), ours.messages
    if "parallel" in words:
        assert "left" not in ancestors(steps, "right")
