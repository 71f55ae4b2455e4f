"""Holds one side of the stored results against another: commits, torch versions or devices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rnnbench.errors import UsageError
from rnnbench.git import resolve_commit
from rnnbench.history.accepted import Acceptance, known_fault
from rnnbench.history.compare.noise import margins, with_known_noise
from rnnbench.history.table.lines import (
    HOST,
    METHOD,
    SERIES,
    choices,
    label,
    newest,
    state,
    verdicts,
    with_setup,
)
from rnnbench.verdicts import PASSING, STATUS, UNKNOWN

THRESHOLD = 0.05
COLUMNS = [
    "series",
    "metric",
    "machine",
    "unit",
    "base",
    "head",
    "ratio",
    "margin",
    "outcome",
    "regression",
    "detail",
]
_NO_VERDICT = "a verdict is unknown, because its record is missing or damaged"
WORSE = {"seconds": ("slower", "faster"), "bytes": ("more memory", "less memory")}


class InTurns(NamedTuple):
    """A time that both sides measured in turns."""

    change: float  # the median log ratio
    margin: float  # how far that may be from the true one
    base: float  # with `head`, the seconds of a typical pair of samples
    head: float


Paired = Mapping[tuple[str, str], InTurns]  # by series and metric


@dataclass(frozen=True)
class Comparison:
    base: str
    head: str
    rows: pd.DataFrame  # COLUMNS; `margin` is the relative change that noise could explain
    not_compared: list[dict[str, str]]  # series, metric and why
    threshold: float = THRESHOLD
    measured: bool = False  # in which case a gap is a failure to do what was asked
    notes: Sequence[str] = ()  # what is amiss, though it did not change

    @property
    def exit_status(self) -> int:
        if self.rows["regression"].any():
            return 1
        unknown = any(gap["why"] == _NO_VERDICT for gap in self.not_compared)
        return 3 if self.rows.empty or unknown or (self.measured and self.not_compared) else 0


def side_kind(name: str) -> str:
    kind = name.partition("=")[0]
    return kind if "=" in name and kind in ("torch", "device") else "commit"


def require_same_kind(base: str, head: str) -> str:
    if side_kind(base) != side_kind(head):
        raise UsageError(
            "BASE and HEAD must both be commits, both torch=VERSION or both device=NAME"
        )
    return side_kind(base)


def side(rows: pd.DataFrame, name: str, folder: Path) -> pd.DataFrame:
    kind, wanted = side_kind(name), name.partition("=")[2]
    stored = rows[kind].unique().tolist() if kind == "commit" else choices(rows, kind)
    if kind == "commit":
        commit = resolve_commit(Path(), name) or resolve_commit(folder, name)
        found = [c for c in stored if name and c.startswith(name.lower())]
        found = [commit] if commit in stored and (not found or commit in found) else found
        if len(found) > 1:
            raise UsageError(f"{name} is ambiguous; it matches {', '.join(c[:12] for c in found)}")
        if not found and commit:
            return rows.iloc[:0]  # a real commit that was never measured
        stored = [c[:8] for c in rows.drop_duplicates("commit")["commit"].iloc[::-1][:12]]
    else:
        found = [value for value in stored if wanted in (value, value.partition("+")[0])]
    if not found:
        raise UsageError(f"no results for {name}; stored: {', '.join(stored) or 'none'}")
    return rows[rows[kind].isin(found)]


def compare_stored(
    folder: Path,
    rows: pd.DataFrame,
    base: str,
    head: str,
    threshold: float = THRESHOLD,
    accepted: Sequence[Acceptance] = (),
) -> Comparison:
    kind, rows = require_same_kind(base, head), with_setup(rows)
    sides = [with_known_noise(folder, rows, side(rows, name, folder)) for name in (base, head)]
    table, gaps = compare_sides(sides[0], sides[1], kind, threshold, accepted)
    return Comparison(base, head, table, gaps, threshold)


def compare_sides(
    base: pd.DataFrame,
    head: pd.DataFrame,
    kind: str,
    threshold: float = THRESHOLD,
    accepted: Sequence[Acceptance] = (),
    paired: Paired | None = None,
) -> tuple[pd.DataFrame, list[dict[str, str]]]:
    pairs, gaps = _pair(base, head, kind)
    table, seen = [], set()
    for pair in judge_pairs(pairs, threshold, paired).to_dict("records"):
        series, metric = label(pair), pair["metric"] if pd.notna(pair["metric"]) else ""
        before, after = pair["verdict_base"], pair["verdict"]
        row = {"series": series, "metric": metric, "machine": pair["machine"], "unit": pair["unit"]}
        filtered_out = not metric and "unsupported" in (before, after)
        if UNKNOWN in (before, after):
            gaps.append(_gap(pair, _NO_VERDICT))
            continue
        if not pair["comparable"]:
            gaps.append(_gap(pair, "the benchmark or its shape differs between the two sides"))
            continue
        if filtered_out or (before == after and after in STATUS):
            reason = f": {pair['reason']}" if pd.notna(pair["reason"]) else ""
            gaps.append(_gap(pair, "skipped" if filtered_out else f"{after} on both sides{reason}"))
            continue
        states = state(before, pair["cause_base"]), state(after, pair["cause"])
        if (
            states[0] != states[1]
            and (key := (series, pair["machine"], pair["setup"], states)) not in seen
        ):
            seen.add(key)
            failing = ("wrong", "error") if kind == "device" else ("wrong", "error", "unsupported")
            excuse = known_fault(accepted, series, pair["torch"], after, pair["cause"])
            detail = f"accepted: {excuse}" if excuse else pair["reason"]
            table.append(
                row
                | {"metric": "verdict", "unit": "", "outcome": " → ".join(states)}
                | {"regression": before in PASSING and after in failing and not excuse}
                | {"detail": detail if pd.notna(detail) else ""}
            )
        if after in STATUS:
            if before not in PASSING:  # so this is no regression, and yet nothing was measured
                gaps.append(_gap(pair, f"{after} on HEAD"))
        elif before in STATUS:
            reason = f": {pair['reason_base']}" if pd.notna(pair["reason_base"]) else ""
            gaps.append(_gap(pair, f"{before} on BASE, so nothing to hold it against{reason}"))
        else:
            numbers = {name: pair[name] for name in ("ratio", "margin", "outcome")}
            changed = kind == "commit" and pair["setup"] != pair["setup_base"]
            table.append(
                row
                | numbers
                | {"base": pair["value_base"], "head": pair["value"]}
                | {"regression": pair["outcome"] == "slower" and kind != "device"}
                | {"detail": f"also {pair['setup_base']} → {pair['setup']}" * changed}
            )
    rows = pd.DataFrame(table, columns=COLUMNS).astype(
        {"regression": bool, "ratio": float, "margin": float}
    )
    return rows.sort_values(["regression", "ratio"], ascending=False, na_position="first"), gaps


def _gap(row: Mapping[str, Any], why: str) -> dict[str, str]:
    return {
        "series": label(row),
        "metric": row["metric"] if pd.notna(row["metric"]) else "",
        "why": why,
    }


def _pair(
    base: pd.DataFrame, head: pd.DataFrame, kind: str
) -> tuple[pd.DataFrame, list[dict[str, str]]]:
    """Like with like where both sides have the same setup, and otherwise each side's newest."""
    keys = [*HOST, *SERIES]
    if kind == "device":
        keys = ["machine", "benchmark", "cell", "variant", "workload", "dtype"]
    base, head = (rows.assign(verdict=verdicts(rows)) for rows in (base, head))
    pairs, gaps = [], []
    for on in ([*keys, "setup"], keys):
        ours, theirs = (newest(rows, on) for rows in (base, head))
        found = side_by_side(ours, theirs, on)
        pairs.append(found)
        base, head = (rows[~_among(rows, found, on)] for rows in (ours, theirs))
        if on != keys:  # a series that has found its like is not paired again across setups
            for rows, name in ((base, "BASE"), (head, "HEAD")):
                extra = rows[_among(rows, found, keys)].to_dict("records")
                gaps += [
                    _gap(row, f"with {row['setup']}, measured only on {name}") for row in extra
                ]
            base, head = (rows[~_among(rows, found, keys)] for rows in (base, head))
    for rows, other, name in ((base, head, "BASE"), (head, base, "HEAD")):
        elsewhere = _among(rows, other, SERIES)
        for row, moved in zip(rows.to_dict("records"), elsewhere):
            where = f" on this machine ({row['machine']}; {row['hardware']})" if moved else ""
            gaps.append(_gap(row, f"measured only on {name}{where}"))
    return pd.concat(pairs, ignore_index=True), gaps


def _among(rows: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> np.ndarray:
    marked = rows[keys].merge(others[keys].drop_duplicates(), how="left", indicator=True)
    return (marked["_merge"] == "both").to_numpy()


def side_by_side(base: pd.DataFrame, head: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    """HEAD's rows, each with BASE's columns under the ending `_base`."""
    ending = [f"{column}_base" for column in on]
    return head.merge(base.add_suffix("_base"), left_on=on, right_on=ending)


def judge_pairs(
    pairs: pd.DataFrame, threshold: float, paired: Paired | None = None
) -> pd.DataFrame:
    """Adds `comparable`, `ratio`, `margin` and `outcome`: same, slower, more memory, changed, …"""
    comparable = np.ones(len(pairs), bool)
    for column in METHOD:
        ours, theirs = pairs[f"{column}_base"].astype(object), pairs[column].astype(object)
        comparable &= ((ours == theirs) | ours.isna() | theirs.isna()).to_numpy()
    with np.errstate(all="ignore"):
        change = np.log(pairs["value"].to_numpy(float) / pairs["value_base"].to_numpy(float))
    units = pairs["unit"].to_numpy(object)
    margin = margins(pairs, change, units == "seconds")
    if paired:
        values = pairs[["value_base", "value"]].to_numpy(float, copy=True)
        for index, pair in enumerate(pairs[["benchmark", "params", "metric"]].to_dict("records")):
            if found := paired.get((label(pair), pair["metric"])):
                change[index], margin[index], values[index] = found.change, found.margin, found[2:]
        pairs = pairs.assign(value_base=values[:, 0], value=values[:, 1])
    # Errors are judged by their verdicts: below the limit they may move by any ratio.
    counts = pairs["metric"].isna().to_numpy() | np.isin(units, list(WORSE))
    moved = (
        counts & np.isfinite(change) & (np.abs(change) > np.maximum(margin, math.log1p(threshold)))
    )
    outcome = [
        WORSE.get(unit, ("changed", "changed"))[int(size < 0)] if far else "same"
        for unit, size, far in zip(units, change, moved)
    ]
    return pairs.assign(
        comparable=comparable, ratio=np.exp(change), margin=np.expm1(margin), outcome=outcome
    )
