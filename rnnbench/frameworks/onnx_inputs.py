"""How a call's arguments go to an ONNX model's inputs, and how its outputs come back."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from rnnbench.errors import UsageError
from rnnbench.frameworks.foreign import as_tensor, to_numpy

Feed = dict[str, np.ndarray]

_DTYPES = {"float": "float32", "double": "float64"}  # the others have numpy's names
_OPEN_AXES = "Export it with dynamic_axes for the length and the batch"


class Inputs:
    def __init__(self, name: str, session: Any) -> None:
        self.name, self._inputs = (
            name,
            {argument.name: argument for argument in session.get_inputs()},
        )

    @property
    def signature(self) -> inspect.Signature | None:
        """Any keyword is taken, since a state may be one for several inputs."""
        try:
            named = [
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
                for name in self._inputs
            ]
            return inspect.Signature(
                [*named, inspect.Parameter("_", inspect.Parameter.VAR_KEYWORD)]
            )
        except ValueError:  # a name such as "input.1"
            return None

    def by_name(
        self, inputs: Sequence[object], keywords: Mapping[str, object]
    ) -> dict[str, Tensor]:
        """A state of None is zeros. A nest under another name takes the inputs that are left."""
        named, in_order = dict(keywords), []
        for argument in inputs:
            if isinstance(argument, Mapping) and argument.keys() & self._inputs.keys():
                named |= argument
            elif isinstance(argument, Mapping) and "weight_ih_l0" in argument:
                raise UsageError(
                    f"{self.name} holds its own weights, and can't take a case's; give the torch "
                    "model as the reference of compare_models, or of a Recurrence"
                )
            else:
                in_order += _tensors(argument)
        found, unknown = {}, []
        for name, argument in named.items():
            if name in self._inputs and len(leaves := _tensors(argument)) == 1:
                found[name] = leaves[0]
            elif isinstance(argument, (tuple, list)):
                in_order += _tensors(argument)
            else:
                unknown += [name] if _tensors(argument) else []
        free = [name for name in self._inputs if name not in found]
        found |= dict(zip(free, in_order))
        if any(value is None for value in (*inputs, *keywords.values())) and not unknown:
            found |= {name: self._zeros(name, found) for name in free[len(in_order) :]}
        if unknown or len(in_order) > len(free) or found.keys() != self._inputs.keys():
            came = [f"{len(in_order)} by position"] if in_order else []
            came += [name for name, value in named.items() if isinstance(as_tensor(value), Tensor)]
            raise UsageError(
                f"{self.name} takes {', '.join(self._inputs)}, and got {', '.join(came) or 'none'}"
                ". Give these in their order, or export it with the keywords as its input_names"
            )
        return found

    def _zeros(self, name: str, others: Mapping[str, Tensor]) -> Tensor:
        sizes = {
            label: size
            for other, tensor in others.items()
            for label, size in zip(self._inputs[other].shape, tensor.shape)
        }
        shape = [
            axis if isinstance(axis, int) else axis and sizes.get(axis)
            for axis in self._inputs[name].shape
        ]
        if None in shape:
            raise NotImplementedError(
                f"{self.name} needs {name}, whose size its other inputs don't tell; give the batch "
                'axis one name in all of them, or skip=["no initial state"]'
            )
        return torch.zeros([int(size or 0) for size in shape])

    def feed(self, tensors: Mapping[str, Tensor]) -> Feed:
        for name, tensor in tensors.items():
            wanted = self._inputs[name].shape
            fixed = [isinstance(a, int) and a != b for a, b in zip(wanted, tensor.shape)]
            if wanted and (any(fixed) or len(wanted) != tensor.dim()):
                fix = (
                    _OPEN_AXES if len(wanted) == tensor.dim() else "Give its inputs in their order"
                )
                raise UsageError(
                    f"{self.name} has the fixed shape {wanted} for {name}, and got "
                    f"{list(tensor.shape)}. {fix}, or use compare_models with inputs of its shapes"
                )
        return {
            n: to_numpy(t).astype(dtype_of(self._inputs[n]), order="C") for n, t in tensors.items()
        }


def dtype_of(argument: Any) -> str:
    name = argument.type.removeprefix("tensor(").removesuffix(")")
    return _DTYPES.get(name, name)


def _tensors(value: object) -> list[Tensor]:
    return [leaf for leaf in map(as_tensor, tree_flatten(value)[0]) if isinstance(leaf, Tensor)]


def nested(outputs: list[Tensor], given: Sequence[object], feed: Feed) -> object:
    """A state such as (h, c) goes out as it came in, or as the zeros that stood for None."""
    nests = (len(value) for value in given[::-1] if isinstance(value, (tuple, list)))
    if 1 < (count := next(nests, len(feed) - len(_tensors(given)))) < len(outputs):
        return *outputs[:-count], tuple(outputs[-count:])
    return tuple(outputs) if outputs[1:] else outputs[0]
