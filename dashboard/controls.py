"""The choices above a view, and the rows that they leave."""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
import numpy as np
import pandas as pd
from dash import html

from rnnbench.cases.series import METRICS
from rnnbench.cases.workloads import DEFAULT_LENGTH
from rnnbench.history.table.lines import choices, sorted_versions
from rnnbench.history.table.setups import ABSENT, by_setup, stored_versions
from rnnbench.history.table.workloads import workload_words
from rnnbench.units import metric_words

from . import parts, terms
from .address import ANY, Address, version_name
from .live import Snapshot

_USUAL = {"dtype": ["float32"], "device": ["cpu"], "workload": [DEFAULT_LENGTH]}
_NARROW = ("benchmark", "workload", "variant")  # these leave the fewest rows
_SEARCHED = 12  # a picker with more options than this takes typing
_WIDEST, _LONG = 560, 40  # in pixels, and in characters


def _among(column: pd.Series, values: list[str], positions: np.ndarray | slice) -> np.ndarray:
    wanted = np.append(column.array.categories.isin(values), False)
    return np.asarray(wanted[column.array.codes[positions]])


def _latest(rows: pd.DataFrame, column: str) -> str:
    """The value in the newest of these rows."""
    order = np.lexsort((rows["measured_at"].array.asi8, rows["position"]))
    return str(rows[column].iloc[order[-1]]) if len(order) else ""


class Controls:
    """Each choice reads its value from the address, and offers only what the earlier ones leave.

    `rows` are some of the snapshot's current ones, and by default all of them. `richness`
    says for each row how much a view would have to show, and defaults go where that is most.
    """

    def __init__(
        self, snapshot: Snapshot, address: Address, rows: pd.DataFrame | None = None
    ) -> None:
        self.address, self.shapes, self._setups = address, snapshot.shapes, snapshot.setups
        self.rows = snapshot.current if rows is None else rows
        self.richness: pd.Series | None = None
        self.named: list[tuple[str, str]] = []  # what was chosen of a series, and what it means
        self.kept: dict[str, list[str]] = {}
        self._pickers: list[Any] = []

    def option(
        self,
        name: str,
        label: str,
        options: Mapping[str, str],
        default: str = "",
        fixed: bool = False,
    ) -> str:
        fallback = default if default in options else next(iter(options), "")
        value = self.address.choose(name, options, fallback, fixed)
        if len(options) > 1:
            self._pickers.append(self._picker(name, label, options, value))
        return value

    def _picker(self, name: str, label: str, options: Mapping[str, str], value: str) -> Any:
        shown = options[value]
        select = dmc.Select(
            id={"param": name, "was": value},
            label=label,
            value=value,
            data=[{"value": key, "label": text} for key, text in options.items()],
            allowDeselect=False,
            searchable=len(options) > _SEARCHED,
            selectFirstOptionOnChange=len(options) > _SEARCHED,
            openOnFocus=False,
            filter={"function": "matching"},
            nothingFoundMessage="Nothing matches",
            comboboxProps={
                "width": "max-content",
                "position": "bottom-start",
                "keepMounted": False,
            },
            size="xs",
            w=min(_WIDEST, max(96, 48 + 7.4 * max(len(label), len(shown)))),
            maw="100%",
        )
        meaning = terms.name_meaning(name, value, self.shapes) or terms.meaning(shown)
        tip = "\n".join(
            filter(None, [terms.meaning(label), f"{shown}: {meaning}" if meaning else ""])
        )
        facts = parts.attributes(data_tip=tip, data_focus=f"param-{name}", data_shown=shown)
        # An input can only lose its end, which is where names differ. A hash comes first.
        is_long = len(shown) > _LONG and name not in ("base", "head")
        over = html.Div(parts.cut(shown), className="over", **parts.attributes(aria_hidden="true"))
        children = [select, over] if is_long else select
        return html.Div(children, id=f"picker-{name}", className="picker", **facts)

    def narrow(self, column: str, *preferred: str, optional: bool = False) -> str:
        """Keeps one value of a column: of the richest, a `preferred` one or else the commonest."""
        present = choices(self.rows, column)
        known = self.shapes if column == "workload" else {}
        names = {n: workload_words(n, known) if n in known else n for n in present if n}
        label = "Environment" if column == "setup" else column.capitalize()
        if optional and len(present) < 2:
            value = self.address.choose(column, present, ANY, fixed=True)
        elif optional:
            value = self.option(column, label, {ANY: ANY} | names, fixed=True)
        else:
            rich = self._richest(self.rows[column])
            usual = [name for name in [*preferred, *_USUAL.get(column, ())] if (rich == name).any()]
            value = self.option(column, label, names, [*(usual or rich.mode()), ""][0])
        if value in names:
            self.keep(column, [value])
            if column not in ("machine", "setup", "hardware"):
                self.named.append((names[value], terms.name_meaning(column, value, self.shapes)))
        return value

    def _richest(self, column: pd.Series) -> pd.Series:
        if self.richness is None or column.empty:
            return column
        richness = self.richness.loc[column.index].to_numpy()
        return column[richness == richness.max()]

    def narrow_machine(self) -> str:
        """By default the one that ran last, of those that have more than one point to show."""
        rows = self.rows
        if self.richness is not None and (enough := self.richness.loc[rows.index] >= 2).any():
            rows = rows[enough]
        names = {name: name for name in choices(self.rows, "machine")}
        machine = self.option("machine", "Machine", names, _latest(rows, "machine"))
        self.keep("machine", [machine])
        return machine

    def narrow_hardware(self) -> None:
        """Times on other thread counts, or on a machine that was rebuilt, don't compare."""
        if self.rows["hardware"].nunique() > 1 or "hardware" in self.address.given:
            self.narrow("hardware", self.latest("hardware"))

    def metric(self, offered: list[str], default: str = "") -> str:
        rich = set(self._richest(self.rows["metric"]))
        default = default or next((m for m in METRICS if m in rich and m in offered), "train_time")
        return self.option("metric", "Metric", {m: metric_words(m) for m in offered}, default)

    def packages(self) -> dict[str, list[str]]:
        """The stored versions of each package, in the rows that are left."""
        return stored_versions([self._setups[name] for name in self.rows["setup"].unique()])

    def axes(self) -> dict[str, str]:
        """The packages along which there is something to chart. torch is always offered."""
        varying = [
            name
            for name, versions in self.packages().items()
            if len(versions) > 1 or name == "torch"
        ]
        return {name: f"{name} versions" for name in varying}

    def along(self, package: str) -> None:
        """Keeps the rows that have this package."""
        setups = self._setups.items()
        self.keep("setup", [name for name, setup in setups if package in setup.versions])

    def narrow_versions(self, axis: str = "", optional: bool = False) -> None:
        """Keeps one version of each package but `axis`: the newest of the richest, or all.

        Along commits, it is the last to have a history. Where no one version goes with all of
        the axis, the two changed together, and all are kept.
        """
        for package in [name for name in self.packages() if name != axis]:
            versions, steps = self._versions(package), self._versions(axis)
            present = sorted_versions(versions.unique())
            whole = [
                version
                for version in present
                if steps[versions == version].nunique() == steps.nunique()
            ]
            if axis != "commit":
                whole.sort(key=set(self._richest(versions)).__contains__)
            elif len(whole) > 1:
                most = self.rows[["position", "runs"]].groupby(versions, observed=True).max()
                whole.sort(key=lambda version: (most["runs"][version] > 1, *most.loc[version]))
            names = [ANY, *present] if (len(present) > 1 and optional) or not whole else present
            options, default = {name: name for name in names}, ANY if ANY in names else whole[-1]
            value = self.option(version_name(package), package, options, default)
            if value in present:
                self.keep("setup", self.rows["setup"][versions == value].unique().tolist())
                if value != ABSENT:
                    self.named.append((f"{package} {value}", ""))

    def _versions(self, package: str) -> pd.Series:
        known = {name: setup.versions.get(package, ABSENT) for name, setup in self._setups.items()}
        return by_setup(self.rows, known)

    def keep(self, column: str, values: list[str]) -> None:
        self.kept[column], left = values, _among(self.rows[column], values, slice(None))
        self.rows = self.rows if left.all() else self.rows[left]

    def latest(self, column: str) -> str:
        return _latest(self.rows, column)

    def positions(self, rows: pd.DataFrame) -> np.ndarray:
        """Of the rows that the choices leave, in any table with the snapshot's columns."""
        left = np.arange(len(rows))
        for column, values in sorted(self.kept.items(), key=lambda kept: kept[0] not in _NARROW):
            left = left[_among(rows[column], values, left)]
        return left

    def apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.iloc[self.positions(rows)] if self.kept else rows

    def title(self) -> list[Any]:
        return [part for named in self.named for part in (" · ", parts.term(*named))][1:]

    def bar(self) -> Any:
        return html.Div(self._pickers, className="controls")
