"""Experiments that need a recurrence's state, or its time and batch axes."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from rnnbench.cases.gradient import Gradient
from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.causes.failure import OF_VALUES, Explanation, Failure
from rnnbench.judge.comparing.compare import compare
from rnnbench.judge.discrepancy import Results, differing, or_zero
from rnnbench.judge.evidence import Broken
from rnnbench.judge.laws.parts import Parts, cut
from rnnbench.judge.laws.pieces import in_pieces
from rnnbench.judge.laws.sequences import HANDOFF, follows_its_state, try_law
from rnnbench.judge.subjects.caller import Run
from rnnbench.judge.subjects.draws import Size
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.verdict import is_wrong, passes
from rnnbench.verdicts import Cause


def ignored_state(failure: Failure) -> Explanation | None:
    judged, inputs, values = failure.judged, failure.inputs, replace(failure.how, backward=False)
    if failure.broken.fit and failure.broken.fit.only_gradients_off:
        return None
    if not inputs.state_names:
        ignored = failure.broken.cause == HANDOFF and _forgets_earlier_pieces(failure)
    elif judged.is_alone:
        ignored = not follows_its_state(judged, inputs, values)
    else:
        on_same_inputs = replace(judged, run=lambda _, how: judged.run(inputs, how))
        ignored = passes(compare(on_same_inputs, inputs.with_zero_state(), values, excusing=False))
    return Explanation("The result is what a zero initial state would give.") if ignored else None


def _forgets_earlier_pieces(failure: Failure) -> bool:
    parts = failure.parts
    assert parts
    steps = (parts.draws.seq_lens or [3])[0]
    size = Size(2 * steps, 2)
    way = in_pieces(failure.judged.run, parts, size, [steps, steps])
    inputs, other = (parts.draws.draw(size._replace(seed=seed)) for seed in (0, 7))
    first, second = (
        parts.in_time(
            way(given, replace(failure.usual, backward=False)).outputs, slice(steps, None)
        )
        for given in (inputs, parts.spliced(inputs, other, steps=slice(steps)))
    )
    return bool(first) and not differing(first, second, 0.0)


def broken_law(law: Cause, failure: Failure) -> Explanation | None:
    """A law that is broken too. Any wrong gradient may break one, so only values count."""
    if not (parts := failure.parts) or law not in failure.laws or failure.size.regime:
        return None
    if law == "row-leak" and failure.size.batch == 1:  # no other row was there
        return None
    values = replace(failure.usual, backward=False)
    for size in dict.fromkeys([failure.size, failure.roomy]):
        outcomes = try_law(law, failure.judged, parts, size._replace(ragged=False), values)
        for outcome in filter(is_wrong, outcomes):
            if not isinstance(outcome, Broken) or outcome.basis != "itself":
                continue
            if law != HANDOFF or _right_but_for_state(failure):
                return Explanation(f"{outcome.reason} {failure.broken.reason}")
    return None


def _right_but_for_state(failure: Failure) -> bool:
    """Whether one whole call from a zero state has the right outputs, the final state aside."""
    parts = failure.parts
    assert parts
    values = replace(failure.usual, backward=False)
    for size in (failure.size, failure.roomy):
        inputs = parts.draws.draw(size)
        starts = (
            [inputs.with_zero_state(), inputs.without_state()] if inputs.state_names else [inputs]
        )
        if not any(_outputs_agree(failure, parts, start, values) for start in starts):
            return False
    return True


def _outputs_agree(failure: Failure, parts: Parts, inputs: Inputs, how: How) -> bool:
    try:
        outcome = compare(failure.judged, inputs, how)
    except Exception:  # it need not take a state of None
        return False
    off = outcome.fit.off if isinstance(outcome, Broken) and outcome.fit else []
    return passes(outcome) or (bool(off) and set(off) <= set(parts.carried))


@dataclass(frozen=True)
class _Reach:
    """How far back in time the outputs at one step send a gradient."""

    failure: Failure
    parts: Parts
    size: Size

    def inputs(self, step: int) -> Inputs:
        def counted(outputs: Results) -> Results:
            kept = {name: np.zeros_like(or_zero(value)) for name, value in outputs.items()}
            for name, value in self.parts.in_time(outputs, slice(step, step + 1)).items():
                cut(kept[name], self.parts.axes(name), slice(step, step + 1))[...] = value
            return kept

        return replace(self.parts.draws.draw(self.size), counted=counted)

    def run(self, inputs: Inputs, backward: bool = True) -> Run:
        caller = self.failure.judged.caller
        return caller.run(inputs, caller.widened(replace(self.failure.how, backward=backward)))

    def since(self, gradients: Results, steps: slice) -> dict[str, np.ndarray]:
        """Those of the inputs that have a time axis, with time first."""
        timed = {Gradient(name): axes for name, axes in self.parts.draws.axes.items() if axes.time}
        return {
            name: np.moveaxis(value, axes.time[0], 0)[steps]
            for name, axes in timed.items()
            if (value := gradients.get(name)) is not None
        }

    def earliest(self, step: int) -> int:
        gradients = self.since(self.run(self.inputs(step)).gradients, slice(None)).values()
        return min((int(g.nonzero()[0].min()) for g in gradients if g.any()), default=step + 1)

    def remembers(self, before: int) -> bool:
        """Whether the last outputs depend on the steps before this one."""
        inputs = self.inputs(self.size.seq_len - 1)
        other = self.parts.draws.draw(self.size._replace(seed=7))
        mixed = self.parts.spliced(inputs, other, steps=slice(before))
        given, changed = (self.run(given, backward=False).outputs for given in (inputs, mixed))
        return bool(
            differing(given, changed, 1e-9 if self.failure.judged.caller.is_exact else 1e-3)
        )

    def is_right_since(self, step: int) -> bool:
        """Whether the last outputs' gradient is the reference's from this step on."""
        answer = self.failure.judged.answer
        if self.failure.judged.is_alone or not isinstance(answer, Reference):
            return True
        inputs = self.inputs(self.size.seq_len - 1)
        exact = answer.run(inputs, answer.caller.widened(self.failure.usual)).gradients
        ours, right = (
            self.since(g, slice(step, None)) for g in (self.run(inputs).gradients, exact)
        )
        return not differing(ours, right, 0.05)


def period_of_cut(failure: Failure) -> int | None:
    """Outputs that remember steps from long ago, and send a gradient only to the last few."""
    broken, parts = failure.broken, failure.parts
    values_off = broken.cause in OF_VALUES or (broken.fit and not broken.fit.only_gradients_off)
    if not parts or values_off or failure.oracle or failure.how.derived or not failure.how.backward:
        return None
    allowed, failed = parts.draws.seq_lens, failure.size.seq_len
    steps = max(allowed) if allowed else failed + min(failed + 9, 80)
    reach = _Reach(failure, parts, Size(steps, 2))
    if not 0 < (last := reach.earliest(steps - 1)) < steps:
        return None
    # A gradient may reach past a cut, as through a short convolution or into the chunk before.
    # That moves every cut back alike, so look for the step at which the reach moves.
    moves = bisect_left(range(steps), last, last - 1, steps - 1, key=reach.earliest)
    if (before := reach.earliest(moves - 1)) >= last or not reach.is_right_since(moves):
        return None
    if reach.earliest(steps - 2) == last - 1 and reach.earliest(steps - 3) == last - 2:
        # A filter of a few taps has as short a reach, but no longer a memory.
        return 1 if reach.remembers(max(1, last - 8)) else None
    return last - before if reach.remembers(last) else None
