"""Changes of level along commits: steps, creeps, and hand-overs between lines."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rnnbench.cases.series import ERROR_METRICS, ROUND_METRICS
from rnnbench.history.change.current import has_recovered
from rnnbench.history.change.kinds import WORSE, move
from rnnbench.history.change.noise import (
    first_call_margin,
    paired_line_noise,
    short_line_noise,
    sigmas_for,
)
from rnnbench.history.change.values import has_grown, thresholds_of
from rnnbench.history.findings.events import (
    CONFIRMING,
    CONFIRMING_PAIRED,
    Event,
    Step,
    is_confirmed,
)
from rnnbench.history.findings.witnesses import Witnesses
from rnnbench.history.fitting.course import LEAST_NOISE, SMALLEST, Change, Course, Line, courses
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, numbered, split_lines
from rnnbench.history.table.setups import setups_of
from rnnbench.history.table.shown import is_paired

_SHORT = 8  # fewer points say little of their noise
_CHANGES = {
    "machine": ("machine", "hardware"),
    "benchmark version": METHOD,
    "environment": ("setup",),
}

Progress = Callable[[float], None]


def level_events(rows: pd.DataFrame, progress: Progress) -> Iterator[Event]:
    """Times under different baselines, or under none, lie on different lines."""
    value = rows["value"].to_numpy()
    usable = np.isfinite(value) & (value > 0) & ~rows["metric"].isin(ERROR_METRICS).to_numpy()
    lines = sorted(split_lines(rows, usable, [*TRACK, *SERIES, *METHOD, "baseline"]), key=len)
    levels, track = _Levels(rows, len(lines)), numbered(rows, TRACK)
    runs = pd.Series(levels.position).groupby(track).unique()
    witnesses = Witnesses(rows, lines)
    for done, (line, course) in enumerate(zip(lines, courses(list(map(levels.line, lines))))):
        if course.jumps or course.creeps:
            later = (runs[track[line[-1]]] > levels.position[line[-1]]).sum()
            for event in levels.events(line, course, later < CONFIRMING):
                yield witnesses.narrowed(event, line)
        progress((done + 1) / len(lines))
    yield from levels.handovers(lines)


class _Levels:
    def __init__(self, rows: pd.DataFrame, count: int) -> None:
        self.rows, self.z = rows, sigmas_for(count)
        self.value, self.level, self.noise, self.errors = (
            rows[name].to_numpy() for name in ("value", "shown", "noise", "relative_noise")
        )
        self.paired = is_paired(rows)
        self.machine_time, self.position = rows["yardstick"].to_numpy(), rows["position"].to_numpy()
        self.relative, self.thresholds = rows["relative"].to_numpy(), thresholds_of(rows)
        self.units, self.metrics = rows["unit"].array, rows["metric"].array

    def line(self, line: np.ndarray) -> Line:
        x, sigma = np.log(self.level[line]), None
        if self.paired[line[0]]:
            sigma = self._paired_noise(line)
        elif self.metrics[line[0]] == "memory":
            sigma = np.full(len(line), LEAST_NOISE)
        elif len(line) < _SHORT:
            sigma = np.full(len(line), self._unpaired_noise(line))
        return Line(x, sigma, max(3.0, self.z))

    def _paired_noise(self, line: np.ndarray) -> np.ndarray:
        return paired_line_noise(self.relative[line], self.errors[line])

    def _unpaired_noise(self, line: np.ndarray) -> float:
        is_time = self.units[line[0]] == "seconds"
        return short_line_noise(self.value[line], self.noise[line], is_time)

    def _is_large(self, line: np.ndarray, size: float, margin: float = 0.0) -> bool:
        """By the threshold of the line's newest run."""
        return has_grown(self.metrics[line[0]], abs(size), margin, self.thresholds[line[-1]])

    def _event(
        self, line: np.ndarray, rows: Step, size: float, changed: tuple[str, ...], noise: float
    ) -> Event:
        previous, row = rows
        # A new machine is no regression of the code.
        kind = move(self.units[row], size) if changed[0] in ("code", "environment") else "changed"
        is_time = self.units[row] == "seconds" and self.metrics[row] != "compile_time"
        return Event(
            kind,
            int(row),
            int(previous),
            math.exp(min(size, 700)),
            noise,
            changed=changed,
            worse=kind in WORSE and self._is_large(line, size),
            last=int(line[-1]),
            unpaired=is_time and not self.paired[row],
            margin=math.expm1(self.z * noise),
            threshold=self.thresholds[line[-1]],
        )

    def _is_first_call_noise(self, row: int, change: Change, confirmed: bool) -> bool:
        if self.metrics[row] != "compile_time":
            return False
        seconds = np.exp([change.before, change.after])
        margin = first_call_margin(seconds).max()
        return bool(seconds.max() < 1 if confirmed else abs(change.size) < margin)

    def events(self, line: np.ndarray, course: Course, ongoing: bool) -> Iterator[Event]:
        changes, returns = self._with_stairs(line, course), set()
        for number, change in enumerate(changes):
            creeps, paired = change not in course.jumps, self.paired[line[0]]
            confirmed = is_confirmed(change.first, len(line), paired)
            if change in returns or not self._counts(line, course, change, ongoing):
                continue
            changed = ("code",) if paired else self._cause(line, change)
            rows = line[change.first - 1], line[change.first]
            event = self._event(line, rows, change.size, changed, course.noise)
            if creeps and changed != ("code",):
                continue
            if creeps:
                event = replace(event, kind="creeping", span=(event.row, int(line[change.last])))
            room = self.z * course.noise, event.threshold
            for later in self._after(line, changes[number:]):
                left, there = later.after - change.before, int(line[later.last])
                if has_recovered(self.metrics[event.row], change.size, left, *room):
                    event = replace(event, end=there)
                    if not self._is_large(line, left, room[0]):
                        returns.add(later)  # the way back is the same story
                    break
                if abs(left) < event.size_left - max(SMALLEST, room[0]):
                    event = replace(event, now=(there, math.exp(left)))
            yield replace(event, confirmed=confirmed)

    def _after(self, line: np.ndarray, changes: list[Change]) -> Iterator[Change]:
        """Those after the first, and before each the level that the runs had come to by then.

        Among runners' levels, a way back can pass for a spell.
        """
        for change, later in zip(changes, [*changes[1:], None]):
            stop = later.first if later else len(line)
            if (start := stop - (stop - change.last) // 3) <= stop - _SHORT:
                level = float(np.median(np.log(self.level[line[start:stop]])))
                yield Change(start, start, change.after, level)
            if later:
                yield later

    def _with_stairs(self, line: np.ndarray, course: Course) -> list[Change]:
        """Changes in a row that pass the threshold only together become one creep."""
        found: list[Change] = []
        small: list[Change] = []
        for change in sorted([*course.jumps, *course.creeps]):
            if self._is_large(line, change.size) or (small and small[0].size * change.size < 0):
                found, small = [*found, *small], []
            small.append(change)
            whole = Change(small[0].first, change.last, small[0].before, change.after)
            if self._is_large(line, whole.size):
                found, small = [*found, whole], []
        return found + small

    def _counts(self, line: np.ndarray, course: Course, change: Change, ongoing: bool) -> bool:
        since, paired = len(line) - change.first, self.paired[line[0]]
        confirmed = is_confirmed(change.first, len(line), paired)
        if self._is_first_call_noise(line[change.first], change, confirmed):
            return False
        if change not in course.jumps:
            return self._is_large(line, change.size)
        is_over = not ongoing and not paired and (since == 1 or len(line) < _SHORT)
        error = course.noise * math.sqrt(1 / since + 1 / change.first)
        # Where its line is over, no run will ever confirm it.
        return confirmed or (not is_over and self._is_large(line, change.size, self.z * error))

    def _cause(self, line: np.ndarray, change: Change) -> tuple[str, ...]:
        before, after = (
            np.log(self.machine_time[side[:CONFIRMING]])
            for side in (line[: change.first][::-1], line[change.last :])
        )
        explained = (np.median(after) - np.median(before)) / change.size
        return ("the machine's speed", "code") if explained > 0.5 else ("code",)

    def handovers(self, lines: list[np.ndarray]) -> Iterator[Event]:
        """Where a line ends and another takes over, with another machine, environment or method."""
        columns = ["machine", "hardware", "setup", "torch", "baseline", *METHOD]
        firsts = self.rows.iloc[[line[0] for line in lines]]
        facts = firsts[columns].astype(object).fillna("").to_dict("records")
        kin, setups = defaultdict(list), setups_of(self.rows)
        for line, fact, series in zip(lines, facts, numbered(firsts, SERIES)):
            kin[series].append((line, fact))
        for family in kin.values():
            for line, fact in family:
                ended = [
                    pair for pair in family if self.position[pair[0][-1]] < self.position[line[0]]
                ]
                if not ended:
                    continue
                old, was = max(
                    ended,
                    key=lambda p: (p[1]["machine"] == fact["machine"], self.position[p[0][-1]]),
                )
                changed = [
                    word for word, keys in _CHANGES.items() if any(was[k] != fact[k] for k in keys)
                ]
                upgraded = fact["torch"] and setups[was["setup"]].upgrades(setups[fact["setup"]])
                if not changed or (changed == ["environment"] and upgraded):
                    continue  # a new baseline is no change, and `version_events` tells of versions
                paired = bool(fact["baseline"]) and fact["baseline"] == was["baseline"]
                if event := self._handover(old, line, (*changed, "code"), paired):
                    yield event

    def _handover(
        self, old: np.ndarray, new: np.ndarray, changed: tuple[str, ...], paired: bool
    ) -> Event | None:
        paired &= changed[0] == "environment"
        values, sides = (
            self.level if paired else self.value,
            (old[-CONFIRMING:], new[:CONFIRMING]),
        )
        change = Change(0, 0, *(float(np.median(np.log(values[side]))) for side in sides))
        noise = self._unpaired_noise(old)
        if paired:
            noise = math.hypot(*(self._paired_noise(side).mean() for side in sides))
        confirmed = len(new) >= (CONFIRMING_PAIRED if paired else CONFIRMING)
        small = not self._is_large(new, change.size, self.z * noise)
        if small or self._is_first_call_noise(new[0], change, False):
            return None
        event = self._event(new, (old[-1], new[0]), change.size, changed, noise)
        unpaired = event.unpaired or (self.metrics[new[0]] in ROUND_METRICS and not paired)
        return replace(event, confirmed=confirmed, unpaired=unpaired)
