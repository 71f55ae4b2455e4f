"""Experiments that need a recurrence's state or its time axis."""

from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rnnbench.judge.causes.of_programs import VAGUE, explained
from rnnbench.judge.comparing import compare
from rnnbench.judge.discrepancy import largest
from rnnbench.judge.laws.parts import Layout, has_state, zero_state
from rnnbench.judge.laws.sequences import LAWS
from rnnbench.judge.laws.trying import try_law
from rnnbench.judge.programs import AgainstReference
from rnnbench.judge.report import Report
from rnnbench.judge.running.draws import Size
from rnnbench.judge.running.nests import Inputs, copy_of_cache, is_opaque
from rnnbench.judge.running.program import How, Outputs, Returned


def with_cause(
    report: Report,
    comparison: AgainstReference,
    layout: Layout,
    size: Size,
    inputs: Inputs,
    how: How,
) -> Report:
    """The most specific cause that fits."""
    if report.cause not in (*VAGUE, "state-handoff", "non-finite"):
        return report
    for experiment in (_ignored_state, _cut_in_time) if report.cause != "non-finite" else ():
        with suppress(Exception):  # an experiment that the code refuses shows nothing
            if (found := experiment(report, comparison, layout, size, inputs, how)) is not None:
                return found
    if (found := explained(report, comparison, inputs, how)).cause not in VAGUE:
        return found
    # Any wrong gradient may differ between pieces and the whole, so only values count for those.
    telling = how if report.cause == "forward-mismatch" else replace(how, backward=False)
    for cause in LAWS if comparison.reference else ():
        for own in dict.fromkeys([size, _with_room(size, layout)]):
            law = try_law(cause, comparison.subject, layout, own._replace(ragged=False), telling)
            if law.verdict == "wrong":
                return replace(report, cause=cause, reason=f"{law.reason} {report.reason}")
    return report


def _with_room(size: Size, layout: Layout) -> Size:
    """A law needs a few steps and rows."""
    allowed = layout.draws.recurrence.seq_lens
    longer = min((n for n in allowed if n > size.seq_len), default=size.seq_len) if allowed else 0
    return size._replace(seq_len=longer or size.seq_len + 4, batch=max(3, size.batch))


def _ignored_state(
    report: Report,
    comparison: AgainstReference,
    layout: Layout,
    size: Size,
    inputs: Inputs,
    how: How,
) -> Report | None:
    known, values = comparison.subject, replace(how, backward=False)
    call = known.program.call
    if report.cause == "forward-mismatch" and comparison.reference and has_state(inputs):
        plain = comparison.reference.program
        zeroed = comparison.reference.becoming(
            replace(plain, call=lambda own: plain.call(zero_state(own)))
        )
        ignored = bool(compare(known, zeroed, inputs, values))
    elif report.cause == "state-handoff" and "values agree" not in report.reason:

        def after(own: Inputs, zero: bool) -> Outputs:
            state = first.state if isinstance(first := call(own), Returned) else None
            if zero and is_opaque(state):
                state = copy_of_cache(
                    state, lambda t: 0 * t.detach() if t.is_floating_point() else t
                )
            own = own.given(str(own.state), state)
            return call(zero_state(own) if zero else own)

        kept, zeroed = (
            known.becoming(replace(known.program, call=lambda own, zero=zero: after(own, zero)))  # type: ignore[misc]
            for zero in (False, True)
        )
        ignored = bool(compare(kept, zeroed, inputs, values, only_sameness=True))
    else:
        return None
    reason = "The result is what a zero initial state would give."
    return replace(report, cause="ignored-state", reason=reason) if ignored else None


def _cut_in_time(
    report: Report,
    comparison: AgainstReference,
    layout: Layout,
    size: Size,
    inputs: Inputs,
    how: How,
) -> Report | None:
    """An output that depends on earlier steps, and sends them no gradient at all."""
    if report.cause == "forward-mismatch" or not how.backward:
        return None
    allowed, known = layout.draws.recurrence.seq_lens, comparison.subject
    size = Size(max(allowed) if allowed else 2 * size.seq_len + 9, 2)
    inputs, other = (layout.draws.draw(size._replace(seed=seed)) for seed in (0, 7))

    def reach(step: int) -> int:
        """The earliest step that gets a gradient from the outputs at `step`."""
        program = known.program.then(lambda outputs: layout.in_time(outputs, slice(step, step + 1)))
        gradients, earliest = known.becoming(program).run_wide(inputs, how).gradients, step + 1
        for name, axes in layout.draws.axes.items():
            value = gradients.get(f"grad_{name}")
            if value is not None and axes.time and value.any():
                earliest = min(earliest, int(value.nonzero()[axes.time[0]].min()))
        return earliest

    def matters(step: int) -> bool:
        """Whether the outputs at `step` depend on the inputs before it."""
        program = known.program.then(lambda outputs: layout.in_time(outputs, slice(step, step + 1)))
        mixed = layout.spliced(inputs, other, steps=slice(step))
        a, b = (program.run(own, replace(how, backward=False)).outputs for own in (inputs, mixed))
        return any(largest(np.subtract(a[n], b[n])) > 1e-3 * largest(a[n]) for n in a)  # type: ignore[arg-type]

    if not 0 < (last := reach(size.seq_len - 1)) < size.seq_len or not matters(last):
        return None
    # A gradient may reach past a cut, as through a short convolution or into the chunk before.
    # That moves every cut back alike, so look for the step at which the reach moves.
    moves = bisect_left(range(size.seq_len), last, last - 1, size.seq_len - 1, key=reach)
    if (before := reach(moves - 1)) >= last:
        return None
    if reach(size.seq_len - 2) == last - 1 and reach(size.seq_len - 3) == last - 2:
        reason = "No gradient crosses from a time step to the one before."
        return replace(report, cause="detached-state", reason=reason)
    reason = f"The gradient through the state is cut every {last - before} steps."
    details = {**report.details, "every": last - before}
    return replace(report, cause="truncated-bptt", reason=reason, details=details)
