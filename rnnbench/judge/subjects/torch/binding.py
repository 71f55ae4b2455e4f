"""Gives any kind of implementation a case's weights, behind one interface."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from rnnbench.cases.case import Case
from rnnbench.cases.variant_names import PORTS
from rnnbench.checks import BadArgumentError
from rnnbench.errors import one_line
from rnnbench.frameworks.foreign import Foreign, is_inexact
from rnnbench.judge.subjects.torch.borrow import borrowed
from rnnbench.judge.subjects.torch.code import Gradients, take_gradients
from rnnbench.judge.subjects.torch.nests import Function, name_of, parameters_of
from rnnbench.variants.modules import unroll_cell
from rnnbench.variants.ports.port import Port
from rnnbench.variants.registry import variant_for
from rnnbench.variants.stack import split_weights, stack
from rnnbench.variants.variant import Forward, State, Unrolled, Weights, as_torch, as_tuple

Load = Callable[[Weights], Weights]


@dataclass(frozen=True)
class PerCase:
    """Makes an implementation for each case, as a class does for the case's sizes."""

    make: Callable[[Case], Function]
    __name__: str


Impl = str | Function | PerCase


@dataclass(frozen=True)
class Layer:
    forward: Callable[[object, object, Case], Any]  # from x, the state and the call's own case
    held: Weights  # the tensors that it computes with, and whose .grad a backward pass fills
    # Passes those gradients on to the case's weights, and gets ready for the next call.
    collect: Callable[[], Gradients]
    modules: Sequence[nn.Module] = ()


def takes_case(impl: Function) -> bool:
    return any(parameter.name == "case" for parameter in parameters_of(impl))


def takes_padding(impl: Impl) -> bool:
    """Whether it gets and returns padded rows, and no PackedSequence."""
    return impl in PORTS if isinstance(impl, str) else getattr(impl, "takes_padding", False) is True


def is_foreign_function(impl: object) -> bool:
    """Whether it is a module only in form, and takes its weights as a function does."""
    return isinstance(impl, Foreign) and not list(impl.parameters())


@contextmanager
def bind(
    impl: Impl, case: Case, weights: Weights, load: Load | None, training: bool
) -> Iterator[Layer]:
    """`weights` are leaves by torch's names."""
    impl = impl.make(case) if isinstance(impl, PerCase) else impl
    with ExitStack() as undo:
        if isinstance(impl, str):
            variant = variant_for(impl, case)
            undo.enter_context(variant.switches(weights["weight_ih_l0"].device))
            held: Weights = {name: nn.Parameter(w, w.requires_grad) for name, w in weights.items()}
            if isinstance(built := variant.build(case, held), Port):
                yield _bind_module(built, case, weights, None, training, undo)
            else:
                yield Layer(_for_any_case(built), held, partial(take_gradients, held))
        elif isinstance(impl, nn.Module) and not is_foreign_function(impl):
            yield _bind_module(impl, case, weights, load, training, undo)
        else:
            yield _bind_function(impl, weights)


def _for_any_case(forward: Forward) -> Callable[[object, object, Case], Any]:
    return lambda x, state, _: forward(x, state)


def _keywords(impl: Function, case: Case) -> dict[str, object]:
    """Code that gets padded rows has to be told their lengths."""
    names = {parameter.name for parameter in parameters_of(impl)}
    is_function = not isinstance(impl, nn.Module) or takes_padding(impl)
    keywords: dict[str, object] = {"case": case} if "case" in names and is_function else {}
    if takes_padding(impl) and "lengths" in names:
        keywords["lengths"] = torch.tensor(case.lengths or [case.seq_len] * case.batch)
    if takes_padding(impl) and case.lengths is not None and not keywords:
        raise NotImplementedError("for rows of unequal lengths, it needs a parameter `lengths`")
    return keywords


def _bind_function(impl: Function, held: Weights) -> Layer:
    keywords = cache(partial(_keywords, impl))

    def forward(x: object, state: object, case: Case) -> object:
        return impl(x, state, dict(held), **keywords(case))

    return Layer(forward, held, partial(take_gradients, held))


def _bind_module(
    module: nn.Module,
    case: Case,
    weights: Weights,
    load: Load | None,
    training: bool,
    undo: ExitStack,
) -> Layer:
    if isinstance(module, nn.RNNBase) and module.batch_first != case.batch_first:
        raise BadArgumentError(
            f"the module has batch_first={module.batch_first} and the case has {case.batch_first}"
        )
    load = load or getattr(module, "from_torch_weights", None)
    is_cell = getattr(module, "is_cell", hasattr(module, "weight_ih"))
    parts, shares = [module], [weights]
    if is_cell:  # each further layer and direction gets a copy of the cell
        shares = [
            {f"{k}_l0": w for k, w in layer.items()} for layer in split_weights(case, weights)
        ]
        parts += [copy.deepcopy(module) for _ in shares[1:]]
    held: Weights = {}
    links = []
    first = weights["weight_ih_l0"]
    for index, (part, share) in enumerate(zip(parts, shares)):
        values = _loaded(part, share, load) if load else _matched(part, share, is_cell)
        parameters = dict(part.named_parameters())
        if index == 0:
            _require_shapes(parameters, values, bool(load))
        undo.enter_context(borrowed(part, first.device, first.dtype, values))
        part.train(training)
        for name, parameter in parameters.items():
            if not is_inexact(parameter):  # Keras keeps its seeds so
                continue
            held[name + case.suffixes()[index] if index else name] = parameter
            if name in values:
                links.append((values[name], parameter.requires_grad_(values[name].requires_grad)))

    def collect() -> Gradients:
        reached = [(value, p.grad) for value, p in links if p.grad is not None]
        if load and reached:
            expressions, grads = zip(*reached)
            torch.autograd.backward(expressions, grads, retain_graph=True)
        for weight, grad in () if load else reached:
            weight.grad = grad
        take_gradients(held)
        return take_gradients(weights)

    if not is_cell:
        keywords = cache(partial(_keywords, module))

        def call(x: object, state: object, called: Case) -> object:
            return (
                module(x, **keywords(called))
                if state is None
                else module(x, state, **keywords(called))
            )

        return Layer(call, held, collect, parts)
    stepped = stack(case, list(map(unroll_cell, parts)), training)

    def forward(x: object, state: object, _: Case) -> object:
        return (_from_no_state(case, parts, training) if state is None else stepped)(x, state)

    return Layer(forward, held, collect, parts)


def _from_no_state(case: Case, cells: Sequence[nn.Module], training: bool) -> Forward:
    """Each cell takes its first step with no state, as torch's own cells can."""

    def direction(cell: nn.Module) -> Unrolled:
        def run(x: Tensor, _: State) -> tuple[Tensor, State]:
            first = as_tuple(cell(x[0]))
            rest, final = unroll_cell(cell)(x[1:], first) if len(x) > 1 else (first[0][:0], first)
            return torch.cat([first[0][None], rest.reshape(-1, *first[0].shape)]), final

        return run

    if case.lengths is not None:
        raise NotImplementedError("a cell is not run on packed input without a state")
    layer = stack(case, list(map(direction, cells)), training)
    unused = as_torch(tuple(torch.empty(len(cells), 0) for _ in case.state_names))
    return lambda x, _: layer(x, unused)


def _matched(module: nn.Module, weights: Weights, is_cell: bool) -> Weights:
    """Pair by name, whatever wraps the layer: `rnn.weight_ih_l0` is `weight_ih_l0`."""
    wanted = {name.removesuffix("_l0") if is_cell else name: w for name, w in weights.items()}
    held = [name for name, _ in module.named_parameters()]
    short = [name.rpartition(".")[2] for name in held]
    if sorted(short) != sorted(wanted):
        other = next((name for name, end in zip(held, short) if end not in wanted), "name")
        raise BadArgumentError(
            f"the case has the weights {', '.join(wanted)}, and {name_of(module)} has "
            f"{', '.join(held) or 'no parameters'}. Match the case's options to the module, or "
            "give the module a from_torch_weights(self, w) method (or pass load=) that returns "
            f"its parameters by name, such as {{{other!r}: w['weight_ih_l0'], …}}"
        )
    return {name: wanted[end] for name, end in zip(held, short)}


def _loaded(module: nn.Module, weights: Weights, load: Load) -> Weights:
    try:
        values = dict(load(dict(weights)))
    except NotImplementedError:
        raise
    except Exception as error:
        raise BadArgumentError(
            f"load failed with {one_line(error)}. It gets {', '.join(weights)} and must return a "
            "dict of the module's parameters by name"
        ) from error
    parameters = dict(module.named_parameters())
    unset = [name for name, p in parameters.items() if name not in values and p.requires_grad]
    if (
        unset
        or not values.keys() <= parameters.keys()
        or not all(map(torch.is_tensor, values.values()))
    ):
        raise BadArgumentError(
            f"load returned {', '.join(map(str, values)) or 'nothing'}; it must return one tensor "
            f"for each of {name_of(module)}'s parameters: {', '.join(parameters)}"
        )
    return values


def _require_shapes(parameters: Mapping[str, Tensor], values: Weights, loaded: bool) -> None:
    for name, value in values.items():
        expected, given = tuple(parameters[name].shape), tuple(value.shape)
        if expected != given:
            source = "load returned" if loaded else "the case needs"
            fix = (
                "transpose it in load"
                if expected == given[::-1]
                else "match the case's cell and sizes"
            )
            raise BadArgumentError(
                f"the module's {name} has shape {expected}, and {source} {given}; {fix}"
            )
