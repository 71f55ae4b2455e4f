"""torch's RNN with tanh."""

from typing import Any

from rnnbench.recurrences.cells.cell import Arithmetic, Array, Cell


def _forward(r: Arithmetic, from_x: Array, from_h: Array, h: Array, c: Array) -> Any:
    h = r.tanh(r(from_x + from_h))
    return h, c, h


def _backward(r: Arithmetic, h: Array, dh: Array, dc: Array) -> Any:
    da = r(dh * r(1 - h * h))
    return da, da, 0.0, dc


CELL = Cell("h", _forward, _backward, "RNN")
