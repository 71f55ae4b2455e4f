"""Mamba's selective state space model."""

import math

import torch
from torch import Tensor

from rnnbench.recurrences.parts import gates
from rnnbench.recurrences.parts.compiling import in_compiled_blocks
from rnnbench.recurrences.parts.notation import column, row, steps
from rnnbench.recurrences.parts.scan import scan
from rnnbench.recurrences.parts.widening import in_float32, stepwise
from rnnbench.recurrences.recurrence import Recurrence

CHUNK = 128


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


def recurrence(width: int, heads: int = 1) -> Recurrence:
    def inputs(seq_len: int, batch: int, width: int = width) -> dict[str, Tensor]:
        """delta and A span the ranges in which Mamba starts them."""
        states, width = max(1, width // 2), heads * width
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

    return Recurrence(
        inputs, reference=reference, state="initial_state", regimes=_REGIMES, state_may_be_none=True
    )


@in_float32
def parallel_scan(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    y, state = _scanned(x, delta, B, C, A, initial_state)
    return y + D * x, state


@in_float32
def chunked(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """A parallel scan of one chunk at a time, whose states stay in the processor's cache."""
    state, outputs = initial_state, []
    for chunk in zip(*(sequence.split(CHUNK, 1) for sequence in (x, delta, B, C))):
        y, state = _scanned(chunk[0], chunk[1], chunk[2], chunk[3], A, state)
        outputs.append(y)
    assert state is not None
    return torch.cat(outputs, 1) + D * x, state


@in_float32
def compiled(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    sequences = {"x": x, "delta": delta, "B": B, "C": C}
    return in_compiled_blocks(reference, sequences, initial_state, A=A, D=D)


def _scanned(
    x: Tensor, delta: Tensor, B: Tensor, C: Tensor, A: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    h = scan(torch.exp(column(delta) * A), column(delta * x) * row(B), state)
    return (h * row(C)).sum(-1), h[:, -1].clone()


FORMS = {
    "stepwise": stepwise(reference),
    "parallel-scan": parallel_scan,
    "chunked": chunked,
    "compiled": compiled,
}
