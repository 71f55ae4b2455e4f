"""Whether a result is right once one of the code's clamps is taken out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from rnnbench.judge.report import Report
from rnnbench.judge.running.modes import Unclamped

_MOST_BOUNDS = 4


def clipped(report: Report, passes_under: Callable[[Unclamped], bool]) -> Report | None:
    """`passes_under` judges again, with the implementation alone run under these modes."""
    with suppress(Exception):  # such as compiled code that can't run under a mode
        passes_under(survey := Unclamped())
        for bound in list(survey.bounds)[:_MOST_BOUNDS]:
            if passes_under(Unclamped(bound)):
                reason = f"It is right until a clamp at {bound:g} takes effect. {report.reason}"
                details = {**report.details, "bound": bound}
                return replace(report, cause="clipped", reason=reason, details=details)
    return None
