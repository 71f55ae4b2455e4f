"""The matrix memory of xLSTM, with an exponential input gate and a sigmoid forget gate."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rnnbench.recurrences import gates
from rnnbench.recurrences.gates import HEADS
from rnnbench.recurrences.notation import column, empty_memory, row, scalar, steps
from rnnbench.recurrences.recurrence import Recurrence

State = tuple[Tensor, Tensor, Tensor]


def empty_state(k: Tensor, v: Tensor) -> State:
    C = empty_memory(k, v)
    return C, C[..., 0], C[..., 0, 0]


def reference(
    q: Tensor, k: Tensor, v: Tensor, i: Tensor, f: Tensor, initial_state: State | None = None
) -> tuple[Tensor, State]:
    """q, k [B,T,H,K]; v [B,T,H,V]; the gates i, f [B,T,H], before their activations.

    The state is the memory C [B,H,K,V], the normaliser n [B,H,K] and the stabiliser m [B,H].
    C and n are kept divided by exp(m), so that no input gate overflows.
    """
    C, n, m = empty_state(k, v) if initial_state is None else initial_state
    n, m, outputs = column(n), scalar(m), []
    for q_t, k_t, v_t, log_i, log_f in steps(
        row(q) / k.shape[-1] ** 0.5, column(k), row(v), scalar(i), scalar(logsigmoid(f))
    ):
        kept = log_f + m
        m = torch.maximum(kept, log_i)
        forget, written = torch.exp(kept - m), torch.exp(log_i - m) * k_t
        C = forget * C + written * v_t
        n = forget * n + written
        outputs.append(q_t @ C / torch.maximum((q_t @ n).abs(), torch.exp(-m)))
    return torch.stack(outputs, 1).squeeze(-2), (C, n[..., 0], m[..., 0, 0])


def _with_large_input_gates(inputs: dict[str, Any]) -> dict[str, Any]:
    """exp(i) overflows. The divisor is then n·q alone, which positive q and k keep away from 0."""
    return inputs | {"i": inputs["i"] + 96, "q": inputs["q"].abs(), "k": inputs["k"].abs()}


_REGIMES = {
    gates.NEAR_ONE: gates.changing("f", lambda f: f + 7),
    gates.STRONG_DECAY: gates.changing("f", lambda f: f + 1.3 * gates.strong_decay(f)),
    gates.HARD_RESET: gates.changing(
        "f", lambda f: f.masked_fill(gates.reset_steps(f), gates.RESET)
    ),
    "large input gates": _with_large_input_gates,
}


def recurrence(width: int) -> Recurrence:
    def inputs(seq_len: int, batch: int) -> dict[str, Any]:
        return {
            "q": torch.randn(batch, seq_len, HEADS, width),
            "k": torch.randn(batch, seq_len, HEADS, width),
            "v": torch.randn(batch, seq_len, HEADS, 2 * width),
            "i": torch.randn(batch, seq_len, HEADS) - 1,
            "f": torch.randn(batch, seq_len, HEADS) + 3,
            "initial_state": (
                torch.randn(batch, HEADS, width, 2 * width),
                torch.randn(batch, HEADS, width),
                torch.randn(batch, HEADS),
            ),
        }

    return Recurrence(inputs, reference=reference, state="initial_state", regimes=_REGIMES)
