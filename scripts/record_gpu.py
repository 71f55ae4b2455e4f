"""Records on a GPU and on its host's CPU, in 20 minutes at most.

It goes on where an earlier call stopped. It exits with 0 when all parts have passed, with 1 if one
failed, and with 3 if parts are left or there is no GPU.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch

from rnnbench.hardware import machine_name

HERE = Path(__file__).resolve().parent
WHOLE_SECONDS = 1170  # with time to save and exit, under 20 minutes
LONGEST_PART = 460  # seconds
SHARDS = 4
ERRORS = "--metric grad_error --metric output_error --metric drift"
CELLS = "--cell gru --cell lstm --variant fused --variant native --variant loop"
FORMS = "--variant stepwise --variant chunked --variant parallel-scan --dtype bfloat16"
ON_BOTH = "--cell lstm --variant fused --workload small --workload streaming --workload word-lm"


class Part(NamedTuple):
    seconds: int  # its share of the whole. It also gets what earlier parts didn't use.
    arguments: list[str]  # Python's


def parts(results: Path, gpu: bool) -> dict[str, Part]:
    """Without a GPU, the same on the CPU at small sizes tries the script itself."""

    def run(seconds: int, words: str) -> Part:
        return Part(seconds, ["-m", "rnnbench", "run", *words.split(), "--results", str(results)])

    def tests(seconds: int, which: str) -> Part:
        options = ["-m", "gpu", "-k", which, "-p", "no:cacheprovider"]
        return Part(seconds, ["-m", "pytest", *options, str(HERE / "tests")])

    cell, length = ("gpu-cell", "gpu-2048") if gpu else ("small", "length-64")
    scans, only = "--cell linear_scan --cell gla", f"--device {'cuda' if gpu else 'cpu'}"
    model = ["variants", f"{HERE / 'speller.py'}:example", "--results", str(results)]
    return {
        "relu": run(40, f"--suite standard --workload relu-identity {ERRORS}"),
        "dropout": run(70, f"--suite standard --workload dropout-1 {ERRORS}"),
        **({"dropout-tests": tests(30, "dropout")} if gpu else {}),
        "times-cells": run(150, f"{CELLS} --workload {cell} {only}"),
        "times-forms": run(220, f"{scans} {FORMS} --workload {length} {only}"),
        "times-devices": run(100, f"--suite standard {ON_BOTH}"),
        "variants": Part(90, ["-m", "rnnbench", *model]),
        **({"tests": tests(200, "not dropout")} if gpu else {}),
        "questions": Part(30, ["-m", "rnnbench", "explain"]),
        **{
            f"errors-{n}": run(60, f"--suite standard {ERRORS} --shard {n}/{SHARDS}")
            for n in range(1, SHARDS + 1)
        },
    }


def run_part(arguments: list[str], log: Path, seconds: float) -> str:
    """Returns how it ended."""
    command = [sys.executable, "-P", *arguments]
    with (
        log.open("wb") as file,
        subprocess.Popen(command, cwd=log.parent, stdout=file, stderr=subprocess.STDOUT) as process,
    ):
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "timed-out"
        finally:
            process.terminate()  # rnnbench then saves what it has


def main() -> int:
    parser = argparse.ArgumentParser("record-gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="gets results/, and a log of each part")
    parser.add_argument("--parts", type=int, metavar="N", help="stop after this many parts")
    arguments = parser.parse_args()
    gpu = torch.cuda.device_count() > 0
    logs = arguments.folder.resolve() / "logs" / f"{machine_name()}-torch{torch.__version__}"
    logs.mkdir(parents=True, exist_ok=True)
    every = parts(arguments.folder.resolve() / "results", gpu)

    def ended(name: str) -> list[str]:
        return [path.suffixes[0][1:] for path in logs.glob(f"{name}.*.txt")]

    # A part that failed is tried again, after those that were never tried.
    pending = sorted((name for name in every if "passed" not in ended(name)), key=ended)
    chosen, end = pending[: arguments.parts], time.monotonic() + WHOLE_SECONDS
    for number, name in enumerate(chosen):
        start, log = time.monotonic(), logs / f"{name}.txt"
        reserved = sum(every[later].seconds for later in chosen[number + 1 :])
        ending = run_part(every[name].arguments, log, min(LONGEST_PART, end - start - reserved))
        for earlier in logs.glob(f"{name}.*.txt"):
            earlier.unlink()
        log.rename(logs / f"{name}.{ending}.txt")
        print(f"{name}: {ending} in {time.monotonic() - start:.0f} s", flush=True)
    left = [name for name in every if not ended(name)]
    failed = [name for name in every if ended(name) not in ([], ["passed"])]
    print(f"{len(every) - len(left) - len(failed)} of {len(every)} parts passed. Logs: {logs}")
    if not gpu:
        print(f"torch {torch.__version__} finds no GPU: no GPU test ran; only the CPU is recorded.")
    return 1 if failed else 3 if left or not gpu else 0


if __name__ == "__main__":
    sys.exit(main())
