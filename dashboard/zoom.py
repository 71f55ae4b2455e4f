"""A chart's zoom, as the address holds it: for each chart, the range of each axis."""

import json
import math
from contextlib import suppress
from typing import Any

import numpy as np

from .address import Address

WHOLE = (-math.inf, math.inf)
_FEW_PLACES = 4  # closer than this, plotly would put ticks between commits, which have no label
_FEW_DECADES = 2


def ranges_of(chart: str, address: Address) -> dict[str, tuple[float, float]]:
    with suppress(ValueError, TypeError, AttributeError):
        given = json.loads(address.take("zoom") or "{}").get(chart, {})
        ranges = {name: (float(low), float(high)) for name, (low, high) in given.items()}
        if all("axis" in name and -1e9 < low < high < 1e9 for name, (low, high) in ranges.items()):
            return ranges
    address.refuse("zoom", "the whole chart is shown")
    return {}


def zoomed(layout: dict[str, Any], chart: str, address: Address) -> dict[str, Any]:
    ranges = ranges_of(chart, address).items()
    return layout | {name: _axis(layout[name], *ends) for name, ends in ranges if name in layout}


def _axis(axis: dict[str, Any], low: float, high: float) -> dict[str, Any]:
    """The range of a log axis is in powers of ten."""
    axis = axis | {"range": [low, high], "autorange": False}
    if "labelalias" in axis and high - low < _FEW_PLACES:
        return axis | {"tickmode": "linear", "dtick": 1}
    if axis.get("type") != "log":
        return axis
    ticks = np.log10(axis.get("tickvals", []))
    fixed = np.sum((low <= ticks) & (ticks <= high)) if len(ticks) else high - low
    if fixed >= _FEW_DECADES:
        return axis
    free = {
        name: value for name, value in axis.items() if name not in ("tickvals", "ticktext", "dtick")
    }
    return free | {"tickformat": ".3~g" if low < -3 else ",~g", "minorloglabels": "complete"}
