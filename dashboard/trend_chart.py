"""Speed above and drift below, along commits or torch versions."""

import math
from typing import Any

import numpy as np
import pandas as pd

from rnnbench.history.lines import METHOD, natural_key, newest, sorted_versions, verdicts
from rnnbench.history.steps import level_starts, noise_of
from rnnbench.units import scale_for

from . import theme
from .address import link, series_link

_NAMES = {
    "train_time": "training step",
    "inference_time": "inference",
    "compile_time": "compile time",
}
_TICKS = 9


def trend_chart(
    rows: pd.DataFrame,
    along: str,
    lines: str,
    height: int = 560,
    mark: str = "",
    legend: bool = True,
    limit: float = 0,
) -> theme.Figure:
    """`along` is commit or torch, and `lines` the column that tells the lines apart.

    `rows` hold one metric, or one and drift. `mark` is a commit or version to point at,
    and `limit` the drift above which a result is wrong.
    """
    kind = "commit" if along == "commit" else "torch"
    rows = newest(rows, [kind, lines, "benchmark", "params", "hardware", "setup", *METHOD])
    places = rows.sort_values("position")["commit"].unique().tolist()
    places = places if kind == "commit" else sorted_versions(rows["torch"])
    rows = rows.assign(
        x=pd.Index(places).get_indexer(rows[kind].astype(object)), verdict=verdicts(rows)
    )
    rows = rows.sort_values("x", kind="stable")
    drift = rows["metric"] == "drift"
    panels = [part for part in (rows[~drift], rows[drift]) if len(part)]
    absent = rows[rows["status"] != "ok"].drop_duplicates(["x", lines])
    strip = min(0.3, 40 / height) * bool(len(absent))
    spans = [(strip, 1.0)] if len(panels) == 1 else [(0.47, 1.0), (strip, 0.41)]
    names = sorted(rows[lines].astype(str).unique(), key=natural_key)
    names = sorted_versions(names) if lines == "torch" else names
    numbers = {n: theme.variant_number(n) if lines == "variant" else i for i, n in enumerate(names)}
    chart = _Chart(
        lines, numbers, _captions(rows), ["hardware", *METHOD] + ["setup"] * (kind == "commit")
    )
    layout: dict[str, Any] = {}
    for suffix, panel, span in zip(("", "2"), panels, spans):
        layout[f"yaxis{suffix}"] = chart.panel(panel, f"y{suffix}") | {"domain": span}
    if strip:
        chart.absences(absent)
        ticks: Any = {
            "tickvals": [0, 1],
            "ticktext": ["skipped", "failed"],
            "tickfont": {"size": 10},
        }
        layout["yaxis3"] = theme.axis(
            domain=(0, 0.8 * strip), range=(-0.6, 1.6), fixedrange=True, showgrid=False, **ticks
        )
    if not legend and layout["yaxis"].get("rangemode"):
        del layout["yaxis"]["rangemode"]  # a small chart is there to show one step
    if limit and drift.any():
        chart.shapes.append(theme.limit_line(limit, "y") | {"yref": f"y{len(panels)}".rstrip("1")})
    if mark in places:
        edge = places.index(mark) - 0.5
        line = {"color": theme.ALERT, "width": 1, "dash": "dash"}
        chart.shapes.append(
            {
                "type": "line",
                "x0": edge,
                "x1": edge,
                "yref": "paper",
                "y0": 0,
                "y1": 1,
                "line": line,
            }
        )
    shown = list(range(0, len(places), math.ceil(len(places) / (_TICKS if legend else 6))))
    labels = [theme.plain(places[i][:7] if kind == "commit" else places[i]) for i in shown]
    title = ("commit" if kind == "commit" else "torch version") * legend
    pad = max(0.4, 0.01 * len(places))
    layout["xaxis"] = theme.axis(
        title,
        tickvals=shown,
        ticktext=labels,
        range=(-pad, len(places) - 1 + pad),
        showgrid=False,
        anchor="free",
        position=0,
    )
    return theme.figure(
        chart.traces,
        height,
        shapes=chart.shapes,
        annotations=chart.notes,
        showlegend=legend,
        **layout,
    )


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


class _Chart:
    def __init__(
        self, lines: str, numbers: dict[str, int], captions: dict[str, str], breaks: list[str]
    ) -> None:
        self.lines, self.numbers, self.captions = lines, numbers, captions
        self.breaks = breaks  # a line is never drawn across a change in one of these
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
            self._band(own, heights, noise_of(x.to_numpy()) if len(x) > 4 else 0.0, y)
            self._line(own, heights, y)
            self._steps(own["x"][x.index[starts]], heights[x.index[starts]], y)
        name = _NAMES.get(metric, metric) if pd.notna(metric) else ""
        title = f"{name} ({symbol})" if name else theme.plain(symbol or unit)
        if values.min() > 0 and values.max() > 20 * values.min():
            return theme.axis(
                title,
                type="log",
                dtick="D2" if values.max() < 1e3 * values.min() else 1,
                tickformat=".3~g",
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
            across = {
                "xref": "paper",
                "x0": 0,
                "x1": 1,
                "yref": y,
                "layer": "below",
                "line": {"width": 0},
            }
            fill = theme.faded(theme.CALM, 0.09)
            self.shapes.append(
                {"type": "rect", "y0": 10.0 ** (bottom - pad), "y1": 1, "fillcolor": fill, **across}
            )
            words = {
                "text": "rounding floor",
                "showarrow": False,
                "font": {"size": 11, "color": theme.CALM},
            }
            self.notes.append(
                {
                    "xref": "paper",
                    "x": 0.005,
                    "xanchor": "left",
                    "yref": y,
                    "y": bottom - pad,
                    "yanchor": "bottom",
                    **words,
                }
            )
        positions = {
            "tickvals": [10.0**p for p in sorted(ticks)],
            "ticktext": [ticks[p] for p in sorted(ticks)],
        }
        return theme.axis(
            "drift (× floor)" if is_drift else metric,
            type="log",
            range=(bottom - pad, top + pad),
            **positions,
        )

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
        queries = {setup: link(setup=setup)[1:] for setup in shown}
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
            "customdata": [f"commit={c[:12]}&{queries[s]}" for c, s in zip(commits, setups)],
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
        """From the best round to the median one, or else as wide as the runs scatter."""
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

    def _steps(self, x: pd.Series, heights: pd.Series, y: str) -> None:
        if len(x):
            ring = {"symbol": "circle-open", "size": 15, "color": theme.INK}
            points = {
                "x": x.tolist(),
                "y": heights.tolist(),
                "yaxis": y,
                "mode": "markers",
                "marker": ring,
            }
            listed = {
                "name": "step",
                "legendgroup": " step",
                "showlegend": " step" not in self._listed,
                "legendrank": 2000,
            }
            self.traces.append({"type": "scatter", "hoverinfo": "skip", **points, **listed})
            self._listed.add(" step")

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
            x = (
                own["x"] + 0.06 * (place - (len(groups) - 1) / 2)
            ).tolist()  # side by side, so that none hides
            drawn = {
                "x": x,
                "y": failed.astype(int).tolist(),
                "yaxis": "y3",
                "mode": "markers",
                "marker": look,
            }
            self.traces.append(self._points(own) | drawn | {"showlegend": False})
