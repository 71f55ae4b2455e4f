"""Tables as CSV that opens right in a spreadsheet and in pandas."""

import re
from typing import Any

import pandas as pd

from rnnbench.cases.variant_names import FUSED
from rnnbench.history.table.lines import baselines, latest_of, sorted_versions, verdicts
from rnnbench.history.table.setups import with_setup
from rnnbench.history.table.shown import is_paired

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def _inert(text: Any) -> Any:
    return f"'{text}" if isinstance(text, str) and _FORMULA.match(text) else text


def _version(text: Any) -> Any:
    """2.10 would be read as the number 2.1; 2.10.0 is the same version and stays text."""
    return f"{text}.0" if isinstance(text, str) and re.fullmatch(r"\d+\.\d+", text) else text


def to_csv(table: pd.DataFrame) -> bytes:
    """UTF-8 with a byte order mark, without which Excel guesses another encoding."""
    columns = {}
    for name in table.columns:
        column = table[name]
        if pd.api.types.is_string_dtype(column.dtype) or isinstance(
            column.dtype, pd.CategoricalDtype
        ):
            column = (column.map(_version) if name == "torch" else column).map(_inert)
        columns[_inert(name)] = column
    # Both line-end characters, so that a field with either in it is quoted.
    return pd.DataFrame(columns).to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def wide_table(rows: pd.DataFrame) -> pd.DataFrame:
    """A row per series and metric: each setup's newest value, verdict and ratio to its baseline.

    A ratio is within one commit.
    """
    rows = with_setup(rows).assign(value=rows["shown"], paired=is_paired(rows))
    ours = rows["metric"].notna().any()
    case = [
        "machine",
        "hardware",
        "cell",
        "workload",
        "dtype",
        "device",
        "metric",
        "version",
        "unit",
    ]
    keys = [*case[:3], "variant", *case[3:]] if ours else ["machine", "benchmark", "params", "unit"]
    rows = rows[rows["metric"].notna()] if ours else rows
    latest = latest_of(rows, [*keys, "setup"])
    latest = latest.assign(verdict=verdicts(latest), baseline=baselines(latest))
    table = latest[keys].drop_duplicates().sort_values(keys)
    for setup in sorted_versions(latest["setup"]):
        of_setup, name = latest[latest["setup"] == setup], f"torch {setup}" if ours else setup
        columns = of_setup[keys].assign(
            **{name: of_setup["value"], f"{name} verdict": of_setup["verdict"]}
        )
        if latest["commit"].nunique() > 1:
            columns[f"{name} commit"] = of_setup["commit"]
        if latest["paired"].any():
            columns[f"{name} paired"] = of_setup["paired"]
        compared = set(latest["baseline"]) & set(latest["variant"])
        for baseline in sorted({FUSED, *compared}) if ours else ():
            like = [*case, "setup", "commit"]
            usual = latest_of(rows[rows["variant"] == baseline], like)
            theirs = of_setup[like].merge(usual, "left", like)["value"]
            applies = (theirs.to_numpy() > 0) & (of_setup["baseline"] == baseline)
            columns[f"{name} / {baseline}"] = (of_setup["value"] / theirs.to_numpy()).where(applies)
        table = table.merge(columns, "left", keys)
    return table
