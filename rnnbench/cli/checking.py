"""The commands that judge gradients."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from rnnbench.cases import exchange
from rnnbench.cases.case import CELLS, SIZES, Case
from rnnbench.cases.formats import format_of
from rnnbench.checks import Scope
from rnnbench.cli.apart import DiedError, apart
from rnnbench.cli.arguments import case_of, case_options, cell_of
from rnnbench.cli.targets import budget_of, check_target
from rnnbench.errors import UsageError
from rnnbench.judge.evidence import Evidence, Raised
from rnnbench.judge.report import Report
from rnnbench.judge.verdict import verdict_of
from rnnbench.measure.plan import require_cell
from rnnbench.verdicts import exit_status


def check(arguments: Namespace) -> int:
    if arguments.case and (arguments.cell or case_options(arguments)):
        raise UsageError("give --case or --cell with its options, not both")
    if arguments.target.lower().endswith(".npz"):
        reports, speed = [_check_answer(arguments)], ""
    else:
        reports, speed = _check_target(arguments)
    swept = arguments.cell in CELLS and not case_options(arguments).keys() & set(SIZES)
    if arguments.json:
        found = [report.to_dict() for report in reports]
        print(json.dumps(found if swept else found[-1], allow_nan=False, indent=1))
    else:
        print(reports[-1])
        if swept and reports[-1].verdict == "ok":
            print(f"\n{reports[-1].subject}: ok in all {len(reports)} cases that it takes")
    if speed:
        print(f"\n{speed}", file=sys.stderr if arguments.json else sys.stdout)
    return exit_status(report.verdict for report in reports)


def _check_answer(arguments: Namespace) -> Report:
    from rnnbench.judge.cases import check_answer

    if not arguments.case:
        raise UsageError("an .npz answer needs --case FILE: the file that export-case wrote")
    case, stored = exchange.read_case(arguments.case)
    answer = exchange.read_answer(Path(arguments.target), case)
    exchange.require_unmixed(arguments.case, case, answer)
    precision = format_of(arguments.dtype) if arguments.dtype else stored
    scope = Scope.of(arguments.skip, arguments.also, (), budget_of(arguments))
    return check_answer(arguments.target, case, answer, stored, precision, scope)


def _check_target(arguments: Namespace) -> tuple[list[Report], str]:
    """The reports, of which the last is on the whole check, and a note on speed."""
    if not arguments.case:
        require_cell(cell_of(arguments))
    reports: list[Report] = []
    speed, case = "", None
    try:
        usual = 300 if arguments.case or arguments.cell in CELLS else 1800
        for item in apart(check_target, arguments, arguments.timeout or usual):
            if isinstance(item, Case):
                case = item
            elif isinstance(item, Report):
                reports.append(item)
            else:
                speed = item
    except DiedError as error:
        verdict = verdict_of(Evidence(Raised(str(error))))
        facts = {
            "subject": arguments.target,
            "dtype": arguments.dtype or "",
            "device": arguments.device,
        }
        reports.append(Report(verdict, reason=str(error), case=case, **facts))
    return reports, speed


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
