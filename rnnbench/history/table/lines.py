"""Which rows belong together, and which a user asked for."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from packaging.version import InvalidVersion, Version

from rnnbench.cases.case import CELLS
from rnnbench.cases.model_variants import EAGER
from rnnbench.cases.series import ERROR_METRICS, MODEL_CELL, OWN_INPUTS, STORED_FILTERS, Filters
from rnnbench.cases.variant_names import FUSED, REFERENCE
from rnnbench.errors import UsageError, require_choice
from rnnbench.verdicts import FAULTY, PASSING, STORED_VERDICTS, UNKNOWN, Verdict, with_cause

SERIES = ["benchmark", "params"]
HOST = ["machine", "hardware"]
TRACK = [*HOST, "setup"]  # what must stay the same for commits to be compared
METHOD = ["version", "shape"]  # points of different methods are never joined


_VAGUE = ("forward-mismatch", "backward-mismatch", "")
# The causes under which stored results and acceptances may have the same fault.
_STORED_AS = {
    **dict.fromkeys(("skipped-dropout", "ignored-strides"), _VAGUE),
    **dict.fromkeys(("ignored-state", "row-leak", "future-leak", "padding-leak"), _VAGUE[:1]),
    **dict.fromkeys(("missing-bias", "reversed-output"), _VAGUE[:1]),
    "ignored-cotangent": ("backward-mismatch", "missing-gradient"),
    "forward-mismatch": ("state-handoff",),
}


_Stored = Verdict | Literal["unknown"]


class State(NamedTuple):
    """How a series was judged."""

    verdict: _Stored
    cause: str = ""

    @classmethod
    def of(cls, verdict: _Stored, cause: object) -> "State":
        """From a table's cells, where no cause is NaN."""
        return cls(verdict, cause if isinstance(cause, str) else "")

    def __str__(self) -> str:
        return with_cause(*self)

    @property
    def in_ids(self) -> "State":
        """As findings' ids have it. Acceptances store those, so a later name can't change them."""
        is_later = self.cause in ("skipped-dropout", "missing-bias", "reversed-output")
        return self._replace(cause=_VAGUE[0]) if is_later else self

    def may_be_stored_as(self, cause: str) -> bool:
        return cause == self.cause or cause in _STORED_AS.get(self.cause, ())

    def is_like(self, other: "State") -> bool:
        """Whether they are the same, or one merely has a better name for the other's fault."""
        named_alike = self.may_be_stored_as(other.cause) or other.may_be_stored_as(self.cause)
        return self.verdict == other.verdict and named_alike

    @property
    def is_vague(self) -> bool:
        return self.cause in _VAGUE


def numbered(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """One number for each combination of these categorical columns. A missing value is a value."""
    key, room = np.zeros(len(rows), np.int64), 1
    for column in columns:
        size = len(rows[column].cat.categories) + 1
        if room * size >= 2**62:
            key, room = pd.factorize(key)[0], len(rows)
        key, room = key * size + rows[column].cat.codes.to_numpy() + 1, room * size
    return pd.factorize(key)[0]


def split_lines(rows: pd.DataFrame, keep: np.ndarray, keys: list[str]) -> list[np.ndarray]:
    """Each line's rows, oldest first, with only the newest measurement of each commit."""
    index = np.flatnonzero(keep)
    if not len(index):
        return []
    line, position = numbered(rows, keys)[index], rows["position"].to_numpy()[index]
    order = np.lexsort((rows["measured_at"].array.asi8[index], position, line))
    index, line, position = index[order], line[order], position[order]
    last = np.append((np.diff(line) != 0) | (np.diff(position) != 0), True)
    return np.split(index[last], np.flatnonzero(np.diff(line[last])) + 1)


def last_of_lines(rows: pd.DataFrame) -> np.ndarray:
    """The position of each series' last row, on each machine and setup."""
    lines = split_lines(rows, np.ones(len(rows), bool), TRACK + SERIES)
    return np.array([line[-1] for line in lines], int)


def among(rows: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> np.ndarray:
    """Which rows agree in these columns with any of the `others`."""
    if rows.empty or others.empty:
        return np.zeros(len(rows), bool)
    marked = rows[keys].merge(others[keys].drop_duplicates(), how="left", indicator=True)
    return (marked["_merge"] == "both").to_numpy()


def newest(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return rows.sort_values(["measured_at", "position"], kind="stable").drop_duplicates(
        keys, keep="last"
    )


def latest_of(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """For each combination of `keys`, the row of the latest commit, whenever that was measured."""
    ordered = rows.sort_values(["position", "measured_at"], kind="stable")
    return ordered.drop_duplicates(keys, keep="last")


def version_key(version: str) -> tuple[Version, list[Any]]:
    """Also for a setup's name, in which other packages may follow torch's version."""
    try:
        return Version(version.partition(", ")[0]), natural_key(version)
    except InvalidVersion:
        return Version("0"), natural_key(version)


def sorted_versions(versions: Iterable[Any]) -> list[str]:
    return sorted({str(v) for v in versions if pd.notna(v)}, key=version_key)


def natural_key(text: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def choices(rows: pd.DataFrame, column: str) -> list[str]:
    present = list(map(str, rows[column].dropna().unique()))
    return sorted_versions(present) if column == "torch" else sorted(present, key=natural_key)


def filtered(rows: pd.DataFrame, filters: Filters) -> pd.DataFrame:
    """A name that no row has, or a selection that is empty, is an error."""
    chosen = rows
    for column in STORED_FILTERS:
        if wanted := filters.get(column):
            if not (present := choices(rows, column)):
                raise UsageError(f"these results have no {column}: they are another project's")
            for name in wanted:
                require_choice(column, name, present)
            chosen = chosen[chosen[column].isin(wanted)]
    if chosen.empty and not rows.empty:
        raise UsageError("no stored result matches all of these filters; drop one of them")
    return chosen


def label(row: pd.Series) -> str:
    """A series as people name it: its id, or a benchmark with its parameters."""
    if pd.notna(row["metric"]):
        return str(row["params"]).removeprefix("series=")
    return f"{row['benchmark']}({row['params']})" if row["params"] else str(row["benchmark"])


def parameters_of(rows: pd.DataFrame) -> dict[str, dict[str, str]]:
    """For each `params` of another project's rows, its values by name."""
    told = rows[["params", "parameters"]].dropna().drop_duplicates()
    return {params: json.loads(text) for params, text in told.itertuples(index=False)}


def untimed(rows: pd.DataFrame, ending: str = "") -> np.ndarray:
    """Which rows stand for a time or for memory that Triton's interpreter can't measure."""
    skipped = (rows[f"status{ending}"] == "skipped") & ~rows["metric"].isin(ERROR_METRICS)
    return (rows[f"interpreted{ending}"] & skipped).to_numpy()


def passed_over(rows: pd.DataFrame, judged: tuple[str, ...] = (*PASSING, *FAULTY)) -> np.ndarray:
    """Which rows are skipped, though the same run gave their series one of these verdicts."""
    skipped = ((rows["status"] == "skipped") & rows["metric"].notna()).to_numpy()
    if not skipped.any():
        return skipped
    run = numbered(rows, ["file", "params"])
    has_one = np.zeros(run.max() + 1, bool)
    has_one[run[rows["verdict"].isin(judged).to_numpy()]] = True
    return skipped & has_one[run]


def lacks_reference(rows: pd.DataFrame) -> np.ndarray:
    """Which rows stand for the reference of a recurrence that has none."""
    return ((rows["variant"] == REFERENCE) & (rows["status"] == "skipped")).to_numpy()


def of_model_variants(rows: pd.DataFrame) -> pd.Series:
    return (rows["cell"] == MODEL_CELL) & (rows["workload"] != OWN_INPUTS)


def uncommitted(rows: pd.DataFrame) -> pd.Series:
    """Which rows are of a run whose code is in no commit."""
    return rows["source"].isin(["dirty", "none"])


def baselines(rows: pd.DataFrame) -> pd.Series:
    """For each row, the variant to which its ratios refer."""
    is_users = rows["target"].notna() | (rows["variant"] == REFERENCE)
    of_recurrence = np.where(is_users, REFERENCE, "stepwise")
    of_others = np.where(of_model_variants(rows), EAGER, of_recurrence)
    return pd.Series(np.where(rows["cell"].isin(CELLS), FUSED, of_others), rows.index)


def verdicts(rows: pd.DataFrame) -> pd.Series:
    """Each row's verdict. A failure or a skip in the result file counts even without a record.

    Other projects' benchmarks have no verdicts to lose, so for them a value is all that it takes.
    """
    by_status = rows["status"].astype(object).map({"failed": "error", "skipped": "unsupported"})
    unrecorded = rows["metric"].notna().map({True: UNKNOWN, False: "ok"})
    return by_status.fillna(rows["verdict"].astype(object)).fillna(unrecorded)


def series_verdicts(rows: pd.DataFrame) -> pd.DataFrame:
    """One row per series and run, with the worst verdict among the metrics that it can have."""
    ranked = rows.assign(
        verdict=pd.Categorical(verdicts(rows), STORED_VERDICTS, ordered=True),
        series=[label(row) for row in rows[[*SERIES, "metric"]].to_dict("records")],
        counts=~(untimed(rows) | passed_over(rows)),
    )
    ranked = ranked.sort_values(["counts", "verdict"], kind="stable")
    return ranked.drop_duplicates(["file", "series"], keep="last").sort_values(
        "verdict", kind="stable"
    )
