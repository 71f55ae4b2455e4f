"""The course of a series: where it jumps, and where it creeps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rnnbench.history.fitting.pieces import Piece, joined_pieces, piece
from rnnbench.history.fitting.seasons import without_seasons
from rnnbench.history.fitting.spells import Levels
from rnnbench.history.fitting.sweep import FAR, running_median, sweep

SMALLEST = math.log(1.035)  # levels nearer than this are one
FEWEST = 6  # points from which a series' noise is estimated
LEAST_NOISE = 0.002
_LUCK = 0.02  # the chance of so many outliers in a row, under which they are a level
_SHORT = 6  # standard deviations between a short level and those around it
_GROSS = math.log(1.5)
_SURE = 3.5  # standard errors in a jump
_SUDDEN = 5.5  # standard deviations from one point to the next, which no wandering explains
_NEAR = 4  # points on each side of a jump
_CONTEXT = 20  # and of a creep
_BATCH = 256


class Line(NamedTuple):
    logs: np.ndarray
    sigma: np.ndarray | None = None  # each point's standard error, where it is known
    alone: float = math.inf  # the standard errors from which one point at an end is a level


class Change(NamedTuple):
    first: int  # the first point that shows it
    last: int  # the same for a jump
    before: float
    after: float

    @property
    def size(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class Course:
    jumps: Sequence[Change] = ()
    creeps: Sequence[Change] = ()
    noise: float = math.nan


def noise_of(logs: np.ndarray) -> float:
    """A standard deviation, from neighbours' differences, which a step barely touches."""
    if len(logs) < 2:
        return LEAST_NOISE
    gaps = np.sort(np.abs(np.diff(logs)))
    return max(float(gaps[len(gaps) // 2]) / 0.954, LEAST_NOISE)


def courses(lines: Sequence[Line]) -> Iterator[Course]:
    for first in range(0, len(lines), _BATCH):
        batch = lines[first : first + _BATCH]
        usable = [len(line.logs) >= (FEWEST if line.sigma is None else 2) for line in batch]
        usable_lines = [line for line, use in zip(batch, usable) if use]
        sigmas = list(map(_sigma, usable_lines))
        swept = zip(
            sigmas, sweep([line.logs for line in usable_lines], sigmas) if usable_lines else ()
        )
        for line, use in zip(batch, usable):
            yield _course(line, *next(swept)) if use else Course()


def _sigma(line: Line) -> np.ndarray:
    """Few points can agree by luck. Stored errors count for more, the fewer points there are."""
    count, scatter = len(line.logs), noise_of(line.logs)
    if line.sigma is None:
        return np.full(count, scatter * (1 + 20 / count**2))
    if count < FEWEST:
        return line.sigma
    excess = max(0.0, scatter**2 - float(np.mean(line.sigma**2)))
    return np.sqrt(line.sigma**2 + excess * count / (count + 24))


def _course(line: Line, sigma: np.ndarray, starts: list[int]) -> Course:
    restless = len(starts) > 3 or np.mean(abs(np.diff(line.logs)) > 2 * FAR * sigma[1:]) > 0.1
    if restless and (even := without_seasons(line.logs)) is not None:
        original, line = line.logs, line._replace(logs=even)
        sigma = np.maximum(_sigma(line), np.ptp(even - original) / 20)
        (starts,) = sweep([even], [sigma])
    x = line.logs
    parts = np.split(x, starts)
    levels = np.repeat([np.sort(part)[len(part) // 2] for part in parts], list(map(len, parts)))
    outlier = abs(x - levels) > FAR * sigma
    if starts or outlier.mean() > 0.1:  # on a slope, a point may be far from its stair
        gross = abs(x - levels) > np.maximum(3 * FAR * sigma, np.ptp(x) / 20)
        outlier &= gross | (abs(x - running_median(x, 7)) > FAR * sigma)
    weights = np.where(outlier, 1e-9, 1) / sigma**2
    pieces = joined_pieces(np.where(outlier, levels, x), weights, starts)
    scale = math.sqrt(max(1.0, sum(one.misfit for one in pieces) / len(x)))
    pieces = _with_short_levels(line, scale * sigma, weights, pieces)
    jumps = list(_jumps(x, scale, pieces))
    creeps = list(_creeps(pieces, jumps))
    if jumps and line.sigma is None:  # times in turns don't depend on the runner
        jumps = _of_the_code(Levels(x, float(np.median(sigma)), pieces), pieces, jumps)
    creeps = [creep for creep in creeps if _is_borne_out(x, creep, jumps)]
    return Course(jumps, creeps, float(np.median(sigma)))


def _of_the_code(levels: Levels, pieces: list[Piece], jumps: list[Change]) -> list[Change]:
    sides, found = {new.start: (old, new) for old, new in pairwise(pieces)}, list[Change]()
    for jump in (jump for jump in jumps if not levels.is_spell(*sides[jump.first])):
        start = levels.start_of(*sides[jump.first])
        start = jump.first if found and start <= found[-1].first else start
        found.append(jump._replace(first=start, last=start))
    return found


def _with_short_levels(
    line: Line, sigma: np.ndarray, weights: np.ndarray, pieces: list[Piece]
) -> list[Piece]:
    """A run of outliers is a level where the series' other outliers don't explain it."""
    x, bounds = line.logs, {one.start for one in pieces} | {len(line.logs)}
    off = x - np.concatenate([one.at(np.arange(one.start, one.stop)) for one in pieces])
    side = np.sign(off) * (abs(off) > FAR * sigma)
    if not side.any():
        return pieces
    edges = sorted(bounds | {*(np.flatnonzero(np.diff(side)) + 1).tolist()})
    runs = [(start, stop) for start, stop in pairwise(edges) if side[start]]
    peaks = np.array([(off[(start + stop) // 2], stop - start) for start, stop in runs])
    before, weights, by_start = set(bounds), weights.copy(), {one.start: one for one in pieces}
    for start, stop in runs:
        if _is_level(line, sigma, off, peaks, start, stop):
            bounds |= {start, stop}
            weights[start:stop] = 1 / sigma[start:stop] ** 2
            continue
        # An outlier at a jump belongs to the level that is nearer.
        others = [(start, stop, one) for one in pieces if one.stop == start]
        others += [(stop, start, by_start[stop])] if stop in by_start else []
        for old, new, other in others if not {start, stop} <= bounds else ():
            if abs(x[start] - other.at(float(start))) < abs(off[start]):
                bounds = bounds - {old} | {new}
    if bounds == before:
        return pieces
    return [piece(x, weights, *span) for span in pairwise(sorted(bounds))]


def _is_level(
    line: Line, sigma: np.ndarray, off: np.ndarray, peaks: np.ndarray, start: int, stop: int
) -> bool:
    """`peaks` has the height and the length of each run of outliers, this one among them."""
    inside, count, length = off[start:stop], stop - start, len(off)
    size, at_end = float(inside[abs(inside).argmin()]), start == 0 or stop == length
    sigmas, known = abs(size) / sigma[start], line.sigma is not None
    if abs(size) < SMALLEST or (count == 1 and not (at_end and sigmas > line.alone)):
        return False
    like = peaks[peaks[:, 0] / size > 0.5, 1]
    lone = int(np.sum(like == 1)) - (count == 1)
    if (1 if at_end else length) * (lone / length) ** count > _LUCK:
        return False
    if count == 1:  # noise makes a run slow far more often than fast
        return stop == length or known or size < 0
    around = np.r_[off[max(0, start - 1) : start], off[stop : stop + 1]]
    steady = stop == length or np.median(abs(np.diff(inside))) < FAR * sigma[start]
    if not steady or np.any(around / size > 0.5):
        return False
    if known or at_end:
        return bool(known or np.sum(like > 1) <= 2)
    # A machine has slow spells too. Where there are others, it must be far beyond all doubt.
    others = np.sum(peaks[:, 0] * np.sign(size) > max(abs(size) / 5, 4 * sigma[start])) - 1
    return bool(sigmas > _SHORT and (others <= 0 or (len(like) <= 2 and abs(size) > _GROSS)))


def _jumps(x: np.ndarray, scale: float, pieces: list[Piece]) -> Iterator[Change]:
    """Where two pieces don't meet. In a series that wanders, it must stand out from that too."""
    usual, wander = _wander(x, pieces) if len(pieces) > 2 else (0.0, 0.0)
    for old, new in pairwise(pieces):
        place, start = new.start - 0.5, new.start
        change = Change(start, start, old.at(place), new.at(place))
        error = scale * math.sqrt(old.variance(place) + new.variance(place))
        if new.stop - old.start < _CONTEXT < len(x):  # noise may be larger here than elsewhere
            levelled = np.r_[x[old.start : start] + change.size, x[start : new.stop]]
            counts = start - old.start, new.stop - start
            error = max(error, noise_of(levelled) * math.sqrt(sum(1 / count for count in counts)))
        if abs(change.size) < max(SMALLEST, FAR * error):
            continue
        after = np.median(x[start : min(new.stop, start + _NEAR)])
        near = after - np.median(x[max(old.start, start - _NEAR) : start]) - usual
        sudden = max(np.diff(x[max(0, start - 2) : start + 2]) * np.sign(change.size))
        sharp = min(sudden, abs(change.size)) > _SUDDEN * noise_of(x)
        if (
            not wander
            or sharp
            or min(near * np.sign(change.size), abs(change.size)) > _SURE * wander
        ):
            yield change


def _wander(x: np.ndarray, pieces: list[Piece]) -> tuple[float, float]:
    """How the means of neighbouring windows differ, and how that scatters if more than by noise."""
    if len(x) < 6 * _NEAR:
        return 0.0, 0.0
    moves, at = np.diff(x), np.array([one.start - 1 for one in pieces[1:]])
    sharp = at[abs(moves[at]) > 4 * np.median(abs(moves))]
    moves[sharp] = 0
    means = np.convolve(np.cumsum(moves), np.ones(_NEAR) / _NEAR, "valid")
    gaps = means[_NEAR:] - means[:-_NEAR]
    usual = float(np.median(gaps))
    scatter = float(np.median(abs(gaps - usual))) / 0.674
    # The median of the moves doesn't see a jumping between runners' levels, which is no wandering.
    may_be_levels = scatter < 1.15 * float(np.quantile(abs(moves), 0.8)) / 1.81
    return usual, scatter * (scatter > 1.15 * noise_of(x)) * (0.6 if may_be_levels else 1)


def _creeps(pieces: list[Piece], jumps: list[Change]) -> Iterator[Change]:
    """Between two jumps, each stretch that moves one way. A series that swings has none."""
    for start, stop in pairwise([0, *(jump.first for jump in jumps), pieces[-1].stop]):
        covered = [one for one in pieces if start <= one.start < stop]
        places = [(place, one) for one in covered for place in (one.start, one.stop - 1)]
        path = np.array([one.at(float(place)) for place, one in places])
        moves = np.diff(path)
        if abs(moves.sum()) > max(SMALLEST, 0.7 * abs(moves).sum()) and (
            len(covered) > 2 or any(one.slope for one in covered)
        ):
            first, *_, last = np.repeat(np.flatnonzero(moves * moves.sum() > 0), 2)
            yield Change(places[first][0] + 1, places[last + 1][0], path[0], path[-1])


def _is_borne_out(x: np.ndarray, creep: Change, jumps: list[Change]) -> bool:
    """By the runs before it and at its end. A slope may also lead out of a spell, or into one."""
    start = max(
        [creep.first - _CONTEXT, 0, *(jump.first for jump in jumps if jump.first < creep.first)]
    )
    stop = min([creep.last + _CONTEXT, *(jump.first for jump in jumps if jump.first > creep.last)])
    ends = (creep.last - creep.first) // 5
    before, after = x[start : creep.first + ends], x[creep.last - ends : stop]
    stretch = x[creep.first - 1 : creep.last + 1]
    error = noise_of(stretch - np.linspace(0, creep.size, len(stretch))) * math.sqrt(
        12 / len(stretch)
    )
    is_clear = abs(creep.size) > FAR * error
    return bool(is_clear and (np.median(after) - np.median(before)) / creep.size > 0.5)
