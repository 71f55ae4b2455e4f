"""Cuts a recurrence's inputs and outputs along time and batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rnnbench.judge.running.draws import Axes, Draws, Size
from rnnbench.judge.running.nests import Inputs, is_opaque
from rnnbench.judge.running.program import Outputs

ALL = slice(None)


def cut(tensor: Tensor, axes: Axes, steps: slice = ALL, rows: slice = ALL) -> Tensor:
    index = [ALL] * tensor.dim()
    for axis in axes.time:
        index[axis] = steps
    if axes.batch is not None:
        index[axes.batch] = rows
    return tensor[tuple(index)] if index else tensor


@dataclass(frozen=True)
class Layout:
    draws: Draws
    outputs: Mapping[str, Axes]

    def axes(self, output: str) -> Axes:
        return self.outputs.get(output, Axes(irregular=True))

    def in_time(self, outputs: Outputs, steps: slice = ALL, rows: slice = ALL) -> Outputs:
        """Those that have a time axis."""
        own = ((name, t, self.axes(name)) for name, t in outputs.items())
        return {
            n: cut(t, a, steps, rows) for n, t, a in own if len(a.time) == 1 and not a.irregular
        }

    def in_rows(self, outputs: Outputs, rows: slice = ALL) -> Outputs:
        """Those that have a batch axis."""
        own = ((name, t, self.axes(name)) for name, t in outputs.items())
        return {
            n: cut(t, a, rows=rows) for n, t, a in own if a.batch is not None and not a.irregular
        }

    def real_steps(self, inputs: Inputs) -> Callable[[Outputs], Outputs]:
        """Sets the outputs at padded steps to zero: code may put anything there."""

        def masked(outputs: Outputs) -> Outputs:
            real = {name: tensor.clone() for name, tensor in self.in_time(outputs).items()}
            for name, tensor in real.items():
                axes, left = self.axes(name), self.draws.recurrence.padding == "left"
                steps = tensor.shape[axes.time[0]]
                for row, length in enumerate(inputs.lengths if axes.batch is not None else ()):
                    padded = slice(steps - length) if left else slice(length, None)
                    cut(tensor, axes, padded, slice(row, row + 1)).zero_()
            return outputs | real

        return masked

    def spliced(
        self, inputs: Inputs, other: Inputs, steps: slice = ALL, rows: slice = ALL
    ) -> Inputs:
        """With these steps or rows from another draw, which keeps tokens and gates valid."""
        donors = other.tensors()

        def splice(name: str, tensor: Tensor) -> Tensor:
            axes = self.draws.axes[name]
            along = axes.time[:1] if steps != ALL else [axes.batch] * (axes.batch is not None)
            if not along or axes.irregular or name in self.draws.structure:
                return tensor
            mixed, first = tensor.clone(), replace(axes, time=axes.time[:1])
            cut(mixed, first, steps, rows).copy_(cut(donors[name], first, steps, rows))
            return mixed

        return inputs.mapped(splice)

    def part(self, inputs: Inputs, blank: Inputs, steps: slice, rows: slice, anew: bool) -> Inputs:
        """These steps and rows, as a call of their own. `blank` is a draw of that size, from which
        comes all that is no tensor. With `anew`, so do masks and positions.
        """
        given = inputs.tensors()

        def fill(name: str, tensor: Tensor) -> Tensor:
            axes, own = self.draws.axes[name], given[name]
            if (
                name in self.draws.structure
                and (anew or not axes.time)
                and not inputs.is_state(name)
            ):
                return tensor.to(own)
            return cut(own, axes, steps, rows).contiguous()

        without = inputs.values.get(blank.state or "") is None
        part = without_state(blank) if without else blank
        return part.mapped(fill)

    def undivided(self, size: Size, along_time: bool) -> str:
        """Why the inputs can't be cut into steps, or into rows; or ""."""
        axes, structure = self.draws.axes, self.draws.structure
        if odd := [name for name in axes if axes[name].irregular and name not in structure]:
            return f"the shape of {odd[0]} follows the sizes in some other way than by an axis"
        if not along_time and self.draws.has_drawn_cache():
            return "inputs fills the cache, whose rows can't be told apart"
        if self.draws.recurrence.padding:
            return ""
        other = size._replace(seq_len=size.seq_len + 3) if along_time else size._replace(batch=4)
        ours, theirs = (self.draws.draw(own) for own in (size, other))
        for name, value in ours.values.items():
            if (
                _may_be_lengths(value, axes.get(name), size)
                and (along_time or not isinstance(value, Tensor) or name in structure)
                and str(value) != str(theirs.values.get(name))
            ):
                return f"{name} may hold lengths; say so with padding="
        return ""


def _may_be_lengths(value: Any, axes: Axes | None, size: Size) -> bool:
    if isinstance(value, Tensor):
        whole = value.dim() == 1 and not value.is_floating_point() and not (axes and axes.time)
        value = value.tolist() if whole else None
    listed = isinstance(value, (list, tuple)) and all(isinstance(n, int) for n in value)
    return listed and len(value) == size.batch and set(value) != {size.seq_len}


def without_state(inputs: Inputs) -> Inputs:
    if inputs.state not in inputs.values:
        return inputs
    return inputs.given(str(inputs.state), None)


def zero_state(inputs: Inputs) -> Inputs:
    return inputs.mapped(lambda name, t: torch.zeros_like(t) if inputs.is_state(name) else t)


def has_state(inputs: Inputs) -> bool:
    state = inputs.values.get(inputs.state or "")
    return state is not None and not is_opaque(state)
