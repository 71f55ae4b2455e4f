"""Tensors inside tuples, lists, mappings and dataclasses, each under a name such as `state.0`."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

Change = Callable[[str, Tensor], Any]


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, PackedSequence):  # its batch_sizes must stay as they are, on the host
        return {name: getattr(value, name) for name in value._fields if name != "batch_sizes"}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (tuple, list)):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return {}


def _joined(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)


def named_tensors(value: Any, name: str = "") -> dict[str, Tensor]:
    if isinstance(value, Tensor):
        return {name: value}
    parts = (named_tensors(child, _joined(name, key)) for key, child in _children(value).items())
    return {own: tensor for part in parts for own, tensor in part.items()}


def map_named(change: Change, value: Any, name: str = "") -> Any:
    """The same structure, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(name, value)
    items = {k: map_named(change, child, _joined(name, k)) for k, child in _children(value).items()}
    if isinstance(value, Mapping):
        return items
    if not items:
        return [] if isinstance(value, list) else value
    if hasattr(value, "_fields"):
        return value._replace(**items)
    if isinstance(value, (tuple, list)):
        return type(value)(items.values())
    return dataclasses.replace(value, **items)


def is_opaque(value: Any) -> bool:
    """Whether it is an object, such as a cache, whose tensors are its own business."""
    return hasattr(value, "__dict__") and not isinstance(value, Tensor) and not _children(value)


def copy_of_cache(cache: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A deep copy, with each tensor changed, wherever in the object it lies."""
    return copy.deepcopy(cache, {id(tensor): change(tensor) for tensor in tensors_within(cache)})


def tensors_within(value: Any, seen: set[int] | None = None) -> list[Tensor]:
    seen = set() if seen is None else seen
    if id(value) in seen or (callable(value) and not isinstance(value, nn.Module)):
        return []
    seen.add(id(value))
    if isinstance(value, Tensor):
        return [value]
    inside = _children(value) or getattr(value, "__dict__", {})
    return [tensor for child in inside.values() for tensor in tensors_within(child, seen)]


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


@dataclass(frozen=True)
class Inputs:
    """A call's arguments, each under the name that the code itself gives it."""

    values: Mapping[str, Any]
    positional: int = 0  # the first so many are passed by position
    state: str | None = None  # the argument that carries the state
    lengths: tuple[int, ...] = ()  # of the rows, where they are padded

    @classmethod
    def of(cls, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "Inputs":
        known = [p.name for p in parameters_of(function) if p.kind < p.VAR_POSITIONAL]
        names = [*known, *(f"input{i}" for i in range(len(known), len(args)))]
        names = ["input"] if names == ["input0"] else names
        return cls({**dict(zip(names, args)), **kwargs}, len(args))

    def tensors(self) -> dict[str, Tensor]:
        return named_tensors(self.values)

    def mapped(self, change: Change) -> "Inputs":
        return replace(self, values=map_named(change, self.values))

    def given(self, name: str, value: Any) -> "Inputs":
        return replace(self, values={**self.values, name: value})

    def is_state(self, name: str) -> bool:
        return self.state is not None and name.partition(".")[0] == self.state

    def passed_to(self, function: Callable[..., Any]) -> Any:
        items = list(self.values.items())
        args, kwargs = items[: self.positional], items[self.positional :]
        return function(*(value for _, value in args), **dict(kwargs))


def parameters_of(function: Any) -> list[inspect.Parameter]:
    """Empty for a builtin, a scripted module or an extension, which have no signature."""
    try:
        own = function.forward if isinstance(function, nn.Module) else function
        return list(inspect.signature(own).parameters.values())
    except (TypeError, ValueError, AttributeError):
        return []
