"""The experiment for outputs that come in reverse order of time, with any reference."""

from collections.abc import Iterator, Sequence

import numpy as np

from rnnbench.cases.gradient import is_gradient
from rnnbench.judge.causes.failure import Explanation, Failure
from rnnbench.judge.discrepancy import Fit, largest, or_zero
from rnnbench.judge.subjects.draws import Axes

_LEFT = 0.02  # of the error, once it is turned round


def reversed_output(failure: Failure) -> Explanation | None:
    """Each output that is off has to be right once it, or its second half, is turned round."""
    if not (fit := failure.broken.fit) or failure.broken.basis != "answer":
        return None
    found = [_mended(failure, fit, name) for name in fit.off if not is_gradient(name)]
    return Explanation(" ".join(found)) if found and all(found) else None


def _mended(failure: Failure, fit: Fit, name: str) -> str:
    got, exact = or_zero(fit.got[name]), or_zero(fit.exact[name])
    known = failure.parts.axes(name) if failure.parts else None
    is_ragged = failure.parts and failure.parts.draws.padding == "right"
    for time in known.time if known else range(got.ndim - 1):
        turned = _turned(got, time, known, failure.inputs.lengths if is_ragged else ())
        for part, half in _halves(got.shape, {time, known.batch if known else None}):
            if largest(np.where(half, turned, got) - exact) < _LEFT * largest(got - exact):
                return f"{part} {name} is right once it is reversed along axis {time}."
    return ""


def _turned(values: np.ndarray, time: int, axes: Axes | None, lengths: Sequence[int]) -> np.ndarray:
    """Padded rows are each turned within their own length."""
    if not (lengths and axes and axes.batch is not None):
        return np.flip(values, time)
    turned = values.copy()
    for row, length in zip(np.moveaxis(turned, (axes.batch, time), (0, 1)), lengths):
        row[:length] = row[:length][::-1].copy()
    return turned


def _halves(shape: tuple[int, ...], taken: set[int | None]) -> Iterator[tuple[str, np.ndarray]]:
    """A backward direction comes after the forward one, among the features or on its own axis."""
    yield "All of", np.ones((), bool)
    for axis, size in enumerate(shape):
        if axis not in taken and size % 2 == 0:
            later = np.arange(size) >= size // 2
            yield "The second half of", later.reshape(-1, *[1] * (len(shape) - axis - 1))
