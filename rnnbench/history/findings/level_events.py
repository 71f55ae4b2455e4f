"""Changes of level along commits: steps, creeps, and hand-overs between lines."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from rnnbench.cases.series import ERROR_METRICS, ROUND_METRICS
from rnnbench.history.compare.comparison import THRESHOLD, WORSE
from rnnbench.history.compare.noise import (
    LEAST_NOISE,
    LEAST_PAIRED_NOISE,
    UNKNOWN_NOISE,
    first_call_margin,
    sigmas_for,
)
from rnnbench.history.compare.pairs import move
from rnnbench.history.findings.events import Event
from rnnbench.history.findings.witnesses import Witnesses
from rnnbench.history.fitting.course import SMALLEST, Change, Course, Line, courses, noise_of
from rnnbench.history.table.levels import with_levels
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, numbered, split_lines
from rnnbench.history.table.setups import setups_of

_CONFIRMING, _CONFIRMING_PAIRED = 4, 2  # points since a change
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
    levels, track = _Levels(with_levels(rows), len(lines)), numbered(rows, TRACK)
    runs = pd.Series(levels.position).groupby(track).unique()
    witnesses = Witnesses(rows, lines)
    for done, (line, course) in enumerate(zip(lines, courses(list(map(levels.line, lines))))):
        if course.jumps or course.creeps:
            later = (runs[track[line[-1]]] > levels.position[line[-1]]).sum()
            for event in levels.events(line, course, later < _CONFIRMING):
                yield witnesses.narrowed(event, line)
        progress((done + 1) / len(lines))
    yield from levels.handovers(lines)


class _Levels:
    def __init__(self, rows: pd.DataFrame, count: int) -> None:
        self.rows, self.z = rows, sigmas_for(count)
        self.value, self.level, self.paired, self.noise, self.errors = (
            rows[name].to_numpy()
            for name in ("value", "level", "paired", "noise", "relative_noise")
        )
        self.machine_time, self.position = rows["yardstick"].to_numpy(), rows["position"].to_numpy()
        self.units, self.metrics = rows["unit"].array, rows["metric"].array

    def line(self, line: np.ndarray) -> Line:
        x, sigma = np.log(self.level[line]), None
        if self.paired[line[0]]:
            sigma = self._paired_noise(line)
        elif len(line) < _SHORT:
            sigma = np.full(len(line), self._unpaired_noise(line))
        return Line(x, sigma, max(3.0, self.z))

    def _paired_noise(self, line: np.ndarray) -> np.ndarray:
        """A few turns can agree by luck, and the baseline's own build has its luck too."""
        errors = np.nan_to_num(self.errors[line].astype(float))
        usual = float(np.median(errors[errors > 0])) if errors.any() else 0.0
        return np.maximum(errors, max(0.8 * usual, LEAST_PAIRED_NOISE))

    def _unpaired_noise(self, line: np.ndarray) -> float:
        """A short history says little of its noise, so what the runs themselves saw counts too."""
        gaps = np.sort(abs(np.diff(np.log(self.value[line]))))[:-1]  # the largest may be a step
        scatter, within = noise_of(np.cumsum([0, *gaps])), self.noise[line]
        if self.units[line[0]] != "seconds":
            return scatter
        if np.isfinite(within).any():
            return max(scatter, math.log1p(np.nanmax(within)) / 2, LEAST_NOISE)
        return max(scatter, LEAST_NOISE if len(line) > _CONFIRMING else UNKNOWN_NOISE)

    def _event(
        self, line: np.ndarray, row: int, previous: int, size: float, changed: tuple[str, ...]
    ) -> Event:
        # A new machine is no regression of the code.
        kind = move(self.units[row], size) if changed[0] in ("code", "environment") else "changed"
        return Event(
            kind,
            int(row),
            int(previous),
            math.exp(min(size, 700)),
            changed=changed,
            worse=kind in WORSE,
            last=int(line[-1]),
            unpaired=self.metrics[row] in ROUND_METRICS and not self.paired[row],
        )

    def _is_first_call_noise(self, row: int, change: Change, confirmed: bool) -> bool:
        if self.metrics[row] != "compile_time":
            return False
        seconds = np.exp([change.before, change.after])
        margin = first_call_margin(seconds).max()
        return bool(seconds.max() < 1 if confirmed else abs(change.size) < margin)

    def events(self, line: np.ndarray, course: Course, ongoing: bool) -> Iterator[Event]:
        changes, returns = sorted([*course.jumps, *course.creeps]), set()
        for change in changes:
            since, paired = len(line) - change.first, self.paired[line[0]]
            confirmed = (
                since >= _CONFIRMING_PAIRED if paired else since >= _CONFIRMING and change.first > 1
            )
            creeps, row = change in course.creeps, line[change.first]
            if change in returns or self._is_first_call_noise(row, change, confirmed):
                continue
            if (creeps or not confirmed) and abs(change.size) <= math.log1p(THRESHOLD):
                continue
            if not confirmed and not creeps:
                error = course.noise * math.sqrt(1 / since + 1 / change.first)
                over = not ongoing and not paired and (since == 1 or len(line) < _SHORT)
                if over or abs(change.size) < self.z * error:  # none will ever confirm it
                    continue
            changed = ("code",) if paired else self._cause(line, change)
            event = self._event(line, row, line[change.first - 1], change.size, changed)
            if creeps and changed != ("code",):
                continue
            if creeps:
                event = replace(event, kind="creeping", span=(int(row), int(line[change.last])))
            near = max(SMALLEST, 0.2 * abs(change.size))
            for later in changes[changes.index(change) + 1 :]:
                left, there = later.after - change.before, int(line[later.last])
                if left * np.sign(change.size) < near:
                    event = replace(event, end=there)
                    if abs(left) < near:
                        returns.add(later)  # the way back is the same story
                    break
                if abs(left) < event.size_left - near:
                    event = replace(event, eased=(there, math.exp(left)))
            yield replace(event, noise=course.noise, confirmed=bool(confirmed))

    def _cause(self, line: np.ndarray, change: Change) -> tuple[str, ...]:
        before, after = (
            np.log(self.machine_time[own[:_CONFIRMING]])
            for own in (line[: change.first][::-1], line[change.last :])
        )
        explained = (np.median(after) - np.median(before)) / change.size
        return ("the machine's speed", "code") if explained > 0.5 else ("code",)

    def handovers(self, lines: list[np.ndarray]) -> Iterator[Event]:
        """Where a line ends and another takes over, with another machine, environment or method."""
        columns = ["machine", "hardware", "setup", "torch", "baseline", *METHOD]
        firsts = self.rows.iloc[[line[0] for line in lines]]
        facts = firsts[columns].astype(object).fillna("").to_dict("records")
        kin, setups = defaultdict(list), setups_of(self.rows)
        for line, own, series in zip(lines, facts, numbered(firsts, SERIES)):
            kin[series].append((line, own))
        for family in kin.values():
            for line, own in family:
                ended = [
                    pair for pair in family if self.position[pair[0][-1]] < self.position[line[0]]
                ]
                if not ended:
                    continue
                old, was = max(
                    ended,
                    key=lambda p: (p[1]["machine"] == own["machine"], self.position[p[0][-1]]),
                )
                changed = [
                    word for word, keys in _CHANGES.items() if any(was[k] != own[k] for k in keys)
                ]
                upgraded = own["torch"] and setups[was["setup"]].upgrades(setups[own["setup"]])
                if not changed or (changed == ["environment"] and upgraded):
                    continue  # a new baseline is no change, and `version_events` tells of versions
                paired = bool(own["baseline"]) and own["baseline"] == was["baseline"]
                if event := self._handover(old, line, (*changed, "code"), paired):
                    yield event

    def _handover(
        self, old: np.ndarray, new: np.ndarray, changed: tuple[str, ...], paired: bool
    ) -> Event | None:
        paired &= changed[0] == "environment"
        values, sides = (
            self.level if paired else self.value,
            (old[-_CONFIRMING:], new[:_CONFIRMING]),
        )
        change = Change(0, 0, *(float(np.median(np.log(values[own]))) for own in sides))
        noise = self._unpaired_noise(old)
        if paired:
            noise = math.hypot(*(self._paired_noise(own).mean() for own in sides))
        confirmed = len(new) >= (_CONFIRMING_PAIRED if paired else _CONFIRMING)
        small = abs(change.size) <= max(math.log1p(THRESHOLD), self.z * noise)
        if small or self._is_first_call_noise(new[0], change, False):
            return None
        event = self._event(new, new[0], old[-1], change.size, changed)
        unpaired = self.metrics[new[0]] in ROUND_METRICS and not paired
        return replace(event, noise=noise, confirmed=confirmed, unpaired=unpaired)
