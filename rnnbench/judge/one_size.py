"""The verdict at the one size that a benchmark times, cheaply even at thousands of steps."""

from dataclasses import replace

import numpy as np

from rnnbench.cases.formats import narrowest
from rnnbench.judge.causes.of_programs import explained
from rnnbench.judge.causes.of_recurrences import with_cause
from rnnbench.judge.discrepancy import Discrepancy, Results, beyond
from rnnbench.judge.exact.floor import Floor
from rnnbench.judge.laws.sequences import LAWS
from rnnbench.judge.laws.trying import located, try_law
from rnnbench.judge.programs import AgainstReference
from rnnbench.judge.report import Report, Where, worst_of
from rnnbench.judge.running.draws import Size
from rnnbench.judge.running.failures import as_reference
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import How
from rnnbench.judge.running.traits import Surveyed
from rnnbench.judge.trials import (
    Sweep,
    Trial,
    answered,
    guarded,
    require_sound_reference,
)

_OF_GUARDS = ("nondeterministic", "mode-mismatch", "mutated-input")
_LAWS_UP_TO = 65
# The guards, a floor and a cause take minutes at thousands of steps. Beyond `_LONG`, they are
# sought at `_SHORT`, where most faults show too.
_SHORT, _LONG = 128, 513


def judged_at(sweep: Sweep, size: Size) -> Report:
    comparison, layout, how = sweep.comparison, sweep.layout, sweep.how
    shorter = [n for n in sweep.recurrence.seq_lens or [_SHORT] if n <= _LONG]
    if size.seq_len > _LONG and shorter and comparison.reference:
        short = size._replace(seq_len=min(shorter, key=lambda n: abs(n - _SHORT)))
        return comparison.noted(_at_length(sweep, comparison.reference, size, short), how)
    inputs = layout.draws.draw(size)
    report = _with_own_errors(comparison.with_guards(inputs, how), comparison, inputs, how)
    report = report if report.verdict == "ok" else located(report, layout, size)
    if report.verdict == "wrong" and size.seq_len <= _LONG:
        report = _with_cause(sweep, size, report)
    if report and (size.seq_len <= _LAWS_UP_TO or comparison.reference is None):
        laws = [try_law(cause, comparison.subject, layout, size, how) for cause in LAWS]
        report = replace(worst_of([report, *laws]), tensors=report.tensors, limit=report.limit)
    return comparison.noted(report, how)


def _with_cause(sweep: Sweep, size: Size, report: Report) -> Report:
    trial = Trial(size, answered, sweep.how)
    require_sound_reference(sweep, trial)
    return with_cause(report, sweep.comparison, sweep.layout, size, sweep.inputs(trial), sweep.how)


def _at_length(sweep: Sweep, reference: Surveyed, size: Size, short: Size) -> Report:
    comparison, how = sweep.comparison, sweep.how
    few, inputs = (sweep.layout.draws.draw(own) for own in (short, size))
    first = _floor(sweep, reference, few)
    first.measure(
        dict.fromkeys(first.exact), 1
    )  # all is off, so it draws; later floors start there
    early = sweep.run(Trial(short, guarded, how))
    if early.cause in _OF_GUARDS:
        return located(early, sweep.layout, short)
    floor, own = (
        _floor(sweep, reference, inputs),
        comparison.subject.program.run(inputs, how).results,
    )
    if _comparable(own, floor.exact):
        with np.errstate(all="ignore"):
            tensors = floor.measure({**dict.fromkeys(floor.exact), **own}, 0)
        here = Report("wrong", tensors=tensors, limit=floor.limit).noting(early.checked)
        if broken := _not_finite(own):
            reason, where = (
                f"NaN or infinity in {', '.join(broken)}.",
                Where.of(size.seq_len, broken[0]),
            )
            return replace(here, cause="non-finite", reason=reason, where=where)
        if early.verdict == "wrong" and (off := beyond(tensors, floor.limit)):
            found, where = _with_cause(sweep, short, early), Where.of(size.seq_len, off[0])
            return replace(found, tensors=tensors, limit=floor.limit, where=where, off=None)
    untried = {} if early.checked else {"guards": f"it does not run at length {short.seq_len}"}
    report = comparison.answer(inputs, how).noting(early.checked, untried)
    if report.verdict == "wrong":
        report = explained(
            _with_own_errors(report, comparison, inputs, how), comparison, inputs, how
        )
    return report if report.verdict == "ok" else located(report, sweep.layout, size)


def _floor(sweep: Sweep, reference: Surveyed, inputs: Inputs) -> Floor:
    with as_reference():
        exact = reference.run_wide(inputs, sweep.how)
    return Floor(reference, inputs, sweep.how, exact, narrowest(sweep.precision, reference.casts))


def _comparable(own: Results, exact: Results) -> bool:
    both = ((own.get(name), value) for name, value in exact.items())
    alike = all(a is None or b is None or a.shape == b.shape for a, b in both)
    return alike and not _not_finite(exact)


def _not_finite(results: Results) -> list[str]:
    return [n for n, v in results.items() if v is not None and not np.isfinite(v).all()]


def _with_own_errors(
    report: Report, comparison: AgainstReference, inputs: Inputs, how: How
) -> Report:
    """A verdict may rest on a run in float64 or on finite differences. A benchmark records the
    relative errors of the run that it times.
    """
    if not report.tensors:
        return report
    exact = (comparison.reference or comparison.subject).run_wide(inputs, how).results
    own, tensors = comparison.subject.program.run(inputs, how).results, dict(report.tensors)
    for name, value in exact.items():
        if value is not None and name in tensors:
            with np.errstate(all="ignore"):
                plain = Discrepancy.between(own.get(name), value, tensors[name].floor)
            tensors[name] = Discrepancy(tensors[name], relative_error=plain.relative_error)
    return replace(report, tensors=tensors)
