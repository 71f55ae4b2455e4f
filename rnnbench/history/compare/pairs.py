"""Puts each row of one side beside its like on the other, and says how its value moved."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from rnnbench.history.compare.comparison import Gap, Move, Paired
from rnnbench.history.compare.noise import ERROR_GROWTH, error_sizes, margins
from rnnbench.history.table.lines import HOST, METHOD, SERIES, label, newest, untimed, verdicts
from rnnbench.history.table.places import Places
from rnnbench.history.table.setups import by_setup, setups_of

_MOVES: dict[str, tuple[Move, Move]] = {
    "seconds": ("slower", "faster"),
    "bytes": ("more memory", "less memory"),
    "relative error": ("larger error", "smaller error"),
    "floors": ("larger error", "smaller error"),
}
_KEYS = {
    "device": ["machine", "benchmark", "cell", "variant", "workload", "dtype"],
    "machine": SERIES,
}


def move(unit: str, change: float) -> Move:
    return _MOVES.get(unit, ("changed", "changed"))[int(change < 0)]


def side_by_side(base: pd.DataFrame, head: pd.DataFrame) -> pd.DataFrame:
    """HEAD's rows, with BASE's columns under the ending `_base`. `row` is each one's index."""
    base, head = (
        rows.assign(verdict=verdicts(rows)).reset_index(names="row") for rows in (base, head)
    )
    return pd.concat([head, base.add_suffix("_base")], axis=1)


def pair_up(
    base: pd.DataFrame, head: pd.DataFrame, axis: str, places: Places
) -> tuple[pd.DataFrame, list[Gap]]:
    """Rows that are alike in all but `axis`, and for a series that has none, each side's newest.

    `rest` is what a row's setup has beside the axis.
    """
    keys = _KEYS.get(axis, [*HOST, *SERIES])
    sides = [rows.assign(rest=_rest(rows, axis)) for rows in (base, head)]
    alike, others = _pair_on(sides, [*keys, "rest"], axis)
    # A series that has found its like is not paired again across setups.
    taken = [_among(rows, alike, keys) for rows in others]
    unlike, alone = _pair_on([rows[~mask] for rows, mask in zip(others, taken)], keys, axis)
    gaps = []
    for number, name in enumerate(("BASE", "HEAD")):
        extra, rows = (
            newest(others[number][taken[number]], [*keys, "rest"]),
            newest(alone[number], keys),
        )
        for row in extra[~untimed(extra)].to_dict("records"):
            gaps.append(gap(row, f"with {row['rest']}, measured only on {name}", places))
        rows = rows[~untimed(rows)]
        for row, moved in zip(rows.to_dict("records"), _among(rows, alone[1 - number], SERIES)):
            where = f" on this machine ({row['machine']}; {row['hardware']})" if moved else ""
            gaps.append(replace(gap(row, f"measured only on {name}{where}", places), only=name))
    return pd.concat([alike, unlike], ignore_index=True), gaps


def gap(row: pd.Series, why: str, places: Places) -> Gap:
    metric = row["metric"] if pd.notna(row["metric"]) else ""
    return Gap(label(row), metric, why, where=places.of(row))


def _rest(rows: pd.DataFrame, axis: str) -> pd.Series:
    setups = setups_of(rows).items()
    return by_setup(rows, {n: s.apart_from(axis) * (axis != "environment") for n, s in setups})


def _pair_on(
    sides: list[pd.DataFrame], keys: list[str], axis: str
) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """The pairs, at the newest commit that has both if there is one, and the rows left over."""
    pairs: list[pd.DataFrame] = []
    for on in [keys] if axis == "commit" else [[*keys, "commit"], keys]:
        if pairs and any(rows.empty for rows in sides):
            break
        base, head = (
            newest(rows, on)[[*on, "position"]].reset_index(names="row") for rows in sides
        )
        found = head.merge(base, on=on, suffixes=("", "_base")).sort_values(
            "position", kind="stable"
        )
        found = found.drop_duplicates(keys, keep="last")
        pairs.append(side_by_side(sides[0].loc[found["row_base"]], sides[1].loc[found["row"]]))
        sides = [rows[~_among(rows, found, keys)] for rows in sides]
    return pd.concat(pairs, ignore_index=True), sides


def _among(rows: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> np.ndarray:
    if rows.empty or others.empty:
        return np.zeros(len(rows), bool)
    marked = rows[keys].merge(others[keys].drop_duplicates(), how="left", indicator=True)
    return (marked["_merge"] == "both").to_numpy()


def _in_turns(pairs: pd.DataFrame) -> pd.DataFrame:
    """Where both have a ratio to one baseline, the values become those of the quieter run."""
    paired = np.ones(len(pairs), bool)
    for name in ("baseline", *HOST, *SERIES):
        paired &= pairs[name].to_numpy(object) == pairs[f"{name}_base"].to_numpy(object)
    paired &= (pairs["relative"] > 0) & (pairs["relative_base"] > 0)
    ends = "", "_base"
    seconds = np.fmin(*(pairs[f"value{end}"] / pairs[f"relative{end}"] for end in ends))
    values = {
        f"value{e}": pairs[f"value{e}"].mask(paired, seconds * pairs[f"relative{e}"]) for e in ends
    }
    return pairs.assign(paired=paired, **values)


def judge_pairs(
    pairs: pd.DataFrame, threshold: float, paired: Paired | None = None
) -> pd.DataFrame:
    """Adds `comparable`, `paired`, `ratio`, `margin` and `outcome`."""
    comparable = np.ones(len(pairs), bool)
    for column in METHOD:
        ours, theirs = pairs[f"{column}_base"].astype(object), pairs[column].astype(object)
        comparable &= ((ours == theirs) | ours.isna() | theirs.isna()).to_numpy()
    pairs = _in_turns(pairs)
    with np.errstate(all="ignore"):
        change = np.log(pairs["value"].to_numpy(float) / pairs["value_base"].to_numpy(float))
    units = pairs["unit"].to_numpy(object)
    margin = margins(pairs, change, units == "seconds")
    if paired:
        values = pairs[["value_base", "value"]].to_numpy(float, copy=True)
        turns = pairs["paired"].to_numpy(copy=True)
        for index, pair in enumerate(pairs[[*SERIES, "metric"]].to_dict("records")):
            if found := paired.get((label(pair), pair["metric"])):
                change[index], margin[index], values[index] = found.change, found.margin, found[2:]
                turns[index] = True
        pairs = pairs.assign(value_base=values[:, 0], value=values[:, 1], paired=turns)
    costs = pairs["metric"].isna().to_numpy() | np.isin(units, ["seconds", "bytes"])
    moved = costs & np.isfinite(change) & (abs(change) > np.maximum(margin, math.log1p(threshold)))
    growth = np.log(error_sizes(pairs) / error_sizes(pairs, "_base"))
    grown = abs(growth) >= math.log(ERROR_GROWTH)
    change = np.where(grown & np.isinf(change), growth, change)  # from or to an error of 0
    outcome = [move(*each) if far else "same" for far, *each in zip(moved | grown, units, change)]
    return pairs.assign(
        comparable=comparable, ratio=np.exp(change), margin=np.expm1(margin), outcome=outcome
    )
