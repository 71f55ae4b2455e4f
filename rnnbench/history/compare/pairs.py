"""Puts each row of one side beside its like on the other."""

from dataclasses import replace

import pandas as pd

from rnnbench.history.change.values import side_by_side
from rnnbench.history.compare.comparison import Gap
from rnnbench.history.table.lines import HOST, SERIES, among, label, newest, untimed, verdicts
from rnnbench.history.table.places import Places
from rnnbench.history.table.setups import by_setup, setups_of
from rnnbench.verdicts import UNKNOWN

LOST = "a verdict is unknown, because its record is missing or damaged"
_KEYS = {
    "device": ["machine", "benchmark", "cell", "variant", "workload", "dtype"],
    "machine": SERIES,
    "variant": [*HOST, "benchmark", "cell", "workload", "dtype", "device"],
    "dtype": [*HOST, "benchmark", "cell", "variant", "workload", "device"],
    "threads": ["machine", *SERIES],
}


def pair_up(
    base: pd.DataFrame, head: pd.DataFrame, axis: str, places: Places
) -> tuple[pd.DataFrame, list[Gap], pd.DataFrame]:
    """Rows that are alike in all but `axis`, and for a series that has none, each side's newest.

    Last come HEAD's rows of series that BASE lacks. `rest` is a row's setup but for the axis.
    """
    keys = _KEYS.get(axis, [*HOST, *SERIES])
    sides = [rows.assign(rest=_rest(rows, axis)) for rows in (base, head)]
    alike, others = _pair_on(sides, [*keys, "rest"], axis)
    if all(rows.empty for rows in others):
        return alike, [], others[1]
    # A series that has found its like is not paired again across setups.
    taken = [among(rows, alike, keys) for rows in others]
    unlike, alone = _pair_on([rows[~mask] for rows, mask in zip(others, taken)], keys, axis)
    gaps = []
    for number, name in enumerate(("BASE", "HEAD")):
        extra = _timed(newest(others[number][taken[number]], [*keys, "rest"]))
        for row in extra.to_dict("records"):
            gaps.append(gap(row, f"with {row['rest']}, measured only on {name}", places))
        rows = _timed(newest(alone[number], keys))
        for row, moved in zip(rows.to_dict("records"), among(rows, alone[1 - number], SERIES)):
            where = f" on this machine ({row['machine']}; {row['hardware']})" if moved else ""
            gaps.append(replace(gap(row, f"measured only on {name}{where}", places), only=name))
    return pd.concat([alike, unlike], ignore_index=True), gaps, alone[1]


def gap(row: pd.Series, why: str, places: Places) -> Gap:
    """Of a pair, or of one side's row. A lost verdict goes before any other reason."""
    metric = row["metric"] if pd.notna(row["metric"]) else ""
    lost = UNKNOWN in (row["verdict"], row.get("verdict_base"))
    return Gap(label(row), metric, LOST if lost else why, lost, places.of(row))


def _timed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(verdict=verdicts(rows))[~untimed(rows)]


def _rest(rows: pd.DataFrame, axis: str) -> pd.Series:
    setups = setups_of(rows).items()
    return by_setup(
        rows, {n: "" if axis == "environment" else s.apart_from(axis) for n, s in setups}
    )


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
        sides = [
            rows[:0] if len(rows) == len(found) else rows[~among(rows, found, keys)]
            for rows in sides
        ]
    return pd.concat(pairs, ignore_index=True), sides
