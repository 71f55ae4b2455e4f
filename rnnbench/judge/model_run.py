"""One forward and backward pass of any module, in any dtype, that leaves the module untouched."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.formats import Format, format_of
from rnnbench.errors import UsageError
from rnnbench.judge.model_modes import SameNoise, Widened
from rnnbench.judge.running.borrow import borrowed, converted
from rnnbench.judge.running.calling import to_array
from rnnbench.judge.running.devices import tf32_allowed
from rnnbench.judge.running.isolation import replay
from rnnbench.variants.switches import without_cudnn

ModelLoss = Callable[[Any], Tensor]


class BadLossError(UsageError):
    """There is no scalar to differentiate. That is a bad argument, not a verdict."""


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """A nested structure with each tensor changed, visited in a fixed order."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, PackedSequence):  # its batch_sizes must stay on the host
        data, *order = map_tensors(change, (value.data, *value[2:]))
        return PackedSequence(data, value.batch_sizes, *order)
    if isinstance(value, Mapping):
        changed = {key: map_tensors(change, value[key]) for key in sorted(value, key=str)}
        return {key: changed[key] for key in value}
    if isinstance(value, (tuple, list)):
        items = [map_tensors(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return dataclasses.replace(value, **map_tensors(change, fields))
    return value


def floating_tensors(value: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(note, value)
    return [tensor for tensor in found if tensor.is_floating_point()]


def _numbered(stem: str, tensors: list[Tensor]) -> dict[str, Tensor]:
    return {stem if len(tensors) == 1 else f"{stem}{i}": t for i, t in enumerate(tensors)}


@dataclass(frozen=True)
class Pass:
    loss: float
    size: float  # of what was added up to make the loss
    results: dict[str, Any]  # the outputs, and after a backward pass the gradients
    mutated: list[str]
    tf32_allowed: bool


@dataclass(frozen=True)
class Model:
    """A module with its inputs and loss. A point holds its floating-point inputs and parameters."""

    module: nn.Module
    inputs: tuple[Any, ...]
    loss: ModelLoss | None
    all_inputs: bool = False  # differentiate every floating-point input, asked for or not
    same_noise: bool = False  # draw equal noise in every dtype
    cudnn: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise TypeError(f"the model must be an nn.Module, got {type(self.module).__name__}")
        if self.loss is not None and not callable(self.loss):
            raise TypeError(f"loss must be a function of the model's output, got {self.loss!r}")
        if not self.leaves:
            raise UsageError("there is no floating-point parameter or input to check")

    @cached_property
    def leaves(self) -> dict[str, Tensor]:
        parameters = {n: p for n, p in self.module.named_parameters() if p.is_floating_point()}
        stem = "argument" if any(name.startswith("input") for name in parameters) else "input"
        return parameters | _numbered(stem, floating_tensors(self.inputs))

    @cached_property
    def device(self) -> torch.device:
        return next(iter(self.leaves.values())).device

    @cached_property
    def dtype(self) -> torch.dtype:
        """The narrowest among the parameters, or failing those among the inputs."""
        tensors = floating_tensors(list(self.module.parameters())) or self.leaves.values()
        return max((tensor.dtype for tensor in tensors), key=lambda kind: torch.finfo(kind).eps)

    @property
    def format(self) -> Format:
        return format_of(self.dtype)

    def padding(self) -> dict[str, int]:
        """The `padding_idx` of each embedding that has one, by the name of its weight."""
        tables = (nn.Embedding, nn.EmbeddingBag)
        rows = {id(m.weight): m.padding_idx for m in self.module.modules() if isinstance(m, tables)}
        return {n: row for n, p in self.leaves.items() if (row := rows.get(id(p))) is not None}

    def point(self) -> Arrays:
        arrays: Any = {name: to_array(tensor) for name, tensor in self.leaves.items()}
        return arrays

    def kernels(self) -> AbstractContextManager[None]:
        return nullcontext() if self.cudnn else without_cudnn()

    def run(
        self,
        point: Arrays,
        dtype: torch.dtype | None = None,
        backward: bool = True,
        widened: Widened | None = None,
    ) -> Pass:
        """Without a `dtype`, each tensor keeps its own."""
        device = (
            torch.device("cpu") if (dtype, self.device.type) == (torch.float64, "mps") else None
        )
        values = {name: torch.from_numpy(np.asarray(array)) for name, array in point.items()}
        parameters = dict(self.module.named_parameters())
        leaves: dict[str, Tensor] = {n: p for n, p in parameters.items() if n in self.leaves}
        names = (name for name in self.leaves if name not in parameters)

        def place(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor.to(device or tensor.device, copy=True)
            name = next(names)
            value = converted(values[name], device or tensor.device, dtype or tensor.dtype)
            leaves[name] = value.requires_grad_(backward and self._wants_gradient(name))
            return value.clone()  # not a leaf, so that a change in place is seen and not refused

        default = torch.get_default_dtype()
        try:
            if dtype == torch.float64:  # for the zeros and the noise that the model makes itself
                torch.set_default_dtype(dtype)
            with self.kernels(), borrowed(self.module, device, dtype, values):
                return self._pass(map_tensors(place, self.inputs), leaves, backward, widened)
        finally:
            torch.set_default_dtype(default)

    def _wants_gradient(self, name: str) -> bool:
        """Inputs are often targets or masks, so they count where asked for or where alone."""
        learns = any(p.requires_grad for p in self.module.parameters())
        return self.all_inputs or self.leaves[name].requires_grad or not learns

    def _pass(
        self,
        inputs: tuple[Any, ...],
        leaves: dict[str, Tensor],
        backward: bool,
        widened: Widened | None,
    ) -> Pass:
        given = [name for name in leaves if name not in dict(self.module.named_parameters())]
        watched = dict(zip(given, floating_tensors(inputs)))
        replay(self.device)
        with ExitStack() as modes:
            for mode in filter(None, [SameNoise() if self.same_noise else None, widened]):
                modes.enter_context(mode)
            returned = self.module(*inputs)
            outputs = _numbered("output", floating_tensors(returned))
            results: dict[str, Any] = {name: to_array(tensor) for name, tensor in outputs.items()}
            loss, size = self.scalar(returned)
        mutated = [n for n, t in watched.items() if not torch.allclose(t, leaves[n], 0, 0, True)]
        tf32 = backward and tf32_allowed(self.device, [loss])
        if backward:
            wanted = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
            if not wanted:
                raise BadLossError(
                    "no parameter or input needs a gradient, so there is none to check"
                )
            _backward_within(loss, list(leaves.values()))
            results |= {f"grad_{name}": to_array(leaf.grad) for name, leaf in wanted.items()}
        return Pass(float(loss.detach()), size, results, mutated, tf32)

    def scalar(self, returned: Any) -> tuple[Tensor, float]:
        outputs = floating_tensors(returned)
        if self.loss is not None:
            loss = self.loss(returned)
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                came = (
                    f"shape {tuple(loss.shape)}"
                    if isinstance(loss, Tensor)
                    else type(loss).__name__
                )
                raise BadLossError(f"loss must return a tensor with one element, got {came}")
            return loss.sum(), abs(float(loss.detach()))
        if not outputs:
            raise BadLossError("the model returned no floating-point tensor; pass loss=")
        random = np.random.RandomState(0)
        terms = []
        for output in outputs:  # whole multiples of 1/32 are the same numbers in every dtype
            weights = np.asarray(random.randint(-64, 65, tuple(output.shape)) / 32)
            terms.append(output * torch.from_numpy(weights).to(output.dtype).to(output.device))
        size = sum(float(term.detach().float().norm()) for term in terms)
        return torch.stack([term.sum() for term in terms]).sum(), size


def _backward_within(loss: Tensor, leaves: list[Tensor]) -> None:
    """Backward, but tensors that the loss closes over keep the `.grad` that they had."""
    if not loss.requires_grad:
        return
    own, pending, seen = set(map(id, leaves)), [loss.grad_fn], {None}
    strangers = []
    while pending:
        node: Any = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
            if hasattr(node, "variable") and id(node.variable) not in own:
                strangers.append((node.variable, node.variable.grad))
    try:
        for tensor, _ in strangers:
            tensor.grad = None
        loss.backward(retain_graph=bool(strangers))
    finally:
        for tensor, grad in strangers:
            tensor.grad = grad
