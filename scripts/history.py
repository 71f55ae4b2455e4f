"""The history layer's figures on generated results, beside asv.

python -m scripts.history [steps] [load] [publish] [--real FOLDER]

With --real, steps are also planted in the noise of that asv results folder.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from asv.results import iter_results
from asv.step_detect import detect_steps

from rnnbench.history.steps import find_steps
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, split_lines
from rnnbench.history.table.load import load_results
from rnnbench.history.table.setups import with_setup
from tests.histories import date_of, hits, stepped_series, store_large
from tests.shell import asv, git, rnnbench, run

FILES = 1500  # of 1,664 values each


def generate(folder: Path, files: int = FILES) -> Path:
    """A project with that many commits, and results for each."""
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    one = "commit refs/heads/main\ncommitter scripts <scripts@localhost> {} +0000\ndata 6\nChange\n"
    (folder / "stream").write_text("".join(one.format(date_of(n) // 1000) for n in range(files)))
    run("sh", "-c", "git fast-import --quiet < stream", cwd=folder)
    (folder / "asv.conf.json").write_text(
        json.dumps({"version": 1, "project": "x", "repo": ".", "branches": ["main"]})
    )
    store_large(folder / "results", git(folder, "rev-list", "--reverse", "main").split())
    return folder


def best_of(repeats: int, *calls: Callable[[], Any]) -> list[float]:
    """Wall seconds, taken in turns."""
    times = np.zeros((repeats, len(calls)))
    for index in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[index[1]]()
        times[index] = time.perf_counter() - start
    return list(times.min(axis=0))


def load(project: Path) -> None:
    folder = project / "results"
    ours, parsing, theirs = best_of(
        3,
        partial(load_results, folder),
        lambda: sum(len(orjson.loads(path.read_bytes())) for path in folder.rglob("*.json")),
        lambda: sum(1 for _ in iter_results(str(folder))),
    )
    rows = load_results(folder)
    size = rows.memory_usage(deep=True).sum() / 1e6
    print(
        f"{len(rows):,} values: {ours:.2f} s, {ours / parsing:.1f} times "
        f"orjson's {parsing:.2f} s; {size:.0f} MB"
    )
    print(f"  asv's reader: {theirs / parsing:.1f} times orjson")


def publish(project: Path) -> None:
    report = partial(rnnbench, "report", "--table", "findings", cwd=project)
    ours, theirs = best_of(1, report, partial(asv, "publish", cwd=project))
    listed = len(json.loads((project / "html/regressions.json").read_bytes())["regressions"])
    found = len(report().stdout.splitlines()) - 1
    print(
        f"findings: {found} in {ours:.1f} s; asv publish: {listed} regressions in "
        f"{theirs:.0f} s; {theirs / ours:.1f} times"
    )


def by_asv(values: np.ndarray) -> list[int]:
    levels = detect_steps([None if np.isnan(value) else value for value in values])
    return [b[0] for a, b in pairwise(levels) if abs(np.log(b[2] / a[2])) > np.log(1.05)]


def steps(real: Path | None) -> None:
    detectors = {
        "rnnbench": lambda values: [step.index for step in find_steps(values)],
        "asv": by_asv,
    }
    for name, detect in detectors.items():
        random = np.random.RandomState(7)
        series = [stepped_series(random, 1 + number % 3) for number in range(600)]
        found = [detect(values) for values, _ in series]
        right = sum(hits(own, planted) for own, (_, planted) in zip(found, series))
        f1 = 2 * right / sum(len(own) + len(planted) for own, (_, planted) in zip(found, series))
        false = np.mean([len(detect(stepped_series(random, 0)[0])) for _ in range(600)])
        print(f"{name}: F1 {f1:.3f}, {false:.3f} false steps per flat series")
        if real:
            _planted_in(real, detect)


def _planted_in(real: Path, detect: Callable[[np.ndarray], list[int]]) -> None:
    rows, random = with_setup(load_results(real)), np.random.RandomState(7)
    values = rows["value"].to_numpy()
    lines = [
        line for line in split_lines(rows, values > 0, TRACK + SERIES + METHOD) if len(line) >= 40
    ]
    right = extra = 0
    for line in lines:
        series, index = values[line].copy(), random.randint(10, len(line) - 10)
        series[index:] *= random.uniform(1.2, 1.5) ** random.choice([-1, 1])
        found = detect(series)
        right, extra = right + hits(found, [index]), extra + len(found) - hits(found, [index])
    print(
        f"  in {len(lines)} real series: {right / len(lines):.1%} found, "
        f"{extra / len(lines):.3f} extra each"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["steps", "load", "publish"])
    parser.add_argument("--real", type=Path)
    arguments = parser.parse_args()
    if "steps" in arguments.parts:
        steps(arguments.real)
    if {"load", "publish"} & set(arguments.parts):
        with tempfile.TemporaryDirectory() as scratch:
            large = generate(Path(scratch, "large"))
            if "load" in arguments.parts:
                load(generate(Path(scratch, "tenth"), FILES // 10))
                load(large)
            if "publish" in arguments.parts:
                publish(large)
