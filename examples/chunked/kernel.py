"""Gated linear attention in chunks: products within a chunk, and a state between them."""

import torch
from torch import Tensor

CHUNK = 16


def chunked_gla(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """q, k and the log-gate g are [batch, time, heads, K]; v is [batch, time, heads, V]."""
    batch, _, heads, width = k.shape
    state = k.new_zeros(batch, heads, width, v.shape[3]) if initial_state is None else initial_state
    outputs = []
    for q_c, k_c, v_c, g_c in zip(*(x.transpose(1, 2).split(CHUNK, 2) for x in (q, k, v, g))):
        seen = torch.ones(g_c.shape[2], g_c.shape[2], device=g.device).tril().bool()
        # The gates after step s, up to step t. A difference of running sums would lose digits.
        between = g_c[:, :, :, None].where(seen.tril(-1)[..., None], 0.0).cumsum(2)
        decayed_k, since_start = k_c[:, :, None] * between.exp(), g_c.cumsum(2).exp()
        scores = (q_c[:, :, :, None] * decayed_k).sum(4) * seen
        outputs.append(scores @ v_c + (q_c * since_start) @ state)
        state = since_start[:, :, -1, :, None] * state + decayed_k[:, :, -1].mT @ v_c
    return torch.cat(outputs, 2).transpose(1, 2) / width**0.5, state
