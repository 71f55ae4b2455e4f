"""Tensors inside tuples, lists, mappings and dataclasses, each under a name such as `state.0`."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from rnnbench.frameworks.foreign import Foreign, as_tensor
from rnnbench.judge.subjects.inputs import Arguments

Function = Callable[..., Any]  # a user's
Change = Callable[[str, Tensor], object]


def children(value: object) -> dict[Any, object]:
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


def named_tensors(value: object, name: str = "") -> dict[str, Tensor]:
    if isinstance(value, Tensor):
        return {name: value}
    parts = (named_tensors(child, _joined(name, key)) for key, child in children(value).items())
    return {path: tensor for part in parts for path, tensor in part.items()}


def map_named(change: Change, value: Any, name: str = "") -> Any:
    """The same structure, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(name, value)
    items = {k: map_named(change, child, _joined(name, k)) for k, child in children(value).items()}
    return _holding(value, items)


def _holding(value: Any, items: dict[Any, object]) -> Any:
    if isinstance(value, Mapping):
        return items
    if not items:
        return [] if isinstance(value, list) else value
    if hasattr(value, "_fields"):
        return value._replace(**items)
    if isinstance(value, (tuple, list)):
        return type(value)(items.values())
    return dataclasses.replace(value, **items)


def with_tensors_for_arrays(value: Any) -> Any:
    """The same structure, with each array of numpy or JAX as a tensor."""
    if isinstance(value, PackedSequence):
        return value
    items = {key: with_tensors_for_arrays(child) for key, child in children(value).items()}
    return _holding(value, items) if items else as_tensor(value)


def is_opaque(value: object) -> bool:
    """Whether it is an object, such as a cache, whose tensors are its own business."""
    return hasattr(value, "__dict__") and not isinstance(value, Tensor) and not children(value)


def copy_of_cache(cache: object, change: Callable[[Tensor], Tensor]) -> object:
    """A deep copy, with each tensor changed, wherever in the object it lies."""
    return copy.deepcopy(cache, {id(tensor): change(tensor) for tensor in tensors_within(cache)})


def tensors_within(value: object, seen: set[int] | None = None) -> list[Tensor]:
    seen = set() if seen is None else seen
    if id(value) in seen or (callable(value) and not isinstance(value, nn.Module)):
        return []
    seen.add(id(value))
    if isinstance(value, Tensor):
        return [value]
    inside = children(value) or getattr(value, "__dict__", {})
    return [tensor for child in inside.values() for tensor in tensors_within(child, seen)]


def arguments_for(
    function: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> Arguments:
    known = [p.name for p in parameters_of(function) if p.kind < p.VAR_POSITIONAL]
    names = [*known, *(f"input{i}" for i in range(len(known), len(args)))]
    names = ["input"] if names == ["input0"] else names
    return Arguments({**dict(zip(names, args)), **kwargs}, len(args))


def mapped(arguments: Arguments, change: Change) -> Arguments:
    return replace(arguments, values=map_named(change, arguments.values))


def parameters_of(function: Function) -> list[inspect.Parameter]:
    """Empty for a builtin, a scripted module or an extension, which have no signature."""
    if isinstance(function, Foreign):
        return list(function.signature.parameters.values()) if function.signature else []
    try:
        called = function.forward if isinstance(function, nn.Module) else function
        return list(inspect.signature(called).parameters.values())
    except (TypeError, ValueError, AttributeError):
        return []


def name_of(impl: object) -> str:
    if isinstance(impl, partial):
        return name_of(impl.func)
    return impl if isinstance(impl, str) else getattr(impl, "__name__", type(impl).__name__)
