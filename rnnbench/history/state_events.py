"""Changes of verdict or status along commits, and series that are no longer measured."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rnnbench.history.events import Event, verdict_event
from rnnbench.history.lines import METHOD, SERIES, TRACK, numbered, split_lines, verdicts
from rnnbench.verdicts import FAULTY, PASSING, with_cause


def state_events(rows: pd.DataFrame) -> Iterator[Event]:
    state, track = numbered(rows, ["status", "verdict", "cause"]), numbered(rows, TRACK)
    examples = rows.iloc[pd.Series(state).drop_duplicates().index]
    names = list(zip(verdicts(examples), examples["cause"].astype(object).fillna("")))
    version, shape = (rows[name].cat.codes.to_numpy() for name in METHOD)
    position, ours = rows["position"].to_numpy(), rows["metric"].notna().to_numpy()
    # A run of an uncommitted tree is often filtered, so its gaps mean nothing.
    whole = ~rows["source"].isin(["dirty", "none"]).to_numpy()
    starts = pd.Series(numbered(rows, [*TRACK, "commit"])).drop_duplicates().index.to_numpy()
    runs = {own: starts[(track[starts] == own) & whole[starts]] for own in np.unique(track[starts])}
    for line in split_lines(rows, np.ones(len(rows), bool), TRACK + SERIES):
        turns = (np.flatnonzero(np.diff(state[line])) + 1).tolist()
        states = [names[state[line[at]]] for at in [0, *turns]]
        for event in turn_events(states, [(int(line[at]), int(line[at - 1])) for at in turns]):
            pair = [event.row, event.previous or 0]
            redefined = len(set(version[pair])) > 1 or len(set(shape[pair]) - {-1}) > 1
            yield replace(event, changed=("benchmark version", "code")) if redefined else event
        last, (verdict, cause) = int(line[-1]), states[-1]
        later = runs[track[last]][position[runs[track[last]]] > position[last]]
        if len(later) and whole[last] and verdict != "unsupported":
            start, sure = int(later[position[later].argmin()]), len(later) > 1
            yield Event(
                "stopped being measured", last, last, detail="absent", confirmed=sure, start=start
            )
        if not turns and verdict in FAULTY and (ours[last] or not len(later)):
            detail = with_cause(verdict, cause)
            yield Event("fault", last, None, detail=detail, changed=(), worse=True)


def turn_events(states: list[tuple[str, str]], turns: list[tuple[int, int]]) -> Iterator[Event]:
    """`turns` has the row and the row before it for each change between two of `states`."""
    returns = set()
    for number, (row, previous) in enumerate(turns):
        before, after = states[number : number + 2]
        if number in returns or before == after or (before[0], after[0]) == ("unsupported", "ok"):
            continue
        event = verdict_event(before, after, row=row, previous=previous)
        if event.worse and before in states[number + 2 :]:
            event = replace(event, recovered=True)
            returns.add(states.index(before, number + 2) - 1)  # the way back is the same story
        elif event.worse and states[-1][0] in PASSING:
            event = replace(event, recovered=True)
        yield event
