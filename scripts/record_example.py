"""Records the results that `rnnbench dashboard --example` shows.

Run it on a clean commit and a quiet machine, with a new folder outside the clone as its argument.
Then check each finding about speed with `compare --measure`, merge in the results of
`record-gpu`, and make it dashboard/example.
"""

import sys

from rnnbench.cli import main

VERSIONS = ("2.13.0", "1.13.1", "2.8.0", "2.14.0", "2.16.0")  # the others take turns with the first
OF_VERSIONS = (
    "--suite standard --metric grad_error --metric output_error --metric drift",
    "--suite standard --cell lstm --workload long --metric memory",
    "--suite standard --workload streaming --workload ragged --workload ragged-padded",
    "--suite quick",
)
OF_LENGTHS = "--suite standard --cell linear_scan --cell gla --dtype float32"
OF_COMMITS = (
    "HEAD~60..HEAD --steps 20 --cell lstm --cell gru --cell linear_scan --cell gla "
    "--workload small --workload length-64"
)

if __name__ == "__main__":
    every = " ".join(f"--torch {version}" for version in VERSIONS)
    commands = [f"{own} --torch {VERSIONS[0]}" for own in (OF_COMMITS, OF_LENGTHS)]
    for command in [*commands, *(f"{own} {every}" for own in OF_VERSIONS)]:
        if status := main(["run", *command.split(), "--results", sys.argv[1]]):
            sys.exit(status)
