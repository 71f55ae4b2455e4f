"""Results don't depend on the path: a layout, what is frozen, fresh memory, or torch's modes."""

from dataclasses import replace

from rnnbench.cases.gradient import tensor_of
from rnnbench.judge.answers.reference import OtherShapesError
from rnnbench.judge.comparing.compare import compare
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import differing, limit_for
from rnnbench.judge.evidence import Broken, Held, NotTried, Outcome, Unclear
from rnnbench.judge.subjects.caller import FLOAT32, Run
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.verdict import is_wrong, passes


def same_on_path(judged: Judged, inputs: Inputs, how: How, usual: How) -> Outcome:
    """`how` is `usual` on another path."""
    caller = judged.caller
    if caller.random:
        how, usual = (replace(way, dense_noise=True) for way in (how, usual))
    if _agree(caller.run(inputs, how), caller.recall(inputs, usual), inputs, how):
        return Held(())
    return _in_earnest(judged, inputs, how, usual)


def same_in_mode(
    judged: Judged, inputs: Inputs, how: How, usual: How, label: str, thorough: bool
) -> Outcome:
    """`how` is `usual` without a graph, or in the other of training and evaluation."""
    caller = judged.caller
    plain = caller.recall(inputs, usual)
    if how.path.other_mode and plain.seen.training:  # dropout has to switch itself off there
        how = replace(how, quiet=False)
    got = caller.run(inputs, how)
    if not _agree(got, plain, inputs, how):
        evaluating = got if plain.seen.training else plain
        if how.path.other_mode and evaluating.seen.drawn:
            if inputs.case:
                return Broken("mode-mismatch", "It is random in evaluation mode.", tensor="output")
            return NotTried(label, "it is random in evaluation mode")
        watching = (replace(way, backward=False, watched=True) for way in (how, usual))
        if any(caller.run(inputs, way).seen.noisy_layers for way in watching):
            how, usual = replace(how, quiet=True), replace(usual, quiet=True, backward=False)
            got, plain = caller.run(inputs, how), caller.recall(inputs, usual)
        if why := _by_design(got, plain, how):
            return NotTried(label, why)
    if _agree(got, plain, inputs, how):
        if not (thorough and caller.is_exact):
            return Held(())
        sides = how, replace(usual, backward=False)
        wide, exact = (caller.run(inputs, caller.widened(way)) for way in sides)
        if _agree(wide, exact, replace(inputs, precision=FLOAT32), how):
            return Held(())
    try:
        return _in_earnest(judged, inputs, how, replace(usual, backward=False))
    except OtherShapesError as error:
        return Broken("mode-mismatch", f"Even the shapes change with the mode: {error.shapes}.")


def as_flipped(judged: Judged, inputs: Inputs, usual: How) -> Outcome | None:
    """The other of training and evaluation, against the reference's. None if that can't tell."""
    reference = judged.reference
    if not reference:
        return None
    watched = judged.caller.watched
    if reference.caller.watched.training != watched.training:
        return None
    how = replace(usual, flipped=True, quiet=not watched.training)
    if reference.run(inputs, reference.caller.widened(replace(how, backward=False))).seen.drawn:
        return None
    if watched.training and watched.cudnn_allowed:  # which has no backward pass in evaluation
        outcome = compare(judged.anew(), inputs, replace(how, backward=False))
        if passes(outcome) and how.backward:
            path = replace(how.path, off=how.path.off | {"cudnn"})
            outcome = compare(judged.anew(), inputs, replace(how, path=path))
    else:
        outcome = compare(judged.anew(), inputs, how)
    if not isinstance(outcome, Broken) or passes(outcome):
        return outcome
    reason = f"In {'evaluation' if watched.training else 'training'} mode alone: {outcome.reason}"
    return replace(outcome, cause="mode-mismatch", reason=reason, details={}, basis="itself")


def _by_design(got: Run, plain: Run, how: How) -> str:
    if got.seen.drawn != plain.seen.drawn:
        return "it draws other noise there"
    if how.path.other_mode and (got.seen.statistics or plain.seen.statistics):
        return "it keeps statistics in training"
    if how.path.other_mode and got.outputs.keys() != plain.outputs.keys():
        return "it returns other things there"
    return ""


def _agree(got: Run, plain: Run, inputs: Inputs, how: How) -> bool:
    """To the last few digits. In 16 bits those could hide a fault, so there to the last bit."""
    precision = inputs.precision
    share = 0.0 if precision.narrow else limit_for(precision) * 2 * precision.roundoff
    expected = {n for n in plain.gradients if how.backward and tensor_of(n) not in how.path.frozen}
    if got.seen.mutated or got.results.keys() != {*plain.outputs, *expected}:
        return False
    return not differing(got.results, plain.results, share, borrowing=False)


def _in_earnest(judged: Judged, inputs: Inputs, how: How, usual: How) -> Outcome:
    """Against itself in float64 on the usual path, or where it has none, the exact answer."""
    against = (
        judged
        if not (judged.caller.is_exact or how.quiet or how.dense_noise)
        else Judged.of(judged.caller)
    )
    outcome = compare(against, inputs, how, thorough=True)
    if is_wrong(outcome) and not passes(compare(against, inputs, usual)):
        return Unclear("these numbers are beyond it on the usual path too")
    if isinstance(outcome, Broken):
        return replace(outcome, basis="itself" if against.is_alone else "answer")
    return Held(()) if isinstance(outcome, Held) else outcome
