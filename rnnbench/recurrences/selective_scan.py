"""Mamba's selective state space model."""

import math

import torch
from torch import Tensor

from rnnbench.recurrences import gates
from rnnbench.recurrences.notation import column, row, steps
from rnnbench.recurrences.recurrence import Recurrence


def reference(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """x and positive delta [B,T,D]; negative A [D,N]; B, C [B,T,N]; D [D]; the state [B,D,N].

    B is discretised as delta · B, as in Mamba's own code.
    """
    h = x.new_zeros(len(x), *A.shape) if initial_state is None else initial_state
    outputs = []
    for x_t, delta_t, B_t, C_t in steps(column(x), column(delta), row(B), column(C)):
        h = torch.exp(delta_t * A) * h + delta_t * x_t * B_t
        outputs.append(h @ C_t)
    return torch.stack(outputs, 1).squeeze(-1) + D * x, h


def _with_resets(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """delta scales the input as well as the log-gate, so a step that resets has no input."""
    resets = gates.reset_steps(inputs["x"])
    values = {"delta": -gates.RESET, "x": 0.0, "B": 0.0}
    return inputs | {name: inputs[name].masked_fill(resets, values[name]) for name in values}


_REGIMES = {
    gates.NEAR_ONE: gates.changing("A", lambda A: A / 1000),
    gates.STRONG_DECAY: gates.changing("delta", lambda d: d - gates.strong_decay(d) / 4),
    gates.HARD_RESET: _with_resets,
}


def recurrence(width: int) -> Recurrence:
    states = max(1, width // 2)

    def inputs(seq_len: int, batch: int) -> dict[str, Tensor]:
        """delta and A span the ranges in which Mamba starts them."""
        log_delta = torch.empty(batch, seq_len, width).uniform_(math.log(0.001), math.log(0.1))
        return {
            "x": torch.randn(batch, seq_len, width),
            "delta": log_delta.exp(),
            "A": -torch.empty(width, states).uniform_(1, 16),
            "B": torch.randn(batch, seq_len, states),
            "C": torch.randn(batch, seq_len, states),
            "D": torch.randn(width),
            "initial_state": torch.randn(batch, width, states),
        }

    return Recurrence(inputs, reference=reference, state="initial_state", regimes=_REGIMES)
