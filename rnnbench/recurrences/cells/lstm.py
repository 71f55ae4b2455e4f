"""torch's LSTM."""

from typing import Any

import numpy as np

from rnnbench.recurrences.cells.cell import Arithmetic, Array, Cell


def _forward(r: Arithmetic, from_x: Array, from_h: Array, h: Array, c: Array) -> Any:
    size = c.shape[1]
    a = r(from_x + from_h)
    gates = r.sigmoid(a)
    i, f, o = gates[:, :size], gates[:, size : 2 * size], gates[:, 3 * size :]
    g = r.tanh(a[:, 2 * size : 3 * size])
    new_c = r(r(f * c) + r(i * g))
    squashed = r.tanh(new_c)
    return r(o * squashed), new_c, (i, f, g, o, c, squashed)


def _backward(r: Arithmetic, saved: Any, dh: Array, dc: Array) -> Any:
    i, f, g, o, c, squashed = saved
    dc = r(dc + r(dh * o * (1 - squashed * squashed)))
    di, df = dc * g * i * (1 - i), dc * c * f * (1 - f)
    dg, do = dc * i * (1 - g * g), dh * squashed * o * (1 - o)
    da = r(np.concatenate([di, df, dg, do], 1))
    return da, da, 0.0, r(dc * f)


CELL = Cell("ifgo", _forward, _backward, "LSTM", states="hc", may_project=True)
