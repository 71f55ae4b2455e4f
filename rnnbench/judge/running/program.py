"""Any function or module, run in any dtype with a cotangent on every output."""

import functools
import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import Format, format_of, narrowest
from rnnbench.cases.gradient import Gradient
from rnnbench.errors import UsageError
from rnnbench.judge.discrepancy import Results
from rnnbench.judge.running.borrow import borrowed, converted
from rnnbench.judge.running.devices import nodes
from rnnbench.judge.running.isolation import replay
from rnnbench.judge.running.modes import SameNoise, Widened
from rnnbench.judge.running.nests import Inputs, copy_of_cache, is_inexact, is_opaque, named_tensors
from rnnbench.judge.running.session import Pass, Run, Session, to_array, to_arrays
from rnnbench.judge.running.triton_interpreter import Launches, watching
from rnnbench.variants.switches import without_cudnn
from rnnbench.variants.versions import uncompiled

Loss = Callable[[Any], Tensor]
Outputs = dict[str, Tensor]
LOSS = "loss"


class Returned(dict[str, Tensor]):
    """Outputs, with the final state as the code itself returned it."""

    def __init__(self, outputs: Outputs, state: Any, state_names: tuple[str, ...]) -> None:
        super().__init__(outputs)
        self.state, self.state_names = state, state_names


class BadLossError(UsageError):
    """There is no scalar to differentiate. That is a bad argument, not a verdict."""


@dataclass(frozen=True)
class How:
    """One way to run a program."""

    dtype: torch.dtype | None = None  # of all its tensors; by default each keeps its own
    mode: Widened | None = None
    backward: bool = True
    inference: bool = False  # under no_grad, for code that has no gradients
    only: frozenset[str] | None = None  # the outputs that get a cotangent; by default all
    cotangent_scale: float = 1.0
    values: Arrays = field(default_factory=dict)  # in place of some inputs and parameters
    as_given: bool = False  # only the inputs that require a gradient get one


@dataclass(frozen=True)
class Program:
    call: Callable[[Inputs], Outputs]
    module: nn.Module  # holds its parameters
    name: str
    device: torch.device
    dtype: torch.dtype | None = None  # to which the caller wants it cast
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names for its parameters
    lent: Mapping[str, Tensor] = field(default_factory=dict)  # other values for some of them
    evaluating: bool = False  # whatever mode the module is in
    resting: frozenset[str] = frozenset()  # the parts that are evaluating, by name
    same_noise: bool = False  # draw equal noise in every dtype
    cudnn: bool = True
    always_wide: bool = False  # in float64 whatever it asks for
    modes: tuple[Any, ...] = ()  # under which it runs, forward and backward
    launches: Launches = field(default_factory=Launches)  # so far, by it or by any made of it

    @functools.cached_property
    def parameters(self) -> dict[str, Tensor]:
        own = self.module.named_parameters()
        return {self.aliases.get(name, name): p for name, p in own if is_inexact(p)}

    def leaves(self, inputs: Inputs) -> dict[str, Tensor]:
        given = {self.leaf_name(n): t for n, t in inputs.tensors().items() if is_inexact(t)}
        return self.parameters | given

    def leaf_name(self, input_name: str) -> str:
        return f"argument.{input_name}" if input_name in self.parameters else input_name

    def point(self, inputs: Inputs) -> Arrays:
        """The numbers of its inputs and parameters."""
        cast = {n: self._value(n, t, How()) for n, t in self.leaves(inputs).items()}
        return {name: np.asarray(to_array(tensor)) for name, tensor in cast.items()}

    def precision(self, inputs: Inputs) -> Format:
        """The narrowest among its inputs and parameters."""
        kinds = [self.dtype] if self.dtype else [t.real.dtype for t in self.leaves(inputs).values()]
        return narrowest(*map(format_of, kinds or [torch.float32]))

    def then(self, change: Callable[[Outputs], Outputs]) -> "Program":
        return replace(self, call=lambda inputs: change(self.call(inputs)))

    def run(self, inputs: Inputs, how: How) -> Run:
        with self.session(inputs, how) as session:
            return session.run(how.backward)

    @contextmanager
    def session(self, inputs: Inputs, how: How) -> Iterator[Session]:
        if self.always_wide:
            how = replace(how, dtype=torch.float64, mode=how.mode or Widened())
        wide = how.dtype == torch.float64
        device = torch.device("cpu") if wide and self.device.type == "mps" else self.device
        values = {
            name: self._value(self.aliases.get(name, name), parameter, how)
            for name, parameter in self.module.named_parameters()
        }
        with ExitStack() as stack:
            stack.enter_context(watching(self.launches))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            if wide:  # for the zeros and the noise that it makes itself
                torch.set_default_dtype(torch.float64)
            if how.dtype or how.mode or self.modes:
                stack.enter_context(uncompiled())
            if not self.cudnn:
                stack.enter_context(without_cudnn())
            stack.enter_context(borrowed(self.module, device, how.dtype or self.dtype, values))
            if self.evaluating:
                self.module.eval()
            for name in self.resting:
                self.module.get_submodule(name).training = False
            start = functools.partial(self._start, inputs, how, device)
            yield Session(start, list(self.parameters.values()), [self.module], device)

    def _value(self, name: str, tensor: Tensor, how: How) -> Tensor:
        """With the numbers that it has in the caller's dtype, unless `how` has others."""
        if name not in how.values:
            tensor = self.lent.get(name, tensor)
            return converted(tensor, None, self.dtype) if self.dtype else tensor
        real = torch.from_numpy(np.array(how.values[name]))
        return torch.view_as_complex(real) if tensor.is_complex() else real

    def _start(self, inputs: Inputs, how: How, device: torch.device, other: bool) -> Pass:
        leaves: dict[str, Tensor] = {}
        watched: dict[str, tuple[Tensor, Tensor]] = {}

        def place(name: str, tensor: Tensor) -> Tensor:
            if not is_inexact(tensor):
                return tensor.to(tensor.device if device == self.device else device, copy=True)
            value = self._value(self.leaf_name(name), tensor, how)
            home = tensor.device if device == self.device else device
            leaf = converted(value, home, how.dtype or self.dtype or tensor.real.dtype)
            leaf = leaf.mul_(0.75) if other and not _is_whole(leaf) else leaf
            wanted = not how.inference and (tensor.requires_grad or not how.as_given)
            leaves[self.leaf_name(name)] = leaf.requires_grad_(wanted)
            copy = _with_strides_of(tensor, leaf)  # no leaf, so that a change in place is allowed
            if not (inputs.is_state(name) and _may_change(inputs, how)):
                watched[name] = copy, leaf
            return copy

        placed = inputs.mapped(place)
        if is_opaque(cache := inputs.values.get(inputs.state or "")):
            fresh = copy_of_cache(cache, lambda t: converted(t, device, how.dtype or self.dtype))
            placed = placed.given(str(inputs.state), fresh)
        replay(device)
        with ExitStack() as modes:
            for mode in filter(
                None, [SameNoise() if self.same_noise else None, how.mode, *self.modes]
            ):
                modes.enter_context(mode)
            modes.enter_context(
                torch.set_grad_enabled(torch.is_grad_enabled() and not how.inference)
            )
            outputs = {n: t for n, t in self.call(placed).items() if is_inexact(t)}
        wanted = {n: t for n, t in (self.parameters | leaves).items() if t.requires_grad}
        backward_mode = None if getattr(how.mode, "forward_only", False) else how.mode
        return Pass(
            outputs,
            functools.partial(_backward, outputs, wanted, how, [backward_mode, *self.modes]),
            lambda: [n for n, pair in watched.items() if not torch.allclose(*pair, 0, 0, True)],
        )


def _is_whole(tensor: Tensor) -> bool:
    """Such a tensor is likely a mask or lengths."""
    return not tensor.is_complex() and torch.equal(tensor, tensor.round())


def _with_strides_of(given: Tensor, leaf: Tensor) -> Tensor:
    if given.is_contiguous() or 0 in given.stride():
        return leaf.clone()
    return leaf.new_empty_strided(given.shape, given.stride()).copy_(leaf)


def _may_change(inputs: Inputs, how: How) -> bool:
    """A cache is there to be changed in place, and inference code may treat any state as one."""
    return how.inference or not isinstance(inputs.values[str(inputs.state)], (Tensor, tuple))


def cotangents(shapes: Mapping[str, tuple[int, ...]], how: How) -> Arrays:
    """Whole multiples of 1/32 are the same numbers in every dtype."""
    if LOSS in shapes and how.only is None:
        return {LOSS: np.full(shapes[LOSS], how.cotangent_scale)}
    drawn = {}
    for name in shapes.keys() & (how.only or shapes):
        random = np.random.RandomState(zlib.crc32(name.encode()))
        whole = random.randint(1, 65, shapes[name], np.int8)
        signs = 2 * random.randint(0, 2, shapes[name], np.int8) - 1
        drawn[name] = np.asarray(whole * signs * (how.cotangent_scale / 32))
    return drawn


def _backward(
    outputs: Outputs, leaves: Mapping[str, Tensor], how: How, modes: list[Any], retain: bool
) -> Results:
    shapes = {name: (*t.shape, *[2] * t.is_complex()) for name, t in outputs.items()}
    roots, given = [], []
    for name, array in sorted(cotangents(shapes, how).items()):
        if (output := outputs[name]).requires_grad:
            real = torch.from_numpy(array)
            roots.append(output)
            given.append((torch.view_as_complex(real) if output.is_complex() else real).to(output))
    strangers = _other_leaves(roots, leaves)
    try:
        for tensor in [*leaves.values(), *(tensor for tensor, _ in strangers)]:
            tensor.grad = None
        with ExitStack() as stack:
            for mode in filter(None, modes):
                stack.enter_context(mode)
            if roots:
                torch.autograd.backward(roots, given, retain_graph=retain or bool(strangers))
    finally:
        for tensor, grad in strangers:
            tensor.grad = grad
    return to_arrays({Gradient(name): leaf.grad for name, leaf in leaves.items()})


def _other_leaves(roots: list[Tensor], own: Mapping[str, Tensor]) -> list[tuple[Tensor, Any]]:
    """Tensors that the code closes over, with the `.grad` that they must keep."""
    known = set(map(id, own.values()))
    found = (node.variable for node in nodes(roots) if hasattr(node, "variable"))
    return [(tensor, tensor.grad) for tensor in found if id(tensor) not in known]


def module_of(function: Any) -> nn.Module:
    """The module itself, or those that a method, a partial or a closure uses."""
    if isinstance(function, nn.Module):
        return function
    near = [getattr(function, "__self__", None)]
    if isinstance(function, functools.partial):
        near += [module_of(function.func), *function.args, *function.keywords.values()]
    elif inspect.isfunction(plain := inspect.unwrap(function)):
        used = inspect.getclosurevars(plain)
        near += [*used.nonlocals.values(), *used.globals.values()]
    found = list({id(m): m for m in near if isinstance(m, nn.Module) and _holds_any(m)}.values())
    return found[0] if len(found) == 1 else nn.ModuleList(found)


def _holds_any(module: nn.Module) -> bool:
    return not isinstance(module, nn.ModuleList) or len(module) > 0


def outputs_of(returned: Any, loss: Loss | None = None) -> Outputs:
    """Each tensor by its key, or by its place: `output`, or `output.0`, `output.1`, …"""
    outputs = named_tensors(returned, "" if isinstance(returned, Mapping) else "output")
    outputs = {f"{name}_" if name == LOSS else name: t for name, t in outputs.items()}
    if loss is None:
        return outputs
    if not isinstance(value := loss(returned), Tensor) or value.numel() != 1:
        came = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise BadLossError(f"loss must return a tensor with one element, got {came}")
    return outputs | {LOSS: value}
