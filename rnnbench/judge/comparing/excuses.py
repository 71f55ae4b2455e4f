"""Experiments that look for a legitimate reason behind a difference. verdict.py weighs them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from rnnbench.cases.formats import FORMATS, Format
from rnnbench.judge.answers.answer import Exact
from rnnbench.judge.answers.reference import sizes_of
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import (
    Fit,
    Results,
    alike,
    beyond,
    distance,
    finite,
    largest,
    or_zero,
)
from rnnbench.judge.evidence import (
    Broken,
    Cudnn,
    Excuse,
    Held,
    Lossy,
    Narrowed,
    NearKink,
    Outcome,
    SlopeAtZero,
)
from rnnbench.judge.subjects.caller import FLOAT32, Run
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How, Switch
from rnnbench.judge.verdict import passes

TF32 = FORMATS["tf32"]
_NOISE_LIMIT = 4.0  # an error of rounding alone is about as large as its change


class Again(Protocol):
    def __call__(self, inputs: Inputs, how: How, *, excusing: bool = True) -> Outcome: ...


@dataclass(frozen=True)
class _Difference:
    broken: Broken
    fit: Fit
    judged: Judged
    inputs: Inputs
    how: How
    own: Run
    again: Again  # the same comparison

    @cached_property
    def exact(self) -> Exact:
        return self.judged.answer.solve(self.inputs, self.how)

    def fits(self, format: Format) -> bool:
        return not self.exact.fit(self.fit.got, format, same=bool(self.broken.same_function)).off

    def once_changed(self, how: How, excuse: Callable[[float], Excuse]) -> Broken | None:
        """Excused, if it passes when run so. `excuse` is given how much of the error went."""
        rest = self.again(self.inputs, how)
        if not passes(rest) or not isinstance(rest, (Held, Broken)) or not rest.figures:
            return None
        before = max(self.fit.figures.tensors[name].relative_error for name in self.fit.off)
        after = max(rest.figures.tensors[name].relative_error for name in self.fit.off)
        found = [excuse(before - after), *(rest.excuses if isinstance(rest, Broken) else ())]
        return replace(self.broken, excuses=tuple(sorted(found, key=lambda one: -one.size)))

    def switched_off(self, switch: Switch, excuse: Callable[[float], Excuse]) -> Broken | None:
        path = self.how.path
        if switch in path.off or self.broken.same_function is False:
            return None
        return self.once_changed(
            replace(self.how, path=replace(path, off=path.off | {switch})), excuse
        )


def excused(
    broken: Broken, judged: Judged, inputs: Inputs, how: How, got: Run, again: Again
) -> Broken:
    if not broken.fit:
        return broken
    difference, found = _Difference(broken, broken.fit, judged, inputs, how, got, again), None
    for experiment in (_slope_at_zero, _autocast, _tf32, _cudnn, _kernel_rounding, _near_kink):
        with suppress(Exception):  # an experiment that the code refuses shows nothing
            found = experiment(difference)
        if found and passes(found):
            return found
    return broken


def _slope_at_zero(difference: _Difference) -> Broken | None:
    fit, how = difference.fit, difference.how
    # TF32 moves the outputs too, but only a little.
    moved = distance({n: fit.got[n] for n in difference.own.outputs}, fit.exact) > 0.1
    if moved or how.exact_slope is not None or how.path.slope is not None or not how.backward:
        return None
    before = distance(fit.got, fit.exact)

    def told(slope: float, zeros: int, whose: str) -> Callable[[float], Excuse]:
        reason = (
            f"{zeros:,} ReLU inputs are exactly 0, and {whose} are those of slope {slope:.3g} "
            "there, where torch.relu takes 0."
        )
        return lambda size: SlopeAtZero(reason, size, slope)

    difference.exact.fit(fit.got, fit.precision, draws=0)
    if zeros := difference.exact.with_slope(0.0)[1]:
        for slope in _slopes(fit, lambda slope: difference.exact.with_slope(slope)[0]):
            if distance(fit.got, difference.exact.with_slope(slope)[0]) < 0.5 * before:
                changed = replace(how, exact_slope=slope)
                if found := difference.once_changed(changed, told(slope, zeros, "the gradients")):
                    return found
    for slope in (1.0, 0.5):  # the reference may be the one that spells it otherwise
        changed = replace(how, path=replace(how.path, slope=slope))
        run = difference.judged.run(difference.inputs, changed)
        if not run.seen.relu_zeros or difference.inputs.case:
            return None
        excuse = told(slope, run.seen.relu_zeros, "the reference's gradients")
        if distance(run.results, fit.exact) < 0.5 * before and (
            found := difference.once_changed(changed, excuse)
        ):
            return found
    return None


def _slopes(fit: Fit, results_at: Callable[[float], Results]) -> Iterator[float]:
    """The usual slopes, then the best one in [0, 1], by Gauss-Newton steps."""
    yield from (1.0, 0.5)
    sizes = {n: largest(value) or 1.0 for n in fit.off if (value := fit.got[n]) is not None}

    def flat(results: Results) -> np.ndarray:
        return np.concatenate([or_zero(results[n]).ravel() / size for n, size in sizes.items()])

    slope = 0.5
    for _ in range(20 if sizes else 0):
        here = flat(results_at(slope))
        tangent = (flat(results_at(slope + 1e-7)) - here) / 1e-7
        move = float(tangent @ (flat(fit.got) - here) / (tangent @ tangent + 1e-300))
        slope, before = min(1.0, max(0.0, slope + min(0.2, max(-0.2, move)))), slope
        if abs(slope - before) < 1e-15:
            break
    yield slope


def _autocast(difference: _Difference) -> Broken | None:
    if difference.broken.same_function is False or difference.fit.precision.narrow:
        return None
    watching = replace(difference.how, backward=False, watched=True)
    narrow = difference.judged.run(difference.inputs, watching).seen.autocast
    if not narrow:
        return None
    reason = f"Under autocast it is as accurate as {narrow.name}, and right with autocast off."
    fit = difference.fit
    scaled = any(  # rounding leaves no large error that is a multiple of the result
        fit.figures.tensors[name].relative_error > 4 * narrow.roundoff
        and fit.error(name).size >= 16
        and alike(fit.error(name), or_zero(fit.exact[name]))
        for name in fit.off
    )
    return difference.switched_off(
        "autocast",
        lambda size: Narrowed(reason, size, narrow, not scaled and difference.fits(narrow)),
    )


def _tf32(difference: _Difference) -> Broken | None:
    seen = difference.own.seen
    if difference.fit.precision != FLOAT32:
        return None
    if "tf32" in seen.kernel_formats:
        reason = "The result is as accurate as TF32, which tl.dot uses here, not as float32."
        return replace(
            difference.broken, excuses=(Narrowed(reason, 1, TF32, difference.fits(TF32)),)
        )
    if not seen.tf32_allowed:
        return None
    reason = "TF32, which torch's flags allow, costs digits that come back once it is switched off."
    return difference.switched_off(
        "tf32", lambda size: Narrowed(reason, size, TF32, difference.fits(TF32))
    )


def _cudnn(difference: _Difference) -> Broken | None:
    if difference.fit.precision != FLOAT32 or not difference.own.seen.cudnn_allowed:
        return None
    reason = "cuDNN loses a few bits even without TF32. With cuDNN switched off, they come back."
    drift = difference.fit.figures.drift
    return difference.switched_off("cudnn", lambda size: Cudnn(reason, size, drift))


def _kernel_rounding(difference: _Difference) -> Broken | None:
    """Rounding changes on nearby inputs, and a fault stays. So it serves for a kernel."""
    fit, judged = difference.fit, difference.judged
    inside = (FORMATS[name] for name in difference.own.seen.kernel_formats - {"tf32"})
    if not judged.caller.kernel or any(inner.digits < fit.precision.digits for inner in inside):
        return None
    left = beyond(fit.figures.tensors, fit.figures.limit)
    for draw in range(3):
        # A small term is rounded anew only once it moves by a last digit of the sum that it joins.
        near = fit_nearby(judged, difference.inputs, difference.how, 2.0 ** (2 * draw - 12), draw)
        noise = {name: largest(finite(near.error(name) - fit.error(name))) for name in left}
        if not (
            left := [n for n in left if fit.figures.tensors[n].error > _NOISE_LIMIT * noise[n]]
        ):
            return lossy(
                fit, "Its error changes with the last digits of its inputs, as rounding does."
            )
    return None


def fit_nearby(judged: Judged, inputs: Inputs, how: How, unit: float, seed: int) -> Fit:
    exact = judged.answer.solve(near := inputs.nearby(unit, seed), how)
    return exact.fit(exact.aligned(judged.run(near, how)), judged.precision(inputs), draws=0)


def _near_kink(difference: _Difference) -> Broken | None:
    if not difference.broken.same_function:
        return None
    for seed in range(2):
        near = difference.inputs.nearby(2.0**-12, seed)
        if not isinstance(held := difference.again(near, difference.how, excusing=False), Held):
            return None
        nearby = held.figures
    figures = difference.fit.figures
    reason = "Rounding put a value across a kink, so it was judged on nearby numbers."
    excuse = NearKink(reason, 0.0, figures.drift / figures.limit)
    return replace(difference.broken, figures=nearby, excuses=(excuse,))


def lossy(fit: Fit, why: str) -> Broken:
    tensors, sizes = fit.figures.tensors, sizes_of(fit.exact)
    shares = {n: tensors[n].error / (sizes[n] or 1) for n in beyond(tensors, fit.figures.limit)}
    worst = max(shares, key=shares.__getitem__)
    lost = min(tensors[worst].relative_error, shares[worst])
    reason = (
        f"{why} In {fit.precision.name}, {worst} has a relative error of {lost:.1e}, "
        f"{tensors[worst].drift:,.0f} times the exact answer's rounding."
    )
    return Broken(
        "lossy-form",
        reason,
        fit.figures,
        worst,
        details={"relative_error": lost},
        excuses=(Lossy(reason, lost, fit.precision),),
        fit=fit,
        basis="answer",
    )
