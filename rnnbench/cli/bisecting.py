"""`rnnbench bisect`."""

import json
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from rnnbench.cli.measuring import enter_project, plan_of, settings_of
from rnnbench.errors import UsageError
from rnnbench.history.accepted import read_accepted
from rnnbench.history.compare.comparison import ValuePair, VerdictChange
from rnnbench.history.compare.wording import comparison_json, comparison_text
from rnnbench.runner import bisect as bisecting
from rnnbench.runner.builds.source import commit_source
from rnnbench.runner.gate import Question
from rnnbench.runner.tracked import also_as_named_by, tracked_at
from rnnbench.store.location import results_folder
from rnnbench.units import printable


def bisect(arguments: Namespace) -> int:
    enter_project(arguments)
    known, variants = read_accepted(results_folder(arguments.results)), arguments.variant or ()
    question = Question(arguments.base, arguments.head, arguments.threshold, known, variants)
    plan = plan_of(arguments)
    with suppress(UsageError):  # the working tree's benchmark file is the one that must work
        old = None if arguments.target else tracked_at(Path.cwd(), arguments.base)
        plan = also_as_named_by(plan, old)
    settings = settings_of(arguments, plan)
    result = bisecting.bisect(question, plan, arguments.pins, settings, arguments.fixed)
    print((_json if arguments.json else _text)(result, arguments.fixed))
    return 0 if result.found else 3


def _named(point: str) -> str:
    if "=" in point:
        return point.replace("=", " ")
    return f"{point[:8]} {printable(commit_source(Path(), point).subject)}"


def _text(result: bisecting.Bisection, fixed: bool) -> str:
    kind = "release" if "=" in result.good else "commit"
    if result.found and result.found.comparison:
        bad, against = _named(result.found.point), comparison_text(result.found.comparison)
        if fixed:
            said = f"The first good {kind} is {_named(result.good)}\nThe last bad one is {bad}"
            return f"{said}\n\n{against}"
        return f"The first bad {kind} is {bad}\n\n{against}"
    ends = [bisecting.short(result.good), bisecting.short(result.left[-1].point)]
    lines = [f"Can't tell. What is left is {'..'.join(ends[::-1] if fixed else ends)}:"]
    for decision in (step for step in result.left if step.why or step.state == "bad"):
        lines.append(f"  {_named(decision.point)}: {printable(decision.why) or 'is bad'}")
    return "\n".join(lines)


def _json(result: bisecting.Bisection, fixed: bool) -> str:
    """For a fix, the cause, verdict, ratio and comparison are those of the last bad point."""

    def bare(point: str) -> str:
        return point.rpartition("=")[2]

    found, kind = result.found, "version" if "=" in result.good else "commit"
    worst, comparison = (found.worst, found.comparison) if found else (None, None)
    last_bad = bare(result.left[-1].point)
    facts = {
        kind: found and bare(result.good if fixed else found.point),
        "cause": (worst.head.cause or None) if isinstance(worst, VerdictChange) else None,
        "ratio": worst.ratio if isinstance(worst, ValuePair) and worst.ratio > 0 else None,
        "change": worst and worst.change.kind,
        "verdict": worst.head.verdict if isinstance(worst, VerdictChange) else None,
        "series": worst and worst.place.series,
        **({"last_bad": last_bad} if fixed else {}),
        "first_good" if fixed else "last_good": bare(result.good),
        "left": [
            {kind: bare(step.point), "state": step.state, "why": step.why} for step in result.left
        ],
        "comparison": comparison and json.loads(comparison_json(comparison)),
    }
    return json.dumps(facts, indent=1)
