"""A recurrence's harder inputs, which are tried once the ordinary ones have passed."""

from dataclasses import replace

import torch

from rnnbench.judge.laws.trying import located
from rnnbench.judge.report import Report, worst_of
from rnnbench.judge.running.borrow import converted
from rnnbench.judge.trials import (
    FAILED,
    Sweep,
    Trial,
    answered,
    failure,
)

_REGIME_LENGTH = 257  # several chunks of any usual size
_BRIEF_LENGTH = 129


def with_regimes(sweep: Sweep, ordinary: Report) -> Report:
    """Every regime is tried, so that the report can say which of them pass."""
    if not (ordinary and sweep.recurrence.regimes):
        return ordinary
    found: dict[str, Report] = {}
    for name in sweep.recurrence.regimes:
        explain = all(found.values())  # only the first failure is reported in full
        report = _in_regime(sweep.in_regime(name), explain)
        if report.verdict in FAILED or (report and report.checked):
            found[name] = report
        else:
            why = report.reason or next(iter(report.unchecked.values()))
            ordinary = ordinary.noting([], {f"regime: {name}": why})
    failed = [name for name in found if not found[name]]
    named = [_about_regime(report, name) for name, report in found.items()]
    if not failed:
        report = worst_of([ordinary, *named])
    else:
        report = next(own for own in named if not own)
        passing = ", ".join(["ordinary inputs", *(name for name in found if found[name])])
        reason = f"{report.reason} Passes with: {passing}. Fails with: {', '.join(failed)}."
        report = replace(report, reason=reason, checked=()).noting(
            ordinary.checked, ordinary.unchecked
        )
    verdicts = {name: own.verdict for name, own in found.items()}
    report = replace(report, details={**report.details, "regimes": verdicts})
    return report.noting(f"regime: {name}" for name in found)


def _about_regime(report: Report, name: str) -> Report:
    if report.verdict == "ok":
        return report
    reason = f"In the regime {name!r}: {report.reason.rstrip('.')}."
    return replace(report, reason=reason, details={**report.details, "regime": name})


def _in_regime(sweep: Sweep, explain: bool) -> Report:
    lengths, wanted = sweep.lengths, _BRIEF_LENGTH if sweep.is_brief else _REGIME_LENGTH
    longer = min(lengths, key=lambda length: abs(length - wanted))
    reports = []
    # A failure at two steps spares a slow kernel the long run, and the search back down from it.
    for length in sorted({min(lengths), longer, *[2] * sweep.is_brief}):
        trial = Trial(sweep.size(length), answered, sweep.how)
        if _overflows(sweep, trial):
            return Report("unsupported", reason=f"{sweep.precision.name} can't hold its inputs")
        report = sweep.run(trial)
        if report.verdict in FAILED:
            return failure(sweep, trial, report) if explain else report
        reports.append(
            report if report.verdict == "ok" else located(report, sweep.layout, trial.size)
        )
    return worst_of(reports)


def _overflows(sweep: Sweep, trial: Trial) -> bool:
    """Whether the cast makes an input infinite, as float16 does with a log-gate of -1e30."""
    dtype, given = sweep.comparison.subject.program.dtype, sweep.inputs(trial).tensors().values()
    return any(not torch.equal(t.isinf(), converted(t, None, dtype).isinf()) for t in given)
