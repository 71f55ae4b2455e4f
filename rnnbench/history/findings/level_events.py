"""Changes of level along commits: steps, the newest points, and hand-overs between lines."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from rnnbench.cases.series import ERROR_METRICS
from rnnbench.history.compare.comparison import THRESHOLD, WORSE
from rnnbench.history.compare.noise import LEAST_NOISE, UNKNOWN_NOISE, sigmas_for
from rnnbench.history.compare.pairs import move
from rnnbench.history.findings.events import Event
from rnnbench.history.steps import SHORTEST, SMALLEST, level_starts, noise_of
from rnnbench.history.table.lines import METHOD, SERIES, TRACK, numbered, split_lines
from rnnbench.history.table.setups import setups_of

_CHANGES = {
    "machine": ("machine", "hardware"),
    "benchmark version": METHOD,
    "environment": ("setup",),
}

Progress = Callable[[float], None]


def level_events(rows: pd.DataFrame, progress: Progress) -> Iterator[Event]:
    value = rows["value"].to_numpy()
    usable = np.isfinite(value) & (value > 0) & ~rows["metric"].isin(ERROR_METRICS).to_numpy()
    lines = sorted(split_lines(rows, usable, TRACK + SERIES + METHOD), key=len)
    levels = _Levels(rows, len(lines))
    logs = [np.log(value[line]) for line in lines]
    track = numbered(rows, TRACK)
    runs = pd.Series(levels.position).groupby(track).unique()
    for done, (line, x, starts) in enumerate(zip(lines, logs, level_starts(logs))):
        later = (runs[track[line[-1]]] > levels.position[line[-1]]).sum()
        yield from levels.events(line, x, starts, later < SHORTEST)
        progress((done + 1) / len(lines))
    yield from levels.handovers(lines)


class _Levels:
    def __init__(self, rows: pd.DataFrame, count: int) -> None:
        self.rows = rows
        self.value, self.noise, self.machine_time, self.position = (
            rows[name].to_numpy() for name in ("value", "noise", "yardstick", "position")
        )
        self.z = sigmas_for(count)
        self.units = rows["unit"].array

    def _event(
        self, row: int, previous: int, change: float, noise: float, changed: tuple[str, ...]
    ) -> Event:
        # A new machine is no regression of the code.
        kind = move(self.units[row], change) if changed[0] in ("code", "environment") else "changed"
        ratio = math.exp(min(change, 700))
        return Event(
            kind, int(row), int(previous), ratio, noise, changed=changed, worse=kind in WORSE
        )

    def events(
        self, line: np.ndarray, x: np.ndarray, starts: list[int], ongoing: bool
    ) -> Iterator[Event]:
        if len(x) < 2:
            return
        bounds = [0, *starts, len(x)]
        levels = [float(np.median(x[a:b])) for a, b in pairwise(bounds)]
        noise, returns = noise_of(x), set()
        for number, start in enumerate(starts):
            change = levels[number + 1] - levels[number]
            if number in returns:
                continue
            near = max(SMALLEST, 0.2 * abs(change))
            later = enumerate(levels[number + 2 :], number + 1)
            back = next(
                (n for n, level in later if (level - levels[number]) * np.sign(change) < near), None
            )
            if back is not None and abs(levels[back + 1] - levels[number]) < near:
                returns.add(back)  # the way back is the same story
            changed = self._cause(line, start, change)
            event = self._event(line[start], line[start - 1], change, noise, changed)
            yield replace(event, recovered=back is not None)
        if not ongoing:  # its last points will never be confirmed
            return
        yield from self._newest(
            line[bounds[-2] :], x[bounds[-2] :], noise if len(x) >= 2 * SHORTEST else None
        )

    def _newest(self, line: np.ndarray, x: np.ndarray, noise: float | None) -> Iterator[Event]:
        """The last points, too few to be a level, against the level before them."""
        longest = SHORTEST - 1 if noise else len(x) - 1
        for count in range(min(longest, len(x) - 1), 0, -1):
            before, after = x[:-count], x[-count:]
            level = float(np.median(before))
            sign = np.sign(after[-1] - level)
            nearest = float((sign * (after - level)).min())
            if nearest <= math.log1p(THRESHOLD):
                continue
            sigma = noise or self._short_noise(line, before)
            # Real series have outliers, so it must also stand out from the level's own.
            usual = float(np.quantile(sign * (before - level), 0.98))
            if nearest > max(self.z * sigma * math.sqrt(1 + 1 / len(before)), usual):
                change, start = float(np.median(after)) - level, len(before)
                changed = self._cause(line, start, change)
                event = self._event(line[start], line[start - 1], change, sigma, changed)
                yield replace(event, confirmed=False)
                return

    def _short_noise(self, line: np.ndarray, before: np.ndarray) -> float:
        """A short history says little of its noise, so what the runs themselves saw counts too."""
        scatter, within = noise_of(before), self.noise[line]
        if self.units[line[0]] != "seconds":
            return scatter
        if np.isfinite(within).any():
            return max(scatter, math.log1p(np.nanmax(within)) / 2, LEAST_NOISE)
        return max(scatter, LEAST_NOISE if len(before) >= SHORTEST else UNKNOWN_NOISE)

    def _cause(self, line: np.ndarray, start: int, change: float) -> tuple[str, ...]:
        around = self.machine_time[line[max(0, start - SHORTEST) : start + SHORTEST]]
        if np.isfinite(around).all():
            sides = np.split(np.log(around), [min(start, SHORTEST)])
            if (np.median(sides[1]) - np.median(sides[0])) / change > 0.5:
                return "the machine's speed", "code"
        return ("code",)

    def handovers(self, lines: list[np.ndarray]) -> Iterator[Event]:
        """Where a line ends and another takes over, with another machine, environment or method."""
        columns = ["machine", "hardware", "setup", "torch", *METHOD]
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
                if changed == ["environment"] and upgraded:
                    continue  # another version is the matter of `version_events`
                sides = [np.log(self.value[part]) for part in (old[-SHORTEST:], line[:SHORTEST])]
                change = float(np.median(sides[1]) - np.median(sides[0]))
                noise = self._short_noise(old, np.log(self.value[old]))
                if abs(change) > max(math.log1p(THRESHOLD), self.z * noise):
                    event = self._event(line[0], old[-1], change, noise, (*changed, "code"))
                    yield replace(event, confirmed=len(line) >= SHORTEST)
