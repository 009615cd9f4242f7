"""What a Python notebook gets from the engines: resume, the cache, sweeps, reports and bundles."""

import filecmp
import json
import os
import shutil
import sys
from pathlib import Path

from conftest import full
from safetensors.numpy import load_file

PIPELINE = """\
--- pipeline-parameters
rate = 0.5
--- step:load
numbers = [int(word) for word in open("data.txt").read().split()]
unused = 1
--- step:scale
total = rate * sum(numbers)
--- pipeline-metrics
print(total)
--- step:count
print(len(numbers), unused)"""


def cache_of_user():
    return Path(os.environ.get("KALE_CACHE_DIR") or Path.home() / ".cache/kale-rs")


def is_same(one, other):
    return filecmp.cmp(one, other, shallow=False)


def with_data(project, cells=PIPELINE):
    (project.folder / "data.txt").write_text("1 2 3")
    return project.write(cells)


def test_a_failure_names_its_line_and_a_resume_repeats_only_what_has_changed(project):
    with_data(project, PIPELINE.replace("unused)", "unused)\ndef f():\n    return 1 / 0\nf()"))
    project.run(status=1)
    assert "ZeroDivisionError: division by zero" in project.messages
    assert "nb.ipynb: cell 5:3:" in project.messages
    project.write(PIPELINE.replace(", unused)", ")").replace("unused = 1", "unused=1  # one"))
    assert project.cached("--resume") == ["load", "scale"]
    assert project.results()[0] == "3.0\n3\n"


@full
def test_the_cache_follows_parameters_files_modules_and_variables(project):
    with_data(
        project, PIPELINE + "\n--- step:own\nimport helper, os\nprint(helper.A, os.getenv('B'))"
    )
    (project.folder / "helper.py").write_text("A = 1")
    assert project.cached("--cache") == []
    assert project.cached("--cache", "-p", "rate=2") == ["load", "count", "own"]
    assert project.record["metrics"] == {"total": 12}
    (project.folder / "data.txt").write_text("1 2 4")
    assert project.cached("--cache") == ["own"]
    (project.folder / "helper.py").write_text("A = 22")
    assert project.printed("--cache") == "3.5\n3 1\n22 None\n"
    project.variables["B"] = "b"
    assert project.cached("--cache") == ["load", "scale", "count"]


@full
def test_a_new_step_sees_a_change_that_a_cached_step_made_unseen(project):
    cells = "--- step:a\nimport operator\nx = [1]\n--- step:b\noperator.iadd(x, [2]);"
    project.write(cells).run()
    assert project.write(cells + "\n--- step:c\nprint(x)").printed("--resume") == "[1, 2]\n"


@full
def test_a_cell_can_be_inserted_above_cached_cells(project):
    cells = "---\nx = [1]\n---\ny = [x]\n---\nprint(y[0] is x)"
    project.write(cells).run()
    assert project.write("---\nz = 0\n" + cells + "; y").cached("--resume") == ["cell_2", "cell_3"]
    assert project.results()[0] == "True\n"


@full
def test_trials_share_the_steps_that_do_not_read_the_swept_parameter(project):
    trials = with_data(project).run("--sweep", "rate=1,2")["trials"]
    assert [trial["metrics"]["total"] for trial in trials] == [12, 6]
    statuses = sorted(trial["steps"][0]["status"] for trial in trials)
    assert statuses == ["cached", "succeeded"]


@full
def test_a_plan_is_not_corrected_at_once_if_that_would_repeat_an_effect(project):
    project.write(
        "--- step:a\nimport re\nprint('a', file=open('log', 'a'))\nm = re.match('a', 'a')\n"
        "--- step:b\nprint(m[0])"
    )
    project.run(status=1)
    assert "`m` cannot pass from `a`" in project.messages
    assert (project.folder / "log").read_text() == "a\n"
    assert project.printed() == "a\n"


def test_mistakes_are_reported_before_anything_runs(project):
    project.write("--- step:a\ntotal = 1\n--- step:b foreach\nprint(totl)")
    project.kale("check", "nb.ipynb", status=1)
    for words in ("cell 2:1:7", "did you mean `total`?", "`foreach` is not supported in Python"):
        assert words in project.messages
    project.write("--- parameters\nn = 1\nsizes = [1]\n--- step:a\nimport no_such_package")
    project.kale("check", "nb.ipynb", "-p", "n=0.5", "-p", "sizes=1", status=1)
    assert "`n` cannot be `0.5`" in project.messages and "`sizes` cannot be" in project.messages
    assert project.run(status=1)["id"] is None
    assert "has no module `no_such_package`" in project.messages


def test_a_jupytext_script_runs_under_its_kernel_with_papermills_parameters(project, tmp_path):
    kernel = tmp_path / "kernels/own"
    kernel.mkdir(parents=True)
    spec = {"argv": [sys.executable], "env": {"WORD": "it's $here"}}
    (kernel / "kernel.json").write_text(json.dumps(spec))
    project.variables["JUPYTER_PATH"] = str(tmp_path)
    script = (
        "\ufeff# ---\n# jupyter:\n#   kernelspec:\n#     name: own\n# ---\n\n"
        '# %% [markdown]\n# # Title\n\n# %% tags=["parameters"]\nn = 1\nflags = []\nold = n\n\n'
        '# %% tags=["step:a"]\ntext = """\n# %%\n"""\n# word = %env WORD\n'
        "print(n, old, flags, word, len(text))\n"
    )
    (project.folder / "nb.py").write_text(script, newline="\r\n")
    given = "-p", "n=2", "-p", "flags=[true, null]"
    assert project.printed(*given, notebook="nb.py") == "2 1 [True, None] it's $here 6\n"
    cells = json.loads(project.kale("report", "--ipynb", "-o", "-"))["cells"]
    assert cells[2]["source"].endswith("n = 2\nflags = [True, None]")
    assert "Title</h" in project.kale("report", "-o", "-")


@full
def test_outputs_can_be_fetched_in_common_formats(project):
    project.write(
        "--- step:a output:scores output:weights output:table\nimport numpy as np, pandas as pd\n"
        "scores = {'a': [1, np.float32(0.5)]}\n---\nweights = {'w': np.eye(2).T}\n"
        "table = pd.DataFrame({'x': [1, 2]})"
    ).run()
    assert json.loads(project.kale("runs", "get", "nb.ipynb", "scores", "-o", "-")) == {
        "a": [1, 0.5]
    }
    assert project.kale("runs", "get", "nb.ipynb", "a.table", "-o", "-") == "x\n1\n2\n"
    project.kale("runs", "get", "nb.ipynb", "weights", "-o", "weights")
    assert load_file(project.folder / "weights")["w"].tolist() == [[1, 0], [0, 1]]
    project.write("--- step:a output:f\nf = lambda: 1").run(status=1)
    assert "`f`, of the type `function`, cannot be an output" in project.messages


@full
def test_a_compiled_notebook_runs_elsewhere_with_its_files(project, tmp_path):
    with_data(project).kale("compile", "nb.ipynb", "-o", str(tmp_path / "out"))
    shutil.rmtree(project.folder)
    project.folder.mkdir()
    assert project.printed("-p", "rate=1", notebook=str(tmp_path / "out")) == "6.0\n3 1\n"


@full
def test_only_live_values_are_stored_and_each_array_once(project):
    project.write(
        "--- step:a\nimport numpy as np\nbig, dead = np.ones(1 << 20), np.ones(1 << 20)\n"
        "--- step:b\nheld = {'view': big[5:]}\n--- step:c\nheld['more'] = 1\n"
        "--- step:d\nprint(held['view'].base is big)"
    )
    assert project.printed() == "True\n"
    stored = sum(it.stat().st_size for it in project.folder.glob(".kale/runs/*/values/*"))
    assert 8 << 20 < stored < (8 << 20) + 10_000


def test_a_notebook_with_no_language_includes_python_notebooks(project):
    included = '# %% tags=["pipeline-parameters"]\nn = 1\n# %% tags=["step:a"]\nx = [n]'
    (project.folder / "inner.py").write_text(included)
    cells = "--- pipeline-parameters\nn = 20\n--- notebook:inner\n--- step:b\nprint(x)"
    assert project.write(cells, kernelspec=None).printed() == "[20]\n"
    assert [step["name"] for step in project.record["steps"]] == ["inner_a", "b"]
    assert "x = [n]" in project.kale("report", "--ipynb", "-o", "-")
    project.write("--- notebook:inner", kernelspec={"language": "rust"})
    assert project.run()["steps"][0]["name"] == "inner_a"


@full
def test_the_cache_follows_permissions_and_the_list_of_variables(project):
    with_data(
        project,
        "--- imports\nimport os\n--- step:there\nprint(os.access('new', os.F_OK))\n"
        "--- step:runs\nprint(os.access('data.txt', os.X_OK))\n"
        "--- step:lists\nprint([name for name in os.environ if name.startswith('OURS_')])",
    )
    assert project.printed("--cache") == "False\nFalse\n[]\n"
    assert project.cached("--cache") == ["there"]
    (project.folder / "new").touch()
    (project.folder / "data.txt").chmod(0o755)
    project.variables["OURS_A"] = "a"
    assert project.printed("--cache") == "True\nTrue\n['OURS_A']\n"


@full
def test_the_cache_follows_a_directory_that_python_and_compiled_code_both_read(project):
    (project.folder / "parts").mkdir()
    (project.folder / "parts/a.csv").write_text("n\n1\n")
    (project.folder / "parts/b.csv").write_text("n\n2\n")
    project.write(
        "--- step:a\nimport pyarrow.dataset as ds, pandas as pd, os\n"
        "print(open('parts/a.csv').read().split(), os.path.isdir('parts'))\n"
        "print(ds.dataset('parts', format='csv').to_table()['n'].to_pylist())"
    )
    assert project.printed("--cache").endswith("[1, 2]\n")
    assert project.cached("--cache") == ["a"]
    (project.folder / "parts/b.csv").write_text("n\n33\n")
    assert project.printed("--cache").endswith("[1, 33]\n")


@full
def test_no_rust_toolchain_is_needed_if_the_agent_lies_beside_the_command(project, tmp_path):
    with_data(project).kale("compile", "nb.ipynb", "-o", "first")
    programs, agent = tmp_path / "bin", project.folder / "first/agent"
    programs.mkdir()
    shutil.copy(project.command, programs / "kale-rs")
    for built in cache_of_user().glob("agent/kale-rs-*"):
        if is_same(built, agent):
            shutil.copy(built, programs)
    path = f"{programs}:{Path(sys.executable).parent}"
    assert not any(shutil.which(tool, path=path) for tool in ("cargo", "rustc"))
    project.command = programs / "kale-rs"
    homes = dict.fromkeys(("KALE_CACHE_DIR", "CARGO_HOME", "RUSTUP_HOME"), str(tmp_path / "empty"))
    project.variables |= homes | {"PATH": path, "CARGO": "/no/cargo", "RUSTC": "/no/rustc"}
    assert project.printed() == "3.0\n3 1\n"
    project.kale("compile", "nb.ipynb", "-o", "second")
    assert is_same(project.folder / "second/agent", agent)
    assert project.printed(notebook="second") == "3.0\n3 1\n"
