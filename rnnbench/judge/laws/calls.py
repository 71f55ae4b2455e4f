"""Equal calls agree, whatever was called before or in between. So does a second backward pass."""

from collections.abc import Iterator
from dataclasses import replace

from rnnbench.cases.formats import Format
from rnnbench.checks import CALLS
from rnnbench.errors import one_line
from rnnbench.judge.comparing.budgets import by_number, relative_errors
from rnnbench.judge.discrepancy import Results, differing, limit_for
from rnnbench.judge.evidence import Broken, Held, NotTried, Outcome
from rnnbench.judge.subjects.caller import FLOAT32, Caller, Run, finished
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How, NoBackwardInEvaluationError
from rnnbench.judge.verdict import passes


class _OneBackwardError(Exception):
    """The code refuses a second backward pass."""


def equal_calls(caller: Caller, inputs: Inputs, how: How, thorough: bool) -> list[Outcome]:
    """In its own dtype, where a GPU's sums come in any order, and then finely in float64."""
    first = caller.recall(inputs, how)
    changes, gaps = _changes(caller, inputs, how, first)
    if any(differing(results, first.results, 0.0) for _, results in changes):
        thorough = True
        narrowest = caller.run(inputs, replace(how, watched=True)).seen.narrowest
        room = 2 if narrowest.narrow else 32
        precision = narrowest if narrowest.narrow else inputs.precision
        if broken := _broken(caller, changes, first, room, precision):
            return [broken, *gaps]
    if thorough and caller.is_exact:
        wide = caller.widened(replace(how, path=replace(how.path, calls=1)))
        first = caller.recall(inputs, wide)
        if broken := _broken(caller, _changes(caller, inputs, wide, first)[0], first, 1, FLOAT32):
            return [broken]
    return [Held((CALLS,)), *gaps]


def _broken(
    caller: Caller, changes: list[tuple[str, Results]], first: Run, room: float, precision: Format
) -> Broken | None:
    found, share = None, room * limit_for(precision) * 2 * precision.roundoff
    for when, results in changes:
        if names := differing(results, first.results, share):
            reason = f"{', '.join(names[:6])} changed {when}. {first.seen.why_calls_differ}".strip()
            found = Broken("nondeterministic", reason, tensor=names[0])
            if caller.budget is not None:
                found = by_number(caller, relative_errors(results, first.results, names), found)
            if not passes(found):
                break
    return found


def _changes(
    caller: Caller, inputs: Inputs, how: How, first: Run
) -> tuple[list[tuple[str, Results]], list[NotTried]]:
    """Results that should all be those of `first`, each with when they were taken."""
    taken = []
    try:
        for when, results in _results(caller, inputs, how, first):
            taken.append((when, results))
    except _OneBackwardError as error:
        return taken, [NotTried(f"{CALLS}: a second backward pass", str(error))]
    return taken, []


def _results(caller: Caller, inputs: Inputs, how: How, first: Run) -> Iterator[tuple[str, Results]]:
    others = inputs.others()
    with caller.opened(inputs, how) as session:
        session.rehearse(others)
        real = session.forward(inputs)
        yield "after a call with other inputs and weights", inputs.counted(real.outputs())
        try:
            session.forward(others)
        except Exception:  # other numbers may be invalid for it, which is no fault
            session.forward(inputs)
        yield "when it was called again: they are reused", inputs.counted(real.outputs())
        try:
            if how.backward:
                when = "with another call between forward and backward"
                yield when, finished(real, inputs, how, keep=True).gradients
                yield "in a second backward pass", finished(real, inputs, how).gradients
        except NoBackwardInEvaluationError:
            raise
        except (RuntimeError, TypeError, AttributeError, IndexError) as error:
            raise _OneBackwardError(one_line(error)) from None
