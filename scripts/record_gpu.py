"""Runs the GPU tests, and records the five questions and a suite on the CPU and the GPU.

It goes on where an earlier call stopped. It exits with 0 when all parts have passed, with 1 if one
failed, and with 3 if parts are left or there is no GPU.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

from rnnbench.hardware import machine_name

HERE = Path(__file__).resolve().parent
PART_SECONDS = 460  # with time to save and exit, under 8 minutes
SHARDS = 6
ERRORS = "--suite standard --metric grad_error --metric output_error --metric drift"
COSTS = "--metric train_time --metric inference_time --metric memory"
TIMED = {
    "times-gru": "--cell gru --workload small",
    "times-lstm": "--cell lstm --workload small",
    "times-large": "--suite standard --cell lstm --workload word-lm",
}


def parts(results: Path, gpu: bool) -> dict[str, list[str]]:
    """Python's arguments for each part."""
    runs = {f"errors-{n}": f"{ERRORS} --shard {n}/{SHARDS}" for n in range(1, SHARDS + 1)}
    runs |= {name: f"{selection} {COSTS}" for name, selection in TIMED.items()}
    tests = ["-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider", str(HERE / "tests")]
    return {
        **({"tests": tests} if gpu else {}),
        "questions": ["-m", "rnnbench", "explain"],
        **{
            name: ["-m", "rnnbench", "run", *words.split(), "--results", str(results)]
            for name, words in runs.items()
        },
    }


def run_part(arguments: list[str], log: Path) -> str:
    """Returns how it ended."""
    command = [sys.executable, "-P", *arguments]
    with (
        log.open("wb") as file,
        subprocess.Popen(command, cwd=log.parent, stdout=file, stderr=subprocess.STDOUT) as process,
    ):
        try:
            return "failed" if process.wait(PART_SECONDS) else "passed"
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
    for name in pending[: arguments.parts]:
        start, log = time.monotonic(), logs / f"{name}.txt"
        ending = run_part(every[name], log)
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
