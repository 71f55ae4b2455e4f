"""Calls an implementation on a case's numbers, and brings what it returns back as arrays."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Case
from rnnbench.cases.gradient import Gradient
from rnnbench.judge.discrepancy import Results
from rnnbench.judge.running.binding import Bound, Load, bind, take_gradients
from rnnbench.judge.running.failures import WrongReturnError
from rnnbench.judge.running.isolation import replay
from rnnbench.judge.running.session import Pass, Run, Session, to_arrays
from rnnbench.variants.variant import as_torch

_STRIDES_REFUSED = re.compile(r"rnn: [hc]x is not contiguous")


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
        given = self.case.initial_state or isinstance(self.impl, str)
        return self.packed(x), as_torch(tuple(state)) if given else None

    def packed(self, sequence: Tensor) -> Any:
        if self.case.lengths is None:
            return sequence
        lengths: Any = list(self.case.lengths)
        return pack_padded_sequence(sequence, lengths, self.case.batch_first, enforce_sorted=False)

    @contextmanager
    def session(self, arrays: Arrays, seed: int = 0) -> Iterator[Session]:
        with self.bound(arrays) as bound:
            start = partial(self._start, bound, arrays, seed)
            yield Session(start, list(bound.held.values()), bound.modules, self.device)

    def once(self, arrays: Arrays, *, backward: bool = True, seed: int = 0) -> Run:
        with self.session(arrays, seed) as session:
            return session.run(backward)

    def _start(self, bound: Bound, arrays: Arrays, seed: int, other: bool) -> Pass:
        """One call on fresh leaves, with the random state replayed."""
        inputs = self.inputs({n: -arrays[n] for n in self.case.input_shapes()} if other else arrays)
        cotangents = self.cotangents(arrays)
        x, state = self.arguments(inputs)
        watched = inputs | bound.held | ({"x": x.data} if isinstance(x, PackedSequence) else {})
        watched |= {f"the gradient passed for {name}": c for name, c in cotangents.items()}
        before = {} if other else {name: t.detach().clone() for name, t in watched.items()}
        replay(self.device, seed)
        outputs = self._outputs(bound.forward(x, state))

        def backward(retain: bool) -> Results:
            if live := {name: t for name, t in outputs.items() if t.requires_grad}:
                grads = [cotangents[name].to(tensor.dtype) for name, tensor in live.items()]
                torch.autograd.backward(list(live.values()), grads, retain_graph=retain)
            gradients = take_gradients(inputs) | bound.collect()
            needed = (name for name in gradients if name not in self.case.constants)
            return to_arrays({Gradient(name): gradients[name] for name in needed})

        return Pass(
            outputs, backward, lambda: [n for n in before if not torch.equal(watched[n], before[n])]
        )

    def _tensor(self, array: np.ndarray, strided: bool) -> Tensor:
        if strided:
            return self._tensor(np.stack([array, -array], axis=-1), False)[..., 0].detach()
        return torch.from_numpy(array).to(self.dtype, copy=True).to(self.device)

    def _leaf(self, name: str, arrays: Arrays, strided: bool = False) -> Tensor:
        return self._tensor(arrays[name], strided).requires_grad_(name not in self.case.constants)

    def _outputs(self, returned: Any) -> dict[str, Tensor]:
        case = self.case
        values: list[Any] = []
        if type(returned) is not PackedSequence and _is_pair(returned):
            output, state = returned
            values = [
                output,
                *(state if len(case.state_names) > 1 and _is_pair(state) else [state]),
            ]
        if values and case.lengths is not None:
            packed = isinstance(values[0], PackedSequence)
            values[0] = (
                packed and pad_packed_sequence(values[0], case.batch_first, 0, case.seq_len)[0]
            )
        if len(values) != len(case.output_names) or not all(map(torch.is_tensor, values)):
            state = "(h_n, c_n)" if len(case.state_names) > 1 else "h_n"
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
