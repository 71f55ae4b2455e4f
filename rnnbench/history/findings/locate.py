"""What the table says of each event: its series, its place, and whether it is still measured."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rnnbench.history.accepted import Acceptance, known_fault
from rnnbench.history.findings.events import Event, Located
from rnnbench.history.table.lines import SERIES, TRACK, State, label, numbered, verdicts
from rnnbench.history.table.places import Places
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
_DAY = 86_400_000
_DROPPED_DAYS, _DROPPED_COMMITS = 90, 3  # of later results without a series; or else a year


@dataclass(frozen=True)
class History:
    """The results of one line of commits."""

    folder: Path
    rows: pd.DataFrame
    accepted: Sequence[Acceptance]
    setups: Mapping[str, Setup]
    shapes: Mapping[str, Shape]
    places: Places

    def place(self, axis: str, row: pd.Series) -> str:
        """A row's commit, or its version of the package `axis`."""
        return str(row["commit"]) if axis == "commit" else self.setups[row["setup"]].versions[axis]


def text(cell: object) -> str:
    return cell if isinstance(cell, str) else ""


def located(history: History, events: list[Event]) -> Iterator[Located]:
    rows = history.rows
    position, commits = rows["position"].to_numpy(), rows["commit"].array
    own, newest = (rows.iloc[[getattr(e, name) for e in events]] for name in ("row", "newest"))
    facts = own[[*_NAMES, "params", "setup", "hardware", "commit", "cause", "reason"]]
    facts = facts.assign(verdict=verdicts(own)).to_dict("records")
    latest = map(State.of, verdicts(newest), newest["cause"])
    for event, row, now, gone in zip(events, facts, latest, _gone(rows, events)):
        state, start = (
            State.of(row["verdict"], row["cause"]),
            event.row if event.start is None else event.start,
        )
        place = history.place(event.axis, {**row, "commit": commits[start]})
        state = now if now.is_like(state) and not now.is_vague else state
        yield Located(
            event,
            label(row),
            **{name: text(row[name]) for name in _NAMES},
            where=history.places.of(row),
            environment=history.places.environment_of(row),
            state=state,
            reason=text(row["reason"]),
            gone=gone,
            place="" if event.previous is None else place,
            after=-1 if event.previous is None else int(position[event.previous]),
            at=int(position[start]),
            excuse=event.turn and known_fault(history.accepted, label(row), row["torch"], state),
        )


def _gone(rows: pd.DataFrame, events: list[Event]) -> list[bool]:
    """A verdict is its environment's. A cost lives on wherever its machine measures the series."""
    if not events:
        return []
    dates, track = rows["date"].array.asi8, numbered(rows, TRACK + SERIES)
    runs = ~rows["commit"].duplicated() & ~rows["source"].isin(["dirty", "none"])
    later = np.sort(dates[runs.to_numpy()])
    last = {
        whole: pd.Series(dates).groupby(line).transform("max").to_numpy()
        for whole, line in ((True, track), (False, numbered(rows, ["machine", *SERIES])))
    }
    dropped = {track[event.row] for event in events if event.start is not None and event.confirmed}

    def is_gone(event: Event) -> bool:
        date = last[bool(event.turn)][event.newest]
        days = (later.max(initial=0) - date) / _DAY
        old = days > 365 or (days > _DROPPED_DAYS and np.sum(later > date) >= _DROPPED_COMMITS)
        return event.start is None and bool(old or track[event.newest] in dropped)

    return list(map(is_gone, events))
