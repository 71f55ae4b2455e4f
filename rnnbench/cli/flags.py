"""The flags that several commands share, and how their values are read."""

import argparse
import re
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rnnbench.cases.case import SIZES
from rnnbench.cases.model_variants import MODEL_VARIANTS
from rnnbench.cases.series import FILTERS
from rnnbench.cases.workloads import BUILT_IN_SIZES
from rnnbench.checks import ON_REQUEST, as_budget
from rnnbench.cli.arguments import CELL_HELP

TARGET_HELP = "a variant's name, package.module:name or path/to/file.py:name"
_MODEL = "with no --cell, a function that returns (model, *inputs)"
PLACES_HELP = f"{TARGET_HELP}; {_MODEL}. Of several, the first that a commit has serves"
VARIANT_HELP = (
    f"{', '.join(MODEL_VARIANTS)}, or file.py:name of (model, *inputs) -> callable; repeats"
)


def add_results(parser: Any) -> None:
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="asv.conf.json's results_dir, else .asv/results"
    )


def add_threshold(parser: Any) -> None:
    parser.add_argument(
        "--threshold",
        type=_percent,
        metavar="PERCENT",
        help="by default each series' own, or else 5",
    )


def add_form(parser: Any) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true")
    form.add_argument("--markdown", action="store_true")


def add_threads(parser: Any) -> None:
    parser.add_argument(
        "--threads", type=as_count, action="append", metavar="N", help="1 by default; repeats"
    )


def add_timeout(parser: Any) -> None:
    parser.add_argument(
        "--timeout", type=as_seconds, metavar="SECONDS", help="for one measurement; 120 by default"
    )


def add_seq_lens(parser: Any) -> None:
    parser.add_argument(
        "--seq-lens",
        type=_several_lengths,
        metavar="N,N,A..B",
        help="cycle the times through these lengths, and time a first call at each",
    )


def add_budget(parser: Any) -> None:
    parser.add_argument(
        "--budget",
        type=_budget,
        metavar="X",
        help="the relative error that it may have, or file.py:name of (expected, got) -> bool",
    )


def add_skip(parser: Any) -> None:
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="NAME",
        help="what the code doesn't promise, as the report names it after Checked; repeats",
    )


def add_scope(parser: Any) -> None:
    add_skip(parser)
    add_budget(parser)
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="NAME",
        help=f"{', '.join(ON_REQUEST)}; repeats",
    )


def add_interpreting(parser: Any) -> None:
    parser.add_argument(
        "--interpret-triton", action="store_true", help="judge Triton kernels on the CPU"
    )


def add_filters(parser: Any) -> None:
    add_results(parser)
    group = parser.add_argument_group("filters (each repeats)")
    for name in FILTERS:
        group.add_argument(f"--{name}", action="append", metavar="NAME")


def add_measuring(parser: Any) -> None:
    parser.add_argument("--suite", choices=("quick", "standard", "full", "frameworks"))
    parser.add_argument("--target", action="append", metavar="TARGET", help=PLACES_HELP)
    parser.add_argument(
        "--with",
        dest="pins",
        action="append",
        default=[],
        metavar="PACKAGE==VERSION",
        help="install it beside torch; several versions of one package get an environment each",
    )
    add_scope(parser)
    add_interpreting(parser)
    parser.add_argument(
        "--existing", action="store_true", help="build no environment: the packages at hand serve"
    )
    parser.add_argument("--index-url", metavar="URL", help="where torch comes from")
    parser.add_argument("--machine", metavar="NAME", help="by default, named after its hardware")
    add_timeout(parser)
    add_threads(parser)
    add_seq_lens(parser)
    add_filters(parser)
    add_case(parser, with_cell=False, is_timed=True)


def add_case(parser: Any, with_cell: bool = True, is_timed: bool = False) -> None:
    group = parser.add_argument_group(
        "the sizes and options of a Case",
        "These describe the workload of your own code. Most commands need none of them.",
    )
    if with_cell:
        group.add_argument("--cell", metavar="NAME", help=CELL_HELP)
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
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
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


def as_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"write a whole number from 1; got {text!r}")
    return int(text)


def as_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"write I/N with I from 1 to N, such as 2/4; got {text!r}")
    return int(found[1]), int(found[2])


def _percent(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+%?", text):
        raise argparse.ArgumentTypeError(f"write a percentage, such as 5; got {text!r}")
    return float(text.rstrip("%")) / 100


def as_seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"write a positive number of seconds; got {text!r}")
    return float(text)
