"""The gate's figures on the example project, beside `asv continuous` on the same commits.

python -m scripts.gate [identical] [changing] [slower] [slower-changing] [detached]
    [--runs N] [--asv-runs N]

The slow commit spins for a tenth of the CPU time of each forward and backward pass. Under a
changing load, three other processes each spin and rest for random spells of 0.02 to 5 s.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.shell import ROOT, asv, commit, git, replace_in, rnnbench

SLOWER = """

import time


def _spin(start):
    end = time.thread_time() + 0.1 * (time.thread_time() - start)
    while time.thread_time() < end:
        pass


def _slow_forward(self, x, state, plain=FusedBiasLSTM.forward):
    start = time.thread_time()
    output, state = plain(self, x, state)
    if output.requires_grad:
        finish = torch.autograd.Variable._execution_engine.queue_callback
        output.register_hook(lambda _: finish(lambda start=time.thread_time(): _spin(start)))
    _spin(start)
    return output, state


FusedBiasLSTM.forward = _slow_forward
"""


NEIGHBOUR = """
import random, time
while True:
    end = time.monotonic() + 0.02 * 250 ** random.random()
    while time.monotonic() < end:
        bytearray(random.choice([0, 2**20]))
    time.sleep(0.02 * 250 ** random.random())
"""


def prepare(project: Path) -> tuple[str, dict[str, str]]:
    shutil.copytree(ROOT / "examples/tagger", project)
    commit(project, "Add the model")
    rnnbench("init", "model.py:FusedBiasLSTM", "--cell", "lstm", "--batch-first", cwd=project)
    base, model = commit(project, "Track it"), project / "model.py"
    heads = dict.fromkeys(("identical", "changing"), commit(project, "Change nothing"))
    model.write_text(model.read_text() + SLOWER)
    heads["slower"] = heads["slower-changing"] = commit(project, "Slow down")
    git(project, "checkout", base, "--", "model.py")
    replace_in(model, "h @ self", "h.detach() @ self")
    heads["detached"] = commit(project, "Detach")
    asv("machine", "--yes", cwd=project)
    # So that no timed run has to make the environments.
    rnnbench("compare", base, base, "--measure", "--metric", "drift", cwd=project)
    return base, heads


def trial(project: Path, name: str, base: str, head: str, runs: int, asv_runs: int) -> None:
    continuous = ("continuous", "--factor", "1.05", "--bench", "FusedBias", base, head)
    tools = {
        "rnnbench": (runs, partial(rnnbench, "compare", base, head, "--measure")),
        "asv continuous": (asv_runs, partial(asv, *continuous)),
    }
    for tool, (count, call) in tools.items():
        statuses, named, times = Counter[int](), 0, []
        for _ in range(count):
            start, done = time.perf_counter(), call(cwd=project, status=None)
            times.append(time.perf_counter() - start)
            statuses[done.returncode] += 1
            named += "detached-state" in done.stdout
            print(done.stdout, file=sys.stderr)
        if count:
            took = f"median {statistics.median(times):.0f} s, at most {max(times):.0f} s"
            print(
                f"{name}, {tool}: exit statuses {dict(statuses)}; "
                f"detached-state named {named} times; {took}",
                flush=True,
            )


if __name__ == "__main__":
    usual = {"identical": 10, "changing": 60, "slower": 10, "slower-changing": 10, "detached": 5}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(usual))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--asv-runs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "tagger")
        first, commits = prepare(folder)
        for part in arguments.parts:
            runs = arguments.runs or usual[part]
            with ExitStack() as stack:
                for _ in range(3 if part.endswith("changing") else 0):
                    neighbour = subprocess.Popen([sys.executable, "-c", NEIGHBOUR])
                    stack.callback(stack.enter_context(neighbour).kill)
                trial(folder, part, first, commits[part], runs, arguments.asv_runs)
