"""A model with its inputs, and what running it shows of them."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import torch
from torch import Tensor, nn

from rnnbench.errors import UsageError, one_line
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.subjects.protocol import Seen
from rnnbench.judge.subjects.torch.code import Loss
from rnnbench.judge.subjects.torch.isolation import isolated, random_mark, replay
from rnnbench.judge.subjects.torch.nests import (
    children,
    copy_of_cache,
    is_opaque,
    map_named,
    named_tensors,
    tensors_within,
)
from rnnbench.judge.subjects.torch.operators import IndexesOnHost
from rnnbench.judge.subjects.torch.tensors import converted

Given = tuple[Any, ...]  # a call's arguments, as the user's model takes them
_MOST_TRIES = 32


@dataclass(frozen=True)
class Habits:
    """What a call does beside returning its outputs."""

    spoils_inputs: bool  # it changes them, or they hold a cache
    keeps_state: bool  # an equal call then gives other outputs
    is_random: bool


@dataclass(frozen=True)
class Example:
    model: nn.Module
    inputs: Given
    loss: Loss | None = None

    @classmethod
    def made_by(cls, function: Callable[[], Any]) -> "Example":
        made = function()
        if isinstance(made, (tuple, list)) and made:
            made = {"model": made[0], "inputs": made[1:]}
        is_whole = isinstance(made, dict) and {"model", "inputs"} <= made.keys()
        if not is_whole or not isinstance(made["model"], nn.Module):
            raise UsageError(
                "a model's function returns (model, *inputs), or a dict with those keys, and the "
                "model is an nn.Module"
            )
        inputs = made["inputs"] if type(made["inputs"]) in (tuple, list) else [made["inputs"]]
        return cls(made["model"], tuple(inputs), made.get("loss"))

    @property
    def _floats(self) -> list[Tensor]:
        every = (*self.model.parameters(), *tensors_of(self.inputs), *self.model.buffers())
        if floats := [tensor for tensor in every if tensor.is_floating_point()]:
            return floats
        raise UsageError("the model has no floating-point parameter or input")

    @property
    def dtype(self) -> torch.dtype:
        return self._floats[0].dtype

    @property
    def device(self) -> torch.device:
        return self._floats[0].device

    def copy(self) -> nn.Module:
        """Of the model. What weight normalisation keeps has a graph, which can't be copied."""
        kept = (tensor for tensor in tensors_within(self.model) if not tensor.is_leaf)
        model = copy.deepcopy(self.model, {id(tensor): tensor.detach().clone() for tensor in kept})
        for part in model.modules():
            if isinstance(part, nn.RNNBase):  # or cuDNN would gather its weights in every call
                part.flatten_parameters()
        return model

    def returned(self, inputs: Given, model: nn.Module | None = None) -> Any:
        """It changes neither the model nor the inputs."""
        with torch.no_grad():
            ours = self.copy() if model is None and self.habits.keeps_state else self.model
            return (ours if model is None else model)(*fresh(inputs))

    def refusal(self, inputs: Given) -> str:
        """Why the model doesn't take these, or ""."""
        try:
            with nullcontext() if self.device.type == "cpu" else IndexesOnHost(Seen()):
                outputs = tensors_of(self.returned(inputs))
        except Exception as error:
            return f"the model itself raises {one_line(error)}"
        return (
            "the model itself gives NaN" if any(output.isnan().any() for output in outputs) else ""
        )

    def takes(self, inputs: Given) -> bool:
        return not self.refusal(inputs)

    @cached_property
    def habits(self) -> Habits:
        model, given, outputs = self.copy(), fresh(self.inputs), []
        with isolated(self.device), torch.no_grad():
            for seed, inputs in ((0, given), (0, fresh(self.inputs)), (1, fresh(self.inputs))):
                replay(self.device, seed)
                untouched = random_mark(self.device)
                replay(self.device, seed)
                try:
                    outputs.append([output.clone() for output in tensors_of(model(*inputs))])
                except Exception as error:
                    why = f"the model raises on its own inputs: {one_line(error)}"
                    raise UsageError(why) from error
                if outputs[1:] and random_mark(self.device) == untouched:
                    break
        is_changed = not are_close(tensors_of(given), tensors_of(self.inputs))
        keeps_state = not are_close(*outputs[:2])
        is_random = bool(outputs[2:]) and not keeps_state and not are_close(*outputs[1:])
        return Habits(is_changed or any(map(_is_cache, given)), keeps_state, is_random)

    def with_zero_state(self) -> "Example":
        """Zeros in place of a state of None, where that changes nothing. An export needs them."""
        absent = [place for place, value in enumerate(self.inputs) if value is None]
        if not absent:
            return self
        returned = self.returned(self.inputs)
        parts = [part for part in children(returned).values() if tensors_of(part)][::-1]
        tries = (
            dict(zip(places, chosen[::-1]))
            for count in range(len(absent), 0, -1)
            for places in combinations(absent, count)
            for chosen in combinations(parts, count)
        )
        for states in islice(tries, _MOST_TRIES):
            zeros = map_named(lambda _, tensor: torch.zeros_like(tensor), states)
            inputs = tuple(zeros.get(place, value) for place, value in enumerate(self.inputs))
            if self.takes(inputs) and are_close(
                *map(tensors_of, (returned, self.returned(inputs)))
            ):
                return replace(self, inputs=inputs)
        return self


def tensors_of(value: object) -> list[Tensor]:
    return list(named_tensors(value).values())


def with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """The same nest, with these in the order of `tensors_of`."""
    left = iter(tensors)
    return map_named(lambda *_: next(left), value)


def _is_cache(value: object) -> bool:
    return is_opaque(value) and not callable(value) and bool(tensors_within(value) or vars(value))


def fresh(inputs: Given, dtype: torch.dtype | None = None) -> Given:
    """Copies, through which gradients pass. Whole numbers keep their dtype."""

    def copied(_: str, tensor: Tensor) -> Tensor:
        return (
            tensor.to(dtype, copy=True) if dtype and tensor.is_floating_point() else tensor.clone()
        )

    return tuple(
        copy_of_cache(value, lambda tensor: converted(tensor, None, dtype))
        if _is_cache(value)
        else map_named(copied, value)
        for value in inputs
    )


def are_close(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    """But for the last digits, which a GPU's sums change from call to call."""

    def is_close(a: Tensor, b: Tensor) -> bool:
        if a.shape != b.shape or not (is_inexact(a) and a.numel()):
            return torch.equal(a, b)
        room = 8 * torch.finfo(a.dtype).eps * float(a.detach().nan_to_num(0, 0, 0).abs().max())
        return torch.allclose(a, b, 0, room, equal_nan=True)

    return len(ours) == len(theirs) and all(map(is_close, ours, theirs))
