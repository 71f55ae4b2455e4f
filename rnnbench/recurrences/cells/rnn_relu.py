"""torch's RNN with ReLU."""

from typing import Any

import numpy as np

from rnnbench.recurrences.cells.cell import Arithmetic, Array, Cell


def _forward(r: Arithmetic, from_x: Array, from_h: Array, h: Array, c: Array) -> Any:
    a = r(from_x + from_h)
    return np.maximum(a, 0), c, a


def _backward(r: Arithmetic, slope: Array, dh: Array, dc: Array) -> Any:
    da = dh * slope
    return da, da, 0.0, dc


CELL = Cell("h", _forward, _backward, "RNN", {"nonlinearity": "relu"}, has_kink=True)
