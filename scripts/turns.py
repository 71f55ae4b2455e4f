"""How far speed over commits can be believed, beside plain asv on the same commits.

python -m scripts.turns [histories] [bisect] [--runs N] [--asv-runs N]

A history is 12 commits of the example project, each recorded by a run of its own, with both cores
loaded during a random half of them. One commit is 10% slower than its parent.
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from rnnbench import load_results
from scripts.gate import SLOWER
from tests.shell import ROOT, asv, commit, git, replace_in, rnnbench

TARGET = ("model.py:FusedBiasLSTM", "--cell", "lstm", "--batch-first")
# What asv's own way of timing needs, on the same layer and sizes.
PLAIN = """
import os, sys, torch
sys.path.insert(0, os.environ["ASV_BUILD_DIR"])
from model import FusedBiasLSTM
class Plain:
    def setup(self):
        self.layer, self.x = FusedBiasLSTM(32, 64), torch.randn(16, 32, 32)
        self.state = torch.zeros(1, 16, 64), torch.zeros(1, 16, 64)
    def time_step(self):
        self.layer(self.x, self.state)[0].sum().backward()
"""


def make_project(project: Path, count: int, changed: int, change: str) -> list[str]:
    shutil.copytree(ROOT / "examples/tagger", project)
    commit(project, "Add the model")
    rnnbench("init", *TARGET, cwd=project)
    (project / "benchmarks/plain.py").write_text(PLAIN)
    commits, model = [], project / "model.py"
    for number in range(count):
        if number == changed and change == "detached":
            replace_in(model, "h @ self", "h.detach() @ self")
        elif number == changed:
            model.write_text(model.read_text() + SLOWER.replace("0.1 *", f"{change} *"))
        commits.append(commit(project, f"Commit {number}"))
    asv("machine", "--yes", cwd=project)
    return commits


@contextmanager
def load(on: bool) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range((os.cpu_count() or 1) * on):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        yield


def spread(values: pd.Series, commits: list[str], changed: int) -> list[float]:
    """How far apart each two commits with identical code are."""
    groups = (values.reindex(part).dropna() for part in (commits[:changed], commits[changed:]))
    return [max(a / b, b / a) - 1 for group in groups for a, b in itertools.combinations(group, 2)]


def histories(scratch: Path, runs: int, asv_runs: int) -> None:
    spreads: dict[str, list[float]] = {"relative": [], "value": [], "asv": []}
    for seed in range(runs):
        rng, project = random.Random(seed), scratch / f"history{seed}"
        commits = make_project(project, 12, changed := rng.randint(2, 10), "0.1")
        took = []
        for current, loaded in zip(commits, rng.sample([True, False] * 6, 12)):
            git(project, "checkout", "-q", current)
            with load(loaded):
                start = time.perf_counter()
                rnnbench("run", cwd=project)
                took.append(f"{time.perf_counter() - start:.0f}{'*' if loaded else ''}")
                if seed < asv_runs:
                    asv("run", "--bench", "Plain", cwd=project)
        rows = load_results(project / ".asv/results")
        for _, series in rows[rows["metric"].isin(["train_time", "inference_time"])].groupby(
            ["variant", "metric"]
        ):
            for column in ("relative", "value"):
                spreads[column] += spread(series.set_index("commit")[column], commits, changed)
        plain = rows[rows["metric"].isna()].set_index("commit")["value"]
        spreads["asv"] += spread(plain, commits, changed)
        rnnbench(
            "report", "--cell", "lstm", "--table", "findings", "--csv", "found.csv", cwd=project
        )
        starts = pd.read_csv(project / "found.csv", dtype=str)["start"]
        false = int((starts != commits[changed]).sum())
        print(
            f"history {seed}: found at its commit {false < len(starts)}, {false} false; "
            f"seconds a run (* loaded; the first has no baseline) {' '.join(took)}",
            flush=True,
        )
        for name, current in spreads.items():
            if current:
                median, tail = np.percentile(current, [50, 90])
                print(f"  so far, {name} repeats within {median:.1%}, and {tail:.1%} at the 90th")


def bisect(scratch: Path, runs: int, asv_runs: int) -> None:
    for seed, change in itertools.product(range(runs), ("0.15", "detached")):
        project, changed = scratch / f"bisect{seed}{change}", random.Random(seed).randint(1, 32)
        commits = make_project(project, 33, changed, change)
        start = time.perf_counter()
        done = rnnbench("bisect", commits[0], "HEAD", "--json", cwd=project, status=None)
        named = json.loads(done.stdout or "{}").get("commit")
        took = time.perf_counter() - start
        print(f"{change}, bisect: right {named == commits[changed]}, {took:.0f} s", flush=True)
        if seed < asv_runs and change != "detached":  # which asv's timing can't look for
            start = time.perf_counter()
            said = asv("find", f"{commits[0]}..HEAD", "Plain", cwd=project, status=None).stdout
            right = re.findall(r"found: (\w{8})", said) == [commits[changed][:8]]
            print(f"{change}, asv find: right {right}, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    parts = {"histories": histories, "bisect": bisect}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--asv-runs", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts:
            parts[part](Path(folder), arguments.runs, arguments.asv_runs)
