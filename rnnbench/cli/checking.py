"""The commands that judge gradients."""

import json
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from rnnbench.cases import exchange
from rnnbench.cases.formats import format_of
from rnnbench.cli.arguments import case_of, case_options, cell_of
from rnnbench.errors import UsageError
from rnnbench.judge.report import Report
from rnnbench.judge.verdict import judge_answer
from rnnbench.verdicts import VERDICTS, exit_status


def check(arguments: Namespace) -> int:
    if arguments.case and (arguments.cell or case_options(arguments)):
        raise UsageError("give --case or --cell with its options, not both")
    speed = ""
    if arguments.target.lower().endswith(".npz"):
        reports = [_check_answer(arguments)]
    else:
        with redirect_stdout(sys.stderr):  # what the target prints is not ours to output
            reports, speed = _check_target(arguments)
    if arguments.json:
        found = [report.to_dict() for report in reports]
        print(json.dumps(found if len(found) > 1 else found[0], allow_nan=False, indent=1))
    else:
        print(_sweep_text(reports) if len(reports) > 1 else reports[0])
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


def _check_target(arguments: Namespace) -> tuple[list[Report], str]:
    from rnnbench.measure.targets import load_target
    from rnnbench.workflows import sweep

    dtype = format_of(arguments.dtype or "float32")
    if arguments.case:
        case, stored = exchange.read_case(arguments.case)
        cases, dtype = [case], dtype if arguments.dtype else stored
    else:
        cell_of(arguments)
    found = load_target(arguments.target, Path.cwd())
    if not arguments.case:
        cases = sweep.cases_for(found, arguments.cell, case_options(arguments))
    reports = [sweep.check_target(found, case, arguments.device, dtype.name) for case in cases]
    return reports, sweep.speed_beside_fused(found, reports[0])


def _sweep_text(reports: list[Report]) -> str:
    width = max(len(report.headline) for report in reports)
    lines = [f"{report.headline:<{width}}  {report.case}" for report in reports]
    worst = max(reports, key=lambda report: VERDICTS.index(report.verdict))
    if worst.verdict == "ok":
        return "\n".join([*lines, "", f"{worst.subject}: ok in all {len(reports)} cases"])
    return "\n".join([*lines, "", str(worst)])


def export(arguments: Namespace) -> int:
    case = case_of(arguments)
    exchange.export_case(arguments.file, case, format_of(arguments.dtype))
    print(f"Wrote {arguments.file}: {case}")
    print(f"Answer with an .npz of: {', '.join(case.result_shapes())}")
    print(f"Then: rnnbench check answer.npz --case {arguments.file}")
    return 0


def explain(arguments: Namespace) -> int:
    from rnnbench.workflows.questions import QUESTIONS, answer

    print("\n\n".join(answer(name) for name in ([arguments.name] if arguments.name else QUESTIONS)))
    return 0
