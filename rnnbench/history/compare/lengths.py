"""The forms of one recurrence over sequence length, and where one overtakes another."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from rnnbench.history.change.values import judge_pairs, side_by_side
from rnnbench.history.table.lines import baselines
from rnnbench.history.table.workloads import shape_words
from rnnbench.store.entries import Shape


@dataclass(frozen=True)
class Overtaking:
    winner: str
    loser: str
    behind_at: int  # with `ahead_at`, the two measured lengths between which their lines cross
    ahead_at: int
    clear_at: int  # the first at which the winner is ahead by more than noise
    length: float  # with `value`, where their lines cross on log axes
    value: float


def with_lengths(rows: pd.DataFrame, shapes: Mapping[str, Shape]) -> pd.DataFrame:
    """The rows that have a `length`, and `sizes`: the rest of their workload, in words."""
    known = {name: shape for name, shape in shapes.items() if "seq_len" in shape}
    rest = {n: shape_words({k: s[k] for k in s if k != "seq_len"}) for n, s in known.items()}
    rows = rows[rows["workload"].isin(known)]
    workload = rows["workload"].astype(object)
    lengths = workload.map({name: shape["seq_len"] for name, shape in known.items()})
    return rows.assign(length=lengths.astype(int), sizes=workload.map(rest).astype("category"))


def contenders(rows: pd.DataFrame) -> pd.DataFrame:
    """Of rows that are `as_of_now`. Code that is wrong, or has been since, wins nothing."""
    rows = rows[rows["is_sound"] & (rows["shown"] > 0)]
    # A ratio to an earlier build says nothing of another form.
    return rows.assign(value=rows["shown"], relative=math.nan)


def overtakings(rows: pd.DataFrame) -> list[Overtaking]:
    """Those in which a form takes the lead, or passes or is passed by its baseline, shortest first.

    `rows` have one time or one amount of memory for each variant and length.
    """
    rows = contenders(rows)
    slim = rows[["variant", "length"]].astype({"variant": object}).reset_index(names="row")
    both = slim.merge(slim, on="length", suffixes=("", "_base")).sort_values("length")
    both = both[both["variant"] != both["variant_base"]]
    if both.empty:
        return []
    pairs = judge_pairs(side_by_side(rows.loc[both["row_base"]], rows.loc[both["row"]]))
    groups = pairs[pairs["comparable"]].groupby(["variant", "variant_base"], observed=True)
    best = rows.sort_values("value").drop_duplicates("length").set_index("length")["variant"]
    baseline = set(zip(rows["variant"], baselines(rows)))
    found = [
        one
        for _, group in groups
        for one in _overtakings(group)
        if {(one.winner, one.loser), (one.loser, one.winner)} & baseline
        or (best[one.behind_at], best[one.clear_at]) == (one.loser, one.winner)
    ]
    return sorted(found, key=lambda one: (one.ahead_at, one.behind_at, one.loser, one.winner))


def _overtakings(pairs: pd.DataFrame) -> Iterator[Overtaking]:
    """Of BASE by HEAD. Only a difference beyond noise wins the lead, or loses one so won."""
    points, behind, led = pairs.to_dict("records"), False, False
    for number, point in enumerate(points):
        if point["way"] == "worse" or (point["ratio"] > 1 + point["threshold"] and not led):
            behind = True
        elif point["outcome"] != "same":
            if behind:
                last = max(n for n in range(number) if points[n]["ratio"] >= 1)
                yield _crossing(points[last], points[last + 1], point["length"])
            behind, led = False, True


def _crossing(old: pd.Series, new: pd.Series, clear_at: int) -> Overtaking:
    share = math.log(old["ratio"]) / math.log(old["ratio"] / new["ratio"])
    length, value = (old[key] * (new[key] / old[key]) ** share for key in ("length", "value"))
    names = old["variant"], old["variant_base"]
    return Overtaking(*names, old["length"], new["length"], clear_at, length, value)
