"""h = a·h + b at all steps, in about 2·log₂(T) rounds. It only multiplies, so any gate will do."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def scan(a: Tensor, b: Tensor, initial: Tensor | None) -> Tensor:
    """Along the second axis. `a` may have 1 for any later axis of `b`."""
    states: Tensor = _Scan.apply(a, b, initial)
    return states


def states_before(a: Tensor, b: Tensor, initial: Tensor) -> tuple[Tensor, Tensor]:
    """The state that each step starts from, and the final one."""
    earlier, last = scan(a, b, initial).split([b.shape[1] - 1, 1], 1)
    return torch.cat([initial[:, None], earlier], 1), last[:, 0].clone()


class _Scan(torch.autograd.Function):
    """Autograd would copy and keep every round. The backward pass is itself a scan."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, initial: Tensor | None) -> Tensor:
        h = b.clone(memory_format=torch.contiguous_format)
        if initial is not None:
            h[:, 0].addcmul_(a[:, 0], initial)
        _forwards(a, h)
        ctx.save_for_backward(a, h, initial)
        return h

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        a, h, initial = ctx.saved_tensors
        grad_b = cotangent.clone(memory_format=torch.contiguous_format)
        _backwards(a, grad_b)
        grad_a = torch.empty_like(h)
        torch.mul(grad_b[:, 1:], h[:, :-1], out=grad_a[:, 1:])
        grad_a[:, 0] = 0 if initial is None else grad_b[:, 0] * initial
        grad_initial = None if initial is None else a[:, 0] * grad_b[:, 0]
        return grad_a.sum_to_size(a.shape), grad_b, grad_initial


def _forwards(a: Tensor, h: Tensor) -> None:
    """In place: joins the steps in pairs, scans the pairs, and fills in the steps between."""
    if h.shape[1] > 1:
        h[:, 1::2].addcmul_(a[:, 1::2], h[:, :-1:2])
        _forwards(a[:, 1::2] * a[:, :-1:2], h[:, 1::2])
        h[:, 2::2].addcmul_(a[:, 2::2], h[:, 1:-1:2])


def _backwards(a: Tensor, grad: Tensor) -> None:
    """The transpose of `_forwards`."""
    if grad.shape[1] > 1:
        grad[:, 1:-1:2].addcmul_(a[:, 2::2], grad[:, 2::2])
        _backwards(a[:, 1::2] * a[:, :-1:2], grad[:, 1::2])
        grad[:, :-1:2].addcmul_(a[:, 1::2], grad[:, 1::2])
