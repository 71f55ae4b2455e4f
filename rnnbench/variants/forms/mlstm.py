"""The forms of `mlstm`."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rnnbench.recurrences.mlstm import State, empty_state, reference
from rnnbench.recurrences.notation import column, scalar, steps
from rnnbench.variants.forms.chunks import causal, in_chunks, joined, sums_between
from rnnbench.variants.forms.compiling import in_compiled_blocks
from rnnbench.variants.forms.scan import states_before
from rnnbench.variants.forms.widening import in_float32

CHUNK = 16


@in_float32
def stepwise(
    q: Tensor, k: Tensor, v: Tensor, i: Tensor, f: Tensor, initial_state: State | None = None
) -> tuple[Tensor, State]:
    return reference(q, k, v, i, f, initial_state)


@in_float32
def chunked(
    q: Tensor, k: Tensor, v: Tensor, i: Tensor, f: Tensor, initial_state: State | None = None
) -> tuple[Tensor, State]:
    """Attention within each chunk, and a scan of the states between them."""
    seq_len, size = q.shape[1], min(CHUNK, q.shape[1])
    C, n, m = empty_state(k, v) if initial_state is None else initial_state
    q, k, v, log_f = (in_chunks(t, size) for t in (q / q.shape[-1] ** 0.5, k, v, logsigmoid(f)))
    i, from_start, between = in_chunks(i, size, -math.inf), log_f.cumsum(-1), sums_between(log_f)

    to_end, whole = between[..., -1, :] + i, from_start[..., -1]
    m_before, m_after = _stabilisers(whole, to_end.amax(-1), m)
    forget = torch.exp(whole + m_before - m_after)
    written = k * column(torch.exp(to_end - column(m_after)))
    C_before, C = states_before(scalar(forget), written.mT @ v, C)
    n_before, n = states_before(column(forget), written.sum(-2), n)

    carried = column(from_start + column(m_before))
    weights = (between + i[..., None, :]).masked_fill(~causal(between), -math.inf)
    # The output is the same with any stabiliser, so this one needs no gradient.
    m_step = torch.maximum(carried, weights.amax(-1, keepdim=True)).detach()
    scores, q = (q @ k.mT) * torch.exp(weights - m_step), q * torch.exp(carried - m_step)
    total = scores.sum(-1, keepdim=True) + (q * n_before[..., None, :]).sum(-1, keepdim=True)
    divisor = torch.maximum(total.abs(), torch.exp(-m_step))
    output = joined(scores @ v + q @ C_before, seq_len) / joined(divisor, seq_len)
    return output, (C, n, m_after[:, -1].clone())


@in_float32
def compiled(
    q: Tensor, k: Tensor, v: Tensor, i: Tensor, f: Tensor, initial_state: State | None = None
) -> tuple[Tensor, State]:
    return in_compiled_blocks(reference, {"q": q, "k": k, "v": v, "i": i, "f": f}, initial_state)


def _stabilisers(log_forget: Tensor, log_written: Tensor, m: Tensor) -> tuple[Tensor, Tensor]:
    """Before and after each chunk."""
    found = [m]
    for kept, new in steps(log_forget, log_written):
        found.append(torch.maximum(kept + found[-1], new))
    every = torch.stack(found, 1)
    return every[:, :-1], every[:, 1:]
