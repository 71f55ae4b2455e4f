"""The only place that makes a verdict, and the table of all that it lets pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rnnbench.judge.evidence import (
    Broken,
    Coarse,
    Cudnn,
    Evidence,
    Held,
    Lossy,
    Narrowed,
    NearKink,
    NotTried,
    Outcome,
    Raised,
    SlopeAtZero,
    Unclear,
    WithinBudget,
)
from rnnbench.verdicts import PASSING, VERDICTS, Verdict

Shown = TypeVar("Shown")


@dataclass(frozen=True)
class Context:
    evidence: Evidence
    checked: frozenset[str]  # by any trial of the same check


@dataclass(frozen=True)
class Allowance(Generic[Shown]):
    verdict: Verdict
    needs: type[Shown]  # the evidence. Its class says which experiment gives it.
    bound: Callable[[Shown, Context], bool]

    def covers(self, shown: object, context: Context) -> bool:
        return isinstance(shown, self.needs) and self.bound(shown, context)


def _most_lost(shown: Lossy, at: Context) -> float:
    """More in 16 bits, and at sizes that nobody asked for: the loss grows with the length."""
    return 0.1 if shown.precision.narrow or at.evidence.demand == "optional" else 0.01


ALLOWANCES = (
    # Differences. One passes only if each of its excuses does.
    Allowance("convention", SlopeAtZero, lambda shown, _: 0 <= shown.slope <= 1),
    Allowance("convention", Narrowed, lambda shown, _: shown.fits_format),
    # Without TF32, cuDNN's drift on small layers was 24 to 29 on an H200. This allows four bits
    # more than the usual limit does.
    Allowance("convention", Cudnn, lambda shown, _: shown.drift <= 256),
    Allowance("convention", Lossy, lambda shown, at: shown.size < _most_lost(shown, at)),
    Allowance("convention", Coarse, lambda shown, _: shown.times_expected <= 3),
    Allowance("convention", WithinBudget, lambda shown, _: shown.fits),
    # A jump is large. An error near the limit may pass on other numbers by mere chance.
    Allowance("ok", NearKink, lambda shown, _: shown.times_limit > 20),
    # Gaps. Each is listed as not checked.
    Allowance("ok", NotTried, lambda gap, at: not gap.promised or gap.name in at.checked),
    Allowance(
        "ok", Raised, lambda raised, at: not raised.silent and at.evidence.demand == "optional"
    ),
    Allowance("ok", Raised, lambda raised, at: raised.absent and at.evidence.demand != "required"),
    Allowance("ok", Unclear, lambda _, at: at.evidence.demand in ("optional", "regime")),
    # 16 bits run out at some length in most recurrences. That says nothing of the code.
    Allowance("ok", Unclear, lambda _, at: at.evidence.long_in_16_bits and bool(at.checked)),
)


def verdict_of(evidence: Evidence, checked: frozenset[str] = frozenset()) -> Verdict:
    outcome, context = evidence.outcome, Context(evidence, checked)
    if isinstance(outcome, Held):
        return "ok"
    shown: Sequence[object] = outcome.excuses if isinstance(outcome, Broken) else [outcome]
    rows = [next((row for row in ALLOWANCES if row.covers(one, context)), None) for one in shown]
    if rows and all(rows):
        return worst(row.verdict for row in rows if row)
    if isinstance(outcome, Broken):
        return "wrong"
    if isinstance(outcome, Raised):
        return "unsupported" if outcome.absent else "error"
    return "inconclusive"


def passes(outcome: Outcome) -> bool:
    """Whether it would pass where it is all that was asked for."""
    return verdict_of(Evidence(outcome)) in PASSING


def is_wrong(outcome: Outcome) -> bool:
    return verdict_of(Evidence(outcome)) == "wrong"


def checked_by(outcomes: Iterable[Outcome]) -> frozenset[str]:
    """What was tried with power to see a fault."""
    names: set[str] = set()
    for outcome in outcomes:
        if isinstance(outcome, Held):
            names |= {*outcome.checked, *outcome.seen}
        elif isinstance(outcome, Broken):
            names |= set(outcome.checked)
    return frozenset(names)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICTS.index)
