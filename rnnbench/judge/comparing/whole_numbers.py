"""Outputs such as tokens, of code whose values alone are compared."""

import numpy as np

from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.evidence import Broken
from rnnbench.judge.subjects.caller import Run
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How

# Rounding flips a choice between near ties: in a coarse format many, and else hardly any.
_OF_COARSE, _OF_FINE = 0.5, 0.02
_FEW = 2  # so many may be any share of a small output, and pass where they are seen to be near ties
_DRAWS, _WIDER = 12, 8.0  # of noise, and how many times the code's own error it is


def differing_shares(judged: Judged, inputs: Inputs, how: How, got: Run) -> dict[str, float]:
    """For each that differs from the reference's at all."""
    if not (got.seen.whole and judged.reference and judged.run == judged.caller.recall):
        return {}
    theirs = judged.reference.solve(inputs, how).seen.whole
    shares = {
        name: float(np.mean(ours != theirs[name])) if ours.shape == theirs[name].shape else 1.0
        for name, ours in got.seen.whole.items()
        if name in theirs and (ours.size or theirs[name].size)
    }
    return {name: share for name, share in shares.items() if share}


def too_many(
    judged: Judged, inputs: Inputs, how: How, got: Run, shares: dict[str, float], error: float
) -> Broken | None:
    """`error` is the relative one of its other outputs."""
    approximates = judged.caller.coarse or judged.caller.budget is not None
    for name, share in shares.items():
        if share <= (_OF_COARSE if approximates else _OF_FINE):
            continue
        ours = got.seen.whole[name]
        if share * ours.size > _FEW or not _are_near_ties(judged, inputs, how, name, ours, error):
            return Broken("forward-mismatch", f"{share:.0%} of the whole numbers in {name} differ.")
    return None


def _are_near_ties(
    judged: Judged, inputs: Inputs, how: How, name: str, ours: np.ndarray, error: float
) -> bool:
    """Whether noise makes the reference itself choose otherwise, wherever the two differ."""
    assert judged.reference
    theirs = judged.reference.solve(inputs, how).seen.whole[name]
    if ours.shape != theirs.shape:
        return False
    firm, unit = ours != theirs, _WIDER * max(error, inputs.precision.roundoff)
    for seed in range(_DRAWS):
        moved = judged.reference.solve(inputs.nudged(min(unit, 0.25), seed), how).seen.whole[name]
        if moved.shape == theirs.shape and not (firm := firm & (moved == theirs)).any():
            return True
    return False
