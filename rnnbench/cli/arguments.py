"""Every command and flag."""

import argparse
import re
from collections.abc import Mapping
from dataclasses import fields
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn

from rnnbench import hardware
from rnnbench.cases.case import CELLS, SIZES, Case
from rnnbench.cases.model_variants import MODEL_VARIANTS
from rnnbench.cases.series import FILTERS, STORED_FILTERS, Filters
from rnnbench.cases.workloads import BUILT_IN_SIZES, DEFAULT_WORKLOAD, RECURRENCE_SIZES, WORKLOADS
from rnnbench.checks import ON_REQUEST, as_budget
from rnnbench.errors import UsageError
from rnnbench.measure.plan import cell_name, variant_name
from rnnbench.recurrences.built_in import FORMS

_TARGET = "a variant's name, package.module:name or path/to/file.py:name"
MEASURING = {  # the flags that mean nothing for stored results
    "target": "--target",
    "suite": "--suite",
    "index_url": "--index-url",
    "existing": "--existing",
    "pins": "--with",
    "interpret_triton": "--interpret-triton",
    "skip": "--skip",
    "also": "--also",
    "budget": "--budget",
    "seq_lens": "--seq-lens",
}
_MOST_THREADS = 1024
_MODEL = "with no --cell, a function that returns (model, *inputs)"
_PLACES = f"{_TARGET}; {_MODEL}. Of several, the first that a commit has serves"
_VARIANT = f"{', '.join(MODEL_VARIANTS)}, or file.py:name of (model, *inputs) -> callable; repeats"
_CELL = f"{', '.join([*CELLS, *FORMS])}, or a Recurrence as file.py:name"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


class _ShortUsage(argparse.HelpFormatter):
    """The flags are listed below the usage line, in their groups."""

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: Any = None) -> None:
        positional = [action for action in actions if not action.option_strings or action.required]
        options = argparse.Action([], "options", nargs="?", metavar="OPTIONS")
        super().add_usage(usage, [*positional, options], [], prefix)


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="rnnbench", description="Check RNN gradients, and track speed and numerical drift."
    )
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, purpose: str) -> Any:
        own = commands.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False, formatter_class=_ShortUsage
        )
        own.set_defaults(handler=handler)
        return own

    check = command(
        "check", "checking:check", "say whether an implementation's gradients are right"
    )
    check.add_argument("target", metavar="TARGET", help=f"{_TARGET}; or an .npz answer")
    check.add_argument("--case", type=Path, metavar="FILE", help="a case from export-case")
    check.add_argument("--device", default="cpu", metavar="NAME")
    check.add_argument("--dtype", metavar="NAME", help="float32 by default")
    check.add_argument("--json", action="store_true")
    check.add_argument(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help="for one case, 300 by default; for a recurrence's whole sweep, 1800",
    )
    _add_scope(check)
    _add_interpreting(check)
    _add_case(check)

    variants = command(
        "variants", "variants:variants", "say what each way to run your model gains and costs"
    )
    variants.add_argument(
        "target", metavar="TARGET", help="a function that returns (model, *inputs)"
    )
    variants.add_argument("--variant", action="append", default=[], metavar="NAME", help=_VARIANT)
    variants.add_argument("--device", action="append", metavar="NAME", help="by default, all here")
    variants.add_argument("--inference", action="store_true", help="leave training out")
    variants.add_argument(
        "--html", type=Path, metavar="FILE", help="with a chart, as one offline file"
    )
    _add_threads(variants)
    _add_budget(variants)
    _add_skip(variants)
    _add_timeout(variants)
    _add_form(variants)
    _add_results(variants)

    explain = command("explain", "checking:explain", "run the five questions about RNN gradients")
    explain.add_argument("name", nargs="?", metavar="NAME")

    export = command(
        "export-case", "checking:export", "write a case's arrays for another framework"
    )
    export.add_argument("file", type=Path, metavar="FILE")
    export.add_argument(
        "--dtype", default="float32", metavar="NAME", help="round the numbers to it"
    )
    _add_case(export)

    run = command("run", "measuring:run", "measure a suite or your own code through asv")
    run.add_argument(
        "range", nargs="?", metavar="RANGE", help="commits, as A..B; by default the working tree"
    )
    run.add_argument("--steps", type=_count, metavar="N", help="so many of them, evenly spread")
    run.add_argument("--torch", action="append", metavar="VERSION", help="or latest; repeats")
    run.add_argument("--shard", type=_shard, metavar="I/N", help="one of N parts, from 1")
    run.add_argument("--again", action="store_true", help="measure what is stored already")
    run.add_argument("--dry-run", action="store_true", help="list what would run")
    _add_measuring(run)

    report = command("report", "reading:report", "summarise results, or write them as CSV or HTML")
    report.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    report.add_argument("--table", choices=("rows", "findings", "wide"))
    report.add_argument("--csv", type=Path, metavar="FILE", help="- for standard output")
    report.add_argument(
        "--html", type=Path, metavar="FILE", help="the overview, as one offline file"
    )
    report.add_argument("--example", action="store_true", help="read the recorded example")
    _add_filters(report)

    compare = command(
        "compare", "reading:compare", "compare HEAD with BASE; exit with 1 for a regression"
    )
    for side in ("base", "head"):
        compare.add_argument(
            side,
            metavar=side.upper(),
            help="a commit, PACKAGE=VERSION, or a value of device=, variant=, dtype=, threads=, "
            "machine= or environment=",
        )
    _add_threshold(compare)
    _add_form(compare)
    compare.add_argument(
        "--measure", action="store_true", help="build both and measure them in turns"
    )
    compare.add_argument(
        "--accept", metavar="REASON", help="write what fails into rnnbench-accepted.toml"
    )
    compare.add_argument("--example", action="store_true", help="read the recorded example")
    compare.add_argument(
        "--benchmark", action="append", metavar="NAME", help="of another project's; repeats"
    )
    _add_measuring(compare)

    bisect = command(
        "bisect", "bisecting:bisect", "find the commit or release that made it slower or wrong"
    )
    bisect.add_argument("base", metavar="GOOD", help="a commit, or PACKAGE=VERSION")
    bisect.add_argument("head", metavar="BAD", help="a later one")
    bisect.add_argument(
        "--fixed", action="store_true", help="the older one is the bad one: find what mended it"
    )
    _add_threshold(bisect)
    bisect.add_argument("--json", action="store_true")
    _add_measuring(bisect)

    accept = command("accept", "reading:accept", "mark a finding as known, with a reason")
    accept.add_argument("finding", metavar="ID")
    accept.add_argument("--reason", required=True)
    _add_results(accept)

    merge = command("merge", "reading:merge", "join results folders")
    merge.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    merge.add_argument("--into", "--results", required=True, type=Path, metavar="DIR")

    dashboard = command("dashboard", "reading:dashboard", "serve the dashboard")
    shown = dashboard.add_mutually_exclusive_group()
    shown.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    shown.add_argument("--example", action="store_true", help="show the recorded example")
    dashboard.add_argument("--host", default="127.0.0.1", metavar="ADDRESS")
    dashboard.add_argument("--port", type=int, default=8050, metavar="N", help="0 picks a free one")
    _add_results(dashboard)

    init = command("init", "projects:init", "set up tracking and CI in your repository")
    init.add_argument("--source", default="", help="where CI installs rnnbench from, for pip")
    init.add_argument("target", nargs="+", metavar="TARGET", help=_PLACES)
    init.add_argument("--variant", action="append", default=[], metavar="NAME", help=_VARIANT)
    _add_scope(init)
    _add_seq_lens(init)
    _add_interpreting(init)
    _add_case(init, is_timed=True)

    branch = command("branch", "projects:branch", "keep results on a git branch")
    branch.add_argument("direction", choices=("pull", "push"))
    branch.add_argument("--remote", default="origin", metavar="NAME")
    branch.add_argument("--name", default="rnnbench-results", metavar="BRANCH")
    _add_results(branch)

    command(
        "machine",
        "projects:machine",
        "print the name under which this hardware's results are stored",
    )
    return top


def _add_results(parser: Any) -> None:
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="asv.conf.json's results_dir, else .asv/results"
    )


def _add_threshold(parser: Any) -> None:
    parser.add_argument(
        "--threshold",
        type=_percent,
        metavar="PERCENT",
        help="by default each series' own, or else 5",
    )


def _add_form(parser: Any) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true")
    form.add_argument("--markdown", action="store_true")


def _add_threads(parser: Any) -> None:
    parser.add_argument(
        "--threads", type=_count, action="append", metavar="N", help="1 by default; repeats"
    )


def _add_timeout(parser: Any) -> None:
    parser.add_argument(
        "--timeout", type=_seconds, metavar="SECONDS", help="for one measurement; 120 by default"
    )


def _add_seq_lens(parser: Any) -> None:
    parser.add_argument(
        "--seq-lens",
        type=_several_lengths,
        metavar="N,N,A..B",
        help="cycle the times through these lengths, and time a first call at each",
    )


def _add_budget(parser: Any) -> None:
    parser.add_argument(
        "--budget",
        type=_budget,
        metavar="X",
        help="the relative error that it may have, or file.py:name of (expected, got) -> bool",
    )


def _add_skip(parser: Any) -> None:
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="NAME",
        help="what the code doesn't promise, as the report names it after Checked; repeats",
    )


def _add_scope(parser: Any) -> None:
    _add_skip(parser)
    _add_budget(parser)
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="NAME",
        help=f"{', '.join(ON_REQUEST)}; repeats",
    )


def _add_interpreting(parser: Any) -> None:
    parser.add_argument(
        "--interpret-triton", action="store_true", help="judge Triton kernels on the CPU"
    )


def _add_filters(parser: Any) -> None:
    _add_results(parser)
    group = parser.add_argument_group("filters (each repeats)")
    for name in FILTERS:
        group.add_argument(f"--{name}", action="append", metavar="NAME")


def _add_measuring(parser: Any) -> None:
    parser.add_argument("--suite", choices=("quick", "standard", "full", "frameworks"))
    parser.add_argument("--target", action="append", metavar="TARGET", help=_PLACES)
    parser.add_argument(
        "--with",
        dest="pins",
        action="append",
        default=[],
        metavar="PACKAGE==VERSION",
        help="install it beside torch; several versions of one package get an environment each",
    )
    _add_scope(parser)
    _add_interpreting(parser)
    parser.add_argument(
        "--existing", action="store_true", help="build no environment: the packages at hand serve"
    )
    parser.add_argument("--index-url", metavar="URL", help="where torch comes from")
    parser.add_argument("--machine", metavar="NAME", help="by default, named after its hardware")
    _add_timeout(parser)
    _add_threads(parser)
    _add_seq_lens(parser)
    _add_filters(parser)
    _add_case(parser, with_cell=False, is_timed=True)


def _add_case(parser: Any, with_cell: bool = True, is_timed: bool = False) -> None:
    group = parser.add_argument_group(
        "the sizes and options of a Case",
        "These describe the workload of your own code. Most commands need none of them.",
    )
    if with_cell:
        group.add_argument("--cell", metavar="NAME", help=_CELL)
    for name in (*SIZES, "num_layers", "proj_size", "seed"):
        group.add_argument(f"--{name.replace('_', '-')}", type=int, metavar="N")
    for name in BUILT_IN_SIZES if is_timed else ():
        group.add_argument(f"--{name}", type=int, metavar="N", help="of a built-in recurrence")
    for name in (
        "bias",
        "bidirectional",
        "batch-first",
        "contiguous",
        "zero-steps",
        "initial-state",
    ):
        group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction)
    group.add_argument("--dropout", type=float, metavar="RATE")
    group.add_argument("--weight-scale", type=float, metavar="FACTOR")
    group.add_argument("--input-scale", type=float, metavar="FACTOR")
    group.add_argument("--init", metavar="NAME", help="uniform or identity")
    group.add_argument("--lengths", type=_lengths, nargs="+", action="extend", metavar="N,N,…")
    group.add_argument("--no-grad", type=_names, nargs="+", action="extend", metavar="x,h0,…")


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _lengths(text: str) -> list[int]:
    if not all(word.isdecimal() for word in _names(text)):
        raise argparse.ArgumentTypeError(f"write whole numbers, such as 5,3,2; got {text!r}")
    return list(map(int, _names(text)))


def _several_lengths(text: str) -> list[int]:
    spans = [re.fullmatch(r"(\d+)(?:\.\.(\d+))?", word) for word in _names(text)]
    ranges = [range(int(own[1]), int(own[2] or own[1]) + 1) for own in spans if own]
    if not spans or len(ranges) < len(spans) or not all(ranges):
        raise argparse.ArgumentTypeError(f"write lengths, such as 5,9 or 20..50; got {text!r}")
    return list(islice(chain.from_iterable(ranges), 10**4))  # far more than a plan takes


def _budget(text: str) -> float | str:
    if ":" in text:
        return text
    try:
        return as_budget(float(text.rstrip("%")) / (100 if text.endswith("%") else 1))  # type: ignore[return-value]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"write a relative error between 0 and 1, such as 0.02, or file.py:name; got {text!r}"
        ) from None


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"write a whole number from 1; got {text!r}")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"write I/N with I from 1 to N, such as 2/4; got {text!r}")
    return int(found[1]), int(found[2])


def _percent(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+%?", text):
        raise argparse.ArgumentTypeError(f"write a percentage, such as 5; got {text!r}")
    return float(text.rstrip("%")) / 100


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"write a positive number of seconds; got {text!r}")
    return float(text)


def filters_of(arguments: argparse.Namespace) -> Filters:
    wanted = {name: getattr(arguments, name, None) for name in STORED_FILTERS}
    given = {name: own for name, own in wanted.items() if own}
    names = {"cell": cell_name, "variant": variant_name}
    return given | {key: list(map(names[key], given[key])) for key in names.keys() & given.keys()}


def threads_of(arguments: argparse.Namespace) -> list[int]:
    counts = list(dict.fromkeys(arguments.threads or [hardware.thread_count()]))
    if max(counts) > _MOST_THREADS:
        raise UsageError(f"--threads may be {_MOST_THREADS:,} at most, got {max(counts):,}")
    return counts


def case_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The sizes and arguments of `Case` that were given as flags."""
    names = [*(field.name for field in fields(Case)[1:]), *BUILT_IN_SIZES]
    options = {name: own for name in names if (own := getattr(arguments, name, None)) is not None}
    for name in options.keys() & {"lengths", "no_grad"}:
        options[name] = [item for group in options[name] for item in group]
    if options.get("lengths"):
        options = {"seq_len": max(options["lengths"]), "batch": len(options["lengths"])} | options
    return options


def cell_of(arguments: argparse.Namespace) -> str:
    cells = [arguments.cell] if isinstance(arguments.cell, str) else arguments.cell or []
    if len(cells) != 1:
        raise UsageError(f"give --cell once, as one of {_CELL}")
    return str(cells[0])


def case_of(arguments: argparse.Namespace, workload: str = DEFAULT_WORKLOAD) -> Case:
    """A size that isn't given is the workload's."""
    if (options := case_options(arguments)).keys() & set(BUILT_IN_SIZES):
        raise UsageError("--width and --heads are for a built-in recurrence; use --hidden-size")
    return Case(cell_of(arguments), **WORKLOADS[workload] | options)


def require_only_length(options: Mapping[str, object]) -> None:
    if other := options.keys() - set(RECURRENCE_SIZES):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in sorted(other))
        raise UsageError(f"a recurrence makes its own inputs, so leave out {flags}")
