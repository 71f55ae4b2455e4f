"""torch code behind the judge's protocol."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from rnnbench import versions
from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import narrowest
from rnnbench.cases.gradient import Gradient
from rnnbench.cases.series import DTYPES
from rnnbench.frameworks import foreign, keras
from rnnbench.frameworks.foreign import is_inexact
from rnnbench.judge.discrepancy import Results
from rnnbench.judge.subjects.inputs import Inputs, piece_name
from rnnbench.judge.subjects.protocol import (
    How,
    Nest,
    NoBackwardInEvaluationError,
    NoStateError,
    Seen,
    Session,
    cotangent_name,
)
from rnnbench.judge.subjects.torch import borrow, derivatives, functions, operators
from rnnbench.judge.subjects.torch.code import Bound, Code, Returned, has_modes, take_gradients
from rnnbench.judge.subjects.torch.devices import (
    Node,
    cudnn_allowed,
    kernel_of,
    nodes,
    tf32_allowed,
)
from rnnbench.judge.subjects.torch.isolation import random_mark, replay
from rnnbench.judge.subjects.torch.nests import (
    copy_of_cache,
    is_opaque,
    map_named,
    named_tensors,
)
from rnnbench.judge.subjects.torch.tensors import (
    Relaid,
    cast,
    converted,
    laid_out,
    to_array,
    to_tensor,
)
from rnnbench.judge.subjects.triton.launches import Launches
from rnnbench.judge.subjects.triton.switch import watching
from rnnbench.variants.switches import without_cudnn

NO_BACKWARD_IN_EVALUATION = "can only be called in training mode"  # as cuDNN words it
# torch frees by recursion each node that Python has seen, and a long graph overflows the stack.
_MOST_NODES = 4000
CPU = torch.device("cpu")
_LEAST = [torch.finfo(getattr(torch, name)).min for name in DTYPES]


@dataclass(frozen=True)
class TorchSubject:
    code: Code
    device: torch.device
    dtype: torch.dtype | None = None  # to which the caller wants it cast
    relocates: bool = False  # its inputs were made for another device
    hasty: bool = False  # it is run at many sizes, so only its main trial is compiled with care
    compiled: dict[Hashable, object] = field(default_factory=dict, compare=False)  # see `Watch`

    @contextmanager
    def opened(self, inputs: Inputs, how: How) -> Iterator[Session]:
        dtype = getattr(torch, how.wide.name) if how.wide else self.dtype
        on_host = dtype == torch.float64 and self.device.type == "mps"
        device, off = torch.device("cpu") if on_host else self.device, how.path.off
        with ExitStack() as stack:
            launches = stack.enter_context(watching(Launches()))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            if how.wide and dtype == torch.float64:  # for the zeros and the noise that it makes
                torch.set_default_dtype(torch.float64)
            if how.wide or off & {"compiler", "autocast"} or _needs_modes(how):
                stack.enter_context(versions.uncompiled())
            bound = stack.enter_context(self.code.bound(inputs, how, device, dtype))
            if "tf32" in off:
                stack.enter_context(versions.tf32_forced(False))
            if "cudnn" in off:
                stack.enter_context(without_cudnn())
            relocates, is_wide = (
                self.relocates or on_host,
                bool(how.wide) and dtype == torch.float64,
            )
            hasty = self.hasty and how.path.calls == 1
            watch = partial(foreign.Watch, is_wide, how.rounding, hasty, compiled=self.compiled)
            yield _Session(bound, how, device, dtype, relocates, launches, watch)


def _needs_modes(how: How) -> bool:
    path = how.path
    experiment = path.slope is not None or path.unclamped is not None
    return how.watched or how.quiet or path.poisoned or experiment


@dataclass(frozen=True)
class _Session:
    bound: Bound
    how: How
    device: torch.device
    dtype: torch.dtype | None
    relocates: bool
    launches: Launches
    new_watch: Callable[[], foreign.Watch]

    def forward(self, inputs: Inputs) -> "_Pass":
        return _Pass(self, inputs)

    def rehearse(self, inputs: Inputs) -> None:
        buffers = borrow.buffer_copies(self.bound.modules)
        self._scale_weights(0.5)
        with suppress(Exception):  # other numbers may be invalid for it, which is no fault
            self.forward(inputs)
        self._scale_weights(2.0)
        borrow.restore(buffers)

    def _scale_weights(self, factor: float) -> None:
        with torch.no_grad():  # as an optimiser changes them
            for weight in self.bound.held.values():
                weight.mul_(factor)


class _Pass:
    def __init__(self, session: _Session, inputs: Inputs) -> None:
        self._session, how, bound = session, session.how, session.bound
        self._seen = seen = Seen()
        if modules := list(filter(has_modes, bound.modules)):
            seen.training = any(part.training for module in modules for part in module.modules())
        seen.padding_rows = bound.padding_rows
        self._leaves: dict[str, Tensor] = {}
        self._watched: dict[str, tuple[Tensor, Tensor]] = {}  # what it got, and what that was
        if bound.weights_are_arguments:
            self._watched = {name: (w, w.detach().clone()) for name, w in bound.held.items()}
        self._widening = _widening(how, seen)
        self._operator_modes = _operator_modes(how, seen)
        self._watch = session.new_watch()
        calls = [inputs, *inputs.later]
        placed = [self._placed(piece, number) for number, piece in enumerate(calls)]
        buffers = borrow.buffer_copies(bound.modules)
        replay(session.device, how.seed)
        untouched = random_mark(session.device)
        replay(session.device, how.seed)
        with ExitStack() as stack:
            for mode in [*_function_modes(how, seen, session.device), *self._modes(True)]:
                stack.enter_context(mode)
            stack.enter_context(foreign.watching(self._watch))
            stack.enter_context(torch.set_grad_enabled(not (how.inference or how.path.no_grad)))
            self._outputs = self._derived(calls, placed)
        seen.drawn = random_mark(session.device) - untouched
        seen.updated, seen.statistics = borrow.updated_since(buffers)
        if any(map(keras.kept_states, bound.modules)):
            seen.why_calls_differ = keras.STATEFUL
        seen.detached = frozenset(n for n, t in self._outputs.items() if not t.requires_grad)
        self._graph = list(islice(nodes(self._outputs.values()), _MOST_NODES))
        seen.kernel = kernel_of(self._graph)
        seen.tf32_allowed = tf32_allowed(session.device)
        seen.cudnn_allowed = seen.kernel == "cuDNN" or cudnn_allowed(session.device)
        self._forward_uses = self._widening.uses if self._widening else 0

    def _modes(self, forward: bool) -> list[operators.OperatorMode]:
        widens = self._widening and (forward or self._session.how.widened == "both")
        return [self._widening, *self._operator_modes] if widens else self._operator_modes  # type: ignore[list-item]

    def _placed(self, inputs: Inputs, number: int) -> dict[str, Tensor]:
        """Fresh tensors. None is a leaf, so that a change in place is allowed, and is noticed."""
        session, how, placed = self._session, self._session.how, {}
        layouts = dict(how.path.layouts)
        for name, slot in inputs.slots.items():
            dtype, array = cast(getattr(torch, slot.dtype), session.dtype), inputs.arrays[name]
            # A vector of whole numbers on the host may be lengths, which have to stay there.
            stays = slot.device == "cpu" and array.ndim < 2 and array.dtype.kind != "f"
            leaf = to_tensor(
                array, dtype, session.device if session.relocates and not stays else slot.device
            )
            if is_inexact(leaf):
                frozen = how.inference or how.path.no_grad or name in how.frozen | how.path.frozen
                self._leaves[piece_name(name, number)] = leaf.requires_grad_(not frozen)
            layout = layouts.get(name)
            placed[name] = Relaid.apply(leaf, layout, slot) if layout else leaf.clone()
            # A cache is there to be changed in place. Inference code may treat any state as one.
            holder = inputs.plain.get(name.partition(".")[0], ())
            serving = how.path.no_grad and not inputs.case
            is_cache = how.inference or serving or not isinstance(holder, tuple)
            if is_inexact(leaf) and not (slot.is_state and is_cache):
                self._watched[name] = placed[name], leaf
        return placed

    def _derived(self, calls: list[Inputs], placed: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        how, held = self._session.how, self._session.bound.held

        def call(first: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return self._called(calls, [first, *placed[1:]])

        if how.path.vmap is not None:
            return derivatives.among_others(call, placed[0], how.path.vmap)
        if how.derived == "gradients":
            return derivatives.first_gradients(call(placed[0]), {**held, **self._leaves}, calls[0])
        if how.derived == "tangents":
            weights = {name: weight for name, weight in held.items() if name in calls[0].arrays}
            self._seen.tangents, tangents = derivatives.tangents(call, placed[0], weights)
            return tangents
        return call(placed[0])

    def _called(self, calls: list[Inputs], placed: list[Mapping[str, Tensor]]) -> dict[str, Tensor]:
        session = self._session
        outputs: dict[str, Tensor] = {}
        returned: Returned | None = None
        for number, (inputs, tensors) in enumerate(zip(calls, placed)):
            arguments = inputs.arrange(tensors)
            if returned:
                if returned.state is None:
                    raise NoStateError("it returns no final state, last in a tuple or by its name")
                arguments = arguments.with_state(returned.state)
            elif is_opaque(cache := arguments.values.get(str(arguments.state))):
                fresh = copy_of_cache(cache, lambda t: converted(t, session.device, session.dtype))
                arguments = arguments.with_state(fresh)
            returned = session.bound.call(arguments, inputs)
            outputs |= {piece_name(name, number): t for name, t in returned.tensors.items()}
            self._seen.state_names, self._seen.unjudged = returned.state_names, returned.unjudged
            if session.how.nested and not number:
                self._seen.nest, every = _nest_of(returned), named_tensors(returned.value, "output")
                self._seen.whole = {name: to_array(every[name]) for name in returned.unjudged}
        return outputs

    def outputs(self) -> Results:
        return {name: _as_masked(to_array(tensor)) for name, tensor in self._outputs.items()}

    def backward(self, cotangents: Arrays, keep: bool = False) -> Results:
        bound, layouts = self._session.bound, dict(self._session.how.path.layouts)
        roots, given = [], []
        for name, array in sorted(cotangents.items()):
            if (output := self._outputs[name]).requires_grad:
                dense = to_tensor(array, output.dtype, output.device)
                layout = layouts.get(cotangent_name(name))
                roots.append(output)
                given.append(laid_out(dense, layout) if layout else dense.clone())
                self._watched[cotangent_name(name)] = given[-1], dense
        learning = {**bound.held, **self._leaves}
        with _other_gradients_kept(self._graph, learning) as shared, ExitStack() as stack:
            self._seen.closes_over = shared
            for mode in self._modes(False):
                stack.enter_context(mode)
            try:
                if roots:
                    torch.autograd.backward(
                        roots, given, keep or shared, inputs=self._only(learning)
                    )
            except RuntimeError as error:
                if NO_BACKWARD_IN_EVALUATION in str(error):
                    raise NoBackwardInEvaluationError(str(error)) from None
                raise
        found = bound.collect() | take_gradients(self._leaves)
        return {Gradient(name): None if g is None else to_array(g) for name, g in found.items()}

    def _only(self, learning: Mapping[str, Tensor]) -> list[Tensor] | None:
        """Where the graph is too large to search for others' tensors, only ours get a gradient."""
        if len(self._graph) < _MOST_NODES or any("Checkpoint" in n.name() for n in self._graph):
            return None  # a reentrant checkpoint refuses that
        return [tensor for tensor in learning.values() if tensor.requires_grad] or None

    def seen(self) -> Seen:
        launches = self._session.launches
        seen = replace(
            self._seen,
            kernel=launches.kernel or self._seen.kernel,
            kernel_formats=set(launches.formats),
            untuned=launches.untuned,
            overreading=set(launches.overreading),
            mutated=[name for name, pair in self._watched.items() if not _equal(*pair)],
        )
        if self._widening:
            uses = self._widening.uses
            seen.constants = narrowest(seen.constants, self._session.bound.constants)
            seen.narrows = "both" if uses > self._forward_uses else "forward" if uses else None
        return _with_foreign(seen, self._watch)


def _with_foreign(seen: Seen, watch: foreign.Watch) -> Seen:
    """With what code in another framework was seen to do."""
    if not watch.kernel:
        return seen
    return replace(
        seen,
        kernel=watch.kernel,
        leaves_framework=seen.leaves_framework or watch.is_hidden,
        casts=narrowest(seen.casts, watch.casts),
        constants=narrowest(seen.constants, watch.constants),
        narrowest=narrowest(seen.narrowest, *watch.formats),
        float16=seen.float16 or any(precision.name == "float16" for precision in watch.formats),
        largest=max(seen.largest, watch.largest),
        closes_over=seen.closes_over or watch.closes_over,
    )


def _nest_of(returned: Returned) -> Nest:
    names = {id(tensor): name for name, tensor in returned.tensors.items()}
    places = {path: names.get(id(t)) for path, t in named_tensors(returned.value).items()}
    bare = map_named(lambda _, tensor: converted(tensor, CPU, torch.float64), returned.value)

    def nest(results: Results, is_whole: bool) -> object:
        def filled(path: str, tensor: Tensor) -> Tensor | None:
            if (array := results.get(places[path] or "")) is not None:
                return to_tensor(array, tensor.dtype, CPU)
            return tensor if is_whole else None

        return map_named(filled, bare)

    return nest


def _as_masked(values: np.ndarray) -> np.ndarray:
    """A mask is often its dtype's least number, and so is another number in a wider run."""
    if values.size and not values.min() > max(_LEAST):
        values[np.isin(values, _LEAST)] = -np.inf
    return values


def _equal(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a, b) or torch.allclose(a, b, 0, 0, equal_nan=True)


def _widening(how: How, seen: Seen) -> operators.Widened | None:
    if how.coarse:
        return operators.Coarsened(seen, *how.coarse)
    if how.rounding:
        return operators.Rounding(seen, *how.rounding)
    return operators.Widened(seen) if how.widened else None


def _operator_modes(how: How, seen: Seen) -> list[operators.OperatorMode]:
    modes: list[operators.OperatorMode] = []
    if how.watched:
        modes.append(operators.WatchedOperators(seen))
    if how.path.poisoned:
        modes.append(operators.Poisoned(seen))
    if how.path.slope is not None:
        modes.append(operators.Sloped(seen, how.path.slope))
    if how.path.unclamped is not None:
        modes.append(operators.UnclampedOperators(seen, how.path.unclamped))
    return modes


def _function_modes(
    how: How, seen: Seen, device: torch.device
) -> list[AbstractContextManager[object]]:
    """A later one is asked first."""
    modes: list[AbstractContextManager[object]] = []
    if how.same_noise:
        modes.append(functions.SameNoise())
    if how.dense_noise:
        modes.append(functions.DenseNoise())
    if how.quiet:
        modes.append(functions.Quiet())
    if "autocast" in how.path.off:
        modes.append(functions.WithoutAutocast(device))
    if how.path.unclamped is not None:
        modes.append(functions.UnclampedFunctions(how.path.unclamped))
    if how.watched or (how.widened == "both" and not (how.rounding or how.coarse)):
        modes.append(functions.WatchedFunctions(seen, device))
    return modes


@contextmanager
def _other_gradients_kept(graph: Sequence[Node], learning: Mapping[str, Tensor]) -> Iterator[bool]:
    """Tensors that the code closes over keep their `.grad`. Yields whether there are any."""
    known = set(map(id, learning.values()))
    leaves = (getattr(node, "variable", None) for node in graph)
    others = [(t, t.grad) for t in leaves if t is not None and id(t) not in known]
    try:
        for tensor in [*learning.values(), *(tensor for tensor, _ in others)]:
            tensor.grad = None
        yield bool(others)
    finally:
        for tensor, grad in others:
            tensor.grad = grad
