"""Gated linear attention. With equal gates it is RetNet or Mamba-2."""

import torch
from torch import Tensor

from rnnbench.recurrences.gates import HEADS, LOG_GATE_REGIMES, ordinary
from rnnbench.recurrences.notation import column, empty_memory, row, steps
from rnnbench.recurrences.recurrence import Recurrence


def reference(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """q, k, g [B,T,H,K]; v [B,T,H,V]; the state [B,H,K,V]."""
    S = empty_memory(k, v) if initial_state is None else initial_state
    outputs = []
    for q_t, k_t, v_t, gate in steps(row(q), column(k), row(v), column(g.exp())):
        S = gate * S + k_t * v_t
        outputs.append(q_t @ S)
    return torch.stack(outputs, 1).squeeze(-2) / k.shape[-1] ** 0.5, S


def recurrence(width: int) -> Recurrence:
    def inputs(seq_len: int, batch: int) -> dict[str, Tensor]:
        return {
            "q": torch.randn(batch, seq_len, HEADS, width),
            "k": torch.randn(batch, seq_len, HEADS, width),
            "v": torch.randn(batch, seq_len, HEADS, 2 * width),
            "g": ordinary(batch, seq_len, HEADS, width),
            "initial_state": torch.randn(batch, HEADS, width, 2 * width),
        }

    return Recurrence(inputs, reference=reference, state="initial_state", regimes=LOG_GATE_REGIMES)
