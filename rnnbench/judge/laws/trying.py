"""Tries the laws about steps and rows on a program, through the same path as any comparison."""

from dataclasses import replace

from rnnbench.errors import UsageError
from rnnbench.judge.comparing import compare
from rnnbench.judge.laws.guards import NotTriedError
from rnnbench.judge.laws.parts import Layout
from rnnbench.judge.laws.sequences import LAWS, Pair
from rnnbench.judge.report import Report, Where, worst_of
from rnnbench.judge.running.draws import Size
from rnnbench.judge.running.failures import OtherShapesError, failure_report
from rnnbench.judge.running.program import How
from rnnbench.judge.running.traits import Surveyed
from rnnbench.verdicts import Cause


def try_law(cause: Cause, known: Surveyed, layout: Layout, size: Size, how: How) -> Report:
    """A law that can't be tried is listed as not checked."""
    reports = [Report("ok")]
    try:
        if known.random or known.batch_statistics:
            raise NotTriedError("it is random or uses batch statistics, in evaluation mode too")
        for pair in LAWS[cause](known.program.call, layout, size):
            report = _agreement(known, pair, how)
            if report.verdict == "wrong":
                return _broken(report, cause, pair, layout, size)
            reports.append(replace(report, tensors={}).noting([cause]))
    except NotTriedError as why:
        return worst_of(reports).noting([], {cause: str(why)})
    except UsageError:
        raise
    except Exception as error:
        return worst_of(reports).noting([], {cause: failure_report(error).reason})
    return worst_of(reports)


def _agreement(known: Surveyed, pair: Pair, how: How) -> Report:
    plain, changed = (
        known.becoming(replace(known.program, call=c)) for c in (pair.plain, pair.changed)
    )
    values = replace(how, backward=False)
    try:
        report = compare(changed, plain, pair.inputs, values, only_sameness=True)
    except OtherShapesError as error:
        if not pair.gradients:  # a row alone may rightly lose an axis; steps in pieces may not
            raise
        return Report("wrong", reason=f"Even the shapes do: {error.shapes}.")
    if not (report and pair.gradients and how.backward):
        return report
    try:
        report = compare(changed, plain, pair.inputs, how, only_sameness=True)
    except RuntimeError as error:  # as when a cache is changed in place
        return report.noting([], {"state-handoff: gradients": failure_report(error).reason})
    return replace(report, reason=f"The values agree. {report.reason}" * (not report))


def _broken(report: Report, cause: Cause, pair: Pair, layout: Layout, size: Size) -> Report:
    where = located(report, layout, size).where or Where.of()
    where = Where.of(**{**where, "row": where.row if pair.row is None else pair.row})
    gradients = report.reason.startswith("The values agree")
    detail = f"The values agree, and {where.tensor} does not." if gradients else ""
    tensor = report.tensors.get(where.tensor or "")
    detail = detail or (
        f"{where.tensor} is off by {tensor.error:.2g}." if tensor else report.reason
    )
    return replace(report, cause=cause, reason=f"{pair.said} {detail}", where=where)


def located(report: Report, layout: Layout, size: Size) -> Report:
    """With the length, and the first step and row at which the first tensor is off."""
    name = report.where.tensor if report.where else None
    inputs = {f"grad_{own}": axes for own, axes in layout.draws.axes.items()}
    axes, step, row = {**inputs, **layout.outputs}.get(name or ""), None, None
    if axes and report.off is not None and report.off.any():
        places = report.off.nonzero()
        first = int(places[axes.time[0]].argmin()) if axes.time else 0
        step = int(places[axes.time[0]][first]) if axes.time else None
        row = None if axes.batch is None else int(places[axes.batch][first])
    return replace(report, where=Where.of(size.seq_len, name, step, row))
