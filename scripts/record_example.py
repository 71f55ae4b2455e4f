"""Records the results that `rnnbench dashboard --example` shows. Run it on a clean commit."""

import sys

from rnnbench.cli import main

VERSIONS = ("1.13.1", "2.8.0", "2.13.0", "2.14.0", "2.16.0")
SELECTIONS = (
    "--suite standard --metric grad_error --metric output_error --metric drift",
    "--suite standard --cell lstm --workload long --metric memory",
    "--suite standard --workload streaming --workload ragged --workload ragged-padded",
    "--suite quick",
)

if __name__ == "__main__":
    results = sys.argv[1] if len(sys.argv) > 1 else "dashboard/example"
    torch = [word for version in VERSIONS for word in ("--torch", version)]
    for selection in SELECTIONS:
        if status := main(["run", *selection.split(), *torch, "--results", results]):
            sys.exit(status)
