"""Which changes the acceptances excuse, and the acceptance that would excuse one."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from rnnbench.history.accepted import Acceptance
from rnnbench.history.change.answers import in_brief, is_answer
from rnnbench.history.change.faults import further
from rnnbench.history.change.kinds import ANSWER, VERDICT, Change, Extent
from rnnbench.history.change.values import has_grown
from rnnbench.history.lineage import Lineage
from rnnbench.history.table.lines import State
from rnnbench.verdicts import with_cause

_OF_LIKE_VERDICTS = ("more wrong", "fails at other sizes")


class Excuse(NamedTuple):
    reason: str = ""  # why it is accepted
    earlier: str = ""  # if it isn't, what was accepted of that series before


def known_fault(accepted: Sequence[Acceptance], series: str, torch: str, state: State) -> str:
    """The reason of an entry that a user wrote by hand for this fault, or ""."""
    by_hand = (entry for entry in accepted if not entry.change)
    return next((one.reason for one in by_hand if _is_of(one, series, torch, state)), "")


def _is_of(entry: Acceptance, series: str, torch: str, state: State) -> bool:
    is_named = series == entry.series or fnmatchcase(series, entry.series)
    if not is_named or entry.verdict != state.verdict:
        return False
    is_version = not entry.torch or SpecifierSet(entry.torch).contains(torch, True)
    return is_version and (not entry.cause or state.may_be_stored_as(entry.cause))


class Excuses:
    def __init__(self, accepted: Sequence[Acceptance], lineage: Lineage) -> None:
        self._accepted, self._lineage = accepted, lineage

    def of(self, change: Change) -> Excuse:
        if change.states:
            entries = [one for one in self._accepted if self._excuses_fault(one, change)][:1]
        elif change.metric == ANSWER:
            entries = [one for one in self._between(change) if is_answer(change.answer, one.answer)]
        else:
            entries = self._between(change)
            entries = entries if entries and not _goes_beyond(change, entries) else []
        if entries:
            return Excuse("; ".join(dict.fromkeys(one.reason for one in entries)))
        earlier = [one for one in self._accepted if _shares_metric(one, change)]
        if change.states:  # that of the same verdict says the most
            verdict = change.states[1].verdict
            earlier.sort(key=lambda one: one.verdict == verdict)
        return Excuse(earlier=_in_words(earlier[-1]) if earlier else "")

    def acceptance(self, change: Change, reason: str) -> Acceptance:
        """Of a ratio, it takes only what earlier acceptances leave."""
        state, size = change.states and change.states[1], change.size if change.size > 0 else 0.0
        is_ratio = not state and change.metric != ANSWER
        if is_ratio:
            size /= math.prod(one.ratio for one in self._between(change))
        return Acceptance(
            reason,
            change.series,
            "" if state else change.metric,
            change.kind,
            verdict=state.verdict if state else "",
            cause=state.cause if state else "",
            ratio=float(f"{size:.4g}") if is_ratio else 0.0,
            margin=round(change.margin, 3) if is_ratio else 0.0,
            distance=float(f"{size:.2g}") if change.metric == ANSWER else 0.0,
            answer=in_brief(change.answer),
            errors=change.extent.errors,
            length=change.extent.length,
            before=change.base,
            after=change.head,
            marks=self._lineage.marks_of(change.head),
        )

    def _excuses_fault(self, entry: Acceptance, change: Change) -> bool:
        """It excuses the step that brought the fault, and runs that never were without it."""
        assert change.states
        before, after = change.states
        if not _is_of(entry, change.series, change.torch, after):
            return False
        if further(change.extent, Extent(entry.errors, entry.length), after.cause):
            return False
        if change.kind in _OF_LIKE_VERDICTS:
            return entry.change == change.kind and self._fit(entry, change) != "no"
        if entry.change == "fails at other sizes":
            return False
        return before is None or not entry.after or self._fit(entry, change) != "no"

    def _fit(self, entry: Acceptance, change: Change) -> str:
        return self._lineage.fit(entry, change.base, change.head) if entry.after else "no"

    def _between(self, change: Change) -> list[Acceptance]:
        """Where history can't tell, a change far smaller than the accepted one is another."""
        found = []
        for entry in (one for one in self._accepted if _shares_metric(one, change)):
            is_like = not entry.ratio or math.log(change.size) / math.log(entry.ratio) > 0.5
            if (fit := self._fit(entry, change)) == "yes" or (fit == "maybe" and is_like):
                found.append(entry)
        return found


def _shares_metric(entry: Acceptance, change: Change) -> bool:
    metric = VERDICT if entry.verdict else entry.metric
    is_named = change.series == entry.series or fnmatchcase(change.series, entry.series)
    return is_named and metric == change.metric and (entry.ratio or 2) > 1


def _goes_beyond(change: Change, entries: Sequence[Acceptance]) -> bool:
    left = math.log(change.size / math.prod(one.ratio for one in entries))
    margin = math.hypot(math.log1p(change.margin), *(math.log1p(one.margin) for one in entries))
    return has_grown(change.metric, left, margin, change.threshold)


def _in_words(entry: Acceptance) -> str:
    what = with_cause(entry.verdict, entry.cause) if entry.verdict else entry.change
    size = f" by {entry.ratio:.3g}×" if entry.ratio else ""
    return f"Accepted before: {what}{size} ({entry.reason}). That doesn't cover this."
