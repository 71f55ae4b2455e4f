"""A cause's events as a `Finding`."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from rnnbench.cases.series import ROUND_METRICS
from rnnbench.history.compare.operators import OperatorChange, operator_changes
from rnnbench.history.findings.causes import Part, of_no_commit, ratio_of, series_of
from rnnbench.history.findings.events import Group, Located
from rnnbench.history.findings.finding import Finding, Member
from rnnbench.history.findings.locate import History, change_of, text
from rnnbench.history.findings.reproduce import commands_for
from rnnbench.history.findings.titles import title
from rnnbench.history.findings.upgrades import Upgrades
from rnnbench.history.table.lines import version_key


def describe(history: History, cause: Sequence[Part]) -> Iterator[Finding]:
    """One finding, unless only some of it is accepted: that then stands alone."""
    if not any(one.accepted for part in cause for one in part.members):
        yield _finding(history, cause)
        return
    unaccepted = [
        Part(members) for part in cause if (members := list(filter(_is_open, part.members)))
    ]
    accepted = [
        Part(members) for part in cause if (members := list(filterfalse(_is_open, part.members)))
    ]
    found = [_finding(history, parts) for parts in (unaccepted, accepted) if parts]
    if found[1:] and found[0].id == found[1].id:
        found[1] = replace(found[1], id=hashlib.sha256(found[1].id.encode()).hexdigest()[:8])
    yield from found


def _is_open(one: Located) -> bool:
    return one.event.worse and not (one.accepted or one.event.recovered or one.gone)


def _worst_first(cause: Sequence[Part]) -> Group:
    """What is current leads. A verdict is on all of a series' rows, and drift decides it."""

    def rank(pair: tuple[int, Located]) -> tuple[object, ...]:
        one, event = pair[1], pair[1].event
        telling = (one.metric == "drift") == bool(event.turn)
        return (
            not event.worse,
            event.recovered,
            one.gone,
            pair[0],
            not telling,
            -event.size_left,
            -event.row,
        )

    numbered = [(number, one) for number, part in enumerate(cause) for one in part.members]
    return [one for _, one in sorted(numbered, key=rank)]


def _finding(history: History, cause: Sequence[Part]) -> Finding:
    cause = _mended_elsewhere(history, cause)
    rows, first, group = history.rows, cause[0].first, _worst_first(cause)
    worst, axis, events = group[0], first.event.axis, [one.event for one in group]
    placing = worst.event if (worst.after, worst.at) == (first.after, first.at) else first.event
    placing = placing if (placing.axis, placing.kind) == (axis, first.event.kind) else first.event
    start = rows.iloc[placing.row if placing.start is None else placing.start]
    before = start if placing.previous is None else rows.iloc[placing.previous]
    unmeasured, upgrades = math.nan, Upgrades.at(history, worst.event)
    if axis == "commit" and placing.previous is not None and not upgrades.are_the_cause:
        unmeasured = float(np.maximum(start["depth"] - before["depth"] - 1, 0))
    ends = before, rows.iloc[placing.span[1]] if placing.span else start
    command, bisect = commands_for(history, group, ends, upgrades)
    is_placed = axis == "commit" and not upgrades.are_the_cause and not unmeasured > 0
    members: dict[tuple[str, str], Member] = {}
    for one in group:
        member = Member(series_of(one), one.where, one.event.ratio, int(rows.index[one.event.row]))
        members.setdefault(member[:2], member)
    regression = any(event.worse for event in events)
    deciding = [one for one in group if one.event.worse == regression]  # whether it is still so
    over = all(one.event.recovered or one.gone for one in deciding)
    gone = [rows["date"].iloc[one.event.newest] for one in deciding if not one.event.recovered]
    finding = Finding(
        id=cause[0].id,
        kind=first.event.kind,
        title="",
        regression=regression,
        ratio=ratio_of(group),
        noise=float(np.median([event.noise for event in events])),
        recovered=all(one.event.recovered for one in deciding),
        confirmed=any(event.confirmed for event in events),
        axis=axis,
        previous=history.place(axis, before) if first.place else "",
        start=first.place,
        unmeasured=unmeasured,
        changed=upgrades.changed(first.event.changed),
        subject="" if of_no_commit(placing) else text(start["subject"]),
        link="" if of_no_commit(placing) else text(start["link"]),
        machines=tuple(sorted({one.machine for one in group})),
        series=tuple(sorted(set(map(series_of, group)))),
        reason=worst.reason if worst.event.after or worst.event.detail else "",
        accepted="; ".join(dict.fromkeys(one.accepted for one in group if one.accepted)),
        command=command.text,
        row=int(rows.index[worst.event.row]),
        members=tuple(members.values()),
        worst_ratio=worst.event.ratio,
        worst_series=series_of(worst),
        ended=_ended(history, deciding),
        last_measured=f"{max(gone):%Y-%m-%d}" if over and gone else "",
        unpaired=worst.event.unpaired or upgrades.are_the_cause,
        operators=_operators(history, worst),
        bisect=bisect if regression and not (worst.accepted or is_placed or placing.span) else "",
        command_note=command.note,
        size_left=worst.event.size_left,
        earlier=next((one.earlier for one in group if one.earlier), ""),
        distance=worst.event.distance,
        changes=tuple(change_of(history, one) for one in group if one.event.worse),
    )
    said = title(finding, group, history, placing, (before, start)), upgrades.sentence
    return replace(finding, title=" ".join(filter(None, said)))


def _mended_elsewhere(history: History, cause: Sequence[Part]) -> list[Part]:
    """A machine that has not run since goes by another that had the same change, and recovered."""
    events = [one for part in cause for one in part.members]
    ends = {
        (one.label, one.metric): one.event
        for one in events
        if one.event.recovered and one.event.axis == "commit"
    }

    def mended(one: Located) -> Located:
        other = ends.get((one.label, one.metric))
        if one.event.recovered or not other or other.end is None:
            return one
        if not history.current.goes_by(one.event.newest, other.end):
            return one
        return replace(one, event=replace(one.event, end=other.end, then=other.then))

    return [Part(list(map(mended, part.members))) for part in cause]


def _ended(history: History, group: Group) -> str:
    """Where the last of them recovered."""
    ends, axis = [one.event.end for one in group], group[0].event.axis
    if None in ends:
        return ""
    ending = history.rows.iloc[ends].sort_values("position")[["commit", "setup"]]
    places = [history.place(axis, row) for row in ending.to_dict("records")]
    return places[-1] if axis == "commit" else max(places, key=version_key)


def _operators(history: History, one: Located) -> tuple[OperatorChange, ...]:
    event = one.event
    if one.metric not in ROUND_METRICS or event.turn or event.previous is None:
        return ()
    sides = event.previous, event.span[1] if event.span else event.row
    base, head = (history.entries.operators(history.rows.iloc[side]) for side in sides)
    return operator_changes(base, head)
