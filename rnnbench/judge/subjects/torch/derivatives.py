"""Second derivatives, forward mode and vmap, each as another function of the same inputs."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rnnbench import versions
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.inputs import Inputs, drawn_cotangents
from rnnbench.judge.subjects.torch.tensors import to_tensor

Tensors = Mapping[str, Tensor]
Call = Callable[[Tensors], dict[str, Tensor]]


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _shapes(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: tuple(_real(tensor).shape) for name, tensor in tensors.items()}


def first_gradients(outputs: Tensors, leaves: Tensors, inputs: Inputs) -> dict[str, Tensor]:
    """With their graph. The loss is not linear, so that the cotangents have a graph too."""
    terms = []
    for name, array in inputs.counted(inputs.cotangents(_shapes(outputs))).items():
        if array is not None and (output := _real(outputs[name])).requires_grad:
            weight = to_tensor(array, output.dtype, output.device)
            output = output.masked_fill(weight == 0, 0)
            terms.append((weight * (output + output * output / 2)).sum())
    learning = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    found = torch.autograd.grad(
        terms, list(learning.values()), create_graph=True, allow_unused=True
    )
    return {
        f"first gradient of {name}": torch.zeros_like(leaf) if gradient is None else gradient
        for (name, leaf), gradient in zip(learning.items(), found)
    }


def tangents(
    call: Call, arguments: Tensors, weights: Tensors
) -> tuple[tuple[str, ...], dict[str, Tensor]]:
    """The tensors that were given a tangent, and the tangents of the outputs."""
    moving = {name: t for name, t in {**weights, **arguments}.items() if t.requires_grad}
    with forward_ad.dual_level():
        for name, array in drawn_cotangents(_shapes(moving)).items():
            tensor = moving[name]
            tangent = to_tensor(array, tensor.dtype, tensor.device)
            with torch.no_grad():  # in place, since a module holds on to its weights
                tensor.copy_(forward_ad.make_dual(tensor.detach().clone(), tangent))
        duals = {name: forward_ad.unpack_dual(t) for name, t in call(arguments).items()}
    return tuple(moving), {
        name: torch.zeros_like(value) if tangent is None else tangent
        for name, (value, tangent) in duals.items()
    }


def among_others(call: Call, arguments: Tensors, axis: int) -> dict[str, Tensor]:
    """The outputs of this call, where it is the second of three that vmap runs together."""

    def three(tensor: Tensor) -> Tensor:
        other = tensor.detach()
        if is_inexact(tensor) and not _real(other).eq(_real(other).round()).all():
            return torch.stack([0.75 * other, tensor, 0.5 * other], axis)
        return torch.stack([other, tensor, other], axis)

    inexact = {name: tensor for name, tensor in arguments.items() if is_inexact(tensor)}
    batched = {name: three(tensor) for name, tensor in (inexact or arguments).items()}
    vmap = versions.require("torch.func", "vmap")
    outputs = vmap(lambda moved: call({**arguments, **moved}), axis, randomness="same")(batched)
    return {name: tensor[1] for name, tensor in outputs.items()}
