"""A gated running sum, as in minGRU, HGRN and RG-LRU."""

import torch
from torch import Tensor

from rnnbench.recurrences.parts.compiling import in_compiled_blocks
from rnnbench.recurrences.parts.gates import LOG_GATE_REGIMES, ordinary
from rnnbench.recurrences.parts.notation import steps
from rnnbench.recurrences.parts.scan import scan
from rnnbench.recurrences.parts.widening import in_float32, stepwise
from rnnbench.recurrences.recurrence import Recurrence

_MARGIN = 2.0**-10  # keeps both parts of an input away from 0, where a logarithm has no gradient


def reference(x: Tensor, g: Tensor, initial_state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """x, g [B,T,D]; the state [B,D]."""
    h = torch.zeros_like(x[:, 0]) if initial_state is None else initial_state
    outputs = []
    for x_t, gate in steps(x, g.exp()):
        h = gate * h + x_t
        outputs.append(h)
    return torch.stack(outputs, 1), h


def recurrence(width: int, heads: int = 1) -> Recurrence:
    """Its channels are independent, so heads only multiply them."""

    def inputs(seq_len: int, batch: int, width: int = width) -> dict[str, Tensor]:
        return {
            "x": torch.randn(batch, seq_len, heads * width),
            "g": ordinary(batch, seq_len, heads * width),
            "initial_state": torch.randn(batch, heads * width),
        }

    return Recurrence(
        inputs,
        reference=reference,
        state="initial_state",
        regimes=LOG_GATE_REGIMES,
        state_may_be_none=True,
    )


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


FORMS = {
    "stepwise": stepwise(reference),
    "parallel-scan": parallel_scan,
    "log-space": log_space,
    "compiled": compiled,
}
