"""The laws that hold only on request: second derivatives, forward mode and vmap."""

from dataclasses import replace

import numpy as np

from rnnbench.cases.formats import FORMATS
from rnnbench.cases.gradient import Gradient
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import not_finite, or_zero
from rnnbench.judge.evidence import Broken, Held, Outcome
from rnnbench.judge.subjects.caller import FLOAT32, Caller, cotangents_for
from rnnbench.judge.subjects.inputs import Inputs, drawn_cotangents
from rnnbench.judge.subjects.protocol import How, Path


def forward_mode(judged: Judged, inputs: Inputs, how: How) -> Outcome:
    """For any tangent t and cotangent c, c·(Jt) by forward mode is (Jᵀc)·t by the backward pass."""
    caller, how = judged.caller, replace(how, path=Path())
    if inputs.precision.narrow or caller.watched.narrowest.narrow:
        runs = [(how, 0.25)]
    elif inputs.precision == FLOAT32 and caller.watched.tf32_allowed:
        runs = [(how, 32 * FORMATS["tf32"].roundoff)]
    else:
        runs = [(how, 512 * inputs.precision.roundoff)]
    if caller.is_exact:
        runs.append((caller.widened(how, careful=True), 32 * FLOAT32.roundoff))
    for way, share in runs:
        if broken := _disagreement(caller, inputs, way, share):
            return broken
    return Held(())


def _disagreement(caller: Caller, inputs: Inputs, how: How, share: float) -> Broken | None:
    forward = caller.run(inputs, replace(how, derived="tangents", backward=False))
    if broken := not_finite(forward.outputs):
        return Broken("non-finite", f"NaN or infinity in the tangent of {broken[0]}.")
    tangents = drawn_cotangents({name: inputs.arrays[name].shape for name in forward.seen.tangents})
    for name, drawn in cotangents_for(inputs, forward.outputs).items():
        tangent = or_zero(forward.outputs[name])
        # With drawn signs, a wrong factor can cancel in the sum. With the tangent's own it adds up.
        for cotangent, order in ((drawn, 2), (np.copysign(drawn, tangent), 1)):
            gradients = caller.run(_from_output(inputs, name, cotangent), how).gradients
            ahead = np.ravel(cotangent * tangent)
            back = [or_zero(gradients.get(Gradient(n))) * t for n, t in tangents.items()]
            size = float(np.linalg.norm(ahead, order) + sum(map(np.linalg.norm, back)))
            if (gap := abs(float(ahead.sum() - sum(map(np.sum, back))))) > share * size:
                reason = (
                    f"The tangent of {name} is not what the backward pass implies: they are "
                    f"{gap / size:.2g} of their size apart."
                )
                return Broken("backward-mismatch", reason, tensor=name)
    return None


def _from_output(inputs: Inputs, name: str, cotangent: np.ndarray) -> Inputs:
    alone = inputs.from_outputs([name]).cotangents
    return replace(inputs, cotangents=lambda shapes: {**alone(shapes), name: cotangent})
