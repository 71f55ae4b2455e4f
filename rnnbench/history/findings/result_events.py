"""Answers that moved, and faults that grew while their verdict stayed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from rnnbench.history.change.answers import answer_in, answers_apart
from rnnbench.history.change.faults import worsening
from rnnbench.history.findings.events import Event, Step
from rnnbench.history.table.lines import SERIES, TRACK, numbered, split_lines
from rnnbench.history.table.samples import Entries
from rnnbench.store.entries import Entry


def result_events(rows: pd.DataFrame, entries: Entries) -> Iterator[Event]:
    """Along commits. A machine's first run follows the nearest earlier one of any machine."""
    judged, position = rows["judged"].cat.codes.to_numpy(), rows["position"].to_numpy()
    is_drift, kin = (rows["metric"] == "drift").to_numpy(), numbered(rows, ["setup", *SERIES])
    usable = is_drift & np.isin(kin, kin[is_drift & (judged >= 0)])
    families = {kin[line[0]]: line for line in split_lines(rows, usable, ["setup", *SERIES])}
    for line in split_lines(rows, usable, TRACK + SERIES):
        family = families[kin[line[0]]]
        runs = [*family[position[family] < position[line[0]]][-1:].tolist(), *line.tolist()]
        steps = [(old, new) for old, new in pairwise(runs) if judged[old] != judged[new]]
        yield from along(rows, entries, steps, runs[-1], of_one_line=True)


def along(
    rows: pd.DataFrame, entries: Entries, steps: Sequence[Step], last: int, of_one_line: bool
) -> Iterator[Event]:
    """In one line an answer is held against the first of its level, lest it creep off unseen."""
    opened: list[tuple[Event, Entry]] = []  # each with the entry from before it
    level: tuple[Entry, int] | None = None  # with the last row that has its answer
    for previous, row in steps:
        old, new = (entries.of(rows.iloc[position]) for position in (previous, row))
        if not (old and new):
            continue
        if "outputs" in answer_in(old) or not of_one_line:
            level = level[0] if level and of_one_line else old, previous
        ended = [(event, before) for event, before in opened if _is_over(event, before, new)]
        yield from (replace(event, end=row, last=previous) for event, _ in ended)
        opened = [fault for fault in opened if fault not in ended]
        if worse := worsening(old, new):
            event = Event(worse.kind, row, previous, before=worse.before, after=worse.after)
            opened.append((replace(event, worse=True, detail=worse.words), old))
        if level and "outputs" in answer_in(new):
            apart = answers_apart(level[0], new)
            if apart.is_worse and not any(fault.kind == "answer changed" for fault, _ in ended):
                said = f"{apart.words.capitalize()}."
                event = Event("answer changed", row, level[1], detail=said)
                opened.append((replace(event, worse=True, distance=apart.distance), level[0]))
            if apart.has_moved or apart.why_not:
                level = new, row
    yield from (replace(event, last=last) for event, _ in opened)


def _is_over(event: Event, before: Entry, now: Entry) -> bool:
    if event.kind != "answer changed":
        return worsening(before, now) is None
    apart = answers_apart(before, now)
    return not (apart.why_not or apart.has_moved)
