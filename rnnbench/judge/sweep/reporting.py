"""Turns what the trials showed into a report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from rnnbench import checks
from rnnbench.cases.case import Case
from rnnbench.cases.formats import Format
from rnnbench.cases.gradient import Gradient
from rnnbench.judge.causes.table import advice_for
from rnnbench.judge.discrepancy import Details, Figures, limit_for
from rnnbench.judge.evidence import (
    Broken,
    Coarse,
    Cudnn,
    Evidence,
    Excuse,
    Held,
    Lossy,
    Narrowed,
    NotTried,
    Raised,
    SlopeAtZero,
    Unclear,
    WithinBudget,
)
from rnnbench.judge.report import Report, Where
from rnnbench.judge.subjects.caller import FLOAT32
from rnnbench.judge.subjects.draws import Axes
from rnnbench.judge.subjects.torch.failures import outcome_of
from rnnbench.judge.sweep import tests
from rnnbench.judge.sweep.judging import Judgement
from rnnbench.judge.sweep.sweep import GIVEN, Record, Sweep, Trial
from rnnbench.judge.verdict import checked_by, verdict_of, worst
from rnnbench.store.entries import Environment
from rnnbench.verdicts import FAULTY, PASSING, Cause, Verdict

_WITHOUT_CUDNN = "Checked without cuDNN, whose RNNs have no backward pass in evaluation mode."
# One of these counts as checked only if the code took all of it.
_WHOLE = (
    checks.STRIDES,
    checks.FROZEN,
    checks.FRESH_MEMORY,
    checks.WIDTHS,
    checks.LONG,
    checks.NO_STATE,
    checks.LARGE_GRADIENTS,
)


@dataclass(frozen=True)
class About:
    subject: str
    dtype: Format
    device: str
    environment: Environment
    case: Case | None = None


def report_of(judgement: Judgement, about: About, among: Sequence[Record] | None = None) -> Report:
    """Of all its records, or of those `among` them."""
    sweep, records = judgement.sweep, judgement.records if among is None else among
    checked = checked_by(record.outcome for record in judgement.records)
    verdict, record = deciding(records, checked)
    cause, reason, details = _told(record, verdict)
    figures = figures_of(record) if verdict not in PASSING else _largest(records, checked, verdict)
    details = (figures.details if figures else {}) | details
    if sweep:
        reason, details = _in_context(sweep, record, verdict, checked, reason, details)
        reason, details = _of_regimes(records, checked, record, verdict, reason, details)
    listed, unchecked = _coverage(judgement.records, checked)
    by_differences = isinstance(record.outcome, Broken) and record.outcome.basis == "differences"
    return Report(
        verdict,
        cause,
        reason.strip(),
        figures.tensors if figures else {},
        figures.limit if figures else limit_for(about.dtype),
        about.subject,
        about.case,
        about.dtype.name,
        about.device,
        details,
        about.environment,
        _where(sweep, record) if verdict != "ok" and sweep else None,
        listed,
        unchecked,
        advice_for(cause, by_differences, bool(sweep and sweep.torchs_own)) if cause else "",
    )


def failure_report(error: BaseException) -> Report:
    """For an exception from outside any trial."""
    judgement = Judgement([Record(None, Evidence(outcome_of(error)))])
    return report_of(judgement, About("", FLOAT32, "", {}))


def deciding(records: Sequence[Record], checked: frozenset[str]) -> tuple[Verdict, Record]:
    """The worst verdict, and the first record that has it. Of passing ones, the farthest off."""
    verdicts = [verdict_of(record.evidence, checked) for record in records]
    verdict = worst(verdicts)
    alike = [record for record, its_verdict in zip(records, verdicts) if its_verdict == verdict]
    if verdict == "convention":
        return verdict, max(alike, key=lambda record: _share_of_limit(figures_of(record)))
    return verdict, alike[0]


def figures_of(record: Record) -> Figures | None:
    return None if isinstance(record.outcome, (Raised, NotTried)) else record.outcome.figures


def _share_of_limit(figures: Figures | None) -> float:
    return figures.drift / figures.limit if figures else -1.0


def _largest(
    records: Sequence[Record], checked: frozenset[str], verdict: Verdict
) -> Figures | None:
    found = (
        figures_of(record)
        for record in records
        if record.trial
        and (record.trial.measures or verdict != "ok")
        and not isinstance(record.outcome, Unclear)
        and verdict_of(record.evidence, checked) == verdict
    )
    return max(found, key=_share_of_limit, default=None)


def _told(record: Record, verdict: Verdict) -> tuple[Cause | None, str, Details]:
    outcome = record.outcome
    if verdict == "ok" or isinstance(outcome, Held):
        return None, "", {}
    if isinstance(outcome, Broken) and verdict in PASSING:
        first, *others = outcome.excuses
        too = "".join(f" A smaller part has another reason. {other.reason}" for other in others)
        details: Details = {}
        for excuse in outcome.excuses[::-1]:
            details |= _details_of(excuse)
        return first.cause, first.reason + too, details
    if isinstance(outcome, Broken):
        return outcome.cause, outcome.reason, outcome.details.copy()
    return outcome.cause if isinstance(outcome, Unclear) else None, outcome.reason, {}


def _details_of(excuse: Excuse) -> Details:
    if isinstance(excuse, SlopeAtZero):
        return {"slope": excuse.slope}
    if isinstance(excuse, Coarse):
        return {"format": excuse.format, "relative_error": excuse.size}
    if isinstance(excuse, (Lossy, WithinBudget)):
        return {"relative_error": excuse.size}
    if isinstance(excuse, Narrowed):
        return {"format": excuse.format.name}
    return {"format": "float32"} if isinstance(excuse, Cudnn) else {}


def _in_context(
    sweep: Sweep,
    record: Record,
    verdict: Verdict,
    checked: frozenset[str],
    reason: str,
    details: Details,
) -> tuple[str, Details]:
    caller = sweep.judged.caller
    told = verdict != "ok" and (verdict != "unsupported" or bool(checked))
    if told and record.trial and (path := _path_words(sweep, record.trial)):
        reason = f"With {path}: {reason}"
    if "cudnn" in caller.off:
        reason = f"{reason} {_WITHOUT_CUDNN}"
    kernel = caller.kernel or caller.library
    return reason, details | {"kernel": kernel} if kernel else details


def _path_words(sweep: Sweep, trial: Trial) -> str:
    """How the trial differs from the usual one, in more than its size."""
    path, usual = trial.how.path, sweep.how.path
    if trial.test is tests.on_request:
        return trial.kind
    if trial.test is tests.in_own_mode:
        return "its noise on"
    words = [f"{name} {layout}" for name, layout in path.layouts if path.layouts != usual.layouts]
    words += (
        [trial.label]
        if trial.kind in (checks.FROZEN, checks.UNUSED_OUTPUTS, checks.LARGE_GRADIENTS)
        else []
    )
    words += ["fresh memory full of NaN"] if path.poisoned else []
    words += ["a state of None"] if trial.size.stateless else []
    words += ["dropout off"] if sweep.own_mode and sweep.inputs(sweep.usual).case else []
    return ", ".join(words)


def _of_regimes(
    records: Sequence[Record],
    checked: frozenset[str],
    record: Record,
    verdict: Verdict,
    reason: str,
    details: Details,
) -> tuple[str, Details]:
    by_regime: dict[str, list[Verdict]] = {}
    for tried in records:
        found = verdict_of(tried.evidence, checked)
        if (
            tried.trial
            and (name := tried.trial.size.regime)
            and (name in checked or found in FAULTY)
        ):
            by_regime.setdefault(name, []).append(found)
    if not by_regime:
        return reason, details
    regimes = {name: worst(verdicts) for name, verdicts in by_regime.items()}
    details = details | {"regimes": regimes}
    if verdict == "ok" or not record.trial or not (regime := record.trial.size.regime):
        return reason, details
    reason = f"In the regime {regime!r}: {reason.rstrip('.')}."
    if failed := [name for name in regimes if regimes[name] not in PASSING]:
        passing = ", ".join(["ordinary inputs", *(name for name in regimes if name not in failed)])
        reason = f"{reason} Passes with: {passing}. Fails with: {', '.join(failed)}."
    return reason, details | {"regime": regime}


def _coverage(
    records: Sequence[Record], checked: frozenset[str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    unchecked: dict[str, str] = {}
    refused: dict[str, list[str]] = {}
    for record in records:
        trial, outcome = record.trial, record.outcome
        if isinstance(outcome, NotTried) and outcome.name not in checked:
            unchecked.setdefault(outcome.name, outcome.reason)
        elif (
            isinstance(outcome, (Raised, Unclear))
            and trial
            and verdict_of(record.evidence, checked) == "ok"
        ):
            if trial.kind in _WHOLE or (trial.kind and trial.kind not in checked):
                refused.setdefault(trial.kind, []).append(trial.label)
                labels = ", ".join(refused[trial.kind][:4]) + (
                    ", …" if refused[trial.kind][4:] else ""
                )
                unchecked[trial.kind] = f"{labels}: {outcome.reason}"
            else:
                unchecked[f"{trial.kind}: {trial.label}" if trial.kind else trial.label] = (
                    outcome.reason
                )
    every = dict.fromkeys(name for record in records for name in _listed(record))
    return tuple(name for name in every if name not in unchecked), unchecked


def _listed(record: Record) -> Iterable[str]:
    return record.outcome.checked if isinstance(record.outcome, (Held, Broken)) else ()


def _where(sweep: Sweep, record: Record) -> Where | None:
    """The size, and the first step and row at which the first tensor is off."""
    if not record.trial:
        return None
    size, outcome = record.trial.size, record.outcome
    width = size.width or (sweep.parts.draws.width if sweep.parts else None)
    place = Where.of(None if size == GIVEN else size.seq_len, width=width)
    if not isinstance(outcome, Broken) or not (name := outcome.tensor):
        return place
    place.update(tensor=name, row=outcome.row)
    if not (outcome.fit and sweep.parts) or name not in outcome.fit.figures.tensors:
        return place
    inputs: dict[str, Axes] = {
        Gradient(argument): axes for argument, axes in sweep.parts.draws.axes.items()
    }
    axes = {**inputs, **sweep.parts.outputs}.get(name)
    with np.errstate(all="ignore"):
        off = np.atleast_1d(
            ~(np.abs(outcome.fit.error(name)) <= outcome.fit.allowed(name))
        ).nonzero()
    if axes and len(off[0]):
        first = int(off[axes.time[0]].argmin()) if axes.time else 0
        place["step"] = int(off[axes.time[0]][first]) if axes.time else None
        if axes.batch is not None and outcome.row is None:
            place["row"] = int(off[axes.batch][first])
    return place
