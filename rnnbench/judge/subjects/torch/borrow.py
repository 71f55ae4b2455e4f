"""Runs the caller's module with other numbers in it, and then puts everything back.

A deep copy would lose the hooks on parameters and the closures over them, and some modules can't
be copied at all. So each parameter stays the same object, and only its data is exchanged.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from rnnbench.frameworks.keras import kept_states
from rnnbench.judge.subjects.torch.tensors import converted

Buffers = dict[tuple[nn.Module, str, str], Tensor | None]  # by part, its path, and their name


@contextmanager
def borrowed(
    module: nn.Module,
    device: torch.device | None,
    dtype: torch.dtype | None,
    values: Mapping[str, Tensor] | None = None,
) -> Iterator[None]:
    """Inside, `module` holds copies of its tensors, or of `values` by parameter name, and no
    gradients. A `device` or `dtype` of None leaves each tensor's own.
    """
    parts = list(module.modules())
    attributes = [(part, part.training, dict(vars(part))) for part in parts]
    sources = {id(p): p for p in [*module.parameters(), *module.buffers(), *kept_states(module)]}
    saved = [(t, t.data, t.grad, t.requires_grad) for t in sources.values() if t.is_leaf]
    given = {id(p): values[n] for n, p in module.named_parameters() if values and n in values}

    def lent(value: object) -> object:
        if isinstance(value, Tensor) and id(value) not in sources:
            return converted(value, device, dtype or value.dtype)
        return value

    try:
        for part in parts:
            # Containers too, so that what a call rebinds or appends lands in a copy.
            for name, value in vars(part).items():
                if isinstance(value, Tensor):
                    vars(part)[name] = lent(value)
                elif type(value) in (tuple, list):  # such as a carried (h, c)
                    vars(part)[name] = type(value)(map(lent, value))
                elif isinstance(value, (list, dict, set)) and (value or "hook" not in name):
                    vars(part)[name] = copy.copy(value)
        for tensor, data, _, _ in saved:
            tensor.grad = None
            tensor.data = converted(given.get(id(tensor), data), device, dtype or data.dtype)
        for part in parts:
            if isinstance(part, nn.RNNBase):
                part.flatten_parameters()
        yield
    finally:
        for tensor, data, grad, requires_grad in saved:
            tensor.grad = None
            if not tensor.is_leaf:  # a buffer that was updated in place, with history
                tensor.detach_()
            tensor.data = data
            tensor.grad = grad
            tensor.requires_grad_(requires_grad)
        for part, training, before in attributes:
            vars(part).clear()
            vars(part).update(before)
            part.training = training  # a scripted module keeps it outside its __dict__


def buffer_copies(modules: Iterable[nn.Module]) -> Buffers:
    return {
        (part, path, name): None if buffer is None else buffer.detach().clone()
        for module in modules
        for path, part in module.named_modules()
        for name, buffer in part._buffers.items()
    }


def updated_since(before: Buffers) -> tuple[frozenset[str], bool]:
    """The parts in which a registered buffer has changed, and whether any is more than a count."""

    def same(now: Tensor | None, then: Tensor | None) -> bool:
        return now is then if now is None or then is None else torch.equal(now, then)

    changed = [
        (path, getattr(part, name))
        for (part, path, name), then in before.items()
        if not same(getattr(part, name), then)
    ]
    inexact = any(now is None or now.is_floating_point() or now.is_complex() for _, now in changed)
    return frozenset(path for path, _ in changed), inexact


def restore(before: Buffers) -> None:
    for (part, _, name), value in before.items():
        setattr(part, name, value)
