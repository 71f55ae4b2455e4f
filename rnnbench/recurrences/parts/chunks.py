"""Cuts sequences into chunks, within which matrix products do the work of many steps."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def in_chunks(sequence: Tensor, size: int, filler: float = 0.0) -> Tensor:
    """[B,T,H,…] to [B,chunks,H,size,…]. `filler` must make a step that leaves the state alone."""
    if missing := -sequence.shape[1] % size:
        sequence = pad(sequence, [0, 0] * (sequence.dim() - 2) + [0, missing], value=filler)
    return sequence.unflatten(1, (-1, size)).transpose(2, 3).contiguous()


def joined(chunks: Tensor, seq_len: int) -> Tensor:
    """The inverse of `in_chunks`."""
    sequence = chunks.transpose(2, 3).flatten(1, 2)
    return sequence if sequence.shape[1] == seq_len else sequence[:, :seq_len]


def sums_between(g: Tensor) -> Tensor:
    """[…,t,s] is the sum of g over the steps after s, up to t; and 0 where s is not before t.

    Each is added up by itself. A difference of running sums would lose every gate after a reset.
    """
    return g[..., None].expand(*g.shape, g.shape[-1]).tril(-1).cumsum(-2)


def causal(like: Tensor) -> Tensor:
    """[t,s] is true where step t may see step s."""
    return torch.ones(like.shape[-2:], dtype=torch.bool, device=like.device).tril()
