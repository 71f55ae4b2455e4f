"""The gated delta rule, of Gated DeltaNet."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rnnbench.recurrences.parts.chunks import in_chunks, joined, sums_between
from rnnbench.recurrences.parts.compiling import in_compiled_blocks
from rnnbench.recurrences.parts.gates import HEADS, LOG_GATE_REGIMES, ordinary
from rnnbench.recurrences.parts.notation import column, empty_memory, row, scalar, steps
from rnnbench.recurrences.parts.widening import in_float32, stepwise
from rnnbench.recurrences.recurrence import Recurrence

CHUNK = 16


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


def recurrence(width: int, heads: int = HEADS) -> Recurrence:
    def inputs(seq_len: int, batch: int, width: int = width) -> dict[str, Tensor]:
        return {
            "q": torch.randn(batch, seq_len, heads, width),
            "k": normalize(torch.randn(batch, seq_len, heads, width), dim=-1),
            "v": torch.randn(batch, seq_len, heads, 2 * width),
            "g": ordinary(batch, seq_len, heads),
            "beta": torch.randn(batch, seq_len, heads).sigmoid(),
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


FORMS = {"stepwise": stepwise(reference), "chunked": chunked, "compiled": compiled}
