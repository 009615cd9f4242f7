"""Whole notebooks: the examples through nbconvert, and the test cases shared with pipelines."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from driver import REPOSITORY, TIMEOUT, Kernel, full_only

QUICK = {"quickstart"}
# Parameter values that keep the long examples short.
SMALL = {"epochs": 1, "steps_per_epoch": 5, "steps": 5}
SHARED = Path(os.environ.get("KALE_TEST_SHARED", "/nowhere")) / "cases"
CASES = SHARED if SHARED.is_dir() else REPOSITORY / "tests/cases"
IN_CI = {"candle_model_trained_in_another_step", "overflow_fails_as_in_the_notebook", "own_macro"}
ONLY_FOR_PIPELINES = {
    "parameters_overridden": "it needs `-p`",
    "unknown_prev": "its error is in a tag",
}


def nbconvert(folder, notebook):
    (folder / "in.ipynb").write_text(json.dumps(notebook))
    options = [
        "--to=notebook",
        "--execute",
        f"--ExecutePreprocessor.timeout={TIMEOUT}",
        "--stdout",
    ]
    command = [sys.executable, "-m", "jupyter", "nbconvert", *options, "in.ipynb"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def chosen(folder, quick):
    paths = sorted(folder.glob("*.ipynb"))
    return [
        pytest.param(path, id=path.stem, marks=[] if path.stem in quick else full_only)
        for path in paths
    ]


def shortened(path, tmp_path):
    """An example with small parameters, and with its files copied to `tmp_path`."""
    for name in ("kale.toml", "penguins.csv", "opticks.txt"):
        shutil.copy(path.with_name(name), tmp_path)
    if path.stem == "fine_tuning":
        model = os.environ.get("KALE_TEST_MINILM") or pytest.skip("KALE_TEST_MINILM is not set")
        (tmp_path / "minilm").symlink_to(model)
    notebook = json.loads(path.read_text())
    for cell in notebook["cells"]:
        if "pipeline-parameters" in cell["metadata"].get("tags", []):
            cell["source"] = "".join(cell["source"])
            for name, value in SMALL.items():
                default = rf"(let {name}\b[^=]*= )\d+"
                cell["source"] = re.sub(default, rf"\g<1>{value}", cell["source"])
    return notebook


@pytest.mark.parametrize("path", chosen(REPOSITORY / "notebooks", QUICK))
def test_nbconvert_runs_the_example(path, tmp_path):
    done = nbconvert(tmp_path, shortened(path, tmp_path))
    assert done.returncode == 0, done.stderr
    last = [cell for cell in json.loads(done.stdout)["cells"] if cell["cell_type"] == "code"][-1]
    assert any(output["output_type"] == "stream" for output in last["outputs"])


@pytest.mark.parametrize("path", chosen(REPOSITORY / "notebooks", set()))
def test_run_all_works_again_with_and_without_ids(path, tmp_path):
    cells = [it for it in shortened(path, tmp_path)["cells"] if it["cell_type"] == "code"]
    with Kernel(tmp_path) as kernel:
        for has_ids in (True, True, False):
            for index, cell in enumerate(cells):
                done = kernel.run("".join(cell["source"]), cell=str(index) if has_ids else None)
                assert "must run again" not in done.printed("stderr")


@full_only
def test_nbconvert_stops_at_a_panic(tmp_path):
    notebook = json.loads((REPOSITORY / "notebooks/quickstart.ipynb").read_text())
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    cells[0]["source"], cells[1]["source"] = 'panic!("enough");', 'std::fs::write("reached", "")?;'
    done = nbconvert(tmp_path, notebook)
    assert done.returncode != 0
    assert "enough" in done.stderr
    assert not (tmp_path / "reached").exists()


@pytest.mark.parametrize("path", chosen(CASES, IN_CI))
def test_a_case_prints_what_its_pipeline_does(path, kernel):
    if path.stem in ONLY_FOR_PIPELINES:
        pytest.skip(ONLY_FOR_PIPELINES[path.stem])
    expected = json.loads(path.with_suffix(".json").read_text())
    kernel.run(":clear")
    printed, report = "", None
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] == "code" and "skip" not in cell["metadata"].get("tags", []):
            done = kernel.attempt("".join(cell["source"]))
            printed += done.printed()
            if done.reply["status"] != "ok":
                report = done.report
                break
    assert (report is not None) == ("fails" in expected), report
    assert all(
        words in report for words in expected.get("fails", []) if not words.startswith("cell ")
    )
    assert printed == expected["stdout"]
