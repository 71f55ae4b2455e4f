"""From rounds of samples to one time, with its noise.

A shared machine flips between speeds for seconds at a time. The yardstick tells which rounds met it
at its best, and a time gets more rounds until a few of them did.
"""

from typing import Any

from rnnbench.measure.plan import MOST_ROUNDS, QUIET, ROUNDS

QUIET_ROUNDS = 2
AGREEMENT = 0.06  # between the two best rounds
NOISY = 0.10  # a time with more noise than this gets a note

Measured = dict[str, Any]


def joined(known: Measured | None, new: Measured) -> Measured:
    lists = {key: (known[key] if known else []) + new[key] for key in ("rounds", "yardsticks")}
    return {**lists, "number": new["number"]}


def is_settled(measured: Measured, pace: float) -> bool:
    count = len(measured["rounds"])
    quiet = sum(yardstick <= QUIET * pace for yardstick in measured["yardsticks"])
    agreed = quiet >= QUIET_ROUNDS and measured["noise"] <= AGREEMENT
    return count >= MOST_ROUNDS or (count >= ROUNDS and agreed)


def summarised(measured: Measured, pace: float) -> Measured:
    """The minimum of more rounds is lower, so it never comes from more than `MOST_ROUNDS`."""
    ranked = sorted(zip(map(min, measured["rounds"][:MOST_ROUNDS]), measured["yardsticks"]))
    value, yardstick = ranked[0]
    noise = ranked[:2][-1][0] / value - 1
    note = ""
    if len(ranked) < ROUNDS:
        noise, note = max(noise, NOISY), f"only {len(ranked)} of {ROUNDS} rounds were measured"
    elif noise > NOISY:
        note = f"noisy: the second best round was {noise:.0%} slower than the best"
    elif yardstick > QUIET * pace:
        note = f"noisy: the machine was {yardstick / pace - 1:.0%} slower than at its best"
    summary = {"value": value, "noise": round(noise, 4), "yardstick": yardstick}
    return {**summary, **measured, **({"note": note} if note else {})}
