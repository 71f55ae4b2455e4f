"""A run's results: how far each is from the exact one, and how far it may be."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rnnbench.cases.formats import Format

HUGE = 1e30  # stands for NaN and infinity, which must never compare as small

Results = Mapping[str, np.ndarray | None]  # None for a gradient that is absent


@dataclass(frozen=True)
class Run:
    outputs: Results
    gradients: Results = field(default_factory=dict)
    mutated: Sequence[str] = ()
    detached: frozenset[str] = frozenset()  # outputs that came back cut off from the graph
    kernel: str = "native"
    tf32_allowed: bool = False

    @property
    def results(self) -> Results:
        return {**self.outputs, **self.gradients}


def limit_for(precision: Format) -> float:
    """The drift above which a difference is not rounding. docs/method.md has the margins."""
    return 5.0 if precision.narrow else 16.0


def bounded(value: float) -> float:
    return min(float(value), HUGE) if math.isfinite(value) else HUGE


def largest(values: np.ndarray) -> float:
    """The largest magnitude: infinite if any element is NaN."""
    value = float(np.abs(values).max(initial=0.0))
    return math.inf if math.isnan(value) else value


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
        drift = error / floor if floor else HUGE * bool(error)
        figures = {"error": error, "floor": floor, "drift": drift, "relative_error": relative_error}
        return cls({name: bounded(value) for name, value in figures.items()})

    @classmethod
    def between(cls, got: np.ndarray | None, exact: np.ndarray, floor: float) -> "Discrepancy":
        difference = exact if got is None else got - exact
        distance, size = float(np.linalg.norm(difference)), float(np.linalg.norm(exact))
        return cls.of(largest(difference), floor, distance / size if size else distance)


def beyond(tensors: Mapping[str, Discrepancy], limit: float) -> list[str]:
    return [name for name, tensor in tensors.items() if tensor.drift > limit]


def is_blurred(tensor: Discrepancy, scale: float, precision: Format) -> bool:
    """Whether a result could pass as rounding and still be of no use."""
    tolerance = 0.5 if precision.narrow else 0.05
    return (
        limit_for(precision) * tensor.floor > tolerance * scale or tensor.error > 0.15 * scale
    ) and scale > 0
