"""Inputs at any size, and which of their axes are time and batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rnnbench.errors import UsageError
from rnnbench.judge.subjects.inputs import Inputs
from rnnbench.recurrences.recurrence import Padding


class Size(NamedTuple):
    seq_len: int
    batch: int  # for packed documents, their number
    ragged: bool = False  # with padding, whether the rows differ in length
    seed: int = 0
    width: int | None = None  # by default the usual one
    regime: str = ""
    stateless: bool = False


@dataclass(frozen=True)
class Axes:
    time: tuple[int, ...] = ()  # a mask of steps against steps has two
    batch: int | None = None
    irregular: bool = False  # its shape follows the sizes in some other way


def axes_of(
    shapes: Sequence[Mapping[str, tuple[int, ...]]], sizes: Sequence[Size]
) -> dict[str, Axes]:
    """From the shapes at one size, at another length and with another batch."""
    found = {}
    lengths, batches = tuple(s.seq_len for s in sizes), tuple(s.batch for s in sizes)
    for name, shape in shapes[0].items():
        if any(name not in other or len(other[name]) != len(shape) for other in shapes):
            found[name] = Axes(irregular=True)
            continue
        along = list(zip(*(other[name] for other in shapes)))
        time = tuple(axis for axis, sizes in enumerate(along) if sizes == lengths)
        batch = [axis for axis, sizes in enumerate(along) if sizes == batches]
        moving = {axis for axis, sizes in enumerate(along) if len(set(sizes)) > 1}
        irregular = bool(moving - {*time, *batch}) or len(batch) > 1
        found[name] = Axes(time, batch[0] if batch else None, irregular)
    return found


def row_lengths(size: Size, padding: Padding | None) -> list[int]:
    steps, rows = size.seq_len, size.batch
    if padding == "packed":
        cuts = {steps * part // 7 for part in (1, 5, 3)[: rows - 1]} if size.ragged else set()
        ends = sorted((cuts | {steps}) - {0})
        return [stop - start for start, stop in zip([0, *ends], ends)]
    if not size.ragged or rows == 1:
        return [steps] * rows
    shorter = [max(1, (2 * steps) // 3), steps, 1, max(1, steps - 1)]
    return [shorter[row % 4] for row in range(rows)]


def probe_sizes(seq_lens: Sequence[int] | None, padding: Padding | None) -> list[Size]:
    """Three small sizes that differ in one way each."""
    first, second, *_ = [*(seq_lens or (5, 7)), 0]
    second = second or 2 * first
    first, second = (first, second) if first >= 3 else (second, first)
    packed = padding == "packed"
    return [Size(first, 2, packed), Size(second, 2, packed), Size(first, 3, packed)]


@dataclass(frozen=True)
class Draws:
    """A maker of inputs, and what its owner declared of them. See `Recurrence`."""

    make: Callable[[Size], Inputs]
    state: bool = False
    needs_no_state: bool = False  # the code has promised to start from None
    causal: bool = True
    padding: Padding | None = None
    seq_lens: Sequence[int] | None = None
    width: int | None = None  # the usual one, where it can vary
    regimes: Sequence[str] = ()
    fills_cache: bool = False  # the state is an opaque object that holds drawn numbers

    @cached_property
    def draw(self) -> Callable[[Size], Inputs]:
        """Equal sizes give the same object for a while, so that its runs can be recalled."""
        return lru_cache(4)(self.make)

    @property
    def probes(self) -> list[Size]:
        return probe_sizes(self.seq_lens, self.padding)

    @cached_property
    def axes(self) -> dict[str, Axes]:
        drawn = [self.draw(size).arguments for size in self.probes]
        shapes = [{name: array.shape for name, array in arrays.items()} for arrays in drawn]
        if shapes[0] == shapes[1]:
            raise UsageError(
                f"inputs gives tensors of the same shapes for seq_len {self.probes[0].seq_len} and "
                f"{self.probes[1].seq_len}; make the time axis seq_len long"
            )
        return axes_of(shapes, self.probes)

    @cached_property
    def structure(self) -> frozenset[str]:
        """The arguments that are the same in every draw, such as masks, lengths and positions."""
        size = max(self.probes)._replace(ragged=True)
        first, *others = (self.draw(size._replace(seed=seed)).arguments for seed in range(3))
        return frozenset(
            name
            for name, array in first.items()
            if all(name in other and np.array_equal(array, other[name]) for other in others)
        )

    @property
    def is_constant(self) -> bool:
        """Whether all draws are equal, as with a fixed key, so that none can stand for another."""
        return self.structure == self.axes.keys()
