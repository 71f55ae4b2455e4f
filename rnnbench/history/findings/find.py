"""From events in single series to findings: one per cause, worst first."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rnnbench.history.accepted import Acceptance, accepted_finding, known_fault
from rnnbench.history.findings.branches import Branch, branches
from rnnbench.history.findings.clusters import Group, by_place
from rnnbench.history.findings.events import Event
from rnnbench.history.findings.level_events import Progress, level_events
from rnnbench.history.findings.reproduce import command
from rnnbench.history.findings.state_events import state_events
from rnnbench.history.findings.titles import title
from rnnbench.history.findings.version_events import version_events
from rnnbench.history.table.lines import label, verdicts, with_setup

COLUMNS = [
    *("id", "kind", "title", "regression", "news", "ratio", "noise", "count", "recovered"),
    *("confirmed", "axis", "previous", "start", "unmeasured", "changed", "subject", "link"),
    *("machines", "series", "reason", "accepted", "command", "row"),
]
_GRAVITY = [
    "verdict changed",
    "drift grew past its limit",
    "started failing",
    "fault",
    "slower",
    "more memory",
]
_FACTS = [
    "benchmark",
    "params",
    "metric",
    "cell",
    "variant",
    "workload",
    "machine",
    "commit",
    "torch",
    "position",
    "cause",
]

_CONTEXT = 30  # commits before its fork against which a branch is held


def find_findings(
    folder: Path,
    rows: pd.DataFrame,
    accepted: Sequence[Acceptance] = (),
    progress: Progress = lambda share: None,
) -> pd.DataFrame:
    """`row` is the index in `rows` of the series that shows a finding best."""
    if rows.empty:
        return pd.DataFrame(columns=COLUMNS)
    rows, commits = with_setup(rows), rows["commit"].unique().tolist()
    main, *others = branches(folder, commits)
    own = _on(rows, main, main.commits) if others else rows
    found, told = _along(folder, own, accepted, progress), set(main.commits)
    for branch in others:
        shared = [commit for commit in commits if commit in branch.commits and commit in told]
        own = _on(rows, branch, {*shared[-_CONTEXT:], *(branch.commits - told)})
        known = {finding["id"] for finding in found}
        found += [
            finding | ({"recovered": True, "news": False} if branch.abandoned else {})
            for finding in _along(folder, own, accepted, lambda share: None)
            if finding["id"] not in known and rows["commit"][finding["row"]] not in told
        ]
        told |= branch.commits
    return pd.DataFrame(sorted(found, key=_gravity), columns=COLUMNS)


def _on(rows: pd.DataFrame, branch: Branch, commits: set[str]) -> pd.DataFrame:
    own = rows[rows["commit"].isin(commits)]
    return own.assign(depth=own["commit"].map(branch.depths).astype(float))


def _along(
    folder: Path, rows: pd.DataFrame, accepted: Sequence[Acceptance], progress: Progress
) -> list[dict[str, Any]]:
    """The findings in one line of commits."""
    across = list(version_events(rows))
    events = [*level_events(rows, progress), *state_events(rows)]
    events = [*across, *_unexplained(rows, events, across)]
    own = rows.iloc[[event.row for event in events]]
    facts = own[_FACTS].assign(verdict=verdicts(own)).to_dict("records")
    position = rows["position"].to_numpy()
    groups: dict[tuple[Any, ...], Group] = defaultdict(list)
    for event, fact in zip(events, facts):
        fact["label"] = label(fact)
        fact["at"] = int(position[event.row if event.start is None else event.start])
        fact["after"] = -1 if event.previous is None else int(position[event.previous])
        fact["excuse"] = event.detail and known_fault(
            accepted, fact["label"], fact["torch"], fact["verdict"], fact["cause"]
        )
        by_version = "torch" in event.changed
        # One commit is one cause. A fault that was always there, or came with torch, is its
        # variant's.
        scope = fact["variant"] if event.detail and (by_version or event.kind == "fault") else ""
        key = (
            event.kind,
            event.detail,
            event.changed,
            str(scope),
            fact["torch"] if by_version else "",
        )
        groups[*key, fact["excuse"]].append((event, fact))
    return [
        _finding(folder, rows, cluster, accepted)
        for (kind, _, changed, *_), group in groups.items()
        for cluster in ([group] if kind == "fault" or "torch" in changed else by_place(group))
    ]


def _unexplained(rows: pd.DataFrame, events: list[Event], across: list[Event]) -> list[Event]:
    """Drop a standing fault of which a change between torch versions already tells."""
    faults = [event for event in events if event.kind == "fault"]
    told = [row for event in across if event.detail for row in (event.row, event.previous)]
    if not faults or not told:
        return events

    def identities(positions: list[Any]) -> list[tuple[Any, ...]]:
        own = rows.iloc[positions]
        return list(zip(own["machine"], own["params"], verdicts(own)))

    known = set(identities(told))
    stale = {e.row for e, key in zip(faults, identities([e.row for e in faults])) if key in known}
    return [event for event in events if event.kind != "fault" or event.row not in stale]


def _finding(
    folder: Path, rows: pd.DataFrame, group: Group, accepted: Sequence[Acceptance]
) -> dict[str, Any]:
    events, facts = [event for event, _ in group], [fact for _, fact in group]
    first, by_version = events[0], "torch" in events[0].changed
    # The clearest among the series that place it best; of a standing fault, its newest row.
    spot = facts[0]["after"], facts[0]["at"]
    best, _ = max(
        (pair for pair in group if (pair[1]["after"], pair[1]["at"]) == spot), key=_clarity
    )
    row, start = rows.iloc[best.row], rows.iloc[best.row if best.start is None else best.start]
    before = None if best.previous is None else rows.iloc[best.previous]
    axis = "torch" if by_version else "commit"
    series = sorted(
        {
            f["label"] if first.detail or pd.isna(f["metric"]) else f"{f['label']} {f['metric']}"
            for f in facts
        }
    )
    ratio = float(np.median([event.ratio for event in events]))
    between = math.nan if before is None or by_version else start["depth"] - before["depth"] - 1
    place = "" if before is None else start[axis]
    identity = (
        first.kind,
        first.detail,
        first.changed,
        place,
        row["variant"] if first.detail and (by_version or before is None) else "",
    )
    name = hashlib.sha256(repr((*identity, facts[0]["excuse"])).encode()).hexdigest()[:8]
    reason = facts[0]["excuse"] or accepted_finding(accepted, name, ratio, len(series))
    recovered = all(event.recovered for event in events)
    regression = first.worse and "benchmark version" not in first.changed
    finding = {
        "id": name,
        "kind": first.kind,
        "regression": regression,
        "news": regression and not recovered and not reason,
        "ratio": ratio,
        "noise": float(np.median([event.noise for event in events])),
        "count": len(series),
        "recovered": recovered,
        "confirmed": any(event.confirmed for event in events),
        "axis": axis,
        "previous": "" if before is None else before[axis],
        "start": place,
        "unmeasured": max(between, 0) if between == between else math.nan,
        "changed": ", ".join(first.changed),
        "subject": start["subject"] if place and not by_version else None,
        "link": start["link"] if place and not by_version else None,
        "machines": ", ".join(sorted({fact["machine"] for fact in facts})),
        "series": "; ".join(series),
        "reason": row["reason"] if first.detail and first.detail != "absent" else None,
        "accepted": reason or None,
        "command": command(folder, row, before, start, by_version),
        "row": rows.index[best.row],
    }
    return finding | {"title": title(finding, first.detail, facts)}


def _clarity(pair: tuple[Event, dict[str, Any]]) -> tuple[Any, ...]:
    """A verdict is on all of a series' rows, and drift is the quickest to measure again."""
    event, fact = pair
    size = abs(math.log(event.ratio)) if event.ratio > 0 else event.row
    return not event.recovered, fact["metric"] == "drift", size


def _gravity(finding: dict[str, Any]) -> tuple[Any, ...]:
    kind = _GRAVITY.index(finding["kind"]) if finding["kind"] in _GRAVITY else len(_GRAVITY)
    size = abs(math.log(finding["ratio"])) if finding["ratio"] > 0 else 1.0
    weight = size * math.sqrt(finding["count"])
    return (
        not finding["news"],
        finding["recovered"],
        not finding["regression"],
        not finding["confirmed"],
        kind,
        -weight,
        finding["id"],
    )
