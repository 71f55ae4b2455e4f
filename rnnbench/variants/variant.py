"""What a variant is."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Weights = dict[str, Tensor]
State = tuple[Tensor, ...]  # (h,) or (h, c), each of shape (batch, size)
Forward = Callable[[Any, Any], Any]  # (x, state) -> (output, state), as torch's layers
Step = Callable[[Tensor, State], State]
Unrolled = Callable[[Tensor, State], tuple[Tensor, State]]  # one direction over a dense block


@dataclass(frozen=True)
class Variant:
    """`build(case, weights)` runs once and is not timed. It raises NotImplementedError for a case
    that the variant can't compute.
    """

    build: Callable[..., Forward]
    # Holds while the variant is built and run, forward and backward.
    switches: Callable[[torch.device], AbstractContextManager[Any]] = lambda device: nullcontext()
    # The format that it computes in by design, where that is not the dtype of its tensors.
    precision: Callable[[torch.device, torch.dtype], torch.dtype] | None = None


def as_tuple(state: Any) -> State:
    return tuple(state) if isinstance(state, (tuple, list)) else (state,)


def as_torch(state: State) -> Any:
    """A state as torch's modules take it: `h`, or `(h, c)`."""
    return state if len(state) > 1 else state[0]
