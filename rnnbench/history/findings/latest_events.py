"""What `compare` would fail among a series' newest runs, where they are too few to be fitted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.history.change.values import judge_pairs, side_by_side
from rnnbench.history.findings.events import Event, is_confirmed, pair_event
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, split_lines

_NEWEST, _BEFORE = 8, 2  # runs; and further ones that show a time before a step to be no outlier
_NEAR = 2  # runs by which a fit may place a step elsewhere

_Pairs = dict[tuple[int, int], pd.Series]  # by the two runs' places in their line


def latest_events(rows: pd.DataFrame, fitted: Sequence[Event]) -> Iterator[Event]:
    """Only what the `fitted` events don't tell already."""
    rows = rows.reset_index(drop=True)
    usable = (rows["metric"].notna() & (rows["value"] >= 0)).to_numpy()
    whole = [line for line in split_lines(rows, usable, TRACK + SERIES + METHOD) if len(line) > 1]
    lines = [line[-_NEWEST - _BEFORE :] for line in whole]
    among = int((rows["unit"].iloc[[line[0] for line in lines]] == "seconds").sum())
    to_last = [[(n, len(line) - 1) for n in range(len(line) - 1)] for line in lines]
    suspects = [lines[number] for number in _with_worse(_judged(rows, lines, to_last, among))]
    every = [list(combinations(range(len(line)), 2)) for line in suspects]
    told = defaultdict(list)
    for event in (event for event in fitted if event.ratio > 1 and not event.recovered):
        told[event.newest].append(event)
    for number, of_line in _judged(rows, suspects, every, among).groupby("line"):
        pairs = {(pair["first"], pair["second"]): pair for pair in of_line.to_dict("records")}
        line = suspects[number].tolist()
        known = [event for row in line for event in told[row] if event.kind != "changed"]
        yield from _events(line, pairs, known)


def _judged(
    rows: pd.DataFrame,
    lines: Sequence[np.ndarray],
    places: Sequence[Sequence[tuple[int, int]]],
    among: int,
) -> pd.DataFrame:
    """Each pair goes by the threshold of its line's newest run."""
    listed = [
        (number, first, second, line[first], line[second], line[-1])
        for number, (line, line_places) in enumerate(zip(lines, places))
        for first, second in line_places
    ]
    number, first, second, base, head, last = np.array(listed, int).reshape(-1, 6).T
    pairs = side_by_side(rows.iloc[base], rows.iloc[head])
    pairs = pairs.assign(threshold=rows["threshold"].to_numpy()[last])
    return judge_pairs(pairs, among=among).assign(line=number, first=first, second=second)


def _with_worse(pairs: pd.DataFrame) -> list[int]:
    return list(pairs["line"][pairs["way"] == "worse"].unique())


def _events(line: list[int], pairs: _Pairs, known: Sequence[Event]) -> Iterator[Event]:
    last, worse = len(line) - 1, {key for key, pair in pairs.items() if pair["way"] == "worse"}
    is_noisy, steps = pairs[0, last]["unit"] == "seconds", []
    for at in range(max(0, len(line) - _NEWEST), last):
        lasts = all((at, later) in worse for later in range(at + 1, len(line)))
        is_outlier = at >= _BEFORE and not all((at - n, last) in worse for n in (1, _BEFORE))
        if lasts and not (is_noisy and is_outlier):
            steps.append(at)
    for at in steps:
        near = line[max(0, at + 1 - _NEAR) : at + 2 + _NEAR] if is_noisy else [line[at + 1]]
        if not any(event.row in near or event.span for event in known):
            yield _event(line, pairs[at, at + 1], at + 1)
    rises = all(pairs[n, n + 1]["ratio"] >= 1 for n in range(last)) or (0, last - 1) in worse
    is_all = len(line) <= _NEWEST  # a longer line is fitted well enough
    if is_all and (0, last) in worse and rises and not (steps or any(e.worse for e in known)):
        is_error = pairs[0, last]["metric"] in ERROR_METRICS
        yield _event(line, pairs[0, last], last if is_error else 1, creeps=not is_error)


def _event(line: list[int], pair: pd.Series, first: int, creeps: bool = False) -> Event:
    confirmed = pair["unit"] != "seconds" or is_confirmed(first, len(line), pair["paired"])
    event = replace(pair_event(pair), row=line[first], last=line[-1], confirmed=confirmed)
    return replace(event, kind="creeping", span=(line[first], line[-1])) if creeps else event
