"""The lines, bands and marks inside the panels of a chart along commits, versions or lengths."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rnnbench.cases.series import HUGE
from rnnbench.history.change.kinds import ANSWER
from rnnbench.units import metric_words, scale_for

from . import theme
from .address import query, series_link
from .chart_lines import Line, band_factors, dashes_of, split
from .live import captions
from .thinning import drawn_points
from .tooltips import fitted, value_words
from .zoom import WHOLE

_MARKED = 80  # the most points of a line that each get a marker
_TOUCHING = 0.015  # of a panel's height
_TITLES = {"drift": "drift (× floor)", ANSWER: "answer's move"}


class Traces:
    """`rows` have `x`, and `line`, which tells the lines apart. `numbers` gives each its marker."""

    def __init__(
        self,
        rows: pd.DataFrame,
        numbers: dict[str, int],
        breaks: list[str],
        history: bool = True,
        zoom: tuple[float, float] = WHOLE,
    ) -> None:
        commits = rows.drop_duplicates("commit")
        self._commits = pd.Index(commits["commit"].array.codes)
        self._words = {
            "caption": np.array([*map(fitted, captions(commits))], object),
            "query": np.array(
                [f"commit={commit[:12]}" for commit in commits["commit"].tolist()], object
            ),
        }
        self.numbers, self._scale = numbers, (1.0, "")  # that of the panel that is being drawn
        self.breaks = breaks  # a line is never drawn across a change in one of these
        self.history = history  # whether a line is one series, whose level is expected to stay
        self.traces: list[dict[str, Any]] = []
        self.shapes: list[dict[str, Any]] = []
        self.notes: list[dict[str, Any]] = []
        self._listed: set[str] = set()
        # Lines stand a little apart, so that no point hides another.
        places, names = rows["x"].nunique(), sorted(numbers, key=numbers.__getitem__)
        self._places, self._zoom = places, zoom
        gap = min(0.007 * places, 0.35 / len(names)) * (history and places <= _MARKED)
        self._aside = {name: gap * (n - (len(names) - 1) / 2) for n, name in enumerate(names)}

    def panel(self, rows: pd.DataFrame, y: str, rings: Sequence[int] = ()) -> dict[str, Any]:
        """Adds a panel's traces, and returns its axis. `rings` are rows that findings tell of."""
        unit, metric = str(rows["unit"].iloc[0]), rows["metric"].iloc[0]
        values = rows["shown"].where(np.isfinite(rows["shown"]))
        self._scale = divisor, symbol = scale_for(values.median(), unit)
        if pd.notna(metric) and unit not in ("seconds", "bytes"):
            return self._error_panel(rows, y, str(metric))
        rows = rows.assign(height=values / divisor)
        groups = self._groups(rows)
        for line in groups:
            self._band(line, y)
        logarithmic = values.min() > 0 and (values.max() > 8 * values.min() or not self.history)
        span = np.ptp(np.log([values.min(), values.max()])) if logarithmic else rows["height"].max()
        timed = self.history and unit == "seconds"
        self._lines(groups, y, logarithmic, span, timed)
        found = rows[["x", "line", "height"]][rows.index.isin(rings)]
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
        usual = rows["value"][(rows["value"] > 0) & (rows["value"] < HUGE)].unique().tolist()
        usual = usual + ([0.5, 20] if is_drift else []) or [1e-7]
        low, high = math.floor(math.log10(min(usual))), math.ceil(math.log10(max(usual)))
        stride = max(1, math.ceil((high - low) / 4))
        ticks = {
            p: f"{10.0**p:g}" if -3 < p < 4 else f"1e{p}" for p in range(low, high + 1, stride)
        }
        bottom, top = (
            low - stride * int((rows["value"] == 0).any()),
            high + stride * int((rows["value"] >= HUGE).any()),
        )
        ticks |= ({bottom: "0"} if bottom < low else {}) | ({top: "∞"} if top > high else {})
        groups = self._groups(rows.assign(height=rows["value"].clip(10.0**bottom, 10.0**top)))
        self._lines(groups, y, True, math.log(10) * (top - bottom))
        pad = 0.08 * (top - bottom) + 0.05
        if is_drift:
            self._floor(bottom - pad, y)
        if metric == ANSWER:
            moved = rows[rows["has_moved"]]
            x = moved["x"] + moved["line"].map(self._aside)
            self.rings("the answer moved", x, moved["value"].clip(upper=10.0**top), y)
        positions = {
            "tickvals": [10.0**p for p in sorted(ticks)],
            "ticktext": [ticks[p] for p in sorted(ticks)],
        }
        return theme.axis(
            _TITLES.get(metric) or metric_words(metric),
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

    def _thinned(self, line: Line) -> Line:
        drawn = drawn_points(line["x"], line["height"], line["verdict"], self._places, self._zoom)
        return {name: column[drawn] for name, column in line.items()}

    def _told(self, rows: pd.DataFrame) -> pd.DataFrame:
        """With each row's commit in words, and as a part of a link."""
        at = self._commits.get_indexer(rows["commit"].array.codes)
        told = {
            name: pd.Series(words[at], rows.index, object) for name, words in self._words.items()
        }
        return rows.assign(**told)

    def _groups(self, rows: pd.DataFrame) -> list[Line]:
        # A run that failed has no shape and no baseline, and stays on its line.
        keys, failed = {name: rows[name] for name in ("line", *self.breaks)}, rows["status"] != "ok"
        for name in {"shape", "baseline"} & {*self.breaks} if failed.any() else ():
            keys[name] = rows[name].cat.codes.mask(failed).groupby(rows["line"]).ffill().bfill()
        groups = [
            line
            for line in split(self._told(rows), keys.values())
            if not np.isnan(line["height"]).all()
        ]
        return sorted(groups, key=lambda line: self.numbers[line["line"][0]])

    def _points(self, line: Line) -> dict[str, Any]:
        """Text that differs between points is kept short: a line may have thousands."""
        first = {name: column[0] for name, column in line.items()}
        name, look = first["line"], theme.marker(self.numbers[first["line"]])
        texts = [
            f"{value}<br>{c}"
            for value, c in zip(value_words(line, self._scale, self.history), line["caption"])
        ]
        queries, shared = (
            line["query"].tolist(),
            query(setup=first["setup"], params=first["params"]),
        )
        if len({*line["setup"]}) > 1 or len({*line["params"]}) > 1:
            places, shared = list(zip(line["setup"], line["params"])), ""
            queries = [f"{q}&{query(setup=s, params=p)}" for q, (s, p) in zip(queries, places)]
            texts = [f"{text}<br>{fitted(setup)}" for text, setup in zip(texts, line["setup"])]
        listed, self._listed = name not in self._listed, self._listed | {name}
        title = fitted(name).replace("%", "&#37;")  # or plotly would read it as a template
        return {
            "type": "scatter",
            "x": line["x"] + self._aside[name],
            "name": theme.plain(name),
            "legendgroup": name,
            "swatch": look.copy() if listed else None,
            "marker": look,
            "meta": f"{series_link(first)}&{shared}".rstrip("&"),
            "customdata": np.array(queries, str),
            "hovertext": np.array(texts),
            "hovertemplate": f"<b>{title}</b><br>%{{hovertext}}<extra></extra>",
        }

    def _lines(
        self, groups: list[Line], y: str, logarithmic: bool, span: float, timed: bool = False
    ) -> None:
        """`span` is the panel's height. Unpaired times are hollow, and dotted beside paired."""
        colours: dict[str, str] = {}
        any_paired = any(line["paired"].any() for line in groups)
        for whole, stripes in zip(groups, dashes_of(groups, logarithmic, _TOUCHING * span)):
            line = self._thinned(whole)
            trace, unpaired = self._points(line), timed and not line["paired"].any()
            look, few = trace["marker"], len(whole["x"]) <= _MARKED
            colour, symbol = look["color"], look["symbol"] + ("-open" if unpaired else "")
            reused = colours.setdefault(colour, trace["name"]) != trace["name"]
            dash = "dot" if unpaired and any_paired else "dashdot" if reused else stripes
            if reused and trace["swatch"]:
                trace["swatch"]["symbol"] = "dashed"
            look |= {"symbol": symbol, "size": 7 if len(line["x"]) < 40 else 5, "opacity": 1}
            if line["is_older"].any():
                look["opacity"] = np.where(line["is_older"], 0.35, 1)
            if (wrong := line["verdict"] == "wrong").any():
                look["symbol"] = np.where(wrong, "x", symbol)
                look["color"] = np.where(wrong, theme.ALERT, colour)
                look["size"] = np.where(wrong, 10 if few else 5, look["size"] if few else 0)
                look["line"] = {"width": np.where(wrong | (not unpaired), 0, 1)}
            drawn = {
                "y": line["height"].astype(np.float32),
                "yaxis": y,
                "mode": "lines+markers" if few or wrong.any() else "lines",
                "line": {"color": colour, "width": 2 if few else 1.4, "dash": dash},
            }
            self.traces.append(trace | drawn)
            if unpaired and (few or any_paired):
                self._key("unpaired", {"symbol": "circle-open", "color": theme.MUTED}, [], [], y)

    def _band(self, whole: Line, y: str) -> None:
        line = self._thinned(whole)
        known, name = ~np.isnan(line["height"]), line["line"][0]
        heights, (low, high) = line["height"][known], band_factors(whole, line, self.history)
        x = line["x"][known] + self._aside[name]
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
        if listed or x:
            self.traces.append({"type": "scatter", "hoverinfo": "skip", **points, **entry})

    def absences(self, rows: pd.DataFrame, y: str, levels: Sequence[str]) -> None:
        """The points that have no value, on a strip with a row for each of `levels`."""
        for line in split(self._told(rows).assign(height=np.nan), [rows["line"]]):
            trace, failed = self._points(line), line["status"] == "failed"
            trace["marker"]["symbol"] = np.where(failed, "x", "line-ew-open")
            trace["marker"]["size"] = 10 if len(failed) <= _MARKED else 5
            if len(self.numbers) == 1:
                trace["marker"]["color"] = np.where(failed, theme.ALERT, theme.MUTED)
            heights = np.where(failed, len(levels) - 1, 0)
            self.traces.append(trace | {"y": heights, "yaxis": y, "mode": "markers"})
