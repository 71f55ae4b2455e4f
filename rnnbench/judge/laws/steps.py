"""A step function, called for one step after another, equals the whole sequence."""

from dataclasses import replace

from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.comparing.compare import Compared, compare
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import or_zero
from rnnbench.judge.evidence import Broken
from rnnbench.judge.laws.parts import Parts
from rnnbench.judge.subjects.caller import Caller, Run, Way
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.verdict import passes


def step_by_step(
    judged: Judged, stepped: Caller, parts: Parts, inputs: Inputs, how: How
) -> Compared:
    """Against the reference, or else the code itself. A state laid out otherwise is left aside."""
    whole = judged.reference or Reference(judged.caller, judged.run)
    ours = stepped.recall(inputs, how).outputs
    theirs = whole.run(inputs, whole.caller.widened(how)).outputs
    names = [
        name
        for name, result in ours.items()
        if parts.has_time(name) or or_zero(result).shape == or_zero(theirs.get(name)).shape
    ]

    def compared(run: Way) -> Way:
        def way(given: Inputs, mode: How) -> Run:
            found = run(given, mode)
            return Run({name: found.outputs[name] for name in names}, seen=found.seen)

        return way

    stepped.budget, way = judged.caller.budget, compared(stepped.recall)
    answer = replace(whole.anew(), run=compared(whole.run))
    outcome = compare(Judged(stepped, way, answer, Reference(stepped, way)), inputs, how, True)
    if passes(outcome) or not isinstance(outcome, Broken):
        return outcome
    reason = f"Its step function, called for each step, differs from the whole. {outcome.reason}"
    return replace(outcome, cause="step-mismatch", reason=reason, details={}, basis="itself")
