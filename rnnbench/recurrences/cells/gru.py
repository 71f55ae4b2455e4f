"""torch's GRU."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnbench.recurrences.cells.cell import Arithmetic, Array, Cell


def _forward(r: Arithmetic, from_x: Array, from_h: Array, h: Array, c: Array) -> Any:
    size = h.shape[1]
    gates = r.sigmoid(r(from_x[:, : 2 * size] + from_h[:, : 2 * size]))
    reset, z, hidden_n = gates[:, :size], gates[:, size:], from_h[:, 2 * size :]
    n = r.tanh(r(from_x[:, 2 * size :] + r(reset * hidden_n)))
    return r(r((1 - z) * n) + r(z * h)), c, (reset, z, n, hidden_n, h)


def _backward(r: Arithmetic, saved: Any, dh: Array, dc: Array) -> Any:
    reset, z, n, hidden_n, h = saved
    dn = r(r(dh * (1 - z)) * (1 - n * n))
    dreset = r(r(dn * hidden_n) * reset * (1 - reset))
    dz = r((r(dh * h) - r(dh * n)) * z * (1 - z))
    from_x = np.concatenate([dreset, dz, dn], 1)
    return from_x, np.concatenate([dreset, dz, r(dn * reset)], 1), r(dh * z), dc


def _reset_before(w: Mapping[str, Array], from_x: Array, from_h: Array, h: Array) -> None:
    """Makes the candidate tanh(x_n + W_hn·(reset∘h) + b_hn), in the forward pass only."""
    size = h.shape[1]
    reset = 1 / (1 + np.exp(-(from_x[:, :size] + from_h[:, :size])))
    bias = w["bias_hh"][2 * size :] if "bias_hh" in w else 0.0
    from_x[:, 2 * size :] += (reset * h) @ w["weight_hh"][2 * size :].T + bias
    from_h[:, 2 * size :] = 0


CELL = Cell("rzn", _forward, _backward, "GRU", reset_before=_reset_before)
