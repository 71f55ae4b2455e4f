"""`check` of a `Recurrence`: cheap sizes first, and the smallest that fails is reported.

`check_at` judges one size alone, for the benchmarks.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rnnbench.cases.formats import format_of
from rnnbench.errors import UsageError
from rnnbench.judge.laws.parts import has_state
from rnnbench.judge.laws.sequences import LAWS
from rnnbench.judge.laws.trying import located, try_law
from rnnbench.judge.one_size import judged_at
from rnnbench.judge.programs import AgainstReference
from rnnbench.judge.regimes import with_regimes
from rnnbench.judge.report import Report, Where, worst_of
from rnnbench.judge.running.binding import name_of
from rnnbench.judge.running.devices import absence, describe_environment
from rnnbench.judge.running.draws import Draws, Size
from rnnbench.judge.running.failures import failure_report
from rnnbench.judge.running.isolation import isolated
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import How
from rnnbench.judge.trials import (
    FAILED,
    LENGTHS,
    MANY_ROWS,
    Sweep,
    Trial,
    answered,
    failure,
    guarded,
)
from rnnbench.recurrences.recurrence import Recurrence

LAW_LENGTHS = (2, 9, 65, 257)
_LARGE = 1024.0


def check_recurrence(
    impl: Any, recurrence: Recurrence, device: torch.device, dtype: torch.dtype | None
) -> Report:
    try:
        sweep = Sweep.of(impl, recurrence, device, dtype)
    except UsageError:
        raise
    except Exception as error:
        report, length = failure_report(error), Draws(recurrence, impl, device).probes[0].seq_len
        hint = " If it takes only some lengths, give seq_lens." * (not recurrence.seq_lens)
        if report.verdict == "error":
            return replace(report, reason=f"{report.reason}.{hint}", where=Where.of(length))
        return report
    comparison, layout, how, precision = sweep.comparison, sweep.layout, sweep.how, sweep.precision
    passed: list[Report] = []
    for trial in _trials(sweep, precision.name != "float16"):
        report = sweep.run(trial)
        if report.verdict in FAILED:
            report = failure(sweep, trial, report)
            return _finished(sweep, comparison.noted(worst_of([*passed, report]), how))
        if (
            report.verdict == "inconclusive"
            and precision.narrow
            and passed
            and trial.size.seq_len > 16
        ):
            # 16 bits run out at some length in most recurrences. That says nothing of the code.
            report = Report("ok").noting([], {f"length {trial.size.seq_len}": report.reason})
        passed.append(located(report, layout, trial.size) if report.verdict != "ok" else report)
    report = _unless_empty(comparison.noted(worst_of(passed), how))
    return _finished(sweep, with_regimes(sweep, report))


def _finished(sweep: Sweep, report: Report) -> Report:
    """With its dtype and its kernel, and with what a brief sweep leaves out."""
    if sweep.is_brief:
        left_out = [f"length {n}" for n in LENGTHS if n not in sweep.lengths]
        left_out.append(f"the laws past length {_brief_laws(sweep)}")
        why = "interpreted kernels are slow; give seq_lens to try any length in full"
        report = report.noting([], dict.fromkeys(left_out, why))
    return replace(report, dtype=sweep.precision.name)


def _brief_laws(sweep: Sweep) -> int:
    """The longest at which a brief sweep tries the laws. A reference shows most of what they do."""
    return 65 if sweep.comparison.reference is None else 9


def _unless_empty(report: Report) -> Report:
    if not report or {"values", "gradients", *LAWS} & set(report.checked):
        return report
    reason = "Nothing could be checked. Give a reference, or a state, or allow gradients."
    return replace(report, verdict="inconclusive", reason=reason)


def check_at(
    impl: Any,
    recurrence: Recurrence,
    seq_len: int,
    batch: int,
    device: torch.device,
    dtype: torch.dtype | None,
) -> Report:
    """The verdict at one size, with ordinary inputs. Only a bad `recurrence` raises."""
    try:
        if reason := absence(device):
            raise NotImplementedError(reason)
        with isolated(device):
            try:
                sweep = Sweep.of(impl, recurrence, device, dtype)
            except Exception:  # it may take only some lengths, and not those of the small probes
                sweep = Sweep.of(impl, replace(recurrence, seq_lens=[seq_len]), device, dtype)
            report = _unless_empty(judged_at(sweep, Size(seq_len, batch)))
            precision = sweep.precision
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        report, precision = failure_report(error), format_of(dtype or "float32")
    return report.about(name_of(impl), precision, str(device), describe_environment(device))


def _trials(sweep: Sweep, room_for_large: bool) -> Iterator[Trial]:
    layout, how, recurrence = sweep.layout, sweep.how, sweep.recurrence
    lengths = recurrence.seq_lens or LENGTHS
    usual = min(lengths, key=lambda length: abs(length - 9))
    stateful = has_state(layout.draws.draw(layout.draws.probes[0]))

    def law(cause: Any, comparison: AgainstReference, size: Size, _: Inputs, how: How) -> Report:
        return try_law(cause, comparison.subject, layout, size, how)

    for length in lengths:
        if length not in sweep.lengths:  # which shrink once a kernel turns up
            continue
        size = sweep.size(length)
        briefly = sweep.is_brief and length > _brief_laws(sweep)
        yield Trial(size, guarded if length in (usual, 65) and not briefly else answered, how)
        if stateful and (length <= 2 or length in (usual, 33, 129)):
            yield Trial(size, answered, how, True, "no initial state")
        if length == usual:
            yield from _variations(sweep, size, room_for_large)
        if not briefly and (
            recurrence.seq_lens
            or length in LAW_LENGTHS
            or (length == 513 and not recurrence.reference)
        ):
            yield from (Trial(size._replace(ragged=False), partial(law, c), how) for c in LAWS)


def _variations(sweep: Sweep, size: Size, room_for_large: bool) -> Iterator[Trial]:
    how, training = sweep.how, sweep.training
    yield Trial(size._replace(batch=1), answered, how)
    yield Trial(size._replace(batch=MANY_ROWS, seed=1), answered, how)
    if training:
        yield Trial(size, lambda _, *rest: guarded(training, *rest), how)
    if not how.backward:
        return
    if room_for_large:  # where a clipped gradient shows
        yield Trial(size, answered, replace(how, cotangent_scale=_LARGE))
    for name in sweep.layout.outputs if len(sweep.layout.outputs) > 1 else ():
        yield Trial(size, answered, replace(how, only=frozenset([name])))
