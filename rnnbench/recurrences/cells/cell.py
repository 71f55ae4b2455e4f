"""What describes one of torch's four cells. This module loads without torch.

The exact equations are in NumPy, and share no code with torch. `r` rounds a result. `from_x` is
W_ih·x + b_ih and `from_h` is W_hh·h + b_hh.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

Array = np.ndarray
Saved = Any  # what one cell's forward step keeps for its backward step


class Arithmetic(Protocol):
    def __call__(self, value: Array) -> Array: ...
    def tanh(self, value: Array) -> Array: ...
    def sigmoid(self, value: Array) -> Array: ...


@dataclass(frozen=True)
class Cell:
    gates: str  # a letter for each, in torch's order
    # (r, from_x, from_h, h, c) -> the new h and c, and what the backward step needs.
    forward: Callable[[Arithmetic, Array, Array, Array, Array], Any]
    # (r, that, dh, dc) -> the gradients of from_x and from_h, the part of the old h's gradient that
    # bypasses W_hh, and the old c's gradient.
    backward: Callable[[Arithmetic, Any, Array, Array], Any]
    torch_layer: str  # its class in torch.nn
    torch_options: Mapping[str, str] = field(default_factory=dict)
    states: str = "h"
    may_project: bool = False
    has_kink: bool = False  # then `backward` takes the slope, which near 0 is the caller's choice
    # (weights, from_x, from_h, h): changes the two in place, to apply a reset gate before W_hh.
    reset_before: Callable[[Mapping[str, Array], Array, Array, Array], None] | None = None
