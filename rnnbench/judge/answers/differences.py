"""Gradients against central differences, for functions that have no exact answer.

Each tensor is probed along a few random directions, so the cost grows with the number of tensors
and not with the number of their elements.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import FORMATS, Format
from rnnbench.cases.gradient import tensor_of
from rnnbench.judge.discrepancy import Discrepancy, Results, beyond, finite, largest

LIMIT = 16.0
_DIRECTIONS = 3
_SHRINK = 4  # the second step is this much shorter than the first

# Takes the tensors; gives the loss, and the size of what was added up to make it.
Loss = Callable[[Arrays], tuple[float, float]]


@dataclass(frozen=True)
class Probe:
    """Derivatives along each direction."""

    claimed: np.ndarray
    measured: np.ndarray
    floor: float
    noise: float  # the part of the floor that is the loss's own rounding

    @property
    def scale(self) -> float:
        return max(largest(self.claimed), largest(self.measured))

    @property
    def is_faint(self) -> bool:
        """Whether only the loss's own rounding limits it."""
        return self.floor <= LIMIT * self.noise

    @property
    def has_power(self) -> bool:
        """Whether a gradient of zero would be beyond the limit."""
        return 2 * LIMIT * self.floor < largest(self.claimed)

    def discrepancy(self) -> Discrepancy:
        error = largest(self.claimed - self.measured)
        return Discrepancy.of(error, self.floor, error / (self.scale or 1.0))

    def within(self, share: float) -> bool:
        """Whether the floor is below this share of the derivative, or there is no derivative."""
        return self.floor <= share * self.scale or max(self.scale, self.floor) <= LIMIT * self.noise


@dataclass(frozen=True)
class Probed:
    """By the gradients' names."""

    tensors: dict[str, Discrepancy]
    off: dict[str, Probe]
    unsettled: list[str]  # the differences themselves disagree, as at a kink
    unseen: list[str]  # they agree, and would with no gradient too


@np.errstate(all="ignore")
def against_differences(
    loss: Loss, point: Arrays, gradients: Results, precision: Format, padding: Mapping[str, int]
) -> Probed:
    """`gradients` has `grad_NAME` for each tensor of `point` that is to be checked.

    `padding` has the row of each embedding that gets no gradient by design.
    """
    random, centre = np.random.RandomState(0), loss(point)
    step, wide = 2 * precision.roundoff ** (1 / 3), precision.name == "float64"

    def prober(key: str) -> Callable[[float], Probe]:
        name = tensor_of(key)
        directions = random.standard_normal((_DIRECTIONS, *point[name].shape))
        if name in padding:
            directions[:, padding[name]] = 0
        return lambda factor: _probe(
            loss, point, centre, name, gradients[key], directions, step * factor, precision
        )

    probes: dict[str, Probe] = {}
    weak: list[str] = []
    unsettled: list[str] = []
    for band in _bands(point, gradients) if wide else ():
        of_band = {key: gradients[key] for key in band}
        if probe := _together(loss, point, centre, of_band, band, step, padding):
            probes |= dict.fromkeys(band, probe)
            weak += band if 4 * LIMIT * probe.floor >= min(band.values()) else ()
    for key in [key for key in gradients if key not in probes]:
        probe = probes[key] = _best(prober(key))
        if not (probe.within(0.01 / LIMIT) or (probe.is_faint and wide)):
            unsettled.append(key)
        elif not probe.has_power:
            weak.append(key)
    unseen = []
    for key in weak:  # a far longer step lifts a faint gradient above the loss's rounding
        longer = prober(key)(1e4 if wide else 10) if finite(gradients[key]).any() else None
        if longer and longer.discrepancy().drift > LIMIT:
            probes[key] = longer
        elif not (longer and longer.has_power):
            unseen.append(key)
    tensors = {key: probe.discrepancy() for key, probe in probes.items()}
    return Probed(tensors, {key: probes[key] for key in beyond(tensors, LIMIT)}, unsettled, unseen)


def _best(probe_at: Callable[[float], Probe]) -> Probe:
    tried = []
    for factor in (1, 1e-2, 1e-4):  # shorter steps pass between kinks
        tried.append(probe_at(factor))
        if tried[-1].within(1e-6) or tried[-1].is_faint:
            break
    if tried[-1].is_faint and not tried[-1].within(1e-6):  # a longer one rises above rounding
        tried.append(probe_at(100))
    return min(tried, key=lambda probe: probe.floor)


def _bands(point: Arrays, gradients: Results) -> list[dict[str, float]]:
    """The tensors, each with how much it moves the loss, in groups within a factor of 1,000."""
    weights = {
        key: 0.0
        if gradient is None
        else typical(point[tensor_of(key)]) * float(np.linalg.norm(gradient))
        for key, gradient in gradients.items()
    }
    bands: list[dict[str, float]] = []
    for key in sorted(weights, key=weights.__getitem__, reverse=True):
        if not bands or weights[key] < 1e-3 * max(bands[-1].values()):
            bands.append({})
        bands[-1][key] = weights[key]
    return bands


def _together(
    loss: Loss,
    point: Arrays,
    centre: tuple[float, float],
    gradients: Results,
    weights: Mapping[str, float],
    step: float,
    padding: Mapping[str, int],
) -> Probe | None:
    """One probe of several tensors at once. None unless it shows that each of them is right."""
    random, least, moves, slope = np.random.RandomState(1), min(weights.values()), {}, 0.0
    for key, gradient in gradients.items():
        name = tensor_of(key)
        # A tensor with a large gradient moves less, so that it doesn't drown the others.
        size = typical(point[name]) * (least / weights[key] if least else 1.0)
        moves[name] = np.asarray(size * random.standard_normal(point[name].shape))
        if name in padding:
            moves[name][padding[name]] = 0
        slope += 0.0 if gradient is None else float(np.sum(gradient * moves[name]))

    def along(at: Arrays) -> tuple[float, float]:
        return loss(point | {name: point[name] + at["t"] * move for name, move in moves.items()})

    origin, faint = {"t": np.zeros(())}, 0 < least < 1e-3 * centre[1]
    step *= (100 if faint else 1) / typical(origin["t"])
    probe = _probe(
        along, origin, centre, "t", np.asarray(slope), np.ones(1), step, FORMATS["float64"]
    )
    error = largest(probe.claimed - probe.measured)
    if error <= LIMIT * probe.floor and (LIMIT * probe.floor <= 1e-3 * least or probe.is_faint):
        return probe
    return None


def typical(value: np.ndarray) -> float:
    """A size for steps. A reset of -1e30 among ordinary numbers must not set it."""
    ordinary = value[np.abs(value) < 1e6]
    return min(max(float(np.sqrt(np.mean(ordinary**2))) if ordinary.size else 0.0, 0.01), 100.0)


def _probe(
    loss: Loss,
    point: Arrays,
    centre: tuple[float, float],
    name: str,
    gradient: np.ndarray | None,
    directions: np.ndarray,
    step: float,
    precision: Format,
) -> Probe:
    value = point[name]
    step *= typical(value)
    steps = np.array([step, step / _SHRINK])
    values = np.array(
        [
            [[loss(point | {name: value + sign * h * v})[0] for sign in (1, -1)] for h in steps]
            for v in directions
        ]
    )
    long, short = ((values[..., 0] - values[..., 1]) / (2 * steps)).T
    # The gap between the two one-sided slopes shrinks with the step, except at a kink.
    long_gap, short_gap = ((values.sum(axis=2) - 2 * centre[0]) / steps).T
    kink = largest(short_gap - long_gap / _SHRINK)
    claimed = np.array([0.0 if gradient is None else (gradient * v).sum() for v in directions])
    noise = 4 * precision.roundoff * centre[1] / steps[1]
    # A backward pass may hold float32 constants, which is no fault of its formulas.
    constants = FORMATS["float32"].roundoff * largest(claimed)
    floor = largest(long - short) + kink + noise + constants
    if largest(long - short) + kink > 0.1 * largest(short) > LIMIT * noise:
        floor += largest(claimed)  # so far from linear that the differences bound nothing
    return Probe(claimed, short, floor, noise)
