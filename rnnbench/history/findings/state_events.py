"""Changes of verdict or status along commits, and series that are no longer measured."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rnnbench.history.findings.events import Event, verdict_event
from rnnbench.history.table.asked import covers
from rnnbench.history.table.lines import (
    METHOD,
    SERIES,
    TRACK,
    State,
    numbered,
    split_lines,
    untimed,
    verdicts,
)
from rnnbench.verdicts import FAULTY, PASSING, UNKNOWN


def state_events(rows: pd.DataFrame) -> Iterator[Event]:
    state, track = numbered(rows, ["status", "verdict", "cause"]), numbered(rows, TRACK)
    ours = rows["metric"].notna().to_numpy()
    state = pd.factorize(2 * state + ours)[0]  # a missing verdict is unknown only for our rows
    examples = rows.iloc[pd.Series(state).drop_duplicates().index]
    names = list(map(State.of, verdicts(examples), examples["cause"]))
    known = np.array([name.verdict != UNKNOWN for name in names])[state] & ~untimed(rows)
    version, shape = (rows[name].cat.codes.to_numpy() for name in METHOD)
    position, asked = rows["position"].to_numpy(), rows["asked"].cat.codes.to_numpy()
    selections = [*rows["asked"].cat.categories, ""]  # no selection has the code -1
    # A run of an uncommitted tree is often filtered, so its gaps mean nothing.
    whole = ~rows["source"].isin(["dirty", "none"]).to_numpy()
    starts = pd.Series(numbered(rows, [*TRACK, "commit"])).drop_duplicates().index.to_numpy()
    runs = {own: starts[(track[starts] == own) & whole[starts]] for own in np.unique(track[starts])}
    for line in split_lines(rows, np.ones(len(rows), bool), TRACK + SERIES):
        # A change of verdict is placed between the runs that have one.
        judged = line[known[line]] if known[line].any() else line
        turns = (np.flatnonzero(np.diff(state[judged])) + 1).tolist()
        states = [names[state[judged[at]]] for at in [0, *turns]]
        places = [(int(judged[at]), int(judged[at - 1])) for at in turns]
        for event in turn_events(states, places):
            pair = [event.row, event.previous or 0]
            redefined = len(set(version[pair])) > 1 or len(set(shape[pair]) - {-1}) > 1
            yield replace(event, changed=("benchmark version", "code")) if redefined else event
        last, verdict = int(line[-1]), states[-1].verdict
        later = runs[track[last]][position[runs[track[last]]] > position[last]]
        earlier = [selections[code] for code in np.unique(asked[line])] if len(later) else []
        covering = [
            code
            for code in np.unique(asked[later])
            if any(covers(selections[code], own) for own in earlier)
        ]
        without = later[np.isin(asked[later], covering)] if len(later) else later
        if len(without) and whole[last] and verdict != "unsupported":
            start, sure = int(without[position[without].argmin()]), len(without) > 1
            yield Event("stopped being measured", last, last, confirmed=sure, start=start)
        if not turns and verdict in FAULTY and (ours[last] or not len(later)):
            yield Event("fault", int(judged[-1]), None, after=states[-1], changed=(), worse=True)


def turn_events(states: list[State], turns: list[tuple[int, int]]) -> Iterator[Event]:
    """`turns` has the row and the row before it for each change between two of `states`."""
    returns = set()
    for number, (row, previous) in enumerate(turns):
        before, after = states[number : number + 2]
        if UNKNOWN in (before.verdict, after.verdict):
            continue
        if (
            number in returns
            or before == after
            or (before.verdict, after.verdict) == ("unsupported", "ok")
        ):
            continue
        event = verdict_event(before, after, row, previous)
        if event.worse and before in states[number + 2 :]:
            event = replace(event, recovered=True)
            returns.add(states.index(before, number + 2) - 1)  # the way back is the same story
        elif event.worse and states[-1].verdict in PASSING:
            event = replace(event, recovered=True)
        yield event
