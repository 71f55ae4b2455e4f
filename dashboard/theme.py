"""Colours, marks and the look that all charts share."""

import zlib
from collections.abc import Iterable
from html import escape
from typing import Any

# Okabe and Ito's palette for colour-blind readers, without its yellow, and two of Tol's.
PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#332288",
    "#6B6B6B",
    "#882255",
)
_SYMBOLS = ("circle", "diamond", "square", "triangle-up")
# There are more variants than safe colours, so each has a colour and a symbol by its place here.
_ORDER = [
    "fused",
    "stepwise",
    "cells",
    "loop",
    "native",
    "premultiplied",
    "checkpointed",
    "manual-bptt",
    "custom-backward",
    "compiled",
    "clamp",
    "maximum",
    "stacked",
    "autocast",
    "exported",
    "scripted",
    "functional",
    "scan",
    "ieee",
    "autocast-cells",
    "chunked-gates",
    "tf32",
    "inplace",
    "unsafe-inplace",
    "autocast-rehearsed",
]
# A recurrence's forms never share a chart with the variants above that have these places.
_PLACES = {name: place for place, name in enumerate(_ORDER)}
_PLACES |= {"reference": 0, "chunked": 11, "parallel-scan": 21, "log-space": 24}
INK, MUTED, GRID, ALERT, CALM = "#1B2430", "#5B6675", "#E8EBEF", "#B3400B", "#00785A"
MARKS = {
    "ok": "✓",
    "convention": "≈",
    "inconclusive": "?",
    "unknown": "?",
    "unsupported": "–",
    "error": "!",
    "wrong": "✕",
}
FONT = "Inter, system-ui, -apple-system, Segoe UI, Roboto, sans-serif"
CONFIG = {"displayModeBar": False, "responsive": True}

Figure = dict[str, Any]


def variant_numbers(names: Iterable[str]) -> dict[str, int]:
    """Each variant's place for `marker`. One that isn't listed takes a free colour."""
    present = sorted(set(names))
    numbers = {name: _PLACES[name] for name in present if name in _PLACES}
    for name in (name for name in present if name not in numbers):
        used = {0, *(number % len(PALETTE) for number in numbers.values())}  # 0 is a baseline's
        first = zlib.crc32(name.encode())
        colours = [(first + step) % len(PALETTE) for step in range(len(PALETTE))]
        free = next((c for c in colours if c not in used), colours[0])
        numbers[name] = 3 * len(PALETTE) + free
    return numbers


def marker(number: int) -> dict[str, str]:
    symbol = _SYMBOLS[number // len(PALETTE) % len(_SYMBOLS)]
    return {"color": PALETTE[number % len(PALETTE)], "symbol": symbol}


def faded(colour: str, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*bytes.fromhex(colour[1:]), opacity)


def plain(text: object) -> str:
    """plotly reads tags in labels, and stored text must stay text."""
    return escape(str(text), quote=False)


def axis(title: str = "", **options: Any) -> dict[str, Any]:
    look = {"gridcolor": GRID, "linecolor": GRID, "zeroline": False, "automargin": True}
    return {"title": {"text": title, "standoff": 8, "font": {"size": 12}}, **look, **options}


def limit_line(limit: float, along: str) -> dict[str, Any]:
    other = "y" if along == "x" else "x"
    ends = {
        f"{along}0": limit,
        f"{along}1": limit,
        f"{other}ref": "paper",
        f"{other}0": 0,
        f"{other}1": 1,
    }
    label = {
        "text": "limit",
        "textposition": "end",
        "textangle": 0,
        "font": {"size": 11, "color": ALERT},
        "xanchor": "right",
    }
    return {
        "type": "line",
        "line": {"color": ALERT, "width": 1, "dash": "dash"},
        "label": label,
        **ends,
    }


def figure(traces: list[dict[str, Any]], height: int, **layout: Any) -> Figure:
    """Plain dicts: plotly's own classes spend longer validating than a page may take."""
    look = {
        "height": height,
        "font": {"family": FONT, "size": 12, "color": MUTED},
        "margin": {"l": 8, "r": 16, "t": 18, "b": 8},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
        "legend": {
            "orientation": "h",
            "y": 1.01,
            "yanchor": "bottom",
            "x": 0,
            "font": {"color": INK},
        },
    }
    return {"data": traces, "layout": look | layout}
