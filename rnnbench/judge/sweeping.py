"""`check` of a `Recurrence`: cheap sizes first, and the smallest that fails is reported.

`check_at` judges one size alone, for the benchmarks.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from rnnbench.cases.formats import Format, format_of
from rnnbench.errors import UsageError
from rnnbench.judge.causes.of_programs import explained
from rnnbench.judge.causes.of_recurrences import with_cause
from rnnbench.judge.discrepancy import Discrepancy
from rnnbench.judge.judging import Contest
from rnnbench.judge.laws.parts import Layout, has_state, without_state
from rnnbench.judge.laws.sequences import LAWS
from rnnbench.judge.laws.trying import located, try_law
from rnnbench.judge.recurrent import contest_for
from rnnbench.judge.report import Report, Where, worst_of
from rnnbench.judge.running.binding import name_of
from rnnbench.judge.running.borrow import converted
from rnnbench.judge.running.devices import absence, describe_environment
from rnnbench.judge.running.draws import Draws, Size
from rnnbench.judge.running.failures import BadReferenceError, failure_report
from rnnbench.judge.running.isolation import isolated
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import How
from rnnbench.recurrences.built_in import built_in_name
from rnnbench.recurrences.recurrence import Recurrence

# Faults sit at 1 and 2, and at and just past the powers of two at which chunks end.
LENGTHS = tuple(sorted({2**power + offset for power in range(1, 10) for offset in (-1, 0, 1)}))
LAW_LENGTHS = (2, 9, 65, 257)
_MANY_ROWS, _LARGE = 11, 1024.0
_REGIME_LENGTH = 257  # several chunks of any usual size
_SHORT = 65  # up to here, the laws and the search for a cause cost little
_FAILED = ("wrong", "error")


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
    given: Recurrence  # by the caller, before any regime
    regime: str = ""

    @classmethod
    def of(
        cls, impl: Any, recurrence: Recurrence, device: torch.device, dtype: torch.dtype | None
    ) -> "Sweep":
        how = How(backward=recurrence.gradients, inference=not recurrence.gradients)
        contest, layout, training = contest_for(impl, Draws(recurrence, impl, device), dtype, how)
        return cls(contest, layout, how, training, recurrence)

    @property
    def recurrence(self) -> Recurrence:
        return self.layout.draws.recurrence

    @property
    def precision(self) -> Format:
        draws = self.layout.draws
        return self.contest.subject.program.precision(draws.draw(draws.probes[0]))

    def in_regime(self, name: str) -> "Sweep":
        """Without the floors that were found so far: other inputs round otherwise."""
        draws = replace(self.layout.draws, recurrence=self.recurrence.in_regime(name))
        subject, reference = self.contest.subject, self.contest.reference
        contest = replace(
            self.contest,
            subject=subject.becoming(subject.program),
            reference=reference and reference.becoming(reference.program),
        )
        return Sweep(contest, replace(self.layout, draws=draws), self.how, None, self.given, name)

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
    contest, layout, how, precision = sweep.contest, sweep.layout, sweep.how, sweep.precision
    passed: list[Report] = []
    for trial in _trials(sweep, precision.name != "float16"):
        report = sweep.run(trial)
        if report.verdict in _FAILED:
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
    report = _unless_empty(contest.noted(worst_of(passed), how))
    return replace(_with_regimes(sweep, report), dtype=precision.name)


def _unless_empty(report: Report) -> Report:
    if not report or {"values", "gradients", *LAWS} & set(report.checked):
        return report
    reason = "Nothing could be checked. Give a reference, or a state, or allow gradients."
    return replace(report, verdict="inconclusive", reason=reason)


def _with_regimes(sweep: Sweep, ordinary: Report) -> Report:
    """Every regime is tried, so that the report can say which of them pass."""
    if not (ordinary and sweep.recurrence.regimes):
        return ordinary
    found: dict[str, Report] = {}
    for name in sweep.recurrence.regimes:
        explain = all(found.values())  # only the first failure is reported in full
        report = _in_regime(sweep.in_regime(name), explain)
        if report.verdict in _FAILED or (report and report.checked):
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
    lengths = sweep.recurrence.seq_lens or LENGTHS
    longer = min(lengths, key=lambda length: abs(length - _REGIME_LENGTH))
    reports = []
    for length in sorted({min(lengths), longer}):
        trial = Trial(Size(length, 3 if length < 40 else 2, ragged=True), _answer, sweep.how)
        if _overflows(sweep, trial):
            return Report("unsupported", reason=f"{sweep.precision.name} can't hold its inputs")
        report = sweep.run(trial)
        if report.verdict in _FAILED:
            return _failure(sweep, trial, report) if explain else report
        reports.append(
            report if report.verdict == "ok" else located(report, sweep.layout, trial.size)
        )
    return worst_of(reports)


def _overflows(sweep: Sweep, trial: Trial) -> bool:
    """Whether the cast makes an input infinite, as float16 does with a log-gate of -1e30."""
    dtype, given = sweep.contest.subject.program.dtype, sweep.inputs(trial).tensors().values()
    return any(not torch.equal(t.isinf(), converted(t, None, dtype).isinf()) for t in given)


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
            report = _at(sweep, Size(seq_len, batch))
            precision = sweep.precision
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        report, precision = failure_report(error), format_of(dtype or "float32")
    return report.about(name_of(impl), precision, str(device), describe_environment(device))


def _at(sweep: Sweep, size: Size) -> Report:
    contest, layout, how = sweep.contest, sweep.layout, sweep.how
    inputs = layout.draws.draw(size)
    report = _with_own_errors(contest.with_guards(inputs, how), contest, inputs, how)
    if report and (size.seq_len <= _SHORT or contest.reference is None):
        laws = [try_law(cause, contest.subject, layout, size, how) for cause in LAWS]
        report = replace(worst_of([report, *laws]), tensors=report.tensors, limit=report.limit)
    if report.verdict != "ok" and report.cause not in LAWS:
        report = located(report, layout, size)
    if report.verdict == "wrong":
        report = _with_cheap_cause(sweep, size, inputs, report)
    return _unless_empty(contest.noted(report, how))


def _with_own_errors(report: Report, contest: Contest, inputs: Inputs, how: How) -> Report:
    """A verdict may rest on a run in float64 or on finite differences. A benchmark records the
    relative errors of the run that it times.
    """
    if not report.tensors:
        return report
    exact = (contest.reference or contest.subject).run_wide(inputs, how).results
    own, tensors = contest.subject.program.run(inputs, how).results, dict(report.tensors)
    for name, value in exact.items():
        if value is not None and name in tensors:
            with np.errstate(all="ignore"):
                plain = Discrepancy.between(own.get(name), value, tensors[name].floor)
            tensors[name] = Discrepancy(tensors[name], relative_error=plain.relative_error)
    return replace(report, tensors=tensors)


def _with_cheap_cause(sweep: Sweep, size: Size, inputs: Inputs, report: Report) -> Report:
    """The experiments take minutes at thousands of steps, and most faults show at far fewer."""
    lengths = sweep.recurrence.seq_lens or (9, _SHORT, _REGIME_LENGTH)
    shorter = [n for n in lengths if n < size.seq_len and size.seq_len > _SHORT]
    for length in [n for n in [*shorter, size.seq_len] if n <= _REGIME_LENGTH]:
        trial = Trial(size._replace(seq_len=length), _answer, sweep.how)
        found = report if length == size.seq_len else sweep.run(trial)
        if (found.verdict, found.cause) == (report.verdict, report.cause):
            _require_sound_reference(sweep, trial)
            given = sweep.inputs(trial)
            found = with_cause(found, sweep.contest, sweep.layout, trial.size, given, sweep.how)
            if found.cause == report.cause:
                return report
            return replace(report, cause=found.cause, reason=found.reason, details=found.details)
    return explained(report, sweep.contest, inputs, sweep.how)


def _answer(contest: Contest, _: Size, inputs: Inputs, how: How) -> Report:
    return contest.answer(inputs, how)


def _guarded(contest: Contest, _: Size, inputs: Inputs, how: How) -> Report:
    return contest.with_guards(inputs, how)


def _trials(sweep: Sweep, room_for_large: bool) -> Iterator[Trial]:
    layout, how, recurrence = sweep.layout, sweep.how, sweep.recurrence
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
    if report.verdict == "wrong" and sweep.regime:  # its logic has passed, so ask only about bounds
        report = explained(report, sweep.contest, inputs, trial.how)
    elif report.verdict == "wrong":
        report = with_cause(report, sweep.contest, layout, trial.size, inputs, trial.how)
    return replace(report, details={**report.details, "reproduce": _snippet(sweep, trial, report)})


def _shrunk(sweep: Sweep, trial: Trial, report: Report) -> tuple[Trial, Report]:
    """Halves the gap to the last length that passed, or to 0 for what is tried at few lengths."""
    if sweep.recurrence.seq_lens:
        return trial, report
    usual = trial.judge is _answer and trial.how == sweep.how and not trial.stateless
    good = max((n for n in LENGTHS if n < trial.size.seq_len), default=0) if usual else 0
    good = good if trial.size.batch in (2, 3) and not sweep.regime else 0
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
    if not sweep.recurrence.seq_lens:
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
    allowed = sweep.recurrence.seq_lens
    if report.cause in LAWS and not allowed:
        lengths = list(range(1, 3)) + lengths + [trial.size.seq_len - 1]
    lengths = [n for n in allowed if n <= lengths[0]] if allowed else sorted(set(lengths) - {0})
    program = sweep.contest.subject.program
    options = f", dtype={program.dtype}" * bool(program.dtype)
    options += f", device={str(program.device)!r}" * (program.device.type != "cpu")
    name = built_in_name(sweep.given)
    recurrence = f"built_in({name!r})" if name else "recurrence"
    recurrence += f".in_regime({sweep.regime!r})" * bool(sweep.regime)
    return (
        "import dataclasses, rnnbench, torch\n"
        + "from rnnbench.recurrences.built_in import built_in\n" * bool(name)
        + f"smallest = dataclasses.replace({recurrence}, seq_lens={lengths})\n"
        f"rnnbench.check(impl, smallest{options}).assert_ok()"
    )
