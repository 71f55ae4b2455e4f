"""Calls an implementation on a case's numbers, and brings what it returns back as arrays."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Case
from rnnbench.judge.running.binding import Bound, Load, bind
from rnnbench.judge.running.devices import node_names, tf32_allowed
from rnnbench.judge.running.isolation import replay
from rnnbench.variants.variant import as_torch

_KERNELS = {
    "MkldnnRnn": "oneDNN",
    "CudnnRnn": "cuDNN",
    "MiopenRnn": "MIOpen",
    "CompiledFunction": "inductor",
}
_STRIDES_REFUSED = re.compile(r"rnn: [hc]x is not contiguous")


class WrongReturnError(Exception):
    """The implementation returned the wrong structure or shape."""


def to_array(tensor: Tensor | None) -> np.ndarray | None:
    if tensor is None:
        return None
    if tensor.is_meta:
        raise NotImplementedError("it ran on the meta device, which holds no values to judge")
    dense = tensor.to_dense() if tensor.is_sparse else tensor
    return dense.detach().cpu().to(torch.float64, copy=True).numpy()


@dataclass(frozen=True)
class Call:
    results: dict[str, np.ndarray | None]
    detached: frozenset[str]
    mutated: list[str]
    kernel: str
    tf32_allowed: bool


@dataclass(frozen=True)
class Subject:
    """An implementation, and how it is to be run."""

    impl: Any
    case: Case
    device: torch.device
    dtype: torch.dtype
    load: Load | None = None
    training: bool = True
    dense_state: bool = False  # even in a case whose tensors are strided

    def accommodated(self, arrays: Arrays) -> "Subject":
        """cuDNN refuses a strided state, which is no fault of the code that calls it."""
        if self.case.contiguous:
            return self
        try:
            with self.bound(arrays) as bound:
                bound.forward(*self.arguments(self.inputs(arrays)))
        except RuntimeError as error:  # any other will come again
            return replace(self, dense_state=bool(_STRIDES_REFUSED.search(str(error))))
        return self

    @contextmanager
    def bound(self, arrays: Arrays) -> Iterator[Bound]:
        weights = {name: self._leaf(name, arrays) for name in self.case.weight_shapes()}
        with bind(self.impl, self.case, weights, self.load, self.training) as bound:
            yield bound

    def inputs(self, arrays: Arrays) -> dict[str, Tensor]:
        strided = not self.case.contiguous
        return {
            name: self._leaf(name, arrays, strided and (name == "x" or not self.dense_state))
            for name in self.case.input_shapes()
        }

    def cotangents(self, arrays: Arrays) -> dict[str, Tensor]:
        strided = not self.case.contiguous
        return {n: self._tensor(arrays[f"grad_{n}"], strided) for n in self.case.output_names}

    def arguments(self, inputs: dict[str, Tensor]) -> tuple[Any, Any]:
        x, *state = inputs.values()
        return self.packed(x), as_torch(tuple(state))

    def packed(self, sequence: Tensor) -> Any:
        if self.case.lengths is None:
            return sequence
        lengths: Any = list(self.case.lengths)
        return pack_padded_sequence(sequence, lengths, self.case.batch_first, enforce_sorted=False)

    def call(self, bound: Bound, arrays: Arrays, *, backward: bool = True, seed: int = 0) -> Call:
        """One call on fresh leaves, with the random state replayed."""
        inputs, cotangents = self.inputs(arrays), self.cotangents(arrays)
        x, state = self.arguments(inputs)
        watched = inputs | bound.held | ({"x": x.data} if isinstance(x, PackedSequence) else {})
        watched |= {f"the gradient passed for {name}": c for name, c in cotangents.items()}
        before = {name: tensor.detach().clone() for name, tensor in watched.items()}
        replay(self.device, seed)
        outputs = self._outputs(bound.forward(x, state))
        results = {name: to_array(tensor) for name, tensor in outputs.items()}
        live = {name: tensor for name, tensor in outputs.items() if tensor.requires_grad}
        kernel, tf32 = kernel_of(list(live.values())), tf32_allowed(self.device, live.values())
        if backward:
            if live:
                grads = [cotangents[name].to(tensor.dtype) for name, tensor in live.items()]
                torch.autograd.backward(list(live.values()), grads)
            gradients = {name: leaf.grad for name, leaf in inputs.items()} | bound.collect()
            needed = (name for name in gradients if name not in self.case.no_grad)
            results |= {f"grad_{name}": to_array(gradients[name]) for name in needed}
        mutated = [
            name for name, tensor in watched.items() if not torch.equal(tensor, before[name])
        ]
        return Call(results, frozenset(outputs.keys() - live.keys()), mutated, kernel, tf32)

    def once(self, arrays: Arrays, *, backward: bool = True) -> dict[str, np.ndarray | None]:
        with self.bound(arrays) as bound:
            return self.call(bound, arrays, backward=backward).results

    def _tensor(self, array: np.ndarray, strided: bool) -> Tensor:
        if strided:
            return self._tensor(np.stack([array, -array], axis=-1), False)[..., 0].detach()
        return torch.from_numpy(array).to(self.dtype, copy=True).to(self.device)

    def _leaf(self, name: str, arrays: Arrays, strided: bool = False) -> Tensor:
        return self._tensor(arrays[name], strided).requires_grad_(name not in self.case.no_grad)

    def _outputs(self, returned: Any) -> dict[str, Tensor]:
        case = self.case
        values: list[Any] = []
        if type(returned) is not PackedSequence and _is_pair(returned):
            output, state = returned
            values = [output, *(state if case.cell == "lstm" and _is_pair(state) else [state])]
        if values and case.lengths is not None:
            packed = isinstance(values[0], PackedSequence)
            values[0] = (
                packed and pad_packed_sequence(values[0], case.batch_first, 0, case.seq_len)[0]
            )
        if len(values) != len(case.output_names) or not all(map(torch.is_tensor, values)):
            state = "(h_n, c_n)" if case.cell == "lstm" else "h_n"
            packing = ", with output a PackedSequence" * (case.lengths is not None)
            raise WrongReturnError(
                f"it returned {_outline(returned)}; write `return output, {state}`{packing}"
            )
        outputs = dict(zip(case.output_names, values))
        for name, shape in case.output_shapes().items():
            if tuple(outputs[name].shape) != shape:
                steps = "batch, seq_len" if case.batch_first else "seq_len, batch"
                axes = steps if name == "output" else "layers × directions, batch"
                raise WrongReturnError(
                    f"{name} has shape {tuple(outputs[name].shape)}, expected {shape}; "
                    f"return it as ({axes}, features)"
                )
        return outputs


def _is_pair(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and len(value) == 2


def _outline(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"Tensor{list(value.shape)}"
    if isinstance(value, (tuple, list)) and not isinstance(value, PackedSequence):
        return f"({', '.join(map(_outline, value[:4]))}{', …' * (len(value) > 4)})"
    return type(value).__name__


def kernel_of(outputs: list[Tensor]) -> str:
    """The library that computed the recurrence, from the graph that it left."""
    for name in islice(node_names(outputs), 200):  # it is near, however long the sequence
        for prefix, kernel in _KERNELS.items():
            if name.startswith(prefix):
                return kernel
    return "native"
