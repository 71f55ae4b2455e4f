"""The lines, bands and marks inside the panels of a chart along commits, versions or lengths."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rnnbench.history.steps import noise_of
from rnnbench.units import metric_words, scale_for

from . import theme
from .address import link, series_link
from .live import captions

_MARKED = 80  # the most points of a line that each get a marker
_TOUCHING = 0.015  # of a panel's height


class Traces:
    """`rows` have `x`, and `line`, which tells the lines apart. `numbers` gives each its marker."""

    def __init__(
        self, rows: pd.DataFrame, numbers: dict[str, int], breaks: list[str], history: bool = True
    ) -> None:
        commits = rows.drop_duplicates("commit")
        self.captions = dict(zip(commits["commit"], map(theme.plain, captions(commits))))
        self.numbers = numbers
        self.breaks = breaks  # a line is never drawn across a change in one of these
        self.history = history  # whether a line is one series, whose level is expected to stay
        self.traces: list[dict[str, Any]] = []
        self.shapes: list[dict[str, Any]] = []
        self.notes: list[dict[str, Any]] = []
        self._listed: set[str] = set()
        # Lines stand a little apart, so that no point hides another.
        places, names = rows["x"].nunique(), sorted(numbers, key=numbers.__getitem__)
        gap = min(0.007 * places, 0.5 / len(names)) * (history and places <= _MARKED)
        self._aside = {name: gap * (n - (len(names) - 1) / 2) for n, name in enumerate(names)}

    def panel(self, rows: pd.DataFrame, y: str, rings: Sequence[int] = ()) -> dict[str, Any]:
        """Adds a panel's traces, and returns its axis. `rings` are rows that findings tell of."""
        unit, metric = str(rows["unit"].iloc[0]), rows["metric"].iloc[0]
        if pd.notna(metric) and unit not in ("seconds", "bytes"):
            return self._error_panel(rows, y, str(metric))
        values = rows["level"].where(np.isfinite(rows["level"]))
        divisor, symbol = scale_for(values.median(), unit)
        rows = rows.assign(height=values / divisor)
        groups = self._groups(rows)
        for own in groups:
            self._band(own, y)
        logarithmic = values.min() > 0 and (values.max() > 8 * values.min() or not self.history)
        span = np.ptp(np.log([values.min(), values.max()])) if logarithmic else rows["height"].max()
        timed = self.history and unit == "seconds"
        self._lines(groups, y, logarithmic, span, timed, bool(rows["paired"].any()))
        found = rows[rows.index.isin(rings)]
        self.rings("finding", found["x"] + found["line"].map(self._aside), found["height"], y)
        name = metric_words(metric) if pd.notna(metric) else ""
        title = f"{name} ({symbol})" if name else theme.plain(symbol or unit)
        if not logarithmic:
            return theme.axis(title, rangemode="tozero")
        ticks = "D2" if values.max() < 100 * values.min() else 1
        return theme.axis(
            title, type="log", dtick=ticks, tickformat=",~g", minorloglabels="complete"
        )

    def _error_panel(self, rows: pd.DataFrame, y: str, metric: str) -> dict[str, Any]:
        """A log axis has no place for 0 or for infinity, so each gets a labelled row of its own."""
        is_drift = metric == "drift"
        usual = rows["value"][(rows["value"] > 0) & (rows["value"] < 1e30)].tolist()
        usual = usual + [0.5, 20] * is_drift or [1e-7]
        low, high = math.floor(math.log10(min(usual))), math.ceil(math.log10(max(usual)))
        stride = max(1, math.ceil((high - low) / 4))
        ticks = {
            p: f"{10.0**p:g}" if -3 < p < 4 else f"1e{p}" for p in range(low, high + 1, stride)
        }
        bottom, top = (
            low - stride * int((rows["value"] == 0).any()),
            high + stride * int((rows["value"] >= 1e30).any()),
        )
        ticks |= ({bottom: "0"} if bottom < low else {}) | ({top: "∞"} if top > high else {})
        groups = self._groups(rows.assign(height=rows["value"].clip(10.0**bottom, 10.0**top)))
        self._lines(groups, y, True, math.log(10) * (top - bottom))
        pad = 0.08 * (top - bottom) + 0.05
        if is_drift:
            self._floor(bottom - pad, y)
        positions = {
            "tickvals": [10.0**p for p in sorted(ticks)],
            "ticktext": [ticks[p] for p in sorted(ticks)],
        }
        return theme.axis(
            "drift (× floor)" if is_drift else metric_words(metric),
            type="log",
            range=(bottom - pad, top + pad),
            **positions,
        )

    def _floor(self, bottom: float, y: str) -> None:
        """Shades the drifts from 10 ** `bottom` to 1."""
        place = {"xref": "paper", "yref": y}
        box = {"type": "rect", "x0": 0, "x1": 1, "y0": 10.0**bottom, "y1": 1, "layer": "below"}
        look = {"fillcolor": theme.faded(theme.CALM, 0.11), "line": {"width": 0}}
        self.shapes.append({**place, **box, **look})
        corner = {"x": 1, "xanchor": "right", "y": bottom, "yanchor": "bottom", "borderpad": 0}
        words = {"text": "rounding floor ", "font": {"size": 11, "color": theme.CALM}}
        self.notes.append({**place, **corner, **words, "showarrow": False})

    def _groups(self, rows: pd.DataFrame) -> list[pd.DataFrame]:
        # A run that failed has no shape and no baseline, and stays on its line.
        keys = rows[["line", *self.breaks]].copy()
        for name in {"shape", "baseline"} & {*self.breaks}:
            known = rows[name].cat.codes.where(rows["status"] == "ok")
            keys[name] = known.groupby(rows["line"]).ffill().bfill()
        places = keys.groupby(list(keys), observed=True, dropna=False).indices.values()
        groups = [rows.iloc[own] for own in places]
        return sorted(groups, key=lambda own: self.numbers[own["line"].iloc[0]])

    def _points(self, own: pd.DataFrame) -> dict[str, Any]:
        name, unit = own["line"].iloc[0], str(own["unit"].iloc[0])
        setups, commits = own["setup"].tolist(), own["commit"].tolist()
        places = list(zip(setups, own["params"].tolist()))
        first, varied = own.iloc[0], len(set(places)) > 1
        queries = {p: f"&{link(setup=p[0], params=p[1])[1:]}" for p in set(places)}
        shown = {setup: f"<br>{theme.plain(setup)}" for setup in set(setups)}
        colour = theme.marker(self.numbers[name])
        listed, self._listed = name not in self._listed, self._listed | {name}
        return {
            "type": "scatter",
            "x": own["x"].to_numpy() + self._aside[name],
            "name": theme.plain(name),
            "legendgroup": name,
            "swatch": colour.copy() if listed else None,
            "marker": colour,
            "meta": series_link(first) + queries[places[0]] * (not varied),
            "customdata": [
                f"commit={c[:12]}{queries[p] * varied}" for c, p in zip(commits, places)
            ],
            "hovertext": [
                f"{value}<br>{self.captions[c]}{shown[s] * varied}"
                for value, c, s in zip(self._values(own, unit), commits, setups)
            ],
            "hovertemplate": "<b>%{fullData.name}</b>: %{hovertext}<extra></extra>",
        }

    def _values(self, own: pd.DataFrame, unit: str) -> list[str]:
        divisor, symbol = scale_for(own["level"].median(), unit)
        marks = {v: theme.plain(f" {v}") * (v != "ok") for v in own["verdict"].unique()}
        alone = ", unpaired" * (self.history and unit == "seconds")
        columns = own["level"] / divisor, own["relative"], 2 * own["relative_noise"], own["verdict"]
        return [
            f"{level:.3g} {symbol}".strip() * (level == level)
            + (f", {ratio:.2f}× its baseline ± {error:.1%}" if ratio > 0 else alone * (level > 0))
            + marks[verdict]
            for level, ratio, error, verdict in zip(*(column.tolist() for column in columns))
        ]

    def _lines(
        self,
        groups: list[pd.DataFrame],
        y: str,
        logarithmic: bool,
        span: float,
        timed: bool = False,
        any_paired: bool = False,
    ) -> None:
        """`span` is the panel's height. Unpaired times are hollow, and dotted beside paired."""
        colours: dict[str, str] = {}
        for own, stripes in zip(groups, _stripes(groups, logarithmic, _TOUCHING * span)):
            trace, unpaired = self._points(own), timed and not own["paired"].any()
            look, few = trace["marker"], len(own) <= _MARKED
            colour = look["color"]
            reused = colours.setdefault(colour, trace["name"]) != trace["name"]
            dash = "dot" if unpaired and any_paired else "dashdot" if reused else stripes
            if reused and trace["swatch"]:
                trace["swatch"]["symbol"] = "dashed"
            symbol = look["symbol"] + "-open" * unpaired
            look |= {"symbol": symbol, "size": 7 if len(own) < 40 else 5, "opacity": 1}
            if (wrong := own["verdict"] == "wrong").any():
                look["symbol"] = np.where(wrong, "x", symbol).tolist()
                look["color"] = np.where(wrong, theme.ALERT, colour).tolist()
                look["size"] = np.where(wrong, 11 if few else 6, look["size"] * few).tolist()
                look["line"] = {"width": np.where(wrong | (not unpaired), 0, 1).tolist()}
            drawn = {
                "y": own["height"].to_numpy(np.float32),
                "yaxis": y,
                "mode": "lines+markers" if few or wrong.any() else "lines",
                "line": {"color": colour, "width": 2 if few else 1.4, "dash": dash},
            }
            self.traces.append(trace | drawn)
            if unpaired and own["height"].notna().any():
                self._key("unpaired", {"symbol": "circle-open", "color": theme.MUTED}, [], [], y)

    def _band(self, own: pd.DataFrame, y: str) -> None:
        """Twice a ratio's standard error; else up by a time's noise, or as the runs scatter."""
        own = own[own["height"].notna()]
        if own.empty:
            return
        heights, noise = own["height"].to_numpy(), own["noise"].to_numpy(float)
        logs = np.log(heights[heights > 0])
        scatter = noise_of(logs) if self.history and len(logs) > 4 else 0.0
        low = np.where(np.isnan(noise), 1 - min(scatter, 0.5), 1)
        high = 1 + np.where(np.isnan(noise), scatter, noise)
        if self.history and own["paired"].any():
            high = np.exp(2 * own["relative_noise"].fillna(0).to_numpy())
            low = 1 / high
        name = own["line"].iloc[0]
        x = own["x"].to_numpy() + self._aside[name]
        outline = {
            "x": np.append(x, x[::-1]),
            "y": np.append(heights * high, (heights * low)[::-1]).astype(np.float32),
            "fill": "toself",
            "fillcolor": theme.faded(theme.marker(self.numbers[name])["color"], 0.15),
            "mode": "none",
        }
        self.traces.append(
            {"type": "scatter", "yaxis": y, "legendgroup": name, "hoverinfo": "skip", **outline}
        )

    def rings(self, name: str, x: Sequence[float], heights: Sequence[float], y: str) -> None:
        if len(x):
            ring = {"symbol": "circle-open", "size": 17, "color": theme.ALERT, "line": {"width": 2}}
            self._key(name, ring, list(x), list(heights), y)

    def _key(self, name: str, look: dict[str, Any], x: list[float], h: list[float], y: str) -> None:
        """Marks that are no line, and which the legend explains after the lines."""
        listed, self._listed = f" {name}" not in self._listed, self._listed | {f" {name}"}
        points = {"x": x, "y": h, "yaxis": y, "mode": "markers", "marker": look}
        entry = {
            "legendgroup": name,
            "swatch": look | {"symbol": "circle hollow"} if listed else None,
        }
        self.traces += [{"type": "scatter", "hoverinfo": "skip", **points, **entry}] * (
            listed or bool(x)
        )

    def absences(self, rows: pd.DataFrame, y: str, levels: Sequence[str]) -> None:
        """The points that have no value, on a strip with a row for each of `levels`."""
        for _, own in rows.groupby("line"):
            trace = self._points(own)
            symbols = np.where(own["status"] == "failed", "x", "line-ew-open").tolist()
            trace["marker"] |= {"symbol": symbols, "size": 10 if len(own) <= _MARKED else 5}
            if len(self.numbers) == 1:
                failed = own["status"] == "failed"
                trace["marker"]["color"] = np.where(failed, theme.ALERT, theme.MUTED).tolist()
            heights = [levels.index(status) for status in own["status"].tolist()]
            self.traces.append(trace | {"y": heights, "yaxis": y, "mode": "markers"})


def _stripes(groups: list[pd.DataFrame], logarithmic: bool, near: float) -> list[str]:
    """Each line's dashes. Where lines mostly coincide, the upper ones let the lower show."""
    heights = [pd.Series(own["height"].to_numpy(), own["x"].to_numpy()) for own in groups]
    table = pd.concat([own[~own.index.duplicated()] for own in heights], axis=1).to_numpy()
    table = np.log(table) if logarithmic else table
    bundles: dict[int, list[int]] = {}
    for line, own in enumerate(table.T):
        close = (abs(table[:, list(bundles)].T - own) <= near).sum(axis=1)
        under = [first for first, n in zip(bundles, close) if 2 * n > np.isfinite(own).sum()]
        bundles.setdefault([*under, line][0], []).append(line)
    dashes = ["solid"] * len(groups)
    for lines in bundles.values():
        for depth, line in list(enumerate(lines))[1:]:
            dashes[line] = f"{8 * (len(lines) - depth)}px,{8 * depth}px"
    return dashes
