"""The rounding floor of any code: how far its float64 results move when each operation rounds."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import Format
from rnnbench.judge.discrepancy import Discrepancy, Results, beyond, largest, limit_for
from rnnbench.judge.running.modes import Rounding
from rnnbench.judge.running.nests import Inputs
from rnnbench.judge.running.program import How
from rnnbench.judge.running.session import Run
from rnnbench.judge.running.traits import Surveyed

_DRAWS_BEFORE_ACCUSING = 3


def _finite(values: np.ndarray | None) -> np.ndarray:
    return np.zeros(()) if values is None else np.where(np.isfinite(values), values, 0.0)


def scales_of(results: Results, least: float) -> dict[str, float]:
    """A tensor that cancels, as a bias's gradient before a normalisation does, or that has died
    away, has no scale of its own. Below `least` times its largest kin, it borrows that one's.
    """
    own = {name: largest(_finite(value)) for name, value in results.items()}
    most = max(own.values(), default=0.0)
    return {name: most if size < least * most else size for name, size in own.items()}


class Floor:
    """It starts at the last rounding alone, and is found in earnest only where that won't do."""

    def __init__(self, known: Surveyed, inputs: Inputs, how: How, exact: Run, precision: Format):
        self.known, self.inputs, self.how = known, inputs, how
        self.exact, self.precision, self.limit = exact.results, precision, limit_for(precision)
        self.scales = scales_of(exact.outputs, 1e-9) | scales_of(exact.gradients, 1e-9)
        # Against which to say how much is lost: a tensor that all but cancels is no great loss.
        self.sizes = scales_of(exact.outputs, 1e-3) | scales_of(exact.gradients, 1e-3)
        self.floors = {
            name: scale * max(2 * precision.roundoff, known.floors.get((precision.name, name), 0))
            + precision.smallest
            for name, scale in self.scales.items()
        }
        self._draws = 0

    def raise_to(self, share: float) -> None:
        self.floors = {n: max(floor, share * self.scales[n]) for n, floor in self.floors.items()}

    def measure(self, got: Results, draws: int = _DRAWS_BEFORE_ACCUSING) -> dict[str, Discrepancy]:
        while beyond(tensors := self._against(got), self.limit) and self._draws < draws:
            self._draw()
        return tensors

    def _against(self, got: Results) -> dict[str, Discrepancy]:
        tensors = {}
        for name in (name for name in self.exact if name in got):
            exact, own = self.exact[name], got[name]
            exact = np.zeros(() if own is None else own.shape) if exact is None else exact
            if own is not None and not np.isfinite(exact).all():  # such as the logarithm of 0
                exact, own = _finite(exact), np.where(own == exact, 0.0, own)
            tensors[name] = Discrepancy.between(own, exact, self.floors[name])
        return tensors

    def _draw(self) -> None:
        self._draws += 1
        mode, program = Rounding(self.precision, self._draws), self.known.program
        seen = self.known.widest == torch.float64
        nudged = _nudged(
            program.point(self.inputs), mode.gain * self.precision.roundoff, self._draws
        )
        how = replace(self.how, dtype=self.known.widest, mode=mode if seen else None, values=nudged)
        with suppress(RuntimeError, AssertionError, ValueError):  # the noise broke a check in it
            for name, moved in program.run(self.inputs, how).results.items():
                if name in self.floors and moved is not None and self.exact[name] is not None:
                    move = largest(_finite(moved - self.exact[name])) / mode.gain
                    self.floors[name] = max(self.floors[name], move)
        for name, floor in self.floors.items():
            if floor < 100 * self.precision.roundoff * self.scales[name] or (
                floor < 1e-4 * self.scales[name]
            ):
                self.known.floors[self.precision.name, name] = floor / self.scales[name]

    @property
    def lost(self) -> list[str]:
        """The tensors that rounding moves so far that their floor is no bound any more."""
        smallest = self.precision.smallest
        return [n for n, floor in self.floors.items() if floor > 0.1 * self.scales[n] + smallest]


def noise_of(known: Surveyed, floor: Floor, own: Run, draw: int) -> dict[str, float]:
    """How far the error of `known` changes on nearby inputs. Rounding does; a fault stays.

    This needs no view of the arithmetic, so it serves for a kernel.
    """
    # A small term is rounded anew only once it moves by a last digit of the sum that it joins.
    unit = max(2.0 ** (2 * draw - 12), floor.precision.roundoff)
    how = replace(floor.how, values=_nudged(known.program.point(floor.inputs), unit, draw))
    near = known.program.run(floor.inputs, how).results
    exact = floor.known.run_wide(floor.inputs, how).results

    def error(got: Results, right: Results, name: str) -> np.ndarray:
        return _finite(got.get(name)) - _finite(right.get(name))

    return {
        name: largest(error(near, exact, name) - error(own.results, floor.exact, name))
        for name in floor.exact
    }


def _nudged(point: Arrays, unit: float, seed: int) -> Arrays:
    """Whole numbers stay: they are masks, lengths or resets."""
    random = np.random.RandomState(seed)
    return {
        name: np.where(a == np.rint(a), a, a * (1 + 2 * unit * random.uniform(-1, 1, a.shape)))
        for name, a in point.items()
    }
