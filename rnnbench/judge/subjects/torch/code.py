"""A user's function or module, ready to be given a check's weights."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from rnnbench.cases.formats import FORMATS, Format, format_of, narrowest
from rnnbench.checks import BadArgumentError
from rnnbench.frameworks import keras
from rnnbench.frameworks.foreign import Foreign, is_inexact
from rnnbench.judge.subjects.inputs import LOSS, Arguments, Inputs
from rnnbench.judge.subjects.protocol import How
from rnnbench.judge.subjects.torch.borrow import borrowed
from rnnbench.judge.subjects.torch.functions import StandIns
from rnnbench.judge.subjects.torch.nests import Function, named_tensors
from rnnbench.judge.subjects.torch.tensors import cast, to_tensor

Loss = Callable[[Any], Tensor]
Gradients = dict[str, Tensor | None]


@dataclass(frozen=True)
class Returned:
    tensors: dict[str, Tensor]  # the floating-point and complex ones
    state: object = None  # the final one, as the code itself returned it
    state_names: tuple[str, ...] = ()
    unjudged: tuple[str, ...] = ()  # the other tensors
    value: object = None  # all of it, as the caller sees it


@dataclass(frozen=True)
class Bound:
    """Code that holds its weights."""

    call: Callable[[Arguments, Inputs], Returned]
    held: Mapping[str, Tensor]  # the tensors that it computes with
    collect: Callable[[], Gradients]  # takes the gradients of the inputs' weights from those
    modules: Sequence[nn.Module] = ()
    weights_are_arguments: bool = False  # so it must not change them
    constants: Format = FORMATS["float64"]  # the narrowest of its buffers, before any widening
    padding_rows: Mapping[str, int] = field(default_factory=dict)


class Code(Protocol):
    def bound(
        self, inputs: Inputs, how: How, device: torch.device, dtype: torch.dtype | None
    ) -> AbstractContextManager[Bound]: ...


def take_gradients(leaves: Mapping[str, Tensor]) -> Gradients:
    gradients = {name: leaf.grad for name, leaf in leaves.items() if leaf.requires_grad}
    for leaf in leaves.values():
        leaf.grad = None
    return gradients


def set_mode(module: nn.Module, how: How) -> None:
    if how.evaluating:
        module.eval()
    if how.path.other_mode or how.flipped:
        module.train(not any(part.training for part in module.modules()))
    for name in how.resting:
        module.get_submodule(name).training = False


@dataclass(frozen=True)
class FunctionCode:
    function: Function
    loss: Loss | None = None
    given: Arguments | None = None  # the caller's own tensors, over which the loss may close
    # For a reference: what the code under test calls its parameters and its outputs.
    aliases: Mapping[str, str] = field(default_factory=dict)
    output_names: Sequence[str] = ()
    may_omit_final_state: bool = False  # and does, if that returns one output

    @functools.cached_property
    def module(self) -> nn.Module:
        return module_of(self.function)

    @functools.cached_property
    def foreign(self) -> list[Foreign]:
        """Its parts that are in another framework."""
        return [part for part in self.module.modules() if isinstance(part, Foreign)]

    @property
    def is_port(self) -> bool:
        """Whether another framework lays out its weights."""
        return bool(self.foreign or keras.layers_in(self.module))

    @property
    def has_gradients(self) -> bool:
        return all(part.has_gradients for part in self.foreign)

    @functools.cached_property
    def parameters(self) -> dict[str, Tensor]:
        for layer in keras.layers_in(self.module):
            keras.require_built(layer)
        weights = dict(self.module.named_parameters())
        if lazy := [name for name, p in weights.items() if nn.parameter.is_lazy(p)]:
            raise BadArgumentError(
                f"{', '.join(lazy)} of a lazy layer have no values yet; call the model once first"
            )
        return {self.aliases.get(name, name): p for name, p in weights.items() if is_inexact(p)}

    @functools.cached_property
    def _constants(self) -> Format:
        kept = (
            t for part in self.module.modules() for t in [*part.buffers(), *vars(part).values()]
        )
        kinds = (t.real.dtype for t in kept if isinstance(t, Tensor) and is_inexact(t))
        return narrowest(FORMATS["float64"], *map(format_of, kinds))

    @functools.cached_property
    def _padding_rows(self) -> dict[str, int]:
        """The `padding_idx` of each embedding that has one, by the name of its weight."""
        tables = (
            m for m in self.module.modules() if isinstance(m, (nn.Embedding, nn.EmbeddingBag))
        )
        rows = {id(table.weight): table.padding_idx for table in tables}
        return {n: row for n, w in self.parameters.items() if (row := rows.get(id(w))) is not None}

    @contextmanager
    def bound(
        self, inputs: Inputs, how: How, device: torch.device, dtype: torch.dtype | None
    ) -> Iterator[Bound]:
        values = {
            name: to_tensor(inputs.arrays[alias], cast(parameter.dtype, dtype), device)
            for name, parameter in self.module.named_parameters()
            if (alias := self.aliases.get(name, name)) in inputs.arrays
        }
        constants = self._constants  # of the module as its owner has it
        with borrowed(self.module, device, dtype, values):
            set_mode(self.module, how)
            for name in self.parameters.keys() & (how.frozen | how.path.frozen):
                self.parameters[name].requires_grad_(False)
            yield Bound(
                lambda arguments, _: self.call(arguments),
                self.parameters,
                lambda: take_gradients(self.parameters),
                [self.module],
                constants=constants,
                padding_rows=self._padding_rows,
            )

    def call(self, arguments: Arguments) -> Returned:
        value = arguments.passed_to(self.function)
        if self.may_omit_final_state and len(self.output_names) == 1 and isinstance(value, tuple):
            value = value[0]
        returned = _returned(value, arguments.state)
        if self.loss:
            returned.tensors[LOSS] = self._loss_of(self.loss, value, arguments)
        whole = (name for name, t in named_tensors(value, "output").items() if not is_inexact(t))
        return replace(_renamed(returned, self.output_names), unjudged=tuple(whole), value=value)

    def _loss_of(self, loss: Loss, value: object, arguments: Arguments) -> Tensor:
        copies = named_tensors(arguments.values)
        originals = named_tensors(self.given.values) if self.given else {}
        if asked := {id(t): copies[name] for name, t in originals.items() if t.requires_grad}:
            with StandIns(asked):
                found = loss(value)
        else:
            found = loss(value)
        if not isinstance(found, Tensor) or found.numel() != 1:
            came = f"shape {tuple(found.shape)}" if torch.is_tensor(found) else type(found).__name__
            raise BadArgumentError(f"loss must return a tensor with one element, got {came}")
        return found


def _returned(value: object, state: str | None) -> Returned:
    """The final state is the last item of a tuple, or the entry of its name in a mapping."""
    if state and isinstance(value, Mapping):
        final = value.get(state)
        return Returned(_outputs(value), final, tuple(named_tensors(final, state)))
    if state and isinstance(value, (tuple, list)) and len(value) > 1:
        *rest, final = value
        states = {n: t for n, t in named_tensors(final, "final_state").items() if is_inexact(t)}
        return Returned(
            _outputs(rest[0] if len(rest) == 1 else rest) | states, final, tuple(states)
        )
    return Returned(_outputs(value))


def _outputs(value: object) -> dict[str, Tensor]:
    """Each tensor by its key, or by its place: `output`, or `output.0`, `output.1`, …"""
    outputs = named_tensors(value, "" if isinstance(value, Mapping) else "output")
    return {f"{n}_" if n == LOSS else n: t for n, t in outputs.items() if is_inexact(t)}


def _renamed(returned: Returned, names: Sequence[str]) -> Returned:
    """Outputs pair up by name, else by order."""
    if len(returned.tensors) != len(names) or set(returned.tensors) == set(names):
        return returned
    twins = dict(zip(returned.tensors, names))
    return Returned(
        {twins[name]: tensor for name, tensor in returned.tensors.items()},
        returned.state,
        tuple(twins[name] for name in returned.state_names if name in twins),
    )


def module_of(function: Function) -> nn.Module:
    """The module itself, or those that a method, a partial or a closure uses."""
    modules = (m for m in _used_by(function, set()) if isinstance(m, nn.Module) and holds_any(m))
    used = (m for m in modules if hasattr(m, "training"))  # a frozen one has no modes or weights
    found = list({id(module): module for module in used}.values())
    return found[0] if len(found) == 1 else nn.ModuleList(found)


def _used_by(function: Function, visited: set[int]) -> Iterator[object]:
    """What it names, and what those functions name that it closes over or shares a file with."""
    if id(function) in visited:
        return
    visited.add(id(function))
    if isinstance(function, nn.Module):
        yield function
        return
    yield getattr(function, "__self__", None)
    if isinstance(function, functools.partial):
        yield from _used_by(function.func, visited)
        yield from (*function.args, *function.keywords.values())
    elif inspect.isfunction(plain := inspect.unwrap(function)):
        used = inspect.getclosurevars(plain)
        yield from (*used.nonlocals.values(), *used.globals.values())
        beside = (
            value
            for value in used.globals.values()
            if inspect.isfunction(value) and value.__globals__ is plain.__globals__
        )
        for inner in (*filter(inspect.isfunction, used.nonlocals.values()), *beside):
            yield from _used_by(inner, visited)


def has_modes(module: nn.Module) -> bool:
    """Whether it can be in training or in evaluation."""
    return not all(isinstance(part, (Foreign, nn.ModuleList)) for part in module.modules())


def holds_any(module: nn.Module) -> bool:
    return not isinstance(module, nn.ModuleList) or len(module) > 0
