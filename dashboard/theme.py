"""Colours, marks and the look that all charts share."""

import zlib
from collections import Counter
from collections.abc import Iterable
from html import escape
from typing import Any

# Okabe and Ito's palette for colour-blind readers, without its yellow, and two more. All colours
# here stand out on a light and on a dark page; assets/page.css turns the text's.
PALETTE = (
    "#1682C8",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#7B66D2",
    "#858585",
    "#A39A2B",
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
INK, MUTED, GRID, ALERT, CALM = "#1B2430", "#7C8796", "rgba(124,135,150,0.2)", "#DB5418", "#12966F"
MARKS = {
    "ok": "✓",
    "convention": "≈",
    "inconclusive": "?",
    "unknown": "?",
    "unsupported": "–",
    "error": "!",
    "wrong": "✕",
}
FONT = "Inter, -apple-system, Segoe UI, Roboto, Arial, sans-serif"
CONFIG = {"displayModeBar": False, "responsive": True, "showTips": False}

Figure = dict[str, Any]


def variant_numbers(names: Iterable[str]) -> dict[str, int]:
    """Each variant's place for `marker`. One whose colour is taken gets a free one, if any is."""
    size, numbers = len(PALETTE), dict[str, int]()
    for name in sorted(set(names), key=lambda name: (_PLACES.get(name, len(_ORDER)), name)):
        preferred = _PLACES.get(name, 3 * size + zlib.crc32(name.encode()) % size)
        near = [preferred // size * size + (preferred + step) % size for step in range(size)]
        used = Counter(number % size for number in numbers.values())
        numbers[name] = min(near, key=lambda number: used[number % size])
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
        "text": "limit: wrong above" if along == "y" else "limit",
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


def budget_line(budget: float) -> dict[str, Any]:
    line = limit_line(budget, "y")
    return line | {"label": line["label"] | {"text": f"budget {budget:g}"}}


def figure(traces: list[dict[str, Any]], height: int, **layout: Any) -> Figure:
    """Plain dicts: plotly's own classes spend longer validating than a page may take."""
    look = {
        "height": height,
        "font": {"family": FONT, "size": 12, "color": MUTED},
        "margin": {"l": 8, "r": 16, "t": 14, "b": 8},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
    }
    return {"data": traces, "layout": look | layout}
