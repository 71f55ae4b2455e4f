"""One step of each cell and its derivative, in NumPy. No code is shared with torch.

`r` rounds a result. `from_x` is W_ih·x + b_ih and `from_h` is W_hh·h + b_hh. A forward step returns
the new h and c and what its backward step needs. A backward step returns the gradients of `from_x`
and `from_h`, the part of the old h's gradient that bypasses W_hh, and the old c's gradient.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rnnbench.judge.exact.arithmetic import Exact

Array = np.ndarray


def tanh_forward(r: Exact, from_x: Array, from_h: Array, h: Array, c: Array) -> Any:
    h = r.tanh(r(from_x + from_h))
    return h, c, h


def tanh_backward(r: Exact, h: Array, dh: Array, dc: Array) -> Any:
    da = r(dh * r(1 - h * h))
    return da, da, 0.0, dc


def relu_forward(r: Exact, from_x: Array, from_h: Array, h: Array, c: Array) -> Any:
    a = r(from_x + from_h)
    return np.maximum(a, 0), c, a


def relu_backward(r: Exact, slope: Array, dh: Array, dc: Array) -> Any:
    """It takes the slope rather than the input: near 0 the slope is the caller's to choose."""
    da = dh * slope
    return da, da, 0.0, dc


def gru_forward(r: Exact, from_x: Array, from_h: Array, h: Array, c: Array) -> Any:
    size = h.shape[1]
    gates = r.sigmoid(r(from_x[:, : 2 * size] + from_h[:, : 2 * size]))
    reset, z, hidden_n = gates[:, :size], gates[:, size:], from_h[:, 2 * size :]
    n = r.tanh(r(from_x[:, 2 * size :] + r(reset * hidden_n)))
    return r(r((1 - z) * n) + r(z * h)), c, (reset, z, n, hidden_n, h)


def gru_backward(r: Exact, saved: Any, dh: Array, dc: Array) -> Any:
    reset, z, n, hidden_n, h = saved
    dn = r(r(dh * (1 - z)) * (1 - n * n))
    dreset = r(r(dn * hidden_n) * reset * (1 - reset))
    dz = r((r(dh * h) - r(dh * n)) * z * (1 - z))
    from_x = np.concatenate([dreset, dz, dn], 1)
    return from_x, np.concatenate([dreset, dz, r(dn * reset)], 1), r(dh * z), dc


def lstm_forward(r: Exact, from_x: Array, from_h: Array, h: Array, c: Array) -> Any:
    size = c.shape[1]
    a = r(from_x + from_h)
    gates = r.sigmoid(a)
    i, f, o = gates[:, :size], gates[:, size : 2 * size], gates[:, 3 * size :]
    g = r.tanh(a[:, 2 * size : 3 * size])
    new_c = r(r(f * c) + r(i * g))
    squashed = r.tanh(new_c)
    return r(o * squashed), new_c, (i, f, g, o, c, squashed)


def lstm_backward(r: Exact, saved: Any, dh: Array, dc: Array) -> Any:
    i, f, g, o, c, squashed = saved
    dc = r(dc + r(dh * o * (1 - squashed * squashed)))
    di, df = dc * g * i * (1 - i), dc * c * f * (1 - f)
    dg, do = dc * i * (1 - g * g), dh * squashed * o * (1 - o)
    da = r(np.concatenate([di, df, dg, do], 1))
    return da, da, 0.0, r(dc * f)


STEPS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "rnn_tanh": (tanh_forward, tanh_backward),
    "rnn_relu": (relu_forward, relu_backward),
    "gru": (gru_forward, gru_backward),
    "lstm": (lstm_forward, lstm_backward),
}
