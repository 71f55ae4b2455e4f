"""Gives any kind of implementation a case's weights, behind one interface."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rnnbench.cases.case import Case
from rnnbench.errors import UsageError, one_line
from rnnbench.judge.running.borrow import borrowed
from rnnbench.variants.modules import unroll_cell
from rnnbench.variants.registry import variant_for
from rnnbench.variants.stack import split_weights, stack
from rnnbench.variants.variant import Forward, State, Unrolled, Weights, as_torch, as_tuple

Load = Callable[[Weights], Weights]


class MisfitError(UsageError):
    """The module and the case don't go together. That is a bad argument, not a verdict."""


@dataclass(frozen=True)
class Bound:
    forward: Forward
    held: Weights  # the tensors that it computes with, and whose .grad a backward pass fills
    # Passes those gradients on to the case's weights, and gets ready for the next call.
    collect: Callable[[], dict[str, Tensor | None]]
    modules: Sequence[nn.Module] = ()


def name_of(impl: Any) -> str:
    if isinstance(impl, partial):
        return name_of(impl.func)
    return impl if isinstance(impl, str) else getattr(impl, "__name__", type(impl).__name__)


def takes_case(impl: Any) -> bool:
    try:
        return "case" in inspect.signature(impl).parameters
    except (TypeError, ValueError):  # a builtin or an extension without a signature
        return False


@contextmanager
def bind(
    impl: Any, case: Case, weights: Weights, load: Load | None = None, training: bool = True
) -> Iterator[Bound]:
    """`weights` are leaves by torch's names."""
    with ExitStack() as undo:
        if isinstance(impl, str):
            variant = variant_for(impl, case)
            undo.enter_context(variant.switches(weights["weight_ih_l0"].device))
            held: Weights = {name: nn.Parameter(w, w.requires_grad) for name, w in weights.items()}
            yield Bound(variant.build(case, held), held, lambda: take_gradients(held))
        elif isinstance(impl, nn.Module):
            yield _bind_module(impl, case, weights, load, training, undo)
        else:
            yield _bind_function(impl, case, dict(weights))


def take_gradients(leaves: Weights) -> dict[str, Tensor | None]:
    gradients = {name: leaf.grad for name, leaf in leaves.items()}
    for leaf in leaves.values():
        leaf.grad = None
    return gradients


def _bind_function(impl: Any, case: Case, held: Weights) -> Bound:
    extra = {"case": case} if takes_case(impl) else {}
    return Bound(
        lambda x, state: impl(x, state, dict(held), **extra), held, lambda: take_gradients(held)
    )


def _bind_module(
    module: nn.Module,
    case: Case,
    weights: Weights,
    load: Load | None,
    training: bool,
    undo: ExitStack,
) -> Bound:
    if isinstance(module, nn.RNNBase) and module.batch_first != case.batch_first:
        raise MisfitError(
            f"the module has batch_first={module.batch_first} and the case has {case.batch_first}"
        )
    load = load or getattr(module, "from_torch_weights", None)
    is_cell = getattr(module, "is_cell", hasattr(module, "weight_ih"))
    parts, shares = [module], [weights]
    if is_cell:  # each further layer and direction gets a copy of the cell
        shares = [{f"{k}_l0": w for k, w in own.items()} for own in split_weights(case, weights)]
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
            held[name + case.suffixes()[index] * bool(index)] = parameter
            if name in values:
                links.append((values[name], parameter.requires_grad_(values[name].requires_grad)))

    def collect() -> dict[str, Tensor | None]:
        reached = [(value, p.grad) for value, p in links if p.grad is not None]
        if reached:
            expressions, grads = zip(*reached)
            torch.autograd.backward(expressions, grads, retain_graph=True)
        take_gradients(held)
        return take_gradients(weights)

    if not is_cell:
        return Bound(
            lambda x, state: module(x) if state is None else module(x, state), held, collect, parts
        )
    if not case.initial_state:
        return Bound(_from_no_state(case, parts, training), held, collect, parts)
    return Bound(stack(case, list(map(unroll_cell, parts)), training), held, collect, parts)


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
    own = [name for name, _ in module.named_parameters()]
    short = [name.rpartition(".")[2] for name in own]
    if sorted(short) != sorted(wanted):
        other = next((name for name, end in zip(own, short) if end not in wanted), "name")
        raise MisfitError(
            f"the case has the weights {', '.join(wanted)}, and {name_of(module)} has "
            f"{', '.join(own) or 'no parameters'}. Match the case's options to the module, or give "
            "the module a from_torch_weights(self, w) method (or pass load=) that returns its "
            f"parameters by name, such as {{{other!r}: w['weight_ih_l0'], …}}"
        )
    return {name: wanted[end] for name, end in zip(own, short)}


def _loaded(module: nn.Module, weights: Weights, load: Load) -> Weights:
    try:
        values = dict(load(dict(weights)))
    except NotImplementedError:
        raise
    except Exception as error:
        raise MisfitError(
            f"load failed with {one_line(error)}. It gets {', '.join(weights)} and must return a "
            "dict of the module's parameters by name"
        ) from error
    own = dict(module.named_parameters())
    unset = [name for name, p in own.items() if name not in values and p.requires_grad]
    if unset or not values.keys() <= own.keys() or not all(map(torch.is_tensor, values.values())):
        raise MisfitError(
            f"load returned {', '.join(map(str, values)) or 'nothing'}; it must return one tensor "
            f"for each of {name_of(module)}'s parameters: {', '.join(own)}"
        )
    return values


def _require_shapes(parameters: dict[str, Any], values: Weights, loaded: bool) -> None:
    for name, value in values.items():
        own, given = tuple(parameters[name].shape), tuple(value.shape)
        if own != given:
            source = "load returned" if loaded else "the case needs"
            fix = (
                "transpose it in load" if own == given[::-1] else "match the case's cell and sizes"
            )
            raise MisfitError(f"the module's {name} has shape {own}, and {source} {given}; {fix}")
