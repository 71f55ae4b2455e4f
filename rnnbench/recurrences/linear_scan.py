"""The diagonal recurrence of minGRU, HGRN and RG-LRU."""

import torch
from torch import Tensor

from rnnbench.recurrences.gates import LOG_GATE_REGIMES, ordinary
from rnnbench.recurrences.notation import steps
from rnnbench.recurrences.recurrence import Recurrence


def reference(x: Tensor, g: Tensor, initial_state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """x, g [B,T,D]; the state [B,D]."""
    h = torch.zeros_like(x[:, 0]) if initial_state is None else initial_state
    outputs = []
    for x_t, gate in steps(x, g.exp()):
        h = gate * h + x_t
        outputs.append(h)
    return torch.stack(outputs, 1), h


def recurrence(width: int) -> Recurrence:
    def inputs(seq_len: int, batch: int) -> dict[str, Tensor]:
        return {
            "x": torch.randn(batch, seq_len, width),
            "g": ordinary(batch, seq_len, width),
            "initial_state": torch.randn(batch, width),
        }

    return Recurrence(inputs, reference=reference, state="initial_state", regimes=LOG_GATE_REGIMES)
