"""The forms of `linear_scan`."""

import torch
from torch import Tensor

from rnnbench.recurrences.linear_scan import reference
from rnnbench.variants.forms.compiling import in_compiled_blocks
from rnnbench.variants.forms.scan import scan
from rnnbench.variants.forms.widening import in_float32

_MARGIN = 2.0**-10  # keeps both parts of an input away from 0, where a logarithm has no gradient


@in_float32
def stepwise(x: Tensor, g: Tensor, initial_state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return reference(x, g, initial_state)


@in_float32
def parallel_scan(
    x: Tensor, g: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    h = scan(g.exp(), x, initial_state)
    return h, h[:, -1].clone()


@in_float32
def log_space(x: Tensor, g: Tensor, initial_state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """minGRU's way: h = exp(G + logcumsumexp(log x − G)), where G is the running sum of g.

    It loses digits as G grows, and is wrong after a hard reset, when G holds no later gate.
    """
    G = g.cumsum(1)
    negative = (-x.detach()).relu() + _MARGIN  # x is the difference of two positive parts
    parts = (G + (torch.stack([x + negative, negative]).log() - G).logcumsumexp(2)).exp()
    h = parts[0] - parts[1]
    if initial_state is not None:
        h = h + G.exp() * initial_state[:, None]
    return h, h[:, -1].clone()


@in_float32
def compiled(x: Tensor, g: Tensor, initial_state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return in_compiled_blocks(reference, {"x": x, "g": g}, initial_state)
