"""Compares a result with the oracle, under a hypothesis, within the rounding floor."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Case
from rnnbench.cases.formats import Format
from rnnbench.cases.gradient import is_gradient
from rnnbench.judge.answers import oracle
from rnnbench.judge.answers.arithmetic import NarrowSums, Noisy
from rnnbench.judge.answers.kinks import Kinks, find_kinks, settle
from rnnbench.judge.discrepancy import (
    LOST,
    TELLING,
    Discrepancy,
    Results,
    beyond,
    is_blurred,
    largest,
    limit_for,
)

_USUAL_DRAWS = 3  # at the most
_DRAWS_BEFORE_ACCUSING = 5
# Up to here, a 16-bit sum over time loses too little to be told from other rounding.
LONGEST_EXCUSED_SUM = 128
_SUMMED_NARROW = ("float16", "bfloat16")


@dataclass(frozen=True)
class Problem:
    """A case's numbers, and one account of how they were computed."""

    case: Case
    arrays: Arrays
    dtype: Format  # of the numbers
    precision: Format  # of the arithmetic
    slope_at_zero: float = 0.0
    cut: oracle.Cut | None = None
    narrow_sums: bool = False
    slip: oracle.Slip = oracle.NO_SLIP

    @cached_property
    def trace(self) -> oracle.Trace:
        return oracle.forward(self.case, self.arrays, slip=self.slip)

    def supposing(self, **changes: object) -> "Problem":
        other = replace(self, **changes)  # type: ignore[arg-type]
        if not changes.keys() & {"case", "arrays", "slip"}:
            other.__dict__["trace"] = self.trace
        return other


class OracleFit:
    """The discrepancy of each tensor in `got`, which may hold only the outputs."""

    def __init__(self, problem: Problem, got: Results) -> None:
        self.problem, self.got = problem, got
        self.limit = limit_for(problem.precision)
        self.kinks: Kinks | None = None
        self.unsettled = False  # the side that some ReLU inputs took could explain what is off
        self.with_gradients = len(got) > len(problem.case.output_names)
        self._moves = dict.fromkeys(got, 0.0)
        self._draws = 0
        self._add_draws(
            1 if problem.case.batch * problem.case.output_size >= TELLING else _USUAL_DRAWS
        )
        if beyond(self.tensors, self.limit / 2):
            self._add_draws(_DRAWS_BEFORE_ACCUSING)
        if self.kinks is not None and self.kinks.undecided.any() and self.only_gradients_off:
            self._settle_kinks(self.kinks)

    def _add_draws(self, total: int) -> None:
        problem, case = self.problem, self.problem.case
        for seed in range(self._draws, total):
            excused = (
                seed > 0
                and problem.precision.name in _SUMMED_NARROW
                and case.seq_len <= LONGEST_EXCUSED_SUM
            )
            r = (NarrowSums if problem.narrow_sums or excused else Noisy)(problem.precision, seed)
            arrays = problem.arrays
            if problem.precision != problem.dtype:  # the weights themselves get rounded
                arrays = {name: r(array) for name, array in arrays.items()}
            elif seed >= _USUAL_DRAWS:  # a bias is rounded with its product, and two may cancel
                arrays = {n: r(a) if n.startswith("bias") else a for n, a in arrays.items()}
            noisy = oracle.forward(case, arrays, r, slip=problem.slip)
            if seed == 0:
                if case.equations.has_kink:
                    self.kinks = find_kinks(
                        case, problem.trace, noisy, r.gain, self.got, problem.slope_at_zero
                    )
                self.exact = self.solve()
            moved = noisy.outputs | self._gradients(problem, arrays, noisy, r)
            for name in self.got:
                move = largest(moved[name] - self.exact[name]) / r.gain
                self._moves[name] = max(self._moves[name], move)
        self._draws = total
        self._compare()

    def _gradients(
        self, problem: Problem, arrays: Arrays, trace: oracle.Trace, r: oracle.Exact
    ) -> Arrays:
        if not self.with_gradients:
            return {}
        slopes = []
        if self.kinks is not None:
            slopes = list(np.where(self.kinks.at_zero, problem.slope_at_zero, self.kinks.slopes))
        return oracle.backward(problem.case, arrays, trace, r, slopes=slopes, cut=problem.cut)

    def solve(
        self, problem: Problem | None = None, arithmetic: oracle.Exact = oracle.EXACT
    ) -> Arrays:
        """The answer to this or a related problem, with the slopes found so far."""
        problem = problem or self.problem
        trace = problem.trace
        if arithmetic is not oracle.EXACT:
            trace = oracle.forward(problem.case, problem.arrays, arithmetic)
        return trace.outputs | self._gradients(problem, problem.arrays, trace, arithmetic)

    def _compare(self) -> None:
        precision = self.problem.precision
        self.scales = {name: largest(self.exact[name]) for name in self.got}
        self.tensors = {}
        for name, got in self.got.items():
            # A tensor that is exactly zero is seen at the scale of the output.
            last_rounding = precision.roundoff * (self.scales[name] or self.scales["output"])
            floor = max(self._moves[name], last_rounding, 4 * precision.smallest)
            self.tensors[name] = Discrepancy.between(got, self.exact[name], floor)

    def _settle_kinks(self, kinks: Kinks) -> None:
        def gradients() -> Arrays:
            return self._gradients(
                self.problem, self.problem.arrays, self.problem.trace, oracle.EXACT
            )

        complete = settle(self.problem.case, kinks, self.got, gradients)
        self.exact = self.solve()
        self._compare()
        if not self.off or (complete and not self.problem.precision.narrow):
            return
        chosen = kinks.slopes
        kinks.slopes = np.where(kinks.undecided, 1 - chosen, chosen)
        flipped, kinks.slopes = gradients(), chosen
        self.unsettled = all(
            self.tensors[name].error < 1.5 * largest(flipped[name] - self.exact[name])
            for name in self.off
        )

    @property
    def off(self) -> list[str]:
        return beyond(self.tensors, self.limit)

    @property
    def only_gradients_off(self) -> bool:
        return bool(self.off) and all(is_gradient(name) for name in self.off)

    @property
    def drift(self) -> float:
        return max(tensor.drift for tensor in self.tensors.values())

    @property
    def overflows(self) -> bool:
        """Whether the exact values leave no room in the format for what lies between them."""
        return max(self.scales.values()) > self.problem.precision.largest / 16

    @property
    def chaotic(self) -> list[str]:
        """The tensors that rounding moves so far that their floor is no bound any more."""
        lost = [
            name for name in self._telling() if self.tensors[name].floor > LOST * self._scale(name)
        ]
        if any(not is_gradient(name) for name in lost):
            return list(self.tensors)  # with the trajectory, everything is lost
        return [name for name in self.tensors if is_gradient(name)] if lost else []

    @property
    def blurred(self) -> list[str]:
        precision = self.problem.precision
        return [
            n for n in self._telling() if is_blurred(self.tensors[n], self._scale(n), precision)
        ]

    def _scale(self, name: str) -> float:
        """A final state that has died away is seen at the scale of the whole output."""
        return max(self.scales[name], self.scales["output"] * (not is_gradient(name)))

    def _telling(self) -> list[str]:
        """The tensors whose size means something, unlike that of a few sums that cancel."""
        names = [name for name in self.tensors if self._scale(name) > 0]
        many = [name for name in names if np.count_nonzero(self.exact[name]) >= TELLING]
        return many if any(is_gradient(name) for name in many) else names
