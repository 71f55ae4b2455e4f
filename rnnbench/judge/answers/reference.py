"""Any code in float64 as the exact answer. Its floor is how far rounding moves it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from rnnbench.cases.formats import Format
from rnnbench.cases.gradient import is_gradient, tensor_of
from rnnbench.cases.series import HUGE
from rnnbench.errors import UsageError
from rnnbench.judge.answers.answer import DRAWS_BEFORE_ACCUSING
from rnnbench.judge.discrepancy import (
    LOST,
    TELLING,
    USELESS,
    Discrepancy,
    Figures,
    Fit,
    Results,
    beyond,
    finite,
    is_blurred,
    largest,
    limit_for,
    mask_of,
    not_finite,
    or_zero,
    scales_of,
)
from rnnbench.judge.evidence import UnclearError
from rnnbench.judge.subjects.caller import FLOAT64, Caller, Run, Way
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How, Path, WrongShapeError

_COSTLY = 20_000  # elements in the arguments


class OtherShapesError(WrongShapeError):
    def __init__(self, ours: Mapping[str, object], theirs: Mapping[str, object]) -> None:
        names = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
        self.shapes = ", ".join(f"{n} {ours.get(n)} against {theirs.get(n)}" for n in names)
        super().__init__(
            f"it and the reference return other shapes: {self.shapes}; "
            "return the same tensors, in the same order, nest and layout, from both"
        )


@dataclass(frozen=True)
class Reference:
    caller: Caller
    run: Way
    separate: bool = False  # it is other code than that under test, and is not to blame for it
    alone: bool = False  # it stands in for a reference, so a few more roundings are usual
    hasty: bool = False  # its floors are not stored, so a hopeless error needs no more of them
    # Each result's floor over its size, by format, from earlier inputs. It saves finding it anew.
    shares: dict[tuple[str, str], float] = field(default_factory=dict)
    drawn_at: dict[str, int] = field(default_factory=dict)  # the largest inputs that they are from

    def anew(self) -> "Reference":
        return replace(self, shares={}, drawn_at={})

    @property
    def casts(self) -> Format:
        return self.caller.wide.casts

    @property
    def constants(self) -> Format | None:
        return self.caller.wide.constants if self.separate else None

    def solve(self, inputs: Inputs, how: How, careful: bool = False) -> "Solved":
        plain = replace(how, path=Path(slope=how.exact_slope), exact_slope=None, watched=False)
        with self.blamed():
            run = self.run(inputs, plain := self.caller.widened(plain, careful))
        if self.separate and (broken := [n for n, v in run.results.items() if _has_nan(v)]):
            raise UnclearError(f"The reference has NaN in {', '.join(broken)}.")
        return Solved(self, inputs, plain, run, how.path.frozen)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.separate or isinstance(error, UsageError):
                raise
            reason = "The reference has to take the same inputs, in plain torch or JAX, in float64."
            raise UnclearError(reason) from error


def _has_nan(values: np.ndarray | None) -> bool:
    return bool(np.isnan(or_zero(values)).any())


class Solved:
    def __init__(
        self, reference: Reference, inputs: Inputs, how: How, run: Run, frozen: frozenset[str]
    ) -> None:
        self._reference, self._inputs, self._how, self._run = reference, inputs, how, run
        masks = {name: mask_of(or_zero(value)) for name, value in run.outputs.items()}
        self._masks = {name: mask for name, mask in masks.items() if mask is not None}
        self._frozen, self._exact, self.seen = frozen, self._unmasked(run.results), run.seen
        self._size = sum(array.size for array in inputs.arguments.values())
        self._scales = scales_of(self._exact, 1e-9)
        self._floors: dict[Format, dict[str, float]] = {}
        self._draws: dict[Format, int] = {}

    def aligned(self, run: Run) -> Results:
        ours, theirs = (
            {n: or_zero(v).shape for n, v in r.outputs.items()} for r in (run, self._run)
        )
        if ours != theirs:
            raise OtherShapesError(ours, theirs)
        wanted = (name for name in self._run.gradients if tensor_of(name) not in self._frozen)
        return self._unmasked({name: run.results.get(name) for name in (*theirs, *wanted)})

    @np.errstate(all="ignore")
    def _unmasked(self, results: Results) -> Results:
        """Under the exact answer's masks stands the relative error, at the other values' size.

        So a mask drowns nothing, and is itself held to as many digits as they are.
        """
        found = dict(results)
        for name, mask in self._masks.items():
            got_output, exact = or_zero(results[name]), or_zero(self._run.outputs[name])
            size = np.linalg.norm(finite(exact[~mask])) / np.sqrt(exact.size)
            gap = np.where(np.isinf(exact), HUGE, size * (got_output / exact - 1)).clip(-HUGE, HUGE)
            found[name] = np.where(mask, np.where(got_output == exact, 0.0, gap), got_output)
        return found

    def with_slope(self, slope: float) -> tuple[Results, int]:
        run = self._reference.run(self._inputs, replace(self._how, path=Path(slope=slope)))
        return self._unmasked(run.results), run.seen.relu_zeros

    @np.errstate(all="ignore")
    def fit(
        self,
        got: Results,
        precision: Format,
        draws: int = DRAWS_BEFORE_ACCUSING,
        same: bool = False,
    ) -> Fit:
        """A floor starts at the last rounding, and is found in earnest only where that won't do."""
        floors, limit = self._floors_in(precision), limit_for(precision)
        while (
            beyond(tensors := self._against(got, floors), limit) and self._draws[precision] < draws
        ):
            if self._is_hopeless(tensors, precision):
                break
            self.draw(precision)
        off, lost = beyond(tensors, limit), self._lost(precision)
        broken = [n for n in off if got[n] is None or n in not_finite({n: got[n]})]
        sure = [name for name in off if name not in lost or name in broken]
        doubt = "" if sure else self._doubt(tensors, [] if same else off, precision, same)
        return Fit(got, self._exact, Figures(tensors, limit), precision, sure, doubt)

    def _is_hopeless(self, tensors: Mapping[str, Discrepancy], precision: Format) -> bool:
        """Whether the error is far beyond floors that were drawn at this size or a larger one."""
        reference = self._reference
        costly = self._size > _COSTLY  # only then is a draw worth saving on other numbers' word
        drawn = (
            reference.drawn_at.get(precision.name, 0) >= self._size
            if costly
            else self._draws[precision]
        )
        if not (reference.hasty and drawn):
            return False
        off = beyond(tensors, 100 * limit_for(precision))
        return any((precision.name, name) in reference.shares for name in off)

    def _floors_in(self, precision: Format) -> dict[str, float]:
        if precision not in self._floors:
            unit, shares = precision.roundoff, self._reference.shares
            least = 16 * unit if self._reference.alone and not precision.narrow else 0.0
            self._draws[precision] = 0
            self._floors[precision] = {
                name: max(
                    scale * max(2 * unit, shares.get((precision.name, name), 0))
                    + precision.smallest,
                    scale * least,
                )
                for name, scale in self._scales.items()
            }
        return self._floors[precision]

    def _against(self, got: Results, floors: Mapping[str, float]) -> dict[str, Discrepancy]:
        tensors = {}
        for name, result in got.items():
            exact = self._exact[name]
            exact = np.zeros(or_zero(result).shape) if exact is None else exact
            if result is not None and not np.isfinite(exact).all():  # such as the logarithm of 0
                exact, result = (
                    finite(exact),
                    np.where(np.isinf(exact) & (result == exact), 0.0, result),
                )
            tensors[name] = Discrepancy.between(result, exact, floors[name])
        return tensors

    def draw(self, precision: Format) -> None:
        """Raises the floors to what one more draw of noise does."""
        floors, how = self._floors_in(precision), self._how
        seed = self._draws[precision] = self._draws[precision] + 1
        if how.wide == FLOAT64:
            how = replace(how, rounding=(precision, seed), widened="both")
        nudged = self._inputs.nudged(precision.gain * precision.roundoff, seed)
        with suppress(RuntimeError, AssertionError, ValueError):  # the noise broke a check in it
            for name, moved in self._unmasked(self._reference.run(nudged, how).results).items():
                if moved is not None and (exact := self._exact.get(name)) is not None:
                    gaps = finite(moved - exact)
                    change = largest(gaps[abs(gaps) < HUGE])  # noise may undo an infinite mask
                    floors[name] = max(floors[name], change / precision.gain)
        drawn_at = self._reference.drawn_at
        drawn_at[precision.name] = max(self._size, drawn_at.get(precision.name, 0))
        for name, floor in floors.items():
            if floor < max(100 * precision.roundoff, 1e-4) * self._scales[name]:
                self._reference.shares[precision.name, name] = floor / self._scales[name]

    def _lost(self, precision: Format) -> list[str]:
        """The tensors that rounding moves so far that their floor is no bound any more."""
        floors = self._floors[precision]
        lost = [n for n in floors if floors[n] > LOST * self._scales[n] + precision.smallest]
        return lost if all(map(is_gradient, lost)) else list(floors)  # all goes with the trajectory

    def _doubt(
        self, tensors: Mapping[str, Discrepancy], off: list[str], precision: Format, same: bool
    ) -> str:
        sizes = sizes_of(self._exact)

        def is_vague(name: str) -> bool:
            if same:
                return tensors[name].error > USELESS * sizes[name] > 0
            return is_blurred(tensors[name], sizes[name], precision)

        telling = [name for name in tensors if or_zero(self._exact[name]).size >= TELLING]
        if not (vague := [*off, *filter(is_vague, telling or tensors)]):
            return ""
        return (
            f"Rounding in {precision.name} alone moves {', '.join(vague[:4])} so far that a fault "
            "would pass unseen. Use a shorter sequence, other inputs or a wider dtype."
        )


def sizes_of(results: Results) -> dict[str, float]:
    """Against which to say how much is lost: a tensor that all but cancels is no great loss."""
    return scales_of(results, 1e-3)
