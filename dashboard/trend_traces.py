"""The lines, bands and marks inside the panels of a chart along commits, versions or lengths."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rnnbench.history.steps import level_starts, noise_of
from rnnbench.units import metric_words, scale_for

from . import theme
from .address import link, series_link


def _captions(rows: pd.DataFrame) -> dict[str, str]:
    commits = rows.drop_duplicates("commit")
    marks = (
        commits["source"]
        .astype(object)
        .map({"dirty": " (dirty)", "none": " (no commit)"})
        .fillna("")
    )
    subjects = commits["subject"].astype(object).fillna("")
    dates = np.datetime_as_string(commits["date"].to_numpy("datetime64[D]"))
    return {
        commit: theme.plain(f"{commit[:8]}{mark} · {date}{f' · {subject[:70]}' * bool(subject)}")
        for commit, mark, date, subject in zip(commits["commit"], marks, dates, subjects)
    }


class Traces:
    """`lines` is the column that tells the lines apart, and `numbers` gives each its marker."""

    def __init__(
        self,
        rows: pd.DataFrame,
        lines: str,
        numbers: dict[str, int],
        breaks: list[str],
        history: bool = True,
    ) -> None:
        self.lines, self.numbers, self.captions = lines, numbers, _captions(rows)
        self.breaks = breaks  # a line is never drawn across a change in one of these
        self.history = history  # whether a line is one series, whose level is expected to stay
        self.traces: list[dict[str, Any]] = []
        self.shapes: list[dict[str, Any]] = []
        self.notes: list[dict[str, Any]] = []
        self._listed: set[str] = set()

    def panel(self, rows: pd.DataFrame, y: str) -> dict[str, Any]:
        """Adds a panel's traces, and returns its axis."""
        unit, metric = str(rows["unit"].iloc[0]), rows["metric"].iloc[0]
        values = rows["value"].where(np.isfinite(rows["value"]))
        if pd.notna(metric) and unit not in ("seconds", "bytes"):
            return self._error_panel(rows, y, str(metric))
        divisor, symbol = scale_for(values.median(), unit)
        groups = self._groups(rows)
        logs = [np.log(own["value"][own["value"].between(1e-300, 1e300)]) for own in groups]
        for own, x, starts in zip(groups, logs, level_starts([x.to_numpy() for x in logs])):
            heights = own["value"].where(np.isfinite(own["value"])) / divisor
            scatter = noise_of(x.to_numpy()) if self.history and len(x) > 4 else 0.0
            self._band(own, heights, scatter, y)
            self._line(own, heights, y)
            if self.history:
                self.rings("step", own["x"][x.index[starts]], heights[x.index[starts]], y)
        name = metric_words(metric) if pd.notna(metric) else ""
        title = f"{name} ({symbol})" if name else theme.plain(symbol or unit)
        if values.min() > 0 and (values.max() > 20 * values.min() or not self.history):
            return theme.axis(
                title,
                type="log",
                dtick="D2" if values.max() < 1e3 * values.min() else 1,
                tickformat=",~g",
                minorloglabels="complete",
            )
        return theme.axis(title, rangemode="tozero")

    def _error_panel(self, rows: pd.DataFrame, y: str, metric: str) -> dict[str, Any]:
        """A log axis has no place for 0 or for infinity, so each gets a labelled row of its own."""
        is_drift = metric == "drift"
        usual = [
            *rows["value"][(rows["value"] > 0) & (rows["value"] < 1e30)],
            *([0.5, 20] if is_drift else []),
        ] or [1e-7]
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
        for own in self._groups(rows):
            self._line(own, own["value"].clip(10.0**bottom, 10.0**top), y)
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
        look = {"fillcolor": theme.faded(theme.CALM, 0.09), "line": {"width": 0}}
        self.shapes.append({**place, **box, **look})
        corner = {"x": 0.005, "xanchor": "left", "y": bottom, "yanchor": "bottom"}
        words = {"text": "rounding floor", "font": {"size": 11, "color": theme.CALM}}
        self.notes.append({**place, **corner, **words, "showarrow": False})

    def _groups(self, rows: pd.DataFrame) -> list[pd.DataFrame]:
        # A run that failed has no shape, and stays on its line.
        rows = rows.assign(shape=rows.groupby(self.lines, observed=True)["shape"].ffill().bfill())
        groups = [
            own
            for _, own in rows.groupby(
                list(dict.fromkeys([self.lines, *self.breaks])), observed=True, dropna=False
            )
        ]
        return sorted(groups, key=lambda own: self.numbers[str(own[self.lines].iloc[0])])

    def _points(self, own: pd.DataFrame) -> dict[str, Any]:
        name = str(own[self.lines].iloc[0])
        divisor, symbol = scale_for(own["value"].median(), str(own["unit"].iloc[0]))
        setups = own["setup"].tolist()
        shown = {setup: theme.plain(setup) for setup in set(setups)}
        places = list(zip(setups, own["params"].tolist()))
        queries = {place: link(setup=place[0], params=place[1])[1:] for place in set(places)}
        commits, values = own["commit"].tolist(), (own["value"] / divisor).tolist()
        marks = {v: theme.plain(f" {v}") * (v != "ok") for v in own["verdict"].unique()}
        said = [
            (f"{value:.3g} {symbol}" if value == value else "") + marks[verdict]
            for value, verdict in zip(values, own["verdict"].tolist())
        ]
        return {
            "type": "scatter",
            "x": own["x"].to_numpy(),
            "name": theme.plain(name or own["benchmark"].iloc[0]),
            "legendgroup": name,
            "meta": series_link(own.iloc[0]),
            "customdata": [f"commit={c[:12]}&{queries[p]}" for c, p in zip(commits, places)],
            "hovertext": [
                f"{v}</b><br>{self.captions[c]}<br>{shown[s]}"
                for v, c, s in zip(said, commits, setups)
            ],
            "hovertemplate": "<b>%{fullData.name}: %{hovertext}<extra></extra>",
        }

    def _line(self, own: pd.DataFrame, heights: pd.Series, y: str) -> None:
        name = str(own[self.lines].iloc[0])
        look: dict[str, Any] = theme.marker(self.numbers[name])
        line = {"color": look["color"], "width": 2 if len(own) < 200 else 1}
        if (wrong := own["verdict"] == "wrong").any():
            look["symbol"] = np.where(wrong, "x", look["symbol"]).tolist()
        size = np.where(wrong, 11, 7).tolist() if len(own) < 60 else 4
        mode = "lines+markers" if len(own) < 400 or wrong.any() else "lines"
        drawn = {
            "y": heights.to_numpy(np.float32),
            "yaxis": y,
            "mode": mode,
            "line": line,
            "marker": look | {"size": size, "opacity": 1},
        }
        self.traces.append(self._points(own) | drawn | {"showlegend": name not in self._listed})
        self._listed.add(name)

    def _band(self, own: pd.DataFrame, heights: pd.Series, scatter: float, y: str) -> None:
        """From the time up by its noise, or else as wide as the runs scatter."""
        noise, known = own["noise"].astype(float), heights.notna()
        low = (heights * np.where(noise.isna(), 1 - min(scatter, 0.5), 1))[known].to_numpy(
            np.float32
        )
        high = (heights * (1 + noise.fillna(scatter)))[known].to_numpy(np.float32)
        x, name = own["x"][known].to_numpy(), str(own[self.lines].iloc[0])
        colour = theme.faded(theme.marker(self.numbers[name])["color"], 0.13)
        outline = {
            "x": np.append(x, x[::-1]),
            "y": np.append(high, low[::-1]),
            "fill": "toself",
            "fillcolor": colour,
            "mode": "none",
        }
        self.traces.append(
            {
                "type": "scatter",
                "yaxis": y,
                "legendgroup": name,
                "showlegend": False,
                "hoverinfo": "skip",
                **outline,
            }
        )

    def rings(self, name: str, x: Sequence[float], heights: Sequence[float], y: str) -> None:
        if len(x):
            ring = {"symbol": "circle-open", "size": 15, "color": theme.INK}
            points = {
                "x": list(x),
                "y": list(heights),
                "yaxis": y,
                "mode": "markers",
                "marker": ring,
            }
            listed = {
                "name": name,
                "legendgroup": " ring",
                "showlegend": " ring" not in self._listed,
                "legendrank": 2000,
            }
            self.traces.append({"type": "scatter", "hoverinfo": "skip", **points, **listed})
            self._listed.add(" ring")

    def absences(self, rows: pd.DataFrame) -> None:
        groups = list(rows.groupby(self.lines, observed=True))
        for place, (name, own) in enumerate(groups):
            failed = own["status"] == "failed"
            symbols = np.where(failed, "x", "circle-open").tolist()
            look = {
                "color": theme.marker(self.numbers[str(name)])["color"],
                "symbol": symbols,
                "size": 9,
            }
            aside = 0.06 * (place - (len(groups) - 1) / 2)  # so that none hides another
            drawn = {
                "x": (own["x"] + aside).tolist(),
                "y": failed.astype(int).tolist(),
                "yaxis": "y3",
                "mode": "markers",
                "marker": look,
            }
            self.traces.append(self._points(own) | drawn | {"showlegend": False})
