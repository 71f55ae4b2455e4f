"""Cuts a recurrence's inputs and outputs along time and batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rnnbench.judge.discrepancy import Results, or_zero
from rnnbench.judge.subjects.caller import Run
from rnnbench.judge.subjects.draws import Axes, Draws, Size, axes_of
from rnnbench.judge.subjects.inputs import Inputs

ALL = slice(None)


def cut(array: np.ndarray, axes: Axes, steps: slice = ALL, rows: slice = ALL) -> np.ndarray:
    """A view."""
    index = [ALL] * array.ndim
    for axis in axes.time:
        index[axis] = steps
    if axes.batch is not None:
        index[axes.batch] = rows
    return array[tuple(index)] if index else array


@dataclass(frozen=True)
class Parts:
    draws: Draws
    # Calls the reference where there is one: the code under test may be wrong about its shapes.
    sample: Callable[[Inputs], Run]
    takes_any_length: bool = False  # `sample` is likely to, whatever `seq_lens` says

    @cached_property
    def outputs(self) -> Mapping[str, Axes]:
        allowed, probes = self.draws.seq_lens, self.draws.probes
        if not allowed or len(allowed) > 1:
            return self._axes_at(probes)
        if self.takes_any_length:
            try:
                return self._axes_at(probes)
            except Exception:
                pass
        # With one length alone, an axis that happens to be as long can't be told from time.
        size = Size(allowed[0], 2, probes[0].ragged)
        return {
            name: replace(axes, time=()) if len(axes.time) > 1 or name in self.carried else axes
            for name, axes in self._axes_at([size, size, size._replace(batch=3)]).items()
        }

    def _axes_at(self, sizes: list[Size]) -> dict[str, Axes]:
        runs = [self.sample(self.draws.draw(size)) for size in sizes]
        return axes_of([{n: or_zero(v).shape for n, v in r.outputs.items()} for r in runs], sizes)

    @cached_property
    def carried(self) -> tuple[str, ...]:
        """The outputs that are the final state."""
        allowed, probe = self.draws.seq_lens, self.draws.probes[0]
        size = probe._replace(seq_len=allowed[0]) if allowed else probe
        return self.sample(self.draws.draw(size)).seen.state_names

    def axes(self, output: str) -> Axes:
        return self.outputs.get(output, Axes(irregular=True))

    def has_time(self, output: str) -> bool:
        return len(self.axes(output).time) == 1 and not self.axes(output).irregular

    def in_time(self, outputs: Results, steps: slice = ALL, rows: slice = ALL) -> Results:
        """Those that have a time axis."""
        names = filter(self.has_time, outputs)
        return {name: cut(or_zero(outputs[name]), self.axes(name), steps, rows) for name in names}

    def in_rows(self, outputs: Results, rows: slice = ALL) -> Results:
        """Those that have a batch axis."""
        results = ((name, or_zero(value), self.axes(name)) for name, value in outputs.items())
        return {
            n: cut(v, a, rows=rows)
            for n, v, a in results
            if a.batch is not None and not a.irregular
        }

    def real_steps(self, inputs: Inputs) -> Inputs:
        """With the outputs at padded steps not counted: code may put anything there."""
        if self.draws.padding == "packed" or len(set(inputs.lengths)) < 2 or inputs.case:
            return inputs

        def counted(outputs: Results) -> Results:
            real = {name: or_zero(value).copy() for name, value in self.in_time(outputs).items()}
            for name, array in real.items():
                axes = self.axes(name)
                steps = array.shape[axes.time[0]]
                for row, length in enumerate(inputs.lengths if axes.batch is not None else ()):
                    left = self.draws.padding == "left"
                    padded = slice(steps - length) if left else slice(length, None)
                    cut(array, axes, padded, slice(row, row + 1))[...] = 0
            return {**outputs, **real}

        return replace(inputs, counted=counted)

    def spliced(
        self, inputs: Inputs, other: Inputs, steps: slice = ALL, rows: slice = ALL
    ) -> Inputs:
        """With these steps or rows from another draw, which keeps tokens and gates valid."""
        mixed = {}
        for name, array in inputs.arguments.items():
            axes = self.draws.axes[name]
            has_axis = bool(axes.time) if steps != ALL else axes.batch is not None
            if has_axis and not axes.irregular and name not in self.draws.structure:
                mixed[name], first = array.copy(), replace(axes, time=axes.time[:1])
                cut(mixed[name], first, steps, rows)[...] = cut(
                    other.arrays[name], first, steps, rows
                )
        return inputs.having(mixed)

    def part(self, inputs: Inputs, blank: Inputs, steps: slice, rows: slice, anew: bool) -> Inputs:
        """These steps and rows, as a call of their own. `blank` is a draw of that size, from which
        comes all that is no array. With `anew`, so do masks and positions.
        """
        blank = blank if inputs.state_names or not blank.state_names else blank.without_state()
        arrays = {name: a for name, a in inputs.arrays.items() if name not in inputs.slots}
        for name, slot in blank.slots.items():
            axes = self.draws.axes[name]
            if slot.is_state or name not in self.draws.structure or (axes.time and not anew):
                arrays[name] = cut(inputs.arrays[name], axes, steps, rows)
        return blank.having(arrays)

    def undivided(self, size: Size, along_time: bool) -> str:
        """Why the inputs can't be cut into steps, or into rows; or ""."""
        axes, structure = self.draws.axes, self.draws.structure
        if odd := [name for name in axes if axes[name].irregular and name not in structure]:
            return f"the shape of {odd[0]} follows the sizes in some other way than by an axis"
        if not along_time and self.draws.fills_cache:
            return "inputs fills the cache, whose rows can't be told apart"
        if self.draws.padding:
            return ""
        other = size._replace(seq_len=size.seq_len + 3) if along_time else size._replace(batch=4)
        ours, theirs = (
            self._lists(self.draws.draw(drawn_size), along_time) for drawn_size in (size, other)
        )
        for name, value in ours.items():
            if (
                len(value) == size.batch
                and set(value) != {size.seq_len}
                and value != theirs.get(name)
            ):
                return f"{name} may hold lengths; say so with padding="
        return ""

    def _lists(self, inputs: Inputs, along_time: bool) -> dict[str, list[int]]:
        """The arguments that are a whole number for each row, and that cutting would not cut."""
        lists = {
            name: array.tolist()
            for name, array in inputs.arguments.items()
            if array.ndim == 1
            and array.dtype.kind != "f"
            and not self.draws.axes[name].time
            and (along_time or name in self.draws.structure)
        }
        return lists | {
            name: list(value)
            for name, value in inputs.plain.items()
            if isinstance(value, (list, tuple)) and all(isinstance(n, int) for n in value)
        }
