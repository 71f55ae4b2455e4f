"""What a chart says of the point under the pointer."""

import math
import textwrap

import numpy as np

from rnnbench.history.table.lines import State
from rnnbench.units import in_scale

from . import theme
from .chart_lines import Line

_TIP_WIDTH = 36  # characters, which fit on a phone


def time_words(shown: float, measured: float, scale: tuple[float, str]) -> str:
    ours, theirs = in_scale(shown, *scale), in_scale(measured, *scale)
    return ours if ours == theirs else f"{ours} shown, {theirs} measured"


def fitted(text: str) -> str:
    """On lines that a tooltip has room for."""
    if len(text) <= _TIP_WIDTH:
        return theme.plain(text)
    return "<br>".join(map(theme.plain, textwrap.wrap(text, _TIP_WIDTH)))


def value_words(line: Line, scale: tuple[float, str], history: bool) -> list[str]:
    numbers = zip(*(line[n].tolist() for n in ("shown", "value", "relative", "relative_noise")))
    is_timed, said = history and line["unit"][0] == "seconds", []
    for shown, measured, ratio, error in numbers:
        text = "" if math.isnan(shown) else time_words(shown, measured, scale)
        if is_timed and ratio > 0:
            text += f"<br>{ratio:.2f}× its baseline ± {2 * error:.1%}"
        elif is_timed and text:
            text += ", unpaired"
        said.append(text)
    for place in np.flatnonzero(line["verdict"] != "ok"):
        state = State.of(line["verdict"][place], line["cause"][place])
        said[place] = "<br>".join(filter(None, [said[place], theme.plain(state)]))
    return said
