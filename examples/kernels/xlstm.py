"""The chunked kernels of mlstm_kernels, as targets. docs/triton.md has the commands."""

from dataclasses import replace
from functools import partial

from mlstm_kernels.torch import chunkwise

from rnnbench import built_in


def _call(kernel, q, k, v, i, f, initial_state=None):
    """They take heads before time, and a stabiliser with a last axis of 1."""
    C, n, m = initial_state or (None, None, None)
    by_head = (tensor.transpose(1, 2) for tensor in (q, k, v, i, f))
    state = C, n, None if m is None else m.unsqueeze(-1)
    output, (C, n, m) = kernel(*by_head, *state, return_last_states=True, eps=0.0, chunk_size=64)
    return output.transpose(1, 2), (C, n, m.squeeze(-1))


xl_chunk = partial(_call, chunkwise.mlstm_chunkwise__xl_chunk)
limit_chunk = partial(_call, chunkwise.mlstm_chunkwise__limit_chunk)

# For --cell. The kernels take only whole chunks.
mlstm = replace(built_in("mlstm"), seq_lens=[64, 128])
mlstm_values = replace(mlstm, gradients=False)


def _normalised(form, q, k, v, i, f, initial_state):
    """As xLSTM trains: from no state, and with a norm on each head, which cancels the divisor."""
    output, _ = form(q, k, v, i, f)
    return output / output.square().mean(-1, keepdim=True).sqrt()


xl_chunk_normalised = partial(_normalised, xl_chunk)
limit_chunk_normalised = partial(_normalised, limit_chunk)
mlstm_normalised = replace(mlstm, reference=partial(_normalised, mlstm.reference), state=None)


def _memory(form, q, k, v, i, f, initial_state):
    """The final memory alone. Neither the divisor nor the stabiliser has a part in it."""
    _, (C, _, m) = form(q, k, v, i, f)
    return C * m.exp()[..., None, None]


xl_chunk_memory = partial(_memory, xl_chunk)
limit_chunk_memory = partial(_memory, limit_chunk)
mlstm_memory = replace(mlstm, reference=partial(_memory, mlstm.reference), state=None)
