"""One trial of a recurrence, and for one that fails, its smallest size and its cause."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from rnnbench.cases.formats import Format
from rnnbench.errors import UsageError
from rnnbench.judge.causes.of_programs import explained
from rnnbench.judge.causes.of_recurrences import with_cause
from rnnbench.judge.laws.parts import Layout, without_state
from rnnbench.judge.laws.sequences import LAWS
from rnnbench.judge.laws.trying import located, try_law
from rnnbench.judge.programs import AgainstReference
from rnnbench.judge.recurrent import comparison_for
from rnnbench.judge.report import Report
from rnnbench.judge.running.draws import Draws, Size
from rnnbench.judge.running.failures import BadReferenceError, failure_report
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import How
from rnnbench.judge.running.triton_interpreter import INTERPRETED
from rnnbench.recurrences.built_in import built_in_name
from rnnbench.recurrences.recurrence import Recurrence

# Faults sit at 1 and 2, and at and just past the powers of two at which chunks end.
LENGTHS = tuple(sorted({2**power + offset for power in range(1, 10) for offset in (-1, 0, 1)}))
INTERPRETED_LENGTHS = (1, 2, 3, 4, 9, 16, 17, 32, 33, 63, 64, 65, 129, 257)
MANY_ROWS = 11
FAILED = ("wrong", "error")


@dataclass(frozen=True)
class Trial:
    size: Size
    judge: Callable[[AgainstReference, Size, Inputs, How], Report]
    how: How
    stateless: bool = False
    optional: str = ""  # what is listed as not checked if the code refuses it


@dataclass(frozen=True)
class Sweep:
    comparison: AgainstReference
    layout: Layout
    how: How
    training: (
        AgainstReference | None
    )  # as it is, where `comparison` is in evaluation mode for the laws' sake
    given: Recurrence  # by the caller, before any regime
    regime: str = ""

    @classmethod
    def of(
        cls, impl: Any, recurrence: Recurrence, device: torch.device, dtype: torch.dtype | None
    ) -> "Sweep":
        how = How(backward=recurrence.gradients, inference=not recurrence.gradients)
        comparison, layout, training = comparison_for(
            impl, Draws(recurrence, impl, device), dtype, how
        )
        return cls(comparison, layout, how, training, recurrence)

    @property
    def recurrence(self) -> Recurrence:
        return self.layout.draws.recurrence

    @property
    def is_brief(self) -> bool:
        """Whether it leaves out the costliest trials, as for an interpreted kernel it must."""
        interpreted = self.comparison.subject.program.launches.kernel == INTERPRETED
        return interpreted and not self.recurrence.seq_lens

    @property
    def lengths(self) -> Sequence[int]:
        return self.recurrence.seq_lens or (INTERPRETED_LENGTHS if self.is_brief else LENGTHS)

    @property
    def precision(self) -> Format:
        draws = self.layout.draws
        return self.comparison.subject.program.precision(draws.draw(draws.probes[0]))

    def size(self, length: int) -> Size:
        return Size(length, 3 if length < 40 and not self.is_brief else 2, ragged=True)

    def in_regime(self, name: str) -> "Sweep":
        """Without the floors that were found so far: other inputs round otherwise."""
        draws = replace(self.layout.draws, recurrence=self.recurrence.in_regime(name))
        subject, reference = self.comparison.subject, self.comparison.reference
        comparison = replace(
            self.comparison,
            subject=subject.becoming(subject.program),
            reference=reference and reference.becoming(reference.program),
        )
        return Sweep(
            comparison, replace(self.layout, draws=draws), self.how, None, self.given, name
        )

    def inputs(self, trial: Trial) -> Inputs:
        inputs = self.layout.draws.draw(trial.size)
        return without_state(inputs) if trial.stateless else inputs

    def run(self, trial: Trial, comparison: AgainstReference | None = None) -> Report:
        try:
            return trial.judge(
                comparison or self.comparison, trial.size, self.inputs(trial), trial.how
            )
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            report = failure_report(error)
        if trial.optional or report.verdict == "unsupported":
            what = trial.optional or f"length {trial.size.seq_len}"
            return Report("ok").noting([], {what: report.reason})
        return report


def answered(comparison: AgainstReference, _: Size, inputs: Inputs, how: How) -> Report:
    return comparison.answer(inputs, how)


def guarded(comparison: AgainstReference, _: Size, inputs: Inputs, how: How) -> Report:
    return comparison.with_guards(inputs, how)


def failure(sweep: Sweep, trial: Trial, report: Report) -> Report:
    trial, report = _shrunk(sweep, trial, report)
    layout, inputs = sweep.layout, sweep.inputs(trial)
    if report.verdict == "wrong":
        require_sound_reference(sweep, trial)
    if report.cause not in LAWS:
        if report.verdict == "wrong" and trial.judge is answered:
            again = sweep.run(replace(trial, judge=guarded))
            report = again if again.verdict == "wrong" else report
        report = located(report, layout, trial.size)
    if report.verdict == "wrong" and sweep.regime:  # its logic has passed, so ask only about bounds
        report = explained(report, sweep.comparison, inputs, trial.how)
    elif report.verdict == "wrong":
        report = with_cause(report, sweep.comparison, layout, trial.size, inputs, trial.how)
    return replace(report, details={**report.details, "reproduce": _snippet(sweep, trial, report)})


def _shrunk(sweep: Sweep, trial: Trial, report: Report) -> tuple[Trial, Report]:
    """Halves the gap to the last length that passed, or to 0 for what is tried at few lengths."""
    if sweep.recurrence.seq_lens:
        return trial, report
    usual = trial.judge is answered and trial.how == sweep.how and not trial.stateless
    good = max((n for n in sweep.lengths if n < trial.size.seq_len), default=0) if usual else 0
    good = good if trial.size.batch in (2, 3) and not sweep.regime else 0
    while trial.size.seq_len - good > 1:
        length = (good + trial.size.seq_len) // 2
        shorter = replace(trial, size=trial.size._replace(seq_len=length))
        if (found := sweep.run(shorter)).verdict == report.verdict:
            trial, report = shorter, found
        else:
            good = length
    return trial, report


def require_sound_reference(sweep: Sweep, trial: Trial) -> None:
    """A broken reference never makes the implementation wrong."""
    if (reference := sweep.comparison.reference) is None:
        return
    size = trial.size._replace(ragged=False, batch=max(3, min(trial.size.batch, MANY_ROWS)))
    if not sweep.recurrence.seq_lens:
        size = size._replace(seq_len=max(size.seq_len, 5))
    exact = reference.becoming(replace(reference.program, dtype=torch.float64))
    exact = exact.becoming(replace(exact.program, always_wide=True))
    reports = [try_law(cause, exact, sweep.layout, size, sweep.how) for cause in LAWS]
    reports.append(sweep.run(replace(trial, judge=guarded), AgainstReference(exact)))
    for report in reports:
        if report.verdict == "wrong":
            fix = _FIXES.get(report.cause or "", "Mend the reference first.")
            raise BadReferenceError(
                f"The reference itself is wrong ({report.cause}): {report.reason} {fix}"
            )


_FIXES: Mapping[str, str] = {"future-leak": "Mend it, or if that is meant, give causal=False."}


def _snippet(sweep: Sweep, trial: Trial, report: Report) -> str:
    lengths = [trial.size.seq_len]
    allowed = sweep.recurrence.seq_lens
    if report.cause in LAWS and not allowed:
        lengths = list(range(1, 3)) + lengths + [trial.size.seq_len - 1]
    lengths = [n for n in allowed if n <= lengths[0]] if allowed else sorted(set(lengths) - {0})
    program = sweep.comparison.subject.program
    options = f", dtype={program.dtype}" * bool(program.dtype)
    options += f", device={str(program.device)!r}" * (program.device.type != "cpu")
    name = built_in_name(sweep.given)
    recurrence = f"rnnbench.built_in({name!r})" if name else "recurrence"
    recurrence += f".in_regime({sweep.regime!r})" * bool(sweep.regime)
    return (
        f"import dataclasses, rnnbench{', torch' * bool(program.dtype)}\n"
        f"smallest = dataclasses.replace({recurrence}, seq_lens={lengths})\n"
        f"rnnbench.check(impl, smallest{options}).assert_ok()"
    )
