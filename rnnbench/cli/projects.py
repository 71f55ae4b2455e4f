"""The commands for a project that tracks its own code."""

import sys
from argparse import Namespace
from pathlib import Path

from rnnbench.cli import init as initialising
from rnnbench.cli.tracked import Tracked
from rnnbench.errors import UsageError
from rnnbench.hardware import machine_name
from rnnbench.store import branch as branching
from rnnbench.store.location import results_folder
from rnnbench.units import counted


def init(arguments: Namespace) -> int:
    tracked = Tracked.of(arguments, Path.cwd())
    if arguments.variant and tracked.cell:
        raise UsageError("--variant is for a whole model; leave out --cell")
    options = initialising.Options(
        arguments.skip, arguments.also, arguments.budget, arguments.seq_lens or []
    )
    setup = initialising.init(Path.cwd(), tracked, options, arguments.source)
    for verb, names in (("wrote", setup.written), ("exists, so kept as it is:", setup.kept)):
        for name in names:
            print(f"{verb} {name}")
    for note in setup.notes:
        print(f"\n{note}")
    print("\nCommit these files. Next: rnnbench run")
    return 0


def branch(arguments: Namespace) -> int:
    move = branching.push if arguments.direction == "push" else branching.pull
    merged = move(results_folder(arguments.results), arguments.remote, arguments.name)
    for problem in merged.problems:
        print(f"rnnbench: {problem}", file=sys.stderr)
    print(f"{counted(merged.changed, 'file')} {arguments.direction}ed.")
    return int(bool(merged.problems))


def machine(arguments: Namespace) -> int:
    print(machine_name())
    return 0
