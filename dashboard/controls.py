"""The choices above a view, and the rows that they leave."""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
import numpy as np
import pandas as pd
from dash import html

from rnnbench.cases.workloads import DEFAULT_LENGTH
from rnnbench.history.table.lines import choices, sorted_versions
from rnnbench.history.table.setups import ABSENT, setups_of, stored_versions, versions_of
from rnnbench.history.table.workloads import shapes, workload_words
from rnnbench.units import metric_words

from .address import Address

ANY = "all"
_USUAL = {"dtype": ["float32"], "device": ["cpu"], "workload": [DEFAULT_LENGTH]}


class Controls:
    """Each choice reads its value from the address, and offers only what the earlier ones leave."""

    def __init__(self, address: Address, rows: pd.DataFrame) -> None:
        self.address, self.rows = address, rows
        self.named: list[str] = []  # what was chosen of a series, in words
        self._kept: dict[str, list[str]] = {}
        self._selects: list[Any] = []

    def option(self, name: str, label: str, options: Mapping[str, str], default: str = "") -> str:
        fallback = default if default in options else next(iter(options), "")
        value = self.address.get(name, "")
        value = value if value in options else fallback
        if len(options) > 1:
            width = min(380, 64 + 7.6 * max(len(label), *map(len, options.values())))
            select = dmc.Select(
                id={"param": name, "was": value},
                label=label,
                value=value,
                data=[{"value": key, "label": text} for key, text in options.items()],
                allowDeselect=False,
                searchable=len(options) > 30,
                limit=200,
                w=width,
                maw="100%",
                className=f"param-{name}",
            )
            self._selects.append(select)
        return value

    def narrow(self, column: str, *preferred: str, optional: bool = False) -> str:
        """Keeps one value of a column: by default a `preferred` one, or else the commonest."""
        present = choices(self.rows, column)
        known = shapes(self.rows) if column == "workload" else {}
        names = {n: workload_words(n, known) if n in known else n for n in present if n}
        default = next(
            (name for name in [*preferred, *_USUAL.get(column, ())] if name in present), ""
        )
        if optional and len(present) > 1:
            names, default = {ANY: ANY} | names, ANY
        elif present and not default:
            default = self.rows[column].mode().iloc[0]
        label = "Environment" if column == "setup" else column.capitalize()
        value = self.option(column, label, names, default)
        if value in present and (len(present) > 1 or not optional):
            self.keep(column, [value])
            self.named += [names[value]] * (column not in ("machine", "setup"))
        return value

    def metric(self, offered: list[str]) -> str:
        return self.option("metric", "Metric", {m: metric_words(m) for m in offered}, "train_time")

    def packages(self) -> dict[str, list[str]]:
        """The stored versions of each package, in the rows that are left."""
        return stored_versions(setups_of(self.rows).values())

    def axes(self) -> dict[str, str]:
        """The packages along which there is something to chart. torch is always offered."""
        varying = [name for name, own in self.packages().items() if len(own) > 1 or name == "torch"]
        return {name: f"{name} versions" for name in varying}

    def along(self, package: str) -> None:
        """Keeps the rows that have this package."""
        setups = setups_of(self.rows).items()
        self.keep("setup", [name for name, setup in setups if package in setup.versions])

    def narrow_versions(self, axis: str = "", optional: bool = False) -> None:
        """Keeps one version of each package but `axis`: by default, that of the newest run.

        Where no one version goes with all of the axis, the two changed together, and all are kept.
        """
        for package in [name for name in self.packages() if name != axis]:
            versions = versions_of(self.rows, package)
            present = sorted_versions(versions.unique())
            by_age = versions.iloc[self.rows["measured_at"].argsort(kind="stable")[::-1]]
            steps = versions_of(self.rows, axis)
            spans = steps.groupby(versions, observed=True).nunique()
            whole = [version for version in by_age.unique() if spans[version] == steps.nunique()]
            names = [ANY] * (len(present) > 1 and (optional or not whole)) + present
            key = package if package == "torch" else f"with.{package}"
            default = ANY if ANY in names else next(iter(whole), "")
            value = self.option(key, package, {name: name for name in names}, default)
            if value in present:
                self.keep("setup", self.rows["setup"][versions == value].unique().tolist())
                self.named += [f"{package} {value}"] * (value != ABSENT)

    def keep(self, column: str, values: list[str]) -> None:
        self.rows, self._kept[column] = self.rows[self.rows[column].isin(values)], values

    def latest(self, column: str) -> str:
        """The value in the newest of the rows that are left."""
        return (
            str(self.rows[column].iloc[self.rows["measured_at"].argmax()]) if len(self.rows) else ""
        )

    def mask(self, rows: pd.DataFrame) -> np.ndarray:
        keep = np.ones(len(rows), bool)
        for column, values in self._kept.items():
            keep &= rows[column].isin(values).to_numpy()
        return keep

    def apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[self.mask(rows)] if self._kept else rows

    def title(self) -> str:
        return " · ".join(self.named)

    def bar(self) -> Any:
        return html.Div(self._selects, className="controls")
