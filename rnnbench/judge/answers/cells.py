"""The oracle as the exact answer to a `Case`."""

from dataclasses import dataclass, field

import numpy as np

from rnnbench.cases.formats import Format
from rnnbench.cases.gradient import tensor_of
from rnnbench.judge.answers.answer import DRAWS_BEFORE_ACCUSING
from rnnbench.judge.answers.locate import along_time
from rnnbench.judge.answers.oracle_fit import LONGEST_EXCUSED_SUM, OracleFit, Problem
from rnnbench.judge.discrepancy import Figures, Fit, Results, largest
from rnnbench.judge.subjects.caller import FLOAT64, Run
from rnnbench.judge.subjects.cases import oracle_arrays
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How

_WAYS_OUT = "Use a shorter sequence, a smaller weight_scale or a wider dtype."


@dataclass(frozen=True)
class Oracle:
    casts: Format = FLOAT64
    constants: Format = FLOAT64
    _latest: dict[tuple[Inputs, float], "SolvedCase"] = field(default_factory=dict)

    def solve(self, inputs: Inputs, how: How, careful: bool = False) -> "SolvedCase":
        case = inputs.case
        assert case
        slope = how.exact_slope or 0.0
        key = inputs, slope
        if key not in self._latest:
            arrays = oracle_arrays(inputs, case, inputs.cotangents(case.output_shapes()))
            self._latest.clear()
            self._latest[key] = SolvedCase(
                Problem(case, arrays, inputs.precision, inputs.precision, slope)
            )
        return self._latest[key]


class SolvedCase:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._latest: OracleFit | None = None

    def aligned(self, run: Run) -> Results:
        results = run.results
        return {n: results[n] for n in self._problem.case.result_shapes() if n in results}

    @np.errstate(all="ignore")
    def in_detail(self, got: Results, precision: Format) -> OracleFit:
        latest = self._latest
        if latest is None or latest.got is not got or latest.problem.precision != precision:
            latest = self._latest = OracleFit(self._problem.supposing(precision=precision), got)
        return latest

    def with_slope(self, slope: float) -> tuple[Results, int]:
        fit = self._latest
        assert fit
        if fit.kinks is None:
            return fit.exact, 0
        return fit.solve(fit.problem.supposing(slope_at_zero=slope)), int(fit.kinks.at_zero.sum())

    @np.errstate(all="ignore")
    def fit(
        self,
        got: Results,
        precision: Format,
        draws: int = DRAWS_BEFORE_ACCUSING,
        same: bool = False,
    ) -> Fit:
        fit, case = self.in_detail(got, precision), self._problem.case
        doubt = "" if any(got[name] is None for name in fit.off) else _doubt(fit)
        figures = Figures(fit.tensors, fit.limit, {"along_time": along_time(fit)})
        in_sums = set(map(tensor_of, fit.off)) <= case.weight_shapes().keys()
        return Fit(
            got,
            fit.exact,
            figures,
            precision,
            [] if doubt else fit.off,
            doubt,
            final=True,
            in_long_sums=in_sums and precision.narrow and case.seq_len > LONGEST_EXCUSED_SUM,
        )


def _doubt(fit: OracleFit) -> str:
    """Why this case can't tell right from wrong, if it can't."""
    precision = fit.problem.precision.name
    if fit.overflows:
        return f"The exact values come too near to what {precision} can hold. {_WAYS_OUT}"
    if set(fit.off) - set(fit.chaotic):
        return (
            "Many ReLU inputs are within rounding of 0, and the side that they took could explain "
            "the difference. Use a wider dtype, one layer or a smaller case."
            if fit.unsettled
            else ""
        )
    if names := fit.chaotic or fit.blurred:
        return (
            f"Rounding in {precision} alone moves {', '.join(names[:4])} so far that a fault would "
            f"pass unseen: the recurrence amplifies it. {_WAYS_OUT}"
        )
    if not fit.off and _recurrence_unseen(fit):
        return (
            f"The recurrent weights are so small that in {precision} no gradient through them "
            "shows, so a cut one would pass unseen. Use a larger weight_scale or a wider dtype."
        )
    return ""


def _recurrence_unseen(fit: OracleFit) -> bool:
    problem, case = fit.problem, fit.problem.case
    recurrent = [name for name in case.weight_shapes() if "weight_hh" in name]
    visible = 4 * fit.limit * problem.precision.roundoff
    if not fit.with_gradients or max(largest(problem.arrays[name]) for name in recurrent) > visible:
        return False
    cut = problem.supposing(arrays=problem.arrays | {n: 0 * problem.arrays[n] for n in recurrent})
    cut.__dict__["trace"] = problem.trace  # the same forward pass
    without = fit.solve(cut)
    # The initial state's gradient shows only the way into the first step.
    names = fit.tensors.keys() - {"grad_h0"}
    changes = (largest(without[n] - fit.exact[n]) / fit.tensors[n].floor for n in names)
    return case.seq_len > 1 and max(changes) < 2 * fit.limit
