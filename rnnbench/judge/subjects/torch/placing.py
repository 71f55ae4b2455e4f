"""Moves a call's tensors to the device on which the code runs."""

from contextlib import suppress
from itertools import combinations, islice

import torch
from torch import Tensor

from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.inputs import Arguments
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.subjects.torch.code import FunctionCode
from rnnbench.judge.subjects.torch.isolation import isolated
from rnnbench.judge.subjects.torch.nests import mapped, named_tensors
from rnnbench.judge.subjects.torch.subject import TorchSubject
from rnnbench.judge.subjects.torch.tensors import converted, inputs_of

_MOST_TRIALS = 64


def moved(
    code: FunctionCode, arguments: Arguments, device: torch.device, dtype: torch.dtype | None
) -> Arguments:
    """A vector of integers may be labels, which must move, or lengths, which must not. Only a trial
    can tell.
    """
    doubtful = [
        name
        for name, tensor in named_tensors(arguments.values).items()
        if tensor.dim() < 2 and not is_inexact(tensor) and tensor.device.type != device.type
    ]

    def leaving(on_host: tuple[str, ...]) -> Arguments:
        def move(name: str, tensor: Tensor) -> Tensor:
            home = tensor.device if name in on_host else device
            if (home, dtype or tensor.dtype) == (tensor.device, tensor.dtype):
                return tensor
            return converted(tensor, home, dtype).requires_grad_(tensor.requires_grad)

        return mapped(arguments, move)

    choices = (
        chosen for size in range(len(doubtful) + 1) for chosen in combinations(doubtful, size)
    )
    for on_host in islice(choices, _MOST_TRIALS if doubtful else 0):
        with suppress(Exception), isolated(device):
            try_call(TorchSubject(code, device, dtype), trial := leaving(on_host))
            return trial
    return leaving(())  # whatever is wrong shows when it is checked


def try_call(subject: TorchSubject, arguments: Arguments) -> None:
    inputs = inputs_of(arguments, {}, subject.dtype)
    with subject.opened(inputs, How(backward=False)) as session:
        session.forward(inputs)
