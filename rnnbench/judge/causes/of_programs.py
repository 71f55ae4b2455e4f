"""Experiments that name the cause in any code. Each changes one thing, and judges again."""

from contextlib import suppress
from dataclasses import replace

from rnnbench.judge.path import Given, Judged
from rnnbench.judge.report import Report
from rnnbench.judge.running.modes import Unclamped
from rnnbench.judge.running.program import LOSS, How

# What the results alone show, and an experiment may make more exact.
VAGUE = ("forward-mismatch", "backward-mismatch", "missing-gradient", "scaled-gradient")
_MOST_BOUNDS = 4


def explained(report: Report, judged: Judged[Given], given: Given, how: How) -> Report:
    if report or report.cause not in (*VAGUE, "reduced-precision"):
        return report
    for experiment in (_ignored_cotangent, _clipped):
        with suppress(Exception):  # an experiment that the code refuses shows nothing
            if (found := experiment(report, judged, given, how)) is not None:
                return found
    return report


def _ignored_cotangent(
    report: Report, judged: Judged[Given], given: Given, how: How
) -> Report | None:
    names = frozenset(judged.run(given, replace(how, backward=False)).outputs)
    if report.cause in ("forward-mismatch", "reduced-precision") or len(names) < 2 or LOSS in names:
        return None

    def silent(name: str) -> bool:
        alone = judged.run(given, replace(how, only=frozenset([name]))).gradients
        return not any(value is not None and value.any() for value in alone.values())

    ignored = frozenset(filter(silent, names))
    if not ignored or ignored == names:
        return None
    if not judged.answer(given, replace(how, only=names - ignored)):
        return None
    listed = ", ".join(sorted(ignored))
    reason = f"The gradients are what they would be if {listed} had no cotangent."
    return replace(report, cause="ignored-cotangent", reason=reason)


def _clipped(report: Report, judged: Judged[Given], given: Given, how: How) -> Report | None:
    """Whether it is right once one of its clamps is taken out."""
    judged.under(survey := Unclamped()).run(given, how)
    for bound in list(survey.bounds)[:_MOST_BOUNDS]:
        if judged.under(Unclamped(bound)).answer(given, how):
            reason = f"It is right until a clamp at {bound:g} takes effect. {report.reason}"
            details = {**report.details, "bound": bound}
            return replace(report, cause="clipped", reason=reason, details=details)
    return None
