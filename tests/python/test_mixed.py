"""Pipelines with both Python and Rust notebooks."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import cells_of, full

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def script(project, name, cells):
    mark = "//" if name.endswith(".rs") else "#"
    text = "".join(f"{mark} %% tags={json.dumps(tags)}\n{code}\n" for tags, code in cells_of(cells))
    (project.folder / name).write_text(text)
    return project


def needs(project):
    return {step["name"]: step["needs"] for step in project.record["steps"]}


PLAIN = """\
--- pipeline-parameters
scale = 2
--- step:make
import operator
words = {"größe": [1.5, float("inf")], "b": []}
pair, nothing = (2**70, "é"), None
--- notebook:inner
--- step:show
print(total, counts, pair, missing, words)"""
PLAIN_RUST = """\
--- pipeline-parameters
let scale: u8 = 7;
--- step:add
let words: std::collections::HashMap<String, Vec<f64>> = words;
let total = words["größe"][0] * f64::from(scale);
--- step:count
let pair: (i128, String) = pair;
let pair = (pair.0 + 1, format!("{}!", pair.1));
let missing: Option<bool> = nothing;
let counts = std::collections::BTreeMap::from([(2, vec![0.5f32]), (1, vec![])]);
println!("{}", pair.0);"""


def test_plain_data_crosses_both_ways_and_the_outer_parameter_wins(project):
    script(project, "inner.rs", PLAIN_RUST).write(PLAIN)
    rest = f"{{1: [], 2: [0.5]}} ({2**70 + 1}, 'é!') None {{'größe': [1.5, inf], 'b': []}}\n"
    assert project.printed() == f"{2**70 + 1}\n3.0 {rest}"
    assert needs(project)["inner_count"] == ["parameters", "make"]
    assert project.cached("--cache", "-p", "scale=4") == ["make", "inner_count"]
    assert project.results()[0].endswith(f"6.0 {rest}")
    assert "let total" in project.kale("report", "--ipynb", "-o", "-")


@full
def test_a_resume_repeats_only_the_steps_of_either_language_that_an_edit_reaches(project):
    script(project, "inner.rs", PLAIN_RUST).write(PLAIN + "\n1 / 0").run(status=1)
    assert "nb.ipynb: cell 4:2" in project.messages
    assert len(project.write(PLAIN).cached("--resume")) == 4
    project.write(PLAIN.replace("1.5", "2.5"))
    assert project.cached("--resume") == ["parameters", "inner_count"]
    assert "5.0 {" in project.results()[0]


@full
def test_a_rust_notebook_includes_python_and_gets_back_what_that_changes(project, tmp_path):
    inner = """\
--- pipeline-parameters
rate = 9.0
--- step:change
import operator
seen.append(rate)
for name in "ab":
    open("note.txt", "w").write(name)
--- step:hide
operator.iadd(unseen, [2]);"""
    outer = """\
--- pipeline-parameters
let rate = 0.5;
--- step:make
let (seen, unseen, name) = (vec![1.0], vec![1], std::time::Instant::now());
--- notebook:inner
--- step:show
let (seen, unseen): (Vec<f64>, Vec<i32>) = (seen, unseen);
println!("{seen:?} {unseen:?} {}", std::fs::read_to_string("note.txt")?);"""
    script(script(project, "inner.py", inner), "nb.rs", outer).run(notebook="nb.rs", status=1)
    assert "it changed `unseen`" in project.messages
    assert project.printed("-p", "rate=3", notebook="nb.rs") == "[1.0, 3.0] [1, 2] b\n"
    assert "seen.append" in project.kale("report", "-o", "-")
    project.kale("compile", "nb.rs", "-o", str(tmp_path / "out"))
    assert project.printed(notebook=str(tmp_path / "out")) == "[1.0, 0.5] [1, 2] b\n"


@full
def test_each_language_sees_the_last_value_of_a_name(project):
    first = """\
--- step:change
let (x, sum) = (x + 1, sum + 1);
let ok: bool = true != ok;
let rows: Vec<Vec<f64>> = matrix;
std::fs::write(format!("p{fold}.txt"), format!("{rows:?}"))?;
--- step:read
println!("{}", std::fs::read_to_string("p1.txt")?);"""
    script(script(project, "one.rs", first), "two.rs", '--- step:show\nlet x: i32 = x;\nprintln!("{x}");')
    project.write("""\
--- step:make
import numpy
x = 1
sum = 1
fold = 1
ok = True
matrix = numpy.asmatrix([[1.0, 2.0]])
--- notebook:one
--- step:branch
if ok: x = 5
print(sum, ok)
--- notebook:two""")
    assert project.printed() == "[[1.0, 2.0]]\n2 False\n2\n"
    assert "one_change" in needs(project)["one_read"]


@full
def test_a_binding_that_the_source_hides_does_not_leave_rust_the_old_value(project):
    script(project, "inner.rs", '--- step:show\nlet rate: f64 = rate;\nprintln!("{rate}");')
    project.write("--- step:a\nrate = 0.1\n--- step:b\nexec('ra' + 'te = 0.5')\n--- notebook:inner")
    assert project.printed() == "0.5\n"


@pytest.mark.parametrize(
    ("python", "rust", "below", "words"),
    [
        ("def f(): pass", "f();", "", "`f` is a function in Python, and cannot pass to Rust"),
        ("x = [1]", "let x = 2;", "print(x)", "both Rust and Python define `x`"),
        ("f = open('a', 'w')", "let y = 2;", "f.close()", "but Rust cells lie in between"),
    ],
)
def test_check_reports_what_cannot_cross(project, python, rust, below, words):
    script(project, "inner.rs", f"--- step:b\n{rust}")
    project.write(f"--- step:a\n{python}\n--- notebook:inner\n--- step:c\n{below}\npass")
    project.kale("check", "nb.ipynb", status=1)
    assert words in project.messages


@full
@pytest.mark.parametrize(
    ("python", "rust", "words", "has_run"),
    [
        (
            "",
            "let y = std::time::Instant::now();",
            "`y`, of the type `Instant`, cannot pass",
            False,
        ),
        ("x = [1]", "let y = x.len();", "as in `let x: Vec<f64> = x;`", False),
        ("x = [{1}]", "let y: Vec<u8> = x;", "`x`, of the type `list`, cannot pass", True),
        ("x = [256]", "let y: Vec<u8> = x;", "the `int` 256 where Rust needs `u8`", True),
    ],
)
def test_a_run_names_the_value_that_cannot_cross(project, python, rust, words, has_run):
    script(project, "inner.rs", f"--- step:b\n{rust}")
    project.write(f"--- step:a\n{python}\npass\n--- notebook:inner\n--- step:c\nprint(y)")
    assert (project.run(status=1)["id"] is not None) == has_run
    assert words in project.messages


@full
def test_arrays_frames_and_models_cross_both_ways(project):
    rust = """\
--- imports
:dep candle-core = "0.11"
:dep candle-nn = "0.11"
use candle_core::{DType, Tensor};
--- step:b
let (grid, table, start): (Tensor, kale::Frame, kale::train::Trained) = (grid, table, start);
let rows: Vec<Vec<f32>> = view;
println!("{rows:?} {:?} {:?}", table.column::<Option<String>>("name")?, table.names());
let halves = (grid.t()? * 0.5)?.to_dtype(DType::BF16)?;
let squares = table.column::<i64>("n")?.iter().map(|n| n * n).collect();
let wider = table.with::<i64>("square", squares)?;
let (weights, model) = (start.tensors()?, start);"""
    python = """\
--- step:a
import numpy as np, pandas as pd
grid = np.arange(6, dtype="f4").reshape(2, 3)
view = grid[:, ::2]
table = pd.DataFrame({"name": ["a", None], "n": np.int8([2, 3])}, pd.Index([7, 8], name="id"))
start = {"layer.weight": np.eye(2, dtype="f4")}
--- notebook:inner
--- step:c
print(halves.tolist(), weights["layer.weight"].dtype, wider.n.dtype, wider.square.tolist())
--- step:d
print(model["layer.weight"].tolist(), model.history)"""
    assert script(project, "inner.rs", rust).write(python).printed().splitlines() == [
        '[[0.0, 2.0], [3.0, 5.0]] [Some("a"), None] ["id", "name", "n"]',
        "[[0.0, 1.5], [0.5, 2.0], [1.0, 2.5]] float32 int8 [4, 9]",
        "[[1.0, 0.0], [0.0, 1.0]] []",
    ]


@full
def test_frames_of_polars_and_arrays_of_ndarray_cross_both_ways(project):
    rust = """\
--- imports
:dep polars = { version = "0.55", default-features = false, features = ["csv", "fmt_no_tty"] }
:dep ndarray = "0.17"
--- step:b
let (table, grid): (polars::prelude::DataFrame, ndarray::Array2<f64>) = (table, grid);
let (last, turned) = (table.tail(Some(2)), grid.reversed_axes());"""
    python = """\
--- step:a
import numpy as np, pandas as pd
table = pd.DataFrame({"s": ["a", "b", None], "k": pd.Categorical(list("xyx")), "n": [1, 2, 3]})
grid = np.arange(4).reshape(2, 2)
--- notebook:inner
--- step:c
print(last.fillna({"s": "-"}).values.tolist(), last.k.dtype, turned.tolist())"""
    expected = "[['b', 'y', 2], ['-', 'x', 3]] category [[0.0, 2.0], [1.0, 3.0]]\n"
    assert script(project, "inner.rs", rust).write(python).printed() == expected


@full
def test_the_example_trains_in_rust_on_data_from_pandas_and_plots(project):
    for name in ("python_and_rust.ipynb", "python_and_rust_training.ipynb", "penguins.csv"):
        shutil.copy(NOTEBOOKS / name, project.folder)
    assert project.run(notebook="python_and_rust.ipynb")["metrics"]["test_accuracy"] > 0.9
    assert "image/png" in dict(project.results()[1])
    assert "plot" in project.cached("--resume", notebook="python_and_rust.ipynb")
