"""Outputs such as tokens, of code whose values alone are compared."""

import numpy as np

from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.evidence import Broken
from rnnbench.judge.subjects.caller import Run
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How

# Rounding flips a choice between near ties: in a coarse format many, and else hardly any.
_OF_COARSE, _OF_FINE = 0.5, 0.02
_BY_LUCK = 2  # of them, however few there are


def differing_shares(judged: Judged, inputs: Inputs, how: How, own: Run) -> dict[str, float]:
    """For each that differs from the reference's at all."""
    if not (own.seen.whole and judged.reference and judged.run == judged.caller.recall):
        return {}
    theirs = judged.reference.solve(inputs, how).seen.whole
    shares = {
        name: float(np.mean(ours != theirs[name])) if ours.shape == theirs[name].shape else 1.0
        for name, ours in own.seen.whole.items()
        if name in theirs and (ours.size or theirs[name].size)
    }
    return {name: share for name, share in shares.items() if share}


def too_many(judged: Judged, own: Run, shares: dict[str, float]) -> Broken | None:
    approximates = judged.caller.coarse or judged.caller.budget is not None
    for name, share in shares.items():
        count = share * own.seen.whole[name].size
        if share > (_OF_COARSE if approximates else _OF_FINE) and count > _BY_LUCK:
            return Broken("forward-mismatch", f"{share:.0%} of the whole numbers in {name} differ.")
    return None
