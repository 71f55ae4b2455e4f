"""`from_jax`."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from torch import Tensor, nn

from rnnbench.errors import UsageError
from rnnbench.frameworks.foreign import Foreign, Watch, as_tensor, imported, is_inexact, to_numpy
from rnnbench.frameworks.keras import STATEFUL, is_keras, require_built

_KEPT = 200  # compiled programs, each for its own shapes


def from_jax(function: Callable[..., Any], params: object = None) -> Foreign:
    """A JAX function as a torch module, called as `function(params, *inputs, **keywords)`.

    Where `params` is None, it gets none, and a module of nnx or Keras brings its own. Their
    floating-point leaves are the parameters, named by their paths. Inputs and outputs may nest.
    """
    jax = imported("jax", "jax")
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"from_jax takes a function, such as model.apply; got {function!r}")
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    signature = _signature(function, params is not None)
    if params is None:
        function, params = _with_own_weights(function, jax.tree.leaves(function))
    paths, structure = jax.tree.flatten_with_path(params)
    leaves = [as_tensor(leaf) for _, leaf in paths]
    held = [None if _is_weight(tensor) else leaf for tensor, (_, leaf) in zip(leaves, paths)]
    code = _Code(function, name, None if params is None else structure, held)
    module = Foreign(name, signature, code.called)
    for tensor, (path, _) in zip(leaves, paths):
        if isinstance(tensor, Tensor) and _is_weight(tensor):
            key = jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
            module._parameters[key or "params"] = nn.Parameter(tensor.detach().clone())
    return module


def _with_own_weights(
    function: Callable[..., Any], leaves: Sequence[object]
) -> tuple[Callable[..., Any], object]:
    """A module that holds its weights, as in nnx or Keras, as a function and its params."""
    if any(_is_weight(as_tensor(leaf)) for leaf in leaves):
        return lambda module, *inputs, **keywords: module(*inputs, **keywords), function
    if not is_keras(layer := cast(Any, function)):
        return function, None
    require_built(layer)
    if any(getattr(part, "stateful", False) for part in layer._flatten_layers()):
        raise UsageError(f"{layer.name} can't be checked. {STATEFUL}")
    fixed = [variable.value for variable in layer.non_trainable_variables]
    paths = [variable.path for variable in layer.trainable_variables]

    def call(weights: Mapping[str, object], *inputs: object, **keywords: object) -> object:
        return layer.stateless_call([weights[path] for path in paths], fixed, *inputs, **keywords)[
            0
        ]

    return call, dict(zip(paths, layer.trainable_variables))


def _is_weight(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and is_inexact(leaf)


def _signature(function: Callable[..., Any], with_params: bool) -> inspect.Signature | None:
    with suppress(TypeError, ValueError):
        return inspect.signature(partial(function, None) if with_params else function)
    return None


@dataclass(frozen=True, eq=False)
class _Code:
    function: Callable[..., Any]
    name: str
    structure: Any  # of its params, if it has any
    held: Sequence[object]  # their leaves, with None for each weight

    def called(
        self, watch: Watch, weights: list[Tensor], inputs: object, keywords: Mapping[str, object]
    ) -> object:
        """Whole numbers are traced where they can be. Code may need them as they are, to slice."""
        import jax

        from rnnbench.frameworks import jax_calls

        given, nest = jax.tree.flatten(jax.tree.map(as_tensor, (inputs, keywords)))
        as_numbers = [_as_numbers(leaf) for leaf in given]
        for leaves, is_traceable in ((given, True), (as_numbers, True), (given, False)):
            tensors = [*weights, *(leaf for leaf in leaves if isinstance(leaf, Tensor))]
            key = self, nest, is_traceable, tuple(map(_kind, [*weights, *leaves]))
            call = watch.compiled.pop(key, None) or _Call(self, nest, leaves, is_traceable)
            watch.compiled[key] = call
            if len(watch.compiled) > _KEPT:
                del watch.compiled[next(iter(watch.compiled))]
            if not is_traceable or call.program.traces(watch, tensors):
                break
        results = jax_calls.applied(call.program, watch, *tensors)
        watch.calls.append(partial(jax_calls.native_step, call.program, tensors))
        return jax.tree.unflatten(call.returned, results)


class _Call:
    """The function for arguments of one structure, with all of them fixed that are no tensors."""

    def __init__(self, code: _Code, nest: Any, leaves: Sequence[object], is_traceable: bool):
        from rnnbench.frameworks.jax_programs import Program

        self._code, self._nest = code, nest
        self._fixed = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self.program = Program(self._flat, code.name, is_traceable)
        self.returned: Any = None  # the structure of the results, once it has run

    def _flat(self, *arrays: Any) -> list[Any]:
        import jax

        code, left = self._code, iter(arrays)
        weights, leaves = (
            [next(left) if leaf is None else leaf for leaf in fixed]
            for fixed in (code.held, self._fixed)
        )
        inputs, keywords = jax.tree.unflatten(self._nest, leaves)
        params = [] if code.structure is None else [jax.tree.unflatten(code.structure, weights)]
        returned = _in_own_order(code.function(*params, *inputs, **keywords))
        results, self.returned = jax.tree.flatten(returned)
        return list(map(jax.numpy.asarray, results))


def _in_own_order(value: object) -> object:
    """JAX sorts the keys of a plain dict, and outputs may pair up by their order."""
    import jax

    def kept(node: object) -> object:
        if type(node) is not dict:
            return node
        return OrderedDict((key, _in_own_order(inner)) for key, inner in node.items())

    return jax.tree.map(kept, value, is_leaf=lambda node: type(node) is dict)


def _as_numbers(leaf: object) -> object:
    return to_numpy(leaf).copy() if isinstance(leaf, Tensor) and not _is_weight(leaf) else leaf


def _kind(leaf: object) -> object:
    """All of it that a program depends on."""
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    is_numpy = hasattr(leaf, "__array_interface__")
    return type(leaf), repr(leaf.tolist() if is_numpy else leaf)  # type: ignore[attr-defined]
