"""Finds out by trial what a model needs in order to run on its device."""

from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice

import torch
from torch import Tensor

from rnnbench.judge.model_run import Model, map_tensors
from rnnbench.judge.running.borrow import converted
from rnnbench.judge.running.isolation import isolated

_MOST_TRIALS = 64
WITHOUT_CUDNN = "Checked without cuDNN, whose RNNs have no backward pass in evaluation mode."


def with_inputs_moved(model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    """With its inputs on `device`, and the floating-point ones in `dtype`.

    A vector of integers may be labels, which must move, or lengths, which must not.
    """
    vectors: list[int] = []

    def leaving(on_host: tuple[int, ...]) -> Model:
        def move(tensor: Tensor) -> Tensor:
            if tensor.dim() < 2 and not tensor.is_floating_point():
                vectors.extend([id(tensor)] * (tensor.device.type != device.type))
            home = tensor.device if id(tensor) in on_host else device
            return converted(tensor, home, dtype).requires_grad_(tensor.requires_grad)

        return replace(model, inputs=map_tensors(move, model.inputs))

    all_moved, doubtful = leaving(()), list(dict.fromkeys(vectors))
    choices = (own for size in range(len(doubtful) + 1) for own in combinations(doubtful, size))
    for on_host in islice(choices, _MOST_TRIALS if doubtful else 0):
        trial = leaving(on_host)
        with suppress(Exception), isolated(device):
            trial.run(trial.point(), backward=False)
            return trial
    return all_moved  # whatever is wrong shows when it is checked


def with_backward(model: Model) -> Model:
    """Without cuDNN, if that would refuse the backward pass."""
    if all(part.training for part in model.module.modules()):
        return model
    try:
        with isolated(model.device):
            model.run(model.point())
    except Exception as error:  # any other will come again
        return replace(model, cudnn="can only be called in training mode" not in str(error))
    return model
