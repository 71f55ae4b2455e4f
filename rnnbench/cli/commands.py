"""Every command, with its flags."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from rnnbench.cli import flags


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
        subparser = commands.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False, formatter_class=_ShortUsage
        )
        subparser.set_defaults(handler=handler)
        return subparser

    check = command(
        "check", "checking:check", "say whether an implementation's gradients are right"
    )
    check.add_argument("target", metavar="TARGET", help=f"{flags.TARGET_HELP}; or an .npz answer")
    check.add_argument("--case", type=Path, metavar="FILE", help="a case from export-case")
    check.add_argument("--device", default="cpu", metavar="NAME")
    check.add_argument("--dtype", metavar="NAME", help="float32 by default")
    check.add_argument("--json", action="store_true")
    check.add_argument(
        "--timeout",
        type=flags.as_seconds,
        metavar="SECONDS",
        help="for one case, 300 by default; for a recurrence's whole sweep, 1800",
    )
    flags.add_scope(check)
    flags.add_interpreting(check)
    flags.add_case(check)

    variants = command(
        "variants", "variants:variants", "say what each way to run your model gains and costs"
    )
    variants.add_argument(
        "target", metavar="TARGET", help="a function that returns (model, *inputs)"
    )
    variants.add_argument(
        "--variant", action="append", default=[], metavar="NAME", help=flags.VARIANT_HELP
    )
    variants.add_argument("--device", action="append", metavar="NAME", help="by default, all here")
    variants.add_argument("--inference", action="store_true", help="leave training out")
    variants.add_argument(
        "--html", type=Path, metavar="FILE", help="with a chart, as one offline file"
    )
    flags.add_threads(variants)
    flags.add_budget(variants)
    flags.add_skip(variants)
    flags.add_timeout(variants)
    flags.add_form(variants)
    flags.add_results(variants)

    explain = command("explain", "checking:explain", "run the five questions about RNN gradients")
    explain.add_argument("name", nargs="?", metavar="NAME")

    export = command(
        "export-case", "checking:export", "write a case's arrays for another framework"
    )
    export.add_argument("file", type=Path, metavar="FILE")
    export.add_argument(
        "--dtype", default="float32", metavar="NAME", help="round the numbers to it"
    )
    flags.add_case(export)

    run = command("run", "measuring:run", "measure a suite or your own code through asv")
    run.add_argument(
        "range", nargs="?", metavar="RANGE", help="commits, as A..B; by default the working tree"
    )
    run.add_argument(
        "--steps", type=flags.as_count, metavar="N", help="so many of them, evenly spread"
    )
    run.add_argument("--torch", action="append", metavar="VERSION", help="or latest; repeats")
    run.add_argument("--shard", type=flags.as_shard, metavar="I/N", help="one of N parts, from 1")
    run.add_argument("--again", action="store_true", help="measure what is stored already")
    run.add_argument("--dry-run", action="store_true", help="list what would run")
    flags.add_measuring(run)

    report = command("report", "reading:report", "summarise results, or write them as CSV or HTML")
    report.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    report.add_argument("--table", choices=("rows", "findings", "wide"))
    report.add_argument("--csv", type=Path, metavar="FILE", help="- for standard output")
    report.add_argument(
        "--html", type=Path, metavar="FILE", help="the overview, as one offline file"
    )
    report.add_argument("--example", action="store_true", help="read the recorded example")
    flags.add_filters(report)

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
    flags.add_threshold(compare)
    flags.add_form(compare)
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
    flags.add_measuring(compare)

    bisect = command(
        "bisect", "bisecting:bisect", "find the commit or release that made it slower or wrong"
    )
    bisect.add_argument("base", metavar="GOOD", help="a commit, or PACKAGE=VERSION")
    bisect.add_argument("head", metavar="BAD", help="a later one")
    bisect.add_argument(
        "--fixed", action="store_true", help="the older one is the bad one: find what mended it"
    )
    flags.add_threshold(bisect)
    bisect.add_argument("--json", action="store_true")
    flags.add_measuring(bisect)

    accept = command("accept", "reading:accept", "mark a finding as known, with a reason")
    accept.add_argument("finding", metavar="ID")
    accept.add_argument("--reason", required=True)
    flags.add_results(accept)

    merge = command("merge", "reading:merge", "join results folders")
    merge.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    merge.add_argument("--into", "--results", required=True, type=Path, metavar="DIR")

    dashboard = command("dashboard", "reading:dashboard", "serve the dashboard")
    shown = dashboard.add_mutually_exclusive_group()
    shown.add_argument("folder", nargs="?", type=Path, metavar="DIR")
    shown.add_argument("--example", action="store_true", help="show the recorded example")
    dashboard.add_argument("--host", default="127.0.0.1", metavar="ADDRESS")
    dashboard.add_argument("--port", type=int, default=8050, metavar="N", help="0 picks a free one")
    flags.add_results(dashboard)

    init = command("init", "projects:init", "set up tracking and CI in your repository")
    init.add_argument("--source", default="", help="where CI installs rnnbench from, for pip")
    init.add_argument("target", nargs="+", metavar="TARGET", help=flags.PLACES_HELP)
    init.add_argument(
        "--variant", action="append", default=[], metavar="NAME", help=flags.VARIANT_HELP
    )
    flags.add_scope(init)
    flags.add_seq_lens(init)
    flags.add_interpreting(init)
    flags.add_case(init, is_timed=True)

    branch = command("branch", "projects:branch", "keep results on a git branch")
    branch.add_argument("direction", choices=("pull", "push"))
    branch.add_argument("--remote", default="origin", metavar="NAME")
    branch.add_argument("--name", default="rnnbench-results", metavar="BRANCH")
    flags.add_results(branch)

    command(
        "machine",
        "projects:machine",
        "print the name under which this hardware's results are stored",
    )
    return top
