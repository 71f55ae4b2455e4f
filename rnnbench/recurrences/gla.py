"""Gated linear attention. With equal gates it is RetNet or Mamba-2."""

import torch
from torch import Tensor

from rnnbench.recurrences.parts.chunks import in_chunks, joined
from rnnbench.recurrences.parts.compiling import in_compiled_blocks
from rnnbench.recurrences.parts.gates import HEADS, LOG_GATE_REGIMES, ordinary
from rnnbench.recurrences.parts.notation import column, empty_memory, row, steps
from rnnbench.recurrences.parts.scan import states_before
from rnnbench.recurrences.parts.widening import in_float32, stepwise
from rnnbench.recurrences.recurrence import Recurrence

CHUNK = 16  # a power of two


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


def recurrence(width: int, heads: int = HEADS) -> Recurrence:
    def inputs(seq_len: int, batch: int, width: int = width) -> dict[str, Tensor]:
        return {
            "q": torch.randn(batch, seq_len, heads, width),
            "k": torch.randn(batch, seq_len, heads, width),
            "v": torch.randn(batch, seq_len, heads, 2 * width),
            "g": ordinary(batch, seq_len, heads, width),
            "initial_state": torch.randn(batch, heads, width, 2 * width),
        }

    return Recurrence(
        inputs,
        reference=reference,
        state="initial_state",
        regimes=LOG_GATE_REGIMES,
        state_may_be_none=True,
    )


@in_float32
def chunked(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Attention within each chunk, and a scan of the states between them."""
    seq_len, width = q.shape[1], q.shape[-1]
    S = empty_memory(k, v) if initial_state is None else initial_state
    size = min(CHUNK, 1 << (seq_len - 1).bit_length())
    q, k, v, g = (in_chunks(sequence, size) for sequence in (q, k, v, g))
    scores, q, k, decay = _within_chunks(q, k, g)
    before, S = states_before(decay.mT, k.mT @ v, S)
    return joined(scores @ v + q @ before, seq_len) / width**0.5, S


@in_float32
def compiled(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return in_compiled_blocks(reference, {"q": q, "k": k, "v": v, "g": g}, initial_state)


def _within_chunks(q: Tensor, k: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The scores; q decayed from the chunk's start; k decayed to its end; and its whole decay.

    Blocks of one step are joined in pairs until they fill the chunk. The later block's queries meet
    the earlier one's keys at their border, so no gate is ever divided by, and none overflows.
    """
    scores = (q * k).sum(-1)[..., None, None]
    q, k, g = (t[..., None, :] for t in (q * g.exp(), k, g))  # […, blocks, steps, K]
    while q.shape[-3] > 1:
        (q0, q1), (k0, k1), (g0, g1), (scores0, scores1) = (
            t.unflatten(-3, (-1, 2)).unbind(-3) for t in (q, k, g, scores)
        )
        upper = torch.cat([scores0, torch.zeros_like(scores0)], -1)
        scores = torch.cat([upper, torch.cat([q1 @ k0.mT, scores1], -1)], -2)
        q, k = torch.cat([q0, q1 * g0.exp()], -2), torch.cat([k0 * g1.exp(), k1], -2)
        g = g0 + g1
    return scores.squeeze(-3), q.squeeze(-3), k.squeeze(-3), g.squeeze(-3).exp()


FORMS = {"stepwise": stepwise(reference), "chunked": chunked, "compiled": compiled}
