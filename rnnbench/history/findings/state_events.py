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
    lacks_reference,
    numbered,
    passed_over,
    split_lines,
    uncommitted,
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
    known = np.array([name.verdict != UNKNOWN for name in names])[state] & ~says_nothing(rows)
    version, shape = (rows[name].cat.codes.to_numpy() for name in METHOD)
    position, asked = rows["position"].to_numpy(), rows["asked"].cat.codes.to_numpy()
    selections = [*rows["asked"].cat.categories, ""]  # no selection has the code -1
    # A run of an uncommitted tree is often filtered, so its gaps mean nothing.
    whole = ~uncommitted(rows).to_numpy()
    starts = pd.Series(numbered(rows, [*TRACK, "commit"])).drop_duplicates().index.to_numpy()
    runs = {
        code: starts[(track[starts] == code) & whole[starts]] for code in np.unique(track[starts])
    }
    for line in split_lines(rows, np.ones(len(rows), bool), TRACK + SERIES):
        # A change of verdict is placed between the runs that have one.
        judged = line[known[line]] if known[line].any() else line
        turns = (np.flatnonzero(np.diff(state[judged])) + 1).tolist()
        states = [names[state[judged[at]]] for at in [0, *turns]]
        places = [(int(judged[at]), int(judged[at - 1])) for at in turns]
        decided = [state for state in states if state.verdict != "inconclusive"]
        standing = states[0].verdict in FAULTY and states[0].is_like(decided[-1])
        standing &= not any(state.verdict in PASSING for state in states)
        for event in turn_events(states, places, int(judged[-1])):
            if standing and event.after and event.after.is_like(states[0]):
                continue
            pair = [event.row, event.previous or 0]
            redefined = len(set(version[pair])) > 1 or len(set(shape[pair]) - {-1}) > 1
            yield replace(event, changed=("benchmark version", "code")) if redefined else event
        last, verdict = int(line[-1]), states[-1].verdict
        later = runs[track[last]][position[runs[track[last]]] > position[last]]
        earlier = [selections[code] for code in np.unique(asked[line])] if len(later) else []
        covering = [
            code
            for code in np.unique(asked[later])
            if any(covers(selections[code], asked) for asked in earlier)
        ]
        without = later[np.isin(asked[later], covering)] if len(later) else later
        if len(without) and whole[last] and verdict != "unsupported":
            start, sure = int(without[position[without].argmin()]), len(without) > 1
            yield Event("stopped being measured", last, last, confirmed=sure, start=start)
        if standing:
            showing = [row for row in judged.tolist() if names[state[row]].is_like(states[0])]
            span = showing[0], showing[-1]
            yield Event("fault", span[1], None, after=states[0], changed=(), worse=True, span=span)


def says_nothing(rows: pd.DataFrame) -> np.ndarray:
    """Which rows are skipped for an expected reason, or one that another row tells."""
    expected = untimed(rows) | lacks_reference(rows) | (rows["cause"] == "no-target").to_numpy()
    return np.asarray(expected | passed_over(rows, FAULTY))


def turn_events(states: list[State], turns: list[tuple[int, int]], last: int) -> Iterator[Event]:
    """`turns` has the row and the row before it for each change between two of `states`."""
    told, lasts = set(), [*(previous for _, previous in turns), last]
    for number, (row, previous) in enumerate(turns, 1):
        before, after = states[number - 1 : number + 1]
        if number in told or before.is_like(after) or UNKNOWN in (before.verdict, after.verdict):
            continue
        if (before.verdict, after.verdict) == ("unsupported", "ok"):
            continue
        passing = [n for n, state in enumerate(states) if state.verdict in PASSING]
        event = verdict_event(before, after, row, previous, min(passing, default=number) < number)
        if not event.worse:
            mended = before.verdict in FAULTY and after.verdict in PASSING
            yield replace(event, end=row, then=after) if mended else event
            continue
        # Until it passes again, a return to the same fault is the same story, as is the way back.
        stop = next((n for n in passing if n > number), len(states))
        again = [n for n in range(number, stop) if states[n].is_like(after)]
        told |= {*again, stop}
        later = range(again[-1] + 1, len(states))
        end = next((n for n in later if states[n].verdict not in ("inconclusive", UNKNOWN)), None)
        if end is not None:
            event = replace(event, end=turns[end - 1][0], then=states[end])
        yield replace(event, last=lasts[again[-1]])
