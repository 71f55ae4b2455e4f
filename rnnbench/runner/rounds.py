"""From rounds of samples to one time, with its noise.

A shared machine flips between speeds for seconds at a time. Its pace, the time of a fixed piece
of Python, tells which rounds met it at its best, and a time gets
more rounds until a few of them did.
"""

import math
import statistics

from rnnbench.measure.plan import MOST_ROUNDS, QUIET, ROUNDS, SLOW_SECONDS
from rnnbench.store.entries import Measurement

AGREEMENT = 1.06  # between the two best rounds
NOISY = 0.10  # a time with more noise than this gets a note


def joined(known: Measurement, new: Measurement) -> Measurement:
    measured: Measurement = {
        "rounds": known.get("rounds", []) + new["rounds"],
        "yardsticks": known.get("yardsticks", []) + new["yardsticks"],
        "number": new["number"],
    }
    if "device_time" in new:
        measured["device_time"] = min(new["device_time"], known.get("device_time", math.inf))
    return measured


def _ranked(measured: Measurement) -> list[tuple[float, float]]:
    """Each round's best time with the machine's pace, best first.

    The minimum of more rounds is lower, so it never comes from more than `MOST_ROUNDS`.
    """
    return sorted(zip(map(min, measured["rounds"][:MOST_ROUNDS]), measured["yardsticks"]))


def is_settled(measured: Measurement, pace: float) -> bool:
    """Whether the two best rounds were quiet and agree, or more would not help."""
    ranked = _ranked(measured)
    if not ROUNDS <= len(ranked) < MOST_ROUNDS:
        return len(ranked) >= MOST_ROUNDS
    (best, first), (next_best, second) = ranked[:2]
    quiet = max(first, second) <= QUIET * pace
    return best > SLOW_SECONDS or (quiet and next_best <= AGREEMENT * best)


def summarised(measured: Measurement, pace: float) -> Measurement:
    ranked = _ranked(measured)
    value, own_pace = ranked[0]
    # Where most rounds are disturbed, even the best two may be, and agree by chance.
    disturbance = statistics.median(ranked_series for _, ranked_series in ranked) / pace - 1
    noise = max(ranked[:2][-1][0] / value - 1, disturbance / 4)
    note = f"noisy: it may be {noise:.0%} off" if noise > NOISY else ""
    if len(ranked) < ROUNDS:
        noise, note = max(noise, NOISY), f"only {len(ranked)} of {ROUNDS} rounds were measured"
    elif own_pace > QUIET * pace:
        note = f"noisy: the machine was {own_pace / pace - 1:.0%} slower than at its best"
    summary: Measurement = {"value": value, "noise": round(noise, 4), "yardstick": own_pace}
    return summary | measured | {"note": note} if note else summary | measured
