"""`check` of a `Recurrence`: cheap sizes first, and the smallest that fails is reported."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from rnnbench.errors import UsageError
from rnnbench.judge.causes.of_recurrences import with_cause
from rnnbench.judge.judging import Contest
from rnnbench.judge.laws.parts import Layout, has_state, without_state
from rnnbench.judge.laws.sequences import LAWS
from rnnbench.judge.laws.trying import located, try_law
from rnnbench.judge.recurrent import contest_for
from rnnbench.judge.report import Report, Where, worst_of
from rnnbench.judge.running.draws import Draws, Size
from rnnbench.judge.running.failures import BadReferenceError, failure_report
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import How
from rnnbench.recurrences.recurrence import Recurrence

# Faults sit at 1 and 2, and at and just past the powers of two at which chunks end.
LENGTHS = tuple(sorted({2**power + offset for power in range(1, 10) for offset in (-1, 0, 1)}))
LAW_LENGTHS = (2, 9, 65, 257)
_MANY_ROWS, _LARGE = 11, 1024.0


@dataclass(frozen=True)
class Trial:
    size: Size
    judge: Callable[[Contest, Size, Inputs, How], Report]
    how: How
    stateless: bool = False
    optional: str = ""  # what is listed as not checked if the code refuses it


@dataclass(frozen=True)
class Sweep:
    contest: Contest
    layout: Layout
    how: How
    training: Contest | None  # as it is, where `contest` is in evaluation mode for the laws' sake

    def inputs(self, trial: Trial) -> Inputs:
        inputs = self.layout.draws.draw(trial.size)
        return without_state(inputs) if trial.stateless else inputs

    def run(self, trial: Trial, contest: Contest | None = None) -> Report:
        try:
            return trial.judge(contest or self.contest, trial.size, self.inputs(trial), trial.how)
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            report = failure_report(error)
        if trial.optional or report.verdict == "unsupported":
            what = trial.optional or f"length {trial.size.seq_len}"
            return Report("ok").noting([], {what: report.reason})
        return report


def check_recurrence(
    impl: Any, recurrence: Recurrence, device: torch.device, dtype: torch.dtype | None
) -> Report:
    how = How(backward=recurrence.gradients, inference=not recurrence.gradients)
    draws = Draws(recurrence, impl, device)
    try:
        contest, layout, training = contest_for(impl, draws, dtype, how)
    except UsageError:
        raise
    except Exception as error:
        report, length = failure_report(error), draws.probes[0].seq_len
        hint = " If it takes only some lengths, give seq_lens." * (not recurrence.seq_lens)
        if report.verdict == "error":
            return replace(report, reason=f"{report.reason}.{hint}", where=Where.of(length))
        return report
    sweep = Sweep(contest, layout, how, training)
    passed: list[Report] = []
    precision = contest.subject.program.precision(layout.draws.draw(layout.draws.probes[0]))
    for trial in _trials(sweep, precision.name != "float16"):
        report = sweep.run(trial)
        if report.verdict in ("wrong", "error"):
            report = _failure(sweep, trial, report)
            return replace(contest.noted(worst_of([*passed, report]), how), dtype=precision.name)
        if (
            report.verdict == "inconclusive"
            and precision.narrow
            and passed
            and trial.size.seq_len > 16
        ):
            # 16 bits run out at some length in most recurrences. That says nothing of the code.
            report = Report("ok").noting([], {f"length {trial.size.seq_len}": report.reason})
        passed.append(located(report, layout, trial.size) if report.verdict != "ok" else report)
    report = contest.noted(worst_of(passed), how)
    if not {"values", "gradients", *LAWS} & set(report.checked):
        reason = "Nothing could be checked. Give a reference, or a state, or allow gradients."
        report = replace(report, verdict="inconclusive", reason=reason)
    return replace(report, dtype=precision.name)


def _answer(contest: Contest, _: Size, inputs: Inputs, how: How) -> Report:
    return contest.answer(inputs, how)


def _guarded(contest: Contest, _: Size, inputs: Inputs, how: How) -> Report:
    return contest.with_guards(inputs, how)


def _trials(sweep: Sweep, room_for_large: bool) -> Iterator[Trial]:
    layout, how, recurrence = sweep.layout, sweep.how, sweep.layout.draws.recurrence
    lengths = recurrence.seq_lens or LENGTHS
    usual = min(lengths, key=lambda length: abs(length - 9))
    stateful = has_state(layout.draws.draw(layout.draws.probes[0]))

    def law(cause: Any, contest: Contest, size: Size, _: Inputs, how: How) -> Report:
        return try_law(cause, contest.subject, layout, size, how)

    for length in lengths:
        size = Size(length, 3 if length < 40 else 2, ragged=True)
        yield Trial(size, _guarded if length in (usual, 65) else _answer, how)
        if stateful and (length <= 2 or length in (usual, 33, 129)):
            yield Trial(size, _answer, how, True, "no initial state")
        if length == usual:
            yield from _variations(sweep, size, room_for_large)
        if (
            recurrence.seq_lens
            or length in LAW_LENGTHS
            or (length == 513 and not recurrence.reference)
        ):
            yield from (Trial(size._replace(ragged=False), partial(law, c), how) for c in LAWS)


def _variations(sweep: Sweep, size: Size, room_for_large: bool) -> Iterator[Trial]:
    how, training = sweep.how, sweep.training
    yield Trial(size._replace(batch=1), _answer, how)
    yield Trial(size._replace(batch=_MANY_ROWS, seed=1), _answer, how)
    if training:
        yield Trial(size, lambda _, *rest: _guarded(training, *rest), how)
    if not how.backward:
        return
    if room_for_large:  # where a clipped gradient shows
        yield Trial(size, _answer, replace(how, cotangent_scale=_LARGE))
    for name in sweep.layout.outputs if len(sweep.layout.outputs) > 1 else ():
        yield Trial(size, _answer, replace(how, only=frozenset([name])))


def _failure(sweep: Sweep, trial: Trial, report: Report) -> Report:
    trial, report = _shrunk(sweep, trial, report)
    layout, inputs = sweep.layout, sweep.inputs(trial)
    if report.verdict == "wrong":
        _require_sound_reference(sweep, trial)
    if report.cause not in LAWS:
        if report.verdict == "wrong" and trial.judge is _answer:
            again = sweep.run(replace(trial, judge=_guarded))
            report = again if again.verdict == "wrong" else report
        report = located(report, layout, trial.size)
    if report.verdict == "wrong":
        report = with_cause(report, sweep.contest, layout, trial.size, inputs, trial.how)
    return replace(report, details={**report.details, "reproduce": _snippet(sweep, trial, report)})


def _shrunk(sweep: Sweep, trial: Trial, report: Report) -> tuple[Trial, Report]:
    """Halves the gap to the last length that passed, or to 0 for what is tried at few lengths."""
    if sweep.layout.draws.recurrence.seq_lens:
        return trial, report
    usual = trial.judge is _answer and trial.how == sweep.how and not trial.stateless
    good = max((n for n in LENGTHS if n < trial.size.seq_len), default=0) if usual else 0
    good = good if trial.size.batch in (2, 3) else 0
    while trial.size.seq_len - good > 1:
        length = (good + trial.size.seq_len) // 2
        shorter = replace(trial, size=trial.size._replace(seq_len=length))
        if (found := sweep.run(shorter)).verdict == report.verdict:
            trial, report = shorter, found
        else:
            good = length
    return trial, report


def _require_sound_reference(sweep: Sweep, trial: Trial) -> None:
    """A broken reference never makes the implementation wrong."""
    if (reference := sweep.contest.reference) is None:
        return
    size = trial.size._replace(ragged=False, batch=max(3, min(trial.size.batch, _MANY_ROWS)))
    if not sweep.layout.draws.recurrence.seq_lens:
        size = size._replace(seq_len=max(size.seq_len, 5))
    exact = reference.becoming(replace(reference.program, dtype=torch.float64))
    exact = exact.becoming(replace(exact.program, always_wide=True))
    reports = [try_law(cause, exact, sweep.layout, size, sweep.how) for cause in LAWS]
    reports.append(sweep.run(replace(trial, judge=_guarded), Contest(exact)))
    for report in reports:
        if report.verdict == "wrong":
            fix = _FIXES.get(report.cause or "", "Mend the reference first.")
            raise BadReferenceError(
                f"The reference itself is wrong ({report.cause}): {report.reason} {fix}"
            )


_FIXES: Mapping[str, str] = {"future-leak": "Mend it, or if that is meant, give causal=False."}


def _snippet(sweep: Sweep, trial: Trial, report: Report) -> str:
    lengths = [trial.size.seq_len]
    allowed = sweep.layout.draws.recurrence.seq_lens
    if report.cause in LAWS and not allowed:
        lengths = list(range(1, 3)) + lengths + [trial.size.seq_len - 1]
    lengths = [n for n in allowed if n <= lengths[0]] if allowed else sorted(set(lengths) - {0})
    program = sweep.contest.subject.program
    options = f", dtype={program.dtype}" * bool(program.dtype)
    options += f", device={str(program.device)!r}" * (program.device.type != "cpu")
    return (
        "import dataclasses, rnnbench, torch\n"
        f"smallest = dataclasses.replace(recurrence, seq_lens={lengths})\n"
        f"rnnbench.check(impl, smallest{options}).assert_ok()"
    )
