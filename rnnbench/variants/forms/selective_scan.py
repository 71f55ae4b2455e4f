"""The forms of `selective_scan`."""

import torch
from torch import Tensor

from rnnbench.recurrences.notation import column, row
from rnnbench.recurrences.selective_scan import reference
from rnnbench.variants.forms.compiling import in_compiled_blocks
from rnnbench.variants.forms.scan import scan
from rnnbench.variants.forms.widening import in_float32

CHUNK = 128


@in_float32
def stepwise(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    return reference(x, delta, A, B, C, D, initial_state)


@in_float32
def parallel_scan(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    y, state = _scanned(x, delta, B, C, A, initial_state)
    return y + D * x, state


@in_float32
def chunked(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """A parallel scan of one chunk at a time, whose states stay in the processor's cache."""
    state, outputs = initial_state, []
    for own in zip(*(sequence.split(CHUNK, 1) for sequence in (x, delta, B, C))):
        y, state = _scanned(own[0], own[1], own[2], own[3], A, state)
        outputs.append(y)
    assert state is not None
    return torch.cat(outputs, 1) + D * x, state


@in_float32
def compiled(
    x: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    sequences = {"x": x, "delta": delta, "B": B, "C": C}
    return in_compiled_blocks(reference, sequences, initial_state, A=A, D=D)


def _scanned(
    x: Tensor, delta: Tensor, B: Tensor, C: Tensor, A: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    h = scan(torch.exp(column(delta) * A), column(delta * x) * row(B), state)
    return (h * row(C)).sum(-1), h[:, -1].clone()
