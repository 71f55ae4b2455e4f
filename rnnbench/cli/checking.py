"""The commands that judge gradients."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from rnnbench.cases import exchange
from rnnbench.cases.case import CELLS, Case
from rnnbench.cases.formats import format_of
from rnnbench.cli.apart import DiedError, apart
from rnnbench.cli.arguments import case_of, case_options, cell_of
from rnnbench.cli.targets import Skipped, check_target
from rnnbench.errors import UsageError
from rnnbench.judge.report import Report
from rnnbench.judge.verdict import judge_answer
from rnnbench.measure.plan import require_cell
from rnnbench.verdicts import VERDICTS, exit_status


def check(arguments: Namespace) -> int:
    if arguments.case and (arguments.cell or case_options(arguments)):
        raise UsageError("give --case or --cell with its options, not both")
    skipped: dict[str, str]
    if arguments.target.lower().endswith(".npz"):
        reports, skipped, speed = [_check_answer(arguments)], {}, ""
    else:
        reports, skipped, speed = _check_target(arguments)
    if arguments.json:
        found = [report.noting([], skipped).to_dict() for report in reports]
        print(json.dumps(found if len(found) > 1 else found[0], allow_nan=False, indent=1))
    else:
        print(_sweep_text(reports, skipped) if len(reports) > 1 else reports[0])
    if speed:
        print(f"\n{speed}", file=sys.stderr if arguments.json else sys.stdout)
    return exit_status(report.verdict for report in reports)


def _check_answer(arguments: Namespace) -> Report:
    if not arguments.case:
        raise UsageError("an .npz answer needs --case FILE: the file that export-case wrote")
    case, stored = exchange.read_case(arguments.case)
    answer = exchange.read_answer(Path(arguments.target), case)
    precision = format_of(arguments.dtype) if arguments.dtype else stored
    return replace(judge_answer(case, answer, stored, precision), subject=arguments.target)


def _check_target(arguments: Namespace) -> tuple[list[Report], dict[str, str], str]:
    """The reports, the reason for each case that was not checked, and a note on speed."""
    if not arguments.case:
        require_cell(cell_of(arguments))
    reports: list[Report] = []
    skipped, speed, case = {}, "", None
    try:
        usual = 300 if arguments.case or arguments.cell in CELLS else 1800
        for item in apart(check_target, arguments, arguments.timeout or usual):
            if isinstance(item, Case):
                case = item
            elif isinstance(item, Report):
                reports.append(item)
            elif isinstance(item, Skipped):
                skipped[str(item.case)] = item.reason
            else:
                speed = item
    except DiedError as error:
        facts = {
            "subject": arguments.target,
            "dtype": arguments.dtype or "",
            "device": arguments.device,
        }
        reports.append(Report("error", reason=str(error), case=case, **facts))
    return reports, skipped, speed


def _sweep_text(reports: list[Report], skipped: dict[str, str]) -> str:
    width = max(len(report.headline) for report in reports)
    lines = [f"{report.headline:<{width}}  {report.case}" for report in reports]
    lines += [f"{'not checked':<{width}}  {case}: {why[:120]}" for case, why in skipped.items()]
    worst = max(reports, key=lambda report: VERDICTS.index(report.verdict))
    if worst.verdict == "ok":
        more = f" that it takes; {len(skipped)} not checked" * bool(skipped)
        return "\n".join([*lines, "", f"{worst.subject}: ok in all {len(reports)} cases{more}"])
    return "\n".join([*lines, "", str(worst)])


def export(arguments: Namespace) -> int:
    case = case_of(arguments)
    exchange.export_case(arguments.file, case, format_of(arguments.dtype))
    print(f"Wrote {arguments.file}: {case}")
    print(f"Answer with an .npz of: {', '.join(case.result_shapes())}")
    print(f"Then: rnnbench check answer.npz --case {arguments.file}")
    return 0


def explain(arguments: Namespace) -> int:
    from rnnbench.cli.questions import QUESTIONS, answer

    print("\n\n".join(answer(name) for name in ([arguments.name] if arguments.name else QUESTIONS)))
    return 0
