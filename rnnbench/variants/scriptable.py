"""One direction of each cell, in the subset of Python that TorchScript compiles."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear


def _tanh(from_x: Tensor, from_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    return torch.tanh(from_x + from_h), c


def _relu(from_x: Tensor, from_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    return torch.relu(from_x + from_h), c


def _gru(from_x: Tensor, from_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    x_r, x_z, x_n = from_x.chunk(3, 1)
    h_r, h_z, h_n = from_h.chunk(3, 1)
    n = torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
    return n + torch.sigmoid(x_z + h_z) * (h - n), c


def _lstm(from_x: Tensor, from_h: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = (from_x + from_h).chunk(4, 1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


def _direction(step: Any) -> Callable[..., Any]:
    def run(x: Tensor, h: Tensor, c: Tensor, w: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        outputs = []
        for x_t in x.unbind(0):
            from_x = linear(x_t, w["weight_ih"], w.get("bias_ih"))
            h, c = step(from_x, linear(h, w["weight_hh"], w.get("bias_hh")), h, c)
            if "weight_hr" in w:
                h = linear(h, w["weight_hr"])
            outputs.append(h)
        return torch.stack(outputs), h, c

    return run


_STEPS = {"rnn_tanh": _tanh, "rnn_relu": _relu, "gru": _gru, "lstm": _lstm}
DIRECTIONS = {cell: _direction(step) for cell, step in _STEPS.items()}
