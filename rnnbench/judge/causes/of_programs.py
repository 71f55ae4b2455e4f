"""Experiments that name the cause in any program. Each changes one thing, and judges again."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from rnnbench.judge.causes.clipping import clipped
from rnnbench.judge.report import Report
from rnnbench.judge.running.modes import Unclamped
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import LOSS, How

if TYPE_CHECKING:
    from rnnbench.judge.judging import Contest

# What the results alone show, and an experiment may make more exact.
VAGUE = ("forward-mismatch", "backward-mismatch", "missing-gradient", "scaled-gradient")


def explained(report: Report, contest: "Contest", inputs: Inputs, how: How) -> Report:
    for experiment in (_ignored_cotangent, _clipped) if report.cause in VAGUE else ():
        with suppress(Exception):  # an experiment that the code refuses shows nothing
            if (found := experiment(report, contest, inputs, how)) is not None:
                return found
    return report


def _ignored_cotangent(
    report: Report, contest: "Contest", inputs: Inputs, how: How
) -> Report | None:
    program = contest.subject.program
    names = frozenset(program.run(inputs, replace(how, backward=False)).outputs)
    if report.cause == "forward-mismatch" or len(names) < 2 or LOSS in names:
        return None

    def silent(name: str) -> bool:
        alone = program.run(inputs, replace(how, only=frozenset([name]))).gradients
        return not any(value is not None and value.any() for value in alone.values())

    ignored = frozenset(filter(silent, names))
    if not ignored or ignored == names:
        return None
    if not contest.answer(inputs, replace(how, only=names - ignored)):
        return None
    listed = ", ".join(sorted(ignored))
    reason = f"The gradients are what they would be if {listed} had no cotangent."
    return replace(report, cause="ignored-cotangent", reason=reason)


def _clipped(report: Report, contest: "Contest", inputs: Inputs, how: How) -> Report | None:
    def passes_under(unclamped: Unclamped) -> bool:
        program = replace(contest.subject.program, modes=unclamped.modes)
        changed = replace(contest, subject=contest.subject.becoming(program))
        return bool(changed.answer(inputs, how))

    return clipped(report, passes_under)
