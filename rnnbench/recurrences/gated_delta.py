"""The gated delta rule, of Gated DeltaNet."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rnnbench.recurrences.gates import HEADS, LOG_GATE_REGIMES, ordinary
from rnnbench.recurrences.notation import column, empty_memory, row, scalar, steps
from rnnbench.recurrences.recurrence import Recurrence


def reference(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """q and unit k [B,T,H,K]; v [B,T,H,V]; g, beta [B,T,H]; the state [B,H,K,V]."""
    S = empty_memory(k, v) if initial_state is None else initial_state
    outputs = []
    for q_t, k_t, v_t, gate, beta_k in steps(
        row(q), row(k), row(v), scalar(g.exp()), scalar(beta) * column(k)
    ):
        S = gate * S
        S = S + beta_k * (v_t - k_t @ S)
        outputs.append(q_t @ S)
    return torch.stack(outputs, 1).squeeze(-2) / k.shape[-1] ** 0.5, S


def recurrence(width: int) -> Recurrence:
    def inputs(seq_len: int, batch: int) -> dict[str, Tensor]:
        return {
            "q": torch.randn(batch, seq_len, HEADS, width),
            "k": normalize(torch.randn(batch, seq_len, HEADS, width), dim=-1),
            "v": torch.randn(batch, seq_len, HEADS, 2 * width),
            "g": ordinary(batch, seq_len, HEADS),
            "beta": torch.randn(batch, seq_len, HEADS).sigmoid(),
            "initial_state": torch.randn(batch, HEADS, width, 2 * width),
        }

    return Recurrence(inputs, reference=reference, state="initial_state", regimes=LOG_GATE_REGIMES)
