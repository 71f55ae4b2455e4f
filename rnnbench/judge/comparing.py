"""Compares one program with another, or with itself in float64. It asks two questions.

Is it the same function? That is answered in float64, where a fast form loses nothing. And how much
does it lose to rounding? That is answered in its own dtype.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from rnnbench.cases.formats import FORMATS, narrowest
from rnnbench.judge.causes.plain import plain_cause
from rnnbench.judge.discrepancy import Discrepancy, beyond, is_blurred
from rnnbench.judge.exact.floor import Floor, noise_of
from rnnbench.judge.report import Report, Where
from rnnbench.judge.running.failures import BadReferenceError, OtherShapesError, as_reference
from rnnbench.judge.running.modes import Formats
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import How
from rnnbench.judge.running.session import Run
from rnnbench.judge.running.traits import Surveyed
from rnnbench.judge.running.triton_interpreter import Launches
from rnnbench.verdicts import Verdict

_FLOAT32 = FORMATS["float32"]
_NOISE_LIMIT = 4.0  # an error of rounding alone is about as large as its change


@np.errstate(all="ignore")
def compare(
    subject: Surveyed, reference: Surveyed, inputs: Inputs, how: How, only_sameness: bool = False
) -> Report:
    """`reference` may be `subject` itself, which leaves only the second question."""
    if only_sameness and not subject.hidden:
        report = _same(subject, reference, inputs, how, careful=False)
        report = report or _same(subject, reference, inputs, how, careful=True)
        if not subject.hidden:  # or these inputs were the first to launch a kernel
            return report
    own = subject.program.run(inputs, how)
    if own.mutated:
        return Report("wrong", "mutated-input", f"The call changed {', '.join(own.mutated)}.")
    careful = bool(subject.program.launches.kernel)  # a second try would cost more than the care
    report = _compare(subject, reference, inputs, how, own, careful)
    hasty = not (careful or (subject.casts_backward and reference.casts_backward))
    if report.verdict == "wrong" and hasty:
        report = _compare(subject, reference, inputs, how, own, careful=True)
    if only_sameness and report.verdict == "convention":  # two ways to call it round differently
        report = Report("ok")
    if report.cause == "non-finite" and (names := sorted(subject.program.launches.overreading)):
        how_so = f"A load in {', '.join(names)} goes outside its tensors, which gives NaN here."
        report = replace(report, reason=f"{report.reason} {how_so}")
    return with_kernel(report, subject.program.launches, own.kernel)


def with_kernel(report: Report, launches: Launches, otherwise: str = "native") -> Report:
    """With what computed it, and what of that went unchecked."""
    report = replace(report, details={**report.details, "kernel": launches.kernel or otherwise})
    why = "the interpreter runs a kernel's first configuration alone"
    return report.noting([], {"autotuning": why} if launches.untuned else {})


def _compare(
    subject: Surveyed, reference: Surveyed, inputs: Inputs, how: How, own: Run, careful: bool
) -> Report:
    alone = reference is subject
    with as_reference(not alone):
        exact = reference.run_wide(inputs, how, careful)
    if broken := [n for n, v in exact.results.items() if v is not None and np.isnan(v).any()]:
        if not alone:
            raise BadReferenceError(f"The reference has NaN in {', '.join(broken)}.")
        reason = f"NaN in {', '.join(broken)}."
        return Report("wrong", "non-finite", reason, where=Where.of(tensor=broken[0]))
    own = _like(own, exact)
    given = subject.program.precision(inputs)
    precision = narrowest(given, reference.casts)
    wide = exact if alone and not subject.hidden else None
    if not alone and not subject.hidden:
        wide = _like(subject.run_wide(inputs, how, careful), exact)
        if not (sameness := _sameness(subject, reference, inputs, how, wide, exact)):
            return sameness
    floor = Floor(reference, inputs, how, exact, precision)
    if alone and not precision.narrow:  # with no other form to compare, a few roundings are usual
        floor.raise_to(16 * precision.roundoff)
    if wide is None:
        report = _verdict(floor, own, exact)
    else:
        report = _rounding(subject, floor, own, wide, exact)
    if report.verdict != "wrong" or report.cause == "non-finite":
        return report
    if (narrower := _narrower(subject, floor, own, exact, same=wide is not None)) is not None:
        return narrower
    return _noisy(subject, floor, own, report) if subject.program.launches.kernel else report


def _same(
    subject: Surveyed, reference: Surveyed, inputs: Inputs, how: How, careful: bool
) -> Report:
    wide, exact = (known.run_wide(inputs, how, careful) for known in (subject, reference))
    return _sameness(subject, reference, inputs, how, _like(wide, exact), exact)


def _sameness(
    subject: Surveyed, reference: Surveyed, inputs: Inputs, how: How, wide: Run, exact: Run
) -> Report:
    # A constant may have been rounded on one side, so no finer than float32 unless all is float64.
    asked = narrowest(subject.program.precision(inputs), subject.casts, reference.casts)
    fine = _FLOAT32 if asked.narrow else asked
    if subject.program.module is not reference.program.module or not subject.program.parameters:
        fine = narrowest(fine, subject.constants, reference.constants)
    floor = Floor(reference, inputs, how, exact, fine)
    if beyond(floor.measure(wide.results, 0), floor.limit):
        return _verdict(floor, wide, exact)
    return Report("ok")


def _like(run: Run, exact: Run) -> Run:
    """With its outputs under the exact answer's names, and None for each gradient that it lacks."""
    ours, theirs = ({n: np.shape(v) for n, v in r.outputs.items()} for r in (run, exact))  # type: ignore[arg-type]
    if ours != theirs:
        raise OtherShapesError(ours, theirs)
    return replace(run, gradients=dict.fromkeys(exact.gradients) | dict(run.gradients))


def _verdict(floor: Floor, got: Run, exact: Run, same: bool = False) -> Report:
    """With `same`, it is known to be the same function, so no fault can hide under the floor."""
    tensors = floor.measure(got.results)
    report, lost = Report("ok", tensors=tensors, limit=floor.limit), floor.lost
    if set(lost) & set(exact.outputs):
        lost = list(tensors)  # with the trajectory, everything is lost
    off = beyond(tensors, floor.limit)
    broken = [n for n in off if (v := got.results[n]) is None or not np.isfinite(v).all()]
    if sure := [name for name in off if name not in lost or name in broken]:
        allowed = {name: floor.limit * floor.floors[name] for name in sure}
        cause, reason = plain_cause(got, exact, allowed)
        first = next(name for name in got.results if name in sure)
        difference = np.nan_to_num(_difference(got, exact, first), nan=np.inf) > allowed[first]
        where = Where.of(tensor=first)
        return replace(
            report, verdict="wrong", cause=cause, reason=reason, where=where, off=difference
        )
    telling = [n for n in tensors if np.size(exact.results[n]) >= 16] or list(tensors)  # type: ignore[arg-type]
    vague = off * (not same) + [n for n in telling if _is_vague(tensors[n], floor, n, same)]
    if vague:
        reason = (
            f"Rounding in {floor.precision.name} alone moves {', '.join(vague[:4])} so far that a "
            "fault would pass unseen. Use a shorter sequence, other inputs or a wider dtype."
        )
        return replace(report, verdict="inconclusive", reason=reason)
    return report


def _difference(got: Run, exact: Run, name: str) -> np.ndarray:
    a, b = (0.0 if (value := run.results[name]) is None else value for run in (got, exact))
    return np.asarray(np.abs(a - b))


def _is_vague(tensor: Discrepancy, floor: Floor, name: str, same: bool) -> bool:
    if same:
        return tensor.error > 0.15 * floor.sizes[name] > 0
    return is_blurred(tensor, floor.sizes[name], floor.precision)


def _rounding(subject: Surveyed, floor: Floor, own: Run, wide: Run, exact: Run) -> Report:
    """It is the same function. Does the reference's rounding explain its error, or its own?"""
    if subject is floor.known:
        return _verdict(floor, own, exact, same=True)
    its_floor = Floor(subject, floor.inputs, floor.how, wide, floor.precision)
    # A form that has lost digits on earlier inputs is not compared with the reference's floor anew.
    tensors = floor.measure(own.results, 0 if subject.floors else 1)
    if not beyond(tensors, floor.limit):
        return _verdict(floor, own, exact, same=True)
    if beyond(its_floor.measure(own.results), floor.limit):
        return _verdict(floor, own, exact, same=True)
    lossy = _lossy(floor, tensors, "It is the same function in float64.")
    if not np.isfinite(own.results[lossy.where.tensor]).all():  # type: ignore[arg-type, union-attr]
        return _verdict(floor, own, exact, same=True)
    if not lossy and (plain := _verdict(floor, own, exact, same=True)).verdict != "wrong":
        return plain
    return lossy


def _noisy(subject: Surveyed, floor: Floor, own: Run, report: Report) -> Report:
    """`report`, unless a kernel's own rounding explains its error, as a chunked form's may."""
    why = "Its error changes with the last digits of its inputs, as rounding does."
    if not (lossy := _lossy(floor, report.tensors, why)):
        return report
    left = beyond(report.tensors, floor.limit)
    for draw in range(3):
        noise = noise_of(subject, floor, own, draw)
        if not (left := [n for n in left if report.tensors[n].error > _NOISE_LIMIT * noise[n]]):
            return lossy
    return report


def _lossy(floor: Floor, tensors: Mapping[str, Discrepancy], why: str) -> Report:
    worst = max(
        beyond(tensors, floor.limit), key=lambda n: tensors[n].error / (floor.sizes[n] or 1)
    )
    lost = min(tensors[worst].relative_error, tensors[worst].error / (floor.sizes[worst] or 1))
    verdict: Verdict = "convention" if lost < (0.1 if floor.precision.narrow else 0.01) else "wrong"
    reason = (
        f"{why} In {floor.precision.name}, {worst} has a relative "
        f"error of {lost:.1e}, {tensors[worst].drift:,.0f} times the reference's rounding."
    )
    details, where = {"relative_error": lost}, Where.of(tensor=worst)
    return Report(verdict, "lossy-form", reason, tensors, floor.limit, details=details, where=where)


def _narrower(subject: Surveyed, floor: Floor, own: Run, exact: Run, same: bool) -> Report | None:
    """Whether it computed in a narrower format than that of its tensors, and is right in that."""
    used = Formats()
    subject.program.run(floor.inputs, replace(floor.how, mode=used))  # type: ignore[arg-type]
    inside = (FORMATS[name] for name in subject.program.launches.formats - {"tf32"})
    narrow, by_flag = (
        narrowest(used.narrowest, *inside),
        own.tf32_allowed and floor.precision == _FLOAT32,
    )
    if narrow.digits >= floor.precision.digits:
        if not by_flag:
            return None
        narrow = FORMATS["tf32"]
    wider = Floor(floor.known, floor.inputs, floor.how, exact, narrow)
    if not _verdict(wider, own, exact, same):
        return None
    # What it did not ask for itself is the doing of autocast or of a flag.
    allowed = narrow.digits < subject.casts.digits and subject.widest == torch.float64
    by = "tl.dot uses" if "tf32" in subject.program.launches.formats else "torch's flags allow"
    how = f"TF32, which {by} here" if narrow.name == "tf32" else narrow.name
    how += ", under autocast" * (allowed and narrow.name != "tf32")
    reason = f"The result is as accurate as {how}, not as {floor.precision.name}."
    verdict: Verdict = "convention" if allowed or narrow.name == "tf32" else "wrong"
    tensors, details = floor.measure(own.results), {"format": narrow.name}
    return Report(verdict, "reduced-precision", reason, tensors, floor.limit, details=details)
