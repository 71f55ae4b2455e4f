"""A regression that an accepted finding explains doesn't fail a comparison."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from rnnbench.history.compare.comparison import Comparison, Place, ValuePair, VerdictChange
from rnnbench.history.compare.sides import COLUMN_AXES, axis_of
from rnnbench.history.findings.finding import Finding
from rnnbench.history.table.lines import State, label, verdicts, version_key


def with_accepted(
    comparison: Comparison, findings: Sequence[Finding], rows: pd.DataFrame
) -> Comparison:
    """`rows` are those of the findings. They also give the order of the commits."""
    if not (accepted := [finding for finding in findings if finding.accepted]):
        return comparison
    excuses = _Excuses(comparison, accepted, rows)
    values = [excuses.value(one) if one.regression else one for one in comparison.values]
    changes = [excuses.verdict(one) if one.regression else one for one in comparison.verdicts]
    return replace(
        comparison,
        values=sorted(values, key=lambda one: not one.regression),
        verdicts=sorted(changes, key=lambda one: not one.regression),
    )


class _Excuses:
    def __init__(self, comparison: Comparison, accepted: list[Finding], rows: pd.DataFrame) -> None:
        self.threshold, self.axis = comparison.threshold, axis_of(comparison.base, comparison.head)
        commits = rows.drop_duplicates("commit")
        self.positions = dict(zip(commits["commit"], commits["position"]))
        self.members = [
            (finding, member, row)
            for finding in accepted
            for own in [rows.loc[[member.row for member in finding.members]]]
            for member, row in zip(
                finding.members, own.assign(verdict=verdicts(own)).to_dict("records")
            )
        ]

    def _order(self, place: str) -> Any:
        return self.positions.get(place, math.inf) if self.axis == "commit" else version_key(place)

    def _holds_at_head(self, finding: Finding, place: Place) -> bool:
        if finding.axis != self.axis or self.axis in COLUMN_AXES[1:] or not finding.start:
            return self.axis != "commit" and not finding.ended  # between commits, it is new
        head = self._order(place.sides[1])
        ended = bool(finding.ended) and self._order(finding.ended) <= head
        return bool(self._order(finding.start) <= head and not ended)

    def verdict(self, change: VerdictChange) -> VerdictChange:
        for finding, _, row in self.members:
            same = label(row) == change.place.series and not finding.ratio > 0
            same &= change.head.is_like(State.of(row["verdict"], row["cause"]))
            if same and self._holds_at_head(finding, change.place):
                return replace(change, regression=False, detail=f"accepted: {finding.accepted}")
        return change

    def value(self, pair: ValuePair) -> ValuePair:
        """The accepted findings between the sides must explain all of it but noise."""
        place, explained = pair.place, {}
        name = f"{place.series} {pair.metric}".strip()
        # The finding's own machine comes last, and so counts.
        for finding, member, _ in sorted(
            self.members, key=lambda m: m[2]["machine"] == place.machine
        ):
            if member.series != name or finding.axis != self.axis or not member.ratio > 1:
                continue
            after = self._order(place.sides[0]) < self._order(finding.start)
            if (after or finding.kind == "creeping") and self._holds_at_head(finding, place):
                explained[finding.id] = member.ratio, finding.accepted
        left = pair.ratio / math.prod(ratio for ratio, _ in explained.values())
        if not explained or left > 1 + max(pair.margin, self.threshold):
            return pair
        reasons = dict.fromkeys(reason for _, reason in explained.values())
        return replace(pair, regression=False, accepted="; ".join(reasons))
