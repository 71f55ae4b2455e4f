"""Experiments that serve any code. Each changes one thing in the call, and judges again."""

from dataclasses import replace

from rnnbench.checks import CALLS
from rnnbench.judge.causes.failure import Explanation, Failure
from rnnbench.judge.comparing.biases import missing_bias
from rnnbench.judge.discrepancy import differing, or_zero
from rnnbench.judge.evidence import Broken
from rnnbench.judge.laws.calls import equal_calls
from rnnbench.judge.subjects.inputs import LOSS

_MOST_BOUNDS = 4


def lost_bias(failure: Failure) -> Explanation | None:
    if not (fit := failure.broken.fit) or failure.broken.basis != "answer" or failure.how.derived:
        return None
    reason = missing_bias(failure.judged, failure.inputs, failure.how, fit, 0.05, in_parts=True)
    return Explanation(reason) if reason else None


def nondeterministic(failure: Failure) -> Explanation | None:
    if CALLS not in failure.laws or failure.how.derived:
        return None
    caller, inputs = failure.judged.caller, failure.inputs
    outcome = equal_calls(caller, inputs, failure.usual, failure.broken.in_float64)[0]
    if isinstance(outcome, Broken):
        return Explanation(outcome.reason)
    if not (fit := failure.broken.fit) or failure.how.path.calls == 1:
        return None
    first = caller.run(inputs, failure.how)
    share = fit.figures.limit * 2 * fit.precision.roundoff
    names = [name for run in first.repeats for name in differing(run.results, first.results, share)]
    reason = (
        f"Equal calls gave different {names[0]}, with the random state replayed." if names else ""
    )
    return Explanation(reason) if reason else None


def ignored_strides(failure: Failure) -> Explanation | None:
    if not failure.how.path.layouts or not failure.passes(
        failure.inputs, failure.on_path(layouts=())
    ):
        return None
    return Explanation(f"It is right with contiguous tensors. {failure.broken.reason}")


def mode_mismatch(failure: Failure) -> Explanation | None:
    path = failure.how.path
    if not (path.no_grad or path.other_mode):
        return None
    if not failure.passes(failure.inputs, failure.on_path(no_grad=False, other_mode=False)):
        return None
    when = "between training and evaluation mode" if path.other_mode else "under torch.no_grad()"
    return Explanation(f"{failure.broken.tensor} changes {when}.")


def ignored_cotangent(failure: Failure) -> Explanation | None:
    inputs, how, run = failure.inputs, failure.how, failure.judged.run
    names = set(run(inputs, how).outputs)
    if len(names) < 2 or LOSS in names or how.derived:
        return None

    def is_silent(name: str) -> bool:
        return not any(
            or_zero(g).any() for g in run(inputs.from_outputs([name]), how).gradients.values()
        )

    shapes = {name: or_zero(value).shape for name, value in run(inputs, how).outputs.items()}
    given = {name for name, cotangent in inputs.cotangents(shapes).items() if cotangent.any()}
    ignored = set(filter(is_silent, given))
    if (
        not ignored
        or all(map(is_silent, names))
        or not failure.passes(inputs.from_outputs(names - ignored), how)
    ):
        return None
    listed = ", ".join(sorted(ignored))
    return Explanation(f"The gradients are what they would be if {listed} had no cotangent.")


def clipped(failure: Failure) -> Explanation | None:
    """Whether it is right once one of its clamps is taken out."""
    bounds = failure.judged.run(failure.inputs, replace(failure.how, watched=True)).seen.clamps
    for bound in bounds[:_MOST_BOUNDS]:
        if failure.passes(failure.inputs, failure.on_path(unclamped=bound)):
            reason = f"It is right until a clamp at {bound:g} takes effect. {failure.broken.reason}"
            return Explanation(reason, {"bound": bound})
    return None
