"""Experiments that put an error down to a narrower format than was asked for."""

from dataclasses import replace

import numpy as np

from rnnbench.cases.formats import FORMATS, Format, narrowest
from rnnbench.cases.gradient import tensor_of
from rnnbench.judge.answers.arithmetic import Tf32
from rnnbench.judge.answers.oracle_fit import OracleFit
from rnnbench.judge.causes.failure import Explanation, Failure
from rnnbench.judge.comparing.excuses import TF32, fit_nearby
from rnnbench.judge.discrepancy import Fit, alike, distance, largest, or_zero
from rnnbench.judge.subjects.caller import FLOAT32


def _fit_of_rounding(failure: Failure) -> Fit | None:
    """The fit, unless float64 has shown that more than rounding is at work."""
    return None if failure.broken.same_function is False else failure.broken.fit


def narrow_accumulation(failure: Failure) -> Explanation | None:
    if not (fit := _fit_of_rounding(failure)) or not (oracle := failure.oracle):
        return None
    case = oracle.problem.case
    if not set(map(tensor_of, fit.off)) <= case.weight_shapes().keys() or _by_tf32(oracle):
        return None
    halves = [FORMATS["float16"], FORMATS["bfloat16"]]
    for narrow in [fit.precision] if fit.precision.narrow else halves:
        trial = OracleFit(oracle.problem.supposing(precision=narrow, narrow_sums=True), fit.got)
        drift = max(trial.tensors[name].drift for name in fit.off)
        if trial.drift < 3 and drift > 0.02 and _behaves_as_rounding(failure, fit, narrow):
            reason = (
                "Only the weights' gradients are off, and by as much as when they are summed over "
                f"{case.seq_len} steps in {narrow.name}."
            )
            return Explanation(reason, {"format": narrow.name})
    return None


def reduced_precision(failure: Failure) -> Explanation | None:
    if not (fit := _fit_of_rounding(failure)):
        return None
    exact = failure.judged.answer.solve(failure.inputs, failure.how)
    if failure.oracle and _by_tf32(failure.oracle):
        what = "The weights' gradients are" if fit.only_gradients_off else "The result is"
        return Explanation(f"{what} as accurate as TF32, not as float32.", {"format": "tf32"})
    for narrow in _formats(failure, fit):
        trial = exact.fit(fit.got, narrow, same=bool(failure.broken.same_function))
        drifts = {name: tensor.drift for name, tensor in trial.figures.tensors.items()}
        # bfloat16 is only 8 times coarser than TF32, and must not pass for it.
        if trial.off or (narrow == TF32 and np.median(list(drifts.values())) > 0.95):
            continue
        if max(map(drifts.__getitem__, fit.off)) > 0.02 and _behaves_as_rounding(
            failure, fit, narrow
        ):
            name = "TF32 or float16" if narrow == TF32 else narrow.name
            reason = f"The result is as accurate as {name}, not as {fit.precision.name}."
            return Explanation(reason, {"format": narrow.name})
    return None


def _formats(failure: Failure, fit: Fit) -> list[Format]:
    """That in which it was seen to compute, or else those that it may use unseen."""
    try:
        seen = failure.judged.run(failure.inputs, replace(failure.how, watched=True)).seen
        used = narrowest(seen.narrowest, *(FORMATS[name] for name in seen.kernel_formats))
    except NotImplementedError:
        used = fit.precision
    if used.digits < fit.precision.digits:
        return [used]
    possible = (FLOAT32, TF32, FORMATS["bfloat16"])
    return [narrow for narrow in possible if narrow.digits < fit.precision.digits]


def _by_tf32(fit: OracleFit) -> bool:
    """Errors of TF32 may be too one-sided, or too confined, to pass for ordinary rounding."""
    if fit.problem.precision != FLOAT32:
        return False
    # Once the outputs have moved, a ReLU's gradients depend on the side that each input took.
    outputs = {name: fit.got[name] for name in fit.problem.case.output_names}
    got = fit.got if fit.only_gradients_off else outputs
    for truncating in (True, False):
        imitated = fit.solve(arithmetic=Tf32(truncating, weights_only=fit.only_gradients_off))
        if distance(got, imitated) < 0.7 * distance(got, fit.exact):
            trial = OracleFit(fit.problem.supposing(precision=TF32), fit.got)
            if not trial.off or trial.unsettled:
                return True
    return False


def _behaves_as_rounding(failure: Failure, fit: Fit, narrow: Format) -> bool:
    """Rounding errors are spread over a tensor, and change when its inputs change slightly.

    The error of a small fault is as small, but it sits in a few elements or moves smoothly.
    """
    name = max(fit.off, key=lambda n: (or_zero(fit.exact[n]).size, fit.figures.tensors[n].drift))
    error = fit.error(name)
    if alike(error, or_zero(fit.exact[name])):
        return False
    try:
        near = fit_nearby(failure.judged, failure.inputs, failure.how, 4 * narrow.roundoff, 11)
    except NotImplementedError:  # without a second run, a slightly wrong derivative looks the same
        spread = (np.abs(error) > 0.02 * largest(error)).sum() > 0.2 * error.size
        return bool(spread) and not fit.only_gradients_off
    return not alike(error, near.error(name))
