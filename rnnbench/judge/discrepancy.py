"""How far each result is from the exact one, and how far it may be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from rnnbench.cases.formats import Format
from rnnbench.cases.gradient import is_gradient
from rnnbench.cases.series import HUGE

USELESS = 0.15  # as a relative error
LOST = 0.1  # a floor of this share of a tensor's scale is no bound any more
TELLING = 16  # with fewer elements, one draw of noise or one lucky cancellation can mislead
_MASKING = -9e3  # -1e4 is the mildest mask in use, and 16 bits round it

Results = Mapping[str, np.ndarray | None]  # None for a gradient that is absent


def limit_for(precision: Format) -> float:
    """The drift above which a difference is not rounding. docs/method.md has the margins."""
    return 5.0 if precision.narrow else 16.0


def bounded(value: float) -> float:
    return min(float(value), HUGE) if math.isfinite(value) else HUGE


def largest(values: np.ndarray) -> float:
    """The largest magnitude: infinite if any element is NaN."""
    value = float(np.abs(values).max(initial=0.0))
    return math.inf if math.isnan(value) else value


def or_zero(values: np.ndarray | None) -> np.ndarray:
    return np.zeros(()) if values is None else values


def finite(values: np.ndarray | None) -> np.ndarray:
    """With zeros in place of NaN and infinity."""
    return np.where(np.isfinite(or_zero(values)), or_zero(values), 0.0)


def mask_of(values: np.ndarray) -> np.ndarray | None:
    """Where an output holds an infinity or a mask's number, which would drown all the others."""
    if not values.size or (values.min() > _MASKING and values.max() < math.inf):
        return None
    low = values <= _MASKING
    rest = largest(finite(values[~low]))
    is_apart = rest and -values[low].max(initial=-math.inf) > 100 * rest
    return (np.isinf(values) | low) if is_apart else np.isinf(values)


def not_finite(results: Results) -> list[str]:
    return [name for name, value in results.items() if not np.isfinite(or_zero(value)).all()]


def scales_of(results: Results, least: float) -> dict[str, float]:
    """Each tensor's largest magnitude.

    A tensor that cancels, as a bias's gradient before a normalisation does, or that has died away,
    has no scale of its own. Below `least` times the largest of its kind, it borrows that one's.
    """
    sizes = {name: largest(finite(value)) for name, value in results.items()}
    most = {
        kind: max((size for name, size in sizes.items() if is_gradient(name) == kind), default=0.0)
        for kind in (False, True)
    }
    kin = {name: most[is_gradient(name)] for name in sizes}
    return {name: kin[name] if size < least * kin[name] else size for name, size in sizes.items()}


def differing(got: Results, expected: Results, share: float, borrowing: bool = True) -> list[str]:
    """The tensors that are more than this share of their scale apart. NaN equals NaN."""
    pairs = {name: (or_zero(value), or_zero(expected.get(name))) for name, value in got.items()}
    unequal = [name for name, (a, b) in pairs.items() if not np.array_equal(a, b)]
    scales = scales_of(expected, 1e-3 if borrowing else 1e-9) if unequal else {}

    def differs(name: str) -> bool:
        a, b = pairs[name]
        if a.ndim and b.ndim and a.shape != b.shape:
            return True
        with np.errstate(all="ignore"):
            gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, a - b)
        return largest(gaps) > share * scales.get(name, 0.0)

    return list(filter(differs, unequal))


def alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether one is nearly a multiple of the other."""
    return bool(abs((a * b).sum()) > 0.95 * np.linalg.norm(a) * np.linalg.norm(b))


def distance(got: Results, exact: Results) -> float:
    """The sum of the tensors' relative errors."""
    return sum(
        float(np.linalg.norm(or_zero(exact[name]) - or_zero(value)))
        / (float(np.linalg.norm(or_zero(exact[name]))) or 1.0)
        for name, value in got.items()
        if name in exact
    )


class Discrepancy(dict[str, float]):
    """One tensor's figures, as keys and as attributes.

    `error` is the largest elementwise |got − exact|, `floor` the error that rounding explains,
    `drift` their ratio, and `relative_error` ‖got − exact‖₂ / ‖exact‖₂.
    """

    error = property(lambda self: self["error"])
    floor = property(lambda self: self["floor"])
    drift = property(lambda self: self["drift"])
    relative_error = property(lambda self: self["relative_error"])

    @classmethod
    def of(cls, error: float, floor: float, relative_error: float) -> "Discrepancy":
        drift = error / floor if floor else HUGE if error else 0.0
        figures = {"error": error, "floor": floor, "drift": drift, "relative_error": relative_error}
        return cls({name: bounded(value) for name, value in figures.items()})

    @classmethod
    def between(cls, got: np.ndarray | None, exact: np.ndarray, floor: float) -> "Discrepancy":
        difference = exact if got is None else got - exact
        length, size = float(np.linalg.norm(difference)), float(np.linalg.norm(exact))
        return cls.of(largest(difference), floor, length / size if size else length)


def beyond(tensors: Mapping[str, Discrepancy], limit: float) -> list[str]:
    return [name for name, tensor in tensors.items() if tensor.drift > limit]


def is_blurred(tensor: Discrepancy, scale: float, precision: Format) -> bool:
    """Whether a result could pass as rounding and still be of no use."""
    tolerance = 0.5 if precision.narrow else 0.05
    return (
        limit_for(precision) * tensor.floor > tolerance * scale or tensor.error > USELESS * scale
    ) and scale > 0


class Details(TypedDict, total=False):
    """What is known beyond a verdict and its cause."""

    kernel: str
    along_time: Mapping[str, int | list[float]]
    step: int
    rows: list[int]
    gates: list[str]
    slope: float
    every: int
    order: str
    factor: float
    format: str
    bound: float
    relative_error: float
    regime: str
    regimes: Mapping[str, str]
    reproduce: str
    stream: list[float | None]  # the relative error in each tenth of a long one


@dataclass(frozen=True)
class Figures:
    tensors: Mapping[str, Discrepancy]
    limit: float
    details: Details = field(default_factory=Details)

    @property
    def drift(self) -> float:
        return max((tensor.drift for tensor in self.tensors.values()), default=0.0)


@dataclass(frozen=True)
class Fit:
    """Results beside the exact ones."""

    got: Results
    exact: Results
    figures: Figures
    precision: Format  # whose rounding the floors are
    off: list[str]  # the tensors that rounding can't explain
    doubt: str = ""  # why a fault could pass unseen, if one could
    final: bool = False  # more draws of noise would not raise the floors
    in_long_sums: bool = False  # only sums over many steps are off, which 16 bits can't hold

    def allowed(self, name: str) -> float:
        return self.figures.limit * self.figures.tensors[name].floor

    def error(self, name: str) -> np.ndarray:
        return or_zero(self.got[name]) - or_zero(self.exact[name])

    @property
    def is_close(self) -> bool:
        return not beyond(self.figures.tensors, self.figures.limit)

    @property
    def only_gradients_off(self) -> bool:
        return bool(self.off) and all(map(is_gradient, self.off))
