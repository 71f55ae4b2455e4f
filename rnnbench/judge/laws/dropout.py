"""A cell's dropout at a rate strictly between 0 and 1, which has no exact answer."""

from dataclasses import replace

import numpy as np

from rnnbench.cases.case import Case
from rnnbench.judge.answers import oracle
from rnnbench.judge.answers.oracle_fit import OracleFit, Problem
from rnnbench.judge.comparing.excuses import TF32
from rnnbench.judge.discrepancy import largest, or_zero
from rnnbench.judge.evidence import Broken, Held, Outcome
from rnnbench.judge.subjects.caller import FLOAT32, Caller
from rnnbench.judge.subjects.cases import oracle_arrays
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How

_SAMPLES = 16


@np.errstate(all="ignore")
def drops_as_torch_does(caller: Caller, inputs: Inputs, how: How) -> Outcome:
    """Compares the outputs under many masks with the oracle's under masks of its own."""
    case = inputs.case
    assert case
    runs = [caller.run(inputs, replace(how, backward=False, seed=seed)) for seed in range(_SAMPLES)]
    narrowest = caller.watched.narrowest
    precision = narrowest if narrowest.narrow else inputs.precision
    if runs[0].seen.tf32_allowed and precision == FLOAT32:
        precision = TF32
    arrays = oracle_arrays(inputs, case, {})
    plain = Problem(replace(case, dropout=0.0), arrays, inputs.precision, precision)
    fit, first = OracleFit(plain, runs[0].outputs), slice(case.directions)
    moved = largest(or_zero(fit.got["h_n"])[first] - fit.exact["h_n"][first])
    if moved > fit.limit * fit.tensors["h_n"].floor:
        reason = "In training, the first layer's state changes; dropout belongs between layers."
        return Broken("forward-mismatch", reason, tensor="h_n")
    return _misapplied(case, fit, [or_zero(run.outputs["output"]) for run in runs]) or Held(())


def _misapplied(case: Case, fit: OracleFit, got: list[np.ndarray]) -> Broken | None:
    random, exact, floor = (
        np.random.RandomState(0),
        fit.exact["output"],
        fit.tensors["output"].floor,
    )
    shape = (case.num_layers - 1, case.seq_len, case.batch, case.directions * case.output_size)

    def oracle_output(masks: np.ndarray) -> np.ndarray:
        return oracle.forward(case, fit.problem.arrays, dropout=[1.0, *masks]).outputs["output"]

    kept = (random.uniform(size=shape) >= case.dropout for _ in got)
    expected = [oracle_output(mask / (1 - case.dropout)) for mask in kept]
    moves = [[largest(value - exact) / floor for value in side] for side in (got, expected)]
    if max(moves[0]) < fit.limit / 2 and np.median(moves[1]) > 2 * fit.limit:
        reason = f"The output is the same as without dropout, though the rate is {case.dropout}."
        return Broken("skipped-dropout", reason, tensor="output")
    # How much of the lower layers' signal arrives, and how much noise comes with it.
    signal = exact - oracle_output(np.zeros(shape))
    energy = float((signal**2).sum())
    if largest(signal) < 4 * fit.limit * floor:
        return None
    ours, theirs = ((np.array(side) - exact).reshape(_SAMPLES, -1) for side in (got, expected))
    shares = [moved @ signal.ravel() / energy for moved in (ours, theirs)]
    noises = [np.sqrt((moved**2).sum(axis=1) / energy) for moved in (ours, theirs)]
    for a, b in (shares, noises):
        spread = np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / _SAMPLES)
        if signal.size >= 32 and abs(a.mean() - b.mean()) > 7 * spread + 0.05:
            reason = (
                f"Over {_SAMPLES} masks, the output does not vary as with a dropout of "
                f"{case.dropout}: check the rate, and the scaling by 1 / (1 − rate)."
            )
            return Broken("forward-mismatch", reason, tensor="output")
    return None
