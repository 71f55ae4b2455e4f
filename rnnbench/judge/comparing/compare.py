"""Holds code against its exact answer. It asks two questions.

Is it the same function? That is answered in float64, where a fast form loses nothing. And how much
does it lose to rounding? That is answered in its own dtype.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from rnnbench.judge.answers.answer import Exact
from rnnbench.judge.answers.reference import Reference
from rnnbench.judge.comparing import budgets, coarse, excuses, whole_numbers
from rnnbench.judge.comparing.judged import Judged
from rnnbench.judge.comparing.symptoms import symptom
from rnnbench.judge.discrepancy import Fit, differing, not_finite, or_zero
from rnnbench.judge.evidence import Broken, Held, Unclear
from rnnbench.judge.subjects.caller import Run
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.verdict import is_wrong, passes

Compared = Held | Broken | Unclear
_LAST_DIGITS = 32  # roundings by which equal calls differ where a GPU sums in any order


@np.errstate(all="ignore")
def compare(
    judged: Judged, inputs: Inputs, how: How, thorough: bool = False, excusing: bool = True
) -> Compared:
    """Unless `thorough`, float64 is asked only where the code's own dtype leaves a doubt."""
    got = judged.run(inputs, how)
    if (mutated := _mutated(got)) is not None:
        return mutated
    outcome = _carefully(judged, partial(_both_questions, judged, inputs, how, got, thorough))
    if isinstance(outcome, Broken) and outcome.cause == "non-finite":
        kernels = ", ".join(sorted(got.seen.overreading))
        stray = f" A load in {kernels} goes outside its tensors, which gives NaN here."
        return replace(outcome, reason=outcome.reason + stray) if kernels else outcome

    @cache
    def own_fit() -> Fit:
        exact = judged.answer.solve(inputs, how)
        fits = (exact.fit(exact.aligned(run), judged.precision(inputs), 0) for run in calls)
        return max(fits, key=lambda fit: fit.figures.drift)

    def excused() -> Compared:
        if not (excusing and isinstance(outcome, Broken)) or outcome.excuses:
            return outcome
        if judged.caller.coarse and judged.reference:
            return coarse.explained(outcome, own_fit(), judged, inputs, how)
        again = partial(compare, judged, thorough=thorough)
        return excuses.excused(outcome, judged, inputs, how, got, again)

    calls, shares = (got, *got.repeats), whole_numbers.differing_shares(judged, inputs, how, got)
    budget = None
    if judged.caller.budget is not None:
        budget = budgets.weighed(own_fit(), judged, inputs, how, got.seen, shares)
    if budget and not budget.fits:
        return budgets.exceeding(excused(), own_fit(), budget)
    found = budgets.within(outcome, own_fit(), budget) if budget else excused()
    if shares and passes(found) and not callable(judged.caller.budget):
        error = max(tensor.relative_error for tensor in own_fit().figures.tensors.values())
        broken = whole_numbers.too_many(judged, inputs, how, got, shares, error)
        return replace(broken, figures=found.figures) if broken else found
    return found


@np.errstate(all="ignore")
def same_function(judged: Judged, inputs: Inputs, how: How) -> Compared:
    """The first question alone, unless the code can't be seen to run in float64."""

    def ask(careful: bool) -> Compared:
        exact = judged.answer.solve(inputs, how, careful)
        return _outcome(_in_float64(judged, inputs, how, exact, careful), in_float64=True)

    if judged.caller.is_exact:
        outcome = _carefully(judged, ask)
        # A difference is held against a budget in the code's own dtype.
        is_settled = judged.caller.budget is None or not isinstance(outcome, Broken)
        if is_settled and judged.caller.is_exact:  # these inputs may be the first to need a kernel
            return outcome
    return compare(judged, inputs, how)


def _mutated(run: Run) -> Broken | None:
    names = [name for call in (run, *run.repeats) for name in call.seen.mutated]
    return Broken("mutated-input", f"The call changed {', '.join(names)}.") if names else None


def _carefully(judged: Judged, ask: Callable[[bool], Compared]) -> Compared:
    """Code may cast for only some inputs. Watching for that costs time, so it waits for a need."""
    careful = bool(judged.caller.kernel)  # a second try would cost more than the care
    outcome = ask(careful)
    if careful or not isinstance(outcome, Broken) or not is_wrong(outcome) or not outcome.fit:
        return outcome
    if not (judged.caller.is_exact or isinstance(judged.answer, Reference)):
        return outcome  # nothing ran in float64
    errors = (outcome.fit.figures.tensors[name].relative_error for name in outcome.fit.off)
    return outcome if min(errors, default=0.0) > 0.1 else ask(True)


def _both_questions(
    judged: Judged, inputs: Inputs, how: How, got: Run, thorough: bool, careful: bool
) -> Compared:
    exact, precision = judged.answer.solve(inputs, how, careful), judged.precision(inputs)
    calls = [got, *(run for run in got.repeats if not _identical(run, got))]
    fits = (exact.fit(exact.aligned(run), precision, draws=0) for run in calls)
    fit = max(fits, key=lambda fit: fit.figures.drift)
    if fit.is_close and not (thorough or precision.narrow):
        return _outcome(fit)
    if judged.caller.coarse:  # then it is held to that format, and finer floors are of no use
        return _outcome(fit)
    if not judged.caller.is_exact:
        return _outcome(exact.fit(fit.got, precision))
    wide = _in_float64(judged, inputs, how, exact, careful)
    if not wide.is_close:
        # The oracle's floors are at hand. Others are costly, and of no use for another function.
        own_tells = fit.final and bool(fit.off or not wide.off)
        outcome = _outcome(fit if own_tells else wide, in_float64=not own_tells)
        return replace(outcome, same_function=False) if isinstance(outcome, Broken) else outcome
    varies = any(
        differing(run.results, got.results, _LAST_DIGITS * precision.roundoff) for run in calls
    )
    outcome = _rounding(judged, inputs, how, exact, fit, careful, varies)
    return replace(outcome, same_function=True) if isinstance(outcome, Broken) else outcome


def _in_float64(judged: Judged, inputs: Inputs, how: How, exact: Exact, careful: bool) -> Fit:
    once = replace(how, path=replace(how.path, calls=1), exact_slope=None)
    wide = judged.run(inputs, judged.caller.widened(once, careful))
    return exact.fit(exact.aligned(wide), judged.precision_in_float64(inputs))


def _rounding(
    judged: Judged, inputs: Inputs, how: How, exact: Exact, fit: Fit, careful: bool, varies: bool
) -> Compared:
    """It is the same function. Does the answer's rounding explain its error, or its own?

    Code that `varies` from call to call would pass that off as its own rounding.
    """

    def by_the_answer() -> Compared:
        return _outcome(fit if fit.final else exact.fit(fit.got, fit.precision, same=True))

    if judged.is_alone or varies or fit.in_long_sums or (fit.final and not fit.off):
        return by_the_answer()
    # A form that has lost digits on earlier inputs is not compared with the answer's floor anew.
    fit = exact.fit(fit.got, fit.precision, 0 if judged.itself.shares else 1, same=True)
    if fit.is_close or not_finite(fit.got):
        return by_the_answer()
    itself = judged.itself.solve(inputs, replace(how, exact_slope=how.path.slope), careful)
    if not itself.fit({n: fit.got[n] for n in fit.figures.tensors}, fit.precision).is_close:
        return by_the_answer()
    lossy = excuses.lossy(fit, "It is the same function in float64.")
    if is_wrong(lossy) and not is_wrong(plain := by_the_answer()):
        return plain
    return lossy


def _outcome(fit: Fit, in_float64: bool = False) -> Compared:
    if fit.off:
        allowed = {name: fit.allowed(name) for name in fit.off}
        broken = symptom(fit.got, fit.exact, allowed, fit.figures)
        return replace(broken, fit=fit, basis="answer", in_float64=in_float64)
    return Unclear(fit.doubt, figures=fit.figures) if fit.doubt else Held((), fit.figures)


def _identical(a: Run, b: Run) -> bool:
    theirs = b.results
    return all(np.array_equal(or_zero(v), or_zero(theirs.get(n))) for n, v in a.results.items())
