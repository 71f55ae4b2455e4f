"""The numbers that code is called with, as arrays by name."""

import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from rnnbench.cases.arrays import Arrays
from rnnbench.cases.case import Case, Shapes
from rnnbench.cases.formats import Format
from rnnbench.judge.discrepancy import Results

LOSS = "loss"  # the name of the caller's own scalar among the outputs


@dataclass(frozen=True)
class Arguments:
    """A call's arguments as the code takes them, each under the name that it gives it."""

    values: Mapping[str, Any]
    positional: int = 0  # the first so many are passed by position
    state: str | None = None  # the one that carries the state

    def with_state(self, value: object) -> "Arguments":
        return replace(self, values={**self.values, str(self.state): value})

    def passed_to(self, function: Callable[..., Any]) -> Any:
        items = list(self.values.items())
        args, kwargs = items[: self.positional], items[self.positional :]
        return function(*(value for _, value in args), **dict(kwargs))


@dataclass(frozen=True)
class Slot:
    """How one of the arrays is handed over."""

    dtype: str
    device: str
    strides: tuple[int, ...] | None = None  # as it was given, unless that was contiguous
    is_state: bool = False
    asked: bool = False  # the caller marked it as needing a gradient


def drawn_cotangents(shapes: Shapes) -> Arrays:
    """Whole multiples of 1/32 are the same numbers in every dtype."""
    return {name: np.asarray(_whole_numbers(name, shape) / 32) for name, shape in shapes.items()}


@lru_cache(16)
def _whole_numbers(name: str, shape: tuple[int, ...]) -> np.ndarray:
    random = np.random.RandomState(zlib.crc32(name.encode()))
    whole = random.randint(1, 65, shape, np.int8)
    return whole * (2 * random.randint(0, 2, shape, np.int8) - 1)


def usual_cotangents(shapes: Shapes) -> Arrays:
    """On the loss alone, where there is one."""
    return {LOSS: np.ones(shapes[LOSS])} if LOSS in shapes else drawn_cotangents(shapes)


def is_whole(array: np.ndarray) -> bool:
    """Such an array is likely a mask, lengths or tokens."""
    return array.dtype.kind != "f" or bool((array == np.rint(array)).all())


@dataclass(frozen=True, eq=False)
class Inputs:
    """Floating-point arrays are in float64, and a complex number is a last axis of two."""

    arrays: Arrays  # the weights, and then the arguments
    slots: Mapping[str, Slot]  # of the arguments
    arrange: Callable[[Mapping[str, object]], Arguments]  # from a framework's arrays, by name
    precision: Format  # the narrowest in which the numbers are handed over
    cotangents: Callable[[Shapes], Arrays] = usual_cotangents  # from the outputs' shapes
    counted: Callable[[Results], Results] = dict  # the outputs, with zeros where they don't count
    plain: Mapping[str, object] = field(default_factory=dict)  # the arguments that are no arrays
    lengths: tuple[int, ...] = ()  # of the rows, where they are padded
    case: Case | None = None
    # Further calls, each given the state that the one before returned. See `piece_name`.
    later: tuple["Inputs", ...] = ()

    @property
    def arguments(self) -> Arrays:
        return {name: self.arrays[name] for name in self.slots}

    @property
    def floats(self) -> Arrays:
        return {name: array for name, array in self.arrays.items() if array.dtype.kind == "f"}

    @property
    def state_names(self) -> list[str]:
        return [name for name, slot in self.slots.items() if slot.is_state]

    def having(self, arrays: Arrays) -> "Inputs":
        return replace(self, arrays=self.arrays | arrays)

    def others(self) -> "Inputs":
        """Other numbers that are likely to be valid too."""
        return self.having({n: 0.75 * a for n, a in self.arguments.items() if not is_whole(a)})

    def nudged(self, unit: float, seed: int) -> "Inputs":
        """Each number moves by up to twice `unit`. Whole ones stay: they are masks or resets."""
        random = np.random.RandomState(seed)
        return self.having(
            {
                name: np.where(
                    a == np.rint(a), a, a * (1 + 2 * unit * random.uniform(-1, 1, a.shape))
                )
                for name, a in self.floats.items()
            }
        )

    def nearby(self, unit: float, seed: int) -> "Inputs":
        """Nudged, and then rounded so that the code gets exactly these numbers."""
        moved = self.nudged(max(unit, self.precision.roundoff), seed).floats
        return self.having({name: np.asarray(self.precision.round(a)) for name, a in moved.items()})

    def without_state(self) -> "Inputs":
        def arrange(arrays: Mapping[str, object]) -> Arguments:
            given = self.arrange({**dict.fromkeys(self.state_names), **arrays})
            return given.with_state(None) if given.state in given.values else given

        slots = {name: slot for name, slot in self.slots.items() if not slot.is_state}
        arrays = {name: a for name, a in self.arrays.items() if name not in self.state_names}
        return replace(self, arrays=arrays, slots=slots, arrange=arrange)

    def with_zero_state(self) -> "Inputs":
        return self.having({name: np.zeros_like(self.arrays[name]) for name in self.state_names})

    def from_outputs(self, names: Collection[str]) -> "Inputs":
        """With cotangents of zero on all other outputs."""

        def cotangents(shapes: Shapes) -> Arrays:
            return {n: c if n in names else 0 * c for n, c in self.cotangents(shapes).items()}

        return replace(self, cotangents=cotangents)


def piece_name(name: str, number: int) -> str:
    """What an argument or an output is called in the call of that number, counted from 0."""
    return f"{name} in call {number}" if number else name
