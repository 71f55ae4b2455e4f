"""The verdict on a benchmark's series. Its figures are always those of the run that is timed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from rnnbench.checks import Scope
from rnnbench.judge.discrepancy import Discrepancy, Figures
from rnnbench.judge.recurrences import about, sweep_of
from rnnbench.judge.report import Report
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.torch.isolation import isolated
from rnnbench.judge.subjects.torch.nests import Function, name_of
from rnnbench.judge.sweep.judging import Judgement, judged
from rnnbench.judge.sweep.reporting import About, report_of
from rnnbench.judge.sweep.sweep import Sweep
from rnnbench.judge.sweep.trials import main_trial, short_size
from rnnbench.recurrences.recurrence import Recurrence


class SeriesCheck(NamedTuple):
    report: Report  # with the figures of the run that is timed
    deciding: Report  # with those of the trial that gave the verdict
    sweep: Sweep | None


def series_check(judgement: Judgement, about: About) -> SeriesCheck:
    report = report_of(judgement, about)
    if not (sweep := judgement.sweep):
        return SeriesCheck(report, report, None)
    main = main_trial(sweep)
    at_timed_size = [
        r for r in judgement.records if r.trial and r.trial.measures and r.trial.size == main.size
    ]
    timed = report_of(judgement, about, at_timed_size) if at_timed_size else report
    details = report.details.copy()
    if "along_time" in timed.details:
        details["along_time"] = timed.details["along_time"]
    stored = replace(report, tensors=timed.tensors, limit=timed.limit, details=details)
    return SeriesCheck(stored, report, sweep)


def check_at(
    impl: Function,
    recurrence: Recurrence,
    size: Size,
    device: torch.device,
    dtype: torch.dtype | None,
    scope: Scope,
) -> SeriesCheck:
    """At one size, with ordinary inputs. Only a bad `recurrence` raises."""

    def build() -> Sweep:
        try:
            sweep = sweep_of(impl, recurrence, device, dtype, scope, size)
        except Exception:  # it may take only some lengths, and not those of the small probes
            alone = replace(recurrence, seq_lens=[size.seq_len])
            sweep = sweep_of(impl, alone, device, dtype, scope, size)
        _find_floors_early(sweep)
        return sweep

    judgement = judged(name_of(impl), [device], build)
    found = series_check(judgement, about(impl, judgement, device, dtype))
    return found._replace(report=_with_own_figures(found.report, judgement, size, device))


def _with_own_figures(
    report: Report, judgement: Judgement, size: Size, device: torch.device
) -> Report:
    if not (sweep := judgement.sweep) or not report.tensors:
        return report
    reached = any(r.trial and r.trial.size == size for r in judgement.records)
    with isolated(device), np.errstate(all="ignore"):
        try:
            figures = _own_figures(sweep)
        except Exception:  # it failed at a shorter length already, and doesn't run at this one
            return replace(report, tensors={})
    if not reached:
        return replace(report, tensors=figures.tensors, limit=figures.limit)
    # A verdict may rest on a run in float64 or on finite differences.
    tensors = {
        name: Discrepancy(tensor, relative_error=figures.tensors.get(name, tensor).relative_error)
        for name, tensor in report.tensors.items()
    }
    return replace(report, tensors=tensors)


def _find_floors_early(sweep: Sweep) -> None:
    """A floor takes minutes at thousands of steps. It starts from one at a shorter length."""
    answer, short = sweep.judged.reference, short_size(sweep)
    if short != sweep.usual and answer:
        inputs = sweep.inputs(short)
        answer.solve(inputs, sweep.how).draw(sweep.judged.precision(inputs))


def _own_figures(sweep: Sweep) -> Figures:
    judged, inputs = sweep.judged, sweep.inputs(sweep.usual)
    exact = judged.answer.solve(inputs, sweep.how)
    got = exact.aligned(judged.run(inputs, sweep.how))
    return exact.fit(got, judged.precision(inputs), draws=0).figures
