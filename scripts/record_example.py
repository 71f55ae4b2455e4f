"""Records the CPU's part of what `rnnbench dashboard --example` shows.

Run it from the root of a clean clone, on an idle machine, with a new folder outside the clone as
its argument, and then the names of the parts if you want only some. Merge the two folders that it
makes there, and the results of `record-gpu`, into dashboard/example. That is to stay under 6 MB,
and a series takes about 4 kB on each version, so those get only a part of the standard suite.
"""

import sys
from pathlib import Path

from rnnbench.cli import main
from rnnbench.runner.builds.environments import OF_SUITE


def each(flag: str, names: str) -> str:
    return " ".join(f"--{flag} {name}" for name in names.split())


ERRORS = each("metric", "grad_error output_error drift")
GATED = each("cell", "gru lstm")
NEWEST = " ".join(f"--with {name}=={version}" for name, version in OF_SUITE["frameworks"].items())
USUAL = "--torch 2.13.0"
# The others take turns with the first. Bisection named 2.0.0 for the streaming LSTM's slowdown.
VERSIONS = f"{USUAL} {each('torch', '1.13.1 2.0.0 2.8.0 2.14.0 2.16.0')}"
OF_COMMITS = f"{each('cell', 'lstm linear_scan gla')} --workload small --workload length-64"
TIMES = (
    f"--cell lstm {each('workload', 'streaming ragged ragged-padded')}",
    f"--cell lstm {each('variant', 'fused loop')} --workload small --dtype float32",
)
FAULTS = (
    each("workload", "dropout-1 fixed-state relu-identity"),
    "--cell gru --variant autocast-cells --workload long",
    f"{GATED} --variant exported --workload tiny",
    f"{GATED} {each('variant', 'functional inplace scripted')} --workload small",
    f"--cell gru {each('variant', 'autocast autocast-rehearsed')} --workload small",
)
PARTS = {
    "commits": [f"run HEAD~40..HEAD --steps 12 {OF_COMMITS} {USUAL}"],
    "model": ["variants examples/speller/model.py:example --budget 0.01"],
    "times": [f"run --suite standard {selection} {VERSIONS}" for selection in TIMES],
    "faults": [f"run --suite standard {selection} {ERRORS} {VERSIONS}" for selection in FAULTS],
    "memory": [f"run --suite standard --cell lstm --workload long --metric memory {USUAL}"],
    "lengths": [f"run --suite standard {each('cell', 'linear_scan gla')} --dtype float32 {USUAL}"],
    "frameworks": [f"run --suite frameworks {NEWEST} {USUAL}"],
}

if __name__ == "__main__":
    folder, *chosen = sys.argv[1:]
    for name in chosen or PARTS:
        # Beside the commits' results, the frameworks would take turns with one of those commits.
        results = Path(folder, "frameworks" if name == "frameworks" else "torch")
        for command in PARTS[name]:
            print(f"rnnbench {command}", flush=True)
            if status := main([*command.split(), "--results", str(results)]):
                sys.exit(status)
