"""One direction of any cell, in the subset of Python that TorchScript compiles."""

import torch
from torch import Tensor
from torch.nn.functional import linear


def direction(
    cell: str, x: Tensor, h: Tensor, c: Tensor, w: dict[str, Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = []
    for x_t in x.unbind(0):
        from_x = linear(x_t, w["weight_ih"], w.get("bias_ih"))
        from_h = linear(h, w["weight_hh"], w.get("bias_hh"))
        if cell == "lstm":
            i, f, g, o = (from_x + from_h).chunk(4, 1)
            c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
            h = torch.sigmoid(o) * torch.tanh(c)
            if "weight_hr" in w:
                h = linear(h, w["weight_hr"])
        elif cell == "gru":
            x_r, x_z, x_n = from_x.chunk(3, 1)
            h_r, h_z, h_n = from_h.chunk(3, 1)
            n = torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
            h = n + torch.sigmoid(x_z + h_z) * (h - n)
        elif cell == "rnn_tanh":
            h = torch.tanh(from_x + from_h)
        else:
            h = torch.relu(from_x + from_h)
        outputs.append(h)
    return torch.stack(outputs), h, c
