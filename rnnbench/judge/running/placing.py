"""Moves a program's inputs to its device."""

from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice

import torch
from torch import Tensor

from rnnbench.judge.running.borrow import converted
from rnnbench.judge.running.isolation import isolated
from rnnbench.judge.running.nests import Inputs, is_inexact
from rnnbench.judge.running.program import How, Program

_MOST_TRIALS = 64


def moved(
    program: Program, inputs: Inputs, device: torch.device, dtype: torch.dtype | None
) -> Inputs:
    """A vector of integers may be labels, which must move, or lengths, which must not. Only a trial
    can tell.
    """
    doubtful = [
        name
        for name, tensor in inputs.tensors().items()
        if tensor.dim() < 2 and not is_inexact(tensor) and tensor.device.type != device.type
    ]

    def leaving(on_host: tuple[str, ...]) -> Inputs:
        def move(name: str, tensor: Tensor) -> Tensor:
            home = tensor.device if name in on_host else device
            if (home, dtype or tensor.dtype) == (tensor.device, tensor.dtype):
                return tensor
            return converted(tensor, home, dtype).requires_grad_(tensor.requires_grad)

        return inputs.mapped(move)

    choices = (own for size in range(len(doubtful) + 1) for own in combinations(doubtful, size))
    for on_host in islice(choices, _MOST_TRIALS if doubtful else 0):
        with suppress(Exception), isolated(device):
            program.run(trial := leaving(on_host), How(backward=False))
            return trial
    return leaving(())  # whatever is wrong shows when it is checked


def moving(reference: Program, inputs: Inputs) -> Program:
    """A reference that takes inputs which were made for another device or dtype."""

    def fitted(_: str, tensor: Tensor) -> Tensor:
        own = [p.dtype for p in reference.parameters.values() if p.is_floating_point()]
        cast = tensor.is_floating_point() and own and tensor.dtype not in own
        stays = tensor.device.type == "cpu" and tensor.dim() < 2 and not is_inexact(tensor)
        return tensor.to(tensor.device if stays else reference.device, own[0] if cast else None)

    if not reference.parameters:
        return replace(reference, device=next(iter(inputs.tensors().values())).device)
    return replace(reference, call=lambda given: reference.call(given.mapped(fitted)))
