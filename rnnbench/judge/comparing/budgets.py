"""Holds a difference against the room that the caller gave it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from rnnbench.cases.gradient import is_gradient
from rnnbench.checks import BadArgumentError
from rnnbench.errors import one_line
from rnnbench.judge.answers.reference import sizes_of
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.discrepancy import (
    Fit,
    Results,
    beyond,
    bounded,
    finite,
    largest,
    not_finite,
    or_zero,
)
from rnnbench.judge.evidence import Broken, Held, Unclear, WithinBudget
from rnnbench.judge.subjects.caller import Caller
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How, Seen
from rnnbench.judge.verdict import passes
from rnnbench.verdicts import OF_PRECISION

# A function sees no gradients. They may be off by so many times as much as the outputs are.
_OF_GRADIENTS = 20.0


def relative_errors(got: Results, exact: Results, names: Iterable[str]) -> dict[str, float]:
    """In norm. A tensor that all but cancels is held against the others of its kind."""
    sizes, errors = sizes_of(exact), {}
    for name in names:
        ours, theirs = or_zero(got[name]), or_zero(exact[name])
        gap = np.where(ours == theirs, 0.0, ours - theirs)  # infinities may agree
        if sizes[name] > largest(finite(theirs)):
            errors[name] = bounded(largest(gap) / sizes[name])
        else:
            size = float(np.linalg.norm(finite(theirs)))
            errors[name] = bounded(float(np.linalg.norm(gap)) / (size or 1.0))
    return errors


def by_number(caller: Caller, errors: Mapping[str, float], broken: Broken) -> Broken:
    """For a law that has only the sizes of its differences."""
    if caller.budget is None or callable(caller.budget):
        return broken
    return replace(broken, excuses=(_excuse(errors, caller.budget),))


def _excuse(errors: Mapping[str, float], budget: float) -> WithinBudget:
    name = max(errors, key=errors.__getitem__)
    side = "within" if (fits := errors[name] <= budget) else "beyond"
    reason = f"{name} has a relative error of {errors[name]:.2g}, {side} the budget of {budget:g}."
    return WithinBudget(reason, errors[name], fits)


def weighed(
    fit: Fit, judged: Judged, inputs: Inputs, how: How, seen: Seen, shares: Mapping[str, float]
) -> WithinBudget | None:
    """None where the budget has no say. In 16 bits it holds for rounding too.

    `shares` tell how many of each output's whole numbers differ.
    """
    budget, tensors = judged.caller.budget, fit.figures.tensors
    names = list(tensors) if fit.precision.narrow else beyond(tensors, fit.figures.limit)
    if budget is None or set(not_finite(fit.got)) - set(not_finite(fit.exact)):
        return None
    errors = relative_errors(fit.got, fit.exact, names)
    if not callable(budget):
        return _excuse(errors, budget) if errors else None
    of_outputs = max((error for name, error in errors.items() if not is_gradient(name)), default=0)
    is_of_gradients = max(errors.values(), default=0) > _OF_GRADIENTS * of_outputs
    if not (seen.nest and (errors or shares)) or is_of_gradients:
        return None
    is_whole_call = judged.run == judged.caller.recall
    expected, got = (
        seen.nest(fit.exact, False),
        seen.nest({} if is_whole_call else fit.got, is_whole_call),
    )
    if is_whole_call and judged.reference:
        nest = judged.reference.solve(inputs, how).seen.nest
        expected = nest({}, True) if nest else expected
    try:
        fits = _as_truth(budget(expected, got))
    except Exception as error:
        if not is_whole_call:  # a law has only parts of the outputs
            return None
        raise BadArgumentError(f"budget(expected, got) failed: {one_line(error)}") from error
    name, size = max((errors or shares).items(), key=lambda pair: pair[1])
    told = [
        f"The outputs are {'within' if fits else 'beyond'} the budget; {name} is {size:.2g} off.",
        *(
            f"{share:.0%} of the whole numbers in {output} differ."
            for output, share in shares.items()
        ),
    ]
    return WithinBudget(" ".join(told), size, fits)


def _as_truth(said: object) -> bool:
    """Any number but 0 would pass for true, so a distance that is returned must not."""
    plain = said.item() if hasattr(said, "item") else said
    if not isinstance(plain, bool):
        raise TypeError(f"it must return True or False, got {plain!r}")
    return plain


def within(outcome: Held | Broken | Unclear, fit: Fit, excuse: WithinBudget) -> Held | Broken:
    if isinstance(outcome, Held):
        return outcome
    worst = max(fit.figures.tensors, key=lambda name: fit.figures.tensors[name].drift)
    return Broken("within-budget", excuse.reason, fit.figures, worst, excuses=(excuse,), fit=fit)


def exceeding(outcome: Held | Broken | Unclear, fit: Fit, excuse: WithinBudget) -> Broken:
    """Lost digits that would pass without a budget don't with one."""
    if isinstance(outcome, Broken) and not passes(outcome):
        return replace(outcome, reason=f"{outcome.reason} {excuse.reason}")
    if isinstance(outcome, Broken) and not any(e.cause in OF_PRECISION for e in outcome.excuses):
        return outcome  # the two differ by a convention, and neither is the less exact
    return Broken("reduced-precision", excuse.reason, fit.figures, fit=fit)
