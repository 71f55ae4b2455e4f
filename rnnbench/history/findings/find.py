"""From events in single series to findings: one per cause, worst first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rnnbench.history.accepted import Acceptance
from rnnbench.history.excuses import Excuses
from rnnbench.history.findings.causes import by_cause, by_fault, parts, with_accepted_ids
from rnnbench.history.findings.describe import describe
from rnnbench.history.findings.error_events import error_events
from rnnbench.history.findings.events import Event
from rnnbench.history.findings.finding import Finding, Kind
from rnnbench.history.findings.latest_events import latest_events
from rnnbench.history.findings.level_events import Progress, level_events
from rnnbench.history.findings.locate import History, located
from rnnbench.history.findings.result_events import result_events
from rnnbench.history.findings.state_events import state_events
from rnnbench.history.findings.version_events import version_events
from rnnbench.history.lineage import Lineage
from rnnbench.history.table.ancestry import Ancestry
from rnnbench.history.table.lines import State, label, verdicts
from rnnbench.history.table.places import Places
from rnnbench.history.table.samples import Entries
from rnnbench.history.table.setups import setups_of, with_setup
from rnnbench.history.table.workloads import shapes

_GRAVITY: dict[Kind, int] = {
    "verdict changed": 0,
    "answer changed": 0,
    "more wrong": 1,
    "drift grew past its limit": 1,
    "started failing": 2,
    "fails at other sizes": 2,
    "fault": 3,
    "larger error": 4,
    "slower": 5,
    "creeping": 5,
    "more memory": 6,
}
_CONTEXT = 30  # commits before its fork with which a branch is compared


def find_findings(
    folder: Path,
    rows: pd.DataFrame,
    accepted: Sequence[Acceptance] = (),
    progress: Progress = lambda share: None,
) -> list[Finding]:
    everything = rows
    excuses = Excuses(accepted, Lineage(folder, lambda: everything))
    if (discarded := (rows["source"] == "dirty") & ~rows["mainline"]).any():
        rows = rows[~discarded]
    if rows.empty:
        return []
    rows, commits = with_setup(rows), rows["commit"].unique().tolist()
    facts = setups_of(rows), shapes(rows), Places([rows]), Entries(folder)
    history = History(folder, rows, accepted, *facts, excuses)
    git = Ancestry.read(folder, commits)
    if len(git.branches) < 2:
        return sorted(_along(history, progress), key=_gravity)
    told = git.branches[0].commits | (set(commits) - git.measured)
    main = rows[rows["commit"].isin(told)]
    found = _along(replace(history, rows=main), progress)
    for branch in git.branches[1:]:
        shared = [commit for commit in commits if commit in branch.commits and commit in told]
        of_branch = rows[rows["commit"].isin({*shared[-_CONTEXT:], *(branch.commits - told)})]
        # What lasts of a merged branch, the main one tells at the merge.
        since = main[main["depth"] >= git.joined.get(branch.tip, math.inf)]
        known = {finding.id for finding in found}
        found += [
            replace(finding, recovered=finding.recovered or branch.abandoned)
            for finding in _along(replace(history, rows=of_branch), lambda share: None)
            if finding.id not in known
            and rows["commit"][finding.row] not in told
            and not _has_series(since, rows.loc[finding.row])
        ]
        told |= branch.commits
    return sorted(found, key=_gravity)


def _has_series(rows: pd.DataFrame, row: pd.Series) -> bool:
    keys = ["machine", "setup", "benchmark", "params"]
    return bool((rows[keys] == row[keys]).all(axis=1).any())


def _along(history: History, progress: Progress) -> list[Finding]:
    rows = history.rows
    across = list(version_events(history.folder, rows, history.entries))
    values, states = [*level_events(rows, progress), *error_events(rows)], list(state_events(rows))
    history.current.drop(
        [event.row for event in states if event.start is not None and event.confirmed]
    )
    events = [*across, *values, *latest_events(rows, values), *result_events(rows, history.entries)]
    events += _unexplained(rows, states, across)
    found = located(history, [*events, *_untold_faults(history, events)])
    causes = [with_accepted_ids(history.accepted, cause) for cause in by_cause(parts(found))]
    return [one for cause in by_fault(causes) for one in describe(history, cause)]


def _untold_faults(history: History, events: Sequence[Event]) -> Iterator[Event]:
    """Whatever its history, a series that is wrong now is in a finding that is not over."""
    current, rows = history.current, history.rows
    lasting = [
        event
        for event in events
        if event.worse and event.after and event.after.verdict == "wrong" and not event.recovered
        if not current.is_gone(event.newest) and event.kind != "more wrong"
    ]
    lines = {current.line[event.newest] for event in lasting if event.axis == "commit"}
    on_hosts = {current.on_host[event.row] for event in lasting if event.axis != "commit"}
    for row in current.wrong_now():
        if current.line[row] not in lines and current.on_host[row] not in on_hosts:
            state = State.of("wrong", rows["cause"].iloc[row])
            yield Event("fault", row, None, after=state, changed=(), worse=True, span=(row, row))


def _unexplained(rows: pd.DataFrame, events: list[Event], across: list[Event]) -> list[Event]:
    """Drop a standing fault of which a change between versions already tells."""

    def identities(positions: Sequence[int | None]) -> list[tuple[str, ...]]:
        chosen = rows.iloc[positions]
        return list(zip(chosen["machine"], map(label, chosen.to_dict("records")), verdicts(chosen)))

    faults = [event.row for event in events if event.kind == "fault"]
    told = set(identities([row for e in across if e.turn for row in (e.row, e.previous)]))
    stale = {row for row, key in zip(faults, identities(faults)) if key in told}
    return [event for event in events if event.kind != "fault" or event.row not in stale]


def _gravity(finding: Finding) -> tuple[bool, bool, bool, int, float, int, str]:
    size = finding.size_left or 1.0
    return (
        not finding.needs_attention,
        finding.recovered or bool(finding.last_measured),
        not finding.regression,
        _GRAVITY.get(finding.kind, len(_GRAVITY)),
        -size * (1 if finding.confirmed else 0.5),
        -finding.count,
        finding.id,
    )
