"""From events in single series to findings: one per cause, worst first."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.history.accepted import Acceptance, accepted_finding, known_fault
from rnnbench.history.findings.branches import Branch, branches
from rnnbench.history.findings.clusters import Group, by_place
from rnnbench.history.findings.error_events import error_events
from rnnbench.history.findings.events import Event, Located
from rnnbench.history.findings.finding import Finding, Kind
from rnnbench.history.findings.level_events import Progress, level_events
from rnnbench.history.findings.reproduce import change_command, run_command
from rnnbench.history.findings.state_events import state_events
from rnnbench.history.findings.titles import title
from rnnbench.history.findings.version_events import version_events
from rnnbench.history.table.lines import State, label, verdicts
from rnnbench.history.table.setups import Setup, setups_of, with_setup
from rnnbench.history.table.workloads import shapes
from rnnbench.store.entries import Shape

_GRAVITY: list[Kind] = [
    "verdict changed",
    "drift grew past its limit",
    "started failing",
    "fault",
    "larger error",
    "slower",
    "more memory",
]
_NAMES = ["benchmark", "machine", "metric", "cell", "variant", "workload", "torch"]
_CONTEXT = 30  # commits before its fork with which a branch is compared


@dataclass(frozen=True)
class _History:
    """The results of one line of commits."""

    folder: Path
    rows: pd.DataFrame
    accepted: Sequence[Acceptance]
    setups: Mapping[str, Setup]
    shapes: Mapping[str, Shape]


def find_findings(
    folder: Path,
    rows: pd.DataFrame,
    accepted: Sequence[Acceptance] = (),
    progress: Progress = lambda share: None,
) -> list[Finding]:
    if rows.empty:
        return []
    rows, commits = with_setup(rows), rows["commit"].unique().tolist()
    history = _History(folder, rows, accepted, setups_of(rows), shapes(rows))
    main, *others = branches(folder, commits)
    own = _on(rows, main, main.commits) if others else rows
    found, told = _along(replace(history, rows=own), progress), set(main.commits)
    for branch in others:
        shared = [commit for commit in commits if commit in branch.commits and commit in told]
        own = _on(rows, branch, {*shared[-_CONTEXT:], *(branch.commits - told)})
        known = {finding.id for finding in found}
        found += [
            replace(finding, recovered=finding.recovered or branch.abandoned)
            for finding in _along(replace(history, rows=own), lambda share: None)
            if finding.id not in known and rows["commit"][finding.row] not in told
        ]
        told |= branch.commits
    return sorted(found, key=_gravity)


def _on(rows: pd.DataFrame, branch: Branch, commits: set[str]) -> pd.DataFrame:
    own = rows[rows["commit"].isin(commits)]
    return own.assign(depth=own["commit"].map(branch.depths).astype(float))


def _along(history: _History, progress: Progress) -> list[Finding]:
    rows = history.rows
    across = list(version_events(history.folder, rows))
    events = [*level_events(rows, progress), *state_events(rows), *error_events(rows)]
    groups: dict[tuple[object, ...], Group] = defaultdict(list)
    for one in _located(history, [*across, *_unexplained(rows, events, across)]):
        event = one.event
        scope = one.variant * _of_variant(event)
        groups[event.kind, event.turn, event.changed, scope, one.version, one.excuse].append(one)
    return [
        _finding(history, cluster)
        for group in groups.values()
        for cluster in ([group] if _of_no_commit(group[0].event) else by_place(group))
    ]


def _of_no_commit(event: Event) -> bool:
    """Whether it was always there, or came with a package."""
    return event.kind == "fault" or event.axis != "commit"


def _of_variant(event: Event) -> bool:
    """One commit is one cause. A fault that came with no commit is its variant's."""
    return bool(event.turn) and _of_no_commit(event)


def _unexplained(rows: pd.DataFrame, events: list[Event], across: list[Event]) -> list[Event]:
    """Drop a standing fault of which a change between versions already tells."""

    def identities(positions: Sequence[int | None]) -> list[tuple[str, ...]]:
        own = rows.iloc[positions]
        return list(zip(own["machine"], map(label, own.to_dict("records")), verdicts(own)))

    faults = [event.row for event in events if event.kind == "fault"]
    told = set(identities([row for e in across if e.turn for row in (e.row, e.previous)]))
    stale = {row for row, key in zip(faults, identities(faults)) if key in told}
    return [event for event in events if event.kind != "fault" or event.row not in stale]


def _located(history: _History, events: list[Event]) -> Iterator[Located]:
    own = history.rows.iloc[[event.row for event in events]]
    position = history.rows["position"].to_numpy()
    facts = own[[*_NAMES, "params", "setup", "cause"]].assign(verdict=verdicts(own))
    for event, row in zip(events, facts.to_dict("records")):
        state = State.of(row["verdict"], row["cause"])
        yield Located(
            event,
            label(row),
            **{name: _text(row[name]) for name in _NAMES},
            version=history.setups[row["setup"]].versions.get(event.axis, ""),
            after=-1 if event.previous is None else int(position[event.previous]),
            at=int(position[event.row if event.start is None else event.start]),
            excuse=event.turn and known_fault(history.accepted, label(row), row["torch"], state),
        )


def _text(cell: object) -> str:
    return cell if isinstance(cell, str) else ""


def _finding(history: _History, group: Group) -> Finding:
    rows, events = history.rows, [one.event for one in group]
    # The clearest among the series that place it best; of a standing fault, its newest row.
    placed = [one for one in group if (one.after, one.at) == (group[0].after, group[0].at)]
    best = max(placed, key=_clarity).event
    row, start = rows.iloc[best.row], rows.iloc[best.row if best.start is None else best.start]
    previous, place, unmeasured, also = "", "", math.nan, {}
    if best.previous is None:
        command = run_command(history.folder, row, history.setups[row["setup"]])
    else:
        before = rows.iloc[best.previous]
        command = change_command(history.folder, best, (row, before, start), history.setups)
        if best.axis == "commit":
            previous, place = before["commit"], start["commit"]
            unmeasured = float(np.maximum(start["depth"] - before["depth"] - 1, 0))
        else:
            also = history.setups[before["setup"]].differences(history.setups[row["setup"]])
            previous, place = also.pop(best.axis)
    series = tuple(sorted({_series(one) for one in group}))
    ratio, excuse = float(np.median([event.ratio for event in events])), group[0].excuse
    # Users' files name findings by this id, so nothing in it may change.
    variant = row["variant"] if _of_variant(best) else ""
    identity = best.kind, best.turn, best.changed, place, variant, excuse
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
    finding = Finding(
        id=name,
        kind=best.kind,
        title="",
        regression=events[0].worse and "benchmark version" not in best.changed,
        ratio=ratio,
        noise=float(np.median([event.noise for event in events])),
        recovered=all(event.recovered for event in events),
        confirmed=any(event.confirmed for event in events),
        axis=best.axis,
        previous=previous,
        start=place,
        unmeasured=unmeasured,
        changed=best.changed,
        subject="" if _of_no_commit(best) else _text(start["subject"]),
        link="" if _of_no_commit(best) else _text(start["link"]),
        machines=tuple(sorted({one.machine for one in group})),
        series=series,
        reason=_text(row["reason"]) if best.after else "",
        accepted=excuse or accepted_finding(history.accepted, name, ratio, len(series)),
        command=command,
        row=int(rows.index[best.row]),
    )
    return replace(finding, title=title(finding, group, history.shapes, also))


def _series(one: Located) -> str:
    """A verdict and the errors behind it are the whole series', and a cost is one metric's."""
    whole = one.event.turn or one.metric in ("", *ERROR_METRICS)
    return one.label if whole else f"{one.label} {one.metric}"


def _clarity(one: Located) -> tuple[bool, bool, float]:
    """A verdict is on all of a series' rows, and drift is the quickest to measure again."""
    event = one.event
    size = abs(math.log(event.ratio)) if event.ratio > 0 else event.row
    return not event.recovered, (one.metric == "drift") == bool(event.turn), size


def _gravity(finding: Finding) -> tuple[bool, bool, bool, bool, int, float, str]:
    kind = _GRAVITY.index(finding.kind) if finding.kind in _GRAVITY else len(_GRAVITY)
    size = abs(math.log(finding.ratio)) if finding.ratio > 0 else 1.0
    return (
        not finding.needs_attention,
        finding.recovered,
        not finding.regression,
        not finding.confirmed,
        kind,
        -size * math.sqrt(finding.count),
        finding.id,
    )
