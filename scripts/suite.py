"""How long the suites take, and how far two identical runs differ, beside asv's defaults.

python -m scripts.suite [quick] [asv] [standard] [environment]
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rnnbench.history.table.load import load_results
from rnnbench.runner.builds import torches
from rnnbench.runner.builds.working import asv_config, torch_environment
from tests.shell import BIN, asv, commit, rnnbench, run

# The quick suite's training steps on one workload, as ordinary asv benchmarks.
PLAIN = """
import torch
from rnnbench.cases.workloads import WORKLOADS, workload_case
from rnnbench.measure.passes import layer_step

class Train:
    params = [["rnn_tanh", "rnn_relu", "gru", "lstm"], ["fused", "stepwise", "cells", "loop"]]
    def setup(self, cell, variant):
        torch.set_num_threads(1)
        case = workload_case(cell, WORKLOADS["small"])
        self.context = layer_step(variant, case, torch.device("cpu"), torch.float32, training=True)
        self.train = self.context.__enter__()
        self.train()
    def time_step(self, cell, variant):
        self.train()
"""


def seconds(*command: object, cwd: Path | None = None) -> float:
    start = time.perf_counter()
    run(*command, cwd=cwd)
    return time.perf_counter() - start


def spread(folder: Path) -> str:
    rows = load_results(folder).query("unit == 'seconds'")
    values = rows.groupby(["benchmark", "params"])["value"]
    median, high = np.percentile(values.max() / values.min(), [50, 90])
    return (
        f"two runs differ by a median ratio of {median:.2f}, and {high:.2f} at the 90th percentile"
    )


def quick(folder: Path) -> None:
    usage = statistics.median(seconds(BIN / "rnnbench", "--help") for _ in range(7))
    torch = statistics.median(seconds(sys.executable, "-c", "import torch") for _ in range(5))
    print(f"--help: {usage:.2f} s; import torch: {torch:.2f} s")
    took = [seconds(BIN / "rnnbench", "run", cwd=folder) for _ in range(2)]
    rows = load_results(folder / ".asv/results")
    count = len(rows) // 2
    print(f"quick: {count} values in {took[0]:.0f} s and {took[1]:.0f} s")
    print(
        f"per value: {max(took) / count / torch:.2f} of one import; "
        f"{spread(folder / '.asv/results')}"
    )
    print(rnnbench("compare", *rows["commit"].unique(), cwd=folder, status=None).stdout)


def asv_defaults(folder: Path) -> None:
    project = folder / "project"
    (project / "benchmarks").mkdir(parents=True)
    (project / "benchmarks/__init__.py").write_text(PLAIN)
    (project / "asv.conf.json").write_text(
        json.dumps(
            {"version": 1, "repo": ".", "branches": ["HEAD"], "environment_type": "virtualenv"}
        )
    )
    asv("machine", "--yes", cwd=project)
    start = time.perf_counter()
    for subject in ("One", "Two"):
        asv("run", "--python=same", "--set-commit-hash", commit(project, subject), cwd=project)
    print(
        f"asv's defaults: {(time.perf_counter() - start) / 32:.1f} s per "
        f"value; {spread(project / 'results')}"
    )


def standard(folder: Path) -> None:
    took = seconds(BIN / "rnnbench", "run", "--suite", "standard", cwd=folder)
    print(
        f"standard: {len(load_results(folder / '.asv/results'))} values in {took / 60:.1f} minutes"
    )


def environment(folder: Path) -> None:
    for version in ("1.13.1", torches.installed_torch(), "latest"):
        torch_environment(asv_config(folder, None, "download"), {"torch": version})
        start = time.perf_counter()
        env = torch_environment(asv_config(folder, None, "timed"), {"torch": version})
        made = time.perf_counter() - start
        first = seconds(env.folder / "bin/python", "-c", "import torch")
        print(
            f"torch {env.requirements['torch']}: made in {made:.1f} s, first import {first:.1f} s"
        )


if __name__ == "__main__":
    parts = {"quick": quick, "asv": asv_defaults, "standard": standard, "environment": environment}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
