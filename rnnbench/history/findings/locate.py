"""What the table says of each event: its series, its place, and whether it is still measured."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import get_args

import pandas as pd

from rnnbench.history.accepted import Acceptance
from rnnbench.history.change.answers import results_in
from rnnbench.history.change.current import Current
from rnnbench.history.change.faults import extent_of
from rnnbench.history.change.kinds import ANSWER, VERDICT, Change, OfResults
from rnnbench.history.excuses import Excuses, known_fault
from rnnbench.history.findings.events import Event, Located
from rnnbench.history.table.lines import State, label, verdicts
from rnnbench.history.table.places import Places
from rnnbench.history.table.samples import Entries
from rnnbench.history.table.setups import Setup
from rnnbench.store.entries import Shape

_NAMES = [
    "benchmark",
    "machine",
    "metric",
    "cell",
    "variant",
    "workload",
    "torch",
    "dtype",
    "device",
]


@dataclass(frozen=True)
class History:
    """The results of one line of commits."""

    folder: Path
    rows: pd.DataFrame
    accepted: Sequence[Acceptance]
    setups: Mapping[str, Setup]
    shapes: Mapping[str, Shape]
    places: Places
    entries: Entries
    excuses: Excuses

    @cached_property
    def current(self) -> Current:
        return Current(self.rows, self.setups)

    @cached_property
    def newest(self) -> pd.DataFrame:
        """The last row of each series on each machine and setup."""
        return self.rows.iloc[self.current.newest]

    def place(self, axis: str, row: pd.Series) -> str:
        """A row's commit, or its version of the package `axis`."""
        return str(row["commit"]) if axis == "commit" else self.setups[row["setup"]].versions[axis]


def text(cell: object) -> str:
    return cell if isinstance(cell, str) else ""


def located(history: History, events: list[Event]) -> Iterator[Located]:
    rows = history.rows
    position, commits = rows["position"].to_numpy(), rows["commit"].array
    first, newest = (rows.iloc[[getattr(e, name) for e in events]] for name in ("row", "newest"))
    facts = first[[*_NAMES, "params", "setup", "hardware", "commit", "cause", "reason", "target"]]
    facts = facts.assign(verdict=verdicts(first)).to_dict("records")
    latest = map(State.of, verdicts(newest), newest["cause"])
    for event, row, now in zip(events, facts, latest):
        state, start = (
            State.of(row["verdict"], row["cause"]),
            event.row if event.start is None else event.start,
        )
        is_open = event.after and event.worse and not event.recovered and event.axis == "commit"
        if is_open and event.kind != "fails at other sizes":
            end = history.current.passes_later(event.newest)
            event = event if end is None else replace(event, end=end, then=State("ok"))
        place = history.place(event.axis, {**row, "commit": commits[start]})
        state = now if now.is_like(state) and not now.is_vague else state
        is_verdict = bool(event.turn) and event.kind not in get_args(OfResults)
        excuse = known_fault(history.accepted, label(row), text(row["torch"]), state)
        one = Located(
            event,
            label(row),
            **{name: text(row[name]) for name in _NAMES},
            where=history.places.of(row),
            environment=history.places.environment_of(row),
            state=state,
            reason=event.detail or text(row["reason"]),
            gone=event.start is None and history.current.is_gone(event.newest),
            place="" if event.previous is None else place,
            after=-1 if event.previous is None else int(position[event.previous]),
            at=int(position[start]),
            excuse=excuse if is_verdict else "",
            is_own=bool(text(row["target"])),
        )
        if event.worse and not one.excuse and history.accepted:
            reason, earlier = history.excuses.of(change_of(history, one))
            yield replace(one, accepted=reason, earlier=earlier)
        else:
            yield replace(one, accepted=one.excuse)


def change_of(history: History, one: Located) -> Change:
    event, rows = one.event, history.rows
    first = event.span[0] if event.span and event.previous is None else event.row
    row, head = rows.iloc[first], rows.iloc[event.span[1] if event.span else event.row]
    prefix = "" if event.axis == "commit" else f"{event.axis}="
    sides = "", head["commit"]
    if event.previous is not None:
        old = rows.iloc[event.previous]
        sides = prefix + history.place(event.axis, old), prefix + history.place(event.axis, head)
    if event.after:
        after = event.after if event.kind == "fails at other sizes" else one.state
        extent = extent_of(history.entries.of(row) if after.verdict == "wrong" else {})
        states = event.before, after
        return Change(
            one.label, VERDICT, event.kind, *sides, states=states, torch=one.torch, extent=extent
        )
    if event.kind == "answer changed":
        answer = results_in(history.entries.of(row))
        return Change(one.label, ANSWER, event.kind, *sides, event.distance, answer=answer)
    size = event.ratio, event.margin, event.threshold
    return Change(one.label, one.metric, event.kind, *sides, *size)
