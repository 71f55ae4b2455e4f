"""Applies the acceptances to a comparison, and writes new ones."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeVar

import pandas as pd

from rnnbench.history.accepted import Acceptance, accept
from rnnbench.history.change.kinds import Change
from rnnbench.history.compare.comparison import Comparison, ValuePair, VerdictChange
from rnnbench.history.excuses import Excuses
from rnnbench.history.findings.find import find_findings
from rnnbench.history.lineage import Lineage
from rnnbench.history.table.load import read_folder

_Row = TypeVar("_Row", ValuePair, VerdictChange)


def excuses_for(
    folder: Path, accepted: Sequence[Acceptance], rows: pd.DataFrame | None = None
) -> Excuses:
    """All results are read only if they are needed: for an order of commits, or a finding's id."""
    history: Callable[[], pd.DataFrame] = cache(
        lambda: read_folder(folder)[0] if rows is None else rows
    )
    lineage = Lineage(folder, history)
    if not any(entry.finding for entry in accepted):
        return Excuses(accepted, lineage)
    of_ids = [
        Excuses([], lineage).acceptance(change, finding.accepted)
        for finding in find_findings(folder, history(), [a for a in accepted if not a.change])
        if finding.accepted
        for change in _largest(finding.changes)
    ]
    return Excuses([*accepted, *of_ids], lineage)


def with_accepted(
    comparison: Comparison,
    folder: Path,
    accepted: Sequence[Acceptance],
    rows: pd.DataFrame | None = None,
) -> Comparison:
    if not accepted or not any(row.fails for row in comparison.rows):
        return comparison
    excuses = excuses_for(folder, accepted, rows)

    def excused(row: _Row) -> _Row:
        if not row.fails:
            return row
        reason, earlier = excuses.of(row.change)
        return replace(row, accepted=reason, earlier=earlier)

    values, verdicts = map(excused, comparison.values), map(excused, comparison.verdicts)
    return replace(comparison, values=list(values), verdicts=list(verdicts))


def accept_changes(
    folder: Path, excuses: Excuses, changes: Iterable[Change], reason: str, comment: str
) -> tuple[Path, list[Acceptance]]:
    """The file, and what was added to it."""
    added = [excuses.acceptance(change, reason) for change in _largest(changes)]
    return accept(folder, added, comment), added


def _largest(changes: Iterable[Change]) -> list[Change]:
    """Of one that several machines or environments show. Each answer and fault stands alone."""
    found: dict[object, Change] = {}
    for change in sorted(changes, key=lambda change: change.size if change.size > 0 else 0.0):
        distance = f"{change.size:.3g}" if change.answer else ""
        fault = change.states and (change.states[1], change.extent.length, change.base, change.head)
        errors = tuple(f"{name} {error:.1e}" for name, error in change.extent.errors)
        found[change.series, change.metric, change.kind, fault, errors, distance] = change
    return sorted(found.values(), key=lambda change: (change.series, change.metric))
