"""Code that is known to compute in a coarse format, such as int8.

The reference is run as that format would run it. How far that moves it is the error to expect.
"""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from rnnbench.cases.formats import FORMATS
from rnnbench.cases.gradient import is_gradient
from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.comparing.biases import missing_bias
from rnnbench.judge.comparing.budgets import relative_errors
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import USELESS, Discrepancy, Fit, Results, finite, largest, or_zero
from rnnbench.judge.evidence import Broken, Coarse, Unclear
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import INT8, How, Path
from rnnbench.judge.verdict import passes

_USUAL = 1.2  # times the expected error: up to here nothing more is tried
_HOPELESS = 20.0
_DRAWS, _SECONDS = 8, 20.0  # at the most. After two draws, the time ends them too.
_FEW = 64  # elements, whose error is much a matter of luck
_TELLING = 8  # elements. A single logit may be near 0, and so far off by any measure.


def explained(
    broken: Broken, fit: Fit, judged: Judged, inputs: Inputs, how: How
) -> Broken | Unclear:
    """`fit` is that of its run in its own dtype."""
    reference, name = judged.reference, judged.caller.coarse
    assert reference
    errors = relative_errors(fit.got, fit.exact, fit.figures.tensors)
    least = 0.0 if name == INT8 else 2 * FORMATS[name].roundoff
    expected = dict.fromkeys(errors, max(least, _USUAL * judged.caller.coarse_error))
    draws, start = enumerate(_emulated(reference, inputs, how, name), 1), time.thread_time()
    while (times := _times(errors, expected, fit)) > _USUAL and (drawn := next(draws, None)):
        moved = relative_errors(drawn[1], fit.exact, errors)
        expected = {tensor: max(expected[tensor], moved[tensor]) for tensor in errors}
        is_late = time.thread_time() - start > _SECONDS
        if drawn[0] >= 2 and (is_late or _times(errors, expected, fit) > _HOPELESS):
            times = _times(errors, expected, fit)
            break
    if times > _USUAL and (reason := missing_bias(judged, inputs, how, fit, 0.6)):
        return replace(broken, cause="missing-bias", reason=reason)
    worst = max(errors, key=errors.__getitem__)
    said = f"{worst} has a relative error of {errors[worst]:.2g}"
    reason = f"It computes in {name}, and {said}. Give a budget to say how much is acceptable."
    excused = replace(broken, excuses=(Coarse(reason, errors[worst], name, times),))
    if not passes(excused):
        return replace(broken, reason=f"{said}, {times:.2g} times what {name} explains.")
    figures = replace(fit.figures, tensors=_with_floors(fit, errors, expected))
    if errors[worst] > USELESS and or_zero(fit.exact[worst]).size >= _TELLING:
        return Unclear(f"In {name} alone, {said}: a fault would pass unseen.", figures=figures)
    return replace(excused, figures=figures)


def _times(errors: Mapping[str, float], expected: Mapping[str, float], fit: Fit) -> float:
    """A gradient, and an output with few elements, may be as far off as any of its kind."""
    of_kind = {
        kind: max(
            (error for name, error in expected.items() if is_gradient(name) == kind), default=0
        )
        for kind in (False, True)
    }

    def room(name: str) -> float:
        is_vague = is_gradient(name) or or_zero(fit.exact[name]).size < _FEW
        return of_kind[is_gradient(name)] if is_vague else expected[name]

    off = (name for name, tensor in fit.figures.tensors.items() if tensor.drift > fit.figures.limit)
    return max((errors[name] / max(room(name), 1e-30) for name in off), default=0.0)


def _with_floors(
    fit: Fit, errors: Mapping[str, float], expected: Mapping[str, float]
) -> dict[str, Discrepancy]:
    return {
        name: Discrepancy.of(
            tensor.error,
            max(tensor.floor, tensor.error * expected[name] / (errors[name] or 1.0)),
            tensor.relative_error,
        )
        for name, tensor in fit.figures.tensors.items()
    }


def _emulated(reference: Reference, inputs: Inputs, how: How, name: str) -> Iterator[Results]:
    """The first rounds as the format does. The others stretch its grid, and so round otherwise."""
    plain = reference.caller.widened(replace(how, path=Path(), watched=False), careful=True)
    exact = reference.solve(inputs, how)
    for stretch in 1 + np.arange(_DRAWS) / (10 * _DRAWS if name == INT8 else _DRAWS):
        if name == INT8:
            weights = (weight for weight in inputs.floats if weight not in inputs.slots)
            arrays = {weight: _quantised(inputs.arrays[weight], stretch) for weight in weights}
        else:
            arrays = {
                weight: np.asarray(FORMATS[name].round(array * stretch) / stretch)
                for weight, array in inputs.floats.items()
                if not np.array_equal(array, np.rint(array))
            }
        coarse = replace(plain, coarse=(name, float(stretch)))
        yield exact.aligned(reference.caller.run(inputs.having(arrays), coarse))


def _quantised(weight: np.ndarray, stretch: float) -> np.ndarray:
    """With one scale for a whole matrix, which is the coarsest way in use. Biases stay."""
    step = stretch * largest(finite(weight)) / 127.5
    return np.rint(weight / step) * step if weight.ndim > 1 and step else weight
