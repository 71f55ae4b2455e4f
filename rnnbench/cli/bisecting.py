"""`rnnbench bisect`."""

import json
from argparse import Namespace
from pathlib import Path

from rnnbench.cli.measuring import plan_of, settings_of
from rnnbench.history.accepted import read_accepted
from rnnbench.history.compare.comparison import ValuePair, VerdictChange
from rnnbench.history.compare.wording import comparison_json, comparison_text
from rnnbench.runner.builds.packages import one_of_each
from rnnbench.runner.builds.source import commit_source
from rnnbench.runner.gate import bisect as bisecting
from rnnbench.runner.gate.pair import Question
from rnnbench.units import printable


def bisect(arguments: Namespace) -> int:
    known, variants = read_accepted(Path()), arguments.variant or ()
    question = Question(arguments.base, arguments.head, arguments.threshold, known, variants)
    plan = plan_of(arguments)
    settings = settings_of(arguments, plan)
    result = bisecting.bisect(question, plan, one_of_each(arguments.pins), settings)
    print(_json(result) if arguments.json else _text(result))
    return 0 if result.found else 3


def _named(commit: str) -> str:
    return f"{commit[:8]} {printable(commit_source(Path(), commit).subject)}"


def _text(result: bisecting.Bisection) -> str:
    if result.found and result.found.comparison:
        against = comparison_text(result.found.comparison)
        return f"The first bad commit is {_named(result.found.commit)}\n\n{against}"
    lines = [f"Can't tell. What is left is {result.good[:8]}..{result.left[-1].commit[:8]}:"]
    for decision in (own for own in result.left if own.why or own.state == "bad"):
        lines.append(f"  {_named(decision.commit)}: {printable(decision.why) or 'is bad'}")
    return "\n".join(lines)


def _json(result: bisecting.Bisection) -> str:
    found = result.found
    worst, comparison = (found.worst, found.comparison) if found else (None, None)
    facts = {
        "commit": found and found.commit,
        "cause": (worst.head.cause or None) if isinstance(worst, VerdictChange) else None,
        "ratio": worst.ratio if isinstance(worst, ValuePair) else None,
        "verdict": worst.head.verdict if isinstance(worst, VerdictChange) else None,
        "series": worst and worst.place.series,
        "last_good": result.good,
        "left": [{"commit": own.commit, "state": own.state, "why": own.why} for own in result.left],
        "comparison": comparison and json.loads(comparison_json(comparison)),
    }
    return json.dumps(facts, indent=1)
