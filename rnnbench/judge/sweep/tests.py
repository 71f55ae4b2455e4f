"""What a trial does with its inputs: each function here hands it to a comparison or to a law."""

from dataclasses import replace

from rnnbench import checks
from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.comparing.compare import compare, same_function
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import not_finite
from rnnbench.judge.evidence import Broken, Held, NotTried, Outcome, Raised
from rnnbench.judge.laws import calls, derivatives, dropout, paths, sequences, steps
from rnnbench.judge.laws.differences import by_differences
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.subjects.torch.failures import outcome_of
from rnnbench.judge.sweep.sweep import Sweep, Trial
from rnnbench.judge.verdict import passes
from rnnbench.verdicts import Cause

_OTHER_NOISE = "it draws other noise in each dtype, so with that noise it is judged in float64"


def exactly(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    thorough = sweep.thorough and trial.how.path.calls > 1
    judged = sweep.judged_in(trial.size.regime)
    return _exactly(
        sweep, judged, inputs, trial.how, sweep.differences, thorough, sweep.noise_differs
    )


def _exactly(
    sweep: Sweep,
    judged: Judged,
    inputs: Inputs,
    how: How,
    differences: bool,
    thorough: bool,
    noise_differs: bool = False,
) -> list[Outcome]:
    if noise_differs:
        outcome, gaps = same_function(judged, inputs, how), [NotTried("rounding", _OTHER_NOISE)]
    else:
        outcome, gaps = compare(judged, inputs, how, thorough), []
    if isinstance(outcome, (Held, Broken)):
        values = () if judged.is_alone else (checks.VALUES,)
        outcome = replace(outcome, checked=(*values, checks.GRADIENTS) if how.backward else values)
    ends_here = isinstance(outcome, Broken) and outcome.cause in ("mutated-input", "non-finite")
    if ends_here or not (differences and how.backward) or checks.DIFFERENCES in sweep.scope.skip:
        return [outcome, *gaps]
    return [outcome, *by_differences(judged.caller, inputs, how), *gaps]


def in_brief(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    """Whether it is the same function, and stays finite in its own dtype."""
    if sweep.judged.is_alone:  # then float64 has nothing to be held against but its own dtype
        return [compare(sweep.judged, inputs, trial.how)]
    outcome = same_function(sweep.judged, inputs, trial.how)
    if passes(outcome) and not_finite(sweep.judged.run(inputs, trial.how).outputs):
        return [compare(sweep.judged, inputs, trial.how)]
    return [outcome]


def as_usual(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    path = replace(sweep.how.path, off=trial.how.path.off, no_grad=trial.how.path.no_grad)
    return [paths.same_on_path(sweep.judged, inputs, trial.how, replace(trial.how, path=path))]


def in_any_mode(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    if trial.how.path.other_mode and (outcome := paths.as_flipped(sweep.judged, inputs, sweep.how)):
        return [outcome]
    label = f"{trial.kind}: {trial.label}"
    return [paths.same_in_mode(sweep.judged, inputs, trial.how, sweep.how, label, sweep.thorough)]


def in_any_order(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    return calls.equal_calls(sweep.judged.caller, inputs, trial.how, sweep.thorough)


def by_law(law: Cause, sweep: Sweep, trial: Trial, _: Inputs) -> list[Outcome]:
    assert sweep.parts
    own_dtype = law == sequences.HANDOFF and trial.size.seq_len == sweep.usual.seq_len
    return sequences.try_law(law, sweep.judged, sweep.parts, trial.size, trial.how, own_dtype)


def step_by_step(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    assert sweep.stepped and sweep.parts
    judged = sweep.judged_in(trial.size.regime)
    return [steps.step_by_step(judged, sweep.stepped(), sweep.parts, inputs, trial.how)]


def starts_from_state(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    if sequences.follows_its_state(sweep.judged, inputs, trial.how):
        return []
    return [Broken("ignored-state", "The result is what a zero initial state would give.")]


def in_own_mode(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    mode = sweep.own_mode
    assert mode
    caller, how = sweep.judged.caller, trial.how
    outcomes = calls.equal_calls(caller, inputs, how, sweep.thorough)
    if inputs.case and all(map(passes, outcomes)):
        outcomes.append(dropout.drops_as_torch_does(caller, inputs, how))
    if not all(map(passes, outcomes)):
        return outcomes
    if not mode.with_answer and (reference := sweep.judged.reference):
        outcomes.append(_noise_beside(reference, sweep.judged, inputs, how))
    judged = sweep.judged if mode.with_answer else Judged.of(caller)
    differs = not caller.has_same_noise_in_float64(inputs, how)
    return outcomes + _exactly(sweep, judged, inputs, how, True, True, differs)


def _noise_beside(reference: Reference, judged: Judged, inputs: Inputs, how: How) -> Outcome:
    """Another draw of the same noise would be right too, so only agreement and silence count."""
    values = replace(how, backward=False)
    theirs = reference.run(inputs, reference.caller.widened(values)).seen
    ours = judged.run(inputs, replace(values, watched=True)).seen
    if theirs.drawn and not (ours.drawn or ours.noisy_layers):
        return Broken("skipped-dropout", "The reference draws noise there, and it draws none.")
    if not theirs.drawn or passes(same_function(judged.anew(), inputs, values)):
        return Held(())
    return NotTried(f"{checks.DROPOUT}: its rate", "it draws other noise than the reference")


def on_request(sweep: Sweep, trial: Trial, inputs: Inputs) -> list[Outcome]:
    """What was asked for has to work, so even a missing feature is an error."""
    try:
        if trial.kind == checks.VMAP:
            return as_usual(sweep, trial, inputs)
        if trial.kind == checks.FORWARD_MODE:
            return [derivatives.forward_mode(sweep.judged, inputs, trial.how)]
        return _second_derivatives(sweep, inputs, trial.how)
    except NotImplementedError as error:
        return [Raised(outcome_of(error).reason)]


def _second_derivatives(sweep: Sweep, inputs: Inputs, how: How) -> list[Outcome]:
    judged = sweep.judged.anew()
    if not isinstance(judged.answer, Reference):  # the oracle has first derivatives alone
        judged = Judged.of(judged.caller)
    if judged.is_alone and checks.DIFFERENCES in sweep.scope.skip:
        why = "They need a reference, or finite differences."
        return [NotTried(checks.SECOND_DERIVATIVES, why, promised=True)]
    return _exactly(sweep, judged, inputs, how, judged.is_alone, thorough=True)
