"""The matrix memory of xLSTM, with an exponential input gate and a sigmoid forget gate."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rnnbench.recurrences.parts import gates
from rnnbench.recurrences.parts.chunks import causal, in_chunks, joined, sums_between
from rnnbench.recurrences.parts.compiling import in_compiled_blocks
from rnnbench.recurrences.parts.gates import HEADS
from rnnbench.recurrences.parts.notation import column, empty_memory, row, scalar, steps
from rnnbench.recurrences.parts.scan import states_before
from rnnbench.recurrences.parts.widening import in_float32, stepwise
from rnnbench.recurrences.recurrence import Recurrence

State = tuple[Tensor, Tensor, Tensor]
CHUNK = 16


def empty_state(k: Tensor, v: Tensor) -> State:
    C = empty_memory(k, v)
    return C, C[..., 0], C[..., 0, 0]


def reference(
    q: Tensor, k: Tensor, v: Tensor, i: Tensor, f: Tensor, initial_state: State | None = None
) -> tuple[Tensor, State]:
    """q, k [B,T,H,K]; v [B,T,H,V]; the gates i, f [B,T,H], before their activations.

    The state is the memory C [B,H,K,V], the normaliser n [B,H,K] and the stabiliser m [B,H].
    C and n are kept divided by exp(m), so that no input gate overflows.
    """
    C, n, m = empty_state(k, v) if initial_state is None else initial_state
    n, m, outputs = column(n), scalar(m), []
    for q_t, k_t, v_t, log_i, log_f in steps(
        row(q) / k.shape[-1] ** 0.5, column(k), row(v), scalar(i), scalar(logsigmoid(f))
    ):
        kept = log_f + m
        m = torch.maximum(kept, log_i)
        forget, written = torch.exp(kept - m), torch.exp(log_i - m) * k_t
        C = forget * C + written * v_t
        n = forget * n + written
        outputs.append(q_t @ C / torch.maximum((q_t @ n).abs(), torch.exp(-m)))
    return torch.stack(outputs, 1).squeeze(-2), (C, n[..., 0], m[..., 0, 0])


def _with_large_input_gates(inputs: dict[str, Any]) -> dict[str, Any]:
    """exp(i) overflows. The divisor is then n·q alone, which positive q and k keep away from 0."""
    return inputs | {"i": inputs["i"] + 96, "q": inputs["q"].abs(), "k": inputs["k"].abs()}


_REGIMES = {
    gates.NEAR_ONE: gates.changing("f", lambda f: f + 7),
    gates.STRONG_DECAY: gates.changing("f", lambda f: f + 1.3 * gates.strong_decay(f)),
    gates.HARD_RESET: gates.changing(
        "f", lambda f: f.masked_fill(gates.reset_steps(f), gates.RESET)
    ),
    "large input gates": _with_large_input_gates,
}


def recurrence(width: int, heads: int = HEADS) -> Recurrence:
    def inputs(seq_len: int, batch: int, width: int = width) -> dict[str, Any]:
        return {
            "q": torch.randn(batch, seq_len, heads, width),
            "k": torch.randn(batch, seq_len, heads, width),
            "v": torch.randn(batch, seq_len, heads, 2 * width),
            "i": torch.randn(batch, seq_len, heads) - 1,
            "f": torch.randn(batch, seq_len, heads) + 3,
            "initial_state": (
                torch.randn(batch, heads, width, 2 * width),
                torch.randn(batch, heads, width),
                torch.randn(batch, heads),
            ),
        }

    return Recurrence(
        inputs, reference=reference, state="initial_state", regimes=_REGIMES, state_may_be_none=True
    )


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


FORMS = {"stepwise": stepwise(reference), "chunked": chunked, "compiled": compiled}
