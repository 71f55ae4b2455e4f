"""The history layer's figures on generated results, beside asv. All but `publish` are CPU time.

python -m scripts.history [steps] [paired] [own] [load] [publish] [--real FOLDER] [--without-asv]

With --real, steps are also planted in the noise of that asv results folder.
"""

import argparse
import io
import json
import resource
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from asv.results import iter_results
from asv.step_detect import detect_steps

from rnnbench.cli import main
from rnnbench.history.findings.find import find_findings
from rnnbench.history.steps import find_steps
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, split_lines
from rnnbench.history.table.load import load_results
from rnnbench.history.table.setups import with_setup
from tests.histories import (
    SHAPES,
    commit_id,
    date_of,
    hits,
    paired_histories,
    shaped_series,
    stepped_series,
    store_large,
    store_own,
)
from tests.shell import asv, git, rnnbench, run

_PLANTINGS = 3  # in each real series, one at a time
FILES = 1500  # of 1,664 values each


def generate(folder: Path, files: int = FILES, fill: Callable[..., None] = store_large) -> Path:
    """A project with that many commits, and results for each."""
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    one = "commit refs/heads/main\ncommitter scripts <scripts@localhost> {} +0000\ndata 6\nChange\n"
    (folder / "stream").write_text("".join(one.format(date_of(n) // 1000) for n in range(files)))
    run("sh", "-c", "git fast-import --quiet < stream", cwd=folder)
    (folder / "asv.conf.json").write_text(
        json.dumps({"version": 1, "project": "x", "repo": ".", "branches": ["main"]})
    )
    fill(folder / "results", git(folder, "rev-list", "--reverse", "main").split())
    return folder


def cpu_seconds() -> float:
    """Of this process, and of those that it waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def best_of(
    repeats: int, *calls: Callable[[], Any], clock: Callable[[], float] = cpu_seconds
) -> list[float]:
    """Seconds, taken in turns."""
    times = np.zeros((repeats, len(calls)))
    for index in np.ndindex(times.shape):
        start = clock()
        calls[index[1]]()
        times[index] = clock() - start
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


def own(scratch: Path) -> None:
    """On rnnbench's own format."""
    small, large = (generate(scratch / str(count), count, store_own) for count in (10, 1000))

    def compare(project: Path) -> None:
        with chdir(project), redirect_stdout(io.StringIO()):
            assert main(["compare", "HEAD~1", "HEAD"]) == 0

    def parse() -> None:
        for path in (large / "results").rglob("*.json*"):
            for line in path.read_bytes().splitlines():
                orjson.loads(line)

    few, many = best_of(3, partial(compare, small), partial(compare, large))
    print(f"compare, after imports: {few:.2f} s on 10 commits, {many:.2f} s on 1,000")
    ours, parsing = best_of(2, partial(load_results, large / "results"), parse)
    print(
        f"loading 1,000 commits: {ours:.1f} s, {ours / parsing:.1f} times orjson's {parsing:.1f} s"
    )


def paired(scratch: Path) -> None:
    for number, (at, affected) in enumerate([(None, 0), (1, 1), (6, 1), (10, 1), (10, 4)]):
        folder, right, false = scratch / f"paired-{number}", 0, 0
        for rows in paired_histories(folder, np.random.RandomState(number), 100, at, affected):
            found = [
                (f.kind, f.start) == ("slower", commit_id(at)) for f in find_findings(folder, rows)
            ]
            right, false = right + any(found), false + (not all(found))
        what = f"{affected} of 4 series 10% slower from commit {at + 1}" if at else "no change"
        print(f"{what}: found in {right} of 100 histories, a false finding in {false}")


def publish(project: Path) -> None:
    report = partial(rnnbench, "report", "--table", "findings", cwd=project)
    ours, theirs = best_of(1, report, partial(asv, "publish", cwd=project), clock=time.perf_counter)
    listed = len(json.loads((project / "html/regressions.json").read_bytes())["regressions"])
    found = len(report().stdout.splitlines()) - 1
    print(
        f"findings: {found} in {ours:.1f} s; asv publish: {listed} regressions in "
        f"{theirs:.0f} s; {theirs / ours:.1f} times"
    )


def by_asv(values: np.ndarray) -> list[int]:
    levels = detect_steps([None if np.isnan(value) else value for value in values])
    return [b[0] for a, b in pairwise(levels) if abs(np.log(b[2] / a[2])) > np.log(1.05)]


def steps(real: Path | None, with_asv: bool) -> None:
    detectors = {
        "rnnbench": lambda values: [step.index for step in find_steps(values)],
        **({"asv": by_asv} if with_asv else {}),
    }
    for name, detect in detectors.items():
        random = np.random.RandomState(7)
        series = [stepped_series(random, 1 + number % 3) for number in range(600)]
        found = [detect(values) for values, _ in series]
        right = sum(hits(steps, planted) for steps, (_, planted) in zip(found, series))
        f1 = (
            2 * right / sum(len(steps) + len(planted) for steps, (_, planted) in zip(found, series))
        )
        false = np.mean([len(detect(stepped_series(random, 0)[0])) for _ in range(600)])
        print(f"{name}: F1 {f1:.3f}, {false:.3f} false steps per flat series")
        for shape in SHAPES:
            shaped = [shaped_series(random, shape, True) for _ in range(50)]
            print(f"  on a {shape}: {_scored(shaped, detect)}")
        if real:
            _planted_in(real, detect)


def _planted_in(real: Path, detect: Callable[[np.ndarray], list[int]]) -> None:
    rows, random = with_setup(load_results(real)), np.random.RandomState(7)
    values = rows["value"].to_numpy()
    lines = [
        line for line in split_lines(rows, values > 0, TRACK + SERIES + METHOD) if len(line) >= 40
    ]
    for sizes in ((1.05, 1.2), (1.2, 1.5)):
        planted, known = [], []
        for line in lines * _PLANTINGS:
            series, index = values[line].copy(), random.randint(10, len(line) - 10)
            series[index:] *= random.uniform(*sizes) ** random.choice([-1, 1])
            planted.append((series, [index]))
            known.append([index, *detect(values[line])])
        print(f"  factors of {sizes} in {len(lines)} real series: {_scored(planted, detect)}")
        found = [detect(series) for series, _ in planted]
        false = sum(len(steps) - hits(told, steps) for steps, told in zip(found, known))
        print(f"    {false / len(planted):.3f} each that it doesn't find in the series as it is")


def _scored(
    series: list[tuple[np.ndarray, list[int]]], detect: Callable[[np.ndarray], list[int]]
) -> str:
    """Each has one step."""
    found = [detect(values) for values, _ in series]
    right = sum(hits(steps, planted) for steps, (_, planted) in zip(found, series))
    extra = sum(map(len, found)) - right
    return f"{right / len(series):.1%} found, {extra / len(series):.3f} extra each"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["steps", "paired", "own", "load", "publish"])
    parser.add_argument("--real", type=Path)
    parser.add_argument("--without-asv", action="store_true", help="its detector takes minutes")
    arguments = parser.parse_args()
    if "steps" in arguments.parts:
        steps(arguments.real, not arguments.without_asv)
    with tempfile.TemporaryDirectory() as scratch:
        for part in (paired, own):
            if part.__name__ in arguments.parts:
                part(Path(scratch))
        if {"load", "publish"} & set(arguments.parts):
            large = generate(Path(scratch, "large"))
            if "load" in arguments.parts:
                load(generate(Path(scratch, "tenth"), FILES // 10))
                load(large)
            if "publish" in arguments.parts:
                publish(large)
