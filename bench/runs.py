#!/usr/bin/env python3
"""Measures a fully cached run of the training notebook, and `runs` over 10,000 records.

usage: runs.py KALE_RS

The measurements are medians, as a Markdown table. The first run builds the notebook and trains.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pipelines import execute, median

NOTEBOOK = Path(__file__).parent.parent / "notebooks" / "fashion_mnist.ipynb"
RECORDS = 10_000


def ask(folder: Path, *command: str | Path) -> Any:
    done = subprocess.run([*command, "--json"], cwd=folder, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def multiply(record: Path, folder: Path) -> None:
    """Fills `folder` with copies of a real record, a minute apart."""
    document = json.loads(record.read_text())
    for number in range(RECORDS):
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=number)
        run = folder / ".kale" / "runs" / f"{started:%Y%m%d-%H%M%S}-{number:04x}"
        run.mkdir(parents=True)
        own = {"id": run.name, "started": started.isoformat(), "ended": started.isoformat()}
        (run / "run.json").write_text(json.dumps(document | own, indent=2))


def row(title: str, folder: Path, *command: str | Path) -> None:
    print(f"| {title} | {median(9, lambda: execute(folder, *command)[0]):.2f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kale_rs", type=Path)
    kale_rs = parser.parse_args().kale_rs.absolute()
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        trained, crowded = Path(one), Path(other)
        for folder in (trained, crowded):
            shutil.copy(NOTEBOOK, folder)
        run = (kale_rs, "run", NOTEBOOK.name, "--cache")
        first = ask(trained, *run)
        statuses = {step["status"] for step in ask(trained, *run)["steps"]}
        if statuses != {"cached"}:
            raise SystemExit(f"the second run's steps are {statuses}")
        multiply(trained / ".kale" / "runs" / first["id"] / "run.json", crowded)
        if ask(crowded, kale_rs, "runs")["total"] != RECORDS:
            raise SystemExit("not every record is listed")

        print("| | kale-rs |\n|---|---|")
        row(f"A fully cached run of `{NOTEBOOK.name}`", trained, *run)
        row(f"`runs` over {RECORDS:,} records", crowded, kale_rs, "runs")
        row("`runs NOTEBOOK`, which reads them all", crowded, kale_rs, "runs", NOTEBOOK.name)


if __name__ == "__main__":
    main()
