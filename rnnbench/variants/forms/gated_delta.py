"""The forms of `gated_delta`."""

import torch
from torch import Tensor

from rnnbench.recurrences.gated_delta import reference
from rnnbench.recurrences.notation import column, empty_memory, steps
from rnnbench.variants.forms.chunks import in_chunks, joined, sums_between
from rnnbench.variants.forms.compiling import in_compiled_blocks
from rnnbench.variants.forms.widening import in_float32

CHUNK = 16


@in_float32
def stepwise(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return reference(q, k, v, g, beta, initial_state)


@in_float32
def chunked(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each step writes k uᵀ, with u = β(v − Sᵀk). A chunk's u solve one triangular system."""
    seq_len, width = q.shape[1], q.shape[-1]
    S = empty_memory(k, v) if initial_state is None else initial_state
    size = min(CHUNK, seq_len)
    q, k, v, g, beta = (in_chunks(sequence, size) for sequence in (q, k, v, g, beta))
    between, from_start = sums_between(g).exp().tril(), column(g.cumsum(-1).exp())
    overlap = column(beta) * (k @ k.mT) * between  # only what is below the diagonal is read
    solution = torch.linalg.solve_triangular(
        overlap, torch.diag_embed(beta), upper=False, unitriangular=True
    )
    to_end = (k * column(between[..., -1, :])).mT
    states, written = [], []
    for new, recall, keys, decay in steps(
        solution @ v, solution @ (k * from_start), to_end, from_start[..., -1:, :]
    ):
        states.append(S)
        written.append(new - recall @ S)
        S = decay * S + keys @ written[-1]
    within = ((q @ k.mT) * between) @ torch.stack(written, 1)
    output = within + (q * from_start) @ torch.stack(states, 1)
    return joined(output, seq_len) / width**0.5, S


@in_float32
def compiled(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    sequences = {"q": q, "k": k, "v": v, "g": g, "beta": beta}
    return in_compiled_blocks(reference, sequences, initial_state)
