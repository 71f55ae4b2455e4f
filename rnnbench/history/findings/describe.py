"""A cause's events as a `Finding`."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rnnbench.cases.series import ERROR_METRICS, ROUND_METRICS
from rnnbench.history.accepted import accepted_finding
from rnnbench.history.commands import point_command
from rnnbench.history.compare.operators import OperatorChange, operator_changes
from rnnbench.history.findings.causes import Part, of_no_commit
from rnnbench.history.findings.events import Group, Located
from rnnbench.history.findings.finding import Finding, Member
from rnnbench.history.findings.locate import History, text
from rnnbench.history.findings.reproduce import (
    along_commits,
    along_versions,
    can_bisect,
    of_upgrades,
)
from rnnbench.history.findings.titles import title
from rnnbench.history.findings.upgrades import Upgrades
from rnnbench.history.table.lines import version_key
from rnnbench.history.table.samples import entry_of


def describe(history: History, cause: Sequence[Part]) -> Iterator[Finding]:
    """One finding, unless only some of its parts are accepted: those then stand alone."""
    reasons = [_accepted(history, [part]) for part in cause]
    if whole := _accepted(history, cause) or all(reasons) * reasons[0]:
        yield _finding(history, cause, whole)
        return
    yield _finding(history, [part for part, reason in zip(cause, reasons) if not reason], "")
    yield from (_finding(history, [part], why) for part, why in zip(cause, reasons) if why)


def _accepted(history: History, cause: Sequence[Part]) -> str:
    group = [one for part in cause for one in part.members]
    size = _ratio(group), len(set(map(_series, group)))
    return group[0].excuse or accepted_finding(history.accepted, cause[0].id, *size)


def _ratio(group: Group) -> float:
    return statistics.median(one.event.ratio for one in group)


def _series(one: Located) -> str:
    """A verdict and the errors behind it are the whole series', and a cost is one metric's."""
    whole = one.event.turn or one.metric in ("", *ERROR_METRICS)
    return one.label if whole else f"{one.label} {one.metric}"


def _worst_first(cause: Sequence[Part]) -> Group:
    """What is current leads. A verdict is on all of a series' rows, and drift decides it."""

    def rank(pair: tuple[int, Located]) -> tuple[object, ...]:
        one, event = pair[1], pair[1].event
        telling = (one.metric == "drift") == bool(event.turn)
        return event.recovered, one.gone, pair[0], not telling, -event.size_left, -event.row

    numbered = [(number, one) for number, part in enumerate(cause) for one in part.members]
    return [one for _, one in sorted(numbered, key=rank)]


def _finding(history: History, cause: Sequence[Part], accepted: str) -> Finding:
    rows, first, group = history.rows, cause[0].first, _worst_first(cause)
    worst, axis, events = group[0], first.event.axis, [one.event for one in group]
    row, setup = rows.iloc[worst.event.row], history.setups[rows["setup"].iloc[worst.event.row]]
    placing = worst.event if (worst.after, worst.at) == (first.after, first.at) else first.event
    start = rows.iloc[placing.row if placing.start is None else placing.start]
    before = start if placing.previous is None else rows.iloc[placing.previous]
    unmeasured, upgrades = math.nan, Upgrades.at(history, worst.event)
    old = row if worst.event.previous is None else rows.iloc[worst.event.previous]
    if worst.event.previous is None:
        command, bisect = point_command(history.folder, row, setup), ""
    elif upgrades.are_the_cause:
        command, bisect = of_upgrades(history.folder, worst.event, old, row, upgrades.parts)
    elif axis == "commit":
        head = rows.iloc[placing.span[1]] if placing.span else start
        command, bisect = along_commits(history.folder, worst.event, row, (before, head), setup)
        unmeasured = float(np.maximum(start["depth"] - before["depth"] - 1, 0))
        bisect = bisect if unmeasured > 0 and not placing.span else ""
    else:
        command, bisect = along_versions(history.folder, worst.event, old, row, history.setups)
    members: dict[tuple[str, str], Member] = {}
    for one in group:
        member = Member(_series(one), one.where, one.event.ratio, int(rows.index[one.event.row]))
        members.setdefault(member[:2], member)
    regression = first.event.worse and "benchmark version" not in first.event.changed
    over = all(one.event.recovered or one.gone for one in group)
    gone = [rows["date"].iloc[one.event.newest] for one in group if not one.event.recovered]
    finding = Finding(
        id=cause[0].id,
        kind=first.event.kind,
        title="",
        regression=regression,
        ratio=_ratio(group),
        noise=float(np.median([event.noise for event in events])),
        recovered=all(event.recovered for event in events),
        confirmed=any(event.confirmed for event in events),
        axis=axis,
        previous=history.place(axis, before) * bool(first.place),
        start=first.place,
        unmeasured=unmeasured,
        changed=upgrades.changed(first.event.changed),
        subject="" if of_no_commit(placing) else text(start["subject"]),
        link="" if of_no_commit(placing) else text(start["link"]),
        machines=tuple(sorted({one.machine for one in group})),
        series=tuple(sorted(set(map(_series, group)))),
        reason=worst.reason if worst.event.after else "",
        accepted=accepted,
        command=command.text,
        row=int(rows.index[worst.event.row]),
        members=tuple(members.values()),
        worst_ratio=worst.event.ratio,
        worst_series=_series(worst),
        ended=_ended(history, group),
        last_measured=f"{max(gone):%Y-%m-%d}" if over and gone else "",
        unpaired=worst.event.unpaired or upgrades.are_the_cause,
        operators=_operators(history, worst),
        bisect=bisect if regression and not worst.excuse and can_bisect(worst.event, row) else "",
        command_note=command.note,
        size_left=worst.event.size_left,
    )
    said = title(finding, group, history, (before, start)), upgrades.sentence
    return replace(finding, title=" ".join(filter(None, said)))


def _ended(history: History, group: Group) -> str:
    """Where the last of them recovered."""
    ends, axis = [one.event.end for one in group], group[0].event.axis
    if None in ends:
        return ""
    own = history.rows.iloc[ends].sort_values("position")[["commit", "setup"]]
    places = [history.place(axis, row) for row in own.to_dict("records")]
    return places[-1] if axis == "commit" else max(places, key=version_key)


def _operators(history: History, one: Located) -> tuple[OperatorChange, ...]:
    event = one.event
    if one.metric not in ROUND_METRICS or event.turn or event.previous is None:
        return ()
    sides = event.previous, event.span[1] if event.span else event.row
    entries = [entry_of(history.folder, history.rows.iloc[side]) for side in sides]
    base, head = (own.get("metrics", {}).get(one.metric, {}).get("operators") for own in entries)
    return operator_changes(base, head)
