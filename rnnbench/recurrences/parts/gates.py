"""Log-gates as a trained model has them, and in the regimes where fast forms break."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rnnbench.recurrences.recurrence import Regime

NEAR_ONE, STRONG_DECAY, HARD_RESET = "gates near 1", "strong decay", "hard reset"
RESET = -1e30
HEADS = 2


def ordinary(*shape: int) -> Tensor:
    """About 0.95 a step."""
    return logsigmoid(torch.randn(shape)) / 16


def strong_decay(like: Tensor) -> Tensor:
    """To be added to a log-gate. Over 16 steps it sums to about -80, and float32 ends at exp(89).

    Half of it is 0, or the state and the gates' gradients would vanish and hide any fault.
    """
    return -20 * torch.rand_like(like) * (torch.rand_like(like) < 0.5)


def reset_steps(like: Tensor) -> Tensor:
    """True at one step in 12, and halfway through the first row. `like` is [batch, time, …]."""
    resets = torch.rand(*like.shape[:2], *[1] * (like.dim() - 2), device=like.device) < 1 / 12
    resets[0, (like.shape[1] - 1) // 2] = True
    return resets


def changing(name: str, change: Callable[[Tensor], Tensor]) -> Regime:
    return lambda inputs: {**inputs, name: change(inputs[name])}


LOG_GATE_REGIMES = {
    NEAR_ONE: changing("g", lambda g: g / 1000),
    STRONG_DECAY: changing("g", lambda g: g + strong_decay(g)),
    HARD_RESET: changing("g", lambda g: g.masked_fill(reset_steps(g), RESET)),
}
